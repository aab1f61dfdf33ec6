#pragma once

#include <cmath>

#include "tsched/ops/activations.hpp"
#include "tsched/ops/api/activations.hpp"

namespace tsched {

TSCHED_API Value relu(Value x, Site site) { return detail::map_real(detail::Relu{}, x, site); }

TSCHED_API Value relu6(Value x, Site site) { return detail::map_real(detail::Relu6{}, x, site); }

TSCHED_API Value leaky_relu(Value x, double slope, Site site) {
  return detail::map_real(detail::LeakyRelu{slope}, x, site);
}

TSCHED_API Value sigmoid(Value x, Site site) { return detail::map_real(detail::Sigmoid{}, x, site); }

TSCHED_API Value tanh(Value x, Site site) { return detail::map_real(detail::Tanh{}, x, site); }

TSCHED_API Value silu(Value x, Site site) { return detail::map_real(detail::Silu{}, x, site); }

TSCHED_API Value softplus(Value x, const SoftplusOptions& options, Site site) {
  if (options.beta == 0 || !std::isfinite(options.beta))
    detail::reject("softplus", x, site, "beta cannot be ", options.beta);
  return detail::map_real(detail::Softplus{options}, x, site);
}

TSCHED_API Value gelu(Value x, Site site) { return detail::map_real(detail::Gelu{}, x, site); }

TSCHED_API Value gelu_tanh(Value x, Site site) { return detail::map_real(detail::TanhGelu{}, x, site); }

}  // namespace tsched
