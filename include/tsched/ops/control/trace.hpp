#pragma once

// A body's lambda runs in the enclosing graph, on stand-ins for its arguments, so it may use any tensor and declare
// any layer. Its nodes are then moved into a graph of their own.

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tsched/graph/control.hpp"
#include "tsched/ops/control/reassign.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/random.hpp"

namespace tsched::detail {

struct Argument {
  static constexpr std::string_view name = "a body's argument";
  static Values decompose(const Call& /*call*/) {
    fail("a tensor from inside its body is used outside; return it instead");
  }
};

/// The nodes that one call of a lambda has added.
class Trace {
 public:
  Trace(Graph& graph, std::string_view op, Site site)
      : data_(&data_of(graph)),
        op_(op),
        site_(site),
        first_(data_->nodes.size()),
        first_region_(static_cast<int>(data_->region_parents.size())),
        versions_(data_->overwritten) {
    for (const auto& [title, index] : data_->named) {
      const Node& node = data_->nodes[index];
      if (const auto* write = node.op.as<WriteState>()) earlier_[write->key] = data_->value(node.inputs[0]);
    }
  }

  /// What a body does to a variable. `before` is the variable, unless an op ahead of the body has advanced it.
  struct Change {
    Value before;
    Value after;
  };

  Value argument(const TensorType& type) {
    const Inheriting inheriting(*data_, {.site = site_, .op = op_});
    return emit(*data_->graph, Argument{}, type);
  }

  /// Takes back the lambda's side effects and its assignments, and returns the latter by variable.
  [[nodiscard]] std::map<ValueId, Change> close() {
    std::map<ValueId, Change> assigned;
    end_ = data_->nodes.size();
    for (std::size_t i = first_; i < end_; ++i) {
      const Node node = data_->nodes[i];
      if (node.op.has_side_effect()) take_effect(i);
      if (node.op.as<Gradient>() != nullptr)
        fail(op_, " at ", site_, ": ", node.origin, " asks for a gradient, which a body cannot");
      const auto* write = node.op.as<WriteState>();
      if (write == nullptr || write->key == random_step_key) continue;
      const ValueId variable = data_->nodes[data_->named.at(cat(ReadState::name, " '", write->key, "'"))].results[0];
      const Value state = data_->value(variable);
      const auto earlier = earlier_.find(write->key);
      assigned[variable] = {earlier == earlier_.end() ? state : earlier->second, take_back(state)};
      if (earlier != earlier_.end()) assign(state, earlier->second, site_);
    }
    for (const auto& [tensor, latest] : data_->overwritten) {
      const bool is_outside = data_->entries[tensor].node < first_ || data_->producer(tensor).is_source();
      if (is_outside && !(versions_.contains(tensor) && versions_[tensor] == latest)) {
        fail(op_, " at ", site_, ": its body overwrites a tensor from outside; carry the tensor instead");
      }
    }
    return assigned;
  }

  [[nodiscard]] bool has_effects() const { return !effects_.empty(); }

  /// Copies what the results and the side effects need into a body whose first inputs stand for `arguments`. A loop
  /// `hoists` what does not change from step to step: it stays outside. Whatever the body reads from outside is added
  /// to `captured`.
  class Extraction {
   public:
    Extraction(const Trace& trace, const Values& arguments, const Values& results, bool hoists, Values& captured)
        : trace_(&trace), data_(trace.data_), arguments_(arguments), results_(results), inside_(data_->nodes.size()) {
      std::set<ValueId> given;
      for (const Value& argument : arguments) given.insert(argument.id());
      std::vector<bool> varies(data_->nodes.size());
      for (std::size_t i = trace.first_; i < trace.end_; ++i) {
        const Node& node = trace.node(i);
        varies[i] = !node.is_source() && node.op.as<Argument>() == nullptr &&
                    (!hoists || node.op.has_side_effect() || std::ranges::any_of(node.inputs, [&](ValueId input) {
                      return given.contains(input) || varies[data_->entries[input].node];
                    }));
      }
      std::vector<ValueId> pending;
      for (const Value& result : results) pending.push_back(result.id());
      for (const auto& [index, effect] : trace.effects_) pending.push_back(data_->nodes[index].results[0]);
      while (!pending.empty()) {
        const ValueId id = pending.back();
        pending.pop_back();
        const std::size_t index = data_->entries[id].node;
        const Node& node = trace.node(index);
        if (given.contains(id) || inside_[index]) continue;
        // Views and constants have no bytes to pass, so the body makes its own. But a gradient may be asked for by a
        // real one from outside, and would miss what flows into the body's copy.
        const bool is_weightless = node.op.is_view() || (node.inputs.empty() && node.op.has_formula());
        const bool may_repeat = index >= trace.first_ || !is_real(data_->type(id).dtype);
        inside_[index] = varies[index] || (is_weightless && may_repeat);
        if (inside_[index]) {
          pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
        } else if (std::ranges::find(captured, id, &Value::id) == captured.end()) {
          captured.push_back(data_->value(id));
        }
      }
    }

