#include "tsched/core/parallel.hpp"

#include <doctest/doctest.h>

#include <cstddef>
#include <vector>

#include "tsched/core/error.hpp"

namespace core_test::parallel {

using tsched::detail::in_parallel;

TEST_SUITE("core") {
  TEST_CASE("a parallel loop visits each index once") {
    for (const std::size_t count : {0, 1, 1000}) {
      std::vector<int> visits(count);
      in_parallel(count, [&](std::size_t i) { ++visits[i]; });
      CHECK(visits == std::vector<int>(count, 1));
    }
  }

  TEST_CASE("a parallel loop throws the error of its lowest index") {
    const auto from_300 = [](std::size_t i) {
      if (i >= 300) tsched::detail::fail("index ", i);
    };
    CHECK_THROWS_WITH_AS(in_parallel(1000, from_300), "index 300", tsched::Error);
  }
}

}  // namespace core_test::parallel
