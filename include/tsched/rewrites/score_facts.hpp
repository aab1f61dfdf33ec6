#pragma once

// Abstract interpretation of the formula of a mask or a bias, on a band of attention's scores. It proves what holds for
// all data, however the formula was written.

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "tsched/graph/evaluate.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/indexing/scan.hpp"

namespace tsched::detail {

/// The scores whose key less their query is from `first` to `last`.
struct Band {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

/// What is known of a scalar throughout a band. Axes are those of the scores: batch, head, query and key.
struct ScalarFacts {
  /// All that it can be, if those are few. Otherwise it is empty.
  std::set<double> numbers{};
  /// An integer is the sum of each step times its coordinate, and of something from `low` to `high`.
  std::array<double, 4> steps{};
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  /// The least finite real that it can be or that went into it, if that is negative.
  double least = 0;
  /// The axes along which it may vary.
  std::bitset<4> axes{};

  [[nodiscard]] std::optional<double> only() const {
    return numbers.size() == 1 ? std::optional(*numbers.begin()) : std::nullopt;
  }
};

/// Its one assumption is that -inf plus anything is -inf.
class ScoreFacts final : public Evaluator {
 public:
  /// x has the elements of a tensor of `shape`, which broadcasts to the scores.
  ScoreFacts(Value x, const Sizes& shape, Sizes scores, bool follows_sums = true)
      : Evaluator(data_of(x.graph()), DType::i64), scores_(std::move(scores)), follows_sums_(follows_sums) {
    Coordinates at;
    for (int axis = 0; axis < 4; ++axis) at.push_back(variable(axis, shape[axis]));
    blaming([&] {
      result_ = id_of(value_at(x.id(), coordinates_of(offset_in(Layout::packed(shape), at), x.type().sizes())));
    });
  }

  [[nodiscard]] Band everywhere() const { return {1 - scores_[2], scores_[3] - 1}; }

  /// The band must hold a score on each of its diagonals.
  [[nodiscard]] ScalarFacts within(Band band) {
    band_ = band;
    facts_.clear();
    for (const Instruction& instruction : code().instructions()) facts_.push_back(derive(instruction));
    return facts_[result_];
  }

  /// The band's first diagonal that may hold anything but that number.
  [[nodiscard]] std::optional<std::int64_t> first_unlike(double number, Band band) {
    if (band.first > band.last || within(band).only() == number) return std::nullopt;
    if (band.first == band.last) return band.first;
    const std::int64_t middle = band.first + (band.last - band.first) / 2;
    const std::optional<std::int64_t> early = first_unlike(number, {band.first, middle});
    return early ? early : first_unlike(number, {middle + 1, band.last});
  }

 private:
  static constexpr std::size_t most_numbers = 8;
  /// Beyond these, a value counts as data.
  static constexpr int most_depth = 128;
  static constexpr int most_formulas = 4096;
  /// Sums of integers below this are exact in a double.
  static constexpr double most_integer = 0x1p40;

  struct Span {
    double low;
    double high;
  };

  std::optional<Scalar> fetch(ValueId id, const Coordinates& at) override {
    const Node& node = data().producer(id);
    const TensorType& type = data().type(id);
    const bool is_copy = node.op.as<StopGradient>() != nullptr;
    const bool has_formula = node.op.has_formula() && !node.origin.has_users_gradient;
    if ((is_copy || has_formula) && depth_ < most_depth && formulas_ < most_formulas) {
      ++formulas_;
      ++depth_;
      const Scalar value = is_copy ? value_at(node.inputs[0], at) : formula(id, at);
      --depth_;
      return value;
    }
    if (sums_zeros(node)) return record_integer(code(), 0, type.dtype);
    if (const auto* state = node.op.as<ReadState>(); state != nullptr && state->role == Role::constant) {
      const auto& make = first_values_of(state->options.initial).make;
      const bool is_whole = !state->placement.part_of && !state->piece;
      if (make && is_whole && !constants_.contains(id)) constants_[id] = make().values<double>();
    }
    return load(static_cast<int>(id), type.dtype, Layout::packed(type.sizes()), at);
  }

