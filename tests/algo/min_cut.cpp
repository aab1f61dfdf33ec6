#include "tsched/algo/min_cut.hpp"

#include <doctest/doctest.h>

#include <list>
#include <random>

namespace min_cut_tests {

using tsched::algo::CutNode;
using tsched::algo::Side;

struct Pipeline {
  std::vector<std::list<short>> sources;
  std::vector<CutNode> stages;

  [[nodiscard]] std::size_t size() const { return sources.size(); }
  [[nodiscard]] const std::list<short>& inputs(std::size_t stage) const { return sources[stage]; }
  [[nodiscard]] tsched::algo::Cut cut() const {
    return tsched::algo::min_cut(*this, [this](std::size_t stage) { return stages[stage]; });
  }

  /// What must cross if exactly these stages come after, or nothing if that is not allowed.
  [[nodiscard]] std::optional<std::int64_t> weight(unsigned after) const {
    std::int64_t total = 0;
    unsigned read = 0;
    for (std::size_t stage = size(); stage-- > 0;) {
      const bool late = (after >> stage & 1U) != 0;
      if (stages[stage].side == (late ? Side::before : Side::after)) return std::nullopt;
      for (const short source : sources[stage]) read |= late ? 1U << source : 0;
      if (late || (read >> stage & 1U) == 0) continue;
      if (!stages[stage].weight) return std::nullopt;
      total += *stages[stage].weight;
    }
    return total;
  }
};

TEST_CASE("min_cut finds the lightest cut, and of those the one that recomputes least") {
  int refused = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Pipeline pipeline;
    const unsigned size = 2 + seed % 8;
    for (unsigned stage = 0; stage < size; ++stage) {
      std::list<short>& sources = pipeline.sources.emplace_back();
      for (auto i = stage == 0 ? 0 : 1 + random() % 3; i > 0; --i)
        sources.push_back(static_cast<short>(random() % stage));
      CutNode& node = pipeline.stages.emplace_back();
      if (random() % 5 != 0) node.weight = random() % 9;
      if (stage == 0 || random() % 6 == 0) node.side = Side::before;
      if (stage + 1 == size || (2 * stage > size && random() % 4 == 0)) node.side = Side::after;
    }

    std::optional<std::int64_t> best;
    unsigned in_every_best = 0;
    for (unsigned after = 0; after < 1U << size; ++after) {
      const std::optional<std::int64_t> weight = pipeline.weight(after);
      if (!weight || (best && *weight > *best)) continue;
      in_every_best = weight == best ? in_every_best & after : after;
      best = weight;
    }
    if (!best) {
      CHECK_THROWS_AS(static_cast<void>(pipeline.cut()), tsched::Error);
      ++refused;
      continue;
    }

    const tsched::algo::Cut cut = pipeline.cut();
    unsigned after = 0;
    for (unsigned stage = 0; stage < size; ++stage) after |= cut.after[stage] ? 1U << stage : 0;
    std::int64_t saved = 0;
    for (const std::size_t stage : cut.saved) saved += *pipeline.stages[stage].weight;
    CHECK(after == in_every_best);
    CHECK(cut.weight == *best);
    CHECK(saved == *best);
  }
  CHECK((refused > 10 && refused < 200));
}

TEST_CASE("min_cut refuses bad weights and inputs") {
  const auto cut = [](std::int64_t weight, short source) {
    static_cast<void>(Pipeline{{{}, {source}}, {{weight, Side::before}, {0, Side::after}}}.cut());
  };
  CHECK_NOTHROW(cut(1, 0));
  CHECK_THROWS_AS(cut(-1, 0), tsched::Error);
  CHECK_THROWS_AS(cut(INT64_MAX, 0), tsched::Error);
  CHECK_THROWS_AS(cut(1, 2), tsched::Error);
  CHECK_THROWS_AS(cut(1, -1), tsched::Error);
}

TEST_CASE("min_cut finds the lightest node of a long chain") {
  Pipeline chain{{{}}, {{9, Side::before}}};
  for (short stage = 1; stage < 30000; ++stage) {
    chain.sources.push_back({static_cast<short>(stage - 1)});
    chain.stages.push_back({stage == 12345 ? 2 : 9, stage == 29999 ? Side::after : Side::either});
  }
  CHECK(chain.cut().saved == std::vector<std::size_t>{12345});
}

}  // namespace min_cut_tests
