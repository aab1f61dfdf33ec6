#pragma once

// Attention that is written out, as softmax(q k' scale + bias) v, becomes the op.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/extend/rules.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/passes/axis_order.hpp"
#include "tsched/passes/simplify.hpp"
#include "tsched/rewrites/attention_mask.hpp"
#include "tsched/rewrites/patterns.hpp"

namespace tsched::detail {

/// The ops from a product of queries and keys to one of weights and values, where nothing else reads what lies between.
struct WrittenAttention {
  /// A value with an element for each score. They lie as [matrices, queries, keys], or if `turned` with the keys first.
  struct Scores {
    Value value;
    bool turned = false;
  };

  /// One op between the product and the softmax.
  struct Step {
    enum class Kind : std::uint8_t { cast, scale, add, subtract, keep_where, fill_where };
    Kind kind = Kind::cast;
    DType dtype = DType::f32;
    /// The factor or the fill.
    double number = 0;
    /// The term or the mask.
    Scores operand{};
  };

  /// [batch, heads, queries, keys]. Until the heads are known, they are part of the batch.
  Sizes sizes{};
  Scores product{};
  /// For each of its operands, the views from it down to a constant factor, and then what that multiplies. Or empty.
  std::array<Values, 2> scaled{};
  double scale = 1;
  std::vector<Step> steps{};
  double dropout = 0;
  Value random_key{};
  int rank = 0;
};

class WrittenAttentionFinder {
 public:
  explicit WrittenAttentionFinder(const GraphData& data) : data_(&data), readers_(data.entries.size()) {
    for (const Node& node : data.nodes) {
      for (const ValueId input : node.inputs) ++readers_[input];
      const auto* state = node.op.as<ReadState>();
      const auto* given = node.op.as<ReadInput>();
      has_seed_ =
          has_seed_ || (state != nullptr && state->key == seed_key) || (given != nullptr && given->key == seed_key);
    }
  }

  /// For a matrix product, whose first operand is the weights, or if `turned` its second.
  [[nodiscard]] std::optional<WrittenAttention> find(const Node& mixing, bool turned) {
    const Value weights = data_->value(mixing.inputs[turned ? 1 : 0]);
    const Sizes n = weights.type().sizes();
    found_ = {{n.size() == 3 ? n[0] : 1, 1, n[n.size() - (turned ? 1 : 2)], n[n.size() - (turned ? 2 : 1)]}};
    if (!is_half(weights.dtype()) || std::min(found_.sizes[2], found_.sizes[3]) < least_length) return std::nullopt;
    const std::optional<Scores> scores = before_softmax({weights, turned});
    if (!scores || !follow(*scores, most_steps) || found_.product.value.dtype() != weights.dtype()) return std::nullopt;

    // A graph that draws without the seed is the body of a loop or a branch. Backward rewrites a copy of it, in which
    // the weights may have fewer readers, and the op's mask on a GPU is not that of `dropout`.
    if (found_.dropout > 0 && !has_seed_) return std::nullopt;

    const Values factors = inputs_if<op::MatMul>(found_.product.value);
    const std::int64_t value_size = data_->type(mixing.results[0]).elements() / found_.sizes[0] / found_.sizes[2];
    if (std::max(factors[0].type().sizes().back(), value_size) > most_head_size) return std::nullopt;
    for (const std::size_t i : {0, 1}) found_.scaled[i] = take_scale(factors[i]);
    split_heads({scores->value, without_reshapes(factors[0])});
    return found_;
  }

 private:
  using Scores = WrittenAttention::Scores;
  using Step = WrittenAttention::Step;
  using Kind = Step::Kind;

  /// Below this, a flash kernel's tile is mostly padding, and the scores are no larger than q, k and v.
  static constexpr std::int64_t least_length = 32;
  static constexpr std::int64_t most_head_size = 256;
  static constexpr int most_steps = 16;
  /// A fill up to this leaves a key no weight beside any that is seen. It is -1e9, less some rounding.
  static constexpr double highest_fill = -9.9e8;

  [[nodiscard]] Layout places(bool turned) const {
    const Sizes& n = found_.sizes;
    return {{n[0], n[2], n[3]}, {n[0] == 1 ? 0 : n[2] * n[3], turned ? 1 : n[3], turned ? n[2] : 1}};
  }

