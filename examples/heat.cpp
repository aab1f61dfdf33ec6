// The steady temperature of an evenly heated square plate with cold edges, by Jacobi's method in f64. The whole solve,
// with its convergence test, is one launch.
//
//   heat                     solves a small grid, and checks the answer
//   heat --bandwidth [SIDE]  times a large grid on a GPU, beside a plain copy

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <string>
#include <tsched/tsched.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace ts = tsched;

/// The heat that one cell of a unit plate gets.
double source_of(std::int64_t side) { return 1 / std::pow(static_cast<double>(side + 1), 2); }

/// Solves -laplacian(u) = 1 on a grid of side by side points. It gives the grid, and the number of iterations.
auto solve(ts::Graph& g, std::int64_t side, double tolerance, int most_iterations) {
  const double source = source_of(side);
  const auto goes_on = [&](auto state) {
    const auto [u, change, count] = state;
    return (change > tolerance * source) & (count < most_iterations);
  };
  const auto relax = [&](auto state) {
    const auto [u, change, count] = state;
    const ts::Value framed = pad(pad(u, 0, 1, 1), 1, 1, 1);
    const auto moved = [&](int down, int right) {
      return slice(slice(framed, 0, 1 + down, 1 + down + side), 1, 1 + right, 1 + right + side);
    };
    const ts::Value next = (moved(-1, 0) + moved(1, 0) + moved(0, -1) + moved(0, 1) + source) * 0.25;
    return std::tuple{next, max(abs(next - u), {}), count + 1};
  };
  const std::tuple start{zeros(g, {ts::DType::f64, {side, side}}), full(g, {ts::DType::f64}, HUGE_VAL),
                         zeros(g, {ts::DType::i32})};
  const auto [u, change, count] = ts::while_loop(start, goes_on, relax);
  return std::pair{u, count};
}

void check_small_grid() {
  constexpr int side = 15;
  constexpr double tolerance = 1e-10;
  ts::Graph g;
  const auto [grid, count] = solve(g, side, tolerance, 100'000);
  const auto outputs = std::pair{g.output(grid), g.output(count)};
  ts::Program program = ts::compile(g);
  program();

  const std::vector<double> u = program.read(outputs.first).values<double>();
  const auto at = [&](int i, int j) { return std::min(i, j) < 0 || std::max(i, j) >= side ? 0 : u[i * side + j]; };
  double residual = 0;
  for (int i = 0; i < side; ++i) {
    for (int j = 0; j < side; ++j) {
      const double outflow = 4 * at(i, j) - at(i - 1, j) - at(i + 1, j) - at(i, j - 1) - at(i, j + 1);
      residual = std::max(residual, std::abs(outflow / source_of(side) - 1));
    }
  }
  constexpr double exact_centre = 0.0736713533;  // of the continuous plate, from its Fourier series
  const double centre = at(side / 2, side / 2);
  std::cout << program.read(outputs.second).values<int>()[0] << " iterations; the residual is " << residual
            << ", and the centre is at " << centre << " (" << exact_centre << " on a fine grid)\n";
  if (!(residual < 5 * tolerance && std::abs(centre - exact_centre) < source_of(side) / 10))
    throw std::runtime_error("that is wrong");
}

#if TSCHED_HAS_CUDA
/// The least of three runs, after one to warm up.
double seconds_of(const auto& action) {
  double least = HUGE_VAL;
  for (int run = 0; run < 4; ++run) {
    const auto start = std::chrono::steady_clock::now();
    action();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (run > 0) least = std::min(least, taken.count());
  }
  return least;
}

double copy_seconds(std::size_t bytes) {
  constexpr int copies = 20;
  const auto check = [](cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  };
  void* both = nullptr;
  check(cudaMalloc(&both, 2 * bytes));
  check(cudaMemset(both, 1, 2 * bytes));
  const double seconds = seconds_of([&] {
    for (int i = 0; i < copies; ++i)
      check(cudaMemcpyAsync(static_cast<char*>(both) + bytes, both, bytes, cudaMemcpyDeviceToDevice));
    check(cudaDeviceSynchronize());
  });
  check(cudaFree(both));
  return seconds / copies;
}

void time_large_grid(std::int64_t side) {
  constexpr int iterations = 250;
  if (side < 1024) throw std::runtime_error("the side must be at least 1024");
  ts::Graph g;
  const auto [grid, count] = solve(g, side, 0, iterations);
  const auto peak = g.output(max(grid, {}));
  ts::Program program = ts::compile(g, {.device = ts::Device::cuda});
  const double step = seconds_of([&] {
                        program();
                        program.wait();
                      }) /
                      iterations;
  // The cold has not reached the middle yet, so that has kept all its heat.
  const double kept = program.read(peak).values<double>()[0] / (iterations * source_of(side) / 4);
  if (!(std::abs(kept - 1) < 1e-10)) throw std::runtime_error("the middle of the plate is wrong");

  const std::size_t bytes = side * side * sizeof(double);
  const double copy = copy_seconds(bytes);
  std::cout << side << " x " << side << " in f64: " << 1e6 * step << " us an iteration, "
            << 2e-9 * static_cast<double>(bytes) / step << " GB/s, " << 100 * copy / step << "% of copy bandwidth\n";
}
#else
void time_large_grid(std::int64_t /*side*/) { throw std::runtime_error("--bandwidth needs the CUDA backend"); }
#endif

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.empty()) {
    check_small_grid();
  } else if (arguments[0] == "--bandwidth" && arguments.size() <= 2) {
    time_large_grid(arguments.size() == 2 ? std::stoll(arguments[1]) : 16'384);
  } else {
    throw std::runtime_error("usage: heat [--bandwidth [SIDE]]");
  }
} catch (const std::exception& error) {
  std::cerr << "heat: " << error.what() << '\n';
  return 1;
}
