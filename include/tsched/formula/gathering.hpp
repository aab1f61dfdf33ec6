#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tsched/core/internal.hpp"
#include "tsched/formula/scalar.hpp"

namespace tsched {
namespace detail {

class Cursor;

}  // namespace detail

/// One element of the result of a formula that chooses where it reads its inputs. A negative axis counts from the end.
class Gathering {
 public:
  /// Where the element lies in the result, as an i64.
  [[nodiscard]] TSCHED_API Scalar coordinate(int axis) const;

  /// The length of an axis of the result, or of an input.
  [[nodiscard]] TSCHED_API std::int64_t extent(int axis) const;
  [[nodiscard]] TSCHED_API std::int64_t extent(std::size_t input, int axis) const;

  /// A coordinate that is the same for all elements.
  [[nodiscard]] TSCHED_API Scalar integer(std::int64_t value) const;

  /// Takes an integer for each axis of the input. A place outside it raises a fault, whether or not the value is used.
  [[nodiscard]] TSCHED_API Scalar load(std::size_t input, const std::vector<Scalar>& place) const;

  /// Gives `outside` for a place outside the input.
  [[nodiscard]] TSCHED_API Scalar load_or(std::size_t input, const std::vector<Scalar>& place, double outside) const;

 private:
  friend struct detail::Internal;

  struct Loaded {
    Scalar value;
    /// Missing if the place is always inside.
    std::optional<Scalar> is_inside;
  };

  /// `all_inside` gathers the conditions of every `load`.
  Gathering(const detail::Cursor& cursor, std::optional<Scalar>& all_inside)
      : cursor_(&cursor), all_inside_(&all_inside) {}

  [[nodiscard]] TSCHED_API Loaded load_nearest(std::size_t input, const std::vector<Scalar>& place) const;

  const detail::Cursor* cursor_;
  std::optional<Scalar>* all_inside_;
};

}  // namespace tsched
