#pragma once

// From the shapes that a model is called with to the values of its symbols, and whether export allowed for them.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tsched/pytorch/evaluate.hpp"
#include "tsched/pytorch/program.hpp"

namespace tsched::detail::pt2 {

inline void list_symbols(const Expression& expression, std::set<std::string>& names) {
  if (expression.head == "Symbol") names.insert(expression.operands[0].text);
  for (const Expression& each : expression.operands) list_symbols(each, names);
}

[[nodiscard]] inline std::set<std::string> symbols_in(const Formula& formula) {
  std::set<std::string> names;
  list_symbols(*formula, names);
  return names;
}

/// The inputs' shapes, with an extent for each symbol that is named after its first use: "batch" for the first axis of
/// the first input, and otherwise such as "mask_1".
[[nodiscard]] inline std::vector<Dims> free_shapes(const Program& program) {
  Symbols symbols;
  std::vector<Dims> shapes;
  for (const Input& input : program.inputs) {
    Dims& shape = shapes.emplace_back();
    for (const Formula& size : program.tensors[input.tensor].shape) {
      const bool is_first = shapes.size() == 1 && shape.empty();
      for (const std::string& symbol : symbols_in(size))
        symbols.try_emplace(symbol, Extent::named(is_first ? "batch" : cat(input.name, "_", shape.size())));
      shape.push_back(extent_of(evaluate(*size, symbols)));
    }
  }
  return shapes;
}

/// An input's axis is a constant, or `a * symbol + b`. The shapes have the right ranks, and the rest is checked here.
[[nodiscard]] inline Symbols bind_symbols(const Program& program, const std::vector<Dims>& shapes) {
  Symbols symbols;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Input& input = program.inputs[i];
    for (std::size_t axis = 0; axis < shapes[i].size(); ++axis) {
      const Formula& size = program.tensors[input.tensor].shape[axis];
      const Extent given = shapes[i][axis];
      const auto size_with = [&](const std::string& symbol, Extent value) {
        symbols.insert_or_assign(symbol, value);
        return extent_of(evaluate(*size, symbols));
      };
      for (const std::string& symbol : symbols_in(size)) {
        if (symbols.contains(symbol)) continue;
        const Extent offset = size_with(symbol, 0);
        size_with(symbol, (given - offset) / (size_with(symbol, 1) - offset));
      }
      if (const Extent wanted = extent_of(evaluate(*size, symbols)); wanted != given) {
        fail("axis ", axis, " of the input '", legible(input.name), "' is ", given, ", but the export needs ", wanted,
             symbols_in(size).empty() ? ". To free an axis, name it in torch.export.export's dynamic_shapes" : "");
      }
      symbols.insert_or_assign(axis_symbol(input.name, axis), given);
    }
  }
  return symbols;
}

/// The graph holds only the branches that the export's inputs took, so it is wrong for sizes that would take others.
inline void check_assumptions(const Program& program, const std::vector<Dims>& shapes) {
  constexpr std::string_view advice = ". Export it with an example of such sizes, or with wider ranges";
  const Symbols symbols = bind_symbols(program, shapes);
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Input& input = program.inputs[i];
    for (std::size_t axis = 0; axis < shapes[i].size(); ++axis) {
      for (const std::string& symbol : symbols_in(program.tensors[input.tensor].shape[axis])) {
        const auto range = program.ranges.find(symbol);
        if (range == program.ranges.end()) continue;
        // Export starts every range at 2, and PyTorch then lets 1 pass.
        const auto [least, most] = range->second;
        const std::int64_t value = symbols.at(symbol).value();
        if (value <= most && (value >= least || least <= 2)) continue;
        fail("axis ", axis, " of the input '", legible(input.name), "' is ", shapes[i][axis],
             ", but the model was exported for ", value > most ? cat("at most ", most) : cat("at least ", least),
             advice);
      }
    }
  }
  for (const Guard& guard : program.guards) {
    const auto is_known = [&](const std::string& symbol) { return symbols.contains(symbol); };
    if (!std::ranges::all_of(symbols_in(guard.condition), is_known)) continue;
    if (real_of(evaluate(*guard.condition, symbols)) != 0) continue;
    std::vector<std::string> given;
    for (const Dims& shape : shapes) given.push_back(cat("[", join(shape), "]"));
    fail("the export assumes ", guard.text, ", which is false for ", join(given), advice);
  }
}

[[nodiscard]] inline std::vector<Dims> shapes_of(const Values& inputs) {
  std::vector<Dims> shapes;
  for (const Value& input : inputs) shapes.push_back(input.shape());
  return shapes;
}

}  // namespace tsched::detail::pt2
