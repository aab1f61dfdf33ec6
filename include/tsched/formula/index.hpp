#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/core/array.hpp"
#include "tsched/core/small_vector.hpp"
#include "tsched/formula/scalar.hpp"

namespace tsched::detail {

/// A constant plus multiples of atoms, sorted by atom. An atom is an integer that the algebra does not take apart.
struct LinearForm {
  struct Term {
    int atom = 0;
    std::int64_t factor = 0;
    bool operator==(const Term&) const = default;
  };
  std::int64_t constant = 0;
  SmallVector<Term, 3> terms{};
  bool operator==(const LinearForm&) const = default;
};

struct Interval {
  std::int64_t low = 0;
  std::int64_t high = 0;  ///< included
};

/// Simplifies index arithmetic as it is written. Splitting an offset into coordinates and joining them again gives
/// the offset back, so chains of views cost nothing, and equal accesses can be recognised by comparing them.
class IndexAlgebra {
 public:
  IndexAlgebra(ScalarCode& code, DType type) : code_(&code), type_(type) {}

  [[nodiscard]] ScalarCode& code() const { return *code_; }

  /// An integer that the algebra knows only by its range.
  LinearForm opaque(Scalar value, Interval bounds) {
    if (bounds.low == bounds.high) return {bounds.low};
    return intern({.value = id_of(value.to(type_)), .bounds = bounds});
  }

  LinearForm variable(int number, std::int64_t extent) {
    return opaque(record(*code_, {.opcode = Opcode::variable, .type = type_, .immediate = number}), {0, extent - 1});
  }

  /// a + factor * b
  LinearForm add(LinearForm a, const LinearForm& b, std::int64_t factor) {
    accumulate(a, b, factor);
    while (join_digits(a)) {
    }
    return a;
  }

  /// Rounds down.
  LinearForm divide(const LinearForm& x, std::int64_t by) {
    const auto [whole, rest] = split(x, by);
    const Interval span = bounds(rest);
    if (span.high < by) return whole;
    if (const std::int64_t unit = coarse_unit(rest, by); unit > 1) {
      return add(whole, divide(split(rest, unit).first, by / unit), 1);
    }
    if (const std::optional<Atom> inner = lone_digit(rest, by)) {
      return add(whole, digit(inner->base, inner->divisor * by, inner->modulus / by), 1);
    }
    return add(whole, digit(rest, by, 0), 1);
  }

  /// From 0 to `by` - 1.
  LinearForm remainder(const LinearForm& x, std::int64_t by) {
    LinearForm rest = split(x, by).second;
    if (bounds(rest).high < by) return rest;
    if (const std::int64_t unit = coarse_unit(rest, by); unit > 1) {
      const auto [coarse, fine] = split(rest, unit);
      return add(fine, remainder(coarse, by / unit), unit);
    }
    if (const std::optional<Atom> inner = lone_digit(rest, by)) return digit(inner->base, inner->divisor, by);
    return digit(rest, 1, by);
  }

  [[nodiscard]] Interval bounds(const LinearForm& x) const {
    Interval sum{x.constant, x.constant};
    for (const auto [atom, factor] : x.terms) {
      const Interval part = atoms_[atom].bounds;
      sum.low += factor * (factor > 0 ? part.low : part.high);
      sum.high += factor * (factor > 0 ? part.high : part.low);
    }
    return sum;
  }

  [[nodiscard]] Scalar integer(std::int64_t value) const { return record_integer(*code_, value, type_); }

  /// The constant is added last, so that neighbouring accesses share the rest.
  [[nodiscard]] Scalar scalar(const LinearForm& x) const {
    std::optional<Scalar> sum;
    for (const auto [atom, factor] : x.terms) {
      const Scalar term = factor == 1 ? code_for(atom) : code_for(atom) * integer(factor);
      sum = sum ? *sum + term : term;
    }
    if (!sum) return integer(x.constant);
    return x.constant == 0 ? *sum : *sum + integer(x.constant);
  }