  /// Documents are numbered by a running count of the places where positions jump, and there may be none.
  [[nodiscard]] bool sums_zeros(const Node& node) const {
    if (!follows_sums_ || node.op.as<CumulativeSum>() == nullptr) return false;
    const Value terms = data().value(node.inputs[0]);
    if (is_real(terms.dtype())) return false;
    const std::int64_t length = terms.type().sizes().back();
    const Sizes rows{terms.type().elements() / length, 1, 1, length};
    ScoreFacts facts(terms, rows, rows, false);
    return !facts.first_unlike(0, facts.everywhere());
  }

  [[nodiscard]] ScalarFacts derive(const Instruction& instruction) const {
    const DType type = instruction.type;
    if (instruction.opcode == Opcode::constant) {
      const double number = is_real(type) ? instruction.real() : static_cast<double>(instruction.immediate);
      return std::isnan(number) ? ScalarFacts{} : settled({.numbers = {number}}, type);
    }
    if (const ScalarFacts* same = chosen_argument(instruction)) return *same;

    ScalarFacts facts;
    if (instruction.opcode == Opcode::variable) {
      facts.low = facts.high = 0;
      facts.steps[instruction.immediate] = 1;
      facts.axes.set(instruction.immediate);
    } else if (instruction.opcode == Opcode::load) {
      facts.numbers = loaded(instruction);
    } else if (instruction.opcode == Opcode::select) {
      facts.numbers = either(argument(instruction, 1), argument(instruction, 2));
    } else if (const std::optional<ScalarFacts> exact = from_integers(instruction)) {
      facts = *exact;
    } else {
      facts.numbers = folded(instruction);
    }
    for (const int id : instruction.args) {
      if (id < 0) continue;
      facts.axes |= facts_[id].axes;
      if (is_real(type) && facts.numbers.empty()) facts.least = std::min(facts.least, facts_[id].least);
    }
    return settled(std::move(facts), type);
  }

  /// Makes the numbers and the bounds agree, and forgets an integer that might have wrapped around.
  [[nodiscard]] ScalarFacts settled(ScalarFacts facts, DType type) const {
    if (is_logical(type) && facts.numbers.empty()) facts.numbers = {0, 1};
    if (is_real(type)) {
      for (const double x : facts.numbers) facts.least = std::isfinite(x) ? std::min(facts.least, x) : facts.least;
    } else {
      if (!facts.numbers.empty()) {
        facts.low = *facts.numbers.begin();
        facts.high = *facts.numbers.rbegin();
      }
      const auto is_small = [](double x) { return std::abs(x) < most_integer; };
      const auto [low, high] = span(facts);
      if (!is_small(low) || !is_small(high) || !std::ranges::all_of(facts.steps, is_small) || !can_hold(type, low) ||
          !can_hold(type, high)) {
        return {.axes = facts.axes};
      }
      if (facts.numbers.empty() && high - low < most_numbers) {
        for (int i = 0; i <= high - low; ++i) facts.numbers.insert(low + i);
      }
    }
    if (facts.only()) facts.axes.reset();
    return facts;
  }

  /// The first query of a diagonal, and its last.
  [[nodiscard]] std::array<std::int64_t, 2> queries_on(std::int64_t diagonal) const {
    return {std::max<std::int64_t>(0, -diagonal), std::min(scores_[2], scores_[3] - diagonal) - 1};
  }

  /// An integer's extremes lie at the band's corners.
  [[nodiscard]] Span span(const ScalarFacts& x) const {
    Span found{HUGE_VAL, -HUGE_VAL};
    for (const std::int64_t edge : {band_.first, band_.last, std::int64_t{0}, scores_[3] - scores_[2]}) {
      const std::int64_t diagonal = std::clamp(edge, band_.first, band_.last);
      for (const std::int64_t query : queries_on(diagonal)) {
        const double here =
            x.steps[2] * static_cast<double>(query) + x.steps[3] * static_cast<double>(query + diagonal);
        found = {std::min(found.low, here), std::max(found.high, here)};
      }
    }
    for (const std::size_t axis : {0, 1})
      (x.steps[axis] < 0 ? found.low : found.high) += x.steps[axis] * static_cast<double>(scores_[axis] - 1);
    return {found.low + x.low, found.high + x.high};
  }

