#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/algo/plan/slice_order.hpp"
#include "tsched/graph/evaluate.hpp"
#include "tsched/ops/custom/task.hpp"
#include "tsched/passes/place_slices.hpp"

namespace tsched::detail {

TSCHED_API algo::Slice bytes_in(const Layout& layout, DType dtype) {
  const std::int64_t unit = bytes_of(dtype);
  algo::Slice slice{layout.offset * unit, unit};
  for (std::size_t axis = layout.sizes.size(); axis-- > 0;) {
    if (layout.sizes[axis] == 1) continue;
    if (layout.strides[axis] * unit == slice.bytes) {
      slice.bytes *= layout.sizes[axis];
    } else {
      slice.axes.push_back({layout.sizes[axis], layout.strides[axis] * unit});
    }
  }
  return slice;
}

/// Adds one task to the new graph.
class TaskPlacer {
 public:
  TaskPlacer(GraphData& data, TaskData task, Values inputs, std::vector<TensorType> results)
      : data_(&data), written_(std::move(task)), given_(std::move(inputs)), types_(std::move(results)) {
    made_ = types_.size() - count_positions(written_.traits.updates);
  }

  /// Gives what stands for the results of the task as written.
  [[nodiscard]] Values run(bool is_native) && {
    for (std::size_t i = 0; i < written_.operands.size(); ++i) views_.push_back(view_of(i, is_native));
    refuse_overlapping_writes();
    exclude_overlaps();
    Values results = add_node();
    Values now = given_;
    now.resize(count_positions(written_.traits.updates));
    for (const bool in_place : {true, false}) {
      for (std::size_t i = 0; i < views_.size(); ++i) {
        if (!changes(i) || views_[i].layout.has_value() != in_place) continue;
        const Value result = results[*placed_.operands[i].result];
        Value& whole = now[*views_[i].changed];
        whole = in_place ? result : written_back(whole, views_[i].steps, result);
      }
    }
    results.resize(made_);
    results.insert(results.end(), now.begin(), now.end());
    return results;
  }

 private:
  /// A pointer to a slice is good for the widest vector load.
  static constexpr std::int64_t pointer_alignment = 16;

  struct View {
    Value whole{};
    /// Which of the changed tensors that is.
    std::optional<std::size_t> changed{};
    /// The views from the whole to the operand.
    std::vector<ValueId> steps{};
    /// It has one if it is used where it lies.
    std::optional<Layout> layout{};
  };

  [[nodiscard]] bool changes(std::size_t i) const { return written_.operands[i].use != Use::read && views_[i].whole; }

  /// The user's number for an operand, among the inputs or among the results.
  [[nodiscard]] std::size_t position_of(std::size_t i) const {
    const auto first = std::ranges::find(written_.operands, Use::write, &TaskOperand::use) - written_.operands.begin();
    return written_.operands[i].use == Use::write ? i - first : i;
  }

  /// Traits that keep or free bytes speak of whole buffers.
  [[nodiscard]] bool needs_own_buffer(std::size_t i) const {
    const Traits& traits = written_.traits;
    const std::size_t at = position_of(i);
    return written_.operands[i].use == Use::write
               ? traits.keeps_results.contains(at) || traits.host_results.contains(at)
               : traits.keeps_inputs.contains(at) || traits.frees.contains(at);
  }

  [[nodiscard]] View view_of(std::size_t i, bool is_native) const {
    const TaskOperand& operand = written_.operands[i];
    if (!operand.input) return {};
    View view{given_[*operand.input]};
    for (;; view.whole = data_->value(producer_of(view.whole).inputs[0])) {
      for (std::size_t k = 0; k < count_positions(written_.traits.updates) && !view.changed; ++k) {
        if (given_[k].id() == view.whole.id() && operand.result.value_or(made_ + k) == made_ + k) view.changed = k;
      }
      if (view.changed || !producer_of(view.whole).op.is_view()) break;
      view.steps.push_back(view.whole.id());
    }
    std::ranges::reverse(view.steps);
    if (is_native && !needs_own_buffer(i)) view.layout = usable_layout(view, operand.is_strided);
    return view;
  }

  [[nodiscard]] std::optional<Layout> usable_layout(const View& view, bool is_strided) const {
    if (view.steps.empty()) return Layout::packed(view.whole.type().sizes());
    if (std::ssize(view.steps) > most_views) return std::nullopt;
    std::optional<Layout> layout =
        AccessFinder(*data_, [&](ValueId id) { return id == view.whole.id(); }).find(view.steps.back()).at(0).layout;
    if (!layout) return std::nullopt;
    // An axis of one element gets a stride that a library accepts as a leading dimension.
    std::int64_t inner = 1;
    for (std::size_t axis = layout->sizes.size(); axis-- > 0;) {
      if (layout->sizes[axis] == 1) layout->strides[axis] = inner;
      if (layout->strides[axis] <= 0) return std::nullopt;
      inner = layout->sizes[axis] * layout->strides[axis];
    }
    const bool is_plain = Layout{layout->sizes, layout->strides}.is_packed() &&
                          layout->offset * bytes_of(view.whole.dtype()) % pointer_alignment == 0;
    return is_strided || is_plain ? layout : std::nullopt;
  }

