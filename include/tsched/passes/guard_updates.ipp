#pragma once

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "tsched/graph/control.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/indexing/kernels.hpp"
#include "tsched/ops/math.hpp"
#include "tsched/ops/ranks.hpp"
#include "tsched/passes/guard_updates.hpp"

namespace tsched::detail {

class UpdateGuard {
 public:
  UpdateGuard(const Graph& graph, GuardOptions options)
      : data_(&data_of(graph)), options_(options), rebuild_(graph), is_done_(data_->nodes.size()) {
    for (std::size_t i = 0; const Node& node : data_->nodes) {
      const auto* input = node.op.as<ReadInput>();
      follows_gradient_.push_back(node.op.as<Seed>() != nullptr || node.op.as<Gradient>() != nullptr ||
                                  (input != nullptr && input->late) || any_producer(node, follows_gradient_));
      if (const auto* read = node.op.as<ReadState>()) reads_[title_of(WriteState{read->key, read->piece})] = i;
      if (node.op.as<WriteState>() != nullptr && is_flag(state_of(i))) flags_.push_back(i);
      if (node.op.as<WriteState>() != nullptr) note_slice_updates(i);
      ++i;
    }
  }

  [[nodiscard]] bool has_flags() const { return !flags_.empty(); }

  [[nodiscard]] Graph run() && {
    add_cheap_flags();
    const auto is_missing = [&](std::size_t flag) { return !rebuild_[data_->nodes[flag].inputs[0]]; };
    // An assignment waits until all flags exist. `forward_overflows` needs all of forward's new values too.
    const bool looks_ahead = options_.split && std::ranges::any_of(flags_, [&](std::size_t flag) {
                               return state_of(flag).role == Role::overflow;
                             });
    const bool is_all_forward = std::ranges::none_of(
        flags_, [&](std::size_t flag) { return follows_gradient_[flag] || state_of(flag).role == Role::overflow; });
    auto awaited = flags_.begin();
    for (std::size_t i = 0; i < is_done_.size(); ++i) {
      awaited = std::find_if(awaited, flags_.end(), is_missing);
      knows_faults_ = is_all_forward && awaited == flags_.end();
      if (data_->nodes[i].op.as<WriteState>() == nullptr || (awaited == flags_.end() && !looks_ahead)) add(i);
    }
    for (std::size_t i = 0; i < is_done_.size(); ++i) add(i);
    return std::move(rebuild_).finish();
  }

 private:
  /// Which flags an assignment obeys, beside the faults that forward raises.
  struct FlagKinds {
    bool overflow = false;
    bool backward = false;
    auto operator<=>(const FlagKinds&) const = default;
  };

  /// A slice that was written before the flags were known, with what it takes to put the old contents back.
  struct Undo {
    UpdateSlice op;
    Dims shape;
    Value displaced;
    Value offset;
  };

  [[nodiscard]] static bool is_flag(const ReadState& state) {
    return state.role == Role::overflow || (state.role == Role::fault && !state.is_latched);
  }

  [[nodiscard]] bool any_producer(const Node& node, const std::vector<bool>& marks) const {
    return std::ranges::any_of(node.inputs, [&](ValueId input) -> bool { return marks[data_->entries[input].node]; });
  }

  [[nodiscard]] const Node& read_for(std::size_t write) const {
    return data_->nodes[reads_.at(title_of(*data_->nodes[write].op.as<WriteState>()))];
  }
  [[nodiscard]] const ReadState& state_of(std::size_t write) const { return *read_for(write).op.as<ReadState>(); }

  /// Finds out whether an assignment only writes slices into the old value. Choosing between the old value and the new
  /// one would then cost a pass over both, and memory for both.
  void note_slice_updates(std::size_t write) {
    std::vector<std::size_t> updates;
    ValueId id = data_->nodes[write].inputs[0];
    for (;; id = data_->producer(id).inputs[0]) {
      const Op& op = data_->producer(id).op;
      if (op.as<UpdateSlice>() != nullptr) updates.push_back(data_->entries[id].node);
      if (op.as<UpdateSlice>() == nullptr && op.as<Reshape>() == nullptr) break;
    }
    if (updates.empty() || id != read_for(write).results[0]) return;
    for (const std::size_t update : updates) assignment_of_[update] = write;
    undos_[write] = {};
  }

  /// Moves to the front the flags that need no parameter and no library kernel, such as a check of the labels. The
  /// assignments then need not be delayed for them, and fuse as they would with no guard.
  void add_cheap_flags() {
    std::vector<bool> is_needed(is_done_.size());
    for (const std::size_t flag : flags_) is_needed[flag] = true;
    for (std::size_t i = is_needed.size(); i-- > 0;) {
      for (const ValueId input : data_->nodes[i].inputs) {
        if (is_needed[i]) is_needed[data_->entries[input].node] = true;
      }
    }
    std::vector<bool> is_costly(is_done_.size());
    for (std::size_t i = 0; i < is_done_.size(); ++i) {
      const Node& node = data_->nodes[i];
      const auto* state = node.op.as<ReadState>();
      is_costly[i] = state != nullptr ? state->role == Role::parameter
                                      : !(node.is_source() || node.op.is_fusible()) || any_producer(node, is_costly);
      if (is_needed[i] && !is_costly[i]) add(i);
    }
  }

