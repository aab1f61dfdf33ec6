#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "tsched/pytorch/program.hpp"
#include "tsched/pytorch/schema.hpp"

namespace tsched::detail::pt2 {

/// Parses each text once.
class Formulas {
 public:
  [[nodiscard]] Formula of_text(const std::string& text) {
    constexpr double most_expansion = 1e7;
    if (const auto found = known_.find(text); found != known_.end()) return found->second;
    Expression parsed = ExpressionParser::parse(text);
    if (expansion_of(parsed) > most_expansion) fail("the size \"", legible(text, 200), "\" is too complicated");
    return known_[text] = std::make_shared<const Expression>(std::move(parsed));
  }

  /// A SymInt, a SymBool or a SymFloat.
  [[nodiscard]] Formula of(const Json& json) {
    const Json& given = alternative_of(json);
    if (given.key == "as_expr") return of_text(field(given, "expr_str").text);
    if (given.key == "as_float")
      return std::make_shared<const Expression>(Expression{.head = "real", .real = float_of(given)});
    return of_text(cat(given.key == "as_bool" ? given.count : integer_of(given)));
  }

 private:
  std::map<std::string, Formula> known_;
};

/// Adds one graph's tensors and nodes to a program. A region's graph has names of its own, and so a reader of its own.
class GraphReader {
 public:
  GraphReader(const Json& graph, Program& program, Formulas& formulas, Context context = {})
      : graph_(&graph), program_(&program), formulas_(&formulas), context_(context) {
    for (const char* kind : {"tensor_values", "sym_int_values", "sym_bool_values", "sym_float_values"}) {
      for (const Json& each : items_of(graph, kind)) described_[each.key] = &each;
    }
  }

  /// Both take an object with a name.
  TensorId define(const Json& named) {
    const std::string& name = field(named, "name").text;
    const Json& meta = description_of(name);
    TensorMeta tensor{dtype_in(meta), {}, examples_of(field(meta, "sizes")), examples_of(field(meta, "strides"))};
    for (const Json& size : items_of(meta, "sizes")) tensor.shape.push_back(formulas_->of(size));
    program_->tensors.push_back(std::move(tensor));
    return ids_[name] = program_->tensors.size() - 1;
  }
  [[nodiscard]] TensorId find(const Json& named) const {
    const std::string& name = field(named, "name").text;
    const auto found = ids_.find(name);
    if (found == ids_.end()) fail("the tensor \"", legible(name, 80), "\" is used before it is made");
    return found->second;
  }

  void read_nodes() {
    for (const Json& json : items_of(*graph_, "nodes")) {
      std::string_view op = field(json, "target").text;
      if (constexpr std::string_view prefix = "torch.ops."; op.starts_with(prefix)) op.remove_prefix(prefix.size());
      const std::vector<Json>& inputs = items_of(json, "inputs");
      Context inside = context_;
      if (op == "higher_order.wrap_with_set_grad_enabled" && inputs.size() > 1) {
        inside.has_gradients = truth_of(argument_in(inputs[0]));
        read_region(json, std::span(inputs).subspan(1), inside);
      } else if (op == "higher_order.wrap_with_autocast" && inputs.size() > 4) {
        // The results' types show the rest.
        inside.keeps_precision = !truth_of(argument_in(inputs[2]));
        read_region(json, std::span(inputs).subspan(4), inside);
      } else if (op == "higher_order.cond" && inputs.size() == 4) {
        read_branch(json, inputs);
      } else {
        program_->nodes.push_back(read_node(json, legible(op, 200)));
      }
    }
  }

 private:
  [[nodiscard]] static const Json& argument_in(const Json& input) { return alternative_of(field(input, "arg")); }

  [[nodiscard]] const Json& description_of(const std::string& name) const {
    const auto found = described_.find(name);
    if (found == described_.end()) fail("nothing describes the value \"", legible(name, 80), "\"");
    return *found->second;
  }

  /// The named objects of the tensors in a list of arguments.
  [[nodiscard]] static std::vector<const Json*> tensors_in(const std::vector<Json>& arguments) {
    std::vector<const Json*> all;
    for (const Json& each : arguments) {
      const Json& given = alternative_of(each);
      if (given.key == "as_tensor") all.push_back(&given);
      if (given.key != "as_tensors") continue;
      for (const Json& item : given.children) all.push_back(&item);
    }
    return all;
  }

