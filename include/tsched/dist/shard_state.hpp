#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tsched/dist/reading.hpp"
#include "tsched/dist/transfers.hpp"
#include "tsched/extend/transform.hpp"
#include "tsched/graph/control.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/ops/ranks.hpp"

namespace tsched::detail::dist {

/// The real values between the gradients and the slots in which they accumulate, whose keys are `sums`.
[[nodiscard]] inline ValueSet terms_of(const std::set<std::string>& sums, const std::vector<NodeView>& all) {
  ValueSet terms;
  for (std::size_t i = all.size(); i-- > 0;) {
    const NodeView& node = all[i];
    if (!sums.contains(node.key) && (node.op.as<Gradient>() != nullptr || !terms.has_any(node.results))) continue;
    for (const Value& x : node.inputs) {
      if (is_real(x.dtype())) terms.add(x);
    }
  }
  return terms;
}

/// Some of x's elements in row-major order, as a vector. An x of one element stands for all.
[[nodiscard]] inline Value flat_range(Value x, std::int64_t first, std::int64_t end) {
  if (x.type().elements() == 1) return broadcast(reshape(x, {}), {end - first});
  return slice(reshape(x, {x.type().count()}), 0, first, end);
}

/// A body may run a different number of times on each rank, so it can hold no collective.
inline void refuse_collectives_in(const Control& control) {
  for (const Body& body : control.bodies) {
    for (const NodeView& node : nodes(*body)) {
      if (node.op.as<MeanOverRanks>() != nullptr)
        fail("mean_over_ranks at ", node.site, " is inside its body; return the tensor, and take the mean outside");
      if (const auto* inner = node.op.as<Control>()) refuse_collectives_in(*inner);
    }
  }
}

/// Before autodiff: puts state where it lies, and averages gradients over the ranks.
///
/// It works for any optimizer. Each value gets two forms, whole and this rank's part, and the one that nothing reads is
/// dead code. A value that is the same on all ranks and follows elementwise from parts is computed as a part, and a sum
/// of all its elements adds up the ranks' sums. Any other reader gathers it. Every rank must get the same nodes, or
/// their plans would differ.
class StateSharding {
 public:
  /// Says whether state of so many bytes lies on the host.
  using OnHost = std::function<bool(const ReadState&, std::int64_t)>;

  StateSharding(const Graph& source, Sharding sharding, Link host_link, OnHost on_host,
                const std::set<std::string>& sums)
      : source_(&source),
        producers_(source),
        sharding_(std::move(sharding)),
        host_link_(host_link),
        on_host_(std::move(on_host)),
        unreduced_(sharding_.reduce_every_run ? ValueSet{} : terms_of(sums, producers_.all())) {}

  [[nodiscard]] Graph run() && {
    return transform(*source_, [&](const NodeView& node, const Call& call) { return add(node, call); });
  }

 private:
  struct Forms {
    Value whole{};
    Value part{};
    /// It is the same on every rank.
    bool common = false;
    /// Only the ranks' parts of it are computed, as they follow from a gradient or an optimizer's slot.
    bool scattered = false;
  };

  [[nodiscard]] int ranks() const { return sharding_.ranks ? sharding_.ranks->size() : 1; }
  [[nodiscard]] std::int64_t part_size(const TensorType& type) const { return ceil_div(type.elements(), ranks()); }
  [[nodiscard]] Value collect(Collective kind, Value x) const { return tsched::apply(Collect::of(kind, sharding_), x); }
  [[nodiscard]] Value moved(bool to_host, Value x) const { return tsched::apply(Move::of(to_host, host_link_), x); }

  [[nodiscard]] Value padded(Value x) const {
    return pad(reshape(x, {x.type().count()}), 0, 0, part_size(x.type()) * ranks() - x.type().elements());
  }

  [[nodiscard]] Forms from_part(Value part, const TensorType& type, bool scattered) const {
    return {reshape(slice(collect(Collective::all_gather, part), 0, 0, type.elements()), type.shape), part, true,
            scattered};
  }

  [[nodiscard]] const Forms& forms_of(Value old) const { return forms_.at(old.id()); }

  [[nodiscard]] Value own_range(Value whole) const {
    const std::int64_t size = part_size(whole.type());
    return flat_range(padded(whole), sharding_.ranks->rank() * size, (sharding_.ranks->rank() + 1) * size);
  }

  [[nodiscard]] Value copied_part(Value whole) const {
    return tsched::apply(OwnPart{sharding_.ranks->rank(), ranks()}, padded(whole));
  }

  /// Only state is sliced, so the rank cannot change what is fused.
  [[nodiscard]] Value part_of(Value old) {
    if (forms_of(old).part) return forms_of(old).part;
    Value& part = parts_of_wholes_[old.id()];
    if (part) return part;
    const NodeView& node = producers_.of(old);
    const Value whole = forms_of(producers_.unrepeated(old)).whole;
    if (whole.type().elements() == 1) return part = flat_range(whole, 0, part_size(old.type()));
    if (node.op.is_pointwise()) return part = on_parts(node);
    return part = is_source(node) ? own_range(whole) : copied_part(whole);
  }

  [[nodiscard]] Value on_parts(const NodeView& pointwise) {
    Values parts;
    for (const Value& x : pointwise.inputs) parts.push_back(part_of(x));
    return pointwise.repeat({parts[0].graph(), parts, {{pointwise.results[0].dtype(), parts[0].shape()}}})[0];
  }

  [[nodiscard]] bool is_any_scattered(const Values& old) const {
    return std::ranges::any_of(old, [&](Value x) { return forms_of(x).scattered; });
  }

