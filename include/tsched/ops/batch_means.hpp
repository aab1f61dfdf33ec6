#pragma once

#include <algorithm>
#include <map>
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

/// Reads a loss as a sum of means over the batch, with constant factors and with terms that read no input. The parts of
/// a batch, be they runs or ranks, can then be weighed by how many items each has.
///
/// A mean is a `mean`, or a sum over a sum that no parameter reaches, as cross-entropy's over its labelled rows is. A
/// loss with any other term, such as a bare sum or a mean times an input, has been weighed by its author.
class BatchMeans {
 public:
  /// Means whose numbers of items keep one proportion.
  struct Group {
    std::vector<ValueId> means;
    /// The number of items: this sum if there is one, or else the extent.
    Value counted{};
    Extent extent = 1;
  };

  explicit BatchMeans(Value loss) : data_(&data_of(loss.graph())), loss_(loss.id()), facts_(data_->entries.size()) {
    find_sources();
    facts_[loss_].is_on_path = true;
    for (ValueId id = loss_ + 1; id-- > 0;) {
      if (!facts_[id].is_on_path || take_apart(id)) continue;
      groups_.clear();
      divisors_.clear();
      break;
    }
  }

  /// None if the loss is to stay as it is.
  [[nodiscard]] const std::vector<Group>& groups() const { return groups_; }

  /// On all ranks together, as an f32 scalar.
  [[nodiscard]] Value items_in(const Group& group) const {
    const Value ranks = emit(*data_->graph, RankCount{}, {DType::f32});
    if (group.counted) return mean_over_ranks(reshape(widen(group.counted), {})) * ranks;
    return emit(ElementCount{}, {emit(*data_->graph, Fill{}, {DType::f32, {group.extent}})}, {DType::f32}) * ranks;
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
      const Value items = cast(mean_over_ranks(reshape(widen(count_under(id)), own.shape())), own.dtype());
      shared[id] = where(items > 0, items, own);
    }
    return loss_with(shared);
  }

 private:
  struct Facts {
    bool reads_input = false;
    bool reads_variable = false;
    /// A gradient flows from it to a parameter.
    bool is_trained = false;
    /// The loss is linear in it.
    bool is_on_path = false;
  };

  void find_sources() {
    for (const Node& node : data_->nodes) {
      const auto* state = node.op.as<ReadState>();
      Facts all{node.op.as<ReadInput>() != nullptr, state != nullptr && state->role != Role::progress,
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
    const std::vector<ValueId>& inputs = data_->producer(id).inputs;
    if (!facts_[id].reads_input) {
      fixed_.push_back(id);
    } else if (is<Mean>(id) && (data_->type(id).shape.empty() || data_->type(id).shape[0] == 1)) {
      add({{id}, {}, items_of_mean(id)});
    } else if (is<Divide>(id) && is<Sum>(bare(inputs[0])) && count_under(inputs[1])) {
      divisors_.push_back(inputs[1]);
      add({{id}, count_under(inputs[1])});
    } else if (is<Add, Subtract, Negate, Cast, Sum>(id) || data_->producer(id).op.is_view()) {
      for (const ValueId input : inputs) facts_[input].is_on_path = true;
    } else if (is<Multiply, Divide>(id) && is_constant(inputs[1])) {
      facts_[inputs[0]].is_on_path = true;
    } else if (is<Multiply>(id) && is_constant(inputs[0])) {
      facts_[inputs[1]].is_on_path = true;
    } else {
      return !facts_[id].is_trained;
    }
    return true;
  }

  [[nodiscard]] Extent items_of_mean(ValueId id) const {
    Extent items = 1;
    for (; is<Mean>(id); id = bare(data_->producer(id).inputs[0])) {
      const Node& mean = data_->producer(id);
      for (const int axis : mean.op.as<Mean>()->axes) items = items * data_->type(mean.inputs[0]).shape[axis];
    }
    return items;
  }

  /// The sum that a divisor is, but for a `maximum` or a small addend that keeps it from zero. Or an empty value.
  [[nodiscard]] Value count_under(ValueId divisor) const {
    ValueId id = bare(divisor);
    if (is<Extreme, Add>(id)) {
      const std::vector<ValueId>& inputs = data_->producer(id).inputs;
      if (is_constant(inputs[0]) != is_constant(inputs[1])) id = bare(inputs[is_constant(inputs[0]) ? 1 : 0]);
    }
    const bool counts = is<Sum>(id) && data_->type(id).count() == 1 && facts_[id].reads_input && !facts_[id].is_trained;
    return counts ? data_->value(id) : Value{};
  }

  void add(const Group& one) {
    const auto found = std::ranges::find_if(groups_, [&](const Group& group) {
      if (group.counted && one.counted) return are_same(group.counted.id(), one.counted.id());
      return !group.counted && !one.counted && are_proportional(group.extent, one.extent);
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
      if (!facts_[id].is_on_path || replaced.contains(id)) continue;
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
};

}  // namespace tsched::detail
