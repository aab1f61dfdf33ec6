// tsched-plan: plans a task graph from a JSON file, checks the plan, and prints it.

#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <string_view>

#include "command_line.hpp"
#include "task_json.hpp"
#include "tsched/algo/plan/schedule.hpp"
#include "tsched/algo/verify.hpp"

namespace {

namespace algo = tsched::algo;
using tsched::detail::fail;

constexpr std::string_view usage =
    "usage: tsched-plan GRAPH.json [--streams K] [--budget BYTES] [--effort normal|high]";
constexpr std::string_view description = R"(
Reads  {"tasks": [{"name": "conv1", "us": 12.5, "bytes": 1024, "inputs": [0, 3]}, ...]}
Prints {"arena_bytes": 4096, "steps": [{"task": 0, "stream": 1, "waits": [2], "offset": 0}, ...]}
Unless told otherwise it uses one stream, no budget and high effort. Concurrency may double the arena, where that pays.
A file may hold 256 MiB and 8,000,000 values, nested 64 deep.
)";

algo::ScheduleOptions read_options(const tsched::bench::CommandLine& line) {
  const std::string effort = line.text("--effort").value_or("high");
  if (effort != "normal" && effort != "high") fail("--effort takes normal or high, not '", effort, "'");
  return {.streams = line.number<int>("--streams", 1).value_or(1),
          .budget = line.number<std::int64_t>("--budget", 0),
          .effort = effort == "high" ? algo::Effort::high : algo::Effort::normal,
          .max_growth = 1};
}

}  // namespace

int main(int argc, char** argv) try {
  const tsched::bench::CommandLine line(argc, argv, usage, {"--streams", "--budget", "--effort"});
  if (line.wants_help()) {
    std::cout << usage << '\n' << description;
    return 0;
  }
  const algo::ScheduleOptions options = read_options(line);
  const algo::TaskGraph graph = tsched::bench::read_task_json(line.operand("file"));
  const algo::Schedule plan = algo::schedule(graph, options);
  algo::verify(graph, plan, options);
  if (!(std::cout << tsched::bench::plan_json(plan) << std::flush)) fail("the output cannot be written");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "tsched-plan: " << error.what() << '\n';
  return 1;
}
