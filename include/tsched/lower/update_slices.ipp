#pragma once

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "tsched/lower/copy_job.hpp"
#include "tsched/lower/update_slices.hpp"
#include "tsched/ops/custom/task.hpp"
#include "tsched/passes/place_slices.hpp"

namespace tsched::detail {

/// A tensor of which a task changes a part: the kernel's operands that hold its old and its new value.
struct SliceUpdate {
  std::size_t input = 0;
  std::size_t result = 0;
  bool operator==(const SliceUpdate&) const = default;
};

[[nodiscard]] inline std::vector<SliceUpdate> slice_updates(const Kernel& kernel) {
  std::vector<SliceUpdate> updates;
  const TaskData* task = kernel.op ? task_in(*kernel.op) : nullptr;
  if (task == nullptr) return updates;
  for (const TaskOperand& operand : task->operands) {
    if (!operand.input || !operand.result) continue;
    const SliceUpdate update{*operand.input, kernel.input_count + *operand.result};
    const bool is_part = product(operand.layout.sizes) < product(kernel.operands[update.input].layout.sizes);
    if (is_part && std::ranges::count(updates, update) == 0) updates.push_back(update);
  }
  return updates;
}

/// A topological sort that holds each update back until the old value has no other reader left. Only if nothing else
/// can go on does an update get a copy.
class SliceUpdater {
 public:
  SliceUpdater(std::vector<Job> jobs, Plan& plan, DType index_type, bool split)
      : jobs_(std::move(jobs)),
        plan_(&plan),
        index_type_(index_type),
        split_(split),
        values_(buffers().size()),
        states_(jobs_.size()),
        home_(buffers().size()) {
    std::iota(home_.begin(), home_.end(), 0);
  }

  [[nodiscard]] std::vector<Job> run() && {
    for (std::size_t job = 0; job < jobs_.size(); ++job) note_uses(job);
    for (std::size_t job = 0; job < jobs_.size(); ++job) note_edges(job);
    for (std::size_t job = 0; job < jobs_.size(); ++job) consider(job);
    while (!ready_.empty() || !held_.empty()) {
      std::set<std::size_t>& from = ready_.empty() ? held_ : ready_;
      append(from.extract(from.begin()).value());
    }
    for (std::size_t job = 0; job < jobs_.size(); ++job) {
      if (!states_[job].position) sorted_.push_back(std::move(jobs_[job]));
    }
    for (Job& job : sorted_) {
      for (std::size_t& earlier : job.task.after) earlier = states_[earlier].position.value();
      move_home(job);
      if (job.kernel.is_users()) declare_slices(job);
    }
    retire_buffers();
    return std::move(sorted_);
  }

 private:
  /// The jobs that use what a buffer held before any was shared.
  struct Users {
    std::vector<std::size_t> writers{}, readers{};
    std::size_t readers_left = 0;
    bool is_read_in_backward = false;
    bool is_updated = false;
  };

  struct State {
    std::vector<std::size_t> successors{};
    std::size_t waiting = 0;
    std::optional<std::size_t> position{};
  };

  [[nodiscard]] std::vector<algo::Buffer>& buffers() const { return plan_->tasks.buffers; }

  [[nodiscard]] std::size_t home_of(std::size_t buffer) const {
    while (home_[buffer] != buffer) buffer = home_[buffer];
    return buffer;
  }

  void note_uses(std::size_t index) {
    const Job& job = jobs_[index];
    if (job.task.spare) return;
    for (const std::size_t buffer : job.task.writes) values_[buffer].writers.push_back(index);
    for (const std::size_t buffer : job.task.reads) {
      values_[buffer].readers.push_back(index);
      ++values_[buffer].readers_left;
      values_[buffer].is_read_in_backward |= job.is_backward();
    }
  }

  void note_edges(std::size_t job) {
    const algo::Task& task = jobs_[job].task;
    if (task.spare) return;
    const auto follow = [&](const std::vector<std::size_t>& earlier) {
      for (const std::size_t other : earlier) {
        if (other == job) continue;
        states_[other].successors.push_back(job);
        ++states_[job].waiting;
      }
    };
    follow(task.after);
    for (const std::size_t buffer : task.reads) follow(values_[buffer].writers);
    for (const std::size_t buffer : task.writes) {
      if (const auto old = buffers()[buffer].replaces) {
        follow(values_[*old].writers);
        follow(values_[*old].readers);
      }
    }
  }

  /// Whether the two values could lie in one buffer, if the job were the last to read the old one.
  [[nodiscard]] bool may_share(const Job& job, SliceUpdate update) const {
    const std::size_t old = job.kernel.operands[update.input].argument;
    const std::size_t next = job.kernel.operands[update.result].argument;
    if (buffers()[next].replaces) return buffers()[next].replaces == old;
    // Forward leaves what backward reads alone, and does not write an output that is bound only for backward.
    const bool crosses = job.is_backward() ? buffers()[next].external : values_[old].is_read_in_backward;
    return !buffers()[old].external && buffers()[old].bytes == buffers()[next].bytes && job.can_overwrite(old, next) &&
           !(split_ && crosses);
  }

