#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tsched/algo/effort.hpp"
#include "tsched/core/bytes.hpp"
#include "tsched/cuda/codegen/expressions.hpp"
#include "tsched/cuda/codegen/shifted_loads.hpp"

namespace tsched::detail::cuda {

/// What code generation needs to know of a GPU.
struct Target {
  int architecture = 90;
  int processors = 132;

  [[nodiscard]] bool has_clusters() const { return architecture >= 90; }
  /// Of one processor. Each block on it takes 1 KiB beside its own.
  [[nodiscard]] std::int64_t shared_bytes() const {
    return architecture < 80 ? 64_KiB : architecture == 80 ? 164_KiB : architecture % 120 < 90 ? 100_KiB : 228_KiB;
  }
};

/// How a region's loops map to threads. `parts` blocks share a tile of lanes, and stride over its rows. Their partial
/// totals are combined in a cluster's shared memory, or else in the workspace, with a launch for each stage.
struct Tiling {
  /// Neighbouring elements for each thread.
  int vector = 1;
  /// A block's threads across lanes, and across rows.
  int width = 1;
  int depth = 256;
  /// Rows that a thread takes in one iteration (a *turn*). It loads as many as it can before it uses the first.
  int unroll = 1;
  std::int64_t parts = 1;
  bool cluster = false;
  /// A thread takes all its rows in one turn, and keeps in registers what several sweeps load.
  bool resident = false;
  /// If not 0, the rows of a thread's turn are this many vectors apart. A block then covers a patch of a stencil's grid
  /// and not a strip, and finds the lines above and below in L1.
  std::int64_t pitch = 0;

  bool operator==(const Tiling&) const = default;

  friend std::string to_string(const Tiling& t) {
    return cat(t.width, "x", t.depth, " v", t.vector, " u", t.unroll, t.cluster ? " cluster " : " parts ", t.parts,
               t.resident ? " resident" : "", t.pitch > 0 ? cat(" pitch ", t.pitch) : "");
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
        chunks(pitch > 0 ? ceil_div(pitch, depth) * ceil_div(rows, pitch * unroll)
                         : ceil_div(rows, std::int64_t{depth} * unroll)),
        threads(static_cast<int>(round_up(std::max(width * depth, tile_lanes), 32))),
        table_rows(by_column ? threads / 32 : static_cast<int>(ceil_div(depth, 32))) {}

  /// Whether a thread's elements are in neighbouring lanes, and not in neighbouring rows.
  bool by_column;
  int tile_lanes;
  std::int64_t tiles;
  /// The rows to loop over, where a vector of rows counts as one.
  std::int64_t rows;
  std::int64_t chunks;
  int threads;
  int table_rows;
};

/// The loads that fill a thread's registers. One value for a whole row, such as a layer norm's mean, does not count.
[[nodiscard]] inline std::vector<int> wide_loads(const Region& region, const Stage& stage) {
  const std::vector<Spread> spreads = spreads_of(region, 2);
  std::vector<int> loads = stage.element_code;
  std::erase_if(loads, [&](int id) {
    return region.code[id].opcode != Opcode::load || spreads[id].kind == Spread::Kind::uniform;
  });
  return loads;
}

[[nodiscard]] inline int loads_of(const Region& region, const Stage& stage) {
  return static_cast<int>(wide_loads(region, stage).size());
}

/// The invariants of sweep `k` that one thread computes and broadcasts through shared memory: all that depend on a load
/// or a total. For the first sweep that costs an extra barrier, so only those with three loads or more are, such as the
/// shift that a norm takes its moments about.
[[nodiscard]] inline std::vector<int> handed_over(const Region& region, const std::vector<Stage>& stages, int k) {
  if (k == 0 && stages[k].reductions.empty()) return {};
  const auto reads = [&](int id) {
    return region.code[id].opcode == Opcode::load || is_reduction(region.code[id].opcode);
  };
  std::vector<int> ids = stages[k].invariants;
  std::erase_if(ids, [&](int id) { return std::ranges::count_if(region.cone({id}), reads) < (k == 0 ? 3 : 1); });
  return ids;
}

/// If the sweep only sums terms `where(invariant, x, 0)` or their squares, those invariants: a thread may skip the
/// sweep when all are false. Otherwise empty.
[[nodiscard]] inline std::vector<int> conditions_of(const Region& region, const Stage& stage) {
  if (!stage.element_stores.empty()) return {};
  std::vector<int> conditions;
  for (const int id : stage.reductions) {
    Instruction term = region.code[region.code[id].args[0]];
    if (term.opcode == Opcode::multiply && term.args[0] == term.args[1]) term = region.code[term.args[0]];
    if (region.code[id].opcode != Opcode::reduce_sum || term.opcode != Opcode::select) return {};
    const Instruction& otherwise = region.code[term.args[2]];
    if (otherwise.opcode != Opcode::constant || otherwise.immediate != 0) return {};
    if (!std::ranges::binary_search(stage.invariants, term.args[0])) return {};
    conditions.push_back(term.args[0]);
  }
  return conditions;
}

/// The most rows whose loads a thread has registers for.
[[nodiscard]] constexpr int rows_at_once(int loads) { return loads <= 2 ? 8 : loads == 3 ? 4 : loads <= 6 ? 2 : 1; }

/// Proposes a region's tilings for autotuning, the likeliest to be fastest first.
class TilingChooser {
 public:
  TilingChooser(const Region& region, const Target& target)
      : region_(&region), target_(target), stages_(stages_of(region)) {
    for (const Instruction& instruction : region.code) reductions_ += is_reduction(instruction.opcode) ? 1 : 0;
    choose_vector();
  }