  /// `inputs` are the graph and its arguments.
  void read_region(const Json& node, std::span<const Json> inputs, Context context) {
    const Json& graph = field(argument_in(inputs[0]), "graph");
    GraphReader inner(graph, *program_, *formulas_, context);
    const std::vector<Json>& formal = items_of(graph, "inputs");
    if (formal.size() + 1 != inputs.size()) fail("a region has the wrong number of arguments");
    for (std::size_t i = 0; i < formal.size(); ++i) {
      const Json& own = alternative_of(formal[i]);
      if (own.key == "as_tensor") inner.ids_[field(own, "name").text] = find(argument_in(inputs[i + 1]));
    }
    inner.read_nodes();
    const std::vector<const Json*> made = tensors_in(items_of(graph, "outputs"));
    const std::vector<const Json*> named = tensors_in(items_of(node, "outputs"));
    if (made.size() != named.size()) fail("a region has the wrong number of results");
    for (std::size_t i = 0; i < made.size(); ++i) ids_[field(*named[i], "name").text] = inner.find(*made[i]);
  }

  /// `inputs` are the condition, the two graphs, and a list of their operands.
  void read_branch(const Json& json, const std::vector<Json>& inputs) {
    const std::size_t at = program_->nodes.size();
    Node node = read_node(json, "higher_order.cond");
    if (node.arguments.size() != 2 || node.results.empty()) return program_->nodes.push_back(std::move(node));
    node.arguments[0].first = "pred";
    node.arguments[1].first = "operands";
    if (node.obstacle != lacking_type) node.obstacle.clear();
    program_->nodes.push_back(std::move(node));
    for (const std::size_t which : {1, 2}) {
      const Json& graph = field(argument_in(inputs[which]), "graph");
      GraphReader inner(graph, *program_, *formulas_, context_);
      Side side;
      for (const Json* input : tensors_in(items_of(graph, "inputs"))) side.inputs.push_back(inner.define(*input));
      const std::size_t before = program_->nodes.size();
      inner.read_nodes();
      side.nodes = program_->nodes.size() - before;
      for (const Json* result : tensors_in(items_of(graph, "outputs"))) side.results.push_back(inner.find(*result));
      program_->nodes[at].sides.push_back(std::move(side));
    }
  }

  Node read_node(const Json& json, std::string op) {
    Node node{.op = std::move(op), .context = context_};
    if (const Json* metadata = find_field(json, "metadata")) {
      if (const Json* trace = find_field(*metadata, "stack_trace"))
        std::tie(node.place, node.code) = own_frame(trace->text);
      // tsched's own tracer marks nodes, in place of nesting them in regions.
      if (find_field(*metadata, "no_grad") != nullptr) node.context.has_gradients = false;
      if (const Json* checkpoint = find_field(*metadata, "checkpoint"))
        node.context.checkpoint = integer_of(*checkpoint);
    }
    const std::vector<Json>& outputs = items_of(json, "outputs");
    const auto is_number = [](const Json& each) { return alternative_of(each).key.starts_with("as_sym_"); };
    const bool is_assertion = node.op.starts_with("aten._assert_scalar");
    const bool is_item = node.op == "aten.item.default" || node.op == "aten._local_scalar_dense.default";
    node.is_about_sizes = is_assertion || node.op.starts_with("aten.sym_constrain_range") ||
                          (!outputs.empty() && std::ranges::all_of(outputs, is_number));
    for (const Json& input : items_of(json, "inputs")) {
      const Json& given = argument_in(input);
      if (is_assertion && given.key == "as_sym_bool")
        program_->guards.push_back({cat("the check at ", node.place), formula_of(given)});
      if (node.is_about_sizes && is_item && given.key == "as_tensor")
        node.item = {formula_of(alternative_of(outputs[0])), find(given)};
      if (node.is_about_sizes) continue;
      if (std::optional<Argument> argument = argument_of(given)) {
        node.arguments.emplace_back(field(input, "name").text, std::move(*argument));
      } else {
        node.obstacle = given.key == "as_scalar_type" ? lacking_type : cat("an argument ", legible(given.key, 40));
      }
    }
    if (node.op.starts_with("aten.as_strided.") && !lies_in_order(json))
      node.obstacle = "a base that is strided or offset";
    for (const Json* result : tensors_in(outputs)) {
      node.results.push_back(define(*result));
      if (!program_->tensors.back().dtype) node.obstacle = lacking_type;
    }
    return node;
  }

