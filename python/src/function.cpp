#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "signature.hpp"

namespace tsched::python {
namespace {

using detail::fail;
using Tensors = std::vector<nb::object>;
using Places = std::vector<std::size_t>;

/// A compiled model, and the device of its tensors.
struct TensorFunction : CompiledModel {
  int device = host;
};

/// The tensors of one call, as a function's frame.
class TensorCall {
 public:
  TensorCall(TensorFunction& compiled, bool is_backward)
      : function_(&compiled.function),
        is_backward_(is_backward),
        share_(compiled.device),
        addresses_(function_->ports().size()) {}

  enum class Part : std::uint8_t { value, gradient };

  /// Takes those of the tensors that this call uses. The places of misfits run on from one list to the next.
  void bind(const std::vector<Port>& ports, Part part, const Tensors& tensors) {
    if (tensors.size() != ports.size()) fail("a list must have ", ports.size(), " tensors, but has ", tensors.size());
    for (std::size_t i = 0; i < ports.size(); ++i, ++place_) {
      const std::optional<std::size_t> port = part == Part::value ? ports[i].value : ports[i].gradient;
      if (!port || !(is_backward_ ? function_->ports()[*port].in_backward : function_->ports()[*port].in_forward))
        continue;
      const Shared& tensor = held_.emplace_back(share_(tensors[i]));
      addresses_[*port] = const_cast<void*>(tensor.data());
      const std::int64_t multiple = std::max<std::int64_t>(function_->alignment(), tensor.itemsize());
      if (!ports[i].layout.describes(tensor) || reinterpret_cast<std::uintptr_t>(tensor.data()) % multiple != 0)
        misfits_.push_back(place_);
    }
  }

  [[nodiscard]] Places run(nb::handle saved, nb::handle scratch, std::uintptr_t stream) && {
    if (!misfits_.empty()) return std::move(misfits_);
    const Function::Bytes bytes = function_->bytes();
    const Function::Frame frame{addresses_, block(saved, bytes.saved),
                                block(scratch, is_backward_ ? bytes.backward_scratch : bytes.forward_scratch),
                                std::bit_cast<CudaStream>(stream)};
    const nb::gil_scoped_release released;
    is_backward_ ? function_->backward(frame) : function_->forward(frame);
    return {};
  }

 private:
  [[nodiscard]] void* block(nb::handle tensor, std::int64_t bytes) {
    if (bytes == 0) return nullptr;
    const Shared& shared = held_.emplace_back(share_(tensor));
    if (shared.ndim() != 1 || shared.stride(0) != 1 || std::cmp_less(shared.nbytes(), bytes))
      fail("a block of memory must be a contiguous vector of at least ", bytes, " bytes");
    return const_cast<void*>(shared.data());
  }

  Function* function_;
  bool is_backward_;
  Importer share_;
  std::vector<void*> addresses_;
  std::vector<Shared> held_;
  std::size_t place_ = 0;
  Places misfits_;
};

Places forward(TensorFunction& self, const Tensors& inputs, const Tensors& results, nb::handle saved,
               nb::handle scratch, std::uintptr_t stream) {
  TensorCall call(self, false);
  call.bind(self.signature.inputs, TensorCall::Part::value, inputs);
  call.bind(self.signature.results, TensorCall::Part::value, results);
  return std::move(call).run(saved, scratch, stream);
}

Places backward(TensorFunction& self, const Tensors& inputs, const Tensors& result_gradients,
                const Tensors& input_gradients, nb::handle saved, nb::handle scratch, std::uintptr_t stream) {
  if (std::ranges::none_of(self.signature.inputs, [](const Port& port) { return port.gradient.has_value(); }))
    return {};
  TensorCall call(self, true);
  call.bind(self.signature.inputs, TensorCall::Part::value, inputs);
  call.bind(self.signature.results, TensorCall::Part::gradient, result_gradients);
  call.bind(self.signature.inputs, TensorCall::Part::gradient, input_gradients);
  return std::move(call).run(saved, scratch, stream);
}

void init(TensorFunction* self, const Model& model, const Places& wanted, const Places& differentiable, int device,
          Options options) {
  const nb::gil_scoped_release released;
  options.device = device == host ? Device::host : Device::cuda;
  new (self) TensorFunction{compile_model(model, wanted, differentiable, options), device};
}

}  // namespace

void bind_function(nb::module_& core) {
  nb::class_<Port>(core, "Port")
      .def_prop_ro("dtype", [](const Port& port) { return torch_dtype(port.layout.dtype()); })
      .def_prop_ro("shape", [](const Port& port) { return port.layout.shape(); })
      .def_prop_ro("strides", [](const Port& port) { return port.layout.strides(); })
      .def_ro("is_written", &Port::is_written)
      .def_ro("is_saved", &Port::is_saved)
      .def_prop_ro("has_gradient", [](const Port& port) { return port.gradient.has_value(); });

  using Self = const TensorFunction&;
  using Released = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<TensorFunction>(core, "Function")
      .def("__init__", &init, nb::arg("model"), nb::arg("wanted"), nb::arg("differentiable"), nb::arg("device"),
           nb::arg("options"))
      .def_prop_ro(
          "inputs", [](Self self) { return self.signature.inputs; }, nb::rv_policy::move)
      .def_prop_ro(
          "results", [](Self self) { return self.signature.results; }, nb::rv_policy::move)
      .def_prop_ro("is_random", [](Self self) { return self.signature.is_random; })
      .def_prop_ro("alignment", [](Self self) { return self.function.alignment(); })
      .def_prop_ro("saved_bytes", [](Self self) { return self.function.bytes().saved; })
      .def_prop_ro("forward_bytes", [](Self self) { return self.function.bytes().forward_scratch; })
      .def_prop_ro("backward_bytes", [](Self self) { return self.function.bytes().backward_scratch; })
      .def("forward", &forward, nb::arg("inputs"), nb::arg("results"), nb::arg("saved").none(),
           nb::arg("scratch").none(), nb::arg("stream"))
      .def("backward", &backward, nb::arg("inputs"), nb::arg("result_gradients"), nb::arg("input_gradients"),
           nb::arg("saved").none(), nb::arg("scratch").none(), nb::arg("stream"))
      .def(
          "wait", [](Self self) { self.function.wait(); }, Released())
      .def("report", [](Self self) { return self.function.report(); }, Released());
}

}  // namespace tsched::python
