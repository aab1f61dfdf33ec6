#include <atomic>
#include <barrier>
#include <thread>

#include "io/scratch.hpp"
#include "support/ranks_cases.hpp"
#include "support/testing.hpp"

namespace sharding_tests {

using namespace testing;
namespace cases = ranks_cases;

/// A communicator of a user's own, whose ranks are threads.
class Threads final : public ts::Communicator {
 public:
  struct Shared {
    explicit Shared(int count) : meeting(count), posted(count) {}
    std::barrier<> meeting;
    std::vector<std::span<const std::byte>> posted;
    std::atomic<bool> deserted = false;
  };

  Threads(std::shared_ptr<Shared> shared, int rank) : shared_(std::move(shared)), rank_(rank) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return static_cast<int>(shared_->posted.size()); }

  [[nodiscard]] std::vector<std::byte> exchange(std::span<const std::byte> mine) override {
    shared_->posted[rank_] = mine;
    shared_->meeting.arrive_and_wait();
    if (shared_->deserted) throw std::logic_error("a rank has left");
    std::vector<std::byte> all;
    for (const auto theirs : shared_->posted) all.insert(all.end(), theirs.begin(), theirs.end());
    shared_->meeting.arrive_and_wait();
    return all;
  }

  void run(ts::Collective kind, std::span<const Message> messages, std::optional<ts::CudaStream> /*stream*/) override {
    for (const auto& [from, to] : messages) {
      const std::vector<std::byte> all = exchange(from);
      if (kind == ts::Collective::all_gather) {
        std::ranges::copy(all, to.begin());
        continue;
      }
      const auto* terms =
          reinterpret_cast<const float*>(all.data()) + (from.size() > to.size() ? rank_ * to.size() / 4 : 0);
      auto* sums = reinterpret_cast<float*>(to.data());
      for (std::size_t i = 0; i < to.size() / 4; ++i) {
        sums[i] = 0;
        for (int other = 0; other < size(); ++other) sums[i] += terms[other * from.size() / 4 + i];
      }
    }
  }

 private:
  std::shared_ptr<Shared> shared_;
  int rank_;
};

void on_ranks(int count, const std::function<void(const ts::Ranks&, Device)>& work) {
  const auto shared = std::make_shared<Threads::Shared>(count);
  std::vector<std::string> errors(count);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < count; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        work(std::make_shared<Threads>(shared, rank), Device::host);
      } catch (const std::exception& error) {
        errors[rank] = error.what();
      }
      shared->deserted = true;
      shared->meeting.arrive_and_drop();
    });
  }
  threads.clear();
  for (const std::string& error : errors) CHECK(error == "");
}

/// Wide enough that its activations are worth offloading.
struct Stack {
  using Rows = Shape<512, 64>;
  ts::Graph g;
  ts::Input<float, Rows> x = g.input<float, Rows>("x");

  explicit Stack(DType type, int depth = 8) {
    Value h = cast(Value(x), type);
    for (int i = 0; i < depth; ++i) {
      const std::string name = "fc" + std::to_string(i);
      h = sin(matmul(cast(sin(matmul(h, cast(parameter(g, name + ".up", {64, 256}), type))), type),
                     cast(parameter(g, name + ".down", {256, 64}), type)));
    }
    ts::minimize(mean(h * h, {}), ts::AdamW{});
  }

  [[nodiscard]] ts::Arrays train(ts::Program& step) const {
    Floats data(512 * 64);
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = std::sin(static_cast<float>(i));
    for (int i = 0; i < 2; ++i) step(x = data);
    return step.state().weights();
  }
};

Value weight(Value x, const std::string& name) { return parameter(x.graph(), name, {3}, ts::nn::normal(0, 1)); }

TEST_CASE("sibling products train alike at every stage") {
  const auto trained = [](const ts::Options& options) {
    ts::Graph g;
    const Value x = ts::nn::linear("in", g.variable("x", {DType::f32, {4, 8}}, {ts::nn::uniform(-1, 1)}), 8);
    const Value y = silu(ts::nn::linear("gate", x, 8)) * ts::nn::linear("up", x, 8);
    ts::minimize(mean(y * y, {}), ts::Sgd{.rate = 0.5, .momentum = 0.5});
    ts::Program step = ts::compile(g, options);
    for (int i = 0; i < 2; ++i) step();
    return step.state().weights();
  };
  const ts::Arrays alone = trained({.device = Device::host});
  for (const int stage : {0, 2, 3}) {
    on_ranks(2, [&](const ts::Ranks& ranks, Device device) {
      cases::require_close(trained({.device = device, .sharding = {ranks, stage}}), alone, "siblings");
    });
  }
}

