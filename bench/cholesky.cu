// tsched-cholesky: the example's factorization, on a large matrix.

#include "cholesky_trial.cuh"
#include "support/cholesky.hpp"

namespace ts = tsched;

constexpr const char* usage = "usage: tsched-cholesky [--order 16384] [--tile 1024] [--streams 16] [--no-priorities]";

int main(int argc, char** argv) try {
  const ts::bench::CommandLine line(argc, argv, usage, {"--order", "--tile", "--streams"}, {"--no-priorities"});
  if (line.wants_help() || line.has_operand()) return std::puts(usage), line.wants_help() ? 0 : 1;
  const ts::bench::CholeskyTrial trial(line);
  const example::Tiling tiling{trial.tile, line.number<int>("--streams", 1).value_or(16), !line.has("--no-priorities")};

  ts::Graph g;
  const auto a = g.input("a", {ts::DType::f64, {trial.order, trial.order}});
  g.output(example::add_cholesky(a, tiling, example::CudaCalls(trial.order, trial.tile)));
  ts::Program factor = ts::compile(g, {.streams = tiling.streams});
  const std::string name =
      "tsched, " + std::to_string(factor.report().streams) + " streams" + (tiling.looks_ahead ? "" : ", no priorities");
  trial.time(name, [&] { factor(a = ts::borrowed(trial.matrix.get(), trial.elements)); });
  for (const ts::Report::Fallback& fallback : factor.report().fallbacks)
    std::printf("fallback: %s: %s\n", fallback.subject.c_str(), fallback.reason.c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "tsched-cholesky: %s\n", error.what());
  return 1;
}
