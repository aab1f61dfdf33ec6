#pragma once

#include <cstddef>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "tsched/aten/table.hpp"
#include "tsched/pytorch/interpreter.hpp"
#include "tsched/pytorch/program.hpp"

namespace tsched::detail::pt2 {

/// The nodes that the table cannot translate, each with the reason. The program's sizes must be constants.
[[nodiscard]] inline std::vector<std::pair<std::size_t, std::string>> refusals(const Program& program,
                                                                               const aten::Table& table) {
  Graph graph;
  Interpreter interpreter(program, table, graph, {}, false);
  std::vector<std::pair<std::size_t, std::string>> all;
  for (std::size_t i = 0; i < program.nodes.size(); ++i) {
    const Node& node = program.nodes[i];
    if (node.is_about_sizes) continue;
    try {
      if (table.find(node.op) == nullptr) fail("tsched lacks this op");
      if (!node.obstacle.empty()) fail("tsched lacks ", node.obstacle);
      interpreter.run_alone(node);
    } catch (const std::exception& error) {
      all.emplace_back(i, error.what());
    }
  }
  return all;
}

}  // namespace tsched::detail::pt2
