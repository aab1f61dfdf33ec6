#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tsched/core/dtype.hpp"
#include "tsched/core/extent.hpp"
#include "tsched/pytorch/expression.hpp"

namespace tsched::detail::pt2 {

/// The extent that each symbol stands for.
using Symbols = std::map<std::string, Extent>;

/// A truth is the extent 0 or 1.
using Number = std::variant<Extent, double>;

[[nodiscard]] inline double real_of(const Number& number) {
  const auto* extent = std::get_if<Extent>(&number);
  if (extent == nullptr) return std::get<double>(number);
  if (!extent->is_constant())
    fail("the model needs the value of ", *extent, " while its graph is built; give that axis a constant size");
  return static_cast<double>(extent->value());
}

[[nodiscard]] inline Extent extent_of(const Number& number) {
  if (const auto* extent = std::get_if<Extent>(&number)) return *extent;
  const double real = std::get<double>(number);
  if (real != std::trunc(real) || !can_hold(DType::i64, real)) fail(real, " is no size");
  return static_cast<std::int64_t>(real);
}

/// Of two integers, and of two reals.
struct Arithmetic {
  Extent (*on_extents)(Extent, Extent);
  double (*on_reals)(double, double);
};

[[nodiscard]] inline Extent power(Extent base, Extent exponent) {
  const double count = real_of(exponent);
  if (count < 0 || count > 62) fail("a size has the exponent ", exponent);
  Extent result = 1;
  for (int i = 0; i < count; ++i) result = result * base;
  return result;
}

[[nodiscard]] inline const Arithmetic* arithmetic_named(std::string_view head) {
  constexpr auto floored = [](double a, double b) { return std::floor(a / b); };
  constexpr Arithmetic quotient{[](Extent a, Extent b) { return a / b; }, floored};
  constexpr Arithmetic remainder{[](Extent a, Extent b) { return a % b; },
                                 [](double a, double b) { return a - b * std::floor(a / b); }};
  constexpr Arithmetic least{[](Extent a, Extent b) { return min(a, b); },
                             [](double a, double b) { return std::min(a, b); }};
  constexpr Arithmetic most{[](Extent a, Extent b) { return max(a, b); },
                            [](double a, double b) { return std::max(a, b); }};
  constexpr Arithmetic raised{&power, [](double a, double b) { return std::pow(a, b); }};
  constexpr Arithmetic ratio{nullptr, [](double a, double b) { return a / b; }};
  static const std::map<std::string_view, Arithmetic> table{
      {"Add", {[](Extent a, Extent b) { return a + b; }, [](double a, double b) { return a + b; }}},
      {"Subtract", {[](Extent a, Extent b) { return a - b; }, [](double a, double b) { return a - b; }}},
      {"Mul", {[](Extent a, Extent b) { return a * b; }, [](double a, double b) { return a * b; }}},
      {"FloorDiv", quotient},
      {"CleanDiv", quotient},
      {"Mod", remainder},
      {"PythonMod", remainder},
      {"Min", least},
      {"min", least},
      {"Max", most},
      {"max", most},
      {"Pow", raised},
      {"PowByNatural", raised},
      {"FloatPow", {nullptr, raised.on_reals}},
      {"Rational", ratio},
      {"IntTrueDiv", ratio},
      {"FloatTrueDiv", ratio}};
  const auto found = table.find(head);
  return found == table.end() ? nullptr : &found->second;
}

[[nodiscard]] inline std::optional<Number> apply_unary(std::string_view head, const Number& x) {
  if (head == "Integer" || head == "Identity") return x;
  if (head == "ToFloat" || head == "float" || head == "Float") return real_of(x);
  if (head.ends_with("sqrt")) return std::sqrt(real_of(x));
  if (head.ends_with("log2")) return std::log2(real_of(x));
  if (head == "Not") return Extent(real_of(x) == 0 ? 1 : 0);
  if (head == "Abs" || head == "abs") return real_of(x) < 0 ? Number(Extent(0) - extent_of(x)) : x;
  if (head == "FloorToInt" || head == "floor") return extent_of(std::floor(real_of(x)));
  if (head == "CeilToInt" || head == "ceiling" || head == "ceil") return extent_of(std::ceil(real_of(x)));
  if (head == "TruncToInt" || head == "trunc") return extent_of(std::trunc(real_of(x)));
  if (head == "RoundToInt" || head == "round") return extent_of(std::nearbyint(real_of(x)));
  return std::nullopt;
}

[[nodiscard]] inline std::optional<bool> apply_logic(std::string_view head, const Number& a, const Number& b) {
  if (head == "Equality") return a == b || real_of(a) == real_of(b);
  if (head == "Unequality") return a != b && real_of(a) != real_of(b);
  if (head == "LessThan") return real_of(a) <= real_of(b);
  if (head == "GreaterThan") return real_of(a) >= real_of(b);
  if (head == "StrictLessThan") return real_of(a) < real_of(b);
  if (head == "StrictGreaterThan") return real_of(a) > real_of(b);
  if (head == "And") return real_of(a) != 0 && real_of(b) != 0;
  if (head == "Or") return real_of(a) != 0 || real_of(b) != 0;
  return std::nullopt;
}

[[nodiscard]] inline Number apply_binary(const std::string& head, const Number& a, const Number& b) {
  if (const std::optional<bool> truth = apply_logic(head, a, b)) return Extent(*truth ? 1 : 0);
  const Arithmetic* op = arithmetic_named(head);
  if (op == nullptr) fail("a size uses ", legible(head, 80), ", which tsched lacks");
  if (op->on_extents != nullptr && std::holds_alternative<Extent>(a) && std::holds_alternative<Extent>(b))
    return op->on_extents(std::get<Extent>(a), std::get<Extent>(b));
  return op->on_reals(real_of(a), real_of(b));
}

[[nodiscard]] inline Number evaluate(const Expression& expression, const Symbols& symbols) {
  const auto& [head, operands, text, integer, real] = expression;
  if (operands.empty()) {
    if (head == "integer") return Extent(integer);
    if (head == "real") return real;
    if (text == "true" || text == "True") return Extent(1);
    if (text == "false" || text == "False") return Extent(0);
    if (text == "oo" || text == "int_oo" || text == "math.inf") return std::numeric_limits<double>::infinity();
    double quoted = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), quoted).ec == std::errc{}) return quoted;
    fail("a size uses ", legible(text, 80), ", which tsched lacks");
  }
  if (head == "Symbol") {
    const auto found = symbols.find(operands[0].text);
    if (found != symbols.end()) return found->second;
    fail("the size ", legible(operands[0].text, 80),
         " does not follow from the inputs' shapes. It cannot depend on a tensor's values, as with item() or a mask");
  }
  Number result = evaluate(operands[0], symbols);
  if (head == "If" && operands.size() == 3) return evaluate(operands[real_of(result) != 0 ? 1 : 2], symbols);
  if (operands.size() == 1) {
    if (const std::optional<Number> mapped = apply_unary(head, result)) return *mapped;
    fail("a size uses ", legible(head, 80), ", which tsched lacks");
  }
  for (std::size_t i = 1; i < operands.size(); ++i) result = apply_binary(head, result, evaluate(operands[i], symbols));
  return result;
}

}  // namespace tsched::detail::pt2
