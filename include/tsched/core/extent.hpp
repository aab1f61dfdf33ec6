#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "tsched/core/bytes.hpp"

namespace tsched {

/// The value of a named extent: `batch = 128`.
struct Size {
  std::string name;
  std::int64_t value = 0;
};

/// The length of one axis: a constant, or sums and products of named sizes.
class Extent {
 public:
  Extent(std::int64_t constant) : constant_(constant) {}

  [[nodiscard]] static Extent named(std::string name) { return Extent(Polynomial{{{std::move(name)}, 1}}); }

  [[nodiscard]] bool is_constant() const { return terms_ == nullptr; }

  [[nodiscard]] std::int64_t value() const { return is_constant() ? constant_ : value({}); }

  [[nodiscard]] std::int64_t value(const std::vector<Size>& sizes) const {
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

  friend Extent operator+(Extent a, Extent b) {
    if (a.is_constant() && b.is_constant()) return detail::checked_add(a.constant_, b.constant_);
    Polynomial sum = a.polynomial();
    for (const auto& [names, factor] : b.polynomial()) sum[names] = detail::checked_add(sum[names], factor);
    return Extent(std::move(sum));
  }

  friend Extent operator*(Extent a, Extent b) {
    if (a.is_constant() && b.is_constant()) return detail::checked_multiply(a.constant_, b.constant_);
    Polynomial product;
    for (const auto& [left, left_factor] : a.polynomial()) {
      for (const auto& [right, right_factor] : b.polynomial()) {
        std::multiset<std::string> names = left;
        names.insert(right.begin(), right.end());
        product[names] = detail::checked_add(product[names], detail::checked_multiply(left_factor, right_factor));
      }
    }
    return Extent(std::move(product));
  }

  bool operator==(const Extent&) const = default;

  /// Whether one is a constant multiple of the other, whatever the sizes.
  friend bool are_proportional(Extent a, Extent b) {
    return a * b.polynomial().rbegin()->second == b * a.polynomial().rbegin()->second;
  }

  friend std::string to_string(Extent extent) {
    std::vector<std::string> terms;
    for (const auto& [names, factor] : extent.polynomial()) {
      const std::string scale = names.empty() ? detail::cat(factor) : factor == 1 ? "" : detail::cat(factor, "*");
      terms.push_back(scale + detail::join(names, "*"));
    }
    return detail::join(terms, "+");
  }

 private:
  using Polynomial = std::map<std::multiset<std::string>, std::int64_t>;

  /// Polynomials are interned, so an extent is two words that copy and compare trivially.
  explicit Extent(Polynomial terms) {
    std::erase_if(terms, [](const Polynomial::value_type& term) { return term.second == 0; });
    if (terms.empty() || terms.rbegin()->first.empty()) {
      constant_ = terms.empty() ? 0 : terms.begin()->second;
      return;
    }
    static std::mutex mutex;
    static std::set<Polynomial> interned;
    const std::scoped_lock lock(mutex);
    terms_ = &*interned.insert(std::move(terms)).first;
  }

  [[nodiscard]] Polynomial polynomial() const { return is_constant() ? Polynomial{{{}, constant_}} : *terms_; }

  std::int64_t constant_ = 0;
  const Polynomial* terms_ = nullptr;
};

}  // namespace tsched