  /// The value under its reshapes and transposes, if none of them has another reader.
  [[nodiscard]] std::optional<Scores> private_source(const Scores& x) const {
    Value source = x.value;
    for (int views = 0; readers_[source.id()] == 1 && is_rearranged(source) && views < most_views; ++views)
      source = data_->value(producer_of(source).inputs[0]);
    if (readers_[source.id()] != 1) return std::nullopt;
    const std::optional<Layout> layout = places_in(source, x.value, places(x.turned));
    for (const bool turned : {false, true}) {
      if (layout && layout->strides == places(turned).strides) return Scores{source, turned};
    }
    return std::nullopt;
  }

  /// The input of the softmax over the keys that gives these weights, by way of casts and dropout.
  [[nodiscard]] std::optional<Scores> before_softmax(Scores weights) {
    for (int step = 0; step < most_steps; ++step) {
      const std::optional<Scores> at = private_source(weights);
      if (!at || !is_real(at->value.dtype())) break;
      const Node& node = producer_of(at->value);
      if (const auto* softmax = node.op.as<op::Softmax>()) {
        const Sizes sizes = at->value.type().sizes();
        const std::int64_t stride = packed_strides(sizes)[softmax->axis];
        if (sizes[softmax->axis] != found_.sizes[3] || stride != places(at->turned).strides[2]) break;
        return Scores{data_->value(node.inputs[0]), at->turned};
      }
      const std::optional<Scores> next =
          node.op.as<Cast>() != nullptr ? Scores{data_->value(node.inputs[0]), at->turned} : before_dropout(*at);
      if (!next) break;
      weights = *next;
    }
    return std::nullopt;
  }

  /// The O that gives x, and its first input, if nothing else reads x.
  template <Operation O>
  [[nodiscard]] std::optional<std::pair<O, Scores>> private_op(const Scores& x) const {
    const std::optional<Scores> at = private_source(x);
    const O* op = at ? producer_of(at->value).op.template as<O>() : nullptr;
    if (op == nullptr) return std::nullopt;
    return std::pair(*op, Scores{data_->value(producer_of(at->value).inputs[0]), at->turned});
  }

  /// `dropout` is where(rate <= uniform, x * boost, 0).
  [[nodiscard]] std::optional<Scores> before_dropout(const Scores& y) {
    const Values choice = inputs_if<Where>(y.value);
    if (choice.empty() || found_.dropout > 0 || only_number(choice[2]) != 0) return std::nullopt;
    const auto test = private_op<CompareWithNumber>({choice[0], y.turned});
    const auto draw = test ? private_op<Uniform>(test->second) : std::nullopt;
    const std::optional<Scores> boosted = private_source({choice[1], y.turned});
    const Values factors = boosted ? inputs_if<Multiply>(boosted->value) : Values{};
    if (!draw || factors.empty() || test->first.opcode != Opcode::less_equal || !test->first.number_first)
      return std::nullopt;
    const auto rate = static_cast<double>(test->first.number);
    if (!(rate > 0 && rate < 1) || only_number(factors[1]) != static_cast<float>(1 / (1 - rate))) return std::nullopt;
    found_.dropout = rate;
    found_.random_key = draw->second.value;
    found_.rank = draw->first.rank;
    return Scores{factors[0], boosted->turned};
  }

  /// The step that a node makes, if its input `which` is the scores.
  [[nodiscard]] std::optional<Step> step_of(const Scores& result, std::size_t which) const {
    const Op& op = producer_of(result.value).op;
    const Values inputs = data_->values(producer_of(result.value).inputs);
    const DType dtype = result.value.dtype();
    if (op.as<Cast>() != nullptr) return Step{Kind::cast, dtype};
    if (op.as<Add>() != nullptr) return Step{Kind::add, dtype, 0, {inputs[1 - which], result.turned}};
    if (op.as<Subtract>() != nullptr && which == 0) return Step{Kind::subtract, dtype, 0, {inputs[1], result.turned}};
    if (op.as<Multiply>() != nullptr || (op.as<Divide>() != nullptr && which == 0)) {
      const double number = only_number(inputs[1 - which]).value_or(0);
      if (number > 0 && std::isfinite(number))
        return Step{Kind::scale, dtype, op.as<Divide>() != nullptr ? 1 / number : number};
    } else if (op.as<Where>() != nullptr && which > 0) {
      const double fill = only_number(inputs[3 - which]).value_or(0);
      if (fill <= highest_fill)
        return Step{which == 1 ? Kind::keep_where : Kind::fill_where, dtype, fill, {inputs[0], result.turned}};
    }
    return std::nullopt;
  }

