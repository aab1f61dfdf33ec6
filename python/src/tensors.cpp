#include "tensors.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <utility>

#include "tsched/ops/api/layout.hpp"

namespace tsched::python {
namespace {

using detail::cat;
using detail::fail;
using Code = nb::dlpack::dtype_code;

struct ElementType {
  DType dtype;
  Code code;
  const char* torch_name;
};

constexpr std::array<ElementType, 10> element_types{{
    {DType::f32, Code::Float, "float32"},
    {DType::bf16, Code::Bfloat, "bfloat16"},
    {DType::fp16, Code::Float, "float16"},
    {DType::f64, Code::Float, "float64"},
    {DType::i64, Code::Int, "int64"},
    {DType::i32, Code::Int, "int32"},
    {DType::i16, Code::Int, "int16"},
    {DType::i8, Code::Int, "int8"},
    {DType::u8, Code::UInt, "uint8"},
    {DType::boolean, Code::Bool, "bool"},
}};

std::string torch_device(int device) { return device == host ? "cpu" : cat("cuda:", device); }

}  // namespace

Layout::Layout(DType dtype, std::vector<std::int64_t> shape, const std::vector<std::int64_t>& strides)
    : dtype_(dtype), shape_(std::move(shape)), strides_(shape_.size()), order_(shape_.size()) {
  if (strides.size() != shape_.size()) fail("a tensor has ", shape_.size(), " axes and ", strides.size(), " strides");
  // An axis of size 1 goes after a longer one of the same stride, as PyTorch's memory formats have it.
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, std::greater{},
                           [&](int axis) { return std::pair(strides[axis], shape_[axis] > 1); });
  std::int64_t stride = 1;
  for (std::size_t i = order_.size(); i-- > 0;) {
    strides_[order_[i]] = stride;
    stride = detail::checked_multiply(stride, shape_[order_[i]]);
  }
}

TensorType Layout::stored_type() const {
  TensorType type{dtype_};
  for (const int axis : order_) type.shape.emplace_back(shape_[axis]);
  return type;
}

Value Layout::logical(Value x) const {
  return std::ranges::is_sorted(order_) ? x : transpose(x, detail::inverse(order_), detail::line_of(x));
}

Value Layout::stored(Value x) const {
  return std::ranges::is_sorted(order_) ? x : transpose(x, order_, detail::line_of(x));
}

bool Layout::describes(const Shared& tensor) const {
  const std::span sizes(tensor.shape_ptr(), tensor.ndim());
  if (const std::optional<DType> given = element_type(tensor); given != dtype_ || !std::ranges::equal(sizes, shape_)) {
    fail("a tensor must be ", dtype_, "[", detail::join(shape_), "], but is ",
         given ? to_string(*given) : "of another type, ", "[", detail::join(sizes), "]");
  }
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] > 1 && tensor.stride(axis) != strides_[axis]) return false;
  }
  return true;
}

// A tensor's own `__dlpack__` is several times slower, refuses one that requires a gradient, and orders streams.
Importer::Importer(int device)
    : device_(device), to_dlpack_(nb::module_::import_("torch.utils.dlpack").attr("to_dlpack")) {}

Shared Importer::operator()(nb::handle tensor) const {
  auto shared = nb::cast<Shared>(to_dlpack_(tensor), false);
  const bool on_gpu = shared.device_type() == nb::device::cuda::value;
  const bool on_host =
      shared.device_type() == nb::device::cpu::value || shared.device_type() == nb::device::cuda_host::value;
  if (device_ == host ? !on_host : !on_gpu || shared.device_id() != device_)
    fail("a tensor must be on ", torch_device(device_), ", but is on ", nb::str(tensor.attr("device")).c_str());
  return shared;
}

std::optional<DType> element_type(const Shared& tensor) {
  const nb::dlpack::dtype given = tensor.dtype();
  const auto found = std::ranges::find_if(element_types, [&](const ElementType& each) {
    return static_cast<Code>(given.code) == each.code && given.bits == detail::bits_of(each.dtype);
  });
  return found != element_types.end() ? std::optional(found->dtype) : std::nullopt;
}

nb::object torch_dtype(DType dtype) {
  return nb::module_::import_("torch").attr(std::ranges::find(element_types, dtype, &ElementType::dtype)->torch_name);
}

Allocator torch_allocator(int device) {
  return [device](std::int64_t bytes) -> std::shared_ptr<std::byte> {
    const nb::gil_scoped_acquire gil;
    try {
      const nb::module_ torch = nb::module_::import_("torch");
      const auto block = std::make_shared<Shared>(Importer(device)(torch.attr("empty")(
          bytes, nb::arg("dtype") = torch_dtype(DType::u8), nb::arg("device") = torch_device(device).c_str())));
      // Kernels on the current stream may still use the memory, and a state also works on a stream of its own.
      if (device != host) torch.attr("cuda").attr("current_stream")(device).attr("synchronize")();
      return {block, static_cast<std::byte*>(const_cast<void*>(block->data()))};
    } catch (const nb::python_error& error) {
      fail("PyTorch cannot allocate ", bytes, " bytes: ", nb::str(error.value()).c_str());
    }
  };
}

}  // namespace tsched::python
