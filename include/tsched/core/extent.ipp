#pragma once

#include <algorithm>
#include <concepts>
#include <iterator>
#include <mutex>
#include <numeric>
#include <utility>

#include "tsched/core/extent.hpp"

namespace tsched {
namespace detail {

/// The process's one copy of the value.
template <std::totally_ordered T>
[[nodiscard]] const T* interned(T value) {
  static std::mutex mutex;
  static std::set<T> known;
  const std::scoped_lock lock(mutex);
  return &*known.insert(std::move(value)).first;
}

[[nodiscard]] inline std::int64_t positive_divisor(std::int64_t divisor) {
  if (divisor < 1) fail("an extent cannot be divided by ", divisor);
  return divisor;
}

[[nodiscard]] inline std::int64_t value_of(const ExtentFactor& factor, const std::vector<Size>& sizes) {
  if (factor.kind == ExtentFactor::Kind::named) {
    const auto size = std::ranges::find(sizes, factor.text, &Size::name);
    if (size == sizes.end()) fail("the extent '", factor.text, "' has no size; give it one in Options::sizes");
    return size->value;
  }
  const std::int64_t a = factor.operands[0].value(sizes);
  const std::int64_t b = factor.operands[1].value(sizes);
  return factor.kind == ExtentFactor::Kind::least ? std::min(a, b) : floor_div(a, positive_divisor(b));
}

}  // namespace detail

TSCHED_API Extent Extent::named(std::string_view name) { return of({std::string(name), Factor::Kind::named, {}}); }

TSCHED_API std::int64_t Extent::value(const std::vector<Size>& sizes) const {
  std::int64_t sum = 0;
  for (const auto& [factors, scale] : polynomial()) {
    std::int64_t term = scale;
    for (const Factor& factor : factors) term = detail::checked_multiply(term, detail::value_of(factor, sizes));
    sum = detail::checked_add(sum, term);
  }
  return sum;
}

TSCHED_API bool detail::is_polynomial_in(Extent extent, std::string_view name) {
  for (const auto& term : extent.polynomial()) {
    for (const ExtentFactor& factor : term.first) {
      if (std::ranges::any_of(factor.operands, [&](Extent operand) { return mentions(operand, name); })) return false;
    }
  }
  return true;
}

TSCHED_API Extent operator+(Extent a, Extent b) {
  if (a.is_constant() && b.is_constant()) return detail::checked_add(a.constant_, b.constant_);
  Extent::Polynomial sum = a.polynomial();
  for (const auto& [names, factor] : b.polynomial()) sum[names] = detail::checked_add(sum[names], factor);
  return Extent(std::move(sum));
}

TSCHED_API Extent operator*(Extent a, Extent b) {
  if (a.is_constant() && b.is_constant()) return detail::checked_multiply(a.constant_, b.constant_);
  Extent::Polynomial product;
  for (const auto& [left, left_factor] : a.polynomial()) {
    for (const auto& [right, right_factor] : b.polynomial()) {
      Extent::Monomial names = left;
      names.insert(right.begin(), right.end());
      product[names] = detail::checked_add(product[names], detail::checked_multiply(left_factor, right_factor));
    }
  }
  return Extent(std::move(product));
}

TSCHED_API Extent operator-(Extent a, Extent b) { return a + b * -1; }

TSCHED_API Extent operator/(Extent a, Extent b) {
  if (b.is_constant()) return a.floor_quotient(detail::positive_divisor(b.constant_));
  const std::optional<Extent> exact = a.exact_quotient(b);
  return exact ? *exact : a.unsimplified_quotient(b);
}

TSCHED_API Extent operator%(Extent a, Extent b) { return a - a / b * b; }

TSCHED_API Extent min(Extent a, Extent b) {
  if (a.is_constant() && b.is_constant()) return std::min(a.constant_, b.constant_);
  if ((b - a).is_never_negative()) return a;
  if ((a - b).is_never_negative()) return b;
  if (to_string(b) < to_string(a)) std::swap(a, b);
  return Extent::of({detail::cat("min(", a, ", ", b, ")"), Extent::Factor::Kind::least, {a, b}});
}

TSCHED_API Extent max(Extent a, Extent b) { return a + b - min(a, b); }

TSCHED_API bool detail::are_proportional(Extent a, Extent b) {
  return a * b.polynomial().rbegin()->second == b * a.polynomial().rbegin()->second;
}

TSCHED_API std::string to_string(Extent extent) {
  std::string text;
  for (const auto& [factors, scale] : extent.polynomial()) {
    std::vector<std::string> parts;
    if (factors.empty() || (scale != 1 && scale != -1)) parts.push_back(detail::cat(scale).substr(scale < 0 ? 1 : 0));
    for (const Extent::Factor& factor : factors) parts.push_back(factor.text);
    text += (scale < 0 ? "-" : text.empty() ? "" : "+") + detail::join(parts, "*");
  }
  return text;
}

TSCHED_API Extent::Extent(Polynomial terms) {
  std::erase_if(terms, [](const Polynomial::value_type& term) { return term.second == 0; });
  if (terms.empty() || terms.rbegin()->first.empty()) {
    constant_ = terms.empty() ? 0 : terms.begin()->second;
    return;
  }
  terms_ = detail::interned(std::move(terms));
}

TSCHED_API Extent Extent::of(Factor factor) { return Extent(Polynomial{{Monomial{std::move(factor)}, 1}}); }

TSCHED_API Extent::Polynomial Extent::polynomial() const {
  return is_constant() ? Polynomial{{Monomial{}, constant_}} : *terms_;
}

TSCHED_API bool detail::mentions(Extent extent, std::string_view name) {
  const ExtentFactor wanted{std::string(name), ExtentFactor::Kind::named, {}};
  return !is_polynomial_in(extent, name) ||
         std::ranges::any_of(extent.polynomial(), [&](const auto& term) { return term.first.contains(wanted); });
}

TSCHED_API bool Extent::is_never_negative() const {
  const auto is_named = [](const Factor& factor) { return factor.kind == Factor::Kind::named; };
  std::int64_t at_one = 0;
  for (const auto& [factors, scale] : polynomial()) {
    if (!factors.empty() && (scale < 0 || !std::ranges::all_of(factors, is_named))) return false;
    if (__builtin_add_overflow(at_one, scale, &at_one)) return scale > 0;
  }
  return at_one >= 0;
}

TSCHED_API std::optional<Extent> Extent::exact_quotient(Extent divisor) const {
  // Long division, by degree and then by name.
  const auto leading = [](Extent extent) -> Polynomial::value_type {
    const Polynomial terms = extent.polynomial();
    return *std::ranges::max_element(terms, {}, [](const auto& term) { return term.first.size(); });
  };
  const auto [by, by_scale] = leading(divisor);
  Extent quotient = 0;
  for (Extent rest = *this; rest != 0; rest = *this - quotient * divisor) {
    const auto [top, scale] = leading(rest);
    if (scale % by_scale != 0 || !std::ranges::includes(top, by)) return std::nullopt;
    Monomial left;
    std::ranges::set_difference(top, by, std::inserter(left, left.end()));
    quotient = quotient + Extent(Polynomial{{left, scale / by_scale}});
  }
  return quotient;
}

TSCHED_API Extent Extent::floor_quotient(std::int64_t divisor) const {
  // Multiples of the divisor leave the quotient, and what stays is put in lowest terms.
  Polynomial whole;
  Polynomial rest;
  std::int64_t common = divisor;
  for (const auto& [factors, scale] : polynomial()) {
    const bool leaves = factors.empty() || scale % divisor == 0;
    whole[factors] = leaves ? detail::floor_div(scale, divisor) : 0;
    rest[factors] = scale - whole[factors] * divisor;
    if (!factors.empty()) common = std::gcd(common, scale);
  }
  if (common == divisor) return Extent(whole);
  for (auto& term : rest) term.second /= common;
  const Extent dividend(rest);
  divisor /= common;

  // (x / a + k) / b is (x + k a) / (a b), so a chain of strides makes one quotient.
  const Monomial& last = dividend.terms_->rbegin()->first;
  const Extent offset = dividend - Extent(Polynomial{{last, 1}});
  const Factor& inner = *last.begin();
  if (last.size() == 1 && offset.is_constant() && inner.kind == Factor::Kind::quotient)
    return Extent(whole) + (inner.operands[0] + offset * inner.operands[1]) / (inner.operands[1] * divisor);
  return Extent(whole) + dividend.unsimplified_quotient(divisor);
}

TSCHED_API Extent Extent::unsimplified_quotient(Extent divisor) const {
  const auto enclosed = [](Extent extent) {
    const std::string text = to_string(extent);
    return text.find_first_of("+-*") == std::string::npos ? text : detail::cat("(", text, ")");
  };
  return of({detail::cat("(", enclosed(*this), "/", enclosed(divisor), ")"), Factor::Kind::quotient, {*this, divisor}});
}

}  // namespace tsched
