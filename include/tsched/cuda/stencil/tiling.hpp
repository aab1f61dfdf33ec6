#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "tsched/cuda/stencil/code.hpp"

namespace tsched::detail::cuda {

/// How a stencil's loops map to threads. A block has some lanes, and takes *tiles* of one image's pixels in turn. A
/// tile is cut into *patches*, and a thread slides a window of registers over one patch at a time.
struct StencilTiling {
  struct Axis {
    /// The pixels of a patch, and the patches of a tile.
    int patch = 1;
    int patches = 1;
    bool operator==(const Axis&) const = default;
  };

  /// Neighbouring lanes for each block, and for each thread.
  int lanes = 32;
  int vector = 1;
  Axis down{};
  Axis across{};
  /// The patches that a block works on at once.
  int depth = 1;
  /// A 16-bit source is staged as f32, which takes twice the shared memory and saves unpacking each tap.
  bool widened = false;
  /// 2 gives the sums of taps' products a pass of their own, which reads the window again but needs fewer registers.
  int passes = 1;
  /// The blocks that a processor must have registers for.
  int resident = 1;
  /// The blocks that share the same lanes' tiles.
  std::int64_t parts = 1;

  bool operator==(const StencilTiling&) const = default;

  friend std::string to_string(const StencilTiling& t) {
    return cat("stencil ", t.lanes / t.vector, "x", t.depth, " v", t.vector, " tile ", t.down.patches, "x",
               t.across.patches, " of ", t.down.patch, "x", t.across.patch, t.widened ? " widened" : "",
               t.passes > 1 ? " twice" : "", " resident ", t.resident, " parts ", t.parts);
  }
};

/// The sizes along one axis that follow from a tiling. The kernel has them under the same names.
struct TiledAxis : StencilTiling::Axis {
  TiledAxis(const Stencil::Axis& axis, StencilTiling::Axis tiling)
      : Axis(tiling),
        grid(axis.grid),
        source(axis.source),
        step(axis.step),
        reach(axis.distances.empty() ? 0 : std::ranges::min(axis.distances)),
        span(axis.distances.empty() ? 1 : std::ranges::max(axis.distances) - reach + 1),
        tile(std::int64_t{patch} * patches),
        tiles(ceil_div(grid, tile)),
        window((patch - 1) * step + span),
        box((tile - 1) * step + span),
        skip(tiles > 1 ? 0 : std::clamp<std::int64_t>(-reach, 0, box - 1)),
        staged(tiles > 1 ? box : std::clamp(source - reach, skip + 1, box) - skip) {}

  /// As in `Stencil::Axis`.
  std::int64_t grid, source, step;
  /// The least distance of a tap, and the source's pixels from that to the greatest.
  std::int64_t reach, span;
  std::int64_t tile, tiles;
  /// The source's pixels under a patch, and under a tile.
  std::int64_t window, box;
  /// Where one tile covers the axis, the ends of the box are always padding. This is the part between them.
  std::int64_t skip, staged;
};

/// The sizes that follow from a tiling, and the layout of shared memory and of the workspace.
struct StencilGeometry : StencilTiling {
  StencilGeometry(const StencilCode& code, const StencilTiling& tiling)
      : StencilTiling(tiling),
        lines(code.region->stencil->down, down),
        columns(code.region->stencil->across, across),
        lane_tiles(ceil_div(code.region->inner, lanes)),
        tiles(code.region->rows / (lines.grid * columns.grid) * lines.tiles * columns.tiles),
        threads(static_cast<int>(round_up(lanes / vector * depth, 32))),
        staged_type(widened ? DType::f32 : code.source_type()),
        box_bytes(aligned(lines.box * columns.box * lanes * bytes_of(staged_type))) {
    for (const int id : code.source.copied) source_copies_bytes += source_copy_bytes(code.stored_type(id));
    for (const int id : code.rows.copied) row_copies_bytes += row_copy_bytes(code.stored_type(id));
    for (const int id : code.tabled) tables_bytes += table_bytes(code.region->code[id].type);
    const std::int64_t totals = std::ssize(code.sweep.reductions);
    dynamic_bytes =
        std::max(box_bytes + source_copies_bytes + 2 * row_copies_bytes + tables_bytes, 4 * totals * depth * lanes);
    if (totals == 0) return;
    workspace = 4 * (parts * totals + std::ssize(code.carried)) * code.region->inner;
    finish_lanes = totals <= 128 ? 8 : 4;
    splits = std::clamp<std::int64_t>(ceil_div(parts, 8), 1, 1024 / (finish_lanes * totals));
    finish_threads = static_cast<int>(finish_lanes * totals * splits);
    finish_blocks = ceil_div(code.region->inner, finish_lanes);
  }

  [[nodiscard]] std::int64_t source_copy_bytes(DType type) const {
    return aligned(lines.staged * columns.staged * lanes * bits_of(type) / 8);
  }
  [[nodiscard]] std::int64_t row_copy_bytes(DType type) const {
    return aligned(lines.tile * columns.tile * lanes * bits_of(type) / 8);
  }
  [[nodiscard]] std::int64_t table_bytes(DType type) const { return aligned(lanes * std::max(bytes_of(type), 4)); }

  TiledAxis lines;
  TiledAxis columns;
  std::int64_t lane_tiles;
  /// Of the whole batch, for one block's lanes.
  std::int64_t tiles;
  int threads;
  DType staged_type;
  /// Shared memory has the box, the source's copies, the rows' copies twice, and the tables. The totals reuse it.
  std::int64_t box_bytes;
  std::int64_t source_copies_bytes = 0;
  std::int64_t row_copies_bytes = 0;
  std::int64_t tables_bytes = 0;
  std::int64_t dynamic_bytes = 0;
  /// Each part's totals, and then the carried values.
  std::int64_t workspace = 0;
  /// The lanes of a block of the second launch, and its threads that share one total's parts.
  int finish_lanes = 8;
  std::int64_t splits = 1;
  int finish_threads = 0;
  std::int64_t finish_blocks = 0;

 private:
  [[nodiscard]] static std::int64_t aligned(std::int64_t bytes) { return round_up(bytes, 16); }
};

}  // namespace tsched::detail::cuda
