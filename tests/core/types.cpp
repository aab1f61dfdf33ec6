#include <doctest/doctest.h>

#include <cmath>

#include "tsched/core/array.hpp"
#include "tsched/core/definitions.ipp"
#include "tsched/core/hash.hpp"
#include "tsched/core/shape.hpp"

namespace type_tests {

using namespace tsched;

/// Every finite value comes back, and a midpoint goes to the even neighbour.
template <class Half>
void check_rounding(unsigned infinity) {
  const auto value = [](unsigned bits) { return float{std::bit_cast<Half>(static_cast<std::uint16_t>(bits))}; };
  int wrong = 0;
  for (unsigned bits = 0; bits < infinity; ++bits) {
    const float x = value(bits);
    const float middle = x + (bits + 1 < infinity ? value(bits + 1) - x : x - value(bits - 1)) / 2;
    wrong += Half(x).bits != bits || Half(-x).bits != (bits | 0x8000U) || Half(middle).bits != bits + bits % 2 ||
             Half(std::nextafter(middle, 0.0F)).bits != bits ||
             Half(std::nextafter(middle, HUGE_VALF)).bits != bits + 1;
  }
  CHECK(wrong == 0);
  CHECK(float{Half(1.5F)} == 1.5F);
  CHECK(float{Half(-HUGE_VALF)} == -HUGE_VALF);
  CHECK(std::isnan(float{Half(std::bit_cast<float>(0x7f800001U))}));
}

TEST_CASE("16-bit reals round to nearest even") {
  check_rounding<bf16>(0x7f80);
  check_rounding<fp16>(0x7c00);
}

TEST_CASE("arrays convert and transpose") {
  const Array array(std::vector<float>{0, 1.5, -2.5, 3, 4, 5}, {1, 2, 3});
  CHECK(array.transpose({2, 0, 1}) == Array(std::vector<float>{0, 3, 1.5, 4, -2.5, 5}, {3, 1, 2}));
  CHECK(array.cast(DType::bf16).cast(DType::f32) == array);
  CHECK(array.values<std::int8_t>() == std::vector<std::int8_t>{0, 1, -2, 3, 4, 5});
  CHECK(array.cast(DType::boolean).values<float>() == std::vector<float>{0, 1, 1, 1, 1, 1});
  CHECK(Array(DType::f32, {0, 3}).transpose({1, 0}).shape() == std::vector<std::int64_t>{3, 0});
  CHECK_THROWS_AS(static_cast<void>(array.transpose({0, 1})), Error);
  CHECK_THROWS_AS(Array(std::vector<float>{1}, {2}), Error);
  CHECK_THROWS_AS(Array(DType::f32, {-1, -1}), Error);
  CHECK_THROWS_AS(Array(DType::f32, {INT64_MAX, 2}), Error);
}

TEST_CASE("arrays saturate reals that an integer cannot hold, as kernels do") {
  const Array wild(std::vector<float>{-1e30F, 300, HUGE_VALF, NAN}, {4});
  CHECK(wild.values<std::uint8_t>() == std::vector<std::uint8_t>{0, 255, 255, 0});
  CHECK(wild.cast(DType::i64).values<std::int64_t>() == std::vector<std::int64_t>{INT64_MIN, 300, INT64_MAX, 0});
}

TEST_CASE("extents are polynomials in their names") {
  const Extent n = Extent::named("n");
  const Extent m = Extent::named("m");
  CHECK((n + 1) * (n + m) == n * n + m * n + n + m);
  CHECK(n * 2 != n + 2);
  CHECK((n + n * -1 + 3).is_constant());
  CHECK((n * n * 2 + m).value({{"n", 3}, {"m", 4}}) == 22);
  CHECK_THROWS_AS(static_cast<void>(n.value({{"m", 4}})), Error);
  CHECK_THROWS_AS(static_cast<void>((n * n).value({{"n", INT64_MAX}})), Error);
}

inline constexpr Symbol<"batch"> batch;
inline constexpr Symbol<"time"> steps;

static_assert(detail::same_shape<Shape<2 * batch, 3>, Shape<batch + batch, 3>>);
static_assert(detail::same_shape<Shape<batch*(steps + 1)>, Shape<steps * batch + batch>>);
static_assert(!detail::same_shape<Shape<batch>, Shape<steps>> && !detail::same_shape<Shape<1>, Shape<>>);
static_assert(std::same_as<detail::BroadcastShape<Shape<batch, 1, 3>, Shape<5, 1>>, Shape<batch, 5, 3>>);
static_assert(std::same_as<detail::WithoutAxes<Shape<batch, 2, 3>, -2>, Shape<batch, 3>>);

// Saved seeds depend on it: this is the first output of SplitMix64 from zero.
static_assert(detail::mix(0, 0) == 0xe220a8397b1dcdafULL);

}  // namespace type_tests
