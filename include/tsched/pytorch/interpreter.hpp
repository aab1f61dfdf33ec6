#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tsched/graph/graph.hpp"
#include "tsched/graph/no_elements.hpp"
#include "tsched/ops/api/control/nested.hpp"
#include "tsched/ops/api/gradient.hpp"
#include "tsched/pytorch/memory.hpp"
#include "tsched/pytorch/numbers.hpp"

namespace tsched::detail::pt2 {

/// Adds a program's nodes to a graph, once its inputs and members have been given values.
class Interpreter {
 public:
  Interpreter(const Program& program, const aten::Table& table, Graph& graph, Symbols symbols, bool in_bf16)
      : program_(&program),
        table_(&table),
        graph_(&graph),
        numbers_(graph, std::move(symbols)),
        in_bf16_(in_bf16),
        memory_(table),
        handles_(program.tensors.size()) {}

  void give(TensorId id, Value value, Lineage lineage) { handles_[id] = memory_.add(value, lineage); }
  void tie(TensorId id, TensorId other) { handles_[id] = handles_[other]; }
  void protect(TensorId id, std::string refusal) { memory_.protect(handles_[id], std::move(refusal)); }

  [[nodiscard]] Value read(TensorId id) { return memory_.read(handles_[id]); }
  [[nodiscard]] bool is_written(TensorId id) const { return memory_.is_written(handles_[id]); }

  /// Reports and later errors give `site`, and the Python line in the op's name. With no site, they give that line.
  void run(Site site) {
    run(program_->nodes, site);
    Values updated;
    for (const auto& [target, source] : program_->mutations) updated.push_back(read(source));
    for (std::size_t i = 0; const auto& [target, source] : program_->mutations)
      memory_.write(handles_[target], updated[i++], memory_.lineage(handles_[source]), true);
  }

  /// Runs one node on new inputs of the graph, whatever became of the nodes that make its operands.
  void run_alone(const Node& node) {
    const auto renew = [&](TensorId id) {
      const TensorType type = type_of(id, false);
      const std::string name = cat(data_of(*graph_).nodes.size());
      give(id, type.count() == 0 ? no_elements(*graph_, type) : Value(graph_->input(name, type)), {.input = true});
    };
    for (const auto& [name, argument] : node.arguments) {
      if (const auto* id = std::get_if<TensorId>(&argument)) renew(*id);
      const auto* ids = std::get_if<std::vector<std::optional<TensorId>>>(&argument);
      if (ids == nullptr) continue;
      for (const std::optional<TensorId> id : *ids) {
        if (id) renew(*id);
      }
    }
    run(node);
  }

 private:
  void run(std::span<const Node> nodes, Site site) {
    GraphData& data = data_of(*graph_);
    std::optional<OpenRegion> region;
    for (std::int64_t checkpoint = 0; !nodes.empty();) {
      const Node& node = nodes.front();
      const std::span<const Node> inside =
          nodes.subspan(1, node.sides.empty() ? 0 : node.sides[0].nodes + node.sides[1].nodes);
      nodes = nodes.subspan(1 + inside.size());
      if (node.is_about_sizes && !node.item) continue;
      if (std::exchange(checkpoint, node.context.checkpoint) != node.context.checkpoint) {
        region.reset();
        if (checkpoint != 0) region.emplace(*graph_);
      }
      const Inheriting inheriting(data, origin_of(node, site));
      try {
        node.sides.empty() ? run(node) : run_branch(node, inside, site);
      } catch (const std::exception& error) {
        fail(node.op, node.place.empty() ? "" : " at ", node.place, ": ", error.what(),
             node.code.empty() ? "" : "\n    ", node.code);
      }
    }
  }

