#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "tsched/algo/task_graph.hpp"
#include "tsched/core/queue.hpp"
#include "tsched/graph/control.hpp"
#include "tsched/graph/node.hpp"
#include "tsched/plan/region.hpp"

namespace tsched::detail {

struct Plan;

/// A tensor that a library kernel reads or writes.
struct KernelOperand {
  std::size_t argument = 0;
  DType dtype = DType::f32;
  Layout layout{};
};

[[nodiscard]] inline bool is_same_op(const Origin& a, const Origin& b) {
  return a.op == b.op && a.unsaved == b.unsaved && a.site.line() == b.site.line() &&
         std::string_view(a.site.file_name()) == b.site.file_name();
}

/// What a kernel stands for in the user's program. Only the report reads it: see `Report::Step`.
struct Provenance {
  std::vector<Origin> ops{};
  std::string parameter{};
  std::int64_t fused_bytes = 0;

  void add(const Origin& op) {
    if (std::ranges::none_of(ops, [&](const Origin& other) { return is_same_op(op, other); })) ops.push_back(op);
  }
};

/// What one task runs: fused regions that do not depend on each other, one op that a backend has a kernel for, or
/// a product and then a region that reads it. Its arguments are the task's reads and then its writes.
struct Kernel {
  Origin origin{};
  std::vector<Region> regions{};
  std::optional<Op> op{};
  /// The op's inputs and then its results.
  std::vector<KernelOperand> operands{};
  std::size_t input_count = 0;
  std::vector<std::int64_t> argument_bytes{};
  /// The least memory traffic and arithmetic that it takes.
  std::int64_t traffic = 0;
  double flops = 0;
  /// The `Origin::account` of each node that it computes. They share its measured time.
  std::vector<int> accounts{};
  /// For a loop or a branch, the plan of each body. Their arenas lie in its workspace.
  std::vector<std::shared_ptr<Plan>> bodies{};
  /// Why a step of a body cannot be captured.
  std::string inner_obstacle{};
  /// Its place among all kernels of the program, nested ones included, which is how a backend knows it.
  std::size_t number = 0;
  /// For messages: the tensor that a fused kernel's origin reduces or gives.
  std::string subject{};
  Provenance provenance{};

  [[nodiscard]] Signature signature() const {
    Signature types;
    for (const KernelOperand& operand : operands) {
      (types.inputs.size() < input_count ? types.inputs : types.results)
          .push_back({operand.dtype, dims_of(operand.layout.sizes)});
    }
    return types;
  }

  /// A product that only its own region reads need not be stored. Its `argument` is then the one after the last, which
  /// stands for the start of the workspace.
  [[nodiscard]] bool keeps_product() const { return operands.back().argument < argument_bytes.size(); }

  /// What such a product takes there, if it is computed before its region.
  [[nodiscard]] std::int64_t scratch_bytes() const {
    return keeps_product()
               ? 0
               : round_up(product(operands.back().layout.sizes) * bytes_of(operands.back().dtype), buffer_alignment);
  }

  /// Whether it is an op with a `launch` of its own, such as a user's.
  [[nodiscard]] bool is_users() const { return op && op->has_launch(); }

  [[nodiscard]] unsigned priority() const { return op ? op->traits().priority : 0; }

  /// Why it cannot be part of a CUDA graph, or nothing.
  [[nodiscard]] std::string_view obstacle() const {
    if (!is_users()) return inner_obstacle;
    if (!op->runs_on_cuda())
      return input_count > 0 ? "it runs on the host, and reads its inputs back" : "it runs on the host";
    return op->traits().capturable ? "" : "it declares that it cannot be captured";
  }

  [[nodiscard]] std::string describe() const {
    std::vector<std::string> shapes;
    for (const KernelOperand& operand : operands)
      shapes.push_back(cat(operand.dtype, "[", join(operand.layout.sizes), "]"));
    if (!op && !regions.empty()) shapes.push_back(!subject.empty() ? subject : cat(regions[0].elements(), " elements"));
    return cat(op ? op->name() : "fused kernel", " (", join(shapes), regions.size() > 1 ? ", ..." : "",
               op && !regions.empty() ? ") with an epilogue for " : ") for ", origin);
  }
};

/// Two ways to do the same work.
struct Alternatives {
  std::vector<Kernel> apart{};
  std::vector<Kernel> together{};
};

/// The buffers that a task writes, or updates a slice of.
[[nodiscard]] inline std::vector<std::size_t> changed_by(const algo::Task& task) {
  std::vector<std::size_t> buffers = task.writes;
  for (const algo::SliceUse& use : task.slices) {
    if (use.updates && std::ranges::count(buffers, task.reads[use.read]) == 0) buffers.push_back(task.reads[use.read]);
  }
  return buffers;
}

/// A buffer outside the arena.
struct External {
  /// An op has asked that the bytes of a `kept` buffer never be reused, and that a `host` one lie in host memory.
  /// A `copy` of weights lasts from run to run.
  enum class Kind : std::uint8_t { input, output, state, kept, host, copy };
  Kind kind = Kind::input;
  std::string key{};
  TensorType type{};
  std::size_t buffer = 0;
  /// Where a piece of a state begins, or a copy among the others, in bytes.
  std::int64_t offset = 0;
  /// In a body's plan, which of its inputs or outputs this is.
  std::size_t position = 0;
  /// An input with a second buffer, which takes the next value from the host while the last run goes on.
  bool is_staged = false;
};

/// What a buffer holds.
struct Content {
  Origin origin{};
  TensorType type{};
};

/// All that a backend needs to run a graph, as plain data. Kernel i belongs to task i.
struct Plan {
  algo::TaskGraph tasks{};
  std::vector<Kernel> kernels{};
  std::vector<External> externals{};
  /// By buffer, for the report.
  std::map<std::size_t, Content> contents{};
  /// For a split step, whether each task belongs to backward.
  std::vector<bool> in_backward{};
  /// For a loop's body: the outputs that only record a carry's value at each step, each with that carry's position. The
  /// loop fills them, and the body does not.
  std::map<std::size_t, std::size_t> histories{};
  algo::Schedule schedule{};

  /// Where to look first when memory runs out.
  [[nodiscard]] std::string describe_largest_step() const {
    const auto bytes = [](const Kernel& kernel) {
      return std::accumulate(kernel.argument_bytes.begin(), kernel.argument_bytes.end(), 0.0);
    };
    return kernels.empty() ? "it has no steps"
                           : "its largest step is " + std::ranges::max_element(kernels, {}, bytes)->describe();
  }
};

}  // namespace tsched::detail
