#pragma once

#include <cstddef>
#include <optional>

#include "tsched/core/tensor_type.hpp"
#include "tsched/formula/index.hpp"

namespace tsched::detail {

/// Where an op that reads its inputs at other coordinates (a view, a pooling window) computes one element.
/// Whether an input is read from memory or computed on the spot is the fuser's choice.
class Cursor {
 public:
  Cursor(IndexAlgebra& algebra, const TensorType& result, Coordinates at)
      : algebra_(&algebra), result_(&result), at_(std::move(at)) {}
  virtual ~Cursor() = default;

  [[nodiscard]] const Coordinates& coordinates() const { return at_; }
  [[nodiscard]] const TensorType& result() const { return *result_; }
  [[nodiscard]] Index offset() const { return offset_of(*algebra_, at_, packed_strides(result_->sizes())); }
  [[nodiscard]] Index index(std::int64_t value) const { return {*algebra_, {value}}; }
  /// A coordinate that comes from data. It is clamped, so no value of it leads outside the axis.
  [[nodiscard]] Index index(Scalar value, std::int64_t extent) const {
    const Scalar clamped = minimum(maximum(value, 0), static_cast<double>(extent - 1));
    return {*algebra_, algebra_->opaque(clamped, {0, extent - 1})};
  }
  [[nodiscard]] Scalar constant(double value, DType type) const {
    return record_constant(algebra_->code(), value, type);
  }

  [[nodiscard]] virtual std::size_t input_count() const = 0;
  [[nodiscard]] virtual const TensorType& input(std::size_t which) const = 0;

  /// The coordinates must lie inside the input.
  [[nodiscard]] virtual Scalar load(std::size_t which, const Coordinates& at) const = 0;

  /// Gives `outside` where the coordinates leave the input, or `only_if` is false.
  [[nodiscard]] virtual Scalar load_or(std::size_t which, const Coordinates& at, double outside,
                                       std::optional<Scalar> only_if) const = 0;

 private:
  IndexAlgebra* algebra_;
  const TensorType* result_;
  Coordinates at_;
};

/// The conjunction of two conditions. A missing one counts as true.
[[nodiscard]] inline std::optional<Scalar> both(std::optional<Scalar> a, std::optional<Scalar> b) {
  return a && b ? std::optional(*a && *b) : a ? a : b;
}

[[nodiscard]] inline std::optional<Scalar> inside(const Coordinates& at, const Sizes& sizes) {
  std::optional<Scalar> test;
  for (std::size_t axis = 0; axis < at.size(); ++axis) test = both(test, at[axis].within(sizes[axis]));
  return test;
}

}  // namespace tsched::detail