  /// A missing argument is the first again.
  [[nodiscard]] const ScalarFacts& argument(const Instruction& instruction, std::size_t which) const {
    return facts_[instruction.args[instruction.args[which] < 0 ? 0 : which]];
  }

  [[nodiscard]] DType argument_type(const Instruction& instruction) const {
    return instructions_->at(instruction.args[0]).type;
  }

  /// a + factor * b, for integers.
  [[nodiscard]] static ScalarFacts combined(const ScalarFacts& a, const ScalarFacts& b, double factor) {
    ScalarFacts sum{.low = a.low + factor * (factor < 0 ? b.high : b.low),
                    .high = a.high + factor * (factor < 0 ? b.low : b.high)};
    for (std::size_t axis = 0; axis < 4; ++axis) sum.steps[axis] = a.steps[axis] + factor * b.steps[axis];
    return sum;
  }

  [[nodiscard]] Span difference(const Instruction& instruction) const {
    return span(combined(argument(instruction, 0), argument(instruction, 1), -1));
  }

  /// The argument that an instruction gives throughout the band, if there is one.
  [[nodiscard]] const ScalarFacts* chosen_argument(const Instruction& instruction) const {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::select) {
      const std::optional<double> test = argument(instruction, 0).only();
      return test ? &argument(instruction, *test != 0 ? 1 : 2) : nullptr;
    }
    if ((opcode == Opcode::min || opcode == Opcode::max) && is_integer(instruction.type)) {
      const auto [low, high] = difference(instruction);
      if (high <= 0 || low >= 0) return &argument(instruction, (high <= 0) == (opcode == Opcode::min) ? 0 : 1);
    }
    for (std::size_t i = 0; i < 2 && opcode == Opcode::add; ++i) {
      if (argument(instruction, i).only() == -HUGE_VAL) return &argument(instruction, i);
    }
    return nullptr;
  }

  /// What follows from the steps and bounds of integer arguments.
  [[nodiscard]] std::optional<ScalarFacts> from_integers(const Instruction& instruction) const {
    if (!is_integer(argument_type(instruction))) return std::nullopt;
    const ScalarFacts& a = argument(instruction, 0);
    const ScalarFacts& b = argument(instruction, 1);
    const ScalarFacts zero{.low = 0, .high = 0};
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::convert && is_integer(instruction.type)) return combined(zero, a, 1);
    if (opcode == Opcode::add || opcode == Opcode::subtract) return combined(a, b, opcode == Opcode::add ? 1 : -1);
    if (opcode == Opcode::multiply) {
      return b.only() ? combined(zero, a, *b.only()) : a.only() ? combined(zero, b, *a.only()) : ScalarFacts{};
    }
    if (!is_comparison(opcode)) return std::nullopt;
    const auto [low, high] = difference(instruction);
    const double below = opcode == Opcode::less ? -1 : 0;
    const bool is_equality = opcode == Opcode::equal;
    if (high <= below && (!is_equality || low >= 0)) return ScalarFacts{.numbers = {1.0}};
    return low > below || (is_equality && high < 0) ? ScalarFacts{.numbers = {0.0}} : ScalarFacts{};
  }

  [[nodiscard]] static std::set<double> either(const ScalarFacts& a, const ScalarFacts& b) {
    std::set<double> all = a.numbers;
    all.insert(b.numbers.begin(), b.numbers.end());
    return a.numbers.empty() || b.numbers.empty() || all.size() > most_numbers ? std::set<double>{} : all;
  }

