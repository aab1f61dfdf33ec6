#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <variant>

#include "tsched/aten/call.hpp"
#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/api/math.hpp"
#include "tsched/pytorch/evaluate.hpp"
#include "tsched/pytorch/program.hpp"

namespace tsched::detail::pt2 {

/// The values of a program's formulas in one call.
class Numbers {
 public:
  Numbers(Graph& graph, Symbols symbols) : graph_(&graph), symbols_(std::move(symbols)) {}

  /// The formula is the symbol that PyTorch made for `item()` of this tensor.
  void define(const Formula& formula, Value scalar) {
    if (formula->head == "Symbol") items_[formula->operands[0].text] = scalar;
  }

  [[nodiscard]] Number constant(const Formula& formula) {
    const auto known = constants_.find(formula.get());
    if (known != constants_.end()) return known->second;
    return constants_.emplace(formula.get(), evaluate(*formula, symbols_)).first->second;
  }

  /// What has no value yet, such as the root of a named extent, becomes a scalar that the graph computes.
  [[nodiscard]] aten::Argument argument(const Formula& formula) try {
    return as_argument(constant(formula));
  } catch (const Error&) {
    if (const Value scalar = computed(*formula)) return scalar;
    throw;
  }

 private:
  [[nodiscard]] static aten::Argument as_argument(const Number& number) {
    return std::visit([](auto each) { return aten::Argument(each); }, number);
  }

  /// In f64, as in Python. Empty if it is not plain arithmetic.
  [[nodiscard]] Value computed(const Expression& expression) const {
    const std::string& head = expression.head;
    if (head == "Symbol" && items_.contains(expression.operands[0].text))
      return cast(items_.at(expression.operands[0].text), DType::f64);
    try {
      return aten::Call(*graph_, {{"x", as_argument(evaluate(expression, symbols_))}}, {}).operand("x", DType::f64);
    } catch (const Error&) {
      if (expression.operands.empty() || head == "Symbol") return {};
    }
    Value result = computed(expression.operands[0]);
    for (std::size_t i = 1; result && i < expression.operands.size(); ++i) {
      const Value next = computed(expression.operands[i]);
      result = next ? combined(head, result, next) : next;
    }
    if (!result || expression.operands.size() > 1 || head == "ToFloat") return result;
    return head.ends_with("sqrt") ? sqrt(result) : Value{};
  }

  [[nodiscard]] static Value combined(const std::string& head, Value a, Value b) {
    if (head == "Add") return a + b;
    if (head == "Subtract") return a - b;
    if (head == "Mul") return a * b;
    if (head == "Max") return maximum(a, b);
    if (head == "Min") return minimum(a, b);
    if (head.ends_with("TrueDiv")) return a / b;
    if (head == "Equality") return cast(tsched::equal(a, b), DType::f64);
    if (head == "Unequality") return cast(not_equal(a, b), DType::f64);
    if (head.ends_with("LessThan")) return cast(head.starts_with("Strict") ? a < b : a <= b, DType::f64);
    if (head.ends_with("GreaterThan")) return cast(head.starts_with("Strict") ? a > b : a >= b, DType::f64);
    return head == "FloatPow" || head.starts_with("Pow") ? pow(a, b) : Value{};
  }

  Graph* graph_;
  Symbols symbols_;
  std::map<std::string, Value> items_;
  std::map<const Expression*, Number> constants_;
};

}  // namespace tsched::detail::pt2
