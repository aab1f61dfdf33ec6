#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tsched/backend/product_problem.hpp"
#include "tsched/cuda/codegen/tiling.hpp"

namespace tsched::detail::cuda {

/// An unstrided convolution can load a patch of the image once for all its taps, and keep its filter in shared memory.
/// Images are cut into strips, whose lines are `pitch` pixels long with their halo. A tile's rows run on through those
/// lines, so that a tap is the same rows shifted. Results for the halo are dropped.
struct Patches {
  std::int64_t strips = 1;
  std::int64_t width = 1;
  std::int64_t pitch = 1;
  /// That a tile loads.
  std::int64_t lines = 1;
  /// Of all a strip's tiles.
  std::int64_t strip_rows = 1;

  Patches() = default;
  Patches(const ProductProblem::Gather& gather, std::int64_t count, int tile_rows)
      : strips(count), width(ceil_div(gather.result[2], count)) {
    const Window& window = gather.window;
    const int halo = gather.halo();
    pitch = width + halo;
    const std::int64_t most_indent = pitch - std::gcd(pitch, tile_rows);
    lines = ceil_div(most_indent + tile_rows + halo, pitch) + (window.size.height - 1) * window.dilation.height;
    strip_rows = round_up(gather.result[1] * pitch - halo, tile_rows);
  }
};

/// How a product maps to blocks. Only `splits` and `strips` change the bits of the product itself.
struct ProductTiling {
  int rows = 128;
  int columns = 128;
  bool ping_pong = true;
  /// Into how many parts the depth is cut. A second launch adds them up.
  std::int64_t splits = 1;
  /// If not 0, it works on `Patches`.
  std::int64_t strips = 0;

  [[nodiscard]] int consumer_rows() const { return ping_pong ? rows : rows / 2; }
  /// For each thread.
  [[nodiscard]] int accumulators() const { return consumer_rows() * columns / 128; }

  friend std::string to_string(const ProductTiling& t) {
    return cat("product ", t.rows, "x", t.columns, t.ping_pong ? " ping-pong" : " cooperative",
               t.splits > 1 ? cat(" splits ", t.splits) : "", t.strips > 0 ? cat(" strips ", t.strips) : "");
  }
};

/// What an epilogue asks of a thread.
struct EpilogueNeeds {
  /// Registers that it holds all the time, and for each row that it loads ahead.
  int kept = 0;
  int loaded = 0;
  /// Instructions for each element.
  int work = 1;
  /// Of each column's totals. With any, a block must stay on the same columns. Every block of the tail reads them all.
  int total_bytes = 0;
  /// The fewest that a tile may have.
  std::int64_t columns = 1;
};

/// The sizes that follow from a tiling.
struct ProductGeometry : ProductTiling {
  ProductGeometry(const ProductProblem& problem, const EpilogueNeeds& needs, const ProductTiling& tiling,
                  const Target& target)
      : ProductTiling(tiling),
        patch(strips > 0 ? Patches(*problem.gather, strips, rows) : Patches()),
        row_tiles(strips > 0 ? problem.gather->result[0] * strips * patch.strip_rows / rows
                             : ceil_div(problem.rows, rows)),
        column_tiles(problem.shift ? problem.shift->window.size.height * ceil_div(problem.shift->image[3], 64)
                                   : ceil_div(problem.columns, columns)),
        steps(problem.taps() * ceil_div(problem.depth, 64)),
        blocks(std::min<std::int64_t>(tiles(), target.processors)),
        spare_registers(176 - accumulators() - needs.kept),
        left_bytes(strips > 0 ? round_up(128 * patch.lines * patch.pitch, 1024) : 128 * rows),
        right_bytes(128 * (problem.right.along_depth ? columns : std::max(columns, 64))) {
    if (problem.shift) right_bytes = 128 * round_up(64 + problem.shift->halo(), 8);
    if (needs.total_bytes > 0 || strips > 0) blocks = std::max<std::int64_t>(blocks / column_tiles, 1) * column_tiles;
    keeps_columns = splits == 1 && blocks % column_tiles == 0;
    rows_first = !keeps_columns && problem.rows < problem.columns;
    band = tiles_in_band();
    const std::int64_t stage_bytes = left_bytes + (strips > 0 ? 0 : right_bytes);
    const std::int64_t other_bytes = 64 * (2 * columns + 16) + 256 + (strips > 0 ? steps * right_bytes : 0);
    // What shared memory leaves is L1, which holds an epilogue's loads while they are under way.
    const std::int64_t room = needs.loaded > 0 && steps <= 4 && strips == 0 ? 163_KiB : 227_KiB;
    stages = std::min<std::int64_t>((room - other_bytes) / stage_bytes, 12);
    shared_bytes = stages * stage_bytes + other_bytes;
  }

