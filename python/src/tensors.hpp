#pragma once

// PyTorch's tensors, through DLPack. All but `Layout` needs the GIL.

#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "bindings.hpp"
#include "tsched/core/queue.hpp"
#include "tsched/graph/value.hpp"

namespace tsched::python {

/// A device is a GPU's number, or this.
inline constexpr int host = -1;

/// A tensor's memory, which it keeps alive.
using Shared = nb::ndarray<nb::ro>;

/// A dense tensor, whose axes may lie in any order.
class Layout {
 public:
  /// Only the order of the strides counts.
  Layout(DType dtype, std::vector<std::int64_t> shape, const std::vector<std::int64_t>& strides);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const std::vector<std::int64_t>& shape() const { return shape_; }
  [[nodiscard]] const std::vector<std::int64_t>& strides() const { return strides_; }

  /// From the outermost axis in memory to the innermost.
  [[nodiscard]] const std::vector<int>& order() const { return order_; }

  /// Its memory, as a row-major tensor.
  [[nodiscard]] TensorType stored_type() const;

  /// The transposes between the memory's order of axes and PyTorch's.
  [[nodiscard]] Value logical(Value x) const;
  [[nodiscard]] Value stored(Value x) const;

  /// Whether the tensor has these strides. Another element type or shape is an error.
  [[nodiscard]] bool describes(const Shared& tensor) const;

 private:
  DType dtype_;
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
  std::vector<int> order_;
};

/// Shares the tensors of one device.
class Importer {
 public:
  explicit Importer(int device);

  /// A tensor on another device is an error.
  [[nodiscard]] Shared operator()(nb::handle tensor) const;

 private:
  int device_;
  nb::object to_dlpack_;
};

/// Nothing for a type that tsched lacks.
[[nodiscard]] std::optional<DType> element_type(const Shared& tensor);

[[nodiscard]] nb::object torch_dtype(DType dtype);

/// For a State. It takes the GIL when it is called, so no thread may hold that while it waits for the state.
[[nodiscard]] Allocator torch_allocator(int device);

}  // namespace tsched::python
