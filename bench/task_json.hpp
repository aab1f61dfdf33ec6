#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "text_file.hpp"
#include "tsched/algo/plan/problem.hpp"
#include "tsched/algo/task_graph.hpp"
#include "tsched/io/json.hpp"

// Task graphs and plans as JSON:
//   {"tasks": [{"name": "conv1", "us": 12.5, "bytes": 1024, "inputs": [0, 3]}, ...]}
//   {"arena_bytes": 4096, "steps": [{"task": 0, "stream": 1, "waits": [2], "offset": 0}, ...]}
// Each task writes one buffer, and `inputs` names tasks.

namespace tsched::bench {

inline constexpr detail::JsonLimits task_json_limits{.depth = 64, .values = 8'000'000};

namespace json_detail {

using detail::Json;
using Kind = Json::Kind;

/// Keys may be in any letter case.
inline const Json* find(const Json& object, const std::string& name, std::string_view key) {
  const Json* found = nullptr;
  for (const Json& child : object.children) {
    if (child.key.size() != key.size() || lower_case(child.key) != key) continue;
    if (found != nullptr) detail::fail(name, " has \"", key, "\" twice");
    found = &child;
  }
  return found;
}

inline const Json& field(const Json& task, const std::string& name, std::string_view key) {
  const Json* found = find(task, name, key);
  if (found == nullptr) detail::fail(name, " has no \"", key, "\"");
  return *found;
}

inline std::string shortest(double number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

inline double amount(const Json& value, const std::string& name, const char* what) {
  if (value.kind != Kind::count && value.kind != Kind::real) detail::fail(name, " has ", what, " that is not a number");
  if (value.real < 0) detail::fail(name, " has ", what, " that is negative: ", shortest(value.real));
  return value.real;
}

/// Also takes a whole number that is written as 1e3 or 1000.0.
inline std::int64_t whole_number(const Json& value, const std::string& name, const char* what) {
  if (value.kind == Kind::count) return value.count;
  const double real = amount(value, name, what);
  if (real >= 0x1p63) detail::fail(name, " has ", what, " that overflows 64 bits: ", shortest(real));
  if (std::trunc(real) != real) detail::fail(name, " has ", what, " that is not whole: ", shortest(real));
  return static_cast<std::int64_t>(real);
}

inline void read_task(const Json& item, std::size_t count, algo::TaskGraph& graph) {
  const std::size_t index = graph.tasks.size();
  std::string name = detail::cat("task ", index);
  if (item.kind != Kind::object) detail::fail(name, " is not an object");
  algo::Task task{.writes = {index}};
  if (const Json* given = find(item, name, "name"); given != nullptr && given->kind == Kind::string) {
    task.name = given->text;
    name += detail::cat(" (", excerpt(task.name), ")");
  }
  task.cost = amount(field(item, name, "us"), name, "a duration");
  const Json& inputs = field(item, name, "inputs");
  if (inputs.kind != Kind::array) detail::fail(name, " has \"inputs\" that are not a list");
  for (const Json& input : inputs.children) {
    const auto read = task.reads.emplace_back(static_cast<std::size_t>(whole_number(input, name, "an input")));
    if (read >= count) detail::fail(name, " reads task ", read, ", but there are only ", count);
  }
  graph.buffers.push_back({.bytes = whole_number(field(item, name, "bytes"), name, "a size")});
  graph.tasks.push_back(std::move(task));
}

}  // namespace json_detail

/// Task i writes buffer i.
[[nodiscard]] inline algo::TaskGraph parse_task_json(std::string_view text) {
  using detail::Json;
  const Json root = detail::parse_json(as_utf8(text), task_json_limits);
  const Json* tasks = json_detail::find(root, "the file", "tasks");
  if (tasks == nullptr || tasks->kind != Json::Kind::array) detail::fail("expected an object with a list of \"tasks\"");
  algo::TaskGraph graph;
  for (const Json& item : tasks->children) json_detail::read_task(item, tasks->children.size(), graph);
  return graph;
}

[[nodiscard]] inline algo::TaskGraph read_task_json(const std::string& path) {
  return naming(path, [&] { return parse_task_json(read_text(path)); });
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
    const auto dump = [](const nlohmann::json& value) {
      return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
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
