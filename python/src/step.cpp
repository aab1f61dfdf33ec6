#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "step_graph.hpp"
#include "tsched/compile/compile.hpp"

namespace tsched::python {
namespace {

[[nodiscard]] std::span<std::byte> bytes_in(const Shared& tensor) {
  return {static_cast<std::byte*>(const_cast<void*>(tensor.data())), tensor.nbytes()};
}

[[nodiscard]] OutsideTensor described(const Shared& tensor) {
  const std::optional<DType> dtype = element_type(tensor);
  if (!dtype) detail::fail("a tensor has an element type that tsched lacks");
  return {bytes_in(tensor).data(),
          *dtype,
          {tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()},
          {tensor.stride_ptr(), tensor.stride_ptr() + tensor.ndim()}};
}

/// What the programs of one step share.
struct StepState {
  StepState(int number, Ranks ranks, int stage)
      : device(number),
        state(device == host ? Device::host : Device::cuda, torch_allocator(device)),
        sharding{std::move(ranks), stage} {}

  /// It takes no share in the tensor: the package adopts what has moved before each run, and PyTorch's allocator reuses
  /// memory only in the stream's order.
  void adopt(const std::string& name, nb::handle tensor) {
    OutsideTensor outside = described(Importer(device)(tensor));
    const nb::gil_scoped_release released;
    state.adopt(name, std::move(outside));
  }

  void write(const std::string& name, nb::handle tensor) {
    const Shared given = Importer(host)(tensor);
    const nb::gil_scoped_release released;
    Array array = array_like(given);
    std::copy_n(bytes_in(given).data(), bytes_in(given).size(), array.bytes().data());
    state.set(name, array);
  }

  void read(const std::string& name, nb::handle tensor) const {
    const Shared given = Importer(host)(tensor);
    const nb::gil_scoped_release released;
    const Array array = state.get(name);
    if (!Layout(array.dtype(), array.shape(), detail::packed_strides(array.shape())).describes(given))
      detail::fail("the tensor for '", name, "' must be contiguous");
    std::copy_n(array.bytes().data(), array.bytes().size(), bytes_in(given).data());
  }

  [[nodiscard]] static Array array_like(const Shared& tensor) {
    const OutsideTensor outside = described(tensor);
    if (!Layout(outside.dtype, outside.shape, detail::packed_strides(outside.shape)).describes(tensor))
      detail::fail("a tensor for the state must be contiguous");
    return {outside.dtype, outside.shape};
  }

  int device;
  State state;
  Sharding sharding;
};

/// Decides which calls work on the caller's tensors where they lie. That saves the copies, but takes a capture for each
/// set of addresses. PyTorch's allocator cycles through a few, so the first few that come again are chosen.
class UsualPlaces {
 public:
  [[nodiscard]] bool is_usual(std::span<const Binding> bindings) {
    std::vector<std::uintptr_t> addresses;
    for (const Binding& binding : bindings) addresses.push_back(reinterpret_cast<std::uintptr_t>(binding.bytes.data()));
    if (usual_.contains(addresses)) return true;
    const auto is_aligned = [](std::uintptr_t address) { return address % detail::buffer_alignment == 0; };
    if (usual_.size() == most_usual || !std::ranges::all_of(addresses, is_aligned)) return false;
    if (seen_.size() == most_seen) seen_.clear();
    return !seen_.insert(addresses).second && usual_.insert(addresses).second;
  }

 private:
  /// With its own memory's, a program keeps the captures of six sets.
  static constexpr std::size_t most_usual = 5;
  static constexpr std::size_t most_seen = 16;

  std::set<std::vector<std::uintptr_t>> usual_;
  std::set<std::vector<std::uintptr_t>> seen_;
};

class StepProgram {
 public:
  StepProgram(const StepState& shared, const Model& model, const StepRecipe& recipe, Options options)
      : StepProgram(shared, step_graph(model, recipe, shared.sharding.ranks != nullptr), std::move(options)) {}

  [[nodiscard]] const std::vector<StepPort>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<StepPort>& results() const { return results_; }
  [[nodiscard]] bool is_random() const { return is_random_; }
  [[nodiscard]] Report report() const { return program_.report(); }
  void profile() { program_.profile(); }
  void wait() { program_.wait(); }

