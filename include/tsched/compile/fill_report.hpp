#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tsched/compile/stage.hpp"
#include "tsched/io/environment.hpp"
#include "tsched/report/describe_buffers.hpp"
#include "tsched/report/summarize.hpp"
#include "tsched/runtime/options.hpp"
#include "tsched/runtime/planned.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

/// The memory that a plan needs outside its arena: state, inputs and outputs, and what lies on the host.
inline void count_fixed_bytes(const Plan& plan, const Graph& graph, const StateStore& store, CompileMode mode,
                              Report& report) {
  report.state_bytes = store.bytes + store.missing_bytes(data_of(graph));
  report.host_bytes = store.host_bytes + store.missing_bytes(data_of(graph), true);
  report.io_bytes = 0;
  for (const External& external : plan.externals) {
    if (external.kind == External::Kind::state || plan.tasks.buffers[external.buffer].replaces) continue;
    std::int64_t& total = external.kind == External::Kind::host ? report.host_bytes : report.io_bytes;
    total = checked_add(total, mode.borrows ? external.type.bytes() : port_bytes(external));
  }
}

/// Describes a scheduled plan. Its fallbacks are logged, or refused under `Options::strict`.
inline void fill_report(Planned& planned, const std::vector<KernelChoice>& choices, const Options& options) {
  const Plan& plan = planned.plan;
  Report& report = planned.report;
  report.device = store_of(*options.state).queue->name();
  report.preset = options.preset;
  describe_schedule(plan, choices, *options.capture, report);
  describe_buffers(plan, *planned.graph, options.fuse, report);
  for (const Half half : {Half::forward, Half::backward}) {
    for (const Part& part : parts_of(plan, half, *options.capture)) report.captured_parts += part.captured ? 1 : 0;
  }
  planned.fallback_halves = describe_fallbacks(plan, choices, *options.capture, report);
  std::vector<std::string> reasons;
  for (const Report::Fallback& fallback : report.fallbacks)
    log_line("fallbacks", reasons.emplace_back(cat(fallback.subject, ": ", fallback.reason)));
  if (options.strict && !reasons.empty())
    fail("the step needs a fallback, which `strict` forbids: ", join(reasons, "; "));
}

}  // namespace tsched::detail
