#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tsched/dist/transfers.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/ops/ranks.hpp"
#include "tsched/passes/transform.hpp"

namespace tsched::detail::dist {

/// Such as "optimizer.exp_avg.fc.weight", and not "optimizer.rate".
[[nodiscard]] inline bool is_slot(const std::string& key) {
  return key.starts_with("optimizer.") && std::ranges::count(key, '.') > 1;
}

/// Some of x's elements in row-major order, as a vector. Those past its end are zeros, unless all of x is one value.
[[nodiscard]] inline Value flat_range(Value x, std::int64_t first, std::int64_t end) {
  const Node producer = producer_of(x);
  const Value source = producer.op.as<Broadcast>() != nullptr ? data_of(x.graph()).value(producer.inputs[0]) : x;
  if (source.type().elements() == 1) return broadcast(reshape(source, {}), {end - first});
  const Value flat = reshape(x, {x.type().count()});
  return slice(end > x.type().elements() ? pad(flat, 0, 0, end - x.type().elements()) : flat, 0, first, end);
}

/// Before autodiff: puts state where it lies, and averages gradients over the ranks.
///
/// It knows no optimizer. A value that is the same on all ranks and follows elementwise from parts is computed as a
/// part too, and a sum of all its elements adds up the ranks' sums. Whatever else reads it gathers it. Both forms are
/// made of every value, and the unused one is dead code.
class StateSharding {
 public:
  /// Says whether state of so many bytes lies on the host.
  using OnHost = std::function<bool(const ReadState&, std::int64_t)>;

  StateSharding(const Graph& source, Sharding sharding, Link host_link, OnHost on_host, bool accumulates)
      : sharding_(std::move(sharding)),
        host_link_(host_link),
        on_host_(std::move(on_host)),
        nodes_(nodes(source)),
        graph_(empty_like(source)),
        reduces_late_(accumulates && !sharding_.reduce_every_run) {}