  /// Whether the node's first argument lies in row-major order, as a Value does.
  [[nodiscard]] bool lies_in_order(const Json& node) const {
    const std::vector<Json>& inputs = items_of(node, "inputs");
    if (inputs.empty()) return false;
    const Json& meta = description_of(field(argument_in(inputs[0]), "name").text);
    const Sizes sizes = examples_of(field(meta, "sizes"));
    const Sizes strides = examples_of(field(meta, "strides"));
    std::int64_t dense = 1;
    for (std::size_t axis = sizes.size(); axis-- > 0; dense = checked_multiply(dense, sizes[axis])) {
      if (sizes[axis] != 1 && (axis >= strides.size() || strides[axis] != dense)) return false;
    }
    // An offset that the node gives counts from the storage's start, and not from the tensor's.
    if (inputs.size() < 4 || argument_in(inputs[3]).key == "as_none") return true;
    const Json* offset = find_field(meta, "storage_offset");
    return offset != nullptr && alternative_of(*offset).key == "as_int" && integer_of(alternative_of(*offset)) == 0;
  }

  /// A symbolic argument is a name or a number.
  [[nodiscard]] Formula formula_of(const Json& argument) const {
    const Json& given = alternative_of(argument);
    return formulas_->of(given.key == "as_name" ? description_of(given.text) : argument);
  }

  [[nodiscard]] std::optional<TensorId> optional_tensor(const Json& argument) const {
    const Json& given = alternative_of(argument);
    return given.key == "as_tensor" ? std::optional(find(given)) : std::nullopt;
  }

  [[nodiscard]] std::optional<Argument> argument_of(const Json& given) const {
    const std::string& kind = given.key;
    if (kind == "as_tensor") return find(given);
    if (kind == "as_optional_tensor") {
      const std::optional<TensorId> id = optional_tensor(given);
      return id ? Argument(*id) : Argument();
    }
    if (kind == "as_tensors" || kind == "as_optional_tensors") {
      std::vector<std::optional<TensorId>> ids;
      for (const Json& each : given.children) ids.push_back(kind == "as_tensors" ? find(each) : optional_tensor(each));
      return ids;
    }
    if (kind.starts_with("as_sym_")) {
      if (!kind.ends_with('s')) return formula_of(given);
      std::vector<Formula> formulas;
      for (const Json& each : given.children) formulas.push_back(formula_of(each));
      return formulas;
    }
    std::optional<aten::Argument> literal = literal_of(given);
    if (!literal) return std::nullopt;
    return Argument(std::in_place_index<0>, std::move(*literal));
  }

  [[nodiscard]] static std::optional<aten::Argument> literal_of(const Json& given) {
    const std::string& kind = given.key;
    if (kind == "as_none" || kind == "as_device" || kind == "as_layout" || kind == "as_memory_format")
      return aten::Argument();
    if (kind == "as_bool") return truth_of(given);
    if (kind == "as_int") return Extent(integer_of(given));
    if (kind == "as_float") return float_of(given);
    if (kind == "as_string") return given.text;
    if (kind == "as_scalar_type") {
      if (const std::optional<DType> dtype = dtype_of_code(given)) return *dtype;
    }
    if (kind == "as_ints" || kind == "as_bools") {
      Dims numbers;
      for (const Json& each : given.children) numbers.emplace_back(kind == "as_ints" ? integer_of(each) : each.count);
      return numbers;
    }
    if (kind == "as_floats") {
      std::vector<double> numbers;
      for (const Json& each : given.children) numbers.push_back(float_of(each));
      return numbers;
    }
    return std::nullopt;
  }

  const Json* graph_;
  Program* program_;
  Formulas* formulas_;
  Context context_;
  std::map<std::string_view, const Json*> described_;
  std::map<std::string, TensorId> ids_;
};

}  // namespace tsched::detail::pt2
