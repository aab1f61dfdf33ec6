#pragma once

#include "tsched/ops/api/rounding.hpp"
#include "tsched/ops/rounding.hpp"

namespace tsched {
namespace detail {

TSCHED_API Value whole_quotient(Towards rounding, const Term& a, const Term& b, Site site) {
  return checked_division(WholeQuotient{rounding}, rounding == Towards::zero ? "trunc_divide" : "floor_divide", a, b,
                          site);
}

TSCHED_API Value left_over(Towards rounding, const Term& a, const Term& b, Site site) {
  return checked_division(LeftOver{rounding}, rounding == Towards::zero ? "fmod" : "remainder", a, b, site);
}

}  // namespace detail

TSCHED_API Value floor(Value x, Site site) { return detail::map(detail::Round{detail::Opcode::floor}, x, site); }

TSCHED_API Value ceil(Value x, Site site) { return detail::map(detail::Round{detail::Opcode::ceil}, x, site); }

TSCHED_API Value trunc(Value x, Site site) { return detail::map(detail::Round{detail::Opcode::trunc}, x, site); }

TSCHED_API Value round(Value x, Site site) { return detail::map(detail::Round{detail::Opcode::round}, x, site); }

}  // namespace tsched