  [[nodiscard]] Graph run() && {
    for (const NodeView& node : nodes_) {
      Origin origin = origin_of(node);
      origin.policy = Policy::automatic;
      const Inheriting inheriting(data_of(graph_), origin);
      add(node);
    }
    return std::move(graph_);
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

  [[nodiscard]] Value part_of(const Forms& x) const {
    if (x.part) return x.part;
    const std::int64_t size = part_size(x.whole.type());
    return flat_range(x.whole, sharding_.ranks->rank() * size, (sharding_.ranks->rank() + 1) * size);
  }

  [[nodiscard]] Forms averaged(Value x, bool scatters) const {
    if (ranks() == 1) return {x, {}, true};
    const Value term = widen(x) * (1.0 / ranks());
    if (!scatters) return {cast(collect(Collective::all_reduce, term), x.dtype()), {}, true};
    return from_part(cast(collect(Collective::reduce_scatter, padded(term)), x.dtype()), x.type(), true);
  }

  void add(const NodeView& node) {
    std::vector<Forms> inputs;
    Values wholes;
    for (const Value& x : node.inputs) wholes.push_back(inputs.emplace_back(forms_.at(x.id())).whole);
    if (node.op.as<WriteState>() != nullptr) {
      const Placement& placement = placements_.at(node.key);
      const Value next = placement.part_of ? part_of(inputs[0]) : wholes[0];
      node.repeat(graph_, {placement.on_host ? moved(true, next) : next});
    } else if (const std::optional<Forms> special = special_forms(node, inputs, wholes)) {
      forms_[node.results[0].id()] = *special;
    } else {
      const bool is_own =
          node.op.as<ReadInput>() != nullptr || node.op.as<Uniform>() != nullptr || node.op.has_launch();
      const bool common = !is_own && std::ranges::all_of(inputs, &Forms::common);
      const Values results = node.repeat(graph_, wholes);
      for (std::size_t i = 0; i < results.size(); ++i) forms_[node.results[i].id()] = {results[i], {}, common};
      if (common && node.op.is_pointwise() &&
          std::ranges::any_of(inputs, [](const Forms& x) { return static_cast<bool>(x.part); }))
        add_part(node, inputs);
    }
  }

  void add_part(const NodeView& node, const std::vector<Forms>& inputs) {
    const TensorType type = node.results[0].type();
    Call call{graph_, {}, {{type.dtype, {part_size(type)}}}};
    for (const Forms& x : inputs) call.inputs.push_back(part_of(x));
    Forms& forms = forms_[node.results[0].id()];
    forms.part = node.repeat(call)[0];
    if (std::ranges::any_of(inputs, &Forms::scattered)) forms = from_part(forms.part, type, true);
  }

  std::optional<Forms> special_forms(const NodeView& node, const std::vector<Forms>& inputs, const Values& wholes) {
    if (const auto* read = node.op.as<ReadState>()) return state(*read, node.results[0].type());
    if (node.op.as<MeanOverRanks>() != nullptr) return averaged(wholes[0], false);
    if (node.op.as<Accumulated>() != nullptr)
      return reduces_late_ ? averaged(wholes[0], sharding_.stage > 0) : inputs[0];
    if (node.op.as<Gradient>() != nullptr) {
      const auto* by = producer_of(node.inputs[1]).op.as<ReadState>();
      const Value own = node.repeat(graph_, wholes)[0];
      if (by == nullptr || by->role != Role::parameter || reduces_late_)
        return Forms{own, {}, node.inputs[0].id() == node.inputs[1].id()};
      return averaged(own, sharding_.stage > 0);
    }
    if (node.op.as<Sum>() == nullptr || !inputs[0].scattered || wholes[0].dtype() != DType::f32 ||
        node.results[0].type().elements() != 1)
      return std::nullopt;
    const Value part = inputs[0].part;
    const Value index = emit(part.graph(), Iota{}, {DType::i64, part.shape()});
    const Value own =
        where(index < wholes[0].type().elements() - sharding_.ranks->rank() * part.type().elements(), part, 0);
    return Forms{reshape(collect(Collective::all_reduce, sum(own, {})), node.results[0].shape()), {}, true};
  }

  Forms state(ReadState read, const TensorType& type) {
    const bool is_own_sum = ranks() > 1 && reduces_late_ && read.key.starts_with("optimizer.gradient.");
    const bool is_sharded =
        ranks() > 1 && !is_own_sum &&
        (is_slot(read.key) ? sharding_.stage >= 1 : read.role == Role::parameter && sharding_.stage == 3);
    const Placement placement{on_host_(read, type.bytes()), is_sharded ? std::optional(type.shape) : std::nullopt,
                              is_own_sum};
    read.placement = placements_[read.key] = placement;
    Value held = data_of(graph_).declare(read, is_sharded ? TensorType{type.dtype, {part_size(type)}} : type, {});
    if (placement.on_host) held = moved(false, held);
    if (is_sharded) return from_part(held, type, is_slot(read.key));
    return {held, {}, !is_own_sum && (read.role == Role::parameter || read.role == Role::progress)};
  }

  Sharding sharding_;
  Link host_link_;
  OnHost on_host_;
  std::vector<NodeView> nodes_;
  Graph graph_;
  /// Each rank accumulates whole gradients of its own, and their sum is reduced.
  bool reduces_late_;
  std::map<ValueId, Forms> forms_;
  std::map<std::string, Placement> placements_;
};

[[nodiscard]] inline Accumulation accumulation_in(const Graph& graph) {
  Accumulation found;
  for (const Node& node : data_of(graph).nodes) {
    const auto* mark = node.op.as<Accumulated>();
    if (mark == nullptr) continue;
    if (found.runs > 1 && found.counter != mark->over.counter)
      fail(node.origin, ": with ranks or offloading, only one optimizer of a graph can accumulate");
    found = mark->over;
  }
  return found;
}

/// The graph of a run that only accumulates, which needs none of the update's transfers.
[[nodiscard]] inline Graph without_update(const Graph& graph) {
  std::set<ValueId> waits;
  return transform(graph, [&](const NodeView& node, const Call&) -> std::optional<Values> {
    if (node.op.as<Accumulated>() == nullptr &&
        std::ranges::none_of(node.inputs, [&](const Value& x) { return waits.contains(x.id()); }))
      return std::nullopt;
    for (const Value& result : node.results) waits.insert(result.id());
    return node.op.as<WriteState>() != nullptr ? std::optional(Values{}) : std::nullopt;
  });
}

}  // namespace tsched::detail::dist