  /// For a region that shares its launch with others, so that all have 256 threads.
  [[nodiscard]] Tiling for_bundle() const { return spread(shaped(256, 32, 2)); }

  [[nodiscard]] std::vector<Tiling> candidates(algo::Effort effort) {
    add_patches();
    add_usual(effort == algo::Effort::high);
    if (!region_->is_rare && region_->elements() >= 1 << 20 && scattered(vector_) > 0) add_for_scattered();
    if (found_.empty()) found_.push_back(split(shaped(32, 1, 1), 1));
    return found_;
  }

 private:
  void add_usual(bool wide_search) {
    if (reductions_ == 0) {
      add_streaming(wide_search);
    } else if (region_->is_rare && target_.has_clusters()) {
      add(clustered(shaped(512, 4, unroll_), target_.processors, 8));  // One launch is all that it usually costs.
    } else if (has_many_rows()) {
      add_row_wise(wide_search);
    } else {
      add_reducing(wide_search);
    }
  }

  /// How many loads and stores take a thread's elements one at a time.
  [[nodiscard]] std::int64_t scattered(int vector) const {
    std::string unused;
    const ScopeWriter scope(*region_, vector, unused);
    const std::vector<Spread> spreads = spreads_of(*region_, vector);
    std::int64_t count = 0;
    for (const Stage& stage : stages_) {
      count += std::ranges::count_if(wide_loads(*region_, stage), [&](int id) { return !scope.is_single_load(id); });
      for (const Region::Store& store : stage.element_stores)
        count += vector > 1 && spreads[store.offset].kind != Spread::Kind::ramp ? 1 : 0;
    }
    return count;
  }

  /// A slice of channels may start at whole vectors if those are shorter. Otherwise a tensor may be transposed, and a
  /// warp then touches fewer lines if it covers a few vectors of many rows.
  void add_for_scattered() {
    const int usual = vector_;
    const bool packs_bits = std::ranges::count(region_->slots, DType::bit, &Region::Slot::dtype) > 0;
    for (int shorter = usual / 2; shorter > 1 && !packs_bits && !has_many_rows(); shorter /= 2) {
      if (scattered(shorter) < scattered(vector_)) vector_ = shorter;
    }
    if (vector_ < usual) {
      const int unroll = std::min(2 * unroll_, 8);
      add(reductions_ == 0 ? spread(shaped(256, 32, unroll)) : split(shaped(512, 32, unroll), 2 * target_.processors));
    } else if (region_->inner > 1) {
      add(reductions_ == 0 ? spread(shaped(256, 4, 2)) : split(shaped(256, 4, 2), 4 * target_.processors));
    } else if (reductions_ > 0 && has_many_rows()) {
      for (const int depth : {8, 4}) add_row_tiling(vector_, depth, 1, false);
    }
    vector_ = usual;
  }

  /// Whether it reduces along the last axis, and has such rows for every processor: a layer norm, or a softmax.
  [[nodiscard]] bool has_many_rows() const {
    return region_->inner == 1 && region_->outer >= 2 * target_.processors && region_->elements() >= 1 << 20;
  }