 private:
  /// An instruction's value, or the digit `base / divisor % modulus` of a base that is never negative.
  struct Atom {
    int value = -1;
    LinearForm base{};
    std::int64_t divisor = 1;
    std::int64_t modulus = 0;  ///< 0 for none
    Interval bounds{};
  };

  static void accumulate(LinearForm& sum, const LinearForm& x, std::int64_t factor) {
    sum.constant += factor * x.constant;
    for (const LinearForm::Term term : x.terms) {
      auto* place = std::ranges::lower_bound(sum.terms, term.atom, {}, &LinearForm::Term::atom);
      if (place == sum.terms.end() || place->atom != term.atom) place = sum.terms.insert(place, {term.atom, 0});
      place->factor += factor * term.factor;
      if (place->factor == 0) sum.terms.erase(place);
    }
  }

  LinearForm intern(const Atom& atom) {
    const auto same = [&](const Atom& known) {
      return known.value == atom.value && known.divisor == atom.divisor && known.modulus == atom.modulus &&
             known.base == atom.base;
    };
    const auto number = static_cast<int>(std::ranges::find_if(atoms_, same) - atoms_.begin());
    if (number == std::ssize(atoms_)) atoms_.push_back(atom);
    return {0, {{number, 1}}};
  }

  LinearForm digit(const LinearForm& base, std::int64_t divisor, std::int64_t modulus) {
    const Interval span = bounds(base);
    Interval values{span.low / divisor, span.high / divisor};
    if (values.high < modulus) modulus = 0;
    if (modulus != 0) values = {0, modulus - 1};
    if (values.low == values.high) return {values.low};
    if (divisor == 1 && modulus == 0) return base;
    return intern({.base = base, .divisor = divisor, .modulus = modulus, .bounds = values});
  }

  /// x = by * first + second, where the least value of `second` is from 0 to `by` - 1.
  [[nodiscard]] std::pair<LinearForm, LinearForm> split(const LinearForm& x, std::int64_t by) const {
    LinearForm whole;
    LinearForm rest{x.constant};
    for (const auto [atom, factor] : x.terms) {
      if (factor % by == 0) {
        whole.terms.push_back({atom, factor / by});
      } else {
        rest.terms.push_back({atom, factor});
      }
    }
    whole.constant = floor_div(bounds(rest).low, by);
    rest.constant -= whole.constant * by;
    return {std::move(whole), std::move(rest)};
  }

  /// The largest divisor of `by` that the finer terms of x never carry into.
  [[nodiscard]] std::int64_t coarse_unit(const LinearForm& x, std::int64_t by) const {
    std::int64_t best = 1;
    for (const LinearForm::Term term : x.terms) {
      const std::int64_t unit = std::gcd(term.factor, by);
      if (unit > best && bounds(split(x, unit).second).high < unit) best = unit;
    }
    return best;
  }

  [[nodiscard]] std::optional<Atom> lone_digit(const LinearForm& x, std::int64_t by) const {
    if (x.constant != 0 || x.terms.size() != 1 || x.terms[0].factor != 1) return std::nullopt;
    const Atom& atom = atoms_[x.terms[0].atom];
    return atom.value < 0 && atom.modulus % by == 0 ? std::optional(atom) : std::nullopt;
  }

  /// x % a + a * (x / a % b) is x % (a * b).
  bool join_digits(LinearForm& x) {
    for (const LinearForm::Term fine : x.terms) {
      for (const LinearForm::Term coarse : x.terms) {
        const Atom& low = atoms_[fine.atom];
        const Atom& high = atoms_[coarse.atom];
        if (low.modulus == 0 || high.value >= 0 || high.divisor != low.divisor * low.modulus ||
            coarse.factor != fine.factor * low.modulus || high.base != low.base) {
          continue;
        }
        const LinearForm joined = digit(LinearForm(low.base), low.divisor, low.modulus * high.modulus);
        accumulate(x, {0, {fine, coarse}}, -1);
        accumulate(x, joined, fine.factor);
        return true;
      }
    }
    return false;
  }

