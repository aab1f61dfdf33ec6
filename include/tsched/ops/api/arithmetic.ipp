#pragma once

#include <cmath>
#include <string_view>

#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/arithmetic.hpp"

namespace tsched {
namespace detail {

TSCHED_API Value comparison(Opcode opcode, const Term& a, const Term& b, Site site) {
  if (!a.tensor) return zip(CompareWithNumber{opcode, a.number, true}, {b.tensor}, DType::boolean, site);
  if (!b.tensor) return zip(CompareWithNumber{opcode, b.number, false}, {a.tensor}, DType::boolean, site);
  return zip(Compare{opcode}, alike(Compare::name, {a, b}, site), DType::boolean, site);
}

TSCHED_API Value negation(Value x, Site site) { return map(Negate{}, x, site); }

TSCHED_API Value arithmetic(Opcode opcode, const Term& a, const Term& b, Site site) {
  switch (opcode) {
    case Opcode::add: return combine(Add{}, a, b, site);
    case Opcode::subtract: return combine(Subtract{}, a, b, site);
    case Opcode::multiply: return combine(Multiply{}, a, b, site);
    case Opcode::divide: return require_real("divide", combine(Divide{}, a, b, site), site);
    default: return combine(Extreme{opcode}, a, b, site, Literal::rounded);
  }
}

TSCHED_API Value selection(Value test, const Term& a, const Term& b, Site site) {
  if (!is_logical(test.dtype())) reject("where", test, site, "the condition is ", test.type(), ", not bool");
  // The usual mask of -1e9 would be infinite in fp16, and a softmax over a row of those NaN.
  const bool is_fp16 = (a.tensor ? a : b).tensor.dtype() == DType::fp16;
  const auto saturated = [&](Term term) {
    if (is_fp16 && std::isfinite(term.number) && std::abs(term.number) > 65504)
      term.number = term.number < 0 ? -65504 : 65504;
    return term;
  };
  const Values choices = alike("where", {saturated(a), saturated(b)}, site);
  return zip(Where{}, {test, choices[0], choices[1]}, choices[0].dtype(), site);
}

TSCHED_API Value clamped(Value x, const Term& low, const Term& high, Site site) {
  return zip(Clamp{}, alike(Clamp::name, {x, low, high}, site, Literal::rounded), x.dtype(), site);
}

TSCHED_API Value clamped_on_one_side(Opcode opcode, Value x, const Term& bound, Site site) {
  if (!is_real(x.dtype())) return arithmetic(opcode, x, bound, site);
  return opcode == Opcode::max ? clamped(x, bound, HUGE_VAL, site) : clamped(x, -HUGE_VAL, bound, site);
}

inline Value require_bool(std::string_view op, Value x, Site site) {
  if (!is_logical(x.dtype())) reject(op, x, site, x.type(), " is not bool; compare or cast it");
  return x;
}

TSCHED_API Value connected(Connective how, const Term& a, const Term& b, Site site) {
  require_bool(Connect::name, (a.tensor ? a : b).tensor, site);
  return combine(Connect{how}, a, b, site);
}

}  // namespace detail

TSCHED_API Value logical_not(Value x, Site site) {
  return detail::map(detail::Not{}, detail::require_bool(detail::Not::name, x, site), site);
}

TSCHED_API Value cast(Value x, DType dtype, Site site) {
  return dtype == x.dtype() ? x : detail::emit(detail::Cast{}, {x}, {dtype, x.shape()}, site);
}

}  // namespace tsched
