#include "model.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstddef>

#include "tsched/ops/gradient.hpp"
#include "tsched/pytorch/interpreter.hpp"
#include "tsched/pytorch/loaded_model.hpp"
#include "tsched/pytorch/read_program.hpp"
#include "tsched/pytorch/refusals.hpp"

namespace tsched::python {

using detail::fail;
namespace pt2 = detail::pt2;

Model::Model(const std::string& json) : program(std::make_shared<const pt2::Program>(pt2::ProgramReader::read(json))) {
  if (!program->members.empty()) fail("the program holds '", program->members[0].name, "', which must be an input");
  pt2::require_ops(*program, aten::standard_table());
  const auto layout_of = [&](pt2::TensorId id) {
    const pt2::TensorMeta& meta = program->tensors[id];
    const auto is_fixed = [](const pt2::Formula& size) { return pt2::symbols_in(size).empty(); };
    if (!std::ranges::all_of(meta.shape, is_fixed)) fail("the program's inputs and results must have fixed sizes");
    return Layout(*meta.dtype, meta.sizes, meta.strides);
  };
  for (const pt2::Input& input : program->inputs) {
    names.push_back(input.name);
    inputs.push_back(layout_of(input.tensor));
  }
  for (const pt2::Result& result : program->results) {
    if (!result.tensor) fail("the program's result '", result.name, "' is no tensor");
    results.push_back(layout_of(*result.tensor));
  }
}

ModelRun run_model(const Model& model, Graph& graph, const Values& inputs) {
  const pt2::Program& program = *model.program;
  pt2::Interpreter interpreter(program, aten::standard_table(), graph, {}, false);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    interpreter.give(program.inputs.at(i).tensor, inputs[i], {.input = true});
  interpreter.run(Site());

  ModelRun run;
  for (const pt2::Result& result : program.results) run.results.push_back(interpreter.read(*result.tensor));
  for (const pt2::Input& input : program.inputs) {
    const Value now = interpreter.is_written(input.tensor) ? interpreter.read(input.tensor) : Value{};
    // It may be a view of another input, and must not follow a write to that.
    run.written.push_back(now ? detail::emit(detail::Watched{}, {now}, now.type(), detail::line_of(now)) : now);
  }
  return run;
}

std::vector<bool> gradient_paths(const Graph& graph, const Values& sources, const Values& results) {
  const detail::GraphData& data = detail::data_of(graph);
  std::vector<bool> varies(data.entries.size());
  for (const Value& source : sources) varies[source.id()] = detail::is_real(source.dtype());
  for (const detail::Node& node : data.nodes) {
    if (node.op.as<detail::StopGradient>() != nullptr) continue;
    if (std::ranges::none_of(node.inputs, [&](detail::ValueId id) -> bool { return varies[id]; })) continue;
    for (const detail::ValueId id : node.results) varies[id] = detail::is_real(data.type(id).dtype);
  }
  std::vector<bool> on_path(data.entries.size());
  for (const Value& result : results) on_path[result.id()] = varies[result.id()];
  for (std::size_t i = data.nodes.size(); i-- > 0;) {
    const detail::Node& node = data.nodes[i];
    if (std::ranges::none_of(node.results, [&](detail::ValueId id) -> bool { return on_path[id]; })) continue;
    for (const detail::ValueId id : node.inputs) on_path[id] = varies[id];
  }
  return on_path;
}

void bind_model(nb::module_& core) {
  core.def("has_op", [](const std::string& op) { return aten::standard_table().find(op) != nullptr; });
  const auto refusals = [](const std::string& json) {
    return pt2::refusals(pt2::ProgramReader::read(json), aten::standard_table());
  };
  core.def("refusals", refusals, nb::arg("program"), nb::call_guard<nb::gil_scoped_release>());
  nb::class_<Model>(core, "Model")
      .def(nb::init<const std::string&>(), nb::arg("program"), nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace tsched::python