TEST_CASE("ranks count by their labelled rows") { on_ranks(2, cases::ranks_count_by_their_labelled_rows); }

TEST_CASE("a fault on one rank changes no rank's state") { on_ranks(2, cases::a_fault_on_one_rank_changes_no_rank); }

TEST_CASE("an update that could differ between the ranks is refused") {
  const auto refusal = [](const std::function<Value(Value x, Value remembered)>& factor) {
    ts::Graph g;
    const Value x = input(g, "x", {3});
    const Value w = weight(x, "w");
    const Value remembered = g.variable<float, Shape<>>("remembered");
    assign(w, w - factor(x, remembered) * gradient(sum(w * x, {}), w));
    assign(remembered, max(x, {}));
    return error_of([&] { static_cast<void>(ts::simulate(g, {}, 2)); });
  };
  check_says(refusal([](Value x, Value) { return mean(x, {}); }), {"'w'", "input 'x'", "mean_over_ranks"});
  check_says(refusal([](Value, Value remembered) { return remembered; }), {"'w'", "input 'x'"});
  CHECK(refusal([](Value x, Value) { return mean_over_ranks(mean(x, {})); }) == "nothing was thrown");
}

TEST_CASE("ranks average gradients in one order of collectives, and are refused if they disagree") {
  on_ranks(2, cases::weight_used_twice_is_averaged);
  on_ranks(2, cases::different_costs_keep_one_order);
  on_ranks(3, cases::different_graphs_are_refused);
}

TEST_CASE("ranks that call at different sizes are told so, though one has that plan, and can go on") {
  on_ranks(2, [](const ts::Ranks& ranks, Device device) {
    ts::Graph g;
    const auto x = g.input<float, Shape<cases::batch>>("x");
    const auto all = g.output(mean_over_ranks(sum(x)));
    ts::Program step = ts::compile(g, {.sizes = {cases::batch = 2}, .device = device, .sharding = {ranks}});
    const std::string error = error_of([&] { step(x = Floats(2 + ranks->rank())); });
    cases::require(error.ends_with("different sizes, {batch = 3} and {batch = 2}"), error);
    cases::require(step(x = Floats{1, 2, 3}).read(all) == 6, "the next call");
  });
}

TEST_CASE("three ranks train as one does on the whole batch, at every stage") {
  on_ranks(3, cases::every_stage_equals_one_rank);
}

TEST_CASE("a checkpoint of three ranks loads on four, and on one") {
  const io_test::Scratch scratch;
  on_ranks(3, [&](const ts::Ranks& ranks, Device device) {
    cases::checkpoints_change_ranks(ranks, device, scratch.path("saved"));
  });
  const cases::Network network(2);
  ts::Program unbroken = network.compile({.device = Device::host});
  const ts::Arrays wanted = network.train(unbroken, nullptr, 0, 6);
  on_ranks(4, [&](const ts::Ranks& ranks, Device device) {
    ts::Program step = network.compile({.device = device, .sharding = {ranks, 3}});
    step.state().load(scratch.path("saved"));
    cases::require_close(network.train(step, ranks, 3, 6), wanted, "on four ranks");
  });
}

TEST_CASE("ranks resume bit for bit from the middle of an accumulation, and share a failure to save") {
  const io_test::Scratch scratch;
  on_ranks(2, [&](const ts::Ranks& ranks, Device device) {
    const cases::Network network(3);
    for (const int stage : {1, 3}) {
      const std::string path = scratch.path(std::to_string(stage));
      const ts::Options options{.deterministic = true, .device = device, .sharding = {ranks, stage}};
      ts::Program unbroken = network.compile(options);
      ts::Program resumed = network.compile(options);
      static_cast<void>(network.train(unbroken, ranks, 0, 5));
      const std::string error = error_of([&] { unbroken.state().save(scratch.path("missing/saved")); });
      cases::require(error.starts_with("rank 0: ") && error.ends_with("No such file or directory"), error);
      unbroken.state().save(path);
      resumed.state().load(path);
      cases::require(network.train(resumed, ranks, 5, 9) == network.train(unbroken, ranks, 5, 9), "the same bits");
    }
  });
}

