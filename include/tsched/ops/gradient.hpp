#pragma once

#include <algorithm>
#include <concepts>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/ops/reduce.hpp"
#include "tsched/ops/sum.hpp"

namespace tsched {
namespace detail {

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

/// Its input, behind an op that no pattern knows.
struct Watched {
  static constexpr std::string_view name = "watched value";
  static Values gradient(const Backward& b) { return b.grads; }
  static Values decompose(const Call& call) { return call.inputs; }
};

/// (y, dy) to their inner product, whose gradient needs neither y nor the product.
struct OutsideLoss {
  static constexpr std::string_view name = "outside_loss";
  static Values gradient(const Backward& b) { return {zip(Multiply{}, {b.input(1), b.grad()}, b.input().dtype()), {}}; }
  static Values decompose(const Call& call) { return {sum(widen(call.inputs[0]) * widen(call.inputs[1]), {})}; }
};

/// While it lives, new nodes belong to a new checkpoint region.
class OpenRegion {
 public:
  explicit OpenRegion(GraphData& data) : data_(&data) {
    data.region_parents.push_back(data.open_region);
    data.open_region = static_cast<int>(data.region_parents.size()) - 1;
  }
  OpenRegion(const OpenRegion&) = delete;
  OpenRegion& operator=(const OpenRegion&) = delete;
  ~OpenRegion() { data_->open_region = data_->region_parents[data_->open_region]; }

 private:
  GraphData* data_;
};

}  // namespace detail

/// The gradient of a real scalar by any real tensor. It is zero if the loss does not depend on x.
template <TensorLike Loss, TensorLike X>
detail::Like<X> gradient(const Loss& loss, const X& x, Site site = Site::current()) {
  if constexpr (TypedTensor<Loss>) static_assert(Loss::shape_type::rank == 0, "gradient: the loss must be a scalar");
  static_assert(detail::RealOrErased<Loss> && detail::RealOrErased<X>, "gradient: both tensors must be real");
  const Value scalar = detail::require_real("gradient", loss, site);
  if (scalar.rank() != 0) detail::reject("gradient", scalar, site, "the loss is ", scalar.type(), ", not a scalar");
  const Value by = detail::require_real("gradient", x, site);
  const detail::GraphData& data = detail::data_of(by.graph());
  if (data.overwritten.contains(data.base_of(by.id())))
    detail::reject("gradient", by, site, "the tensor has been overwritten; take its gradient before that");
  return detail::Like<X>(detail::emit(detail::Gradient{}, {scalar, by}, by.type(), site));
}

/// Stands for a loss that is computed outside the graph, and whose gradient by y arrives in the input `dy`. It goes
/// wherever a loss does, and those of several outputs add up. See `compile_split`.
template <TypedTensor Y, Real T, StaticShape S>
Tensor<float, Shape<>> outside_loss(const Y& y, const Input<T, S>& dy, Site site = Site::current()) {
  static_assert(std::same_as<T, typename Y::element_type> && detail::same_shape<S, typename Y::shape_type>,
                "outside_loss: the gradient must have its tensor's element type and shape");
  detail::GraphData& data = detail::data_of(dy.graph());
  data.nodes[data.entries[Value(dy).id()].node].op = detail::ReadInput{dy.name(), true};
  return Tensor<float, Shape<>>(detail::emit(detail::OutsideLoss{}, {y, dy}, {DType::f32}, site));
}

/// x, through which no gradient flows.
template <TensorLike X>
detail::Like<X> stop_gradient(const X& x, Site site = Site::current()) {
  return detail::Like<X>(detail::map(detail::StopGradient{}, x, site));
}

/// Says whether the op that made x is run again for backward, or x is kept. It returns x.
template <TensorLike X>
detail::Like<X> tag(const X& x, Policy policy, Site site = Site::current()) {
  const Value value = x;
  detail::GraphData& data = detail::data_of(value.graph());
  const detail::Node& base = data.producer(data.base_of(value.id()));
  if (base.is_source() && policy == Policy::must_recompute) {
    detail::reject("tag", value, site, base.origin, " is given, and cannot be recomputed");
  }
  data.tag(value.id(), {.site = site, .op = detail::lasting(data.producer(value.id()).op.name()), .policy = policy});
  return detail::Like<X>(value);
}

/// Calls `body(x, rest...)`. What it computes is recomputed for backward, unless a tag says otherwise.
template <class Body, TensorLike X, class... Rest>
  requires std::invocable<Body, const X&, Rest...>
auto checkpoint(Body&& body, const X& x, Rest&&... rest) {
  const detail::OpenRegion region(detail::data_of(x.graph()));
  return std::invoke(std::forward<Body>(body), x, std::forward<Rest>(rest)...);
}

}  // namespace tsched
