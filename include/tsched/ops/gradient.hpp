#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/api/sum.hpp"
#include "tsched/ops/reduce.hpp"

namespace tsched::detail {

/// (loss, x): a placeholder that the differentiate pass fills in.
struct Gradient {
  static constexpr std::string_view name = "gradient";
};

struct StopGradient {
  static constexpr std::string_view name = "stop_gradient";
  static Values gradient(const Backward& /*backward*/) { return {Value{}}; }
  static Values decompose(const Call& call) { return call.inputs; }
};

/// The loss's gradient by itself. Whatever depends on it is backward work.
struct Seed {
  static constexpr std::string_view name = "seed";
  static Scalar element(const Cursor& at) { return at.constant(1, at.result().dtype); }
};

/// Whether each node depends on the seed of a gradient, or on a gradient from outside.
[[nodiscard]] inline std::vector<bool> seeded_nodes(const GraphData& data) {
  std::vector<bool> seeded;
  for (const Node& node : data.nodes) {
    const auto* read = node.op.as<ReadInput>();
    seeded.push_back(
        node.op.as<Seed>() != nullptr || (read != nullptr && read->late) ||
        std::ranges::any_of(node.inputs, [&](ValueId input) -> bool { return seeded[data.entries[input].node]; }));
  }
  return seeded;
}

/// The identity. It keeps rewrites from matching through a value whose gradient is asked for.
struct Watched {
  static constexpr std::string_view name = "watched value";
  static Values gradient(const Backward& b) { return b.grads; }
  static Values decompose(const Call& call) { return call.inputs; }
};

/// (y, dy) to their inner product, whose gradient needs neither y nor the product.
struct OutsideLoss {
  static constexpr std::string_view name = "outside_loss";
  static Values gradient(const Backward& b) { return {zip(Multiply{}, {b.input(1), b.grad()}, b.input().dtype()), {}}; }
  static Values decompose(const Call& call) {
    return {cast(sum(widen(call.inputs[0]) * widen(call.inputs[1]), {}), DType::f32)};
  }
};

}  // namespace tsched::detail
