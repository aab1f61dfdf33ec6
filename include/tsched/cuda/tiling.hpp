#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "tsched/algo/effort.hpp"
#include "tsched/cuda/expressions.hpp"

namespace tsched::detail::cuda {

/// What code generation needs to know of a GPU.
struct Target {
  int architecture = 90;
  int processors = 132;

  [[nodiscard]] bool has_clusters() const { return architecture >= 90; }
};

/// How a region's loops are spread over threads. A tile of lanes is shared by `parts` blocks, which take its rows in
/// turns. Their totals meet in a cluster's shared memory, or else in the workspace, with a launch for each stage.
struct Tiling {
  /// Neighbouring elements for each thread.
  int vector = 1;
  /// A block's threads across lanes, and across rows.
  int width = 1;
  int depth = 256;
  /// Rows that a thread loads before it uses the first.
  int unroll = 1;
  std::int64_t parts = 1;
  bool cluster = false;

  bool operator==(const Tiling&) const = default;

  friend std::string to_string(const Tiling& t) {
    return cat(t.width, "x", t.depth, " v", t.vector, " u", t.unroll, t.cluster ? " cluster " : " parts ", t.parts);
  }
};

/// The sizes that follow from a tiling.
struct Geometry : Tiling {
  Geometry(const Region& region, const Tiling& tiling)
      : Tiling(tiling),
        by_column(region.inner > 1),
        tile_lanes(width * (by_column ? vector : 1)),
        tiles(ceil_div(region.lanes(), tile_lanes)),
        rows(by_column ? region.rows : region.rows / vector),
        chunks(ceil_div(rows, std::int64_t{depth} * unroll)),
        threads(static_cast<int>(round_up(std::max(width * depth, tile_lanes), 32))),
        table_rows(by_column ? threads / 32 : static_cast<int>(ceil_div(depth, 32))) {}

  /// Whether a thread's elements are in neighbouring lanes, and not in neighbouring rows.
  bool by_column;
  int tile_lanes;
  std::int64_t tiles;
  /// Counted in threads' steps.
  std::int64_t rows;
  std::int64_t chunks;
  int threads;
  int table_rows;
};

/// Proposes tilings for a region, the likeliest first.
class TilingChooser {
 public:
  TilingChooser(const Region& region, const Target& target)
      : region_(&region), target_(target), stages_(stages_of(region)) {
    for (const Instruction& instruction : region.code) reductions_ += is_reduction(instruction.opcode) ? 1 : 0;
    choose_vector();
  }

  /// For a region that shares its launch with others, so that all have 256 threads.
  [[nodiscard]] Tiling for_bundle() const {
    const Tiling tiling = shaped(256, 32, 2);
    return {tiling.vector, tiling.width, tiling.depth, tiling.unroll, Geometry(*region_, tiling).chunks};
  }

  [[nodiscard]] std::vector<Tiling> candidates(algo::Effort effort) {
    const bool wide_search = effort == algo::Effort::high;
    if (reductions_ == 0) {
      add_streaming(wide_search);
    } else {
      add_reducing(wide_search);
    }
    if (found_.empty()) found_.push_back(split(shaped(32, 1, 1), 1));
    return found_;
  }

 private:
  /// As wide as a 16-byte access, unless what a thread keeps for each of its lanes would not fit its registers.
  void choose_vector() {
    const std::int64_t extent = region_->inner > 1 ? region_->inner : region_->rows;
    int narrowest = 64;
    bool packs_bits = false;
    for (const Region::Slot& slot : region_->slots) {
      narrowest = std::min(narrowest, bits_of(slot.dtype));
      packs_bits = packs_bits || (slot.written && slot.dtype == DType::bit);
    }
    vector_ = std::min(8, 128 / narrowest);
    while (extent % vector_ != 0) vector_ /= 2;
    int kept = 0;
    const std::vector<Spread> spreads = spreads_of(*region_, vector_);
    for (const Stage& stage : stages_) {
      const auto varies = [&](int id) {
        return spreads[id].kind == Spread::Kind::varying && is_real(region_->code[id].type);
      };
      const auto loads = [&](int id) { return region_->code[id].opcode == Opcode::load; };
      kept = std::max(kept,
                      static_cast<int>(std::ranges::count_if(stage.invariants, varies) + std::ssize(stage.reductions)));
      loads_ = std::max(loads_, static_cast<int>(std::ranges::count_if(stage.element_code, loads)));
    }
    while (!packs_bits && vector_ > 1 && kept * vector_ > 96) vector_ /= 2;
    unroll_ = loads_ <= 3 ? 4 : loads_ <= 6 ? 2 : 1;
  }

