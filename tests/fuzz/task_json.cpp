#include "../../bench/task_json.hpp"

#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace bench = tsched::bench;
  // Writing checks the graph, as planning does, and refuses cycles and sizes that overflow.
  const auto written = fuzz::unless_refused<tsched::Error>(
      [&] { return bench::task_json(bench::parse_task_json(fuzz::text_of(data, size))); });
  if (!written) return 0;
  const tsched::algo::TaskGraph graph = bench::parse_task_json(*written);
  for (std::size_t task = 0; task < graph.tasks.size(); ++task) {
    for (const std::size_t input : graph.tasks[task].reads) fuzz::require(input < task, "inputs are written first");
  }
  return 0;
}
