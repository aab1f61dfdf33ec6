// With b.cpp, one program that includes the header from two files.

#include <cstdio>
#include <tsched/tsched.hpp>

static_assert(TSCHED_HAS_CUDA == 1, "the bare nvcc command must give the CUDA backend");

namespace ts = tsched;

float loss_after_training(ts::Graph& graph, const ts::Tensor<float, ts::Shape<>>& loss);

inline constexpr ts::Symbol<"batch"> batch;

int main() {
  ts::Graph graph;
  const auto images = sin(ts::iota<float, ts::Shape<batch, 6, 6, 2>>(graph) + ts::iota<float, ts::Shape<2>>(graph));
  const auto labels = ts::iota<std::int32_t, ts::Shape<batch>>(graph);
  const auto h = relu(ts::nn::batch_norm("bn", ts::nn::conv2d<8, 3>("conv", images)));
  const auto logits = ts::nn::linear<2>("fc", ts::mean<1, 2>(ts::max_pool2d<2>(h)));

  const float loss = loss_after_training(graph, cross_entropy(logits, labels));
  std::printf("loss %g on the %s\n", loss, ts::has_gpu() ? "GPU" : "host");
  return loss < 0.1F ? 0 : 1;
}
