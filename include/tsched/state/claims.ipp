#pragma once

#include <cmath>
#include <cstring>

#include "tsched/state/claims.hpp"

namespace tsched::detail {

TSCHED_API void Claims::check_rate(const std::string& name, std::span<const std::byte> value) const {
  for (const std::shared_ptr<const Recipe>& owner : optimizers) {
    if (!owner->has_rate(name)) continue;
    float rate = 0;
    std::memcpy(&rate, value.data(), sizeof rate);
    if (!(rate >= 0) || std::isinf(rate)) fail("'", name, "' must be finite and not negative, but is given ", rate);
  }
}

TSCHED_API void Claims::check_rate_is_own(const std::string& name) const {
  for (const std::shared_ptr<const Recipe>& owner : optimizers) {
    if (!owner->has_rate(name)) continue;
    for (const std::shared_ptr<const Recipe>& other : optimizers) {
      if (other->name != owner->name || other->shares_a_parameter(*owner)) continue;
      fail("'", name, "' is the rate of both the optimizer at ", owner->site, " and that at ", other->site,
           ", which trains other parameters; give each a `name`");
    }
  }
}

}  // namespace tsched::detail
