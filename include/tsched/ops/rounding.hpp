#pragma once

#include <string_view>

#include "tsched/ops/api/check.hpp"
#include "tsched/ops/api/rounding.hpp"
#include "tsched/ops/arithmetic.hpp"

namespace tsched::detail {

struct Round {
  static constexpr std::string_view name = "round";
  Opcode opcode = Opcode::round;

  bool operator==(const Round&) const = default;
  Scalar operator()(Scalar x) const { return to_whole(opcode, x); }
  static Values gradient(const Backward& /*b*/) { return Values(1); }
};

struct WholeQuotient {
  static constexpr std::string_view name = "whole division";
  Towards rounding = Towards::zero;

  bool operator==(const WholeQuotient&) const = default;
  Scalar operator()(Scalar a, Scalar b) const {
    return rounding == Towards::zero ? trunc_divide(a, b) : floor_divide(a, b);
  }
  static Values gradient(const Backward& /*b*/) { return Values(2); }
};

struct LeftOver {
  static constexpr std::string_view name = "remainder";
  Towards rounding = Towards::zero;

  bool operator==(const LeftOver&) const = default;
  Scalar operator()(Scalar a, Scalar b) const { return rounding == Towards::zero ? fmod(a, b) : remainder(a, b); }
  [[nodiscard]] Values gradient(const Backward& b) const {
    return {b.grad(), -b.grad() * combine(WholeQuotient{rounding}, b.input(0), b.input(1), {})};
  }
};

/// Adds a quotient or a remainder, and between integers a check of the divisor.
inline Value checked_division(const Op& op, std::string_view name, const Term& a, const Term& b, Site site) {
  const Values operands = alike(name, {a, b}, site);
  const DType type = operands[0].dtype();
  if (is_logical(type)) reject(name, operands[0], site, "cast ", operands[0].type(), " to a number first");
  if (is_integer(type) && !b.tensor && b.number == 0) reject(name, operands[0], site, "an integer is divided by zero");
  const Value result = zip(op, operands, type, site);
  if (is_integer(type) && b.tensor)
    fail_if(equal(b.tensor, 0, site), cat(name, ": an integer is divided by zero"), site);
  return result;
}

}  // namespace tsched::detail
