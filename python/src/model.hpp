#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensors.hpp"
#include "tsched/graph/api.hpp"

namespace tsched::detail::pt2 {

struct Program;

}  // namespace tsched::detail::pt2

namespace tsched::python {

/// A traced program of fixed sizes, all of whose tensors are inputs.
struct Model {
  explicit Model(const std::string& json);

  std::shared_ptr<const detail::pt2::Program> program;
  std::vector<std::string> names;
  /// As they were traced, without any gaps.
  std::vector<Layout> inputs;
  std::vector<Layout> results;
};

struct ModelRun {
  Values results;
  /// For each input, its new value or none. The caller writes it back.
  Values written;
};

/// Adds the model to the graph. All values have PyTorch's order of axes, and each op has its Python line.
[[nodiscard]] ModelRun run_model(const Model& model, Graph& graph, const Values& inputs);

/// By `Value::id`: whether a gradient can flow through the value, from one of the results to one of the sources.
[[nodiscard]] std::vector<bool> gradient_paths(const Graph& graph, const Values& sources, const Values& results);

}  // namespace tsched::python