  /// Whether the scores come from a product. If so, it notes that and the steps since.
  bool follow(const Scores& scores, int steps_left) {
    const std::optional<Scores> at = private_source(scores);
    if (!at || steps_left == 0 || !(is_half(at->value.dtype()) || at->value.dtype() == DType::f32)) return false;
    const Node& node = producer_of(at->value);
    if (node.op.as<op::MatMul>() != nullptr) {
      const Sizes n = at->value.type().sizes();
      found_.product = *at;
      return n.back() == found_.sizes[at->turned ? 2 : 3] && n[n.size() - 2] == found_.sizes[at->turned ? 3 : 2];
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<Step> step = step_of(*at, i);
      if (!step || !follow({data_->value(node.inputs[i]), at->turned}, steps_left - 1)) continue;
      found_.steps.push_back(*step);
      return true;
    }
    return false;
  }

  /// Many models scale q and not the scores. Without that, q, k and v can be read from their one projection. In fp16
  /// it stays, since a plain product could overflow.
  [[nodiscard]] Values take_scale(Value x) {
    if (x.dtype() != DType::bf16) return {};
    Values path;
    for (; readers_[x.id()] == 1 && is_rearranged(x) && std::ssize(path) < most_views;
         x = data_->value(producer_of(x).inputs[0]))
      path.push_back(x);
    const Values factors = readers_[x.id()] == 1 ? inputs_if<Multiply>(x) : Values{};
    for (std::size_t i = 0; i < factors.size(); ++i) {
      const double number = only_number(factors[1 - i]).value_or(0);
      if (!(number > 0 && number <= 1) || factors[i].type() != x.type()) continue;
      found_.scale *= number;
      path.push_back(factors[i]);
      return path;
    }
    return {};
  }

  /// Any split of the matrices is right. That of the user's shapes lets q, k, v and the bias be read where they lie.
  void split_heads(const Values& hints) {
    for (const Value& hint : hints) {
      const std::int64_t heads = hint.rank() < 4 ? 1 : hint.type().sizes()[hint.rank() - 3];
      if (heads == 1 || found_.sizes[0] % heads != 0) continue;
      found_.sizes[0] /= heads;
      found_.sizes[1] = heads;
      return;
    }
  }

  const GraphData* data_;
  std::vector<int> readers_;
  bool has_seed_ = false;
  WrittenAttention found_;
};

/// Adds the attention op for what was found. Flash kernels are very slow for a row whose scores are all huge, so it
/// declines a bias that may give padded queries such rows.
class WrittenAttentionBuilder {
 public:
  WrittenAttentionBuilder(const WrittenAttention& found, Rebuild& rebuild) : found_(&found), rebuild_(&rebuild) {}

