#include "tsched/algo/pack/pack.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>
#include <ranges>
#include <vector>

namespace pack_test {

using namespace tsched::algo;
namespace packing = tsched::detail::packing;
using Lifetimes = std::vector<Lifetime>;

struct Random {
  std::mt19937_64 engine;

  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(engine() % static_cast<std::uint64_t>(most - least + 1));
  }
};

bool live_together(const Lifetime& a, const Lifetime& b) {
  return std::max(a.lower, b.lower) < std::min(a.upper, b.upper);
}

bool valid(const Lifetimes& buffers, const Packing& result, std::int64_t alignment = 1) {
  const std::vector<std::int64_t>& at = result.offsets;
  if (at.size() != buffers.size() || result.bytes % alignment != 0) return false;
  for (std::size_t a = 0; a < buffers.size(); ++a) {
    if (at[a] < 0 || at[a] % alignment != 0 || at[a] + buffers[a].size > result.bytes) return false;
    for (std::size_t b = 0; b < a; ++b) {
      const bool share = std::max(at[a], at[b]) < std::min(at[a] + buffers[a].size, at[b] + buffers[b].size);
      if (share && live_together(buffers[a], buffers[b])) return false;
    }
  }
  return true;
}

std::int64_t peak_load(const Lifetimes& buffers) { return packing::Problem(buffers, 1).least; }

/// Drops the buffers onto each other in every order.
std::int64_t brute_force(const Lifetimes& buffers) {
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::vector<std::int64_t> tops(buffers.size());
  std::int64_t best = std::numeric_limits<std::int64_t>::max();
  const std::int64_t bound = peak_load(buffers);
  do {
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < order.size(); ++i) {
      std::int64_t offset = 0;
      for (std::size_t j = 0; j < i; ++j) {
        if (live_together(buffers[order[i]], buffers[order[j]])) offset = std::max(offset, tops[j]);
      }
      tops[i] = offset + buffers[order[i]].size;
      bytes = std::max(bytes, tops[i]);
    }
    best = std::min(best, bytes);
  } while (best > bound && std::next_permutation(order.begin(), order.end()));
  return best;
}

Lifetimes scattered(Random& random, int count, std::int64_t horizon, std::int64_t longest) {
  Lifetimes buffers;
  for (int i = 0; i < count; ++i) {
    const std::int64_t lower = random.between(-horizon / 2, horizon / 2);
    buffers.push_back({lower, lower + random.between(0, longest), random.between(0, 40)});
  }
  return buffers;
}

/// The load is always `capacity`: what two buffers free is shared out afresh. Often no arena is that small.
Lifetimes saturated(Random& random, std::size_t count, std::int64_t capacity) {
  Lifetimes buffers, live{{0, 0, capacity}};
  std::int64_t time = 0;
  const auto end_one = [&] {
    std::swap(live[static_cast<std::size_t>(random.between(0, std::ssize(live) - 1))], live.back());
    const Lifetime ended{live.back().lower, time, live.back().size};
    live.pop_back();
    if (time > 0) buffers.push_back(ended);
    return ended.size;
  };
  for (; buffers.size() + live.size() < count; ++time) {
    std::int64_t freed = end_one();
    if (live.size() > 1 && random.between(0, 1) == 0) freed += end_one();
    if (freed > 1 && buffers.size() + live.size() + 1 < count && random.between(0, 3) > 0) {
      live.push_back({time, 0, random.between(1, freed - 1)});
      freed -= live.back().size;
    }
    live.push_back({time, 0, freed});
  }
  while (!live.empty()) end_one();
  return buffers;
}

/// A square cut into pinwheels of five pieces, so that it is known to fit in `side` with no byte to spare.
Lifetimes tiling(Random& random, std::size_t count, std::int64_t side) {
  Lifetimes pieces{{0, side, side}};
  while (pieces.size() < count) {
    std::swap(pieces[static_cast<std::size_t>(random.between(0, std::ssize(pieces) - 1))], pieces.back());
    const auto [lower, upper, size] = pieces.back();
    if (upper - lower < side / 16 || size < side / 16) continue;
    const std::int64_t early = random.between(lower + 1, upper - 2), late = random.between(early + 1, upper - 1);
    const std::int64_t low = random.between(1, size - 2), high = random.between(low + 1, size - 1);
    pieces.back() = {early, late, high - low};
    pieces.insert(pieces.end(),
                  {{lower, late, low}, {late, upper, high}, {early, upper, size - high}, {lower, early, size - low}});
  }
  return pieces;
}

/// Nested activations, with a workspace for each kernel and gradients that pass from layer to layer.
Lifetimes training_step(Random& random, std::int64_t layers) {
  Lifetimes buffers;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    const std::int64_t forward = 2 * layer, backward = 4 * layers - forward, size = random.between(1, 64) << 16;
    buffers.insert(buffers.end(), {{forward, backward + random.between(1, 6), size},
                                   {forward, forward + 2, random.between(1, 1 << 24)},
                                   {backward, backward + 1, random.between(1, 1 << 24)},
                                   {backward, backward + random.between(3, 9), size},
                                   {backward, 4 * layers + 9, random.between(1, 1 << 18)}});
  }
  return buffers;
}

