#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <tuple>
#include <vector>

#include "tsched/algo/effort.hpp"
#include "tsched/cuda/codegen/tiling.hpp"
#include "tsched/cuda/stencil/tiling.hpp"

namespace tsched::detail::cuda {

/// Proposes a stencil's tilings for autotuning. There are thousands, so a model of their times picks a few.
class StencilChooser {
 public:
  struct Ranked {
    StencilTiling tiling{};
    double cycles = 0;
  };

  StencilChooser(const StencilCode& code, const Target& target) : code_(&code), target_(target) {
    const Stencil& stencil = *code.region->stencil;
    const auto tap_sums = std::ranges::count_if(code.sweep.reductions, [&](int id) { return code.sums_taps(id); });
    most_passes_ = tap_sums > 25 && !code.sweep.element_stores.empty() ? 2 : 1;
    const std::vector<StencilTiling::Axis> downs = cuts_of(stencil.down.grid, {8, 4, 1});
    const std::vector<StencilTiling::Axis> acrosses =
        cuts_of(stencil.across.grid, {1, 2, stencil.down.grid < 4 ? 8 : 2});
    const auto add_all = [&](int lanes) {
      for (const StencilTiling::Axis down : downs) {
        for (const StencilTiling::Axis across : acrosses) {
          for (int vector = 1; vector <= std::min(code.run, 4); vector *= 2) add_shapes({lanes, vector, down, across});
        }
      }
    };
    for (const int lanes : lane_counts()) add_all(lanes);
    if (ranked_.empty()) add_all(code.run);
    std::ranges::stable_sort(ranked_, {}, &Ranked::cycles);
  }

  [[nodiscard]] const std::vector<Ranked>& ranked() const { return ranked_; }

  /// The likeliest to be fastest first. The model is rough, so each differs from the others in kind.
  [[nodiscard]] std::vector<StencilTiling> candidates(algo::Effort effort) const {
    const bool is_small = code_->region->elements() < 1 << 23;
    const std::size_t most = effort == algo::Effort::high ? 6 : is_small ? 1 : 2;
    const auto kind = [](const StencilTiling& t) { return std::tuple(t.lanes, t.vector, t.passes); };
    std::vector<StencilTiling> found;
    for (const auto& [tiling, cycles] : ranked_) {
      if (found.size() < most && std::ranges::find(found, kind(tiling), kind) == found.end()) found.push_back(tiling);
    }
    if (found.empty()) found.push_back({.lanes = code_->run});
    return found;
  }

 private:
  /// Ways to cut an axis into even tiles, and those into patches of at most these lengths.
  [[nodiscard]] static std::vector<StencilTiling::Axis> cuts_of(std::int64_t grid, const std::vector<int>& patches) {
    std::vector<StencilTiling::Axis> cuts;
    for (const int most_patch : patches) {
      for (const int most_tile : {4, 8, 16, 32, 64}) {
        const std::int64_t tile = ceil_div(grid, ceil_div(grid, most_tile));
        const auto count = static_cast<int>(ceil_div(tile, most_patch));
        const StencilTiling::Axis cut{static_cast<int>(ceil_div(tile, count)), count};
        if (std::ranges::find(cuts, cut) == cuts.end()) cuts.push_back(cut);
      }
    }
    return cuts;
  }

  /// Whole sectors where they divide the channels, and else even shares.
  [[nodiscard]] std::vector<int> lane_counts() const {
    const std::int64_t channels = code_->region->inner;
    std::vector<int> counts;
    for (const int most : {16, 32, 48, 64, 96, 128}) {
      const auto lanes = static_cast<int>(round_up(ceil_div(channels, ceil_div(channels, most)), code_->run));
      if (std::ranges::find(counts, lanes) == counts.end()) counts.push_back(lanes);
    }
    return counts;
  }

  void add_shapes(StencilTiling tiling) {
    const int width = tiling.lanes / tiling.vector;
    const int patches = tiling.down.patches * tiling.across.patches;
    for (const int rounds : {1, 2, 4}) {
      tiling.depth = static_cast<int>(ceil_div(patches, rounds));
      if (rounds > patches || width * tiling.depth > 512 || (rounds > 1 && width * tiling.depth < 96)) continue;
      for (const bool widened : {false, true}) {
        tiling.widened = widened;
        if (widened && code_->source_type() == DType::f32) continue;
        for (tiling.passes = 1; tiling.passes <= most_passes_; ++tiling.passes) add(tiling);
      }
    }
  }

  [[nodiscard]] std::int64_t registers(const StencilGeometry& g) const {
    const std::int64_t taps = std::ssize(code_->region->stencil->down.distances);
    const std::int64_t pixels = g.across.patch * g.down.patch;
    // A large window is used up as it comes, unless one pass has two uses for it. Only the patch's own values stay.
    const bool is_kept = taps <= 25 || g.passes < most_passes_;
    const std::int64_t window =
        is_kept ? std::min(g.lines.span * g.columns.window, taps * pixels) : pixels + g.columns.window;
    const std::int64_t sliding = g.vector * (std::ssize(code_->rows.tabled) + window + 4) + pixels / 2;
    const std::int64_t staging = code_->run * (std::ssize(code_->source.tabled) + std::ssize(code_->source.copied));
    return round_up(32 + g.vector * std::ssize(code_->sweep.reductions) + std::max(sliding, staging), 8);
  }

