#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/report/labels.hpp"

namespace tsched::detail {

/// The printed report: a line for each topic, and under some the few largest entries.
class ReportText {
 public:
  explicit ReportText(const Report& report) : report_(&report) {}

  [[nodiscard]] std::string write() && {
    line("device", heading_of(*report_));
    write_time();
    write_profile();
    write_steps();
    write_capture();
    write_fusion();
    write_values("saved", " for backward, ", report_->saved);
    write_values("recomputed", " by backward, in place of saving ", report_->unsaved);
    write_budget();
    write_memory();
    write_peak();
    std::vector<std::string> rules;
    for (const auto& [name, count] : report_->rules) rules.push_back(cat(name, " x", count));
    if (!rules.empty()) line("rules", join(rules));
    if (!report_->passes.empty()) line("passes", join(report_->passes));
    return std::move(text_);
  }

 private:
  static constexpr std::size_t most_entries = 4;

  struct Tally {
    std::int64_t bytes = 0;
    std::int64_t count = 0;
  };
  using Tallies = std::map<std::string, Tally>;

  static void add(Tally& tally, std::int64_t bytes) { tally = {tally.bytes + bytes, tally.count + 1}; }

  [[nodiscard]] static std::vector<std::pair<std::string, Tally>> largest_first(const Tallies& tallies) {
    std::vector<std::pair<std::string, Tally>> sorted(tallies.begin(), tallies.end());
    std::ranges::stable_sort(sorted, std::greater{}, [](const auto& each) { return each.second.bytes; });
    return sorted;
  }

  [[nodiscard]] static std::string padding(std::string_view text, std::size_t width) {
    return std::string(width - std::min(width, text.size()), ' ');
  }

  void line(std::string_view topic, const std::string& rest) {
    text_ += cat(topic, padding(topic, 11), legible(rest, 1000), "\n");
  }

  void entry(const std::string& amount, std::int64_t times, const std::string& what) {
    const std::string count = cat(times);
    line("", cat(padding(amount, 10), amount, padding(count, 5), count, " x ", what));
  }

  void entries(const Tallies& tallies) {
    for (std::size_t shown = 0; const auto& [what, tally] : largest_first(tallies)) {
      if (shown++ == most_entries) return;
      entry(byte_count(tally.bytes), tally.count, what);
    }
  }

  void write_time() {
    double serial = 0;
    double compute = 0;
    for (const Report::Step& step : report_->steps) {
      serial += step.depth == 0 ? step.microseconds : 0;
      compute += step.depth == 0 && step.channel.empty() ? step.microseconds : 0;
    }
    const std::optional<double>& measured = report_->measured_microseconds;
    line("time", cat(measured ? duration(*measured) + " measured, " : "", duration(report_->predicted_microseconds),
                     " predicted", report_->device == "host" ? " for a GPU" : "",
                     report_->streams > 1 ? cat(" (", duration(serial), " on one stream)") : ""));
    std::vector<std::string> channels;
    for (const auto& [name, time] : report_->channel_microseconds) channels.push_back(cat(name, " ", duration(time)));
    if (channels.empty()) return;
    line("transfer", cat(join(channels), "; ", duration(report_->exposed_microseconds), " not hidden by ",
                         duration(compute), " of compute"));
  }

  void write_profile() {
    std::map<std::string, std::pair<double, int>> kernels;
    double total = 0;
    for (const Report::Step& step : report_->steps) {
      if (!step.measured_microseconds) continue;
      auto& [time, count] = kernels[cat(title_of(step), " (", kind_name(step), ")")];
      time += *step.measured_microseconds;
      total += *step.measured_microseconds;
      ++count;
    }
    if (kernels.empty()) return;
    line("profile", cat(duration(total), " measured one step at a time"));
    std::vector<std::pair<std::string, std::pair<double, int>>> sorted(kernels.begin(), kernels.end());
    std::ranges::stable_sort(sorted, std::greater{}, [](const auto& each) { return each.second.first; });
    sorted.resize(std::min(sorted.size(), 3 * most_entries));
    for (const auto& [what, tally] : sorted) entry(duration(tally.first), tally.second, what);
  }

