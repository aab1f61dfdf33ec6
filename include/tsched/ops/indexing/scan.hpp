#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/indexing/kernels.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched::detail {

/// What elements of a type are added up in.
[[nodiscard]] constexpr DType sum_type(DType type) { return is_real(type) ? arithmetic_type(type) : DType::i64; }

/// The last element of each tile of the middle axis.
struct TileEnds {
  static constexpr std::string_view name = "tile ends";
  std::int64_t tile = 1;

  bool operator==(const TileEnds&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    Coordinates from = at.coordinates();
    from[1] = (from[1] * tile + (tile - 1)).clamped(at.input(0).sizes()[1]);
    return at.load(0, from);
  }
};

/// (running sums within tiles, the whole running sum at each tile's end, keys if any) to the whole running sums.
struct AddCarries {
  static constexpr std::string_view name = "add carries";
  std::int64_t tile = 1;

  bool operator==(const AddCarries&) const = default;
  [[nodiscard]] Scalar element(const Cursor& at) const {
    const Coordinates& place = at.coordinates();
    const Index own_tile = place[1] / tile;
    const auto key = [&](const Index& where) { return at.load(2, {at.index(0), where, at.index(0)}); };
    std::optional<Scalar> continues;
    if (at.input_count() > 2) continues = equal(key(place[1]), key(own_tile * tile - 1));
    return at.load(0, place) + at.load_or(1, {place[0], own_tile - 1, place[2]}, 0, continues);
  }
};

/// What `TileScan` would give with one tile. The tiles' totals are scanned in turn, so no chain of additions is long.
[[nodiscard]] inline Value running_sums(Value x, Value keys = {}) {
  const Sizes sizes = x.type().sizes();
  // A block of a GPU takes one long tile, or short ones of neighbouring columns.
  const std::int64_t tile = sizes[2] == 1 ? 4096 : 256;
  const auto with_keys = [&](Values inputs) {
    if (keys) inputs.push_back(keys);
    return inputs;
  };
  const auto ends_of = [&](Value whole) {
    TensorType type = whole.type();
    type.shape[1] = ceil_div(sizes[1], tile);
    return emit(TileEnds{tile}, {whole}, type);
  };
  const Value within_tiles = emit(TileScan{tile}, with_keys({x}), x.type());
  if (sizes[1] <= tile) return within_tiles;
  const Value totals = ends_of(within_tiles);
  const Value carries = running_sums(totals, keys ? ends_of(keys) : Value{});
  return emit(AddCarries{tile}, with_keys({within_tiles, carries}), x.type());
}

struct CumulativeSum {
  static constexpr std::string_view name = "cumsum";
  int axis = 0;

  bool operator==(const CumulativeSum&) const = default;
  [[nodiscard]] Values decompose(const Call& call) const {
    const Value x = call.inputs[0];
    const AroundAxis around(x.type().sizes(), axis);
    const Value terms = reshape(cast(x, sum_type(x.dtype())), {around.outer, around.length, around.inner});
    return {reshape(cast(running_sums(terms), x.dtype()), x.shape())};
  }
  [[nodiscard]] Values gradient(const Backward& b) const { return {flip(map(*this, flip(b.grad(), axis)), axis)}; }
};

}  // namespace tsched::detail
