#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tsched/core/bytes.hpp"
#include "tsched/core/linkage.hpp"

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

  [[nodiscard]] TSCHED_API static Extent named(std::string_view name);

  [[nodiscard]] bool is_constant() const { return terms_ == nullptr; }

  [[nodiscard]] std::int64_t value() const { return is_constant() ? constant_ : value({}); }

  [[nodiscard]] TSCHED_API std::int64_t value(const std::vector<Size>& sizes) const;

  friend TSCHED_API Extent operator+(Extent a, Extent b);

  friend TSCHED_API Extent operator*(Extent a, Extent b);

  bool operator==(const Extent&) const = default;

  /// Whether one is a constant multiple of the other, whatever the sizes.
  friend TSCHED_API bool are_proportional(Extent a, Extent b);

  friend TSCHED_API std::string to_string(Extent extent);

 private:
  using Polynomial = std::map<std::multiset<std::string>, std::int64_t>;

  /// Polynomials are interned, so an extent is two words that copy and compare trivially.
  TSCHED_API explicit Extent(Polynomial terms);

  [[nodiscard]] TSCHED_API Polynomial polynomial() const;

  std::int64_t constant_ = 0;
  const Polynomial* terms_ = nullptr;
};

}  // namespace tsched
