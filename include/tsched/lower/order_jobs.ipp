#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "tsched/lower/copy_job.hpp"
#include "tsched/lower/order_jobs.hpp"
#include "tsched/lower/update_slices.hpp"
#include "tsched/lower/update_state.hpp"

namespace tsched::detail {

class JobOrder {
 public:
  JobOrder(std::vector<Job>& jobs, Plan& plan, DType index_type)
      : jobs_(&jobs), plan_(&plan), index_type_(index_type) {}

  void run(const LoweringOptions& options) && {
    split_ = options.split;
    if (options.waits_for_host_ops) keep_state_for_host_ops();
    delay_recomputation();
    note_late_readers();
    StateUpdates order(*jobs_, buffers().size());
    for (std::size_t job = 0; job < jobs_->size(); ++job) order_freed_inputs(job, order);
    for (std::size_t external = 0, count = plan_->externals.size(); external < count; ++external)
      update(external, order);
    for (Job& copy : copies_) jobs_->push_back(std::move(copy));
    *jobs_ = update_slices_in_place(std::move(*jobs_), *plan_, index_type_, split_);
    if (split_) separate_halves();
  }

 private:
  std::vector<algo::Buffer>& buffers() { return plan_->tasks.buffers; }

  /// Holds back rematerialization until the job before it. It needs no gradient, so it could otherwise start at once,
  /// and hold its memory all through forward.
  void delay_recomputation() {
    std::optional<std::size_t> previous;
    for (std::size_t i = 0; i < jobs_->size(); ++i) {
      Job& job = (*jobs_)[i];
      if (job.task.spare) continue;
      if (job.seeded || job.kernel.origin.phase == Phase::forward) {
        previous = i;
      } else if (previous && job.kernel.origin.phase == Phase::backward) {
        job.task.after.push_back(*previous);
      }
    }
  }

  /// An op on the host may throw. Counting it as a reader of all old state makes every update wait for it.
  void keep_state_for_host_ops() {
    std::vector<bool> in_backward(buffers().size());
    for (const Job& job : *jobs_) {
      for (const std::size_t buffer : job.task.writes) in_backward[buffer] = job.is_backward();
    }
    for (Job& job : *jobs_) {
      if (!job.kernel.op || !has_host_only_op(*job.kernel.op)) continue;
      for (const External& external : plan_->externals) {
        const std::optional<std::size_t> old = buffers()[external.buffer].replaces;
        const bool is_same_run = !split_ || in_backward[external.buffer] == job.is_backward();
        if (old && external.kind == External::Kind::state && is_same_run) job.use(*old, false);
      }
    }
  }

  [[nodiscard]] static bool has_host_only_op(const Op& op) {
    const auto* control = op.as<Control>();
    if (control == nullptr) return op.runs_on_host() && !op.runs_on_cuda();
    return std::ranges::any_of(control->bodies, [](const Body& body) {
      return std::ranges::any_of(data_of(*body).nodes, has_host_only_op, &Node::op);
    });
  }

  void note_late_readers() {
    read_by_spare_ = read_in_backward_ = std::vector<bool>(buffers().size());
    for (const Job& job : *jobs_) {
      if (!job.task.spare && !job.is_backward()) continue;
      for (const std::size_t buffer : job.task.reads)
        (job.task.spare ? read_by_spare_ : read_in_backward_)[buffer] = true;
    }
  }

  void add_copy(const char* name, std::size_t from, std::size_t to, const TensorType& type, const Job& beside) {
    copies_.push_back(copy_job(name, from, to, type, beside, *plan_, index_type_));
  }

  /// An op that frees an input runs after that input's other readers, or else gets a copy of its own.
  void order_freed_inputs(std::size_t index, StateUpdates& order) {
    Job& job = (*jobs_)[index];
    for (std::size_t input = 0; input < job.kernel.input_count; ++input) {
      if (!job.kernel.op->traits().frees.contains(input)) continue;
      KernelOperand& operand = job.kernel.operands[input];
      const std::size_t buffer = operand.argument;
      job.task.rerun = algo::Rerun::never;
      const bool is_read_late = read_by_spare_[buffer] || (split_ && read_in_backward_[buffer] && !job.is_backward());
      if (!buffers()[buffer].external &&
          std::ranges::count(job.kernel.operands, buffer, &KernelOperand::argument) == 1 && !is_read_late &&
          order.try_last(index, buffer)) {
        for (const std::size_t reader : order.readers(buffer)) {
          (*jobs_)[reader].task.rerun = algo::Rerun::never;
          if (reader != index) job.task.after.push_back(reader);
        }
        continue;
      }
      // The job still reads the first buffer, so that the order worked out so far holds for its copy too.
      const TensorType type{operand.dtype, dims_of(operand.layout.sizes)};
      operand.argument = buffers().size();
      buffers().push_back({.bytes = type.bytes()});
      job.use(operand.argument, false);
      add_copy("copy", buffer, operand.argument, type, job);
    }
  }

