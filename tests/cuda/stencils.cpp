#include "support/depthwise_cases.hpp"
#include "support/kernels.hpp"

#if TSCHED_HAS_CUDA

namespace stencil_tests {

using namespace testing;
using namespace testing::kernels;

std::vector<Kernel> stencils_of(const DepthwiseCase& each) {
  ts::Graph g;
  each.add_to(g);
  std::vector<Kernel> kernels = kernels_of(g);
  std::erase_if(kernels, [](const Kernel& kernel) { return kernel.op || !kernel.regions[0].stencil; });
  return kernels;
}

TEST_CASE("a stencil's kernels compile, also for a card without asynchronous copies") {
  const std::vector<Kernel> kernels = stencils_of({{2, 3, 3, 8}, 3, {.stride = 2}});
  REQUIRE(kernels.size() == 2);
  for (const cuda::Target target : {cuda::Target{75, 40}, {90, 132}}) {
    const cuda::Generated way =
        cuda::generate(kernels[target.architecture == 90 ? 1 : 0], target, ts::Effort::normal, 1).at(0);
    check_compiles(way.source, target.architecture, way.method);
  }
}

TEST_ON_GPU("every tiling of a stencil gives the host's result") {
  for (const DepthwiseCase& each : depthwise_cases()) {
    // The pivot of 16-bit moments is an operand, so here it is random and costs a variance some digits.
    const bool has_pivot = each.around == DepthwiseCase::Around::norms && each.dtype != DType::f32;
    check_every_tiling(stencils_of(each), has_pivot ? 5e-3 : 2e-4);
  }
}

}  // namespace stencil_tests

#endif