  void write_steps() {
    const std::vector<Report::Step>& steps = report_->steps;
    const auto inner = std::ssize(steps) - std::ranges::count(steps, 0, &Report::Step::depth);
    line("steps", cat(steps.size(), inner > 0 ? cat(" (", inner, " in bodies)") : "", " on ",
                      counted(report_->streams, "stream"), ", with ", counted(report_->waits, "wait"), "; ",
                      std::ranges::count(steps, true, &Report::Step::critical), " on the critical path"));
  }

  void write_capture() {
    std::vector<std::string> obstacles;
    for (const Report::Step& step : report_->steps) {
      if (step.depth == 0 && !step.obstacle.empty()) obstacles.push_back(step.obstacle);
    }
    std::string text = counted(report_->captured_parts, "CUDA graph");
    if (report_->device == "host") text += " on a GPU";
    if (!obstacles.empty()) {
      text += cat(", and ", counted(std::ssize(obstacles), "step"), " launched singly");
      if (report_->captured_parts == 0 && std::ranges::count(obstacles, obstacles[0]) == std::ssize(obstacles))
        text += ", since " + obstacles[0];
    }
    line("captured", text);
    for (std::size_t shown = 0; const Report::Fallback& fallback : report_->fallbacks) {
      if (shown++ == most_entries)
        return line("fallback", cat("and ", report_->fallbacks.size() - most_entries, " more"));
      const std::string calls = fallback.count > 0 ? cat(" (", counted(fallback.count, "call"), ")") : "";
      line("fallback", cat(fallback.subject, ": ", fallback.reason, calls));
    }
  }

  void write_fusion() {
    Tallies kernels;
    Tally all;
    std::int64_t ops = 0;
    for (const Report::Step& step : report_->steps) {
      if (!step.fused || step.ops.size() < 2) continue;
      add(kernels[cat(title_of(step), " (", kind_name(step), ")")], step.fused_bytes);
      add(all, step.fused_bytes);
      ops += std::ssize(step.ops);
    }
    if (ops == 0) return;
    line("fused", cat(ops, " ops into ", counted(all.count, "kernel"), ", which keeps ", byte_count(all.bytes),
                      " out of memory"));
    entries(kernels);
  }

  void write_values(std::string_view topic, std::string_view what, const std::vector<Report::Saved>& values) {
    if (values.empty()) return;
    Tallies reasons;
    std::int64_t bytes = 0;
    for (const Report::Saved& value : values) {
      add(reasons[value.reason], value.type.bytes());
      bytes += value.type.bytes();
    }
    line(topic, cat(counted(std::ssize(values), "value"), what, byte_count(bytes)));
    entries(reasons);
  }

  void write_budget() {
    if (!report_->memory_budget) return;
    double time = 0;
    for (const Report::Step& step : report_->steps) time += step.recomputed ? step.microseconds : 0;
    line("budget", cat(byte_count(*report_->memory_budget), ", met with ", counted(report_->recomputed, "step"),
                       " recomputed", time > 0 ? " in " + duration(time) : ""));
  }

  void write_memory() {
    line("memory", cat(byte_count(report_->peak_bytes()), ": state ", byte_count(report_->state_bytes),
                       ", inputs and outputs ", byte_count(report_->io_bytes), ", arena ",
                       byte_count(report_->arena_bytes), " (", byte_count(report_->unshared_bytes), " without reuse)"));
    if (report_->host_bytes > 0) line("host", byte_count(report_->host_bytes) + " offloaded");
  }

  void write_peak() {
    Tallies kinds;
    Tallies tensors;
    for (const Report::Buffer& buffer : report_->buffers) {
      if (!buffer.at_peak) continue;
      add(kinds[kind_name(buffer.kind)], buffer.bytes);
      const std::string source = title_of(Report::Source{buffer.name, buffer.site});
      add(tensors[cat(type_of(buffer), " of ", source, " (", kind_name(buffer.kind), ")")], buffer.bytes);
    }
    std::vector<std::string> parts;
    for (const auto& [kind, tally] : largest_first(kinds)) parts.push_back(cat(kind, " ", byte_count(tally.bytes)));
    if (!parts.empty()) line("at peak", join(parts));
    entries(tensors);
  }

  const Report* report_;
  std::string text_;
};

}  // namespace tsched::detail

TSCHED_API std::string tsched::to_string(const Report& report) { return detail::ReportText(report).write(); }

TSCHED_API std::ostream& tsched::operator<<(std::ostream& out, const Report& report) {
  return out << to_string(report);
}
