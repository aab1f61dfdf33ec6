#include <cstdlib>

#include "support/random_program.hpp"

namespace law_tests {

using namespace testing;

struct Written : Sheet {
  Written(const Occasion& occasion, bool tagged) : Sheet(occasion) {
    RandomProgram(*this, occasion.seed, tagged).write();
  }
};

/// On the host, steps are delayed at random, so that a missing wait shows.
ts::Program compile(const Sheet& sheet, const ts::Options& options) {
  if (options.device != Device::host) return ts::compile(sheet.graph, options);
  return compile_on(ts::detail::host::HostBackend{.jitter = options.seed}, sheet.graph, options);
}

void check_laws(Device device, std::uint64_t seed) {
  CAPTURE(seed);
  const ts::Options usual{.deterministic = true, .device = device, .seed = seed};
  const bool tagged = seed % 5 < 2;
  const Written first({seed}, tagged);
  ts::Program program = compile(first, usual);
  const Sheet::Results after_one = first.run(program, first);
  CHECK(first.compare(after_one, 1, 4) == "");

  // Law 7: another compilation on the same state leaves it as it is. Law 3: the least budget is kept.
  const ts::Arrays state = program.state().weights();
  ts::Options tight = usual;
  tight.state = program.state();
  tight.memory_budget = least_budget(first.graph, tight);
  CHECK(program.state().weights() == state);
  tight.state.reset();

  // Laws 5 and 6: the second step has new masks, and starts from the first one's state.
  const Written second({seed, 1, state}, tagged);
  const Sheet::Results after_two = second.run(program, first);
  CHECK(second.compare(after_two, 1, 4) == "");

  // Law 4.
  const auto check_same = [&](const char* change, const Sheet& sheet, const ts::Options& options) {
    INFO(std::string(change));
    ts::Program other = compile(sheet, options);
    CHECK(other.report().peak_bytes() <= options.memory_budget.value_or(INT64_MAX));
    CHECK(other.report().streams <= options.streams.value_or(8));
    CHECK(first.run(other, sheet) == after_one);
    CHECK(second.run(other, sheet) == after_two);
  };
  check_same("the least budget", first, tight);
  ts::Options serial = usual;
  serial.streams = 1;
  serial.scheme = "wbd";
  check_same("one stream and the other scheme", first, serial);
  if (device != Device::host) return;

  // Tags change what is fused, which on a GPU changes the order of sums.
  check_same("other tags", Written({seed}, !tagged), usual);
  ts::Options between = usual;
  between.memory_budget = (*tight.memory_budget + program.report().peak_bytes() + 1) / 2;
  between.memory_budget = std::max(between.memory_budget, tight.memory_budget);
  check_same("a middling budget", first, between);

  // Law 8.
  CHECK(compile(first, usual).schedule() == program.schedule());
}

/// TSCHED_TEST_SEEDS=5000 makes a longer search, and TSCHED_TEST_FIRST_SEED says where it starts.
std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

TEST_ON_DEVICES("random programs keep the laws") {
  const std::uint64_t first = setting("TSCHED_TEST_FIRST_SEED", 0);
  const std::uint64_t count = setting("TSCHED_TEST_SEEDS", device != Device::host ? 8 : is_sanitized ? 24 : 64);
  for (std::uint64_t seed = first; seed < first + count; ++seed) CHECK_NOTHROW_MESSAGE(check_laws(device, seed), seed);
}

TEST_ON_GPU("many random programs in one graph give the reference's results") {
  for (std::uint64_t first = 100; first < 132; first += 8) {
    CAPTURE(first);
    Sheet sheet;
    for (std::uint64_t seed = first; seed < first + 8; ++seed) RandomProgram(sheet, seed, false).write();
    ts::Program program = ts::compile(sheet.graph, {.device = Device::cuda});
    CHECK(sheet.compare(sheet.run(program, sheet), 1, 4) == "");
  }
}

}  // namespace law_tests
