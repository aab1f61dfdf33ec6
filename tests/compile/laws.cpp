#include "support/compile_on.hpp"
#include "support/random_program.hpp"
#include "support/setting.hpp"

namespace law_tests {

using namespace testing;

struct Written : Sheet {
  Written(const Occasion& occasion, bool tagged) : Sheet(occasion) {
    RandomProgram(*this, occasion.seed, tagged).write(number_in("TSCHED_TEST_OPS", 22));
  }
};

/// On the host, steps are delayed at random, so that a missing wait shows, and each stage's invariants are checked.
ts::Program compile(const Sheet& sheet, const ts::Options& options) {
  if (options.device != Device::host) return ts::compile(sheet.graph, options);
  return compile_on(ts::detail::host::HostBackend(options.seed), sheet.graph, options);
}

/// Other streams, scheme and capture, by lot.
ts::Options varied(ts::Options options, std::uint64_t lot) {
  options.streams = std::array{1, 2, 3, 4, 8, 8, 8, 16}[lot % 8];
  options.scheme = lot / 8 % 2 == 0 ? "dwb" : "wbd";
  options.capture = lot / 16 % 4 != 0;
  return options;
}

int scans_in_runs(const ts::Program& program) {
  for (const auto& [rule, count] : program.report().rules) {
    if (rule == "keep few carries") return count;
  }
  return 0;
}

void check_laws(Device device, std::uint64_t seed) {
  CAPTURE(seed);
  const auto lot = [seed](std::uint64_t number) { return ts::detail::mix(~seed, number); };
  ts::State state(device);
  const ts::Options serial{
      .streams = 1, .capture = false, .deterministic = true, .device = device, .state = state, .seed = seed};
  const bool tagged = seed % 5 < 2;
  const Written first({seed}, tagged);
  ts::Program plain = compile(first, serial);
  const Sheet::Results after_one = first.run(plain, first);
  CHECK(first.compare(after_one, 1, 4) == "");

  // Other compilations on the same state leave it as it is.
  const ts::Arrays weights = state.weights();
  const ts::Options roomy = varied(serial, lot(0));
  ts::Program parallel = compile(first, roomy);
  ts::Options tight = varied(serial, lot(1));
  const std::int64_t least = least_budget(first.graph, tight);
  const std::int64_t spare = std::max<std::int64_t>(parallel.report().peak_bytes() - least, 0);
  tight.memory_budget = least + (lot(2) % 2 == 0 ? 0 : static_cast<std::int64_t>(lot(3) % (spare + 1)));
  ts::Program budgeted = compile(first, tight);
  CHECK(state.weights() == weights);

  // The second step has new masks, and starts from the first one's state.
  const Written second({seed, 1, weights}, tagged);
  const Sheet::Results after_two = second.run(plain, first);
  CHECK(second.compare(after_two, 1, 4) == "");

  // A budget bounds the memory, and streams, budget and scheme do not change the results.
  const auto check_same = [&](ts::Program& other, const Sheet& sheet, const ts::Options& options) {
    INFO(*options.streams, " streams, ", *options.scheme, ", capture ", *options.capture, ", budget ",
         options.memory_budget.value_or(-1), ", retagged ", &sheet != &first);
    CHECK(other.report().peak_bytes() <= options.memory_budget.value_or(INT64_MAX));
    CHECK(other.report().streams <= *options.streams);
    state.reseed(seed);
    const Sheet::Results one = first.run(other, sheet);
    const Sheet::Results two = second.run(other, sheet);
    // A scan that keeps few carries for a budget adds up an invariant's gradient in another order.
    if (options.memory_budget && scans_in_runs(other) > scans_in_runs(plain)) {
      CHECK(first.compare(one, 1, 4) + second.compare(two, 1, 4) == "");
      return;
    }
    CHECK((one == after_one));
    CHECK((two == after_two));
  };
  check_same(parallel, first, roomy);
  check_same(budgeted, first, tight);
  if (device != Device::host) return;

  // Tags change what is fused, which on a GPU changes the order of sums.
  const Written retagged({seed}, !tagged);
  ts::Program other = compile(retagged, roomy);
  check_same(other, retagged, roomy);

  // The same graph, options and costs give the same plan.
  CHECK(compile(first, roomy).schedule() == parallel.schedule());
}

TEST_ON_DEVICES("random programs keep the architecture's laws") {
  const std::uint64_t first = number_in("TSCHED_TEST_FIRST_SEED", 0);
  const std::uint64_t count = number_in("TSCHED_TEST_SEEDS", device != Device::host ? 8 : is_sanitized ? 20 : 64);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    CHECK_NOTHROW_MESSAGE(check_laws(device, seed), seed);
    if (count > 64 && (seed - first) % 16 == 15) MESSAGE("seeds ", first, " to ", seed, " have run");
  }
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
