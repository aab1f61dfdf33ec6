#pragma once

#include "tsched/ops/api/math.hpp"
#include "tsched/ops/math.hpp"

namespace tsched {

TSCHED_API Value exp(Value x, Site site) { return detail::map_real(detail::Exp{}, x, site); }

TSCHED_API Value log(Value x, Site site) { return detail::map_real(detail::Log{}, x, site); }

TSCHED_API Value log1p(Value x, Site site) { return detail::map_real(detail::Log1p{}, x, site); }

TSCHED_API Value expm1(Value x, Site site) { return detail::map_real(detail::Expm1{}, x, site); }

TSCHED_API Value erf(Value x, Site site) { return detail::map_real(detail::Erf{}, x, site); }

TSCHED_API Value sqrt(Value x, Site site) { return detail::map_real(detail::Sqrt{}, x, site); }

TSCHED_API Value rsqrt(Value x, Site site) { return detail::map_real(detail::Rsqrt{}, x, site); }

TSCHED_API Value pow(Value x, double exponent, Site site) { return detail::map_real(detail::Pow{exponent}, x, site); }

TSCHED_API Value detail::power(const Term& base, Value exponent, Site site) {
  return combine(Power{}, base, require_real(Power::name, exponent, site), site);
}

TSCHED_API Value abs(Value x, Site site) { return detail::map_real(detail::Abs{}, x, site); }

TSCHED_API Value sin(Value x, Site site) { return detail::map_real(detail::Sin{}, x, site); }

TSCHED_API Value cos(Value x, Site site) { return detail::map_real(detail::Cos{}, x, site); }

}  // namespace tsched
