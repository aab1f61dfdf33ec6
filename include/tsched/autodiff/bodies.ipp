#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "tsched/autodiff/bodies.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/passes/simplify.hpp"

namespace tsched::detail {

TSCHED_API BodyValues inline_body(const Graph& body, Graph& into, const BodyValues& inputs, Marks marks) {
  const GraphData& data = data_of(body);
  GraphData& to = data_of(into);
  const int shift = static_cast<int>(to.region_parents.size()) - 1;
  const auto moved = [&](int region) { return region == 0 || marks == Marks::drop ? 0 : region + shift; };
  for (std::size_t region = 1; region < data.region_parents.size(); ++region)
    to.region_parents.push_back(moved(data.region_parents[region]));

  Values mapped(data.entries.size());
  BodyValues outputs;
  for (const Node& node : data.nodes) {
    Values operands;
    for (const ValueId input : node.inputs) operands.push_back(mapped[input]);
    if (const auto* read = node.op.as<ReadInput>()) {
      if (read->position < inputs.positional.size()) mapped[node.results[0]] = inputs.positional[read->position];
    } else if (const auto* restore = node.op.as<op::Restore>()) {
      mapped[node.results[0]] = inputs.saved.at(restore->key);
    } else if (const auto* write = node.op.as<WriteOutput>()) {
      outputs.positional.resize(std::max(outputs.positional.size(), write->position + 1));
      outputs.positional[write->position] = operands[0];
    } else if (const auto* save = node.op.as<op::Save>()) {
      outputs.saved[save->key] = operands[0];
    } else {
      Origin origin = node.origin;
      origin.region = moved(origin.region);
      if (marks == Marks::drop) origin = {.site = origin.site, .op = origin.op};
      const Inheriting inheriting(to, origin);
      const Op op = marks == Marks::drop && node.op.as<Seed>() != nullptr ? Op(Fill{1}) : node.op;
      const Values results = to.add(op, operands, data.types(node.results), {});
      for (std::size_t k = 0; k < results.size(); ++k) mapped[node.results[k]] = results[k];
    }
  }
  return outputs;
}

TSCHED_API Body without_effects(const Body& body) {
  const GraphData& data = data_of(*body);
  if (std::ranges::none_of(data.nodes, [](const Node& node) { return node.op.has_side_effect(); })) return body;
  Rebuild rebuild(*body);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    if (node.op.has_side_effect() && node.results.empty()) continue;
    rebuild.keep(i);
    if (!node.op.has_side_effect()) continue;
    if (node.op.as<Control>() == nullptr)
      fail("backward would have to repeat ", node.origin, ", which has both a result and a side effect");
    Control inner = *node.op.as<Control>();
    for (Body& each : inner.bodies) each = without_effects(each);
    if (inner.source) inner.source = without_effects(inner.source);
    inner.traits = {};
    rebuild.to().nodes.back().op = inner;
  }
  return std::make_shared<const Graph>(remove_dead_nodes(std::move(rebuild).finish()));
}

TSCHED_API TensorType body_input_type(const Control& op, std::size_t position, const TensorType& outer) {
  return position >= op.carries && position < op.carries + op.sliced ? slice_type(outer) : outer;
}

/// The same body with only some of its inputs and outputs.
[[nodiscard]] inline Body narrowed(const Control& op, const Graph& body, const std::vector<TensorType>& inputs,
                                   const std::vector<bool>& takes, const std::vector<bool>& gives) {
  BodyBuilder builder(body.mode());
  Values arguments(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (takes[i]) arguments[i] = builder.input(body_input_type(op, i, inputs[i]));
  }
  const Values outputs = inline_body(body, builder.graph(), {arguments}).positional;
  for (std::size_t i = 0; i < gives.size(); ++i) {
    if (gives[i]) builder.output(outputs.at(i));
  }
  return std::make_shared<const Graph>(remove_dead_nodes(std::move(builder).finish()));
}