  /// `call` is that of the second product, and `turned` says that the weights are its second operand.
  [[nodiscard]] std::optional<Values> build(const Call& call, bool turned) && {
    const Sizes& n = found_->sizes;
    const bool keys_first = found_->product.turned;
    Values inputs{by_head(unscaled(keys_first ? 1 : 0), keys_first), by_head(unscaled(keys_first ? 0 : 1), !keys_first),
                  by_head(call.inputs[turned ? 0 : 1], turned)};
    for (const Step& step : found_->steps) {
      if (!take(step)) return std::nullopt;
    }
    if (bias_) {
      inputs.push_back(bias_.dtype() == inputs[0].dtype() ? bias_ : widen(bias_));
      form_.biased = true;
      const ScalarFacts facts = facts_of(inputs[3]);
      if (facts.least <= huge && facts.axes[2] && !causal_floor(form_, inputs)) return std::nullopt;
    }
    // Data may be -inf too, and may have a causal mask added to it already.
    const bool has_mask = has_infinite_term_ || fills_ || (has_data_term_ && banded_bias(form_, inputs).form.causal);
    if (has_data_term_ && !has_mask) inputs[3] = BlindQueries(inputs).undefined_bias();
    const Values masked{inputs[0], inputs[1], inputs[2], has_infinite_term_ || has_data_term_ ? inputs[3] : fills_};
    const bool corrects = has_mask && BlindQueries::may_exist(masked, -HUGE_VAL);
    if (fills_ && !forget_hidden_keys(inputs)) return std::nullopt;
    if (form_.dropout > 0) {
      if (corrects && has_finite_fill_) return std::nullopt;
      const Value key = (*rebuild_)[found_->random_key.id()];
      inputs.insert(inputs.end(), {key, full_like(key, AttentionForm::stream_start(form_.rank))});
    }

    const Extent size = inputs[2].shape()[3];
    const std::vector<TensorType> types{{inputs[0].dtype(), {n[0], n[2], size * n[1]}},
                                        {DType::f32, {n[0], n[1], n[2]}}};
    Value mixed = data_of(call.graph).add(op::Attention{form_}, inputs, types, {})[0];
    if (corrects)
      mixed = has_finite_fill_ ? BlindQueries(masked).corrected(mixed) : BlindQueries(masked).undefined(mixed);
    mixed = transpose(reshape(mixed, {n[0], n[2], n[1], size}), turned ? Axes{0, 2, 3, 1} : Axes{0, 2, 1, 3});
    return Values{reshape(mixed, call.results[0].shape)};
  }

 private:
  using Step = WrittenAttention::Step;
  using Kind = Step::Kind;

  static constexpr double huge = -16000;

  /// An operand of the scores' product.
  [[nodiscard]] Value unscaled(std::size_t which) const {
    const Values& path = found_->scaled[which];
    if (path.empty()) return (*rebuild_)[producer_of(found_->product.value).inputs[which]];
    Value x = (*rebuild_)[path.back().id()];
    for (std::size_t i = path.size() - 1; i-- > 0;) x = emit(producer_of(path[i]).op, {x}, path[i].type());
    return x;
  }

  /// [matrices, length, size], or if `turned` with the last two swapped, to [batch, length, heads, size].
  [[nodiscard]] Value by_head(Value x, bool turned) const {
    const Dims own = x.shape();
    const Value split = reshape(x, {found_->sizes[0], found_->sizes[1], own[own.size() - 2], own.back()});
    return transpose(split, turned ? Axes{0, 3, 1, 2} : Axes{0, 2, 1, 3});
  }

  [[nodiscard]] Value per_score(const WrittenAttention::Scores& x) const {
    const Axes order = x.turned ? Axes{0, 1, 3, 2} : Axes{0, 1, 2, 3};
    return transpose(reshape((*rebuild_)[x.value.id()], dims_of(permuted(found_->sizes, order))), order);
  }

  [[nodiscard]] ScalarFacts facts_of(Value x) const {
    ScoreFacts facts(x, found_->sizes, found_->sizes);
    return facts.within(facts.everywhere());
  }

  /// Whether a term repeats along the batch, as the mask of a shifted window does. No sequence's padding is in it.
  [[nodiscard]] bool is_shared(Value term) const {
    for (int steps = 0; steps < most_views; ++steps) {
      const Node node = producer_of(term);
      if (!node.op.is_view() && node.op.as<Cast>() == nullptr) break;
      term = data_of(term.graph()).value(node.inputs[0]);
    }
    return term.type().elements() < found_->sizes[0] * found_->sizes[2] * found_->sizes[3];
  }

  /// A fill replaces a score, but adding -inf does not undo an infinity or a NaN. The op's own causal mask and window
  /// replace too, and a key that no query sees can be cleared. Returns false if the fills hide anything else.
  bool forget_hidden_keys(Values& inputs) {
    const auto [band, rest] = banded_bias({}, {inputs[0], inputs[1], inputs[2], fills_});
    if (band.window != 0 && form_.may_learn_bias) return false;
    form_.causal = band.causal;
    form_.window = band.window;
    if (!rest) return true;
    if (rest.shape()[2] != 1) return false;
    inputs[1] = where(transpose(equal(rest, 0), {0, 3, 1, 2}), inputs[1], 0);
    return true;
  }