TEST_CASE("ranks stay in step when the disk fills in the middle of a save") {
  const io_test::Scratch scratch;
  on_ranks(2, [&](const ts::Ranks& ranks, Device device) {
    ts::Graph g;
    minimize(sum(parameter(g, "a", {512}) * parameter(g, "b", {512}), {}), ts::Sgd{.momentum = 0.9});
    ts::State state = ts::compile(g, {.device = device, .sharding = {ranks, 3}}).state();
    const ts::Arrays before = state.weights();
    std::optional<io_test::FileSizeLimit> limit;
    if (ranks->rank() == 0) limit.emplace(4000);
    const std::string error = error_of([&] { state.save(scratch.path("run")); });
    limit.reset();
    cases::require(error.starts_with("rank 0: ") && error.ends_with("File too large"), error);
    cases::require(state.weights() == before, "the ranks still read together");
  });
  CHECK(scratch.files() == 0);
}

TEST_CASE("at stage 3 a rank holds its share, gathers narrowed parameters again, and reduces each gradient once") {
  const Stack stack(DType::bf16);
  const ts::Report alone = ts::simulate(stack.g, {});
  ts::Options options{.sharding = {.stage = 3, .bucket_bytes = 64 << 10}};
  const ts::Report sharded = ts::simulate(stack.g, options, 2);
  CHECK(sharded.state_bytes < 0.51 * static_cast<double>(alone.state_bytes));
  const auto bytes_of = [](const ts::Report& report, const std::string& name, bool backward) {
    std::int64_t total = 0;
    for (const ts::Report::Step& step : report.steps)
      total += step.name == name && step.backward == backward ? step.bytes : 0;
    return total;
  };
  // A step's bytes are a whole tensor and half of one.
  constexpr std::int64_t each = 64 * 256 * 3 / 2;
  CHECK(bytes_of(sharded, "all-gather", false) == 16 * each * 2);
  CHECK(bytes_of(sharded, "all-gather", true) == 15 * each * 2);
  CHECK(bytes_of(sharded, "reduce-scatter", true) + bytes_of(sharded, "reduce-scatter", false) == 16 * each * 4);
  CHECK(cases::collectives(sharded, "all-gather") == 16);
  const auto first_reduction = std::ranges::find(sharded.steps, "reduce-scatter", &ts::Report::Step::name);
  CHECK(std::count_if(first_reduction, sharded.steps.end(), [](const auto& step) { return step.name == "matmul"; }) >
        20);

  options.memory_budget = 2 * sharded.peak_bytes();
  CHECK(bytes_of(ts::simulate(stack.g, options, 2), "all-gather", true) == 0);
  CHECK_REFUSED(ts::simulate(stack.g, {.sharding = {.stage = 4}}), "0 to 3");
}

TEST_CASE("two ranks drop what one would drop in the whole batch, in a loop and in attention") {
  using cases::batch;
  ts::Graph g;
  const auto x = g.input<float, Shape<batch, 4, 2, 8>>("x");
  const auto step = [](const auto& h) { return dropout(h, 0.25) + 1; };
  const auto looped = g.output(ts::scan(x, ts::Steps<2>{}, step));
  const auto attended = g.output(attention(x, x, x, {.dropout = 0.5}));
  ts::Program alone = ts::compile(g, {.sizes = {batch = 2}, .device = Device::host});
  alone(x = Floats(128, 1));
  const std::array wanted{alone.read(looped), alone.read(attended)};
  std::array<std::array<Floats, 2>, 2> halves;
  on_ranks(2, [&](const ts::Ranks& ranks, Device device) {
    ts::Program own = ts::compile(g, {.sizes = {batch = 1}, .device = device, .sharding = {ranks}});
    own(x = Floats(64, 1));
    halves[ranks->rank()] = {own.read(looped), own.read(attended)};
  });
  for (const int output : {0, 1}) {
    CHECK(halves[0][output] != halves[1][output]);
    for (std::size_t i = 0; i < 128; ++i)
      CHECK(halves[i / 64][output].at(i % 64) == doctest::Approx(wanted[output][i]));
  }
}