    [[nodiscard]] bool reads(Value x) const {
      for (std::size_t i = 0; i < inside_.size(); ++i) {
        if (inside_[i] && std::ranges::count(data_->nodes[i].inputs, x.id()) > 0) return true;
      }
      return false;
    }

    /// The body's inputs are the arguments and then all that is captured.
    [[nodiscard]] Body body(const Values& captured) const {
      BodyBuilder body(data_->mode);
      GraphData& to = data_of(body.graph());
      to.region_parents = data_->region_parents;
      const auto own_region = [&](int region) { return region < trace_->first_region_ ? 0 : region; };
      for (int& parent : to.region_parents) parent = own_region(parent);
      std::map<ValueId, Value> mapped;
      for (const Values* list : {&arguments_, &captured}) {
        for (const Value& x : *list) {
          const Inheriting inheriting(to, {.site = trace_->site_, .op = trace_->op_});
          mapped.try_emplace(x.id(), body.input(x.type()));
        }
      }
      for (std::size_t i = 0; i < inside_.size(); ++i) {
        if (!inside_[i]) continue;
        const Node& node = trace_->node(i);
        Origin origin = node.origin;
        origin.region = own_region(origin.region);
        const Inheriting inheriting(to, origin);
        Values inputs;
        for (const ValueId input : node.inputs) inputs.push_back(mapped.at(input));
        const Values results = to.add(node.op, inputs, data_->types(node.results), {});
        for (std::size_t k = 0; k < results.size(); ++k) mapped[node.results[k]] = results[k];
      }
      for (const Value& result : results_) body.output(mapped.at(result.id()));
      return std::move(body).share();
    }

   private:
    const Trace* trace_;
    const GraphData* data_;
    Values arguments_;
    Values results_;
    std::vector<bool> inside_;
  };

  /// Values as they stand after any overwriting.
  [[nodiscard]] Values returned(Values results) const {
    for (Value& x : results) {
      if (!x || &x.graph() != data_->graph)
        fail(op_, " at ", site_, ": a tensor is empty, or belongs to another graph");
      x = data_->latest(x.id());
    }
    return results;
  }

 private:
  /// The node stays, since indices must not shift, but as one that is dropped unless it is used outside the body.
  void take_effect(std::size_t index) {
    Node& node = data_->nodes[index];
    effects_.emplace(index, node);
    node.op = Argument{};
    if (!node.results.empty()) return;
    node.results = {static_cast<ValueId>(data_->entries.size())};
    data_->entries.push_back({{}, index});
  }

  /// As the lambda added it.
  [[nodiscard]] const Node& node(std::size_t index) const {
    const auto effect = effects_.find(index);
    return effect != effects_.end() ? effect->second : data_->nodes[index];
  }

  GraphData* data_;
  std::string_view op_;
  Site site_;
  std::size_t first_;
  std::size_t end_ = 0;
  int first_region_;
  std::map<ValueId, ValueId> versions_;
  /// What had been assigned to state when the lambda began, by key.
  std::map<std::string, Value> earlier_;
  std::map<std::size_t, Node> effects_;
};

}  // namespace tsched::detail
