// Two ops of a user's own: a formula that fuses, and a call to CUB. Built without nvcc, it runs on the host alone.

#include <cmath>
#include <iostream>
#include <numeric>
#include <tsched/tsched.hpp>
#include <vector>

#ifdef __CUDACC__
#include <cub/device/device_scan.cuh>
#endif

namespace ts = tsched;

struct Softplus {
  static constexpr std::string_view name = "softplus";
  ts::Scalar operator()(ts::Scalar x) const { return maximum(x, 0) + log(1 + exp(-abs(x))); }
  static ts::Values gradient(const ts::Backward& b) { return {b.grad() * sigmoid(b.input())}; }
};

struct RunningSum {
  static constexpr std::string_view name = "running sum";
  static constexpr ts::Traits traits{.warm_up = true};

  /// An element counts in its own sum and in all later ones.
  static ts::Values gradient(const ts::Backward& b) {
    return {sum(b.grad(), {}) - ts::apply(RunningSum{}, b.grad()) + b.grad()};
  }

  static void launch(const ts::HostLaunch& at) {
    const auto x = at.input<float>();
    std::inclusive_scan(x.begin(), x.end(), at.result<float>().begin());
  }

#ifdef __CUDACC__
  static std::int64_t workspace(const ts::Signature& types) {
    std::size_t bytes = 0;
    float* none = nullptr;
    if (ts::has_gpu()) cub::DeviceScan::InclusiveSum(nullptr, bytes, none, none, types.inputs[0].elements());
    return static_cast<std::int64_t>(bytes);
  }

  static void launch(const ts::CudaLaunch& at) {
    const auto x = at.input<float>();
    std::size_t bytes = workspace(at.types());
    cub::DeviceScan::InclusiveSum(at.workspace(), bytes, x.data(), at.result<float>().data(), std::ssize(x),
                                  at.stream());
  }
#endif
};

int main() try {
  constexpr int size = 1000;
  ts::Graph g;
  const auto x = g.input<float, ts::Shape<size>>("x");
  const auto sums = g.output(ts::apply(RunningSum{}, ts::apply(Softplus{}, 2 * x)));
  const auto slopes = g.output(gradient(mean(sums), x));

  std::vector<float> data(size);
  for (int i = 0; i < size; ++i) data[i] = std::sin(static_cast<float>(i));
  auto step = ts::compile(g);
  step(x = data);
  std::cout << step.report();

  const std::vector<float> our_sums = step.read(sums);
  const std::vector<float> our_slopes = step.read(slopes);
  double total = 0;
  for (int i = 0; i < size; ++i) {
    total += std::log1p(std::exp(2.0 * data[i]));
    const double slope = 2 / (1 + std::exp(-2.0 * data[i])) * (size - i) / size;
    if (!(std::abs(our_sums[i] - total) < 1e-4 * total && std::abs(our_slopes[i] - slope) < 1e-3)) {
      throw std::runtime_error("element " + std::to_string(i) + " is wrong");
    }
  }
  std::cout << "the sums and their gradient are right\n";
} catch (const std::exception& error) {
  std::cerr << "custom-op: " << error.what() << '\n';
  return 1;
}
