#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "tsched/io/json_writer.hpp"
#include "tsched/report/describe_buffers.hpp"
#include "tsched/report/labels.hpp"

namespace tsched::detail {

/// A track for the critical path and one for each stream, a flow for each wait, and a counter of the arena's bytes.
class TraceWriter {
 public:
  explicit TraceWriter(const Report& report) : report_(&report) {}

  [[nodiscard]] std::string write() && {
    name_track("process_name", critical_track, "predicted step: " + heading_of(*report_));
    name_track("thread_name", critical_track, "critical path");
    for (int stream = 0; stream < report_->streams; ++stream)
      name_track("thread_name", track_of(stream), cat("stream ", stream));
    for (std::size_t i = 0; const Report::Step& step : report_->steps) {
      add_slice(step, i, track_of(step.stream));
      if (step.critical) add_slice(step, i, critical_track);
      for (const std::size_t earlier : step.after) {
        if (report_->steps.at(earlier).stream != step.stream) add_flow(report_->steps[earlier], step);
      }
      ++i;
    }
    add_profile();
    for (const auto& [time, bytes] : arena_load(*report_)) {
      events_.push_back(JsonText::object({{"ph", "C"},
                                          {"name", "arena"},
                                          {"pid", 1},
                                          {"ts", rounded(time)},
                                          {"args", JsonText::object({{"bytes", bytes}})}}));
    }
    return JsonText::object({{"traceEvents", JsonText::array(events_)}}).text() + "\n";
  }

 private:
  static constexpr int critical_track = 2;
  static constexpr double nanosecond = 1e-3;

  [[nodiscard]] static int track_of(int stream) { return critical_track + 1 + stream; }

  /// Both ends of a slice are rounded, and not its length, so that neighbours never overlap.
  [[nodiscard]] static double rounded(double time) { return std::round(time / nanosecond) * nanosecond; }

  void name_track(const char* what, int track, const std::string& name) {
    events_.push_back(JsonText::object(
        {{"ph", "M"}, {"name", what}, {"pid", 1}, {"tid", track}, {"args", JsonText::object({{"name", name}})}}));
  }

  /// The measured steps, end to end as they ran.
  void add_profile() {
    const int track = track_of(report_->streams);
    double now = 0;
    for (std::size_t i = 0; i < report_->steps.size(); ++i) {
      if (!report_->steps[i].measured_microseconds) continue;
      Report::Step step = report_->steps[i];
      step.start = now;
      step.end = now += *step.measured_microseconds;
      if (i == 0) name_track("thread_name", track, "measured, one step at a time");
      add_slice(step, i, track);
    }
  }

  void add_slice(const Report::Step& step, std::size_t index, int track) {
    const JsonText details =
        JsonText::object({{"step", index},
                          {"kernel", step.description},
                          {"method", step.method},
                          {"parameter", step.parameter},
                          {"ops", JsonText::array(step.ops, [](const Report::Source& op) { return title_of(op); })},
                          {"microseconds alone", step.microseconds},
                          {"microseconds measured", step.measured_microseconds},
                          {"bytes", step.bytes},
                          {"critical", step.critical}});
    events_.push_back(JsonText::object({{"ph", "X"},
                                        {"name", title_of(step)},
                                        {"cat", kind_name(step)},
                                        {"pid", 1},
                                        {"tid", track},
                                        {"ts", rounded(step.start)},
                                        {"dur", rounded(step.end) - rounded(step.start)},
                                        {"args", details}}));
  }

  /// A trace viewer binds each end of a flow to the slice that encloses its time, so both lie just inside theirs.
  void add_flow(const Report::Step& from, const Report::Step& to) {
    const int id = ++flows_;
    const auto add_end = [&](const char* phase, const Report::Step& step, double time) {
      events_.push_back(JsonText::object({{"ph", phase},
                                          {"bp", "e"},
                                          {"name", "wait"},
                                          {"cat", "wait"},
                                          {"id", id},
                                          {"pid", 1},
                                          {"tid", track_of(step.stream)},
                                          {"ts", std::clamp(time, rounded(step.start), rounded(step.end))}}));
    };
    add_end("s", from, rounded(from.end) - nanosecond);
    add_end("f", to, rounded(to.start) + nanosecond);
  }

  const Report* report_;
  std::vector<JsonText> events_;
  int flows_ = 0;
};

}  // namespace tsched::detail

TSCHED_API std::string tsched::to_trace(const Report& report) { return detail::TraceWriter(report).write(); }