  void run_branch(const Node& node, std::span<const Node> inside, Site site) {
    Operands operands;
    const aten::Arguments arguments{{"pred", value_of(node.arguments[0].second, operands)},
                                    {"operands", value_of(node.arguments[1].second, operands)}};
    aten::Call call(*graph_, arguments, {});
    const auto* ids = std::get_if<std::vector<std::optional<TensorId>>>(&node.arguments[1].second);
    const Values given = ids != nullptr ? call.tensors("operands") : Values{};
    const auto run_side = [&](const Side& side, std::span<const Node> nodes) {
      if (side.inputs.size() != given.size() || side.results.size() != node.results.size())
        fail("a side has the wrong number of operands or results");
      for (std::size_t i = 0; i < given.size(); ++i) {
        if (!given[i]) fail("an operand is None");
        give(side.inputs[i], given[i], memory_.lineage(handles_[*(*ids)[i]]));
        protect(side.inputs[i], "a side of torch.cond cannot write its operands");
      }
      run(nodes, site);
      Values results;
      for (std::size_t i = 0; i < side.results.size(); ++i)
        results.push_back(cast(read(side.results[i]), type_of(node.results[i], operands.has_narrowed).dtype));
      return results;
    };
    const Values results = add_branch(reshape(call.operand("pred", DType::boolean), {}),
                                      {[&] { return run_side(node.sides[0], inside.first(node.sides[0].nodes)); },
                                       [&] { return run_side(node.sides[1], inside.last(node.sides[1].nodes)); }},
                                      site);
    for (std::size_t i = 0; i < results.size(); ++i) give(node.results[i], results[i], operands.lineage);
  }

  [[nodiscard]] Origin origin_of(const Node& node, Site site) const {
    Origin origin{.site = site, .op = lasting(bare_name(node.op)), .region = data_of(*graph_).open_region};
    const std::string_view place = node.place;
    if (place.empty()) return origin;
    if (site.line() != 0) {
      origin.op = lasting(cat(origin.op, " (", place.substr(place.rfind('/') + 1), ")"));
      return origin;
    }
    const std::size_t colon = place.rfind(':');
    std::uint32_t line = 0;
    std::from_chars(place.data() + (colon + 1), place.data() + place.size(), line);
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a lasting view is of a whole std::string
    origin.site = {lasting(place.substr(0, colon)).data(), line};
    return origin;
  }

  void run(const Node& node) {
    if (node.item) return numbers_.define(node.item->first, reshape(without_gradient(read(node.item->second)), {}));
    const aten::Entry& entry = *table_->find(node.op);
    const TensorId* base = entry.aliasing != aten::Aliasing::none ? tensor_named(node, entry.base) : nullptr;
    Operands operands;
    aten::Arguments arguments;
    for (const auto& [name, argument] : node.arguments) arguments[name] = value_of(argument, operands);

    const bool keeps_type = base && entry.aliasing != aten::Aliasing::unchanged;
    const bool narrows = keeps_type ? is_narrowed(*base)
                                    : in_bf16_ && !node.context.keeps_precision && computes_in_bf16(node.op, operands);
    if (narrows) keep_finite(arguments);
    std::vector<TensorType> types;
    for (const TensorId id : node.results) types.push_back(type_of(id, narrows));

    const auto call = std::make_shared<aten::Call>(*graph_, std::move(arguments), std::move(types));
    const Values results = table_->apply(node.op, *call);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const TensorId id = node.results[i];
      const bool has_gradient = node.context.has_gradients;
      if (base && is_same_tensor(entry.aliasing, *call, *base, id, results[i])) {
        tie(id, *base);
        continue;
      }
      const Value value = has_gradient ? results[i] : without_gradient(results[i]);
      if (base && is_view(entry.aliasing, *base, id)) {
        const bool is_detached = !has_gradient || bare_name(node.op) == "detach";
        handles_[id] = memory_.add(value, {handles_[*base], node.op, call, i, is_detached});
      } else {
        give(id, value, operands.lineage);
      }
    }
    for (const auto& [name, next] : call->updates()) {
      const TensorId* target = tensor_named(node, name);
      if (!target) fail("it writes '", name, "', which is no tensor");
      // Running statistics have no gradient, and so stay weights.
      const bool is_result = base && *target == *base;
      memory_.write(handles_[*target], next, is_result ? operands.lineage : Lineage{}, node.context.has_gradients);
    }
  }

