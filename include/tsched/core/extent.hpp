#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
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

class Extent;

namespace detail {

/// What an extent is a polynomial in: a named size, or an operation that no polynomial expresses.
struct ExtentFactor {
  enum class Kind : std::uint8_t { named, quotient, least };

  std::string text;
  Kind kind;
  std::vector<Extent> operands;

  bool operator==(const ExtentFactor& other) const { return text == other.text && kind == other.kind; }
  std::strong_ordering operator<=>(const ExtentFactor& other) const {
    return text != other.text ? text <=> other.text : kind <=> other.kind;
  }
};

[[nodiscard]] TSCHED_API bool mentions(Extent extent, std::string_view name);

/// Whether the name is in no quotient and no minimum.
[[nodiscard]] TSCHED_API bool is_polynomial_in(Extent extent, std::string_view name);

/// Whether one is a constant multiple of the other, whatever the sizes.
[[nodiscard]] TSCHED_API bool are_proportional(Extent a, Extent b);

}  // namespace detail

/// The length of one axis: a constant, or a formula of named sizes. Sums and products have one normal form, so `==`
/// finds all that are equal. Quotients and minima are simplified only in part.
class Extent {
 public:
  Extent(std::int64_t constant) : constant_(constant) {}

  [[nodiscard]] TSCHED_API static Extent named(std::string_view name);

  [[nodiscard]] bool is_constant() const { return terms_ == nullptr; }

  [[nodiscard]] std::int64_t value() const { return is_constant() ? constant_ : value({}); }

  [[nodiscard]] TSCHED_API std::int64_t value(const std::vector<Size>& sizes) const;

  friend TSCHED_API Extent operator+(Extent a, Extent b);
  friend TSCHED_API Extent operator*(Extent a, Extent b);
  friend TSCHED_API Extent operator/(Extent a, Extent b);
  friend TSCHED_API Extent min(Extent a, Extent b);

  bool operator==(const Extent&) const = default;

  friend TSCHED_API std::string to_string(Extent extent);

 private:
  friend bool detail::mentions(Extent extent, std::string_view name);
  friend bool detail::is_polynomial_in(Extent extent, std::string_view name);
  friend bool detail::are_proportional(Extent a, Extent b);

  using Factor = detail::ExtentFactor;
  using Monomial = std::multiset<Factor>;
  using Polynomial = std::map<Monomial, std::int64_t>;

  /// Polynomials are interned, so an extent is two words that copy and compare trivially.
  TSCHED_API explicit Extent(Polynomial terms);

  [[nodiscard]] TSCHED_API static Extent of(Factor factor);

  [[nodiscard]] TSCHED_API Polynomial polynomial() const;

  /// True only if it is so for all positive sizes.
  [[nodiscard]] TSCHED_API bool is_never_negative() const;

  /// If the division leaves nothing over, whatever the sizes.
  [[nodiscard]] TSCHED_API std::optional<Extent> exact_quotient(Extent divisor) const;

  [[nodiscard]] TSCHED_API Extent floor_quotient(std::int64_t divisor) const;

  [[nodiscard]] TSCHED_API Extent unsimplified_quotient(Extent divisor) const;

  std::int64_t constant_ = 0;
  const Polynomial* terms_ = nullptr;
};

TSCHED_API Extent operator+(Extent a, Extent b);
TSCHED_API Extent operator-(Extent a, Extent b);
TSCHED_API Extent operator*(Extent a, Extent b);

/// It rounds down, and the divisor must be positive.
TSCHED_API Extent operator/(Extent a, Extent b);
TSCHED_API Extent operator%(Extent a, Extent b);

[[nodiscard]] TSCHED_API Extent min(Extent a, Extent b);
[[nodiscard]] TSCHED_API Extent max(Extent a, Extent b);

}  // namespace tsched
