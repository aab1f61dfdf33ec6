#pragma once

// Lambdas as tasks, for pipelines that need no gradients. To the graph, a task that changes a slice makes a new value
// of the whole tensor. Lowering gives such values one buffer, and orders the tasks by their slices.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/graph/graph.hpp"
#include "tsched/ops/api/custom/task.hpp"

namespace tsched::detail {

/// A tensor with no contents. To all but a task that writes it, it is zeros.
struct Empty {
  static constexpr std::string_view name = "empty";
  static Scalar element(const Cursor& at) { return at.constant(0, at.result().dtype); }
};

/// Memory for an empty tensor that tasks write slice by slice. Having a field, it is never merged with another.
struct Allocate {
  static constexpr std::string_view name = "empty";
  Traits traits{.microseconds = 1e-3, .share = 0};
  static void launch(const HostLaunch& /*at*/) {}
  static void launch(const CudaLaunch& /*at*/) {}
};

/// Where a task finds one of its tensors, among the inputs and results of its node.
struct TaskOperand {
  Use use = Use::read;
  DType dtype = DType::f32;
  bool is_strided = false;
  /// It has none if the task makes it from nothing.
  std::optional<std::size_t> input{};
  /// It has none if the task changes nothing in that input.
  std::optional<std::size_t> result{};
  /// Where it lies in these, once the task is placed.
  Layout layout{};
};

/// As written, a task's inputs are the tensors that it changes and then its operands, which may be views of them. Its
/// results are the tensors that it makes and then those that it changes. `place_slices` takes the views out.
struct TaskData {
  std::string name;
  std::shared_ptr<const Lambdas> lambdas;
  /// As written, the positions other than `updates` are the user's.
  Traits traits{};
  /// What it reads and updates, and then what it writes.
  std::vector<TaskOperand> operands{};
  bool is_placed = false;

  /// The bytes that it reads and writes, once it is placed.
  [[nodiscard]] std::int64_t traffic() const {
    std::int64_t bytes = 0;
    for (const TaskOperand& operand : operands) {
      const bool is_updated = operand.input && operand.use != Use::read;
      bytes += product(operand.layout.sizes) * bytes_of(operand.dtype) * (is_updated ? 2 : 1);
    }
    return bytes;
  }

  /// Calls a lambda with the operands as the user numbers them.
  TSCHED_API void show(const Launch& at, const std::function<void(const Launch&, std::span<const Layout>)>& call) const;
};

template <bool OnCuda, bool OnHost>
struct LambdaTask : TaskData {
  void launch(const CudaLaunch& at) const
    requires OnCuda
  {
    show(at, [&](const Launch& own, std::span<const Layout> layouts) {
      lambdas->on_cuda(Internal::make<CudaLaunch>(own, at.stream(), at.warming_up()), layouts);
    });
  }
  void launch(const HostLaunch& at) const
    requires OnHost
  {
    show(at, [&](const Launch& own, std::span<const Layout> layouts) {
      lambdas->on_host(Internal::make<HostLaunch>(own), layouts);
    });
  }
};

[[nodiscard]] inline Op task_op(TaskData task) {
  if (!task.lambdas->on_host) return LambdaTask<true, false>{std::move(task)};
  if (!task.lambdas->on_cuda) return LambdaTask<false, true>{std::move(task)};
  return LambdaTask<true, true>{std::move(task)};
}

/// Null unless the op is a task.
[[nodiscard]] inline const TaskData* task_in(const Op& op) {
  if (!op.runs_on_host()) return op.as<LambdaTask<true, false>>();
  if (!op.runs_on_cuda()) return op.as<LambdaTask<false, true>>();
  return op.as<LambdaTask<true, true>>();
}

}  // namespace tsched::detail
