#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/algo/effort.hpp"
#include "tsched/algo/pack/parts.hpp"
#include "tsched/algo/pack/priority.hpp"
#include "tsched/algo/pack/problem.hpp"
#include "tsched/algo/pack/search.hpp"
#include "tsched/algo/pack/skyline.hpp"
#include "tsched/algo/ranges.hpp"

namespace tsched::detail::packing {

/// Chooses the priorities for each restart of the search, by mutating those that got furthest. A search that goes wrong
/// near the bottom never backtracks that far, so many short searches beat one long one.
class PriorityMutator {
 public:
  [[nodiscard]] Priorities propose(const Problem& problem, Random& random) {
    if (tries_without_gain_ > patience) *this = {};
    if (tried_++ < random_starts) {
      Priorities fresh = prioritize(problem, rules[random.pick(rules.size())]);
      for (std::int64_t& priority : fresh) priority += random.below(3 * doubling / 4);
      return fresh;
    }
    // Blocks that were in conflicts gain priority, and a few others change at random.
    Priorities child = parent_;
    const std::int64_t most_conflicts = 1 + *std::max_element(block_conflicts_.begin(), block_conflicts_.end());
    const Span window = random.below(2) == 0 ? Span{0, problem.sections()} : near_conflict(problem, random);
    for (std::size_t b = 0; b < child.size(); ++b) {
      if (!window.meets(problem.blocks[b])) continue;
      child[b] += random.below(2 * doubling) * block_conflicts_[b] / most_conflicts;
      if (random.below(5) == 0) child[b] += random.below(3 * doubling) - 3 * doubling / 2;
    }
    return child;
  }

  void learn(Priorities priorities, const Search& search) {
    block_conflicts_ = search.partial().block_conflicts();
    // Progress under another capacity does not compare.
    if (std::exchange(capacity_, search.partial().capacity()) != search.partial().capacity()) progress_ = 0;
    tries_without_gain_ = search.progress() > progress_ ? 0 : tries_without_gain_ + 1;
    if (search.progress() < progress_) return;
    progress_ = search.progress();
    parent_ = std::move(priorities);
  }

 private:
  static constexpr int random_starts = 8;
  static constexpr int patience = 100;
  static constexpr std::array<Rule, 3> rules{{longest_first, {1024, 300, 0}, {1024, 1024, 0}}};

  /// Sections around a block that was left without room. Changing only these keeps what works elsewhere.
  [[nodiscard]] Span near_conflict(const Problem& problem, Random& random) const {
    std::size_t b = 0;
    std::int64_t ticket =
        random.below(std::accumulate(block_conflicts_.begin(), block_conflicts_.end(), std::int64_t{0}));
    while (b + 1 < block_conflicts_.size() && (ticket -= block_conflicts_[b]) >= 0) ++b;
    const std::size_t centre = problem.blocks[b].begin + random.pick(problem.blocks[b].length());
    const std::size_t radius = problem.sections() >> (1 + random.pick(4));
    return {centre - std::min(centre, radius), centre + radius + 1};
  }

  Priorities parent_;
  std::vector<std::int64_t> block_conflicts_;
  std::int64_t capacity_ = 0;
  std::int64_t progress_ = 0;
  int tried_ = 0;
  int tries_without_gain_ = 0;
};

/// The search on one part. The best capacity to try is unknown: a tight one prunes most, but may be impossible. So
/// several take turns, each with priorities of its own.
class PartSearch {
 public:
  static constexpr std::size_t turns = 5;

  PartSearch(const Problem& whole, const Part& part)
      : part_(part), problem_(isolate(whole.blocks, part)), search_(problem_) {}

  /// One short search, paid for from `work`. What it finds goes into the whole problem's `offsets`.
  Search::Result attempt(std::size_t turn, std::int64_t capacity, std::int64_t& work,
                         std::vector<std::int64_t>& offsets) {
    Priorities priorities = mutators_[turn].propose(problem_, random_);
    const std::int64_t before = search_.partial().work();
    const auto result = search_.run(capacity - part_.base, priorities, {.conflicts = 500, .work = before + work});
    work -= search_.partial().work() - before;
    mutators_[turn].learn(std::move(priorities), search_);
    if (result == Search::Result::found) {
      for (const auto& [buffer, offset] : views::zip(problem_.buffers, search_.partial().offsets())) {
        offsets[part_.blocks[buffer]] = part_.base + offset;
      }
    }
    return result;
  }

 private:
  const Part& part_;
  Problem problem_;
  Search search_;
  std::array<PriorityMutator, turns> mutators_;
  Random random_;
};

/// Keeps the best packing, through stages that each cost more than the last. `enough` only stops a stage early.
class Solver {
 public:
  Solver(const Problem& problem, std::int64_t enough) : problem_(problem), enough_(enough), least_(problem.least) {}

