#pragma once

// The labels that the summary, the page, the trace and the DOT graph share.

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "tsched/io/legible.hpp"
#include "tsched/report/report.hpp"

namespace tsched::detail {

[[nodiscard]] inline const char* kind_name(Report::Buffer::Kind kind) {
  constexpr std::array names{"forward", "saved",     "recomputed", "backward", "workspace", "input",
                             "output",  "parameter", "state",      "kept",     "host"};
  return names[static_cast<std::size_t>(kind)];
}

[[nodiscard]] inline std::string kind_name(const Report::Step& step) {
  if (!step.channel.empty()) return "transfer";
  if (step.recomputed || (!step.ops.empty() && std::ranges::all_of(step.ops, &Report::Source::unsaved)))
    return "recomputed";
  return step.update ? "update" : step.backward ? "backward" : "forward";
}

/// For a fused kernel, its ops: "batch_norm + add + relu".
[[nodiscard]] inline std::string title_of(const Report::Step& step) {
  constexpr std::size_t most = 4;
  std::vector<std::string> names;
  for (const Report::Source& op : step.ops) {
    if (std::ranges::find(names, op.name) == names.end()) names.push_back(op.name);
  }
  if (!step.fused || names.empty()) return step.name;
  if (names.size() > most) {
    names[most - 1] = cat(names.size() - most + 1, " more");
    names.resize(most);
  }
  return join(names, " + ");
}

[[nodiscard]] inline std::string title_of(const Report::Source& op) {
  const std::string site = short_site(op.site);
  return cat(op.name, site.empty() ? "" : " at ", site, op.unsaved ? ", recomputed" : "");
}

[[nodiscard]] inline std::string type_of(const Report::Buffer& buffer) {
  return buffer.kind == Report::Buffer::Kind::workspace ? "scratch" : to_string(buffer.type);
}

/// The device and the sizes.
[[nodiscard]] inline std::string heading_of(const Report& report) {
  std::string text = report.device;
  for (const Size& size : report.sizes) text += cat(", ", size.name, " = ", size.value);
  return text;
}

}  // namespace tsched::detail
