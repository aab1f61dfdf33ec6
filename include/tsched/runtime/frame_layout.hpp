#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tsched/runtime/function.hpp"
#include "tsched/runtime/planned.hpp"
#include "tsched/runtime/split_arena.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

/// Where each argument of a plan's steps lies in the frame of a call.
class FrameLayout {
 public:
  /// One for each port and then the two blocks. It is null where the half uses none.
  using Addresses = std::vector<std::byte*>;

  FrameLayout(const Graph& graph, const Planned& planned, const StateStore& store)
      : plan_(&planned.plan),
        arena_(split_arena(*plan_, planned.report.memory_budget.value_or(INT64_MAX) - planned.report.state_bytes -
                                       planned.report.io_bytes)),
        port_of_(plan_->tasks.buffers.size()),
        constants_(plan_->tasks.buffers.size()),
        alignment_(store.device == Device::host ? 1 : buffer_alignment) {
    list_ports(data_of(graph), planned.report.sizes, store);
    note_uses(Half::forward);
    note_uses(Half::backward);
  }

  [[nodiscard]] const std::vector<Function::Port>& ports() const { return ports_; }
  [[nodiscard]] const SplitArena& arena() const { return arena_; }
  [[nodiscard]] std::int64_t alignment() const { return alignment_; }

  [[nodiscard]] Addresses addresses(const Function::Frame& frame, Half half) const {
    if (frame.tensors.size() != ports_.size())
      fail("the function has ", ports_.size(), " ports, but was given ", frame.tensors.size(), " addresses");
    Addresses found(ports_.size() + 2);
    for (std::size_t i = 0; i < found.size(); ++i) {
      void* given = i < ports_.size() ? frame.tensors[i] : i == ports_.size() ? frame.saved : frame.scratch;
      if (bytes_at(i, half) > 0) found[i] = static_cast<std::byte*>(given);
    }
    return found;
  }

