#include "tsched/formula/index.hpp"

#include <doctest/doctest.h>

#include <random>

namespace index_tests {

using namespace tsched::detail;
using tsched::DType;

constexpr std::array<std::int64_t, 3> extents{24, 5, 6};
constexpr std::int64_t points = 24 * 5 * 6;

std::int64_t variable_at(std::int64_t point, std::int64_t which) {
  return which == 0 ? point / 30 : which == 1 ? point / 6 % 5 : point % 6;
}

/// Runs index code at one point. Kernels divide unsigned, so a negative dividend gives nonsense here too.
std::vector<std::int64_t> run(const ScalarCode& code, std::int64_t point) {
  std::vector<std::int64_t> values;
  for (const Instruction& instruction : code.instructions()) {
    const std::int64_t a = instruction.args[0] < 0 ? 0 : values[instruction.args[0]];
    const std::int64_t b = instruction.args[1] < 0 ? 0 : values[instruction.args[1]];
    std::int64_t& value = values.emplace_back(instruction.immediate);
    switch (instruction.opcode) {
      case Opcode::constant: break;
      case Opcode::variable: value = variable_at(point, value); break;
      case Opcode::add: value = a + b; break;
      case Opcode::multiply: value = a * b; break;
      case Opcode::divide: value = a < 0 ? -12345 : a / b; break;
      case Opcode::remainder: value = a < 0 ? -12345 : a % b; break;
      case Opcode::min: value = std::min(a, b); break;
      case Opcode::max: value = std::max(a, b); break;
      case Opcode::less: value = a < b ? 1 : 0; break;
      case Opcode::logical_not: value = 1 - a; break;
      case Opcode::logical_and: value = a & b; break;
      default: FAIL("an index needs no such instruction");
    }
  }
  return values;
}

struct Formula {
  Index index;
  /// At each point.
  Sizes values;
};

TEST_CASE("the index algebra agrees with plain integers") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    ScalarCode code;
    IndexAlgebra algebra(code, DType::i64);
    std::vector<Formula> formulas;
    for (int which = 0; which < 3; ++which) {
      formulas.push_back({{algebra, algebra.variable(which, extents[which])}, {}});
      for (std::int64_t point = 0; point < points; ++point) formulas.back().values.push_back(variable_at(point, which));
    }

    for (int step = 0; step < 14; ++step) {
      const Formula a = formulas[formulas.size() - 1 - random() % (random() % 2 == 0 ? 2 : formulas.size())];
      const Formula b = formulas[random() % formulas.size()];
      const std::int64_t n = std::array{1, 2, 2, 3, 4, 5, 6, 8, 12, 30}[random() % 10];
      const auto kind = random() % 9;
      const std::array results{
          a.index * n + b.index,         a.index - b.index, a.index + n,       a.index - n, a.index / n, a.index % n,
          a.index / n * n + a.index % n, a.index / 2 % n,   a.index.clamped(n)};
      Formula& made = formulas.emplace_back(Formula{results[kind], {}});
      for (std::int64_t point = 0; point < points; ++point) {
        const std::int64_t x = a.values[point];
        const std::int64_t y = b.values[point];
        const auto modulo = [n](std::int64_t v) { return (v % n + n) % n; };
        made.values.push_back(std::array{x * n + y, x - y, x + n, x - n, (x - modulo(x)) / n, modulo(x), x,
                                         modulo(x >> 1), std::clamp<std::int64_t>(x, 0, n - 1)}[kind]);
      }
    }

    std::vector<std::pair<int, int>> ids;
    for (const Formula& formula : formulas) {
      const std::optional<tsched::Scalar> test = formula.index.within(7);
      ids.emplace_back(tsched::detail::id_of(formula.index.scalar()), test ? tsched::detail::id_of(*test) : -1);
    }
    int wrong = 0;
    for (std::int64_t point = 0; point < points; ++point) {
      const std::vector<std::int64_t> values = run(code, point);
      for (std::size_t i = 0; i < formulas.size(); ++i) {
        const std::int64_t expected = formulas[i].values[point];
        const auto [low, high] = formulas[i].index.bounds();
        const bool within = ids[i].second < 0 || values[ids[i].second] != 0;
        wrong += values[ids[i].first] != expected || expected < low || expected > high ||
                 within != (expected >= 0 && expected < 7);
      }
    }
    CHECK_MESSAGE(wrong == 0, "seed ", seed);
  }
}

TEST_CASE("splitting an offset into coordinates and joining them gives the offset back") {
  const std::vector<Sizes> shapes{{720}, {24, 5, 6}, {2, 3, 4, 30}, {9, 1, 80}, {16, 45}, {5, 2, 2, 2, 18}};
  for (const Sizes& first : shapes) {
    for (const Sizes& second : shapes) {
      ScalarCode code;
      IndexAlgebra algebra(code, DType::i32);
      Coordinates at;
      for (const std::int64_t extent : first) at.emplace_back(algebra, algebra.variable(std::ssize(at), extent));
      const Index offset = offset_of(algebra, at, packed_strides(first));
      CHECK_MESSAGE((offset_of(algebra, coordinates_of(offset, second), packed_strides(second)) == offset), join(first),
                    " by way of ", join(second));
      CHECK((coordinates_of(offset, first) == at));
    }
  }
}

}  // namespace index_tests