TEST_CASE("each of several optimizers accumulates over its own number of runs") {
  const cases::Tiny model([](Value x) {
    const Value loss = mean(sin(x * weight(x, "a") + weight(x, "b")) * weight(x, "c"), {});
    ts::minimize(loss, ts::Sgd{.rate = 1}, {.frozen = {"b", "c"}, .name = "first"});
    ts::minimize(loss, ts::Sgd{.rate = 1}, {.accumulate = 2, .frozen = {"a", "c"}, .name = "second"});
    ts::minimize(loss, ts::Sgd{.rate = 1}, {.accumulate = 3, .frozen = {"a", "b"}, .name = "third"});
  });
  on_ranks(2, [&](const ts::Ranks& ranks, Device device) {
    model.require_trains_as_one_rank({.device = device, .sharding = {ranks, 1}});
  });
}

TEST_CASE("groups, the norm, averages and frozen bf16 weights are those of one rank when sharded and offloaded") {
  const io_test::Scratch scratch;
  const auto build = [](ts::Graph& g) {
    const Value x = g.input<float, Shape<cases::batch, 3>>("x");
    return mean(sin(x * weight(x, "a") + weight(x, "frozen")) * weight(x, "b"), {});
  };
  ts::Graph g;
  const auto x = g.input<float, Shape<cases::batch, 3>>("x");
  const auto norm = g.output(ts::minimize(build(g), ts::Sgd{.rate = 1, .momentum = 0.5},
                                          {.accumulate = 2,
                                           .clip_norm = 0.1,
                                           .loss_scaling = ts::LossScaling{},
                                           .only = {"a", "b"},
                                           .groups = {{.match = {"b"}, .rate = 3, .weight_decay = 0.1}},
                                           .ema_decay = 0.75})
                                 .gradient_norm);
  ts::Graph evaluation;
  const auto y = evaluation.output(ts::Tensor<float, Shape<>>(mean_over_ranks(build(evaluation))));

  const auto results = [&](ts::Options options) {
    const ts::Ranks ranks = options.sharding.ranks;
    options.sizes = {cases::batch = ranks ? 1 : 2};
    options.frozen_dtype = DType::bf16;
    const Floats data = !ranks ? Floats{1, 2, 3, 4, 5, 6} : ranks->rank() == 0 ? Floats{1, 2, 3} : Floats{4, 5, 6};
    ts::Program step = ts::compile(g, options);
    step.state().set("a", {Floats{1, -1, 2}, {3}});
    Floats numbers;
    for (int run = 0; run < 4; ++run) {
      numbers.push_back(step(x = data).read(norm));
      if (run != 2) continue;
      step.state().save(scratch.path("run"), {.trained_only = true});
      step(x = data);
      step.state().load(scratch.path("run"), {.partial = true});
    }
    ts::Program evaluate = ts::compile(evaluation, {.sizes = options.sizes, .state = step.state(), .averaged = true});
    numbers.push_back(evaluate(x = data).read(y));
    ts::Arrays all = step.state().weights({.averaged = true});
    all["numbers"] = {numbers, {5}};
    return all;
  };
  const ts::Arrays wanted = results({.device = Device::host});
  on_ranks(2, [&](const ts::Ranks& ranks, Device device) {
    for (const int stage : {1, 3}) {
      const ts::Offload offload{.optimizer = stage == 3, .parameters = stage == 3};
      cases::require_close(results({.device = device, .sharding = {ranks, stage}, .offload = offload}), wanted,
                           "as one rank");
    }
  });
}

TEST_CASE("ranks offload their parts of whole values, and draw the same numbers for weights and their updates") {
  on_ranks(4, cases::parts_of_whole_values);
}

TEST_CASE("one rank's fault is thrown on all that read with it, and a loop holds no mean over the ranks") {
  ts::Graph g;
  const auto x = g.input<float, Shape<>>("x");
  const auto w = g.parameter<float, Shape<>>("w", {3.0});
  fail_if(x > w, "x is too large");
  ts::Graph looped;
  looped.output(ts::scan(looped.input<float, Shape<>>("x"), ts::Steps<2>{}, [](auto h) { return mean_over_ranks(h); }));
  std::array<std::vector<std::string>, 2> errors;
  on_ranks(2, [&](const ts::Ranks& ranks, Device device) {
    std::vector<std::string>& own = errors[ranks->rank()];
    ts::Program step = ts::compile(g, {.device = device, .sharding = {ranks, 3}});
    const auto after_run = [&](const std::function<void()>& read) {
      step(x = Floats{ranks->rank() == 1 ? 4.0F : 0.0F});
      own.push_back(error_of(read));
    };
    after_run([&] { static_cast<void>(step.read(w)); });
    after_run([&] { static_cast<void>(step.state().get("w")); });
    after_run([&] { static_cast<void>(step.state().weights()); });
    cases::require(step.read(w) == 3, "the ranks go on");
    own.push_back(error_of([&] { static_cast<void>(ts::compile(looped, {.device = device, .sharding = {ranks}})); }));
  });
  CHECK(errors[0] == errors[1]);
  for (const int read : {0, 1, 2}) check_says(errors[0].at(read), {"rank 1: ", "x is too large"});
  check_says(errors[0].at(3), {"scan at ", "mean_over_ranks at ", "take the mean outside"});
}

