#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tsched/tsched.hpp>

#include "command_line.hpp"

namespace tsched::bench {

inline constexpr std::string_view step_usage = R"(usage: tsched-step WORKLOAD|MODEL.pt2 [OPTION...]
Times one whole training step, or makes a given number of them. An exported model takes one input and gives logits.

  --device host|cuda    where to run (default: the GPU, if there is one)
  --batch N             the batch size (default: the workload's; for a model, that of --load, or 64)
  --dtype f32|bf16      the activations' type (default: bf16)
  --streams K           the most streams to use
  --scheme dwb|wbd      the order of a convolution's gradients
  --budget BYTES        the most device memory to use; KiB, MiB or GiB may follow the number
  --shard 0|1|2|3       under mpirun, the stage of sharding; the batch is split between the ranks
  --offload             lets state and activations lie in host memory
  --simulate RANKS      only plans one rank's step, for so many H100s with that batch each
  --effort normal|high  how hard to search for kernels and a plan
  --without RULE        leaves out a rewrite or a library fusion, such as "space to depth" or "gelu epilogue"
  --no-fusion           runs each op as a kernel of its own
  --no-reuse            gives each buffer bytes of its own
  --no-weight-copies    casts the weights at the start of each step
  --deterministic       gives the same bits on every run
  --steps S             makes exactly S updates
  --sgd RATE            trains with SGD at that rate (default: 0.001, and for tokens AdamW at 0.0001)
  --load FILE           a safetensors file of weights, a batch as input.x and input.y, or both
  --save FILE           writes the weights, and each step's loss
  --tasks FILE          writes the step's task graph, for tsched-plan
  --html FILE           writes the plan as a page for a browser
  --trace FILE          writes the predicted timeline, for Perfetto
  --dot FILE            writes the steps as a graph, for Graphviz
  --report              prints the report even with --json, to standard error
  --kernels             profiles the step, and lists every kernel with its time
  --json                prints one line of JSON
)";

struct StepOptions {
  std::string workload;
  tsched::Options compile;
  std::optional<std::int64_t> batch;
  std::optional<std::int64_t> steps;
  std::optional<int> simulated_ranks;
  bool f32 = false;
  std::optional<float> rate;
  std::string load;
  std::string save;
  std::string tasks;
  std::string html;
  std::string trace;
  std::string dot;
  bool report = false;
  bool kernels = false;
  bool json = false;
  bool help = false;
};

inline void leave_out(const std::string& name, Options& options) {
  if (std::ranges::count(LibraryFusions::names(), name) > 0) {
    options.library_fusions.remove(name);
    return;
  }
  try {
    options.rewrites.remove(name);
  } catch (const Error& error) {
    std::string message = std::string(error.what()) + "; the library fusions are:";
    for (const std::string& known : LibraryFusions::names()) message += " \"" + known + '"';
    throw std::runtime_error(message);
  }
}

inline Options compile_options(const CommandLine& line) {
  Options options;
  if (line.has("--device"))
    options.device = line.choice("--device", {"host", "cuda"}) == "cuda" ? Device::cuda : Device::host;
  options.streams = line.number<int>("--streams", 1);
  options.scheme = line.text("--scheme");
  options.memory_budget = line.bytes("--budget");
  options.sharding.stage = line.number<int>("--shard", 0).value_or(0);
  if (line.has("--offload")) options.offload = {.optimizer = true, .parameters = true, .activations = true};
  options.effort = line.choice("--effort", {"normal", "high"}) == "high" ? Effort::high : Effort::normal;
  for (const std::string& name : line.texts("--without")) leave_out(name, options);
  options.fuse = !line.has("--no-fusion");
  options.reuse_memory = !line.has("--no-reuse");
  options.weight_copies = !line.has("--no-weight-copies");
  options.deterministic = line.has("--deterministic");
  return options;
}

inline StepOptions parse_step_options(int argc, char** argv) {
  const CommandLine line(
      argc, argv, "see --help",
      {"--device", "--batch", "--dtype", "--streams", "--scheme", "--budget", "--shard", "--simulate", "--effort",
       "--without", "--steps", "--sgd", "--load", "--save", "--tasks", "--html", "--trace", "--dot"},
      {"--offload", "--no-fusion", "--no-reuse", "--no-weight-copies", "--deterministic", "--report", "--kernels",
       "--json"});
  StepOptions options;
  options.help = line.wants_help();
  if (options.help) return options;
  if (line.has_operand()) options.workload = line.operand("workload");
  options.compile = compile_options(line);
  options.batch = line.number<std::int64_t>("--batch", 1);
  options.steps = line.number<std::int64_t>("--steps", 0);
  options.simulated_ranks = line.number<int>("--simulate", 1);
  options.f32 = line.choice("--dtype", {"bf16", "f32"}) == "f32";
  options.rate = line.number<float>("--sgd", 0);
  options.load = line.text("--load").value_or("");
  options.save = line.text("--save").value_or("");
  options.tasks = line.text("--tasks").value_or("");
  options.html = line.text("--html").value_or("");
  options.trace = line.text("--trace").value_or("");
  options.dot = line.text("--dot").value_or("");
  options.report = line.has("--report");
  options.kernels = line.has("--kernels");
  options.json = line.has("--json");
  return options;
}

}  // namespace tsched::bench
