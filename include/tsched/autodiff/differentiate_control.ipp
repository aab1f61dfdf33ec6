#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tsched/autodiff/bodies.hpp"
#include "tsched/autodiff/differentiate_control.hpp"
#include "tsched/autodiff/halves.hpp"
#include "tsched/autodiff/summed_product.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/control/reach.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/layout.hpp"

namespace tsched::detail {

/// The sum of each output's product with its gradient, which stands for the loss inside a body.
[[nodiscard]] inline Value pulled_back(const Values& outputs, const Values& grads) {
  Value loss;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!grads[i]) continue;
    const Value term = emit(OutsideLoss{}, {outputs[i], grads[i]}, {DType::f32});
    loss = loss ? loss + term : term;
  }
  return loss;
}

/// Another branch on the same condition. Each side recomputes its forward values, so the forward branch saves nothing.
[[nodiscard]] inline Values branch_gradient(const Control& op, const Backward& b, const BodyPasses& passes) {
  Control backward = op;
  backward.derived = Control::Derived::gradient;
  Values inputs = b.inputs;
  std::ranges::copy_if(b.grads, std::back_inserter(inputs), [](const Value& grad) { return static_cast<bool>(grad); });
  const Origin origin{.site = data_of(inputs[0].graph()).inherited->site, .op = op.name};
  for (Body& side : backward.bodies) {
    BodyBuilder joint(side->mode());
    Values arguments;
    Values grads;
    for (const Value& x : b.inputs) arguments.push_back(joint.input(x.type()));
    for (const Value& grad : b.grads) grads.push_back(grad ? joint.input(grad.type()) : Value{});
    {
      const Inheriting inheriting(data_of(joint.graph()), origin);
      const Value loss = pulled_back(inline_body(*without_effects(side), joint.graph(), {arguments}).positional, grads);
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        if (b.wanted[i]) joint.output(gradient(loss, arguments[i]));
      }
    }
    const Graph differentiated = passes.joint(std::move(joint).finish());
    BodyBuilder plain(side->mode());
    arguments.clear();
    for (const Value& x : inputs) arguments.push_back(plain.input(x.type()));
    const BodyValues outputs = inline_body(differentiated, plain.graph(), {arguments}, Marks::drop);
    for (const Value& x : outputs.positional) plain.output(x);
    side = std::move(plain).share();
  }
  const Values found = add_control(backward, inputs);
  Values grads;
  for (std::size_t next = 0; const bool wanted : b.wanted) grads.push_back(wanted ? found[next++] : Value{});
  return grads;
}

/// Differentiates and partitions a loop's body once. The loop then also stacks what each step saves, and a second loop
/// runs the body's backward half over those stacks, the other way.
class LoopGradient {
 public:
  LoopGradient(Control op, const Backward& backward)
      : op_(std::move(op)),
        b_(&backward),
        data_(&data_of(backward.input().graph())),
        origin_{.site = data_->inherited->site, .op = op_.name} {
    if (!op_.source) op_.source = op_.bodies[0];
    for (const Node& node : data_of(*op_.source).nodes) results_ += node.op.as<WriteOutput>() != nullptr ? 1 : 0;
    std::vector<bool> given;
    for (const Value& grad : backward.grads) given.push_back(static_cast<bool>(grad));
    if (std::find(given.begin() + static_cast<std::ptrdiff_t>(results_), given.end(), true) != given.end())
      fail("it has no second derivative");
    reached_ = inputs_reached({.name = op_.name, .bodies = {op_.source}, .carries = op_.carries},
                              backward.inputs.size(), given);
    if (op_.length == Control::endless) fail("a while_loop needs max_iterations to have a gradient");
  }

  [[nodiscard]] Values run(const BodyPasses& passes) && {
    const Halves halves = split_halves(passes.partitioned(never_save_invariants(passes.joint(joint_body()))));
    if (const std::vector<std::string> faults = boundary_faults(halves); !faults.empty())
      fail("its body's halves disagree: ", join(faults, "; "));
    extend_forward(halves.forward);
    return add_backward(halves.backward);
  }

