#pragma once

#include <algorithm>
#include <concepts>
#include <mutex>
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

}  // namespace detail

TSCHED_API Extent Extent::named(std::string_view name) { return Extent(Polynomial{{{std::string(name)}, 1}}); }

TSCHED_API std::int64_t Extent::value(const std::vector<Size>& sizes) const {
  std::int64_t sum = 0;
  for (const auto& [names, factor] : polynomial()) {
    std::int64_t term = factor;
    for (const std::string& name : names) {
      const auto size = std::ranges::find(sizes, name, &Size::name);
      if (size == sizes.end()) detail::fail("the extent '", name, "' has no size; give it one in Options::sizes");
      term = detail::checked_multiply(term, size->value);
    }
    sum = detail::checked_add(sum, term);
  }
  return sum;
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
      std::multiset<std::string> names = left;
      names.insert(right.begin(), right.end());
      product[names] = detail::checked_add(product[names], detail::checked_multiply(left_factor, right_factor));
    }
  }
  return Extent(std::move(product));
}

TSCHED_API bool are_proportional(Extent a, Extent b) {
  return a * b.polynomial().rbegin()->second == b * a.polynomial().rbegin()->second;
}

TSCHED_API std::string to_string(Extent extent) {
  std::vector<std::string> terms;
  for (const auto& [names, factor] : extent.polynomial()) {
    const std::string scale = names.empty() ? detail::cat(factor) : factor == 1 ? "" : detail::cat(factor, "*");
    terms.push_back(scale + detail::join(names, "*"));
  }
  return detail::join(terms, "+");
}

TSCHED_API Extent::Extent(Polynomial terms) {
  std::erase_if(terms, [](const Polynomial::value_type& term) { return term.second == 0; });
  if (terms.empty() || terms.rbegin()->first.empty()) {
    constant_ = terms.empty() ? 0 : terms.begin()->second;
    return;
  }
  terms_ = detail::interned(std::move(terms));
}

TSCHED_API Extent::Polynomial Extent::polynomial() const {
  return is_constant() ? Polynomial{{{}, constant_}} : *terms_;
}

}  // namespace tsched
