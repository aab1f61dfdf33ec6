// tsched-generate: prints a task graph for tsched-plan.

#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <string_view>

#include "command_line.hpp"
#include "graph_generators.hpp"
#include "network_graphs.hpp"
#include "task_json.hpp"

namespace {

namespace bench = tsched::bench;
using tsched::detail::fail;

constexpr std::string_view usage =
    "usage: tsched-generate KIND [--tasks N] [--inputs MEAN] [--seed S] [--saved inputs|both|outputs]";
constexpr std::string_view description = R"(
layered    a random layered graph of N tasks (1000; at most 1000000) with MEAN inputs each (4; at most 100)
training   a random branching network and its gradients, about N tasks in all
resnet50, mobilenet, vgg16, unet, segnet
           that network and its gradients, one task for each layer, with operation counts as durations
--saved says what a layer's gradient reads: its inputs (the default), its output too, or its readers' outputs.
)";

bench::Saved read_saved(const std::string& word) {
  if (word == "inputs") return bench::Saved::inputs;
  if (word == "both") return bench::Saved::inputs_and_output;
  if (word == "outputs") return bench::Saved::readers_outputs;
  fail("--saved takes inputs, both or outputs, not '", word, "'");
}

tsched::algo::TaskGraph generate(const bench::CommandLine& line) {
  const std::string kind = line.operand("kind of graph");
  const std::size_t tasks = line.number<std::size_t>("--tasks", 1).value_or(1000);
  const double inputs = line.number<double>("--inputs", 1).value_or(4);
  const std::uint64_t seed = line.number<std::uint64_t>("--seed", 0).value_or(1);
  const bench::Saved saved = read_saved(line.text("--saved").value_or("inputs"));
  if (tasks > 1'000'000 || inputs > 100) fail("--tasks takes at most 1000000, and --inputs at most 100");

  if (kind == "layered") return bench::layered_graph(tasks, inputs, seed);
  if (kind == "training") return bench::training_graph(tasks, saved, seed);
  if (kind == "resnet50") return with_backward(bench::resnet50_layers(), saved);
  if (kind == "mobilenet") return with_backward(bench::mobilenet_layers(), saved);
  if (kind == "vgg16") return with_backward(bench::vgg16_layers(), saved);
  if (kind == "unet") return with_backward(bench::segmenter_layers(true, true), saved);
  if (kind == "segnet") return with_backward(bench::segmenter_layers(false, false), saved);
  fail("unknown kind '", kind, "': choose layered, training, resnet50, mobilenet, vgg16, unet or segnet");
}

}  // namespace

int main(int argc, char** argv) try {
  const bench::CommandLine line(argc, argv, usage, {"--tasks", "--inputs", "--seed", "--saved"});
  if (line.wants_help()) {
    std::cout << usage << '\n' << description;
    return 0;
  }
  if (!(std::cout << bench::task_json(generate(line)) << std::flush)) fail("the output cannot be written");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "tsched-generate: " << error.what() << '\n';
  return 1;
}