  /// Picks the vector width: 16 bytes of the widest element type, or less if a thread's accumulators and invariants
  /// would spill from its registers.
  void choose_vector() {
    int widest = 16;
    int fewest_loads = INT_MAX;
    bool packs_bits = false;
    const bool has_f64 = std::ranges::count(region_->slots, DType::f64, &Region::Slot::dtype) > 0;
    for (const Stage& stage : stages_) {
      for (const int id : wide_loads(*region_, stage)) widest = std::max(widest, bits_of(region_->code[id].type));
      for (const Region::Store& store : stage.element_stores) {
        widest = std::max(widest, bits_of(region_->slots[store.slot].dtype));
        packs_bits = packs_bits || region_->slots[store.slot].dtype == DType::bit;
      }
      if (stage.sweeps()) fewest_loads = std::min(fewest_loads, loads_of(*region_, stage));
    }
    vector_ = packs_bits || widest == 16 ? 8 : has_f64 && widest == 64 ? 2 : 4;
    while ((region_->inner > 1 ? region_->inner : region_->rows) % vector_ != 0) vector_ /= 2;

    std::int64_t kept = 0;
    const std::vector<Spread> spreads = spreads_of(*region_, vector_);
    for (const Stage& stage : stages_) {
      std::int64_t own = std::ssize(stage.reductions);
      for (const int id : stage.invariants)
        own += spreads[id].kind == Spread::Kind::varying && is_real(region_->code[id].type) ? 1 : 0;
      kept = std::max(kept, own);
    }
    while (!packs_bits && vector_ > 1 && kept * vector_ > 96) vector_ /= 2;
    unroll_ = std::min(rows_at_once(fewest_loads), vector_ * widest >= 128 ? 4 : 8);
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

  /// Splits the rows evenly, so that the grid has about `blocks` blocks.
  [[nodiscard]] Tiling split(Tiling tiling, std::int64_t blocks) const {
    const std::int64_t wanted = std::max<std::int64_t>(blocks / Geometry(*region_, tiling).tiles, 1);
    while (tiling.unroll > 1 && 4 * Geometry(*region_, tiling).chunks < 3 * wanted) tiling.unroll /= 2;
    const std::int64_t chunks = Geometry(*region_, tiling).chunks;
    tiling.parts = ceil_div(chunks, ceil_div(chunks, wanted));
    return tiling;
  }

  /// Splits the rows so finely that each block does one turn.
  [[nodiscard]] Tiling spread(Tiling tiling) const {
    tiling.parts = Geometry(*region_, tiling).chunks;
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
    for (const int id : handed_over(*region_, stages_, 0))
      shared += geometry.tile_lanes * std::max(bytes_of(region_->code[id].type), 4);
    for (std::size_t k = 1; k < stages_.size(); ++k)
      shared += std::ssize(stages_[k].invariants) * geometry.tile_lanes * 8;
    if (shared <= 48_KiB && std::ranges::find(found_, tiling) == found_.end()) found_.push_back(tiling);
  }

  /// A long formula on few elements is bound by each thread's latency, so fewer elements a thread may be faster.
  void add_narrow() {
    const auto is_costly = [](const Instruction& each) {
      return each.opcode == Opcode::divide || (each.opcode >= Opcode::exp && each.opcode <= Opcode::cos);
    };
    const bool packs_bits = std::ranges::count(region_->slots, DType::bit, &Region::Slot::dtype) > 0;
    if (region_->elements() < 1 << 8 || packs_bits || std::ranges::count_if(region_->code, is_costly) < 4) return;
    const int usual = vector_;
    for (vector_ = usual / 2; vector_ >= 1; vector_ /= 2) add(spread(shaped(256, 32, 1)));
    vector_ = usual;
  }

  /// For a stencil on a large grid whose points are all rows, as they are under a reduction over the whole grid.
  void add_patches() {
    if (region_->lanes() > 1 || region_->elements() < 1 << 20) return;
    const std::optional<std::int64_t> line = stencil_line(*region_, wide_loads(*region_, stages_[0]));
    if (!line || *line % vector_ != 0 || *line / vector_ < 128) return;
    // A thread loads ahead for a divisor of its rows, so 6 and 10 take fewer registers than 8.
    for (const auto& [threads, lines] : {std::pair{256, 8}, {128, 16}, {256, 10}, {128, 6}}) {
      const Tiling patch = spread({.vector = vector_, .depth = threads, .unroll = lines, .pitch = *line / vector_});
      add(split(patch, std::min<std::int64_t>(patch.parts, 64 * target_.processors)));
    }
  }

  void add_streaming(bool wide_search) {
    add(spread(shaped(256, 32, std::min(unroll_, region_->elements() < 1 << 20 ? 1 : 4))));
    if (region_->elements() < 1 << 20) return add_narrow();
    add(split(shaped(256, 32, unroll_), 4 * target_.processors));
    add(spread(shaped(128, 8, 2)));
    if (!wide_search) return;
    add(spread(shaped(256, 32, 1)));
    add(split(shaped(256, 8, unroll_), 8 * target_.processors));
  }

  /// `depth` threads in each of `parts` blocks share a row, and take it in one turn if they can.
  void add_row_tiling(int vector, std::int64_t depth, int parts, bool resident) {
    const std::int64_t steps = ceil_div(region_->rows / vector, depth * parts);
    if (depth > 1024 || (parts > 1 && !target_.has_clusters())) return;
    const auto sweeps = std::ranges::count_if(stages_, &Stage::sweeps);
    int loads = 1;
    for (const Stage& stage : stages_) loads = std::max(loads, loads_of(*region_, stage));
    if (resident && (sweeps < 2 || steps > 8 || steps * loads > 16)) return;
    add({.vector = vector,
         .width = static_cast<int>(std::max<std::int64_t>(128 / depth, 1)),
         .depth = static_cast<int>(depth),
         .unroll = static_cast<int>(steps <= 8 ? steps : 4),
         .parts = parts,
         .cluster = parts > 1,
         .resident = resident});
  }

  /// A row stays with one warp, block or cluster, so later sweeps find it in registers or in cache.
  void add_row_wise(bool wide_search) {
    const bool has_halves =
        std::ranges::any_of(region_->slots, [](const Region::Slot& slot) { return bits_of(slot.dtype) == 16; });
    const int vector = has_halves && region_->rows % 8 == 0 ? 8 : vector_;
    const auto threads = [&](int steps) {
      return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(ceil_div(region_->rows / vector, steps)));
    };
    add_row_tiling(vector, std::min<std::int64_t>(threads(4), 512), 1, false);
    for (const int steps : {4, 2, 1, 8}) {
      if (steps < 8 || wide_search || threads(8) > 32) add_row_tiling(vector, threads(steps), 1, true);
    }
    add_row_tiling(vector, std::min<std::int64_t>(threads(1), 1024), 1, false);
    if (std::ranges::count_if(stages_, &Stage::sweeps) == 1) {
      for (const int steps : {2, 8}) add_row_tiling(vector, threads(steps), 1, false);
    }
    for (const int parts : {2, 4, 8}) {
      for (const int steps : {8, 4}) {
        if (threads(8) >= 512 && threads(steps) / parts <= 512)
          add_row_tiling(vector, threads(steps) / parts, parts, true);
      }
    }
  }

