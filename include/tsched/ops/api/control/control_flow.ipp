#pragma once

#include "tsched/ops/api/control/control_flow.hpp"
#include "tsched/ops/control/nested.hpp"

namespace tsched::detail {

TSCHED_API Values add_scan(const Values& carries, const Values& sliced, Extent length, const FlatBody& step,
                           const ScanOptions& options, Site site) {
  if (options.keep_every < 0) fail("scan at ", site, ": cannot keep every ", options.keep_every, " carries");
  const Control op{.name = "scan",
                   .length = length,
                   .reverse = options.reverse,
                   .unroll = options.unroll,
                   .keep_every = options.keep_every};
  return add_loop(op, carries, sliced, step, site);
}

}  // namespace tsched::detail
