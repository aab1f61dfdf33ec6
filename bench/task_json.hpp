#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "tsched/algo/problem.hpp"
#include "tsched/algo/task_graph.hpp"

// Task graphs and plans as JSON:
//   {"tasks": [{"name": "conv1", "us": 12.5, "bytes": 1024, "inputs": [0, 3]}, ...]}
//   {"arena_bytes": 4096, "steps": [{"task": 0, "stream": 1, "waits": [2], "offset": 0}, ...]}
// Each task writes one buffer, and `inputs` names tasks.

namespace tsched::bench {
namespace json_detail {

using Json = nlohmann::json;

inline const Json& field(const Json& task, const std::string& name, const char* key) {
  if (!task.contains(key)) detail::fail(name, " has no \"", key, "\"");
  return task[key];
}

/// Also takes a whole number that is written as 1e3 or 1000.0.
inline std::int64_t whole_number(const Json& value, const std::string& name, const char* what) {
  if (!value.is_number()) detail::fail(name, " has ", what, " that is not a number");
  const auto real = value.get<double>();
  if (real < 0) detail::fail(name, " has ", what, " that is negative: ", value.dump());
  if (real >= 0x1p63) detail::fail(name, " has ", what, " that overflows 64 bits: ", value.dump());
  const auto number = value.get<std::int64_t>();
  if (static_cast<double>(number) != real) detail::fail(name, " has ", what, " that is not whole: ", value.dump());
  return number;
}

inline void read_task(const Json& item, std::size_t count, algo::TaskGraph& graph) {
  const std::size_t index = graph.tasks.size();
  std::string name = detail::cat("task ", index);
  if (!item.is_object()) detail::fail(name, " is not an object");
  algo::Task task{.writes = {index}};
  if (item.contains("name") && item["name"].is_string()) {
    task.name = item["name"].get<std::string>();
    name += detail::cat(" ('", task.name, "')");
  }
  if (!field(item, name, "us").is_number()) detail::fail(name, " has a duration that is not a number");
  task.cost = item["us"].get<double>();
  if (task.cost < 0) detail::fail(name, " has a duration that is negative: ", item["us"].dump());
  if (!field(item, name, "inputs").is_array()) detail::fail(name, " has \"inputs\" that are not a list");
  for (const Json& input : item["inputs"]) {
    task.reads.push_back(static_cast<std::size_t>(whole_number(input, name, "an input")));
    if (task.reads.back() >= count) detail::fail(name, " reads task ", input.dump(), ", but there are only ", count);
  }
  graph.buffers.push_back({.bytes = whole_number(field(item, name, "bytes"), name, "a size")});
  graph.tasks.push_back(std::move(task));
}

}  // namespace json_detail

/// Task i writes buffer i. A byte order mark is skipped.
[[nodiscard]] inline algo::TaskGraph parse_task_json(std::string_view text) {
  json_detail::Json root;
  try {
    root = json_detail::Json::parse(text);
  } catch (const json_detail::Json::exception& error) {
    const std::string_view message = error.what();
    detail::fail("not valid JSON: ", message.substr(message.find("] ") + 2));
  }
  if (!root.is_object() || !root.contains("tasks") || !root["tasks"].is_array()) {
    detail::fail("expected an object with a list of \"tasks\"");
  }
  algo::TaskGraph graph;
  for (const auto& item : root["tasks"]) json_detail::read_task(item, root["tasks"].size(), graph);
  return graph;
}

/// The format has one buffer for each task, and no other kind of order. So a task's size is all that it writes in the
/// arena, with a shared buffer split among its writers, and every task that it must follow is an input. Spares,
/// workspaces and in-place pairs are left out.
[[nodiscard]] inline std::string task_json(const algo::TaskGraph& graph) {
  namespace planning = detail::planning;
  const planning::Problem problem(graph, {});
  const planning::Indices position = planning::positions_in(problem.order, graph.tasks.size());
  std::string text = "{\"tasks\": [";
  for (const std::size_t index : problem.order) {
    const algo::Task& task = graph.tasks[index];
    std::int64_t bytes = 0;
    for (const std::size_t buffer : task.writes) {
      bytes += detail::ceil_div(problem.bytes(buffer), std::ssize(problem.writers[buffer]));
    }
    planning::Indices inputs;
    for (const std::size_t need : problem.needs[index]) inputs.push_back(position[need]);
    const auto dump = [](const json_detail::Json& value) {
      return value.dump(-1, ' ', false, json_detail::Json::error_handler_t::replace);
    };
    text +=
        detail::cat(position[index] == 0 ? "\n" : ",\n", "{\"name\": ", dump(task.name), ", \"us\": ", dump(task.cost),
                    ", \"bytes\": ", bytes, ", \"inputs\": [", detail::join(inputs), "]}");
  }
  return text + "\n]}\n";
}

/// For a graph whose tasks write one buffer each.
[[nodiscard]] inline std::string plan_json(const algo::Schedule& plan) {
  std::string text = detail::cat("{\"arena_bytes\": ", plan.arena_bytes, ", \"steps\": [");
  for (const algo::Step& step : plan.steps) {
    text +=
        detail::cat(&step == plan.steps.data() ? "\n" : ",\n", "{\"task\": ", step.task, ", \"stream\": ", step.stream,
                    ", \"waits\": [", detail::join(step.waits), "], \"offset\": ", step.writes.at(0), "}");
  }
  return text + "\n]}\n";
}

}  // namespace tsched::bench