TSCHED_API Graph prune_bodies(Graph graph) {
  if (!has_op<Control>(graph)) return remove_dead_nodes(std::move(graph));
  const GraphData& data = data_of(graph);
  std::vector<bool> used(data.entries.size());
  std::map<std::size_t, std::pair<Control, std::vector<bool>>> pruned;
  for (std::size_t i = data.nodes.size(); i-- > 0;) {
    const Node& node = data.nodes[i];
    if (!node.is_effect() && !node.op.has_side_effect() &&
        std::ranges::none_of(node.results, [&](ValueId id) -> bool { return used[id]; }))
      continue;
    std::vector<bool> takes(node.inputs.size(), true);
    if (const auto* whole = node.op.as<Control>(); whole != nullptr && !node.op.has_side_effect()) {
      Control op = *whole;
      std::vector<bool> gives;
      for (const ValueId result : node.results) gives.push_back(gives.size() < op.carries || used[result]);
      for (Body& body : op.bodies) body = narrowed(*whole, *body, data.types(node.inputs), takes, gives);
      for (std::size_t k = std::max<std::size_t>(op.carries, 1); k < takes.size(); ++k)
        takes[k] = op.kind == Control::Kind::counted && k + 1 == takes.size();
      for (const Body& body : op.bodies) {
        for (const Node& inner : data_of(*body).nodes) {
          for (const ValueId input : inner.inputs) {
            if (const auto* read = data_of(*body).producer(input).op.as<ReadInput>()) takes[read->position] = true;
          }
        }
      }
      for (Body& body : op.bodies)
        body = narrowed(*whole, *body, data.types(node.inputs), takes,
                        std::vector<bool>(std::ranges::count(gives, true), true));
      for (std::size_t k = whole->carries; k < whole->carries + whole->sliced; ++k) op.sliced -= takes[k] ? 0 : 1;
      pruned.emplace(i, std::pair(op, takes));
    }
    for (std::size_t k = 0; k < takes.size(); ++k) used[node.inputs[k]] = used[node.inputs[k]] || takes[k];
  }

  Rebuild rebuild(graph);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    const bool is_needed = node.is_source() || node.is_effect() || node.op.has_side_effect() ||
                           std::ranges::any_of(node.results, [&](ValueId id) -> bool { return used[id]; });
    if (!pruned.contains(i)) {
      if (is_needed) rebuild.keep(i);
      continue;
    }
    const auto& [op, takes] = pruned.at(i);
    Values inputs;
    for (std::size_t k = 0; k < takes.size(); ++k) {
      if (takes[k]) inputs.push_back(rebuild[node.inputs[k]]);
    }
    const Inheriting inheriting(rebuild.to(), node.origin);
    const Values results = add_control(op, inputs);
    for (std::size_t k = 0, next = 0; k < node.results.size(); ++k) {
      if (k < op.carries || used[node.results[k]]) rebuild.map_value(node.results[k], results[next++]);
    }
  }
  return std::move(rebuild).finish();
}

/// An outer scan over chunks, around an inner one of `every` steps that backward reruns. `every` divides the length.
[[nodiscard]] inline Values scan_in_chunks(const Control& op, std::int64_t every, Values inputs) {
  const auto is_sliced = [&](std::size_t i) { return i >= op.carries && i < op.carries + op.sliced; };
  Control outer = op;
  outer.length = op.length.value() / every;
  outer.derived = Control::Derived::chunk;
  BodyBuilder body(inputs[0].graph().mode());
  Values arguments;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_sliced(i))
      inputs[i] = reshape(inputs[i], stack_type(stack_type(slice_type(inputs[i].type()), every), outer.length).shape);
    arguments.push_back(body.input(body_input_type(outer, i, inputs[i].type())));
  }
  Control inner = op;
  inner.length = every;
  inner.derived = Control::Derived::chunk;
  Origin origin = *data_of(inputs[0].graph()).inherited;
  origin.region = 0;
  origin.policy = Policy::must_recompute;
  {
    const Inheriting inheriting(data_of(body.graph()), origin);
    for (const Value& result : add_control(inner, arguments)) body.output(result);
  }
  outer.bodies = {std::move(body).share()};
  Values results = add_control(outer, inputs);
  for (std::size_t i = op.carries; i < results.size(); ++i) {
    results[i] = reshape(results[i], stack_type(slice_type(slice_type(results[i].type())), op.length).shape);
  }
  return results;
}

/// The square root of the length, which minimizes the carries kept plus one chunk's steps, or a divisor just below it.
[[nodiscard]] inline std::int64_t checkpoint_interval(std::int64_t length) {
  const auto root = static_cast<std::int64_t>(std::sqrt(static_cast<double>(length)));
  for (std::int64_t every = root; 2 * every > root; --every) {
    if (length % every == 0) return every;
  }
  return root;
}

TSCHED_API std::optional<Values> checkpoint_scan(const Control& op, const Values& inputs, bool checkpoints_scans) {
  const std::int64_t length = op.length.value();
  if (op.kind != Control::Kind::scan || op.derived != Control::Derived::no || op.source ||
      (op.keep_every == 0 && (!checkpoints_scans || length < 4)))
    return std::nullopt;
  const std::int64_t every = std::min(op.keep_every > 0 ? op.keep_every : checkpoint_interval(length), length);
  // The steps that fill no whole chunk run last, as a scan of their own.
  const std::int64_t rest = length % every;
  Values results;
  for (const std::int64_t count : {length - rest, rest}) {
    if (count == 0) continue;
    const std::int64_t begin = results.empty() == op.reverse ? length - count : 0;
    Values part = inputs;
    if (!results.empty()) std::copy_n(results.begin(), op.carries, part.begin());
    for (std::size_t i = op.carries; i < op.carries + op.sliced; ++i) part[i] = slice(part[i], 0, begin, begin + count);
    Control shorter = op;
    shorter.length = count;
    part = scan_in_chunks(shorter, std::min(every, count), part);
    for (std::size_t i = op.carries; i < results.size(); ++i)
      part[i] = concat(op.reverse ? Values{part[i], results[i]} : Values{results[i], part[i]}, 0);
    results = part;
  }
  return results;
}

}  // namespace tsched::detail