  void run(const std::vector<nb::object>& tensors, std::uintptr_t stream) {
    if (tensors.size() != inputs_.size() + results_.size())
      detail::fail("the step takes ", inputs_.size() + results_.size(), " tensors, but was given ", tensors.size());
    const Importer share(device_);
    std::vector<Shared> held;
    std::vector<Binding> bindings;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const StepPort& port = i < inputs_.size() ? inputs_[i] : results_[i - inputs_.size()];
      const Shared& tensor = held.emplace_back(share(tensors[i]));
      if (!port.layout.describes(tensor)) detail::fail("tensor ", i, " of the step has other strides than its port");
      bindings.push_back({port.name, port.layout.dtype(), bytes_in(tensor), Binding::Kind::copied, port.is_written});
    }
    if (!has_ranks_ && places_.is_usual(bindings)) {
      for (Binding& binding : bindings) binding.kind = Binding::Kind::borrowed;
    }
    const nb::gil_scoped_release released;
    if (device_ != host) return void(program_(bindings, on(std::bit_cast<CudaStream>(stream))));
    program_(bindings);
    program_.wait();
  }

 private:
  StepProgram(const StepState& shared, StepGraph made, Options options)
      : device_(shared.device),
        has_ranks_(shared.sharding.ranks != nullptr),
        is_random_(made.is_random),
        inputs_(std::move(made.inputs)),
        results_(std::move(made.results)),
        program_(compile(made.graph, completed(std::move(options), shared))) {}

  [[nodiscard]] Options completed(Options options, const StepState& shared) const {
    options.state = shared.state;
    options.sharding = shared.sharding;
    options.share_arena = true;
    options.stage_inputs = false;
    if (!options.sharding.ranks) return options;
    // The graph's extents are fixed. The ranks compare these before each run, and so notice batches that differ.
    for (const StepPort& input : inputs_) {
      for (std::size_t axis = 0; axis < input.layout.shape().size(); ++axis)
        options.sizes.push_back({detail::cat(input.name, ".shape[", axis, "]"), input.layout.shape()[axis]});
    }
    return options;
  }

  int device_;
  /// They must all capture at the same call, so their tensors are always copied.
  bool has_ranks_;
  bool is_random_;
  std::vector<StepPort> inputs_;
  std::vector<StepPort> results_;
  Program program_;
  UsualPlaces places_;
};

void init_recipe(StepRecipe* self, std::vector<std::optional<std::string>> names, std::set<std::size_t> parameters,
                 std::size_t loss, std::vector<UpdateRule> rules, std::string settings_name, nb::handle settings,
                 int accumulate, std::optional<double> clip_norm, bool scales_loss) {
  const bool is_f64 = nb::cast<int>(settings.attr("element_size")()) == 8;
  const TensorType type{is_f64 ? DType::f64 : DType::f32, {static_cast<std::int64_t>(nb::len(settings))}};
  new (self) StepRecipe{std::move(names),
                        std::move(parameters),
                        loss,
                        std::move(rules),
                        std::move(settings_name),
                        type,
                        accumulate,
                        clip_norm,
                        scales_loss};
}

}  // namespace

void bind_step(nb::module_& core) {
  using namespace nb::literals;
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<UpdateRule>(core, "UpdateRule")
      .def(nb::init<std::size_t, std::set<std::string>, std::size_t, std::optional<std::size_t>, bool, bool, bool>(),
           "input"_a, "slots"_a, "group"_a, "undampened"_a.none(), "maximize"_a, "nesterov"_a, "decoupled"_a);
  nb::class_<StepRecipe>(core, "StepRecipe")
      .def("__init__", &init_recipe, "names"_a, "parameters"_a, "loss"_a, "rules"_a, "settings_name"_a, "settings"_a,
           "accumulate"_a, "clip_norm"_a.none(), "scales_loss"_a);
  nb::class_<StepPort>(core, "StepPort")
      .def_prop_ro("dtype", [](const StepPort& port) { return torch_dtype(port.layout.dtype()); })
      .def_prop_ro("shape", [](const StepPort& port) { return port.layout.shape(); })
      .def_prop_ro("strides", [](const StepPort& port) { return port.layout.strides(); });
  nb::class_<StepState>(core, "StepState")
      .def(nb::init<int, Ranks, int>(), "device"_a, "ranks"_a.none(), "stage"_a)
      .def("adopt", &StepState::adopt, "name"_a, "tensor"_a)
      .def("write", &StepState::write, "name"_a, "tensor"_a)
      .def("read", &StepState::read, "name"_a, "tensor"_a);
  nb::class_<StepProgram>(core, "StepProgram")
      .def(nb::init<const StepState&, const Model&, const StepRecipe&, Options>(), "state"_a, "model"_a, "recipe"_a,
           "options"_a, Unlocked())
      .def_prop_ro("inputs", &StepProgram::inputs, nb::rv_policy::copy)
      .def_prop_ro("results", &StepProgram::results, nb::rv_policy::copy)
      .def_prop_ro("is_random", &StepProgram::is_random)
      .def("run", &StepProgram::run, "tensors"_a, "stream"_a)
      .def("wait", &StepProgram::wait, Unlocked())
      .def("profile", &StepProgram::profile, Unlocked())
      .def("report", &StepProgram::report, Unlocked());
}

}  // namespace tsched::python