  /// NaN for an instruction that is not followed.
  [[nodiscard]] static double apply(Opcode opcode, double a, double b) {
    switch (opcode) {
      case Opcode::convert: return a;
      case Opcode::negate: return -a;
      case Opcode::add: return a + b;
      case Opcode::subtract: return a - b;
      case Opcode::logical_and:
      case Opcode::multiply: return a * b;
      case Opcode::logical_or:
      case Opcode::max: return std::max(a, b);
      case Opcode::min: return std::min(a, b);
      case Opcode::logical_not: return 1 - a;
      case Opcode::less: return a < b ? 1 : 0;
      case Opcode::less_equal: return a <= b ? 1 : 0;
      case Opcode::equal: return a == b ? 1 : 0;
      default: return NAN;
    }
  }

  /// The results for all numbers that the arguments can be.
  [[nodiscard]] std::set<double> folded(const Instruction& instruction) const {
    std::set<double> results;
    for (const double a : argument(instruction, 0).numbers) {
      for (const double b : argument(instruction, 1).numbers) {
        const double exact = apply(instruction.opcode, a, b);
        if (std::isnan(exact)) return {};
        results.insert(
            with_element(instruction.type, [&]<Element T>(T) { return convert<double>(convert<T>(exact)); }));
      }
    }
    return results.size() > most_numbers ? std::set<double>{} : results;
  }

  /// What a load finds in a constant tensor. It is empty for data.
  [[nodiscard]] std::set<double> loaded(const Instruction& instruction) const {
    const auto constant = constants_.find(static_cast<ValueId>(instruction.immediate));
    if (constant == constants_.end()) return {};
    const std::vector<double>& elements = constant->second;
    std::set<double> found;
    if (instruction.args[1] >= 0 && argument(instruction, 1).only() != 1) found.insert(0);
    const auto take = [&](double first, double step, std::int64_t count) {
      double last = NAN;
      for (std::int64_t i = 0; i < count; ++i) {
        const double place = first + step * static_cast<double>(i);
        if (place < 0 || place >= static_cast<double>(elements.size())) continue;
        const double element = elements[static_cast<std::size_t>(place)];
        if (std::exchange(last, element) == element) continue;
        if (std::isnan(element)) return false;
        found.insert(element);
        if (found.size() > most_numbers) return false;
      }
      return true;
    };
    const ScalarFacts& at = argument(instruction, 0);
    if (at.low != at.high) return take(0, 1, std::ssize(elements)) ? found : std::set<double>{};
    const auto count = [&](std::size_t axis) { return at.steps[axis] == 0 ? 1 : scores_[axis]; };
    for (std::int64_t matrix = 0; matrix < count(0) * count(1); ++matrix) {
      for (std::int64_t query = 0; query < count(2); ++query) {
        // Where all queries read the same elements, the first stands for them all.
        const std::int64_t last_query = query + scores_[2] - count(2);
        const std::int64_t key = std::max<std::int64_t>(query + band_.first, 0);
        const std::array place{matrix / count(1), matrix % count(1), query, key};
        double first = at.low;
        for (std::size_t axis = 0; axis < 4; ++axis) first += at.steps[axis] * static_cast<double>(place[axis]);
        const std::int64_t keys = std::min(last_query + band_.last + 1, scores_[3]) - key;
        if (!take(first, at.steps[3], std::min(keys, count(3)))) return {};
      }
    }
    return found;
  }

  Sizes scores_;
  bool follows_sums_;
  const std::vector<Instruction>* instructions_ = &code().instructions();
  int depth_ = 0;
  int formulas_ = 0;
  int result_ = 0;
  std::map<ValueId, std::vector<double>> constants_;
  Band band_;
  /// For each instruction so far, on `band_`.
  std::vector<ScalarFacts> facts_;
};

/// The number that all of x's elements are proved to be.
[[nodiscard]] inline std::optional<double> only_number(Value x) {
  const Sizes flat{x.type().elements(), 1, 1, 1};
  return ScoreFacts(x, flat, flat).within({}).only();
}

}  // namespace tsched::detail
