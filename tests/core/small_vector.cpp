#include "tsched/core/small_vector.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <random>
#include <stdexcept>
#include <vector>

namespace core_test::small_vector {

using Small = tsched::detail::SmallVector<int, 3>;

TEST_SUITE("core") {
  TEST_CASE("a small vector acts as a vector does, as it outgrows its own room and shrinks to nothing") {
    std::mt19937 random(1);
    Small small;
    std::vector<int> plain;
    for (int step = 0; step < 2000; ++step) {
      const auto place = static_cast<std::ptrdiff_t>(random() % (plain.size() + 1));
      if (random() % 5 < plain.size() && place < std::ssize(plain)) {
        small.erase(small.begin() + place);
        plain.erase(plain.begin() + place);
      } else {
        REQUIRE(*small.insert(small.begin() + place, step) == step);
        plain.insert(plain.begin() + place, step);
      }
      REQUIRE(std::ranges::equal(Small(small), plain));
    }
  }

  TEST_CASE("small vectors are equal by their elements, wherever those lie") {
    Small shrunk{1, 2, 3, 4};
    shrunk.erase(shrunk.begin());
    CHECK(shrunk == Small{2, 3, 4});
    CHECK(shrunk != Small{2, 3});
    CHECK(shrunk.at(2) == 4);
    CHECK_THROWS_AS(static_cast<void>(shrunk.at(3)), std::out_of_range);
  }
}

}  // namespace core_test::small_vector
