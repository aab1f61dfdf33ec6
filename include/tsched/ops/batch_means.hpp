#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "tsched/ops/gradient.hpp"
#include "tsched/ops/ranks.hpp"

namespace tsched::detail {

/// The number of elements in its input, as an f32 scalar, once the extents have sizes.
struct ElementCount {
  static constexpr std::string_view name = "element count";
  static Values decompose(const Call& call) {
    return {emit(call.graph, Fill{static_cast<double>(call.inputs[0].type().elements())}, {DType::f32})};
  }
};

/// Reads a loss as a sum of means over the batch, each with a factor, and of terms that read no input. The parts of a
/// batch, be they runs or ranks, can then be weighted by how many items each has.
///
/// A mean is a `mean`, or a total over a count that no parameter reaches, as cross-entropy's over its labelled rows is.
/// A factor is a constant or, beside a mean with a constant one, a variable. Any other loss has been weighted by its
/// author.
class BatchMeans {
 public:
  /// Means whose numbers of items keep one proportion.
  struct Group {
    std::vector<ValueId> means;
    /// The number of items is this divisor, if there is one, times the extent.
    Value divisor{};
    Extent extent = 1;
  };

  explicit BatchMeans(Value loss) : data_(&data_of(loss.graph())), loss_(loss.id()), facts_(data_->entries.size()) {
    find_sources();
    facts_[loss_].path = Path::plain;
    bool is_understood = true;
    for (ValueId id = loss_ + 1; is_understood && id-- > 0;)
      is_understood = facts_[id].path == Path::none || take_apart(id);
    if (is_understood && has_plain_mean_) return;
    groups_.clear();
    divisors_.clear();
  }

  /// None if the loss is to stay as it is.
  [[nodiscard]] const std::vector<Group>& groups() const { return groups_; }

  /// On all ranks together, as an f32 scalar.
  [[nodiscard]] Value items_in(const Group& group) const {
    const Value ranks = emit(*data_->graph, RankCount{}, {DType::f32});
    const Value row = emit(*data_->graph, Fill{}, {DType::f32, {group.extent}});
    const Value items = emit(ElementCount{}, {row}, {DType::f32}) * ranks;
    return group.divisor ? items * reshape(mean_of_divisor(group.divisor), {}) : items;
  }

  /// The loss with the means of one group alone. The terms that read no input go with the first.
  [[nodiscard]] Value loss_of(std::size_t group) const {
    std::map<ValueId, Value> dropped;
    const auto drop = [&](ValueId id) { dropped[id] = emit(*data_->graph, Fill{}, data_->type(id)); };
    for (std::size_t other = 0; other < groups_.size(); ++other) {
      if (other != group) std::ranges::for_each(groups_[other].means, drop);
    }
    if (group > 0) std::ranges::for_each(fixed_, drop);
    return loss_with(dropped);
  }

  /// A loss whose mean over the ranks is that of their whole batch. Their extents are equal, but not what they count.
  [[nodiscard]] Value loss_among_ranks() const {
    std::map<ValueId, Value> shared;
    for (const ValueId id : divisors_) {
      const Inheriting inheriting(*data_, data_->producer(id).origin);
      const Value own = data_->value(id);
      const Value items = cast(mean_of_divisor(own), own.dtype());
      shared[id] = where(items > 0, items, own);
    }
    return loss_with(shared);
  }

 private:
  /// Whether the loss is linear in a value, and with what kind of factor.
  enum class Path : std::uint8_t { none, times_variable, plain };

  struct Facts {
    bool reads_input = false;
    bool reads_variable = false;
    /// A gradient flows from it to a parameter.
    bool is_trained = false;
    Path path = Path::none;
  };

  void find_sources() {
    for (const Node& node : data_->nodes) {
      const auto* state = node.op.as<ReadState>();
      Facts all{node.op.as<ReadInput>() != nullptr,
                state != nullptr && state->role != Role::progress && state->role != Role::constant,
                state != nullptr && state->role == Role::parameter};
      for (const ValueId input : node.inputs) {
        all.reads_input |= facts_[input].reads_input;
        all.reads_variable |= facts_[input].reads_variable;
        all.is_trained |= facts_[input].is_trained && node.op.as<StopGradient>() == nullptr;
      }
      for (const ValueId result : node.results) {
        facts_[result] = all;
        facts_[result].is_trained &= is_real(data_->type(result).dtype);
      }
    }
  }