TEST_CASE("packed buffers that are live together never share a byte") {
  Random random{std::mt19937_64(1)};
  for (int round = 0; round < 300; ++round) {
    const Lifetimes buffers = scattered(random, round % 60, 30, 12);
    const PackOptions options{.alignment = random.between(1, 8)};
    const Packing greedy = pack_greedy(buffers, options), searched = pack(buffers, options);
    REQUIRE(valid(buffers, greedy, options.alignment));
    REQUIRE(valid(buffers, searched, options.alignment));
    CHECK(searched.bytes <= greedy.bytes);
    CHECK(searched == pack(buffers, options));
  }
}

TEST_CASE("up to 8 buffers are packed as tightly as by brute force") {
  Random random{std::mt19937_64(2)};
  int above_the_load = 0;
  for (int round = 0; round < 1500; ++round) {
    const Lifetimes buffers = round % 8 == 0 ? scattered(random, 6, 5, 4) : saturated(random, 8, random.between(4, 30));
    const std::int64_t optimum = brute_force(buffers);
    above_the_load += optimum > peak_load(buffers) ? 1 : 0;
    const Packing result = pack(buffers);
    REQUIRE(valid(buffers, result));
    REQUIRE(result.bytes == optimum);
  }
  CHECK(above_the_load > 0);
}

TEST_CASE("the search finds a packing that exists, whatever the priorities") {
  Random random{std::mt19937_64(3)};
  for (int round = 0; round < 1500; ++round) {
    const Lifetimes buffers = round % 4 == 0 ? tiling(random, 13, 64) : saturated(random, 8, random.between(4, 12));
    const std::int64_t optimum = round % 4 == 0 ? 64 : brute_force(buffers);
    const packing::Problem problem(buffers, 1);
    packing::Priorities priorities(problem.blocks.size());
    for (std::int64_t& priority : priorities) priority = random.between(0, 9) * packing::doubling;
    packing::Search search(problem);
    const packing::Search::Limits none{packing::unbounded, packing::unbounded};
    REQUIRE(search.run(optimum, priorities, none) == packing::Search::Result::found);
    if (optimum > problem.least)
      REQUIRE(search.run(optimum - 1, priorities, none) == packing::Search::Result::impossible);
  }
}

TEST_CASE("the search closes the gap that greedy packing leaves on tight problems") {
  Random random{std::mt19937_64(4)};
  for (int round = 0; round < 4; ++round) {
    const Lifetimes buffers = tiling(random, 80, 1000);
    const Packing result = pack(buffers, {.effort = Effort::high, .enough = 1020});
    CHECK(pack_greedy(buffers).bytes > 1020);
    CHECK(valid(buffers, result));
    CHECK(result.bytes <= 1020);
  }
}

TEST_CASE("`enough` stops the search early and changes nothing else") {
  Random random{std::mt19937_64(5)};
  const Lifetimes buffers = saturated(random, 40, 1000);
  const Packing least = pack(buffers);
  std::int64_t previous = 0;
  for (std::int64_t enough = least.bytes; enough < 1400; enough += 25) {
    const Packing result = pack(buffers, {.enough = enough});
    CHECK(valid(buffers, result));
    CHECK(result.bytes <= enough);
    CHECK(result.bytes >= previous);
    previous = result.bytes;
  }
  CHECK(previous > least.bytes);
  CHECK(pack(buffers, {.enough = least.bytes - 1}) == least);
  CHECK(pack(buffers, {.effort = Effort::high, .enough = least.bytes}) == least);
}

TEST_CASE("a training step is packed within 1% of its peak load") {
  Random random{std::mt19937_64(6)};
  const Lifetimes buffers = training_step(random, 400), deep = training_step(random, 6000);
  const Packing result = pack(buffers);
  CHECK(valid(buffers, result));
  CHECK(result.bytes <= peak_load(buffers) / 100 * 101);
  CHECK(pack(deep, {.enough = peak_load(deep) / 100 * 101}).bytes <= peak_load(deep) / 100 * 101);
}

TEST_CASE("empty lifetimes, zero sizes and extreme values can be packed") {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  CHECK(pack(Lifetimes{}) == Packing{});
  CHECK(pack(Lifetimes{{0, 5, 0}, {2, 2, 7}, {0, 5, 3}}) == Packing{{0, 0, 0}, 7});
  CHECK(pack(Lifetimes{{0, 1, 4}, {1, 2, 4}}) == Packing{{0, 0}, 4});
  CHECK(pack(Lifetimes{{-most, most, most - 1}, {0, 1, 1}}).bytes == most);

  Random random{std::mt19937_64(7)};
  Lifetimes huge = saturated(random, 30, std::int64_t{1} << 58);
  CHECK(valid(huge, pack(huge)));
}

TEST_CASE("pack takes any range of lifetimes") {
  const auto stair = [](std::int64_t step) { return Lifetime{step, step + 2, 10}; };
  CHECK(pack(std::views::iota(0, 9) | std::views::transform(stair), {.alignment = 16}).bytes == 32);
}

TEST_CASE("pack refuses bad input") {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  const auto refused = [](const Lifetimes& buffers, std::int64_t alignment, const char* message) {
    CHECK_THROWS_WITH_AS((void)pack(buffers, {.alignment = alignment}), doctest::Contains(message), tsched::Error);
  };
  refused({{0, 1, 1}, {0, 1, -3}}, 1, "buffer 1 has the negative size -3");
  refused({{4, 2, 1}}, 1, "buffer 0 ends at 2, before it starts at 4");
  refused({{0, 1, most}, {0, 1, 1}}, 1, "overflows 64 bits");
  refused({{0, 1, most}}, 2, "overflows 64 bits");
  refused({}, 0, "the alignment must be at least 1");
}

}  // namespace pack_test
