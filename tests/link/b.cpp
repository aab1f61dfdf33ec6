#include <tsched/tsched.hpp>

static_assert(TSCHED_HAS_CUDA == 1, "the bare nvcc command must give the CUDA backend");

namespace ts = tsched;

float loss_after_training(ts::Graph& graph, const ts::Tensor<float, ts::Shape<>>& loss) {
  const auto output = graph.output(loss);
  ts::minimize(loss, ts::Sgd{.rate = 0.1, .momentum = 0.9});
  ts::Program step = ts::compile(graph, {.sizes = {{"batch", 2}}});
  for (int i = 0; i < 30; ++i) step();
  return step.read(output);
}