  /// Digits share their bases, so without a memo a chain of reshapes would take exponential time.
  [[nodiscard]] Scalar code_for(int atom) const {
    if (const auto known = written_.find(atom); known != written_.end()) return known->second;
    return written_.emplace(atom, scalar(atoms_[atom])).first->second;
  }

  [[nodiscard]] Scalar divided(Scalar x, std::int64_t by) const { return binary(Opcode::divide, x, integer(by)); }

  [[nodiscard]] Scalar scalar(const Atom& atom) const {
    if (atom.value >= 0) return record(*code_, Instruction(code_->instructions()[atom.value]));
    const Scalar quotient = atom.divisor == 1 ? scalar(atom.base) : divided(scalar(atom.base), atom.divisor);
    return atom.modulus == 0 ? quotient : binary(Opcode::remainder, quotient, integer(atom.modulus));
  }

  ScalarCode* code_;
  DType type_;
  std::vector<Atom> atoms_;
  mutable std::map<int, Scalar> written_;
};

/// One coordinate of an element, as a formula in a kernel's loop variables.
class Index {
 public:
  Index(IndexAlgebra& algebra, LinearForm form) : algebra_(&algebra), form_(std::move(form)) {}

  [[nodiscard]] const LinearForm& form() const { return form_; }
  [[nodiscard]] Scalar scalar() const { return algebra_->scalar(form_); }
  [[nodiscard]] Interval bounds() const { return algebra_->bounds(form_); }

  Index operator+(const Index& other) const { return with(algebra_->add(form_, other.form_, 1)); }
  Index operator-(const Index& other) const { return with(algebra_->add(form_, other.form_, -1)); }
  Index operator+(std::int64_t n) const { return with(algebra_->add(form_, {n}, 1)); }
  Index operator-(std::int64_t n) const { return *this + -n; }
  Index operator*(std::int64_t n) const { return with(algebra_->add({}, form_, n)); }
  Index operator/(std::int64_t n) const { return with(algebra_->divide(form_, n)); }
  Index operator%(std::int64_t n) const { return with(algebra_->remainder(form_, n)); }
  bool operator==(const Index& other) const { return form_ == other.form_; }

  /// The test for 0 <= index < extent, or nothing if that always holds.
  [[nodiscard]] std::optional<Scalar> within(std::int64_t extent) const {
    std::optional<Scalar> test;
    if (bounds().low < 0) test = !(scalar() < algebra_->integer(0));
    if (bounds().high >= extent) {
      const Scalar below = scalar() < algebra_->integer(extent);
      test = test ? *test && below : below;
    }
    return test;
  }

  [[nodiscard]] Index clamped(std::int64_t extent) const {
    const auto [low, high] = bounds();
    if (low >= 0 && high < extent) return *this;
    Scalar value = low < 0 ? maximum(scalar(), algebra_->integer(0)) : scalar();
    if (high >= extent) value = minimum(value, algebra_->integer(extent - 1));
    return with(algebra_->opaque(
        value, {std::clamp<std::int64_t>(low, 0, extent - 1), std::clamp<std::int64_t>(high, 0, extent - 1)}));
  }

 private:
  [[nodiscard]] Index with(LinearForm form) const { return {*algebra_, std::move(form)}; }

  IndexAlgebra* algebra_;
  LinearForm form_;
};

using Coordinates = std::vector<Index>;

[[nodiscard]] inline Index offset_of(IndexAlgebra& algebra, const Coordinates& at, const Sizes& strides) {
  Index offset(algebra, {});
  for (std::size_t axis = 0; axis < at.size(); ++axis) offset = offset + at[axis] * strides[axis];
  return offset;
}

/// The coordinates of a row-major offset.
[[nodiscard]] inline Coordinates coordinates_of(Index offset, const Sizes& sizes) {
  Coordinates at(sizes.size(), offset);
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    at[axis] = offset % sizes[axis];
    offset = offset / sizes[axis];
  }
  return at;
}

}  // namespace tsched::detail
