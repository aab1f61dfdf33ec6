// tsched-product: our generated product against cuBLASLt's, with no epilogue, on the workloads' shapes.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <iostream>
#include <string>
#include <tsched/tsched.hpp>
#include <vector>

namespace {

namespace ts = tsched;

/// A linear layer or a 1x1 convolution, and how many of them a network has.
struct Layer {
  std::int64_t rows;
  std::int64_t inputs;
  std::int64_t outputs;
  int count;
};

std::vector<Layer> resnet50(std::int64_t batch) {
  std::vector<Layer> layers;
  std::int64_t pixels = batch * 56 * 56;
  std::int64_t inputs = 64;
  for (std::int64_t width = 64; const int blocks : {3, 4, 6, 3}) {
    layers.push_back({pixels, inputs, width, 1});
    pixels /= width > 64 ? 4 : 1;
    layers.push_back({pixels, inputs, 4 * width, 1});
    layers.push_back({pixels, width, 4 * width, blocks});
    layers.push_back({pixels, 4 * width, width, blocks - 1});
    inputs = 4 * width;
    width *= 2;
  }
  return layers;
}

std::vector<Layer> gpt2() {
  return {
      {8192, 768, 2304, 12}, {8192, 768, 768, 12}, {8192, 768, 3072, 12}, {8192, 3072, 768, 12}, {8192, 768, 50304, 1}};
}

/// Forward, the data gradient and the weight gradient of each layer in turn.
ts::Graph products_of(const std::vector<Layer>& layers) {
  ts::Graph g;
  int count = 0;
  const auto matrix = [&](std::int64_t rows, std::int64_t columns) {
    return g.input("x" + std::to_string(count++), {ts::DType::bf16, {rows, columns}});
  };
  for (const auto& [rows, inputs, outputs, repeats] : layers) {
    const ts::Value x = matrix(rows, inputs);
    const ts::Value weight = matrix(outputs, inputs);
    const ts::Value grad = matrix(rows, outputs);
    g.output(matmul(x, transpose(weight, {1, 0})));
    g.output(matmul(grad, weight));
    g.output(matmul(transpose(grad, {1, 0}), x));
  }
  return g;
}

/// Each product's time, as autotuning measured it.
std::vector<double> microseconds(const ts::Graph& g, const std::string& without) {
  const ts::Program program = ts::compile(g, {.effort = ts::Effort::high,
                                              .device = ts::Device::cuda,
                                              .library_fusions = ts::LibraryFusions().remove(without)});
  std::vector<double> times;
  for (const ts::algo::Task& task : program.tasks().tasks) times.push_back(task.cost);
  return times;
}

void compare(const char* name, const std::vector<Layer>& layers) {
  const ts::Graph g = products_of(layers);
  const std::vector<double> library = microseconds(g, "generated product");
  const std::vector<double> own = microseconds(g, "separate product");
  for (std::size_t form = 0; const char* title : {"forward", "data gradient", "weight gradient"}) {
    double theirs = 0;
    double ours = 0;
    double worst = 0;
    for (std::size_t i = form++; const Layer& layer : layers) {
      theirs += layer.count * library[i];
      ours += layer.count * own[i];
      worst = std::max(worst, own[i] / library[i]);
      i += 3;
    }
    std::printf("| %s | %s | %.0f | %.0f | %.2f | %.2f |\n", name, title, theirs, ours, ours / theirs, worst);
  }
  std::fflush(stdout);
}

}  // namespace

int main() try {
  std::puts("| Workload | Product | cuBLASLt, us | Ours, us | Ratio | Worst shape |");
  compare("gpt2-b8", gpt2());
  compare("resnet50-b32", resnet50(32));
  compare("resnet50-b256", resnet50(256));
} catch (const std::exception& error) {
  std::cerr << "tsched-product: " << error.what() << '\n';
  return 1;
}