  /// Keeps the scores so far equal to the product times the scale, plus the bias.
  bool take(const Step& step) {
    if (step.kind == Kind::cast) {
      if (bias_) bias_ = cast(bias_, step.dtype);
      return true;
    }
    // A finite fill must be all that hides keys, and must stay as low as it is.
    if (has_finite_fill_) return false;
    if (step.kind == Kind::scale) {
      form_.scale *= step.number;
      if (bias_) bias_ = bias_ * step.number;
      return true;
    }
    const Value operand = per_score(step.operand);
    if (step.kind == Kind::add || step.kind == Kind::subtract) {
      const Value term = step.kind == Kind::add ? operand : -operand;
      // A number that 16 bits cannot hold is an f32 term.
      bias_ = !bias_ ? term : bias_.dtype() == term.dtype() ? bias_ + term : widen(bias_) + widen(term);
      form_.may_learn_bias = true;
      // Data for each sequence and query may be a mask that was made elsewhere.
      const ScalarFacts facts = facts_of(term);
      has_infinite_term_ = has_infinite_term_ || facts.numbers.contains(-HUGE_VAL);
      has_data_term_ = has_data_term_ || facts.numbers.empty();
      return !(facts.numbers.empty() && facts.axes[0] && facts.axes[2] && !is_shared(step.operand.value));
    }
    has_finite_fill_ = std::isfinite(step.number);
    if (has_finite_fill_ && bias_) return false;
    for (Value* x : {&bias_, &fills_}) {
      if (!*x) *x = emit(operand.graph(), Fill{0}, {step.dtype});
      *x = step.kind == Kind::keep_where ? where(operand, *x, -HUGE_VAL) : where(operand, -HUGE_VAL, *x);
    }
    return true;
  }

  const WrittenAttention* found_;
  Rebuild* rebuild_;
  AttentionForm form_{
      .dropout = found_->dropout, .scale = found_->scale, .rank = found_->rank, .was_written_out = true};
  Value bias_;
  /// -inf where a fill hides a score, and 0 elsewhere.
  Value fills_;
  bool has_finite_fill_ = false;
  bool has_infinite_term_ = false;
  bool has_data_term_ = false;
};

/// Whether a gradient is asked of something that follows from one.
[[nodiscard]] inline bool has_second_derivative(const GraphData& data) {
  std::vector<bool> follows_gradient;
  for (const Node& node : data.nodes) {
    const auto follows = [&](ValueId input) -> bool { return follows_gradient[data.entries[input].node]; };
    const bool is_gradient = node.op.as<Gradient>() != nullptr;
    if (is_gradient && follows(node.inputs[0])) return true;
    follows_gradient.push_back(is_gradient || std::ranges::any_of(node.inputs, follows));
  }
  return false;
}

[[nodiscard]] inline int attention_from_softmax(Graph& graph) {
  const GraphData& data = data_of(graph);
  const auto is_softmax = [](const Node& node) { return node.op.as<op::Softmax>() != nullptr; };
  // The op has no second derivative, and its parts do.
  if (std::ranges::none_of(data.nodes, is_softmax) || has_second_derivative(data)) return 0;
  WrittenAttentionFinder finder(data);
  Rebuild rebuild(graph);
  int count = 0;
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const auto fuse = [&](const Op& /*op*/, const Call& call) -> std::optional<Values> {
      for (const bool turned : {false, true}) {
        if (const std::optional<WrittenAttention> found = finder.find(data.nodes[i], turned))
          return WrittenAttentionBuilder(*found, rebuild).build(call, turned);
      }
      return std::nullopt;
    };
    if (data.nodes[i].op.as<op::MatMul>() != nullptr && replace(data, i, rebuild, fuse)) {
      ++count;
    } else {
      rebuild.keep(i);
    }
  }
  if (count > 0) graph = remove_dead_nodes(std::move(rebuild).finish());
  return count;
}

}  // namespace tsched::detail