  template <Operation... Ops>
  [[nodiscard]] bool is(ValueId id) const {
    return ((data_->producer(id).op.as<Ops>() != nullptr) || ...);
  }

  [[nodiscard]] bool is_constant(ValueId id) const { return !facts_[id].reads_input && !facts_[id].reads_variable; }

  [[nodiscard]] ValueId bare(ValueId id) const {
    while (is<Reshape, Cast, StopGradient>(id)) id = data_->producer(id).inputs[0];
    return id;
  }

  /// Whether the value is a term, or linear in others, which are then marked.
  bool take_apart(ValueId id) {
    const ValueIds& inputs = data_->producer(id).inputs;
    const auto mark = [&](ValueId input, bool times_variable) {
      facts_[input].path = std::max(facts_[input].path, times_variable ? Path::times_variable : facts_[id].path);
    };
    if (!facts_[id].reads_input) {
      fixed_.push_back(id);
    } else if (is<Mean>(id) && is_over_batch(id)) {
      add({{id}, {}, items_of_mean(id)});
    } else if (take_quotient(id)) {
      return true;
    } else if (is<Add, Subtract, Negate, Cast, Sum>(id) || data_->producer(id).op.is_view()) {
      for (const ValueId input : inputs) mark(input, false);
    } else if (is<Multiply, Divide>(id) && is_factor(inputs[1])) {
      mark(inputs[0], !is_constant(inputs[1]));
    } else if (is<Multiply>(id) && is_factor(inputs[0])) {
      mark(inputs[1], !is_constant(inputs[0]));
    } else {
      return !facts_[id].is_trained;
    }
    return true;
  }

  [[nodiscard]] bool is_factor(ValueId id) const {
    return is_constant(id) ||
           (!facts_[id].is_trained && !facts_[id].reads_input && data_->type(data_->base_of(id)).count() == 1);
  }

  /// The batch is the first axis, unless that is kept and only the others have named extents.
  [[nodiscard]] bool is_over_batch(ValueId mean) const {
    const TensorType& kept = data_->type(mean);
    return kept.shape.empty() || kept.shape[0] == 1 ||
           (kept.count().is_constant() && !items_of_mean(mean).is_constant());
  }

  /// Takes `total / count` and `total * (1 / count)`. The two may as well both be means.
  bool take_quotient(ValueId id) {
    const ValueIds& inputs = data_->producer(id).inputs;
    const auto take = [&](ValueId total, ValueId divisor) {
      const Value count = count_under(divisor);
      if (!count || data_->type(divisor).count() != 1 ||
          !(is<Sum>(count.id()) ? is_made_of<Sum>(total) : is_made_of<Mean>(total)))
        return false;
      divisors_.push_back(divisor);
      add({{id}, data_->value(divisor), items_of_mean(count.id())});
      return true;
    };
    if (is<Divide>(id)) return take(inputs[0], inputs[1]);
    for (std::size_t i = 0; is<Multiply>(id) && i < 2; ++i) {
      const ValueIds& parts = data_->producer(inputs[i]).inputs;
      if (!is<Divide>(inputs[i]) || !is_constant(parts[0]) || !take(inputs[1 - i], parts[1])) continue;
      facts_[inputs[i]].path = Path::times_variable;
      return true;
    }
    return false;
  }

  /// Whether it is a sum of such reductions, with constant factors.
  template <Operation Reducing>
  [[nodiscard]] bool is_made_of(ValueId total) const {
    for (std::set<ValueId> pending{total}; !pending.empty();) {
      const ValueId id = bare(pending.extract(*pending.rbegin()).value());
      const std::optional<ValueId> scaled = is<Multiply, Divide>(id) ? beside_constant(id) : std::nullopt;
      if (scaled) {
        pending.insert(*scaled);
      } else if (is<Add, Subtract, Negate>(id)) {
        pending.insert(data_->producer(id).inputs.begin(), data_->producer(id).inputs.end());
      } else if (!is<Reducing>(id)) {
        return false;
      }
    }
    return true;
  }

