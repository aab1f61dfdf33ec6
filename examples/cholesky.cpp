// A tiled Cholesky factorization in f64. Its tasks call cuBLAS and cuSOLVER, or plain loops on the host, on slices of
// one matrix. support/cholesky.hpp has the algorithm.

#include "support/cholesky.hpp"

#include <algorithm>
#include <cmath>
#include <concepts>
#include <iostream>
#include <stdexcept>
#include <tsched/tsched.hpp>
#include <vector>

namespace ts = tsched;

constexpr int order = 200;
constexpr example::Tiling tiling{.size = 48};

/// Positive definite, since it is a kernel matrix plus the identity.
double element(int i, int j) { return 1.0 / (1 + std::abs(i - j)) + (i == j ? 1 : 0); }

template <std::copy_constructible Calls>
void factor_and_check(const Calls& calls, ts::Device device) {
  ts::Graph g;
  const auto a = g.input<double, ts::Shape<order, order>>("a");
  const auto info = g.output(example::add_cholesky(a, tiling, calls));
  ts::Program factor = ts::compile(g, {.streams = tiling.streams, .device = device});

  std::vector<double> u(order * order);
  for (int i = 0; i < order * order; ++i) u[i] = element(i / order, i % order);
  factor(a = u);
  for (const std::int32_t status : factor.read(info).template values<std::int32_t>()) {
    if (status != 0) throw std::runtime_error("the matrix is not positive definite");
  }

  double worst = 0;
  for (int i = 0; i < order; ++i) {
    for (int j = i; j < order; ++j) {
      double error = -element(i, j);
      for (int k = 0; k <= i; ++k) error += u[k * order + i] * u[k * order + j];
      if (!(std::abs(error) < 1e-12)) throw std::runtime_error("the factor is wrong");
      worst = std::max(worst, std::abs(error));
    }
  }
  std::cout << factor.report() << "the factor's product is within " << worst << " of the matrix\n";
}

int main() try {
#ifdef HAS_CUDA_CALLS
  if (ts::has_gpu()) {
    factor_and_check(example::CudaCalls(order, tiling.size), ts::Device::cuda);
    return 0;
  }
#endif
  factor_and_check(example::HostCalls{}, ts::Device::host);
} catch (const std::exception& error) {
  std::cerr << "cholesky: " << error.what() << '\n';
  return 1;
}
