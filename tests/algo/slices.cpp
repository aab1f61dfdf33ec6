#include <doctest/doctest.h>

#include <set>

#include "tsched/algo/plan/schedule.hpp"
#include "tsched/algo/random.hpp"
#include "tsched/algo/verify.hpp"

namespace slice_order_tests {

namespace algo = tsched::algo;
namespace planning = tsched::detail::planning;
using algo::Slice;

std::set<std::int64_t> bytes_of(const Slice& slice) {
  std::set<std::int64_t> bytes;
  for (std::int64_t i = 0; i < slice.bytes; ++i) bytes.insert(slice.offset + i);
  for (const Slice::Axis axis : slice.axes) {
    for (const std::int64_t byte : std::set(bytes)) {
      for (std::int64_t i = 1; i < axis.extent; ++i) bytes.insert(byte + i * axis.stride);
    }
  }
  return bytes;
}

bool overlap(const Slice& a, const Slice& b) {
  const std::set<std::int64_t> first = bytes_of(a);
  return std::ranges::any_of(bytes_of(b), [&](std::int64_t byte) { return first.contains(byte); });
}

std::int64_t draw(planning::Random& random, std::int64_t limit) {
  return static_cast<std::int64_t>(random.below(static_cast<std::size_t>(limit)));
}

/// Of a 4 × 4 × 4 array of bytes.
Slice random_box(planning::Random& random) {
  Slice box;
  for (const std::int64_t stride : {1, 4, 16}) {
    const std::int64_t begin = draw(random, 4);
    const std::int64_t extent = 1 + draw(random, 4 - begin);
    box.offset += begin * stride;
    if (stride == 1) box.bytes = extent;
    if (stride > 1 && extent > 1) box.axes.push_back({extent, stride});
  }
  return box;
}

TEST_CASE("the verifier knows exactly which slices overlap, and the planner misses no overlap") {
  planning::Random random(1);
  const auto any_slice = [&] {
    Slice slice{draw(random, 20), 1 + draw(random, 3)};
    for (auto axes = draw(random, 3); axes > 0; --axes)
      slice.axes.push_back({1 + draw(random, 4), 1 + draw(random, 16)});
    return slice;
  };
  for (int i = 0; i < 2000; ++i) {
    const bool are_boxes = i % 2 == 0;
    const Slice a = are_boxes ? random_box(random) : any_slice();
    const Slice b = are_boxes ? random_box(random) : any_slice();
    const bool truth = overlap(a, b);
    REQUIRE(planning::share_a_byte(a, b) == truth);
    if (are_boxes || truth) REQUIRE(planning::may_overlap(a, b) == truth);
  }
}

TEST_CASE("tasks are ordered where their slices overlap, and the verifier refuses a plan that is not") {
  int refused = 0;
  for (unsigned seed = 0; seed < 10; ++seed) {
    planning::Random random(seed);
    algo::TaskGraph graph{.buffers = {{.bytes = 64, .external = true}}};
    for (int i = 0; i < 16; ++i)
      graph.tasks.push_back({.cost = 1, .reads = {0}, .slices = {{0, random_box(random), !random.one_in(3)}}});
    const algo::ScheduleOptions options{.streams = 16};
    const algo::Schedule plan = algo::schedule(graph, options);
    algo::verify(graph, plan, options);

    std::vector<double> ends;
    for (const algo::Task& task : graph.tasks) {
      double start = 0;
      for (std::size_t k = 0; k < ends.size(); ++k) {
        const algo::SliceUse& earlier = graph.tasks[k].slices[0];
        if ((earlier.updates || task.slices[0].updates) && overlap(earlier.slice, task.slices[0].slice))
          start = std::max(start, ends[k]);
      }
      ends.push_back(start + 1);
    }
    CHECK(plan.makespan == std::ranges::max(ends));

    for (std::size_t step = 0; step < plan.steps.size(); ++step) {
      if (plan.steps[step].waits.empty()) continue;
      algo::Schedule damaged = plan;
      damaged.steps[step].waits.pop_back();
      CHECK_THROWS_WITH(algo::verify(graph, damaged, options), doctest::Contains("their slices overlap"));
      ++refused;
    }
  }
  CHECK(refused > 10);
}

TEST_CASE("a slice that is malformed, outside its buffer or updated twice is refused") {
  const auto with = [](const algo::SliceUse& use) {
    return algo::TaskGraph{{{.reads = {0}, .slices = {use}}}, {{.bytes = 8, .external = true}}};
  };
  CHECK_THROWS_WITH(static_cast<void>(algo::schedule(with({1, {0, 4}}))), doctest::Contains("does not have"));
  CHECK_THROWS_WITH(static_cast<void>(algo::schedule(with({0, {0, 0}}))), doctest::Contains("not positive"));
  algo::Schedule plan = algo::schedule(with({0, {4, 4}, true}));
  CHECK_THROWS_WITH(algo::verify(with({0, {5, 4}, true}), plan, {}), doctest::Contains("outside buffer"));
  plan.steps.push_back(plan.steps[0]);
  CHECK_THROWS_WITH(algo::verify(with({0, {4, 4}, true}), plan, {}), doctest::Contains("a run repeats"));
}

}  // namespace slice_order_tests