  /// Gives it as many blocks as the processors hold at once, if they hold any.
  void add(StencilTiling tiling) {
    constexpr double most_unrolled_work = 2000;
    const int unrolled = tiling.vector * tiling.down.patch * tiling.across.patch;
    if (unrolled > 1 && code_->rows.work * unrolled > most_unrolled_work) return;
    StencilGeometry g(*code_, tiling);
    const std::int64_t wanted = registers(g);
    const std::int64_t each = std::min<std::int64_t>(wanted, 256);
    // A processor has four register files, and a warp lies in one.
    const std::int64_t warps = std::min<std::int64_t>(16384 / (32 * each) * 4, 32);
    const std::int64_t resident =
        std::min({warps * 32 / g.threads, target_.shared_bytes() / (g.dynamic_bytes + 1_KiB), std::int64_t{8}});
    if (resident == 0) return;
    const std::int64_t turns =
        ceil_div(g.tiles, std::max<std::int64_t>(resident * target_.processors / g.lane_tiles, 1));
    g.parts = ceil_div(g.tiles, turns);
    g.resident = static_cast<int>(std::min(resident, ceil_div(g.parts * g.lane_tiles, target_.processors)));
    constexpr double spilling = 4;
    ranked_.push_back({g, cycles(g) * (wanted > each ? spilling * static_cast<double>(wanted) / 256 : 1)});
  }

  /// The instructions that a warp issues for one tile.
  [[nodiscard]] double instructions(const StencilGeometry& g) const {
    const auto count = [](const auto& list) { return static_cast<double>(list.size()); };
    const StencilCode::Phase& source = code_->source;
    const StencilCode::Phase& rows = code_->rows;
    const auto turns = [&](std::int64_t pixels) {
      return static_cast<double>(ceil_div(pixels, g.threads / (g.lanes / code_->run)));
    };
    const double staging = turns(g.lines.staged * g.columns.staged) *
                           (code_->run * (source.work + (g.widened ? 0.25 : 0.5)) + 36 + 6 * count(source.copied));
    const double copying =
        rows.copied.empty() ? 0 : turns(g.lines.tile * g.columns.tile) * (10 + 5 * count(rows.copied));
    const double pixel = g.vector * rows.work + 4 * count(code_->sweep.element_stores) + count(rows.copied);
    const double tap = g.passes * (g.staged_type == DType::f32 ? 1 : 1 + g.vector);
    const double patch =
        20 + g.down.patch * g.across.patch * pixel + tap * static_cast<double>(g.lines.window * g.columns.window);
    const auto rounds = static_cast<double>(ceil_div(g.down.patches * g.across.patches, g.depth));
    return 80 + 2 * count(source.tabled) + count(rows.tabled) + staging + copying + rounds * patch;
  }

  /// The bytes that one tile moves, with a surcharge for short runs. Most of the halo comes from L2.
  [[nodiscard]] double bytes(const StencilGeometry& g) const {
    const double pixels =
        static_cast<double>(g.lines.grid * g.columns.grid) / static_cast<double>(g.lines.tiles * g.columns.tiles);
    const double own = pixels * static_cast<double>(g.lines.step * g.columns.step);
    const double source = 0.7 * own + 0.3 * std::max(own, static_cast<double>(g.lines.staged * g.columns.staged));
    double row = code_->rows.copied_bytes;
    for (const Region::Store& store : code_->sweep.element_stores)
      row += bytes_of(code_->region->slots[store.slot].dtype);
    const std::int64_t run = g.lanes * bytes_of(code_->source_type());
    const double surcharge = g.lane_tiles == 1 ? 1 : 1 + (run % 32 == 0 ? 6.0 : 24.0) / static_cast<double>(run);
    return g.lanes * surcharge * (source * code_->source.copied_bytes + pixels * row);
  }

  /// For the busiest processor.
  [[nodiscard]] double cycles(const StencilGeometry& g) const {
    constexpr double bytes_per_cycle = 13;
    const auto blocks = static_cast<double>(ceil_div(g.parts * g.lane_tiles, target_.processors));
    const auto turns = static_cast<double>(ceil_div(g.tiles, g.parts));
    const double warps = g.threads / 32.0;
    const double together = warps * g.resident;
    const double ending = 10.0 * g.vector * static_cast<double>(code_->sweep.reductions.size());
    // Few warps leave slots empty, and so does a block whose warps do not divide among the four schedulers.
    // A lone block also waits at its barriers.
    const double balance = warps < 4 ? 0.95 : std::max(warps / (4 * std::ceil(warps / 4)), 0.87);
    const double slots = 4 * balance * together / (together + 2) * (g.resident == 1 ? 0.9 : 1);
    const double issuing = blocks * warps * (turns * instructions(g) + ending) / slots;
    const double moving = blocks * turns * bytes(g) / bytes_per_cycle;
    return std::max(issuing, moving) + std::min(issuing, moving) * (0.25 + 0.5 / turns);
  }

  const StencilCode* code_;
  Target target_;
  int most_passes_ = 1;
  std::vector<Ranked> ranked_;
};

}  // namespace tsched::detail::cuda
