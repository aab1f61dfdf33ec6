#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <map>
#include <ostream>
#include <sstream>
#include <string>
#include <vector>

#include "tsched/core/tensor_type.hpp"

namespace tsched {

/// What a program does in one run. Printing it gives a summary.
struct Report {
  struct Step {
    /// The op that the user wrote, or for a library kernel the op that it runs.
    std::string name{};
    /// Its shapes and the user's line.
    std::string description{};
    std::string method{};
    int stream = 0;
    /// Alone on the device: measured on a GPU, and estimated otherwise.
    double microseconds = 0;
    /// The least that it must read and write.
    std::int64_t bytes = 0;
    bool fused = false;
    bool backward = false;
    /// How many loops and branches hold it. A body's steps follow their loop's, whose time includes theirs.
    int depth = 0;
  };

  /// A forward value that backward reads.
  struct Saved {
    /// An input's name, or the op that made it.
    std::string name{};
    TensorType type{};
  };

  /// Something that is done in a slower way than a single CUDA graph on the caller's memory.
  struct Fallback {
    /// The op or the tensor, with the user's line.
    std::string subject{};
    std::string reason{};
    /// In how many calls so far.
    std::int64_t count = 0;
  };

  std::string device{};
  std::string preset{};
  std::vector<Size> sizes{};
  /// In launch order.
  std::vector<Step> steps{};
  std::vector<Saved> saved{};
  /// How often each rewrite and decomposition applied.
  std::map<std::string, int> rules{};
  /// The user's passes, as they ran.
  std::vector<std::string> passes{};
  std::vector<Fallback> fallbacks{};
  /// The CUDA graphs that a step is made of. On the host, those that a GPU would have.
  int captured_parts = 0;
  /// Plans held for different sizes, and how often steps have been captured for new sizes or addresses.
  int plans = 0;
  std::int64_t captures = 0;
  int streams = 0;
  int waits = 0;
  /// Steps that the memory budget added.
  int recomputed = 0;
  double predicted_microseconds = 0;
  /// The predicted time of each channel's ops, such as "collectives", and for how long nothing but they run.
  std::map<std::string, double> channel_microseconds{};
  double exposed_microseconds = 0;
  /// Pinned host memory, which a budget does not count.
  std::int64_t host_bytes = 0;
  std::int64_t state_bytes = 0;
  /// Inputs with their staging, outputs, and what ops keep.
  std::int64_t io_bytes = 0;
  /// Activations, gradients and workspaces, and what they would take if none shared bytes.
  std::int64_t arena_bytes = 0;
  std::int64_t unshared_bytes = 0;

  /// All that a memory budget counts.
  [[nodiscard]] std::int64_t peak_bytes() const { return state_bytes + io_bytes + arena_bytes; }
};

namespace detail {

[[nodiscard]] inline std::string with_unit(double value, const char* unit) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.2f %s", value, unit);
  return text.data();
}

[[nodiscard]] inline std::string byte_count(std::int64_t bytes) {
  const auto count = static_cast<double>(bytes);
  return bytes < 1 << 20 ? with_unit(count / 1024, "KiB") : with_unit(count / (1 << 20), "MiB");
}

}  // namespace detail

inline std::ostream& operator<<(std::ostream& out, const Report& report) {
  using detail::byte_count;
  std::int64_t fused = 0;
  double serial = 0;
  for (const Report::Step& step : report.steps) {
    fused += step.fused ? 1 : 0;
    serial += step.depth == 0 ? step.microseconds : 0;
  }
  std::int64_t saved = 0;
  for (const Report::Saved& value : report.saved) saved += value.type.bytes();
  std::vector<std::string> rules;
  for (const auto& [name, count] : report.rules) rules.push_back(detail::cat(name, " x", count));

  out << "device   " << report.device << '\n'
      << "steps    " << report.steps.size() << " (" << fused << " fused, " << report.recomputed
      << " recomputed for the budget) on " << report.streams << " streams, with " << report.waits << " waits\n"
      << "memory   " << byte_count(report.peak_bytes()) << ": state " << byte_count(report.state_bytes)
      << ", inputs and outputs " << byte_count(report.io_bytes) << ", arena " << byte_count(report.arena_bytes) << " ("
      << byte_count(report.unshared_bytes) << " without reuse)\n"
      << "saved    " << report.saved.size() << " values for backward, " << byte_count(saved) << '\n';
  if (!rules.empty()) out << "rules    " << detail::join(rules) << '\n';
  if (!report.passes.empty()) out << "passes   " << detail::join(report.passes) << '\n';
  if (report.captured_parts != 1) out << "capture  " << report.captured_parts << " CUDA graphs\n";
  for (const Report::Fallback& fallback : report.fallbacks) {
    out << "fallback " << fallback.subject << ": " << fallback.reason << " (" << fallback.count << " calls)\n";
  }
  if (report.host_bytes > 0) out << "host     " << byte_count(report.host_bytes) << " offloaded\n";
  std::vector<std::string> channels;
  for (const auto& [name, time] : report.channel_microseconds) {
    channels.push_back(detail::cat(name, " ", detail::with_unit(time / 1e3, "ms")));
    serial -= time;
  }
  if (!channels.empty()) {
    out << "transfer " << detail::join(channels) << "; " << detail::with_unit(report.exposed_microseconds / 1e3, "ms")
        << " not hidden by " << detail::with_unit(serial / 1e3, "ms") << " of compute\n";
  }
  if (report.device == "host") return out;
  return out << "time     " << detail::with_unit(report.predicted_microseconds / 1e3, "ms") << " predicted, "
             << detail::with_unit(serial / 1e3, "ms") << " on one stream\n";
}

inline std::string to_string(const Report& report) {
  std::ostringstream text;
  text << report;
  return text.str();
}

}  // namespace tsched