  /// For all other reductions. The order comes from timing some thirty tilings on each batch norm of four networks.
  void add_reducing(bool wide_search) {
    struct Proposal {
      int threads;
      int width;
      int blocks_per_processor;
    };
    constexpr std::array<Proposal, 9> proposals{{{512, 16, 2},
                                                 {128, 8, 3},
                                                 {256, 32, 2},
                                                 {256, 8, 2},
                                                 {512, 16, 1},
                                                 {512, 32, 1},
                                                 {256, 8, 3},
                                                 {256, 32, 4},
                                                 {128, 4, 1}}};
    const std::int64_t processors = target_.processors;
    if (region_->elements() < 1 << 16) return add(shaped(256, 4, unroll_));
    const int size = region_->elements() < 1'000'000 ? 0 : region_->elements() < 3'000'000 ? 1 : 2;
    add(split(shaped(128 << size, 8, unroll_), processors));
    for (std::size_t i = 0; i < (wide_search ? proposals.size() : size == 2 ? 4 : 0); ++i) {
      add(split(shaped(proposals[i].threads, proposals[i].width, unroll_),
                proposals[i].blocks_per_processor * processors));
    }
    for (const int width : {4, 8, 16}) {
      const Tiling tiling = clustered(shaped(size == 0 ? 256 : 512, width, unroll_), processors, wide_search ? 16 : 8);
      const std::int64_t blocks = Geometry(*region_, tiling).tiles * tiling.parts;
      if (wide_search || (width == 4 && (size == 0 || blocks > processors / 2))) add(tiling);
    }
  }

  const Region* region_;
  Target target_;
  std::vector<Stage> stages_;
  int reductions_ = 0;

  int vector_ = 1;
  int unroll_ = 1;
  std::vector<Tiling> found_;
};

}  // namespace tsched::detail::cuda
