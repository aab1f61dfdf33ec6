#pragma once

// Formulas of sizes. PyTorch saves shapes as SymPy's constructors, and its assumptions as Python, so one grammar reads
// both. Nothing is ever run.

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/io/legible.hpp"

namespace tsched::detail::pt2 {

/// Python's operators have SymPy's names. The leaves are "integer", "real", "text" and "name".
struct Expression {
  std::string head;
  std::vector<Expression> operands{};
  std::string text{};
  std::int64_t integer = 0;
  double real = 0;
};

/// The symbol for an axis of an input, which Python writes as `L['x'].size()[0]`.
[[nodiscard]] inline std::string axis_symbol(std::string_view input, std::size_t axis) {
  return cat(input, ".size(", axis, ")");
}

class ExpressionParser {
 public:
  [[nodiscard]] static Expression parse(std::string_view text) {
    ExpressionParser parser(text);
    Expression result = parser.conditional();
    if (!parser.skip_spaces().empty()) parser.refuse();
    return result;
  }

 private:
  struct Operator {
    std::string_view sign;
    std::string_view head;
    int precedence;
  };
  /// A sign comes before those that are its start.
  static constexpr std::array<Operator, 15> operators{{{"or ", "Or", 1},
                                                       {"and ", "And", 2},
                                                       {"==", "Equality", 4},
                                                       {"!=", "Unequality", 4},
                                                       {"<=", "LessThan", 4},
                                                       {">=", "GreaterThan", 4},
                                                       {"<", "StrictLessThan", 4},
                                                       {">", "StrictGreaterThan", 4},
                                                       {"+", "Add", 5},
                                                       {"-", "Subtract", 5},
                                                       {"**", "Pow", 8},
                                                       {"*", "Mul", 6},
                                                       {"//", "FloorDiv", 6},
                                                       {"/", "FloatTrueDiv", 6},
                                                       {"%", "PythonMod", 6}}};
  /// It bounds the recursion here, and in whatever walks the result.
  static constexpr int most_terms = 500;

  explicit ExpressionParser(std::string_view text) : whole_(text), rest_(text) {}

  [[noreturn]] void refuse() const { fail("cannot read the size \"", legible(whole_, 200), "\""); }

  std::string_view skip_spaces() { return rest_ = rest_.substr(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  bool take(std::string_view sign) {
    if (!skip_spaces().starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  void expect(std::string_view sign) {
    if (!take(sign)) refuse();
  }

  std::string take_word() {
    const auto is_part = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, is_part));
    rest_.remove_prefix(word.size());
    return std::string(word);
  }

  template <std::same_as<Expression>... Operands>
  static Expression apply(std::string_view head, Operands... operands) {
    Expression result{std::string(head)};
    (result.operands.push_back(std::move(operands)), ...);
    return result;
  }

  Expression conditional() {
    Expression chosen = binary(1);
    if (!take("if ")) return chosen;
    Expression test = binary(1);
    expect("else ");
    return apply("If", std::move(test), std::move(chosen), conditional());
  }

  Expression binary(int least) {
    if (++terms_ > most_terms) refuse();
    Expression left = take("not ") ? apply("Not", binary(3))
                      : take("-")  ? apply("Subtract", Expression{"integer"}, binary(7))
                                   : atom();
    for (;;) {
      const auto is_next = [&](const Operator& each) { return skip_spaces().starts_with(each.sign); };
      const auto* found = std::ranges::find_if(operators, is_next);
      if (found == operators.end() || found->precedence < least) return left;
      expect(found->sign);
      left = apply(found->head, std::move(left), binary(found->precedence + 1));
    }
  }

  Expression atom() {
    if (take("(")) {
      Expression inner = conditional();
      expect(")");
      return inner;
    }
    if (take("'")) {
      Expression quoted{.head = "text", .text = std::string(rest_.substr(0, rest_.find('\'')))};
      rest_.remove_prefix(quoted.text.size());
      expect("'");
      return quoted;
    }
    if (!rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_[0])) != 0) return number();
    if (take("L[")) return input_size();
    std::string word = take_word();
    if (word.empty()) refuse();
    if (!take("(")) return {.head = "name", .text = std::move(word)};
    word.erase(0, word.rfind('.') + 1);  // math.floor is floor, and torch.sym_max is max
    return call(word.starts_with("sym_") ? word.substr(4) : word);
  }

  Expression number() {
    Expression result{"integer"};
    const char* end = rest_.data() + rest_.size();
    const char* start = rest_.data();
    const auto whole = std::from_chars(start, end, result.integer);
    const auto real = std::from_chars(start, end, result.real);
    if (real.ec != std::errc{}) refuse();
    if (whole.ec != std::errc{} || whole.ptr != real.ptr) result.head = "real";
    rest_.remove_prefix(real.ptr - rest_.data());
    return result;
  }

  Expression call(std::string head) {
    Expression result{std::move(head)};
    do {
      Expression operand = conditional();
      if (take("=")) {
        conditional();  // such as positive=True
      } else {
        result.operands.push_back(std::move(operand));
      }
    } while (take(","));
    expect(")");
    if (result.operands.empty()) refuse();
    return result;
  }

  /// After `L[`: the path of an input, and one of its sizes.
  Expression input_size() {
    std::vector<std::string> path;
    do {
      const Expression key = binary(1);
      path.push_back(key.head == "text" ? key.text : cat(key.integer));
      expect("]");
    } while (take("["));
    expect(".size()[");
    const Expression axis = binary(1);
    expect("]");
    return apply("Symbol", Expression{.head = "text", .text = axis_symbol(join(path, "."), axis.integer)});
  }

  std::string_view whole_;
  std::string_view rest_;
  int terms_ = 0;
};

/// A bound on the terms, and on 2 to the degree, of the polynomial that the expression multiplies out to.
[[nodiscard]] inline double expansion_of(const Expression& expression) {
  const std::vector<Expression>& operands = expression.operands;
  if (expression.head == "Symbol") return 2;
  if (expression.head.starts_with("Pow") && operands.size() == 2) {
    const Expression& exponent = operands[1].operands.empty() ? operands[1] : operands[1].operands[0];
    return std::pow(expansion_of(operands[0]), std::max(exponent.real, 1.0)) * expansion_of(operands[1]);
  }
  const bool adds = expression.head == "Add" || expression.head == "Subtract";
  double total = adds ? 0 : 1;
  for (const Expression& each : operands) total = adds ? total + expansion_of(each) : total * expansion_of(each);
  const bool repeats_operands =
      expression.head.ends_with("Mod") || expression.head == "Max" || expression.head == "max";
  return repeats_operands ? 2 * total : total;
}

}  // namespace tsched::detail::pt2
