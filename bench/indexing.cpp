// tsched-indexing: the time of sorts, scans and scatters, each as a program of its own. indexing_peer.py times
// PyTorch's.

#include <cstdint>
#include <exception>
#include <functional>
#include <iostream>
#include <string>
#include <tsched/tsched.hpp>

#include "time_step.hpp"

namespace {

namespace ts = tsched;
using ts::Value;

Value reals(ts::Graph& g, const ts::Dims& shape, const std::string& name = "x") {
  return g.variable(name, {ts::DType::f32, shape}, {ts::nn::normal(0, 1)});
}

Value indices(ts::Graph& g, const ts::Dims& shape, std::uint64_t below) {
  const ts::Initializer uniform([below](std::uint64_t bits) { return static_cast<double>(bits % below); });
  return g.variable("indices", {ts::DType::i64, shape}, {uniform});
}

void measure(const std::string& name, const std::function<void(ts::Graph&)>& build) {
  ts::Graph g;
  build(g);
  ts::Program program = ts::compile(g);
  std::cout << name << '\t' << 1000 * ts::bench::time_step(program) << " us\n" << std::flush;
}

}  // namespace

int main() try {
  constexpr std::int64_t words = 50257;
  constexpr std::int64_t many = 1 << 22;
  for (const std::int64_t rows : {1, 64}) {
    const std::string shape = " of " + std::to_string(rows) + " x 50257";
    measure("top 50" + shape, [&](ts::Graph& g) { g.output(topk(reals(g, {rows, words}), 50, 1).values); });
    measure("sort" + shape, [&](ts::Graph& g) { g.output(sort(reals(g, {rows, words}), 1).values); });
    measure("cumsum" + shape, [&](ts::Graph& g) { g.output(cumsum(reals(g, {rows, words}), 1)); });
  }
  measure("sort of 2^22", [&](ts::Graph& g) { g.output(sort(reals(g, {many}), 0).values); });
  for (const std::int64_t bins : {16, 1 << 20}) {
    measure("scatter_add of 2^22 into " + std::to_string(bins), [&](ts::Graph& g) {
      g.output(scatter_add(reals(g, {bins}), 0, indices(g, {many}, bins), reals(g, {many}, "values")));
    });
  }
  measure("one row into a cache of 64 MiB", [](ts::Graph& g) {
    const Value cache = g.variable("cache", {ts::DType::f32, {16384, 1024}});
    assign(cache, dynamic_update_slice(cache, 0, indices(g, {}, 16384), reals(g, {1, 1024})));
  });
} catch (const std::exception& error) {
  std::cerr << "tsched-indexing: " << error.what() << '\n';
  return 1;
}