  [[nodiscard]] static const TensorId* tensor_named(const Node& node, std::string_view name) {
    for (const auto& [each, argument] : node.arguments) {
      if (each == name && std::holds_alternative<TensorId>(argument)) return &std::get<TensorId>(argument);
    }
    return nullptr;
  }

  [[nodiscard]] bool is_same_tensor(aten::Aliasing aliasing, aten::Call& call, TensorId base, TensorId id,
                                    Value result) {
    if (aliasing != aten::Aliasing::unchanged) return aliasing == aten::Aliasing::in_place;
    const TensorMeta& from = program_->tensors[base];
    const TensorMeta& to = program_->tensors[id];
    return result.id() == read(base).id() && from.dtype == to.dtype && from.strides == to.strides &&
           !call.flag("copy", false);
  }

  [[nodiscard]] bool is_view(aten::Aliasing aliasing, TensorId base, TensorId id) const {
    return aliasing == aten::Aliasing::view ||
           (aliasing == aten::Aliasing::reshape && reshapes_in_place(program_->tensors[base], program_->tensors[id]));
  }

  [[nodiscard]] bool is_narrowed(TensorId id) {
    return program_->tensors[id].dtype == DType::f32 && read(id).dtype() == DType::bf16;
  }

  /// Masks are filled with the least f32, which would round to infinity and make a row without keys NaN.
  static void keep_finite(aten::Arguments& arguments) {
    constexpr double most = 0x1.fep127;
    for (auto& [name, argument] : arguments) {
      auto* number = std::get_if<double>(&argument);
      if (number != nullptr && std::isfinite(*number)) *number = std::clamp(*number, -most, most);
    }
  }

  [[nodiscard]] TensorType type_of(TensorId id, bool narrows) {
    const TensorMeta& meta = program_->tensors[id];
    TensorType type{narrows && meta.dtype == DType::f32 ? DType::bf16 : *meta.dtype};
    for (const Formula& size : meta.shape) type.shape.push_back(extent_of(numbers_.constant(size)));
    return type;
  }

  [[nodiscard]] Value operand(TensorId id, Operands& operands) {
    const Value value = read(id);
    const Lineage lineage = memory_.lineage(handles_[id]);
    operands.lineage |= lineage;
    operands.has_narrowed |= is_narrowed(id);
    operands.has_wide |= value.dtype() == DType::f32 && !lineage.is_weight();
    return value;
  }

  [[nodiscard]] aten::Argument value_of(const Argument& argument, Operands& operands) {
    if (const auto* literal = std::get_if<aten::Argument>(&argument)) return *literal;
    if (const auto* id = std::get_if<TensorId>(&argument)) return operand(*id, operands);
    if (const auto* formula = std::get_if<Formula>(&argument)) return numbers_.argument(*formula);
    if (const auto* formulas = std::get_if<std::vector<Formula>>(&argument)) return list_of(*formulas);
    Values values;
    for (const std::optional<TensorId> id : std::get<std::vector<std::optional<TensorId>>>(argument))
      values.push_back(id ? operand(*id, operands) : Value{});
    return values;
  }

  [[nodiscard]] aten::Argument list_of(const std::vector<Formula>& formulas) {
    const auto is_real_number = [&](const Formula& each) {
      return std::holds_alternative<double>(numbers_.constant(each));
    };
    if (std::ranges::any_of(formulas, is_real_number)) {
      std::vector<double> reals;
      for (const Formula& each : formulas) reals.push_back(real_of(numbers_.constant(each)));
      return reals;
    }
    Dims extents;
    for (const Formula& each : formulas) extents.push_back(extent_of(numbers_.constant(each)));
    return extents;
  }

  const Program* program_;
  const aten::Table* table_;
  Graph* graph_;
  Numbers numbers_;
  bool in_bf16_;
  Memory memory_;
  /// By TensorId.
  std::vector<Memory::Handle> handles_;
};

}  // namespace tsched::detail::pt2
