#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tsched/tsched.hpp>

namespace tsched::bench {

inline constexpr std::string_view step_usage = R"(usage: tsched-step WORKLOAD [OPTION...]
Times one whole training step, or makes a given number of them.

  --device host|cuda    where to run (default: the GPU, if there is one)
  --batch N             the batch size (default: the workload's)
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
  --deterministic       gives the same bits on every run
  --steps S             makes exactly S updates
  --sgd RATE            trains with SGD at that rate (default: 0.001, and for gpt2-b8 AdamW at 0.0001)
  --load FILE           a safetensors file of weights, which may hold a batch as input.x and input.y
  --save FILE           writes the weights, and each step's loss
  --tasks FILE          writes the step's task graph, for tsched-plan
  --kernels             lists every kernel with its time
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
  bool kernels = false;
  bool json = false;
  bool help = false;
};

template <class T>
  requires std::is_arithmetic_v<T>
T number_of(const std::string& flag, std::string_view text, T least) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || !(value >= least)) {
    throw std::runtime_error(flag + " needs a number of at least " + std::to_string(static_cast<int>(least)) +
                             ", not '" + std::string(text) + "'");
  }
  return value;
}

inline std::int64_t bytes_of(const std::string& flag, std::string_view text) {
  std::int64_t unit = 1024;
  for (const std::string_view suffix : {"KiB", "MiB", "GiB"}) {
    if (text.ends_with(suffix)) return unit * number_of<int>(flag, text.substr(0, text.size() - suffix.size()), 0);
    unit *= 1024;
  }
  return number_of<std::int64_t>(flag, text, 0);
}

/// Whether the text is the second of two choices.
inline bool is_second(const std::string& flag, const std::string& text, const std::string& first,
                      const std::string& second) {
  if (text != first && text != second)
    throw std::runtime_error(flag + " is " + first + " or " + second + ", not '" + text + "'");
  return text == second;
}

inline void leave_out(const std::string& name, tsched::Options& options) {
  if (tsched::LibraryFusions::knows(name)) {
    options.library_fusions.remove(name);
    return;
  }
  try {
    options.rewrites.remove(name);
  } catch (const tsched::Error& error) {
    std::string message = std::string(error.what()) + "; the library fusions are:";
    for (const std::string_view known : tsched::LibraryFusions::names) message += " \"" + std::string(known) + '"';
    throw std::runtime_error(message);
  }
}

inline StepOptions parse_step_options(std::span<char*> words) {
  using tsched::Device;
  using tsched::Effort;
  StepOptions options;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string flag = words[i];
    const auto value = [&]() -> std::string {
      if (++i == words.size()) throw std::runtime_error(flag + " needs a value");
      return words[i];
    };
    // clang-format off
    if (flag == "--device") options.compile.device = is_second(flag, value(), "host", "cuda") ? Device::cuda : Device::host;
    else if (flag == "--batch") options.batch = number_of<std::int64_t>(flag, value(), 1);
    else if (flag == "--dtype") options.f32 = is_second(flag, value(), "bf16", "f32");
    else if (flag == "--streams") options.compile.streams = number_of(flag, value(), 1);
    else if (flag == "--scheme") options.compile.scheme = value();
    else if (flag == "--budget") options.compile.memory_budget = bytes_of(flag, value());
    else if (flag == "--shard") options.compile.sharding.stage = number_of(flag, value(), 0);
    else if (flag == "--offload") options.compile.offload = {true, true, true};
    else if (flag == "--simulate") options.simulated_ranks = number_of(flag, value(), 1);
    else if (flag == "--effort") options.compile.effort = is_second(flag, value(), "normal", "high") ? Effort::high : Effort::normal;
    else if (flag == "--without") leave_out(value(), options.compile);
    else if (flag == "--no-fusion") options.compile.fuse = false;
    else if (flag == "--no-reuse") options.compile.reuse_memory = false;
    else if (flag == "--deterministic") options.compile.deterministic = true;
    else if (flag == "--steps") options.steps = number_of<std::int64_t>(flag, value(), 0);
    else if (flag == "--sgd") options.rate = number_of(flag, value(), 0.0F);
    else if (flag == "--load") options.load = value();
    else if (flag == "--save") options.save = value();
    else if (flag == "--tasks") options.tasks = value();
    else if (flag == "--kernels") options.kernels = true;
    else if (flag == "--json") options.json = true;
    else if (flag == "--help" || flag == "-h") options.help = true;
    else if (!flag.starts_with('-') && options.workload.empty()) options.workload = flag;
    else throw std::runtime_error("unexpected '" + flag + "'; see --help");
    // clang-format on
  }
  return options;
}

}  // namespace tsched::bench
