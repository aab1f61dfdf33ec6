// tsched-growth: how the least budget and the time to compile grow with a graph.

#include <cstdint>
#include <cstdio>
#include <ctime>
#include <functional>
#include <iostream>
#include <string>
#include <string_view>
#include <tsched/tsched.hpp>

#include "command_line.hpp"
#include "growing_graphs.hpp"

namespace {

namespace ts = tsched;
namespace graphs = tsched::bench::growing;

constexpr std::string_view usage = R"(usage: tsched-growth [memory|time] [--largest N]
Prints the least budget of densely connected layers, and the CPU time to build and compile ever larger graphs.

  --largest N    the largest size to time, after a hundredth and a tenth of it (default: 10000)
)";

using Maker = std::function<ts::Graph(int size)>;

double least_mebibytes(const ts::Graph& graph, bool fuse) {
  try {
    static_cast<void>(ts::simulate(graph, {.memory_budget = 0, .fuse = fuse}));
  } catch (const ts::BudgetError& error) {
    return static_cast<double>(error.least()) / (1 << 20);
  }
  return 0;
}

void memory_row(const char* name, const Maker& make) {
  std::printf("%-28s", name);
  for (const int layers : {12, 24, 48}) {
    const ts::Graph graph = make(layers);
    std::printf("%8.0f (%4.0f)", least_mebibytes(graph, true), least_mebibytes(graph, false));
  }
  std::cout << '\n' << std::flush;
}

void memory_table() {
  std::printf("%-28s%15s%15s%15s\n", "Least MiB (with no fusion)", "12 layers", "24", "48");
  memory_row("dense products", [](int layers) { return graphs::dense_products(layers, 8192); });
  memory_row("DenseNet block", [](int layers) { return graphs::densenet_block(layers, false); });
  memory_row("DenseNet block, checkpoints", [](int layers) { return graphs::densenet_block(layers, true); });
}

double cpu_seconds(const Maker& make, int size, const ts::Options& options) {
  const std::clock_t start = std::clock();
  const ts::Program program = ts::compile(make(size), options);
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

/// A `tight` budget leaves 70% of the arena that the graph takes without one.
void time_row(const char* name, const Maker& make, int largest, bool tight = false) {
  std::printf("%-28s", name);
  for (const int size : {largest / 100, largest / 10, largest}) {
    ts::Options options{.device = ts::Device::host};
    if (tight) {
      const ts::Report roomy = ts::compile(make(size), options).report();
      options.memory_budget = roomy.peak_bytes() - roomy.arena_bytes * 3 / 10;
    }
    std::printf("%10.3f", cpu_seconds(make, size, options));
  }
  std::cout << '\n' << std::flush;
}

void time_table(int largest) {
  std::printf("%-28s%10d%10d%10d\n", "CPU seconds", largest / 100, largest / 10, largest);
  const auto trained = [](const ts::TrainingOptions& options) -> Maker {
    return [options](int tensors) { return graphs::residual_net(tensors, options); };
  };
  time_row("AdamW with clip_norm", &graphs::clipped_tensors, largest);
  time_row("residual net", trained({.clip_norm = 1}), largest);
  time_row("  scaled and accumulated", trained({.accumulate = 2, .loss_scaling = ts::LossScaling{}}), largest);
  time_row("  under a budget", trained({}), largest, true);
  time_row("inputs and outputs", &graphs::many_ports, largest);
  time_row("slices, joined again", &graphs::sliced_rows, largest);
  time_row("chain of views and formulas", &graphs::long_chain, largest);
}

}  // namespace

int main(int argc, char** argv) try {
  const ts::bench::CommandLine line(argc, argv, usage, {"--largest"});
  const std::string table = line.has_operand() ? line.operand("table") : "";
  if (line.wants_help()) {
    std::cout << usage;
    return 0;
  }
  if (!table.empty() && table != "memory" && table != "time") ts::detail::fail("unknown table '", table, "'\n", usage);
  const int largest = line.number<int>("--largest", 200).value_or(10'000);
  if (table != "time") memory_table();
  if (table != "memory") time_table(largest);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "tsched-growth: " << error.what() << '\n';
  return 1;
}
