#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/pytorch/read_graph.hpp"

namespace tsched::detail::pt2 {

/// Reads the JSON of an ExportedProgram: its signature here, and its nodes by a GraphReader.
class ProgramReader {
 public:
  [[nodiscard]] static Program read(std::string_view text) {
    constexpr std::int64_t known_schema = 8;
    const Json root = parse_json(text, json_limits);
    if (const std::int64_t schema = integer_of(field(field(root, "schema_version"), "major")); schema != known_schema) {
      fail("its schema has version ", schema, ", and this release of tsched reads version ", known_schema,
           ". Export it with a torch from 2.9 to 2.13");
    }
    ProgramReader reader(field(root, "graph_module"));
    reader.read_inputs();
    reader.graph_.read_nodes();
    reader.read_results();
    reader.read_assumptions(root);
    return std::move(reader.program_);
  }

 private:
  explicit ProgramReader(const Json& module) : module_(&module), graph_(field(module, "graph"), program_, formulas_) {}

  /// How `forward` itself is called.
  [[nodiscard]] const Json& call() const {
    const std::vector<Json>& calls = items_of(*module_, "module_call_graph");
    if (calls.empty()) fail("the model has no signature");
    return field(calls[0], "signature");
  }

  /// A pytree is saved as the text of [version, tree].
  [[nodiscard]] Json tree(std::string_view key) const {
    Json saved = parse_json(field(call(), key).text, json_limits);
    if (saved.children.size() != 2) fail("\"", key, "\" is no pytree");
    return std::move(saved.children[1]);
  }

  /// Of all that `forward` was given, tensors or not. The tree is (positional arguments, keyword arguments).
  [[nodiscard]] std::vector<std::string> input_names() const {
    const Json given = tree("in_spec");
    const std::vector<Json>& halves = items_of(given, "children_spec");
    if (halves.size() != 2) fail("\"in_spec\" does not hold positional and keyword arguments");
    const std::vector<Json>& positional = items_of(halves[0], "children_spec");
    const std::vector<Json>& declared = items_of(call(), "forward_arg_names");
    std::vector<std::string> names;
    for (std::size_t i = 0; i < positional.size(); ++i)
      list_leaves(positional[i], *module_, i < declared.size() ? declared[i].text : cat("args_", i), names);
    list_leaves(halves[1], *module_, "", names);
    return names;
  }

  void read_inputs() {
    const std::vector<std::string> names = input_names();
    std::size_t given = 0;
    for (const Json& each : items_of(field(*module_, "signature"), "input_specs")) {
      const Json& spec = alternative_of(each);
      if (spec.key == "parameter") {
        add_member(Member::Kind::parameter, spec, "parameter_name");
      } else if (spec.key == "buffer") {
        const bool persists = truth_of(field(spec, "persistent"));
        add_member(persists ? Member::Kind::buffer : Member::Kind::transient_buffer, spec, "buffer_name");
      } else if (spec.key == "tensor_constant") {
        add_member(Member::Kind::constant, spec, "tensor_constant_name");
      } else if (spec.key == "user_input" || spec.key == "constant_input") {
        if (given == names.size()) fail("the graph has more inputs than the model has arguments");
        const std::string& name = names[given++];
        const Json* tensor = spec.key == "user_input" ? find_field(field(spec, "arg"), "as_tensor") : nullptr;
        if (tensor == nullptr) continue;  // a flag or a number, which export has built in
        program_.inputs.push_back({name, define(*tensor, name)});
        targets_[{false, field(*tensor, "name").text}] = program_.inputs.back().tensor;
      } else {
        fail("the model holds a ", legible(spec.key, 40), ", and tsched takes only tensors");
      }
    }
  }

  TensorId define(const Json& tensor, const std::string& name) {
    const TensorId id = graph_.define(tensor);
    if (!program_.tensors[id].dtype) fail("\"", legible(name, 200), "\" has ", lacking_type, ", which tsched lacks");
    return id;
  }

  void add_member(Member::Kind kind, const Json& spec, std::string_view key) {
    const std::string& name = field(spec, key).text;
    program_.members.push_back({kind, name, define(field(spec, "arg"), name)});
    targets_[{true, name}] = program_.members.back().tensor;
  }

  void read_results() {
    std::vector<std::string> names;
    list_leaves(tree("out_spec"), *module_, "", names);
    for (const Json& each : items_of(field(*module_, "signature"), "output_specs")) {
      const Json& spec = alternative_of(each);
      const Json& value = field(spec, "arg");
      if (spec.key == "user_output") {
        if (program_.results.size() == names.size()) fail("the graph has more results than the model");
        const Json* tensor = find_field(value, "as_tensor");
        program_.results.push_back(
            {names[program_.results.size()], tensor != nullptr ? std::optional(graph_.find(*tensor)) : std::nullopt});
      } else if (spec.key.ends_with("_mutation")) {
        const std::string kind = spec.key.substr(0, spec.key.rfind('_'));
        const auto target = targets_.find({kind != "user_input", field(spec, kind + "_name").text});
        if (target == targets_.end()) fail("the graph writes a tensor that the model lacks");
        program_.mutations.emplace_back(target->second, graph_.find(value));
      } else {
        fail("the graph has a ", legible(spec.key, 40), ". Export the forward function alone");
      }
    }
  }

  void read_assumptions(const Json& root) {
    for (const Json& each : items_of(root, "range_constraints")) {
      Range& range = program_.ranges[each.key];
      if (const Json* least = find_field(each, "min_val")) range.least = convert<std::int64_t>(float_of(*least));
      if (const Json* most = find_field(each, "max_val")) range.most = convert<std::int64_t>(float_of(*most));
    }
    for (const Json& each : items_of(root, "guards_code")) {
      try {
        program_.guards.push_back(
            {legible(each.text, 300), std::make_shared<const Expression>(ExpressionParser::parse(each.text))});
      } catch (const Error&) {
        continue;  // It is about something else than sizes, such as strides.
      }
    }
  }

  const Json* module_;
  Program program_;
  Formulas formulas_;
  GraphReader graph_;
  /// What a mutation may name: (whether it is a member, its name).
  std::map<std::pair<bool, std::string>, TensorId> targets_;
};

}  // namespace tsched::detail::pt2