  [[nodiscard]] std::int64_t tiles() const { return row_tiles * column_tiles * splits; }

  /// How many passes early an epilogue can start loads that take so many registers each. It starts a whole slab's at
  /// once, by when the first slab's accumulators are free. It is negative if the registers cannot hold even those.
  [[nodiscard]] int passes_ahead(int loaded) const {
    constexpr int slack = 24;
    const int each = std::max(loaded, 1);
    const int later = (spare_registers + columns / 4 + slack) / each - columns / 32;
    return std::min(later, spare_registers / each);
  }

  Patches patch;
  std::int64_t row_tiles;
  std::int64_t column_tiles;
  /// Of 64 along the depth, for all taps.
  std::int64_t steps;
  std::int64_t blocks;
  int spare_registers;
  /// Of one stage.
  std::int64_t left_bytes;
  std::int64_t right_bytes;
  bool keeps_columns = false;
  /// Blocks that run together sweep a band of the smaller operand, which stays in cache while the larger one passes.
  bool rows_first = false;
  std::int64_t band = 1;
  std::int64_t stages = 0;
  std::int64_t shared_bytes = 0;

 private:
  /// If no useful band fits the cache, the blocks that run together read the least by covering a square.
  [[nodiscard]] std::int64_t tiles_in_band() const {
    constexpr std::int64_t cached_bytes = 12_MiB;
    const std::int64_t all = rows_first ? row_tiles : column_tiles;
    if (keeps_columns || splits > 1) return all;
    const std::int64_t extent = rows_first ? rows : columns;
    const auto side = static_cast<std::int64_t>(std::sqrt(blocks * rows * columns));
    const std::int64_t wanted = std::max({side, cached_bytes / (128 * steps), extent}) / extent;
    return ceil_div(all, std::max<std::int64_t>((all + wanted / 2) / wanted, 1));
  }
};

/// Proposes a product's tilings for autotuning.
class ProductTilingChooser {
 public:
  ProductTilingChooser(const ProductProblem& problem, const EpilogueNeeds& needs, const Target& target)
      : problem_(&problem), needs_(needs), target_(target) {}

  /// The likeliest to be fastest first. None if the epilogue leaves no registers for the product. With `same_bits`, all
  /// add up their terms in one order.
  [[nodiscard]] std::vector<ProductGeometry> candidates(bool same_bits, bool may_split) && {
    constexpr std::array<ProductTiling, 10> shapes{{{128, 128, true},
                                                    {128, 128, false},
                                                    {64, 256, true},
                                                    {64, 128, true},
                                                    {128, 64, true},
                                                    {128, 256, false},
                                                    {64, 64, true},
                                                    {256, 64, true},
                                                    {128, 32, true},
                                                    {256, 32, true}}};
    for (const int rows : {64, 128}) {
      if (problem_->shift && rows < problem_->rows + 64)
        add_split({rows, 64 * problem_->shift->window.size.width, rows == 64}, 1);
    }
    for (const ProductTiling& shape : std::span(shapes).first(problem_->shift ? 0 : shapes.size())) {
      const ProductGeometry whole = geometry(shape);
      const bool is_too_wide = shape.columns >= 2 * std::max<std::int64_t>(problem_->columns, 32);
      if (is_too_wide || shape.columns < needs_.columns || whole.spare_registers < needs_.loaded) continue;
      if (whole.passes_ahead(needs_.loaded) < 0) continue;
      if (!same_bits) add_patches(shape);
      if (shape.columns < 64 && problem_->columns > 32) continue;
      found_.push_back(whole);
      if (may_split && !same_bits) add_split(shape, 2);
    }
    std::ranges::stable_sort(found_, {}, [this](const ProductGeometry& g) { return cycles(g); });
    return std::move(found_);
  }

