#include "../../bench/task_json.hpp"

#include <doctest/doctest.h>

#include "../../bench/network_graphs.hpp"
#include "task_graphs.hpp"

namespace task_json_tests {

using namespace task_graphs;
using namespace tsched::bench;

TEST_CASE("a generated graph survives a trip through JSON") {
  for (const TaskGraph& graph :
       {layered_graph(200, 4, 1), training_graph(200, Saved::inputs_and_output, 1), TaskGraph{}}) {
    const std::string text = task_json(graph);
    CHECK(task_json(parse_task_json("\xEF\xBB\xBF" + text)) == text);
    CHECK(schedule(parse_task_json(text)) == schedule(graph));
  }
}

TEST_CASE("task JSON keys may have any letter case, and names stay text") {
  const TaskGraph graph = parse_task_json(
      "\xEF\xBB\xBF\r\n{\"Tasks\": [\r\n\r\n"
      R"({"NAME": "<a \"b\">\n\\", "Us": 1.5, "Bytes": 9007199254740993, "Inputs": [], "note": {"x": [null]}}]})");
  REQUIRE(graph.tasks.size() == 1);
  CHECK(graph.tasks[0].name == "<a \"b\">\n\\");
  CHECK(graph.tasks[0].cost == 1.5);
  CHECK(graph.buffers[0].bytes == (std::int64_t{1} << 53) + 1);
  CHECK(parse_task_json(task_json(graph)).tasks[0].name == graph.tasks[0].name);
}

TEST_CASE("any task graph flattens to tasks whose inputs come first") {
  const TaskGraph graph = random_tasks(3, 60);
  const TaskGraph flat = parse_task_json(task_json(graph));
  CHECK(flat.tasks.size() == schedule(graph).steps.size());
  for (std::size_t task = 0; task < flat.tasks.size(); ++task) {
    for (const std::size_t input : flat.tasks[task].reads) CHECK(input < task);
  }
}

TEST_CASE("bad JSON is an error that names the task") {
  const auto refused = [](const std::string& fields, const char* words) {
    CHECK_THROWS_WITH_AS((void)parse_task_json(R"({"tasks": [{"name": "a", )" + fields + "}]}"),
                         doctest::Contains(words), tsched::Error);
  };
  refused(R"("us": 1, "bytes": 1, "inputs": [)", "invalid JSON at byte 58: parse error at line 1, column 58");
  refused(R"("us": 1, "US": 2, "bytes": 1, "inputs": [])", "task 0 ('a') has \"us\" twice");
  refused(R"("note": )" + std::string(100'000, '['), "nested more than 64 deep");
  CHECK_THROWS_WITH((void)parse_task_json(std::string("{\"tasks\": []}\0x", 15)),
                    doctest::Contains("UTF-16 or binary"));
  refused(R"("us": 1e999, "bytes": 1, "inputs": [])", "overflow");
  refused(R"("us": 1, "inputs": [])", "task 0 ('a') has no \"bytes\"");
  refused(R"("us": "1", "bytes": 1, "inputs": [])", "a duration that is not a number");
  refused(R"("us": 1, "bytes": -8, "inputs": [])", "a size that is negative: -8");
  refused(R"("us": 1, "bytes": 1.5, "inputs": [])", "a size that is not whole");
  refused(R"("us": 1, "bytes": 18446744073709551616, "inputs": [])", "overflows 64 bits");
  refused(R"("us": 1, "bytes": 1, "inputs": [1])", "reads task 1, but there are only 1");
  CHECK_THROWS_WITH((void)parse_task_json("[]"), "expected an object with a list of \"tasks\"");
  CHECK(parse_task_json(R"({"tasks": [{"us": 0, "bytes": 1e3, "inputs": []}]})").buffers[0].bytes == 1000);
}

TEST_CASE("ResNet-50 reaches its critical path on four streams, in little more memory") {
  const TaskGraph graph = with_backward(resnet50_layers(), Saved::inputs);
  CHECK(graph.tasks.size() == 353);
  const Schedule plan = checked_plan(graph, {.streams = 4});
  CHECK(plan.makespan <= 1.01 * schedule(graph, {.streams = 64, .max_growth = 9, .growth_price = 0}).makespan);
  CHECK(plan.arena_bytes <= 1.05 * schedule(graph).arena_bytes);
}

}  // namespace task_json_tests