  void add(std::size_t index) {
    if (is_done_[index]) return;
    is_done_[index] = true;
    const Node& node = data_->nodes[index];
    const Inheriting inheriting(rebuild_.to(), node.origin);
    if (const auto* read = node.op.as<ReadState>(); read != nullptr && is_flag(*read)) {
      rebuild_.map(index, {emit(rebuild_.graph(), Fill{}, {DType::i32})});
    } else if (assignment_of_.contains(index)) {
      add_slice_update(index, assignment_of_.at(index));
    } else if (node.op.as<WriteState>() == nullptr || state_of(index).is_latched) {
      rebuild_.keep(index);
    } else if (state_of(index).role == Role::fault) {
      ReadState latch = state_of(index);
      latch.is_latched = true;
      const Value raised = rebuild_.to().declare(latch, {DType::i32}, node.origin.site);
      rebuild_.copy(index, {maximum(raised, rebuild_[node.inputs[0]])}, node.origin);
    } else if (state_of(index).role != Role::overflow) {
      add_guarded(index);
    }
  }

  /// A slice is skipped by giving it an offset that is out of range. But a flag may depend on the new contents, and
  /// then the slice is written anyway, and `add_guarded` takes it back.
  void add_slice_update(std::size_t update, std::size_t write) {
    const Node& node = data_->nodes[update];
    Values inputs = rebuild_.inputs(update);
    if (knows_faults_) {
      inputs[2] = where(raised_for(write), -1, cast(inputs[2], DType::i64));
      return rebuild_.map(update, rebuild_.copy(update, inputs, node.origin));
    }
    const Values results = rebuild_.copy(update, inputs, node.origin, {inputs[1].type(), inputs[0].type()});
    rebuild_.map(update, {results.end() - std::ssize(node.results), results.end()});
    undos_[write].push_back({*node.op.as<UpdateSlice>(), inputs[0].shape(), results[0], inputs[2]});
  }

  void add_guarded(std::size_t write) {
    const Node& node = data_->nodes[write];
    Value next = rebuild_[node.inputs[0]];
    if (const Value raised = raised_for(write)) {
      next = undos_.contains(write) ? undone(next, raised, undos_.at(write))
                                    : where(raised, rebuild_[read_for(write).results[0]], next);
    }
    rebuild_.copy(write, {next}, node.origin);
  }

  [[nodiscard]] static Value undone(Value next, Value raised, const std::vector<Undo>& undos) {
    const Dims shape = next.shape();
    for (std::size_t i = undos.size(); i-- > 0;) {
      const Undo& undo = undos[i];
      const Value offset = where(raised, cast(undo.offset, DType::i64), -1);
      next = emit(undo.op, {reshape(next, undo.shape), undo.displaced, offset}, {next.dtype(), undo.shape});
    }
    return reshape(next, shape);
  }

  [[nodiscard]] Value raised_for(std::size_t write) {
    const FlagKinds kinds{is_variable(write), !options_.split || follows_gradient_[write]};
    const auto [found, is_new] = raised_.try_emplace(kinds);
    if (is_new) found->second = any_raised(kinds);
    return found->second;
  }

  [[nodiscard]] bool is_variable(std::size_t write) const {
    return state_of(write).role == Role::buffer || state_of(write).role == Role::counter;
  }

  /// A bool scalar, or an empty value if there is no flag of those kinds.
  [[nodiscard]] Value any_raised(FlagKinds kinds) {
    Value any;
    for (const std::size_t flag : flags_) {
      const bool is_overflow = state_of(flag).role == Role::overflow;
      if (is_overflow && !kinds.overflow) continue;
      const Value one = kinds.backward || !follows_gradient_[flag] ? rebuild_[data_->nodes[flag].inputs[0]]
                        : is_overflow                              ? forward_overflows()
                                                                   : Value{};
      if (one) any = any ? maximum(any, one) : one;
    }
    if (!any) return {};
    return (options_.among_ranks ? mean_over_ranks(widen(any)) : any) > 0;
  }

  /// In a split step, forward cannot wait for the gradients. It counts as an overflow if a variable stops being finite.
  [[nodiscard]] Value forward_overflows() {
    const auto is_finite = [](Value x) { return abs(x) < std::numeric_limits<double>::infinity(); };
    Value any = emit(rebuild_.graph(), Fill{}, {DType::i32});
    for (std::size_t i = 0; i < follows_gradient_.size(); ++i) {
      if (data_->nodes[i].op.as<WriteState>() == nullptr || follows_gradient_[i] || !is_variable(i)) continue;
      const Value old = rebuild_[read_for(i).results[0]];
      const Value next = rebuild_[data_->nodes[i].inputs[0]];
      if (is_real(next.dtype()))
        any = maximum(any, max(where(is_finite(next), 0, cast(is_finite(old), DType::i32)), {}));
    }
    return any;
  }

  const GraphData* data_;
  GuardOptions options_;
  Rebuild rebuild_;
  std::vector<bool> is_done_;
  /// For each node, whether it depends on a gradient.
  std::vector<bool> follows_gradient_;
  /// The node that reads each state, by the title of its assignment.
  std::map<std::string, std::size_t> reads_;
  /// The assignments to flags.
  std::vector<std::size_t> flags_;
  std::map<FlagKinds, Value> raised_;
  /// Every flag has been added, and none depends on a gradient.
  bool knows_faults_ = false;
  /// The assignment that each update of a slice of state leads to, and by that assignment what may need undoing.
  std::map<std::size_t, std::size_t> assignment_of_;
  std::map<std::size_t, std::vector<Undo>> undos_;
};

TSCHED_API Graph guard_updates(Graph graph, GuardOptions options) {
  UpdateGuard guard(graph, options);
  return guard.has_flags() ? std::move(guard).run() : std::move(graph);
}

}  // namespace tsched::detail
