#pragma once

// Lambdas as tasks, for pipelines that need no gradients.

#include <string_view>

#include "tsched/graph/graph.hpp"
#include "tsched/ops/api/custom/apply.hpp"
#include "tsched/ops/api/custom/task.hpp"

namespace tsched::detail {

/// A tensor with no contents. To all but a task that writes it, it is zeros.
struct Empty {
  static constexpr std::string_view name = "empty";
  static Scalar element(const Cursor& at) { return at.constant(0, at.result().dtype); }
};

[[nodiscard]] inline bool has_contents(Value x) {
  GraphData& data = data_of(x.graph());
  return data.producer(data.base_of(data.latest(x.id()).id())).op.as<Empty>() == nullptr;
}

template <bool OnCuda, bool OnHost>
struct LambdaTask : Lambdas {
  [[nodiscard]] Types results(const Types& /*inputs*/) const { return filled; }
  void launch(const CudaLaunch& at) const
    requires OnCuda
  {
    operands.show(at,
                  [&](const Launch& own) { on_cuda(Internal::make<CudaLaunch>(own, at.stream(), at.warming_up())); });
  }
  void launch(const HostLaunch& at) const
    requires OnHost
  {
    operands.show(at, [&](const Launch& own) { on_host(Internal::make<HostLaunch>(own)); });
  }
};

}  // namespace tsched::detail
