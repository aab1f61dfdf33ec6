#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "tsched/backend/epilogues.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/api/sum.hpp"
#include "tsched/passes/simplify.hpp"
#include "tsched/passes/stored_values.hpp"
#include "tsched/rewrites/patterns.hpp"

namespace tsched::detail {

class EpilogueFuser {
 public:
  EpilogueFuser(const Graph& graph, LibraryFusions allowed, KernelTimer time, std::int64_t least_elements)
      : graph_(&graph),
        data_(&data_of(graph)),
        allowed_(std::move(allowed)),
        time_(std::move(time)),
        least_elements_(least_elements),
        stored_(stored_values(*data_)),
        facts_(data_->entries.size()) {
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) note(i);
  }

  [[nodiscard]] Graph run() && {
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) {
      if (is_candidate(data_->nodes[i])) adopt_best(i);
    }
    Rebuild rebuild(*graph_);
    std::vector<Values> made(adopted_.size());
    for (std::size_t i = 0; i < data_->nodes.size(); ++i) {
      const auto claim = claims_.find(i);
      if (claim == claims_.end()) {
        rebuild.keep(i);
        continue;
      }
      const Proposal& proposal = adopted_[claim->second];
      const Inheriting inheriting(rebuild.to(), data_->nodes[proposal.product].origin);
      Values& results = made[claim->second];
      if (results.empty()) {
        Values inputs;
        for (const Value& input : proposal.inputs) inputs.push_back(rebuilt(rebuild, input.id()));
        for (std::size_t k = 2; k < inputs.size(); ++k) inputs[k] = reshape(inputs[k], operand_shape(proposal, k));
        results = rebuild.to().add(proposal.op, inputs, result_types(proposal), {});
      }
      const Value result = results[i == proposal.results[0] ? 0 : 1];
      rebuild.map(i, {reshape(result, result_of(i).shape())});
    }
    return simplify(std::move(rebuild).finish());
  }

 private:
  using Step = FusedProduct::Step;
  using Extra = FusedProduct::Extra;

  struct Facts {
    /// The nodes that read it, looking through reshapes.
    std::vector<std::size_t> readers{};
    /// Its kernel adds up totals, so it cannot also add up columns.
    bool follows_reduction = false;
  };

  struct Proposal {
    std::size_t product = 0;
    FusedProduct op{};
    Values inputs{};
    /// The nodes that its results stand for.
    std::vector<std::size_t> results{};
    /// The traffic of the kernels that it makes needless.
    std::int64_t saved_bytes = 0;
  };

  void note(std::size_t index) {
    const Node& node = data_->nodes[index];
    for (const ValueId input : node.inputs) {
      if (node.op.as<Reshape>() == nullptr) about(data_->value(input)).readers.push_back(index);
      if (node.op.is_fusible()) {
        facts_[node.results[0]].follows_reduction |= node.op.is_reduction() || facts_[input].follows_reduction;
      }
    }
  }

  Facts& about(Value x) { return facts_[without_reshapes(x).id()]; }
  [[nodiscard]] bool is_operand(Value x) const { return stored_[without_reshapes(x).id()] == Stored::operand; }
  [[nodiscard]] Value result_of(std::size_t node) const { return data_->value(data_->nodes[node].results[0]); }

  [[nodiscard]] bool is_candidate(const Node& node) const {
    if (node.op.as<op::MatMul>() == nullptr) return false;
    const TensorType& type = data_->type(node.results[0]);
    return type.rank() == 2 && is_half(type.dtype) && type.elements() >= least_elements_;
  }

  /// A reader of x that is an O, and that is saved and recomputed as the product is.
  template <Operation O>
  std::optional<std::size_t> reader(const Proposal& proposal, Value x) {
    const Origin& own = data_->nodes[proposal.product].origin;
    for (const std::size_t index : about(x).readers) {
      const Node& node = data_->nodes[index];
      if (node.op.as<O>() != nullptr && !claims_.contains(index) && node.origin.phase == own.phase &&
          node.origin.region == own.region && node.origin.policy == own.policy) {
        return index;
      }
    }
    return std::nullopt;
  }

  /// If x's only reader is an O, that node and its other input.
  template <Operation O>
  std::optional<std::pair<std::size_t, Value>> partner(const Proposal& proposal, Value x) {
    const std::optional<std::size_t> index = reader<O>(proposal, x);
    if (!index || about(x).readers.size() != 1) return std::nullopt;
    const Values inputs = data_->values(data_->nodes[*index].inputs);
    return std::pair(*index, inputs[&about(inputs[0]) == &about(x) ? 1 : 0]);
  }

  /// The node that adds up x as rows of so many columns.
  std::optional<std::size_t> column_sums(const Proposal& proposal, Value x, Extent columns) {
    const std::optional<std::size_t> index = reader<Sum>(proposal, x);
    if (!index) return std::nullopt;
    const Dims totals = result_of(*index).shape();
    const Dims terms = data_->type(data_->nodes[*index].inputs[0]).shape;
    const bool fits = terms.back() == columns && totals.back() == columns && leading_count(totals, 1) == 1;
    return fits ? index : std::nullopt;
  }

  void propose_forward(Proposal base, std::vector<Proposal>& found) {
    const TensorType type = result_of(base.product).type();
    if (const auto sum = partner<Add>(base, result_of(base.product))) {
      const Value bias = repeated(sum->second, false);
      if (bias && bias.type().count() == type.shape[1] && allowed_.allows("bias epilogue")) {
        base.op.bias = true;
        base.inputs.push_back(bias);
        base.results = {sum->first};
      }
    }
    const Value x = result_of(base.results[0]);
    base.saved_bytes = 2 * type.bytes();
    if (base.op.bias && is_operand(x)) found.push_back(base);
    if (const auto gelu = reader<TanhGelu>(base, x); gelu && allowed_.allows("gelu epilogue")) {
      Proposal& proposal = found.emplace_back(base);
      proposal.op.step = Step::gelu;
      proposal.results = {*gelu};
      if (about(x).readers.size() > 1) with_extra(proposal, Extra::gelu_input, base.results[0]);
    }
    const auto sum = partner<Add>(base, x);
    const auto is_stored = [&](Value addend) {
      return !producer_of(without_reshapes(addend)).op.is_view() &&
             (is_operand(addend) || about(addend).readers.size() > 1);
    };
    if (sum && is_stored(sum->second) && is_operand(result_of(sum->first)) && allowed_.allows("residual epilogue")) {
      found.push_back(with_operand(base, Step::add, *sum));
    }
  }

  void propose_backward(const Proposal& base, std::vector<Proposal>& found) {
    const Value product = result_of(base.product);
    const auto chain = partner<Chain<TanhGelu>>(base, product);
    if (chain && is_operand(chain->second) && data_->nodes[chain->first].inputs[1] == chain->second.id() &&
        allowed_.allows("gelu gradient epilogue")) {
      Proposal proposal = with_operand(base, Step::gelu_gradient, *chain);
      if (const auto sums = column_sums(base, result_of(chain->first), product.shape()[1])) {
        if (allowed_.allows("bias gradient epilogue"))
          with_extra(found.emplace_back(proposal), Extra::column_sums, *sums);
        proposal.saved_bytes -= product.type().bytes();
      }
      found.push_back(proposal);
    }

    // The weight's product can give the bias's gradient, unless a fused kernel makes the terms and adds them for free.
    const Values grad = inputs_if<Transpose>(base.inputs[0]);
    if (grad.empty() || !allowed_.allows("bias gradient epilogue")) return;
    const std::size_t source = data_->entries[without_reshapes(grad[0]).id()].node;
    if (data_->nodes[source].op.is_fusible() && !claims_.contains(source) && !about(grad[0]).follows_reduction) return;
    const auto sums = column_sums(base, grad[0], product.shape()[0]);
    if (sums && data_->entries[data_->base_of(base.inputs[1].id())].node < *sums) {
      with_extra(found.emplace_back(base), Extra::row_sums, *sums);
      found.back().saved_bytes = grad[0].type().bytes();
    }
  }

  [[nodiscard]] static Proposal with_operand(Proposal proposal, Step step,
                                             const std::pair<std::size_t, Value>& partner) {
    proposal.op.step = step;
    proposal.inputs.push_back(partner.second);
    proposal.results = {partner.first};
    proposal.saved_bytes = 3 * partner.second.type().bytes();
    return proposal;
  }

  static void with_extra(Proposal& proposal, Extra extra, std::size_t node) {
    proposal.op.extra = extra;
    proposal.results.push_back(node);
  }

  [[nodiscard]] Dims operand_shape(const Proposal& proposal, std::size_t input) const {
    const Dims shape = result_of(proposal.product).shape();
    return proposal.op.bias && input == 2 ? Dims{shape[1]} : shape;
  }

  [[nodiscard]] std::vector<TensorType> result_types(const Proposal& proposal) const {
    std::vector<TensorType> types(proposal.results.size(), result_of(proposal.product).type());
    if (proposal.op.extra == Extra::column_sums) types[1].shape = {types[0].shape[1]};
    if (proposal.op.extra == Extra::row_sums) types[1].shape = {types[0].shape[0]};
    return types;
  }

  void adopt_best(std::size_t product) {
    const Proposal base{product, {}, data_->values(data_->nodes[product].inputs), {product}};
    std::vector<Proposal> found;
    propose_forward(base, found);
    propose_backward(base, found);
    if (found.empty()) return;

    const std::optional<double> alone = time_(kernel_of(op::MatMul{}, base));
    const Proposal* best = nullptr;
    double best_gain = 0;
    for (const Proposal& proposal : found) {
      const std::optional<double> fused = alone ? time_(kernel_of(proposal.op, proposal)) : std::nullopt;
      if (!fused) continue;
      const double gain = *alone + Roofline{}.estimate({.traffic = proposal.saved_bytes}).microseconds - *fused;
      if (gain <= best_gain) continue;
      best = &proposal;
      best_gain = gain;
    }
    if (best == nullptr) return;
    for (const std::size_t node : best->results) {
      claims_[node] = adopted_.size();
      stored_[without_reshapes(result_of(node)).id()] = Stored::operand;
    }
    adopted_.push_back(*best);
  }

  [[nodiscard]] Kernel kernel_of(const Op& op, const Proposal& proposal) const {
    const TensorType product = result_of(proposal.product).type();
    std::vector<TensorType> packed;
    for (std::size_t k = 2; k < proposal.inputs.size(); ++k)
      packed.push_back({product.dtype, operand_shape(proposal, k)});
    Kernel kernel = library_kernel(op, {proposal.inputs[0], proposal.inputs[1]}, result_types(proposal), packed);
    kernel.origin = data_->nodes[proposal.product].origin;

    return kernel;
  }

  /// Copies views that are not rebuilt yet. A product that gives a bias's gradient moves up to that gradient's place.
  Value rebuilt(Rebuild& rebuild, ValueId id) const {
    if (rebuild[id]) return rebuild[id];
    const Node& view = data_->producer(id);
    return rebuild.copy(data_->entries[id].node, {rebuilt(rebuild, view.inputs[0])}, view.origin)[0];
  }

  const Graph* graph_;
  const GraphData* data_;
  LibraryFusions allowed_;
  KernelTimer time_;
  std::int64_t least_elements_;
  std::vector<Stored> stored_;
  std::vector<Facts> facts_;
  std::vector<Proposal> adopted_;
  /// For each node that an adopted proposal replaces, which one.
  std::map<std::size_t, std::size_t> claims_;
};

TSCHED_API Graph fuse_epilogues(const Graph& graph, const LibraryFusions& allowed, const KernelTimer& time,
                                std::int64_t least_elements) {
  return EpilogueFuser(graph, allowed, time, least_elements).run();
}

}  // namespace tsched::detail