 private:
  [[nodiscard]] bool is_carry(std::size_t input) const { return input < op_.carries; }
  [[nodiscard]] bool is_invariant(std::size_t input) const { return input >= op_.carries + op_.sliced; }
  /// A carry passes gradients on to earlier steps, even if its first value needs none.
  [[nodiscard]] bool has_gradient(std::size_t input) const {
    return reached_[input] && (is_carry(input) || b_->wanted[input]);
  }
  [[nodiscard]] bool takes_gradient(std::size_t result) const {
    return is_carry(result) ? has_gradient(result) : static_cast<bool>(b_->grad(result));
  }

  /// Its inputs are the body's and then the results' gradients, and its outputs the body's and then the inputs'.
  [[nodiscard]] Graph joint_body() {
    using Kind = ReadInput::Part;
    BodyBuilder joint(data_->mode);
    {
      const Inheriting inheriting(data_of(joint.graph()), origin_);
      Values arguments;
      for (std::size_t i = 0; i < b_->inputs.size(); ++i)
        arguments.push_back(
            joint.input(body_input_type(op_, i, b_->input(i).type()), {.key = {},
                                                                       .part = is_carry(i)       ? Kind::own
                                                                               : is_invariant(i) ? Kind::invariant
                                                                                                 : Kind::slice}));
      const Values outputs = inline_body(*without_effects(op_.source), joint.graph(), {arguments}).positional;
      Values grads;
      for (std::size_t i = 0, next = arguments.size(); i < outputs.size(); ++i) {
        joint.output(outputs[i]);
        grads.push_back(takes_gradient(i) ? joint.input(outputs[i].type(), {.key = {}, .late = true}) : Value{});
        if (takes_gradient(i)) incoming_[i] = next++;
      }
      const Value loss = pulled_back(outputs, grads);
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        if (!has_gradient(i)) continue;
        outgoing_[i] = joint.outputs().size();
        joint.output(gradient(loss, arguments[i]));
      }
    }
    return std::move(joint).finish();
  }

  /// Tags `must_recompute` what depends only on invariants. It is the same at every step, and would be saved at each.
  [[nodiscard]] static Graph never_save_invariants(Graph graph) {
    GraphData& data = data_of(graph);
    std::vector<bool> varies = seeded_nodes(data);
    for (std::size_t i = 0; i < data.nodes.size(); ++i) {
      Node& node = data.nodes[i];
      const auto* read = node.op.as<ReadInput>();
      varies[i] =
          varies[i] || (read != nullptr && read->part != ReadInput::Part::invariant) ||
          std::ranges::any_of(node.inputs, [&](ValueId input) -> bool { return varies[data.entries[input].node]; });
      if (!varies[i] && !node.is_source()) node.origin.policy = Policy::must_recompute;
    }
    return graph;
  }

  /// Makes the loop stack what each step saves. Its node is changed in place, so that forward does not run twice.
  void extend_forward(const Graph& half) {
    BodyBuilder body(data_->mode);
    Values arguments;
    for (std::size_t i = 0; i < b_->inputs.size(); ++i)
      arguments.push_back(body.input(body_input_type(op_, i, b_->input(i).type())));
    const BodyValues given = inline_body(half, body.graph(), {arguments}, Marks::drop);
    // An earlier gradient's stacks stay, and so do side effects. What the two bodies have in common is merged later.
    const bool is_first = op_.source == op_.bodies[0] && !op_.traits.side_effect;
    const BodyValues earlier = is_first ? given : inline_body(*op_.bodies[0], body.graph(), {arguments}, Marks::drop);
    for (std::size_t i = 0; i < b_->results.size(); ++i) body.output(earlier.positional.at(i));

    const std::size_t index = data_->entries[b_->result().id()].node;
    for (auto [key, x] : given.saved) {
      // A slice of packed bits need not start on a byte.
      if (x.dtype() == DType::bit) x = data_of(body.graph()).value(producer_of(x).inputs[0]);
      const auto input = static_cast<std::size_t>(std::ranges::find(arguments, x.id(), &Value::id) - arguments.begin());
      if (input < arguments.size() && !is_carry(input)) {
        (is_invariant(input) ? saved_whole_ : saved_stacks_)[key] = b_->input(input);
        continue;
      }
      const Values& outputs = body.outputs();
      const auto output =
          static_cast<std::size_t>(std::ranges::find(outputs.begin() + static_cast<std::ptrdiff_t>(op_.carries),
                                                     outputs.end(), x.id(), &Value::id) -
                                   outputs.begin());
      if (output == outputs.size()) {
        body.output(x);
        data_->nodes[index].results.push_back(static_cast<ValueId>(data_->entries.size()));
        data_->entries.push_back({stack_type(x.type(), op_.length), index});
      }
      saved_stacks_[key] = data_->value(data_->nodes[index].results[output]);
    }
    Control extended = op_;
    extended.bodies = {std::move(body).share()};
    data_->nodes[index].op = extended;
  }

  /// The backward half in a body that is being built, on inputs that stand for the given operands.
  struct BackwardBody {
    BodyBuilder body;
    Values operands{};
    Values arguments{};
    /// The running sum of each invariant that has one.
    std::map<std::size_t, std::size_t> sums{};
    std::size_t carries = 0;
    std::size_t sliced = 0;
    Values grads{};

    Value take(Value operand, bool is_sliced) {
      operands.push_back(operand);
      return arguments.emplace_back(body.input(is_sliced ? slice_type(operand.type()) : operand.type()));
    }
  };

  /// Its carries are the gradients of the loop's, and then the sums of the invariants named.
  [[nodiscard]] BackwardBody backward_body(const Graph& half, const std::vector<std::size_t>& summed) const {
    BackwardBody made{BodyBuilder(data_->mode)};
    BodyValues inputs{Values(b_->inputs.size() + results_)};
    for (std::size_t i = 0; i < op_.carries; ++i) {
      if (takes_gradient(i))
        inputs.positional[incoming_.at(i)] = made.take(b_->grad(i) ? b_->grad(i) : full_like(b_->result(i), 0), false);
    }
    for (const std::size_t i : summed) {
      made.sums[i] = made.operands.size();
      made.take(emit(*data_->graph, Fill{}, {real_type(b_->input(i).dtype()), b_->input(i).shape()}), false);
    }
    made.carries = made.operands.size();
    for (std::size_t i = op_.carries; i < results_; ++i) {
      if (takes_gradient(i)) inputs.positional[incoming_.at(i)] = made.take(b_->grad(i), true);
    }
    for (const auto& [key, stack] : saved_stacks_) inputs.saved[key] = made.take(stack, true);
    made.sliced = made.operands.size() - made.carries;
    for (const auto& [key, whole] : saved_whole_) inputs.saved[key] = made.take(whole, false);
    if (op_.kind == Control::Kind::until) made.take(b_->result(1), false);
    made.grads = inline_body(half, made.body.graph(), inputs, Marks::drop).positional;
    return made;
  }

  /// One step's gradient for an input. The backward half lacks those that are constant zeros.
  [[nodiscard]] Value term_of(BackwardBody& made, std::size_t input) const {
    const std::size_t at = outgoing_.at(input);
    return at < made.grads.size() && made.grads[at]
               ? made.grads[at]
               : emit(made.body.graph(), Fill{}, body_input_type(op_, input, b_->input(input).type()));
  }

  [[nodiscard]] std::vector<std::size_t> summed_invariants(const Graph& half) const {
    BackwardBody trial = backward_body(half, {});
    // Stacking the factors would undo checkpointing's saving, and a while_loop that ends early leaves rows unwritten.
    const bool may_stack = op_.kind == Control::Kind::scan && op_.derived != Control::Derived::chunk;
    std::vector<std::size_t> summed;
    for (std::size_t i = op_.carries + op_.sliced; i < b_->inputs.size(); ++i) {
      if (has_gradient(i) && !(may_stack && SummedProduct::of(term_of(trial, i)))) summed.push_back(i);
    }
    return summed;
  }

  [[nodiscard]] Values add_backward(const Graph& half) const {
    BackwardBody made = backward_body(half, summed_invariants(half));
    std::optional<Inheriting> inheriting(std::in_place, data_of(made.body.graph()), origin_);
    std::vector<std::function<Value(const Values&)>> gradients(b_->inputs.size());
    const auto give = [&](Value x) {
      made.body.output(x);
      return [at = made.body.outputs().size() - 1](const Values& results) { return results[at]; };
    };
    const auto stack = [&](Value x) -> std::function<Value(const Values&)> {
      for (std::size_t i = made.carries; i < made.carries + made.sliced; ++i) {
        if (made.arguments[i].id() == x.id()) return [given = made.operands[i]](const Values&) { return given; };
      }
      for (std::size_t at = made.carries; at < made.body.outputs().size(); ++at) {
        if (made.body.outputs()[at].id() == x.id()) return [at](const Values& results) { return results[at]; };
      }
      return give(x);
    };
    for (std::size_t i = 0; i < op_.carries; ++i) {
      if (has_gradient(i)) gradients[i] = give(term_of(made, i));
    }
    for (const auto& [i, sum] : made.sums) {
      gradients[i] = [total = give(made.arguments[sum] + widen(term_of(made, i))),
                      type = b_->input(i).dtype()](const Values& results) { return cast(total(results), type); };
    }
    for (std::size_t i = op_.carries; i < b_->inputs.size(); ++i) {
      if (!has_gradient(i) || gradients[i]) continue;
      if (!is_invariant(i)) {
        gradients[i] = stack(term_of(made, i));
        continue;
      }
      const SummedProduct product = *SummedProduct::of(term_of(made, i));
      gradients[i] = [product, left = stack(product.factors()[0]), right = stack(product.factors()[1])](
                         const Values& results) { return product.total({left(results), right(results)}); };
    }
    inheriting.reset();

    Control backward = op_;
    backward.kind = op_.kind == Control::Kind::until ? Control::Kind::counted : Control::Kind::scan;
    backward.carries = made.carries;
    backward.sliced = made.sliced;
    backward.reverse = !op_.reverse;
    backward.derived = Control::Derived::gradient;
    backward.source = nullptr;
    const bool gives_any = !made.body.outputs().empty();
    backward.bodies = {std::move(made.body).share()};
    const Values results = gives_any ? add_control(backward, made.operands) : Values{};
    Values grads;
    for (const auto& gradient : gradients) grads.push_back(gradient ? gradient(results) : Value{});
    return grads;
  }

  Control op_;
  const Backward* b_;
  GraphData* data_;
  Origin origin_;
  /// How many results the loop had as written, and which inputs a gradient reaches from those.
  std::size_t results_ = 0;
  std::vector<bool> reached_;
  /// Where the joint body takes the gradient of each result, and where it gives that of each input.
  std::map<std::size_t, std::size_t> incoming_;
  std::map<std::size_t, std::size_t> outgoing_;
  /// What backward restores, as values of the enclosing graph.
  std::map<std::string, Value> saved_stacks_;
  std::map<std::string, Value> saved_whole_;
};

TSCHED_API Values control_gradient(const Control& op, const Backward& backward, const BodyPasses& passes) {
  if (op.derived == Control::Derived::gradient) fail("it has no second derivative");
  return op.kind == Control::Kind::branch ? branch_gradient(op, backward, passes)
                                          : LoopGradient(op, backward).run(passes);
}

}  // namespace tsched::detail