  /// One skyline pass for each rule.
  void fill() {
    for (const Rule& rule : greedy_rules) {
      Priorities priorities = prioritize(problem_, rule);
      if (keep(fill_skyline(problem_, highest_priority_first(priorities)))) priorities_ = std::move(priorities);
      if (done()) return;
    }
  }

  void improve(algo::Effort effort) {
    if (done()) return;
    const std::int64_t count = std::ssize(problem_.blocks);
    const std::int64_t pairs = std::min<std::int64_t>(count, 1000) * count;
    // High effort starts with all that normal effort does, so it is never worse.
    refill(std::min<std::int64_t>(16, 100'000 / count));
    search(std::min<std::int64_t>(1000 * pairs, 25'000'000));
    if (effort == algo::Effort::normal) return;
    refill(std::min<std::int64_t>(200, 600'000 / count));
    search(std::min<std::int64_t>(50'000 * pairs, 1'500'000'000));
  }

  [[nodiscard]] const algo::Packing& best() const { return best_; }

 private:
  [[nodiscard]] bool done() const { return best_.bytes <= std::max(least_, enough_); }
  /// Within 0.4% of the bound, where little is left to gain.
  [[nodiscard]] bool close() const { return best_.bytes - least_ <= least_ / 256; }

  bool keep(const std::vector<std::int64_t>& offsets) {
    std::int64_t bytes = problem_.least;
    for (std::size_t b = 0; b < offsets.size(); ++b) bytes = std::max(bytes, offsets[b] + problem_.blocks[b].size);
    if (!best_.offsets.empty() && bytes >= best_.bytes) return false;
    best_ = {offsets, bytes};
    return true;
  }

  /// More skyline passes, each raising the priority of the blocks that ended highest in the one before.
  void refill(std::int64_t passes) {
    std::vector<std::int64_t> offsets = best_.offsets;
    for (std::int64_t pass = 0; pass < (close() ? passes / 4 : passes) && !done(); ++pass) {
      const std::int64_t goal = std::midpoint(least_, best_.bytes);
      for (std::size_t b = 0; b < offsets.size(); ++b) {
        if (offsets[b] + problem_.blocks[b].size > goal) priorities_[b] += random_.below(3 * doubling / 2);
      }
      offsets = fill_skyline(problem_, highest_priority_first(priorities_));
      keep(offsets);
    }
  }

  /// Whether a search could place every block within `work`, and remember its moves in modest memory.
  [[nodiscard]] bool searchable(std::int64_t work) const {
    const std::vector<Block>& blocks = problem_.blocks;
    std::size_t moves = 0;
    for (auto block = blocks.begin(); block != blocks.end(); ++block) {
      const auto overlaps = [&](const Block& later) { return later.begin < block->end; };
      moves += block->length() + static_cast<std::size_t>(std::partition_point(block, blocks.end(), overlaps) - block);
    }
    return moves <= 2'000'000 && std::cmp_less(2 * blocks.size() * problem_.sections(), work);
  }

  /// Always works on the part that reaches highest. The turns aim to close all, a half, a quarter and so on of the gap
  /// to the bound.
  void search(std::int64_t work) {
    if (done() || !searchable(work)) return;
    std::int64_t granularity = problem_.least;  // Every arena worth trying is a multiple of it.
    for (const Block& block : problem_.blocks) granularity = std::gcd(granularity, block.size);

    std::vector<std::int64_t> offsets = best_.offsets;
    const std::vector<Part> parts = split(problem_.blocks, offsets);
    keep(offsets);
    std::vector<std::optional<PartSearch>> searches(parts.size());
    const std::int64_t unused_if_close = work - work / 8;
    for (std::size_t turn = 0; !done() && work > (close() ? unused_if_close : 0);
         turn = (turn + 1) % PartSearch::turns) {
      const std::int64_t gain = std::max<std::int64_t>(1, (best_.bytes - least_) >> turn);
      const std::int64_t capacity = (best_.bytes - gain) / granularity * granularity;
      const std::size_t part = highest(parts, offsets);
      work -= 2 * std::ssize(offsets);
      if (!searches[part]) searches[part].emplace(problem_, parts[part]);
      switch (searches[part]->attempt(turn, capacity, work, offsets)) {
        case Search::Result::found: keep(offsets); break;
        case Search::Result::impossible: least_ = capacity + granularity; break;
        case Search::Result::undecided: break;
      }
    }
  }

  [[nodiscard]] std::size_t highest(const std::vector<Part>& parts, const std::vector<std::int64_t>& offsets) const {
    const auto reaches_top = [&](std::size_t b) { return offsets[b] + problem_.blocks[b].size == best_.bytes; };
    std::size_t part = 0;
    while (std::none_of(parts[part].blocks.begin(), parts[part].blocks.end(), reaches_top)) ++part;
    return part;
  }

  const Problem& problem_;
  std::int64_t enough_;
  /// No smaller arena exists.
  std::int64_t least_;
  algo::Packing best_;
  /// What the next skyline pass starts from.
  Priorities priorities_;
  Random random_;
};

}  // namespace tsched::detail::packing