  [[nodiscard]] Forms averaged(Value x, bool scatters) const {
    if (ranks() == 1) return {x, {}, true};
    const Value term = widen(require_below_f64("a mean over the ranks", x, {})) * (1.0 / ranks());
    if (!scatters) return {cast(collect(Collective::all_reduce, term), x.dtype()), {}, true};
    return from_part(cast(collect(Collective::reduce_scatter, padded(term)), x.dtype()), x.type(), true);
  }

  /// Gives the whole forms of the node's results, as the call has those of its inputs.
  Values add(const NodeView& node, const Call& call) {
    if (node.op.as<WriteState>() != nullptr) return node.repeat(call.graph, {stored(node)});
    if (const std::optional<Forms> special = special_forms(node, call))
      return {(forms_[node.results[0].id()] = *special).whole};
    if (const auto* control = node.op.as<Control>(); control != nullptr && ranks() > 1) refuse_collectives_in(*control);

    const bool is_own = node.op.as<ReadInput>() != nullptr || node.op.as<Uniform>() != nullptr || node.op.has_launch();
    const bool common = !is_own && std::ranges::all_of(node.inputs, [&](Value x) { return forms_of(x).common; });
    Values results = node.repeat(call);
    for (std::size_t i = 0; i < results.size(); ++i) forms_[node.results[i].id()] = {results[i], {}, common};
    if (common && node.op.is_pointwise() &&
        std::ranges::any_of(node.inputs, [&](Value x) { return static_cast<bool>(forms_of(x).part); }))
      return {add_part(node).whole};
    return results;
  }

  /// An assignment's value, in the form in which its state lies.
  [[nodiscard]] Value stored(const NodeView& write) {
    const Placement& placement = placements_.at(write.key);
    const Value next = write.inputs[0];
    const Value whole = forms_of(next).whole;
    if (!placement.on_host) return placement.part_of ? part_of(next) : whole;
    if (!placement.part_of) return moved(true, whole);
    // Only rank 0 could offload a slice from where it lies.
    const bool is_sliced = !forms_of(next).part && is_source(producers_.of(next));
    return moved(true, is_sliced ? copied_part(whole) : part_of(next));
  }

  const Forms& add_part(const NodeView& node) {
    Forms& forms = forms_[node.results[0].id()];
    forms.part = on_parts(node);
    if (is_any_scattered(node.inputs)) forms = from_part(forms.part, node.results[0].type(), true);
    return forms;
  }

  std::optional<Forms> special_forms(const NodeView& node, const Call& call) {
    if (node.op.as<ReadState>() != nullptr) return state(node, call.graph);
    if (node.op.as<MeanOverRanks>() != nullptr) return averaged(call.inputs[0], false);
    if (node.op.as<Accumulated>() != nullptr)
      return unreduced_.has(node.inputs[0]) ? averaged(call.inputs[0], sharding_.stage > 0) : forms_of(node.inputs[0]);
    if (node.op.as<Gradient>() != nullptr) {
      const auto* by = producers_.of(node.inputs[1]).op.as<ReadState>();
      const Value own = node.repeat(call)[0];
      if (by == nullptr || by->role != Role::parameter || unreduced_.has(node.results[0]))
        return Forms{own, {}, node.inputs[0].id() == node.inputs[1].id()};
      return averaged(own, sharding_.stage > 0);
    }
    if (!node.op.is_reduction() || node.op.name() != "sum" || !is_any_scattered(node.inputs) ||
        call.inputs[0].dtype() != DType::f32 || call.results[0].elements() != 1)
      return std::nullopt;
    return Forms{reshape(total(forms_of(node.inputs[0])), call.results[0].shape), {}, true};
  }

  /// A part's padding may hold anything.
  [[nodiscard]] Value total(const Forms& x) const {
    const Value ones = broadcast(Value(full<float, Shape<>>(x.part.graph(), 1)), {x.whole.type().count()});
    const Value own = x.whole.type().elements() % ranks() == 0 ? x.part : where(own_range(ones) > 0, x.part, 0);
    return collect(Collective::all_reduce, sum(own, {}));
  }

  Forms state(const NodeView& node, Graph& graph) {
    ReadState read = *node.op.as<ReadState>();
    const TensorType type = node.results[0].type();
    const bool is_own_sum = ranks() > 1 && read.is_slot() && unreduced_.has(node.results[0]);
    const bool is_sharded =
        ranks() > 1 && !is_own_sum &&
        (read.is_slot() ? sharding_.stage >= 1 : read.role == Role::parameter && sharding_.stage == 3);
    const Placement placement{on_host_(read, type.bytes()), is_sharded ? std::optional(type.shape) : std::nullopt,
                              is_own_sum};
    read.placement = placements_[read.key] = placement;
    Value held =
        with_op(node, read).repeat({graph, {}, {is_sharded ? TensorType{type.dtype, {part_size(type)}} : type}})[0];
    if (placement.on_host) held = moved(false, held);
    if (is_sharded) return from_part(held, type, read.is_slot());
    return {
        held,
        {},
        !is_own_sum && (read.role == Role::parameter || read.role == Role::progress || read.role == Role::constant)};
  }

  const Graph* source_;
  Producers producers_;
  Sharding sharding_;
  Link host_link_;
  OnHost on_host_;
  /// Each rank accumulates whole gradients of its own, and their sum is reduced.
  ValueSet unreduced_;
  std::map<std::uint32_t, Forms> forms_;
  /// Of values that every rank computes whole, for readers that want a part.
  std::map<std::uint32_t, Value> parts_of_wholes_;
  std::map<std::string, Placement> placements_;
};

}  // namespace tsched::detail::dist
