#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/report/labels.hpp"

namespace tsched::detail {

/// Steps are boxes, and inputs and outputs ellipses. State is left out, since nearly every step has some.
class DotWriter {
 public:
  explicit DotWriter(const Report& report) : report_(&report) {}

  [[nodiscard]] std::string write() && {
    text_ = cat("digraph plan {\n  graph [fontname=Helvetica, labelloc=t, ranksep=0.3, label=",
                label({heading_of(*report_)}), "];\n",
                "  node [fontname=Helvetica, fontsize=10, shape=box, style=\"filled,rounded\", color=\"#8a93a3\"];\n"
                "  edge [arrowsize=0.6, color=\"#5b6472\"];\n");
    // Long edges from forward to backward make Graphviz slow, so a large graph limits its layout iterations.
    if (report_->steps.size() > 200) text_ += "  graph [nslimit=0.2, mclimit=0.1, splines=line];\n";
    write_steps();
    for (std::size_t i = 0; i < report_->buffers.size(); ++i) write_flow(i);
    write_order();
    return text_ + "}\n";
  }

 private:
  /// Graphviz reads backslashes and HTML entities in a label, and refuses a very long one.
  [[nodiscard]] static std::string label(const std::vector<std::string>& lines) {
    std::vector<std::string> escaped;
    for (const std::string& line : lines) {
      if (line.empty()) continue;
      std::string& text = escaped.emplace_back();
      for (const char letter : legible(line, 200)) {
        if (letter == '"' || letter == '\\') text += '\\';
        text += letter;
        if (letter == '&') text += "amp;";
      }
    }
    return cat("\"", join(escaped, "\\n"), "\"");
  }

  [[nodiscard]] static const char* colour_of(const Report::Step& step) {
    const std::string kind = kind_name(step);
    if (kind == "forward" || kind == "backward") return kind == "forward" ? "#d6e6fb" : "#fde3c8";
    return kind == "update" ? "#d3f0dc" : kind == "recomputed" ? "#e7dcfa" : "#e4e7ec";
  }

  /// The type of each step's largest result.
  [[nodiscard]] std::vector<std::string> result_types() const {
    std::vector<std::string> types(report_->steps.size());
    std::vector<std::int64_t> bytes(types.size());
    for (const Report::Buffer& buffer : report_->buffers) {
      for (const std::size_t writer : buffer.writers) {
        if (buffer.kind == Report::Buffer::Kind::workspace || buffer.bytes <= bytes[writer]) continue;
        bytes[writer] = buffer.bytes;
        types[writer] = to_string(buffer.type);
      }
    }
    return types;
  }

  /// A loop or a branch shares a frame with its bodies' steps.
  void write_steps() {
    const std::vector<Report::Step>& steps = report_->steps;
    const std::vector<std::string> results = result_types();
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const Report::Step& step = steps[i];
      const int next_depth = i + 1 < steps.size() ? steps[i + 1].depth : 0;
      if (next_depth > step.depth) text_ += cat("  subgraph cluster_", i, " {\n  label=\"\"; style=rounded;\n");
      text_ +=
          cat("  step", i, " [label=",
              label({title_of(step), step.parameter, results[i], short_site(step.site),
                     cat(kind_name(step), ", stream ", step.stream, ", ", duration(step.microseconds))}),
              ", fillcolor=\"", colour_of(step), "\"", step.critical ? ", color=\"#d6334c\", penwidth=2" : "", "];\n");
      for (int depth = step.depth; depth > next_depth; --depth) text_ += "  }\n";
    }
  }

  void write_flow(std::size_t index) {
    using Kind = Report::Buffer::Kind;
    const Report::Buffer& buffer = report_->buffers[index];
    if (buffer.kind == Kind::input || buffer.kind == Kind::output) {
      text_ += cat("  tensor", index, " [shape=ellipse, fillcolor=white, label=",
                   label({buffer.kind == Kind::input ? buffer.name : "output", to_string(buffer.type)}), "];\n");
      for (const std::size_t writer : buffer.writers) text_ += cat("  step", writer, " -> tensor", index, ";\n");
      for (const std::size_t reader : buffer.readers) text_ += cat("  tensor", index, " -> step", reader, ";\n");
      return;
    }
    if (buffer.kind == Kind::parameter || buffer.kind == Kind::state) return;
    for (const std::size_t writer : buffer.writers) {
      for (const std::size_t reader : buffer.readers) {
        if (writer < reader) flows_[{writer, reader}] |= buffer.kind == Kind::saved;
      }
    }
  }

  /// One solid edge for all the data between two steps, and a dashed one for a dependency that carries no data.
  void write_order() {
    for (const auto& [ends, is_saved] : flows_)
      text_ += cat("  step", ends.first, " -> step", ends.second, is_saved ? " [color=\"#1a9a94\"]" : "", ";\n");
    const std::vector<Report::Step>& steps = report_->steps;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const auto dashed = [&](std::size_t from) { text_ += cat("  step", from, " -> step", i, " [style=dashed];\n"); };
      for (const std::size_t earlier : steps[i].after) {
        if (steps[i].depth > 0 || (steps[earlier].stream != steps[i].stream && !flows_.contains({earlier, i})))
          dashed(earlier);
      }
      if (steps[i].depth == 0 || !steps[i].after.empty()) continue;
      std::size_t loop = i;
      while (loop > 0 && steps[loop].depth >= steps[i].depth) --loop;
      dashed(loop);
    }
  }

  const Report* report_;
  std::string text_;
  /// For each (writer, reader) pair of steps, whether a value saved for backward passes between them.
  std::map<std::pair<std::size_t, std::size_t>, bool> flows_;
};

}  // namespace tsched::detail

TSCHED_API std::string tsched::to_dot(const Report& report) { return detail::DotWriter(report).write(); }
