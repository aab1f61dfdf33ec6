#pragma once

#include <string>
#include <utility>

#include "tsched/io/json_writer.hpp"
#include "tsched/report/labels.hpp"
#include "tsched/report/page_chart.hpp"
#include "tsched/report/page_layout.hpp"
#include "tsched/report/page_tables.hpp"

namespace tsched::detail {

[[nodiscard]] inline JsonText step_for_page(const Report::Step& step) {
  return JsonText::object({{"title", title_of(step)},
                           {"kind", kind_name(step)},
                           {"site", short_site(step.site)},
                           {"parameter", step.parameter},
                           {"ops", JsonText::array(step.ops, [](const Report::Source& op) { return title_of(op); })},
                           {"method", step.method},
                           {"obstacle", step.obstacle},
                           {"stream", step.stream},
                           {"after", JsonText::array(step.after)},
                           {"alone", step.microseconds},
                           {"measured", step.measured_microseconds},
                           {"start", step.start},
                           {"end", step.end},
                           {"bytes", step.bytes},
                           {"fusedBytes", step.fused_bytes},
                           {"fused", step.fused},
                           {"forBudget", step.recomputed},
                           {"critical", step.critical},
                           {"depth", step.depth}});
}

[[nodiscard]] inline JsonText buffer_for_page(const Report::Buffer& buffer) {
  return JsonText::object({{"title", buffer.name},
                           {"kind", kind_name(buffer.kind)},
                           {"site", short_site(buffer.site)},
                           {"type", type_of(buffer)},
                           {"bytes", buffer.bytes},
                           {"inArena", buffer.in_arena()},
                           {"offset", buffer.offset},
                           {"writers", JsonText::array(buffer.writers)},
                           {"readers", JsonText::array(buffer.readers)},
                           {"start", buffer.start},
                           {"end", buffer.end},
                           {"atPeak", buffer.at_peak},
                           {"reason", buffer.reason}});
}

[[nodiscard]] inline JsonText value_for_page(const Report::Saved& value) {
  return JsonText::object({{"title", value.name},
                           {"site", short_site(value.site)},
                           {"bytes", value.type.bytes()},
                           {"reason", value.reason}});
}

/// The object that the page's scripts read as `plan`. It is private to them, and may change freely.
[[nodiscard]] inline JsonText plan_for_page(const Report& report) {
  const auto fallback = [](const Report::Fallback& each) {
    return JsonText::object({{"subject", each.subject}, {"reason", each.reason}, {"count", each.count}});
  };
  const auto rule = [](const std::pair<const std::string, int>& each) {
    return JsonText::object({{"name", each.first}, {"count", each.second}});
  };
  return JsonText::object({{"heading", heading_of(report)},
                           {"device", report.device},
                           {"predicted", report.predicted_microseconds},
                           {"measured", report.measured_microseconds},
                           {"streams", report.streams},
                           {"waits", report.waits},
                           {"graphs", report.captured_parts},
                           {"budget", report.memory_budget},
                           {"totalBytes", report.peak_bytes()},
                           {"arenaBytes", report.arena_bytes},
                           {"unsharedBytes", report.unshared_bytes},
                           {"hostBytes", report.host_bytes},
                           {"steps", JsonText::array(report.steps, step_for_page)},
                           {"buffers", JsonText::array(report.buffers, buffer_for_page)},
                           {"saved", JsonText::array(report.saved, value_for_page)},
                           {"unsaved", JsonText::array(report.unsaved, value_for_page)},
                           {"fallbacks", JsonText::array(report.fallbacks, fallback)},
                           {"rules", JsonText::array(report.rules, rule)},
                           {"passes", JsonText::array(report.passes)}});
}

}  // namespace tsched::detail

TSCHED_API std::string tsched::to_html(const Report& report) {
  return detail::cat(detail::page_layout, "<script type=\"application/json\" id=\"plan\">\n",
                     detail::plan_for_page(report).text(), "\n</script>\n<script>", detail::page_tables,
                     detail::page_chart, "</script>\n</body>\n</html>\n");
}