 private:
  [[nodiscard]] ProductGeometry geometry(const ProductTiling& tiling) const {
    return {*problem_, needs_, tiling, target_};
  }

  /// Splits the depth so as to give each processor a tile.
  void add_split(ProductTiling tiling, std::int64_t least) {
    const ProductGeometry whole = geometry(tiling);
    tiling.splits = std::max<std::int64_t>(std::min(target_.processors / whole.tiles(), whole.steps / 4), 1);
    if (tiling.splits >= least) found_.push_back(geometry(tiling));
  }

  /// Adds the best number of strips.
  void add_patches(ProductTiling tiling) {
    if (!problem_->gather || problem_->gather->window.stride != 1 || problem_->taps() > 16) return;
    std::optional<ProductGeometry> best;
    for (const int width : {254, 126, 62, 30, 14}) {
      tiling.strips = ceil_div(problem_->gather->result[2], width);
      const ProductGeometry g = geometry(tiling);
      const bool fits =
          g.stages >= 2 && std::max(g.patch.pitch, g.patch.lines) <= 256 && g.row_tiles * g.rows < 1 << 30;
      if (fits && (!best || cycles(g) < cycles(*best))) best = g;
    }
    if (best) found_.push_back(*best);
  }

  /// A rough count of clock cycles, which only has to put tilings in order.
  [[nodiscard]] double cycles(const ProductGeometry& g) const {
    constexpr double bytes_per_cycle = 64;
    const auto steps = static_cast<double>(ceil_div(g.steps, g.splits));
    const auto instructions =
        static_cast<double>(std::min<std::int64_t>(ceil_div(problem_->depth, 16), 4) * g.rows) / 64;
    // A narrow instruction waits for shared memory.
    const double products = 150 + steps * instructions * std::max(g.columns / 2.0, 20 + g.columns / 4.0);
    // The copy engine takes longer over windows than over boxes, and far longer where pixels straddle its lines.
    const double slowness = !problem_->gather || g.strips > 0 ? 1 : problem_->depth % 32 == 0 ? 1.45 : 4;
    const double left = slowness * steps * static_cast<double>(g.left_bytes) / bytes_per_cycle;
    const double right = steps * static_cast<double>(g.right_bytes) / bytes_per_cycle;
    const double loads = g.strips > 0 ? left / problem_->taps() : left + right;
    // Loads that have no registers to start early in are waited for.
    const double early = std::min(1.0, g.spare_registers / (needs_.loaded * g.accumulators() / 8.0 + 0.1));
    const double waits = needs_.loaded > 0 ? 10 * g.consumer_rows() * (1 - early) : 0;
    const double epilogue = 400 + waits + g.rows * g.columns * (3.0 + needs_.work) / (g.columns < 128 ? 88 : 96);
    // With two stages, a load cannot start until the products before it have ended.
    const double first = std::max(products, loads) * (g.stages > 2 ? 1 : 1.15);
    const double each = g.ping_pong ? std::max(first, epilogue) : std::max(products + epilogue, loads + epilogue / 2);
    const auto partials = static_cast<double>(g.splits * problem_->rows * problem_->columns);
    const double extra = g.splits > 1 ? (problem_->shift ? 3000 : 9000) + partials / 400 : g.strips > 0 ? right : 0;
    const double totals =
        2.0 * needs_.total_bytes * static_cast<double>(g.blocks) / static_cast<double>(g.column_tiles);
    const auto waves = static_cast<double>(ceil_div(g.tiles(), std::min<std::int64_t>(g.blocks, target_.processors)));
    return first + (waves - 1) * each + epilogue * (g.ping_pong ? 1.5 : 1) + extra + totals;
  }

  const ProductProblem* problem_;
  EpilogueNeeds needs_;
  Target target_;
  std::vector<ProductGeometry> found_;
};

}  // namespace tsched::detail::cuda