  [[nodiscard]] bool is_last_reader(const Job& job, SliceUpdate update) const {
    return values_[job.kernel.operands[update.input].argument].readers_left == 1;
  }

  void consider(std::size_t index) {
    const Job& job = jobs_[index];
    if (states_[index].position || states_[index].waiting > 0 || job.task.spare) return;
    const bool waits = std::ranges::any_of(slice_updates(job.kernel), [&](SliceUpdate update) {
      return !is_last_reader(job, update) && may_share(job, update);
    });
    held_.erase(index);
    (waits ? held_ : ready_).insert(index);
  }

  void append(std::size_t index) {
    Job job = std::move(jobs_[index]);
    const std::vector<std::size_t> reads = job.task.reads;
    for (const SliceUpdate update : slice_updates(job.kernel)) {
      const std::size_t next = job.kernel.operands[update.result].argument;
      if (is_last_reader(job, update) && may_share(job, update)) {
        share(job.kernel.operands[update.input].argument, next);
      } else {
        work_on_copy(job, update);
      }
      std::erase(job.task.writes, next);
      values_[home_of(next)].is_updated = true;
    }
    states_[index].position = sorted_.size();
    sorted_.push_back(std::move(job));

    for (const std::size_t buffer : reads) {
      if (--values_[buffer].readers_left != 1) continue;
      for (const std::size_t reader : values_[buffer].readers) consider(reader);
    }
    for (const std::size_t next : states_[index].successors) {
      if (--states_[next].waiting == 0) consider(next);
    }
  }

  /// The values that lead up to an output lie in that output.
  void share(std::size_t old, std::size_t next) {
    if (buffers()[next].external && !buffers()[next].replaces) {
      home_[home_of(old)] = next;
    } else {
      home_[next] = home_of(old);
    }
  }

  void work_on_copy(Job& job, SliceUpdate update) {
    KernelOperand& operand = job.kernel.operands[update.input];
    const std::size_t next = job.kernel.operands[update.result].argument;
    const std::size_t old = std::exchange(operand.argument, next);
    sorted_.push_back(
        copy_job("copy", old, next, {operand.dtype, dims_of(operand.layout.sizes)}, job, *plan_, index_type_));
    if (std::ranges::count(job.kernel.operands, old, &KernelOperand::argument) == 0) std::erase(job.task.reads, old);
    job.use(next, false);
  }

  void move_home(Job& job) const {
    for (const std::size_t buffer : std::exchange(job.task.reads, {})) job.use(home_of(buffer), false);
    for (std::size_t& buffer : job.task.writes) buffer = home_of(buffer);
    for (KernelOperand& operand : job.kernel.operands) operand.argument = home_of(operand.argument);
    for (Region& region : job.kernel.regions) {
      for (Region::Slot& slot : region.slots) slot.argument = home_of(slot.argument);
    }
  }

  void declare_slices(Job& job) const {
    const Kernel& kernel = job.kernel;
    const Traits traits = kernel.op->traits();
    const std::vector<SliceUpdate> updates = slice_updates(kernel);
    const TaskData* task = task_in(*kernel.op);
    for (std::size_t input = 0; input < kernel.input_count; ++input) {
      const KernelOperand& whole = kernel.operands[input];
      if (!values_[whole.argument].is_updated) continue;
      const std::size_t read = std::ranges::find(job.task.reads, whole.argument) - job.task.reads.begin();
      const bool is_shared = std::ranges::count(updates, input, &SliceUpdate::input) > 0;
      if (task == nullptr || traits.frees.contains(input) || (traits.updates.contains(input) && !is_shared)) {
        job.task.slices.push_back({read, bytes_in(whole.layout, whole.dtype), traits.frees.contains(input)});
        continue;
      }
      for (const TaskOperand& operand : task->operands) {
        if (operand.input == input)
          job.task.slices.push_back({read, bytes_in(operand.layout, whole.dtype), operand.use != Use::read});
      }
    }
  }

  void retire_buffers() {
    for (std::size_t buffer = 0; buffer < home_.size(); ++buffer) {
      std::optional<std::size_t>& old = buffers()[buffer].replaces;
      if (old) old = home_of(*old);
      if (home_[buffer] != buffer) buffers()[buffer] = {};
    }
    std::erase_if(plan_->externals, [&](const External& each) { return home_[each.buffer] != each.buffer; });
  }

  std::vector<Job> jobs_;
  Plan* plan_;
  DType index_type_;
  bool split_;
  std::vector<Users> values_;
  std::vector<State> states_;
  /// For each buffer, the one that it has been merged into, or itself.
  std::vector<std::size_t> home_;
  /// Jobs whose inputs exist. Those that are held would overwrite what another has yet to read.
  std::set<std::size_t> ready_, held_;
  std::vector<Job> sorted_;
};

TSCHED_API std::vector<Job> update_slices_in_place(std::vector<Job> jobs, Plan& plan, DType index_type, bool split) {
  if (std::ranges::all_of(jobs, [](const Job& job) { return slice_updates(job.kernel).empty(); })) return jobs;
  return SliceUpdater(std::move(jobs), plan, index_type, split).run();
}

}  // namespace tsched::detail