  /// A block of at most `threads`, with at most `most_width` across lanes.
  [[nodiscard]] Tiling shaped(int threads, int most_width, int unroll) const {
    Tiling tiling{.vector = vector_};
    if (region_->inner > 1) {
      const std::int64_t columns = region_->lanes() / vector_;
      tiling.width = static_cast<int>(std::min<std::int64_t>(columns, most_width));
      for (int width = tiling.width; 2 * width > most_width; --width) {
        // An odd width would split 32-byte sectors between blocks.
        if (columns % width != 0 || (width % 2 != 0 && width != columns)) continue;
        tiling.width = width;
        break;
      }
      tiling.depth = static_cast<int>(std::min<std::int64_t>(threads / tiling.width, region_->rows));
    } else {
      const auto steps = static_cast<std::uint64_t>(ceil_div(region_->rows / vector_, region_->outer > 1 ? unroll : 1));
      tiling.depth = static_cast<int>(std::min<std::uint64_t>(std::bit_ceil(steps), threads));
      const auto lanes =
          static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(region_->outer, threads)));
      tiling.width = std::max(std::min(threads / tiling.depth, lanes), static_cast<int>(ceil_div(32, tiling.depth)));
    }
    tiling.unroll = static_cast<int>(std::min<std::int64_t>(unroll, Geometry(*region_, tiling).chunks));
    return tiling;
  }

  /// About `blocks` in all, with equal work.
  [[nodiscard]] Tiling split(Tiling tiling, std::int64_t blocks) const {
    const Geometry geometry(*region_, tiling);
    const std::int64_t turns = ceil_div(geometry.chunks, std::max<std::int64_t>(blocks / geometry.tiles, 1));
    tiling.parts = ceil_div(geometry.chunks, turns);
    return tiling;
  }

  [[nodiscard]] Tiling clustered(Tiling tiling, std::int64_t blocks, int most_parts) const {
    const Geometry geometry(*region_, tiling);
    const std::int64_t wanted =
        std::min({blocks / geometry.tiles, geometry.chunks, std::int64_t{target_.has_clusters() ? most_parts : 1}});
    tiling.parts = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::max<std::int64_t>(wanted, 1)));
    tiling.cluster = tiling.parts > 1;
    return tiling;
  }

  void add(const Tiling& tiling) {
    const Geometry geometry(*region_, tiling);
    std::int64_t shared = 0;
    for (const Instruction& instruction : region_->code) {
      if (is_reduction(instruction.opcode))
        shared += std::int64_t{geometry.table_rows + 1} * geometry.tile_lanes * bytes_of(instruction.type);
    }
    for (std::size_t k = 1; k < stages_.size(); ++k)
      shared += std::ssize(stages_[k].invariants) * geometry.tile_lanes * 8;
    if (shared <= 48_KiB && std::ranges::find(found_, tiling) == found_.end()) found_.push_back(tiling);
  }

  [[nodiscard]] std::int64_t elements() const { return region_->lanes() * region_->rows; }

  void add_streaming(bool wide_search) {
    const std::int64_t all = std::int64_t{1} << 30;
    add(split(shaped(256, 32, unroll_), all));
    if (elements() < 1 << 18) return;
    add(split(shaped(256, 32, unroll_), 4 * target_.processors));
    if (!wide_search) return;
    add(split(shaped(256, 32, 1), all));
    add(split(shaped(128, 32, 2), all));
    add(split(shaped(256, 8, unroll_), all));
    add(split(shaped(256, 32, unroll_), 8 * target_.processors));
  }

  void add_reducing(bool wide_search) {
    const std::int64_t processors = target_.processors;
    if (elements() < 1 << 16) return add(shaped(256, 4, unroll_));
    add(split(shaped(256, 8, unroll_), 2 * processors));
    add(split(shaped(512, 8, unroll_), processors));
    add(split(shaped(256, 32, unroll_), 2 * processors));
    add(split(shaped(256, 32, unroll_), 4 * processors));
    if (wide_search) {
      add(split(shaped(256, 8, unroll_), 3 * processors));
      add(split(shaped(256, 8, unroll_), 4 * processors));
      add(split(shaped(256, 8, 2 * unroll_), 2 * processors));
      add(split(shaped(512, 32, unroll_), processors));
      add(split(shaped(512, 16, unroll_), 2 * processors));
      add(split(shaped(128, 8, unroll_), 3 * processors));
    }
    for (const int width : {2, 4, 8}) {
      for (const int threads : {256, 512}) {
        for (const int most_parts : {8, 16}) {
          const Tiling tiling =
              clustered(shaped(threads, width, unroll_), (threads == 256 ? 2 : 1) * processors, most_parts);
          const std::int64_t blocks = Geometry(*region_, tiling).tiles * tiling.parts;
          if ((wide_search || (threads == 512 && most_parts == 16)) &&
              (blocks >= processors / 3 || elements() < 1 << 21))
            add(tiling);
        }
      }
    }
  }

  const Region* region_;
  Target target_;
  std::vector<Stage> stages_;
  int reductions_ = 0;
  int loads_ = 0;
  int vector_ = 1;
  int unroll_ = 1;
  std::vector<Tiling> found_;
};

}  // namespace tsched::detail::cuda
