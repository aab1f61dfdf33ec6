#pragma once

#include <algorithm>

#include "tsched/formula/cursor.hpp"
#include "tsched/formula/gathering.hpp"

namespace tsched {
namespace detail {

[[nodiscard]] inline std::size_t axis_in(const Dims& shape, int axis) {
  if (axis < -std::ssize(shape) || axis >= std::ssize(shape)) fail("the shape [", join(shape), "] has no axis ", axis);
  return axis < 0 ? axis + std::ssize(shape) : axis;
}

[[nodiscard]] inline const TensorType& checked_input(const Cursor& at, std::size_t input) {
  if (input >= at.input_count()) fail("the op has no input ", input);
  return at.input(input);
}

}  // namespace detail

TSCHED_API Scalar Gathering::coordinate(int axis) const {
  return cursor_->coordinates()[detail::axis_in(cursor_->result().shape, axis)].scalar().to(DType::i64);
}

TSCHED_API std::int64_t Gathering::extent(int axis) const {
  const Dims& shape = cursor_->result().shape;
  return shape[detail::axis_in(shape, axis)].value();
}

TSCHED_API std::int64_t Gathering::extent(std::size_t input, int axis) const {
  const Dims& shape = detail::checked_input(*cursor_, input).shape;
  return shape[detail::axis_in(shape, axis)].value();
}

TSCHED_API Scalar Gathering::integer(std::int64_t value) const {
  return detail::record_integer(detail::code_of(cursor_->index(0).scalar()), value, DType::i64);
}

TSCHED_API Scalar Gathering::load(std::size_t input, const std::vector<Scalar>& place) const {
  const Loaded loaded = load_nearest(input, place);
  *all_inside_ = detail::both(*all_inside_, loaded.is_inside);
  return loaded.value;
}

TSCHED_API Scalar Gathering::load_or(std::size_t input, const std::vector<Scalar>& place, double outside) const {
  const auto [value, is_inside] = load_nearest(input, place);
  return is_inside ? where(*is_inside, value, cursor_->constant(outside, value.dtype())) : value;
}

TSCHED_API Gathering::Loaded Gathering::load_nearest(std::size_t input, const std::vector<Scalar>& place) const {
  using namespace detail;
  const TensorType& type = checked_input(*cursor_, input);
  if (place.size() != type.shape.size())
    fail("input ", input, " is ", type, ", but is loaded at ", place.size(), " coordinates");
  const Coordinates& own = cursor_->coordinates();
  Coordinates nearest;
  std::optional<Scalar> is_inside;
  for (const Scalar& given : place) {
    if (!is_integer(given.dtype())) fail("a coordinate is ", given.dtype(), ", not an integer");
    const std::int64_t length = type.shape[nearest.size()].value();
    // The element's own coordinates stay known as such, which lets a kernel load vectors along them.
    const auto same =
        std::ranges::find(own, id_of(given), [](const Index& each) { return id_of(each.scalar().to(DType::i64)); });
    is_inside = both(is_inside, same != own.end() ? same->within(length) : given >= 0 && given < length);
    nearest.push_back(same != own.end() ? same->clamped(length) : cursor_->index(given, length));
  }
  return {cursor_->load(input, nearest), is_inside};
}

}  // namespace tsched