  /// A new value that cannot be written in place goes to the arena, and is copied once the old one has no more readers.
  void update(std::size_t index, StateUpdates& order) {
    const External external = plan_->externals[index];
    if (!buffers()[external.buffer].replaces) return;
    if (!split_) chain_updates_in_place(external, order);
    const algo::Buffer next = buffers()[external.buffer];
    if (order.try_in_place(*next.replaces, external.buffer)) return;
    buffers()[external.buffer] = {.bytes = next.bytes};
    plan_->externals[index].buffer = buffers().size();
    add_copy("assign", external.buffer, buffers().size(), external.type, (*jobs_)[order.writer(external.buffer)]);
    buffers().push_back(next);
  }

  /// Where ops update a tensor in place one after another, each works on the tensor's own memory.
  void chain_updates_in_place(const External& last, StateUpdates& order) {
    std::vector<std::size_t> between;
    for (std::size_t buffer = last.buffer;;) {
      const auto pairs = (*jobs_)[order.writer(buffer)].updates();
      const auto pair = std::ranges::find(pairs, buffer, &std::pair<std::size_t, std::size_t>::second);
      if (pair == pairs.end()) break;
      buffer = pair->first;
      if (buffers()[buffer].external || buffers()[buffer].bytes != last.type.bytes()) break;
      between.push_back(buffer);
    }
    for (std::size_t i = between.size(); i-- > 0;) {
      std::optional<std::size_t>& old = buffers()[last.buffer].replaces;
      // This update and the next must both work in place. If only this one does, `order` keeps an edge that it does not
      // need, which is safe.
      const std::size_t following = i == 0 ? last.buffer : between[i - 1];
      if (!order.try_in_place(*old, between[i]) || !order.try_in_place(between[i], following)) continue;
      buffers()[between[i]] = {
          .bytes = last.type.bytes(), .external = true, .replaces = std::exchange(old, between[i])};
      plan_->externals.push_back({last.kind, last.key, last.type, between[i], last.offset});
    }
  }

  /// Puts backward after forward, by an edge from each of forward's ends (jobs whose results forward does not read) to
  /// each of backward's starts (jobs that read nothing from backward).
  void separate_halves() {
    std::vector<bool> from_backward(buffers().size());
    std::vector<bool> read_in_forward(buffers().size());
    for (const Job& job : *jobs_) {
      plan_->in_backward.push_back(job.is_backward() && !job.task.spare);
      if (job.task.spare) continue;
      for (const std::size_t buffer : job.is_backward() ? job.task.writes : job.task.reads) {
        (job.is_backward() ? from_backward : read_in_forward)[buffer] = true;
      }
    }
    const auto touches = [](const std::vector<std::size_t>& used, const std::vector<bool>& marked) {
      return std::ranges::any_of(used, [&](std::size_t buffer) -> bool { return marked[buffer]; });
    };
    std::vector<std::size_t> ends;
    for (std::size_t i = 0; const Job& job : *jobs_) {
      if (!job.task.spare && !job.is_backward() && !touches(job.task.writes, read_in_forward)) ends.push_back(i);
      ++i;
    }
    // To keep the edges linear where the ends are many, one start waits for them all, and later starts wait for it.
    constexpr std::size_t many = 64;
    for (std::size_t i = 0; i < jobs_->size(); ++i) {
      Job& job = (*jobs_)[i];
      if (job.task.spare || !job.is_backward() || touches(job.task.reads, from_backward)) continue;
      const bool stands_in = ends.size() > many && follows_only_forward(job);
      job.task.after.insert(job.task.after.end(), ends.begin(), ends.end());
      if (stands_in) ends = {i};
    }
  }

  /// Whether one of backward's starts is sure to wait for no other backward job.
  [[nodiscard]] bool follows_only_forward(const Job& job) {
    return std::ranges::none_of(job.task.after, [&](std::size_t other) { return (*jobs_)[other].is_backward(); }) &&
           std::ranges::none_of(job.task.writes,
                                [&](std::size_t buffer) { return buffers()[buffer].replaces.has_value(); });
  }

  std::vector<Job>* jobs_;
  Plan* plan_;
  DType index_type_;
  bool split_ = false;
  std::vector<bool> read_by_spare_;
  std::vector<bool> read_in_backward_;
  std::vector<Job> copies_;
};

TSCHED_API std::vector<Job> order_jobs(std::vector<Job> jobs, Plan& plan, DType index_type,
                                       const LoweringOptions& options) {
  JobOrder(jobs, plan, index_type).run(options);
  return jobs;
}

}  // namespace tsched::detail