  /// Each would be a copy, and writing one back would undo the task's writes to the other.
  void refuse_overlapping_writes() const {
    for (std::size_t i = 0; i < views_.size(); ++i) {
      for (std::size_t k = 0; k < i && changes(i); ++k) {
        if (!changes(k) || views_[k].changed != views_[i].changed) continue;
        const std::optional<Layout> a = usable_layout(views_[k], true);
        const std::optional<Layout> b = usable_layout(views_[i], true);
        const DType dtype = views_[i].whole.dtype();
        if (a && b && planning::may_overlap(bytes_in(*a, dtype), bytes_in(*b, dtype)))
          fail(*data_->inherited, ": two operands that it changes overlap; give it one that covers both");
      }
    }
  }

  /// An operand that overlaps what another changes must start with the old values, whatever the task does first.
  void exclude_overlaps() {
    const std::vector<View> all = views_;
    for (std::size_t i = 0; i < all.size(); ++i) {
      for (std::size_t k = 0; k < all.size() && all[i].layout; ++k) {
        if (k == i || !changes(k) || all[k].changed != all[i].changed) continue;
        const DType dtype = all[i].whole.dtype();
        // A changed operand that is copied disturbs no reader, but is written back last.
        if (all[k].layout ? planning::may_overlap(bytes_in(*all[i].layout, dtype), bytes_in(*all[k].layout, dtype))
                          : changes(i)) {
          views_[i].layout.reset();
        }
      }
    }
  }

  [[nodiscard]] Values add_node() {
    placed_ = written_;
    placed_.is_placed = true;
    Traits& traits = placed_.traits;
    traits.updates = traits.frees = traits.keeps_inputs = traits.keeps_results = traits.host_results = {};
    types_.resize(made_);
    // Those that change go first, so that their inputs and results are in one order, and within reach of `Positions`.
    for (const bool changing : {true, false}) {
      for (std::size_t i = 0; i < views_.size(); ++i) {
        if (changes(i) == changing) place(i);
      }
    }
    return data_->add(task_op(placed_), inputs_, types_, {});
  }

  void place(std::size_t i) {
    TaskOperand& operand = placed_.operands[i];
    const View& view = views_[i];
    if (!operand.input) {
      operand.layout = Layout::packed(types_[*operand.result].sizes());
      return renumber_traits(i);
    }
    const Value x = view.layout ? view.whole : given_[*operand.input];
    operand.layout = view.layout.value_or(Layout::packed(x.type().sizes()));
    const auto shared = std::ranges::find_if(in_place_, [&](std::size_t k) {
      return view.layout && views_[k].whole.id() == x.id() && views_[k].changed == view.changed;
    });
    if (shared != in_place_.end()) {
      operand.input = placed_.operands[*shared].input;
      operand.result = placed_.operands[*shared].result;
      return;
    }
    if (view.layout) in_place_.push_back(i);
    operand.input = inputs_.size();
    inputs_.push_back(needs_no_contents(i) ? emit(*data_->graph, Allocate{}, x.type()) : x);
    if (changes(i)) {
      placed_.traits.updates.add(*operand.input);
      operand.result = types_.size();
      types_.push_back(x.type());
    }
    renumber_traits(i);
  }

  [[nodiscard]] bool needs_no_contents(std::size_t i) const {
    return written_.operands[i].use == Use::write && views_[i].layout &&
           producer_of(views_[i].whole).op.as<Empty>() != nullptr;
  }

  void renumber_traits(std::size_t i) {
    const TaskOperand& operand = placed_.operands[i];
    const auto renumber = [&](Positions Traits::* trait, std::size_t to) {
      if ((written_.traits.*trait).contains(position_of(i))) (placed_.traits.*trait).add(to);
    };
    if (operand.use == Use::write) {
      renumber(&Traits::keeps_results, *operand.result);
      renumber(&Traits::host_results, *operand.result);
    } else {
      renumber(&Traits::keeps_inputs, *operand.input);
      renumber(&Traits::frees, *operand.input);
    }
  }

  /// The whole, with `part` in place of what those views show of it.
  [[nodiscard]] Value written_back(Value whole, const std::vector<ValueId>& steps, Value part) const {
    Values levels{whole};
    for (const ValueId step : steps)
      levels.push_back(emit(data_->producer(step).op, {levels.back()}, data_->type(step)));
    for (std::size_t i = steps.size(); i-- > 0;) part = Op(data_->producer(steps[i]).op).write_back(levels[i], part);
    return part;
  }

  GraphData* data_;
  TaskData written_;
  Values given_;
  std::vector<TensorType> types_;
  /// How many results the task makes from nothing.
  std::size_t made_ = 0;
  std::vector<View> views_;
  TaskData placed_;
  Values inputs_;
  /// For each tensor that is used in place, the first operand that lies in it.
  std::vector<std::size_t> in_place_;
};

TSCHED_API Graph place_slices(Graph graph, const CallFilter& native) {
  const auto is_unplaced = [](const Node& node) { return task_in(node.op) != nullptr && !task_in(node.op)->is_placed; };
  const GraphData& data = data_of(graph);
  if (std::ranges::none_of(data.nodes, is_unplaced)) return graph;
  Rebuild rebuild(graph);
  for (std::size_t i = 0; i < data.nodes.size(); ++i) {
    const Node& node = data.nodes[i];
    if (!is_unplaced(node)) {
      rebuild.keep(i);
      continue;
    }
    const Call call{rebuild.graph(), rebuild.inputs(i), data.types(node.results)};
    const Inheriting inheriting(rebuild.to(), node.origin);
    rebuild.map(i, TaskPlacer(rebuild.to(), *task_in(node.op), call.inputs, call.results).run(native(node.op, call)));
  }
  return std::move(rebuild).finish();
}

}  // namespace tsched::detail