TEST_CASE("programs that offload and programs that do not count one accumulation") {
  ts::Graph g;
  const auto w = g.parameter<float, Shape<>>("w");
  ts::minimize(w * 1, ts::Sgd{.rate = 1}, {.accumulate = 2});
  ts::Program plain = ts::compile(g, {.device = Device::host});
  ts::Program offloading = ts::compile(g, {.state = plain.state(), .offload = {.activations = true}});
  for (ts::Program* step : {&offloading, &offloading, &plain, &offloading}) (*step)();
  CHECK(plain.read(w) == -2);
}

TEST_CASE("a program finds state on the host, though the first program put none there") {
  ts::Graph first;
  static_cast<void>(first.variable<float, Shape<>>("unrelated"));
  const ts::State state = ts::compile(first, {.device = Device::host}).state();
  ts::Graph g;
  const auto twice = g.output(g.parameter<float, Shape<>>("w", {3.0}) * 2);
  CHECK(ts::compile(g, {.state = state, .offload = {.parameters = true}}).report().host_bytes > 0);
  CHECK(ts::compile(g, {.state = state})().read(twice) == 6);
}

TEST_ON_DEVICES("large offloaded slots move in pieces, and are saved whole") {
  for (const ts::TrainingOptions& how :
       {ts::TrainingOptions{}, ts::TrainingOptions{.accumulate = 2, .clip_norm = 0.1}}) {
    ts::Graph g;
    const auto w = g.parameter<float, Shape<37, 29>>("w", {ts::nn::normal(0, 1)});
    ts::minimize(mean(sin(w) * w), ts::AdamW{.rate = 0.1}, how);
    const auto trained = [&](bool offloads, std::int64_t bucket_bytes = 8192) {
      ts::Program step = ts::compile(g, {.device = device,
                                         .sharding = {.bucket_bytes = bucket_bytes},
                                         .offload = {offloads, offloads && how.accumulate > 1}});
      for (int run = 0; run < 4; ++run) step();
      // Each slot has five pieces, and a bucket takes four.
      if (offloads) CHECK(cases::collectives(step.report(), "offload") >= 3);
      ts::Arrays arrays;
      for (const char* name : {"w", "optimizer.exp_avg.w", "optimizer.exp_avg_sq.w"})
        arrays[name] = step.state().get(name);
      return arrays;
    };
    const ts::Arrays wanted = trained(false);
    cases::require_close(trained(true), wanted, "in pieces");
    if (how.accumulate == 1) cases::require_close(trained(true, 1), wanted, "in the smallest pieces");
  }
}

TEST_ON_DEVICES("offloading changes no result, and meets a budget that recomputing cannot") {
  const Stack stack(DType::f32, is_sanitized ? 2 : 8);
  ts::Options options{.deterministic = true, .device = device};
  ts::Program plain = ts::compile(stack.g, options);
  const ts::Arrays wanted = stack.train(plain);
  options.offload = {true, true, true};
  ts::Program all = ts::compile(stack.g, options);
  CHECK(all.report().state_bytes < 8192);
  CHECK(all.report().host_bytes > 2 * plain.report().state_bytes);
  all.replan();
  cases::require_close(stack.train(all), wanted, "all on the host");

  options.memory_budget = 2 * plain.report().peak_bytes();
  CHECK(ts::compile(stack.g, options).report().host_bytes == 0);
  options.memory_budget = plain.report().state_bytes + (device == Device::host ? 1 << 20 : 34 << 20);
  if (is_sanitized) return;
  ts::Program tight = ts::compile(stack.g, options);
  CHECK(tight.report().peak_bytes() <= *options.memory_budget);
  CHECK((device == Device::cuda || tight.report().host_bytes > 0));
  cases::require_close(stack.train(tight), wanted, "under a budget");
}

}  // namespace sharding_tests
