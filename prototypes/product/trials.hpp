#pragma once

// Checks routes against one another, and times them.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <span>
#include <utility>
#include <vector>

#include "route.hpp"

namespace prototype {

inline constexpr const char* compare_kernel = "compare<unsigned long long>";

class Trials {
 public:
  Trials(const Kernels& kernels, std::size_t bytes, bool verbose)
      : kernels_(kernels), arena_(bytes), saved_(bytes), verbose_(verbose) {}

  int checks() const { return checks_; }
  int failures() const { return failures_; }

  // Results and masks must have the reference's bits, and sums must be near its sums. On inexact data, each route must
  // give the same bits twice.
  void check_against(const Route& reference, std::span<const Route> routes, const Problem& problem) {
    const Operands exact = arena_.operands(problem, Data::quarters), inexact = arena_.operands(problem, Data::normal);
    const auto run = [&](const Route& route, const Operands& operands) {
      arena_.poison(problem);
      route.enqueue(operands);
      return download<float>(operands.sums, problem.sums_size());
    };
    const auto expect = [&](bool holds, const Route& route, const char* fault) {
      ++checks_;
      if (holds) return;
      ++failures_;
      std::printf("FAILED: %s, %s: %s\n", problem.name().c_str(), route.name.c_str(), fault);
    };

    const std::vector<float> sums = run(reference, exact);
    copy_bytes(saved_.data(), exact.buffers.result, Arena::output_bytes(problem));
    for (const Route& route : routes) {
      if (verbose_) std::fprintf(stderr, "checking %s, %s\n", problem.name().c_str(), route.name.c_str());
      expect(are_near(run(route, exact), sums, problem.n), route, "wrong sums");
      expect(is_as_saved(exact.buffers.result, Arena::exact_output_bytes(problem)), route, "wrong result");
    }
    for (const Route& route : routes) {
      run(route, inexact);
      copy_bytes(saved_.data(), inexact.buffers.result, Arena::output_bytes(problem));
      run(route, inexact);
      expect(is_as_saved(inexact.buffers.result, Arena::output_bytes(problem)), route, "two runs differ");
    }
  }

  // In microseconds. Launches rotate through four times the memory that the cache holds.
  double time(const Route& route, const Problem& problem) const {
    const int places = 1 + static_cast<int>((200 << 20) / (Arena::input_bytes(problem) + Arena::output_bytes(problem)));
    const int launches = places * ceil_div(3, places);
    const auto enqueue = [&] {
      for (int i = 0; i < launches; ++i) route.enqueue(arena_.operands(problem, Data::normal, i % places));
    };
    return time_replays(enqueue) / launches;
  }

  Route fastest(std::span<const Route> routes, const Problem& problem) const {
    std::vector<double> times;
    for (const Route& route : routes) {
      times.push_back(time(route, problem));
      if (verbose_) std::printf("  %s %s %.2f\n", problem.name().c_str(), route.name.c_str(), times.back());
    }
    return routes[std::ranges::min_element(times) - times.begin()];
  }

  // The card's clock drifts with its load, so rivals take turns.
  std::pair<double, double> race(const Route& first, const Route& second, const Problem& problem) const {
    std::vector<double> firsts, seconds;
    for (int turn = 0; turn < 3; ++turn) {
      firsts.push_back(time(first, problem));
      seconds.push_back(time(second, problem));
    }
    std::ranges::sort(firsts);
    std::ranges::sort(seconds);
    return {firsts[1], seconds[1]};
  }

 private:
  // Each row of n sums is measured against its largest.
  static bool are_near(std::span<const float> values, std::span<const float> expected, std::size_t n) {
    for (std::size_t first = 0; first < expected.size(); first += n) {
      const auto row = expected.subspan(first, n);
      const float tolerance = 1e-4F * std::abs(std::ranges::max(row, {}, [](float x) { return std::abs(x); }));
      const auto is_near = [&](float a, float b) { return std::abs(a - b) <= tolerance; };
      if (!std::ranges::equal(values.subspan(first, n), row, is_near)) return false;
    }
    return true;
  }

  bool is_as_saved(const void* outputs, std::size_t bytes) const {
    upload(differ_.data(), std::vector{0});
    kernels_.at(compare_kernel)
        .launch({.grid = dim3(1024), .block = dim3(streaming_threads)}, outputs, saved_.data(), bytes / 8,
                differ_.data());
    return download<int>(differ_.data(), 1)[0] == 0;
  }

  const Kernels& kernels_;
  Arena arena_;
  DeviceMemory saved_;
  DeviceMemory differ_{sizeof(int)};
  bool verbose_;
  int checks_ = 0;
  int failures_ = 0;
};

}  // namespace prototype