  /// Refuses addresses that are missing, misaligned or not on the device, and written memory that overlaps any other.
  void check(const Addresses& addresses, Half half, const Queue& queue) const {
    std::vector<std::pair<std::uintptr_t, std::size_t>> starts;
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      if (bytes_at(i, half) == 0) continue;
      const auto start = reinterpret_cast<std::uintptr_t>(addresses[i]);
      const std::int64_t multiple =
          std::max<std::int64_t>(alignment_, bytes_of(i < ports_.size() ? ports_[i].type.dtype : DType::f64));
      if (start == 0) fail(title(i), " is missing");
      if (start % multiple != 0) fail(title(i), " is not aligned to ", multiple, " bytes");
      if (!queue.holds(addresses[i])) fail(title(i), " is in host memory");
      starts.emplace_back(start, i);
    }
    std::ranges::sort(starts);
    // As (end, place): what reaches furthest so far, of all and of those that are written.
    std::pair<std::uintptr_t, std::size_t> any;
    std::pair<std::uintptr_t, std::size_t> written;
    for (const auto& [start, i] : starts) {
      const bool is_written = i >= ports_.size() || ports_[i].is_written;
      if (const auto& [end, other] = is_written ? any : written; start < end)
        fail(title(other), " and ", title(i), " overlap, and the function writes one of them");
      const std::pair<std::uintptr_t, std::size_t> reach(start + bytes_at(i, half), i);
      any = std::max(any, reach);
      if (is_written) written = reach;
    }
  }

  /// For every step of the plan. Those of the other half have none.
  [[nodiscard]] std::vector<Arguments> arguments(const Addresses& addresses, Half half) const {
    const auto in_arena = [&](std::int64_t offset, std::int64_t bytes) {
      const ArenaRange wanted = ArenaRange::of(offset, bytes);
      const std::optional<std::int64_t> saved = arena_.saved.find(wanted);
      return saved ? addresses[ports_.size()] + *saved : addresses.back() + scratch(half).find(wanted).value();
    };
    std::vector<Arguments> steps(plan_->schedule.steps.size());
    for (auto [index, end] = steps_in(*plan_, half); index < end; ++index) {
      const algo::Step& step = plan_->schedule.steps[index];
      const algo::Task& task = plan_->tasks.tasks[step.task];
      Arguments& bound = steps[index];
      const auto bind = [&](const std::vector<std::size_t>& buffers, const std::vector<std::int64_t>& offsets) {
        for (std::size_t i = 0; i < buffers.size(); ++i) {
          const algo::Buffer& buffer = plan_->tasks.buffers[buffers[i]];
          const std::optional<std::size_t> port = port_of_[buffers[i]];
          bound.buffers.push_back(port              ? addresses[*port]
                                  : buffer.external ? constants_[buffers[i]]
                                                    : in_arena(offsets[i], buffer.bytes));
        }
      };
      bind(task.reads, step.reads);
      bind(task.writes, step.writes);
      if (task.workspace > 0) bound.workspace = in_arena(step.workspace, task.workspace);
    }
    return steps;
  }

 private:
  [[nodiscard]] const Excerpt& scratch(Half half) const {
    return half == Half::forward ? arena_.forward : arena_.backward;
  }

  /// How much of the memory at a place in `Addresses` the half uses.
  [[nodiscard]] std::int64_t bytes_at(std::size_t i, Half half) const {
    if (i >= ports_.size()) return (i == ports_.size() ? arena_.saved : scratch(half)).bytes();
    return (half == Half::forward ? ports_[i].in_forward : ports_[i].in_backward) ? port_bytes_[i] : 0;
  }

  [[nodiscard]] std::string title(std::size_t i) const {
    if (i >= ports_.size()) return i == ports_.size() ? "the saved block" : "the scratch block";
    return ports_[i].name.starts_with('#') ? cat("the output at port ", i) : cat("input '", ports_[i].name, "'");
  }

  void list_ports(const GraphData& data, const std::vector<Size>& sizes, const StateStore& store) {
    std::map<std::string, std::size_t> named;
    const auto add = [&](const std::string& name, TensorType type) {
      for (Extent& extent : type.shape) extent = extent.value(sizes);
      named[name] = ports_.size();
      port_bytes_.push_back(type.bytes());
      ports_.push_back({name, std::move(type)});
    };
    for (const Node& node : data.nodes) {
      if (const auto* read = node.op.as<ReadInput>()) add(read->key, data.type(node.results[0]));
      if (const auto* write = node.op.as<WriteOutput>()) add(write->key, data.type(node.inputs[0]));
    }
    for (const External& external : plan_->externals) {
      if (external.kind == External::Kind::state) {
        constants_[external.buffer] = store.at(external.key).address + external.offset;
      } else if (external.kind == External::Kind::input || external.kind == External::Kind::output) {
        port_of_[external.buffer] = named.at(external.key);
      } else {
        fail("a function holds no memory, but ", plan_->contents.at(external.buffer).origin, " asks to keep a tensor");
      }
    }
  }

  void note_uses(Half half) {
    for (auto [index, end] = steps_in(*plan_, half); index < end; ++index) {
      const algo::Task& task = plan_->tasks.tasks[plan_->schedule.steps[index].task];
      for (const bool writes : {false, true}) {
        for (const std::size_t buffer : writes ? changed_by(task) : task.reads) {
          if (!port_of_[buffer]) continue;
          Function::Port& port = ports_[*port_of_[buffer]];
          (half == Half::forward ? port.in_forward : port.in_backward) = true;
          port.is_written |= writes;
        }
      }
    }
  }

  const Plan* plan_;
  SplitArena arena_;
  std::vector<Function::Port> ports_;
  std::vector<std::int64_t> port_bytes_;
  /// By buffer. Constants and faults' flags lie in the state.
  std::vector<std::optional<std::size_t>> port_of_;
  std::vector<std::byte*> constants_;
  std::int64_t alignment_;
};

}  // namespace tsched::detail