  /// The one of a node's last two inputs that is no constant, unless it divides the other.
  [[nodiscard]] std::optional<ValueId> beside_constant(ValueId id) const {
    const ValueIds& inputs = data_->producer(id).inputs;
    const ValueId first = inputs[inputs.size() - 2];
    if (is_constant(inputs.back())) return first;
    return is_constant(first) && !is<Divide>(id) ? std::optional(inputs.back()) : std::nullopt;
  }

  [[nodiscard]] Extent items_of_mean(ValueId id) const {
    Extent items = 1;
    for (; is<Mean>(id); id = bare(data_->producer(id).inputs[0])) {
      const Node& mean = data_->producer(id);
      for (const int axis : mean.op.as<Mean>()->axes) items = items * data_->type(mean.inputs[0]).shape[axis];
    }
    return items;
  }

  /// The sum or mean that a divisor is, but for a constant factor and for what keeps it from zero. Or an empty value.
  [[nodiscard]] Value count_under(ValueId divisor) const {
    ValueId id = bare(divisor);
    while (is<Multiply, Divide, Extreme, Add, Where>(id) && beside_constant(id)) id = bare(*beside_constant(id));
    const bool counts =
        is<Sum, Mean>(id) && data_->type(id).count() == 1 && facts_[id].reads_input && !facts_[id].is_trained;
    return counts ? data_->value(id) : Value{};
  }

  /// Over the ranks, in f32. One that counts nothing adds nothing, whatever keeps its divisor from zero.
  [[nodiscard]] Value mean_of_divisor(Value divisor) const {
    const Value count = reshape(count_under(divisor.id()), {});
    return mean_over_ranks(where(tsched::equal(count, 0), 0, widen(divisor)));
  }

  void add(const Group& one) {
    has_plain_mean_ |= facts_[one.means[0]].path == Path::plain;
    const auto found = std::ranges::find_if(groups_, [&](const Group& group) {
      if (!are_proportional(group.extent, one.extent)) return false;
      if (!group.divisor || !one.divisor) return !group.divisor && !one.divisor;
      return are_same(count_under(group.divisor.id()).id(), count_under(one.divisor.id()).id());
    });
    if (found == groups_.end()) {
      groups_.push_back(one);
    } else {
      found->means.push_back(one.means[0]);
    }
  }

  /// Two losses on the same labels count them with nodes of their own. Looking only so deep may split a group, which
  /// costs time and changes no result.
  [[nodiscard]] bool are_same(ValueId a, ValueId b, int depth = 12) const {
    const Node& left = data_->producer(a);
    const Node& right = data_->producer(b);
    return a == b ||
           (depth > 0 && left.results.size() == 1 && left.op.same_as(right.op) && data_->type(a) == data_->type(b) &&
            std::ranges::equal(left.inputs, right.inputs,
                               [&](ValueId x, ValueId y) { return are_same(x, y, depth - 1); }));
  }

  /// Repeats the nodes between those values and the loss.
  [[nodiscard]] Value loss_with(std::map<ValueId, Value> replaced) const {
    for (ValueId id = 0; id <= loss_; ++id) {
      if (facts_[id].path == Path::none || replaced.contains(id)) continue;
      const Node node = data_->producer(id);
      if (std::ranges::none_of(node.inputs, [&](ValueId input) { return replaced.contains(input); })) continue;
      Values inputs;
      for (const ValueId input : node.inputs)
        inputs.push_back(replaced.contains(input) ? replaced[input] : data_->value(input));
      const Inheriting inheriting(*data_, node.origin);
      replaced[id] = data_->append(node.op, inputs, {data_->type(id)}, {})[0];
    }
    return replaced.contains(loss_) ? replaced[loss_] : data_->value(loss_);
  }

  GraphData* data_;
  ValueId loss_;
  std::vector<Facts> facts_;
  std::vector<Group> groups_;
  /// The terms that read no input, and what each counted mean is divided by.
  std::vector<ValueId> fixed_;
  std::vector<ValueId> divisors_;
  bool has_plain_mean_ = false;
};

}  // namespace tsched::detail
