#include "io/scratch.hpp"
#include "support/testing.hpp"

namespace checkpoint_tests {

using namespace testing;

/// All that a checkpoint has to carry. It wrote checkpoint_v1.safetensors, so it must stay as it is.
ts::TrainingOptions everything() {
  return {.accumulate = 3,
          .schedule = ts::nn::warmup_cosine(2, 8),
          .loss_scaling = ts::LossScaling{.initial = 8, .growth_interval = 2}};
}

struct Job {
  template <ts::Optimizer Method>
  Job(Device device, std::uint64_t seed, const Method& method, const ts::TrainingOptions& options = {}) {
    minimize(loss, method, options);
    program = ts::compile(graph, {.deterministic = true, .device = device, .seed = seed});
  }
  Job(Device device, std::uint64_t seed) : Job(device, seed, ts::AdamW{.rate = 0.05}, everything()) {}

  /// Gives the losses.
  Floats run(int first, int last) {
    Floats losses;
    for (int run = first; run < last; ++run) {
      Floats data(4 * 3 * 3 * 2);
      for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<float>((7 * i + 5 * run) % 17) / 8 - 1;
      losses.push_back((*program)(x = data).read(loss));
    }
    return losses;
  }

  [[nodiscard]] ts::State state() const { return program->state(); }

  [[nodiscard]] std::string saved() const {
    const io_test::Scratch scratch;
    state().save(scratch.path("now"));
    return io_test::contents_of(scratch.path("now"));
  }

  ts::Graph graph;
  ts::Input<float, Shape<4, 3, 3, 2>> x = graph.input<float, Shape<4, 3, 3, 2>>("x");
  ts::Tensor<float, Shape<4, 3, 3, 5>> h = dropout(ts::nn::batch_norm("bn", ts::nn::conv2d<5, 3>("conv", x)), 0.25);
  ts::Tensor<float, Shape<4, 3>> y = dropout(ts::nn::linear<3>("fc", ts::mean<1, 2>(tanh(h))), 0.5) - 1;
  ts::Output<float, Shape<>> loss = graph.output(mean(y * y));
  std::optional<ts::Program> program;
};

/// Written by Job(Device::host, 2024) after run(0, 4).
std::string version_1_file() { return std::filesystem::path(__FILE__).replace_filename("checkpoint_v1.safetensors"); }

/// Written by Staged after `stop()`.
std::string version_2_file() { return std::filesystem::path(__FILE__).replace_filename("checkpoint_v2.safetensors"); }

/// All that version 2 adds: a layer that is freed late, runs of unequal weight, and two optimizers of one parameter.
/// It wrote checkpoint_v2.safetensors, so it must stay as it is.
struct Staged {
  struct Stage {
    Stage(const ts::State& state, const ts::TrainingOptions& options) {
      minimize(loss, ts::AdamW{.rate = 0.05}, options);
      program = ts::compile(graph, {.deterministic = true, .state = state});
    }

    /// The first `run % 3` rows have no label.
    float operator()(int run) {
      Floats data(8);
      std::vector<std::int32_t> classes(4);
      for (int i = 0; i < 8; ++i) data[i] = static_cast<float>((7 * i + 5 * run) % 17) / 8 - 1;
      for (int i = 0; i < 4; ++i) classes[i] = i < run % 3 ? -1 : (i + run) % 3;
      return (*program)(x = data, labels = classes).read(loss);
    }

    ts::Graph graph;
    ts::Input<float, Shape<4, 2>> x = graph.input<float, Shape<4, 2>>("x");
    ts::Input<std::int32_t, Shape<4>> labels = graph.input<std::int32_t, Shape<4>>("labels");
    ts::Tensor<float, Shape<4, 3>> y = ts::nn::linear<3>("head", tanh(ts::nn::linear<3>("body", x)));
    ts::Output<float, Shape<>> loss = graph.output(cross_entropy(y, labels, {.ignore_index = -1}));
    std::optional<ts::Program> program;
  };

  void stop() {
    for (int run = 0; run < 4; ++run) head(run);
    other(4);
    for (int run = 5; run < 8; ++run) all(run);
  }

  Floats go_on() { return {all(8), other(9), all(10), all(11), all(12)}; }

  ts::State state{Device::host};
  Stage head{state, {.accumulate = 2, .frozen = {"body"}}};
  Stage all{state, {.accumulate = 2}};
  Stage other{state, {.frozen = {"body"}, .name = "other"}};
};

void check_close(const Floats& given, const Floats& wanted) {
  REQUIRE(given.size() == wanted.size());
  for (std::size_t i = 0; i < given.size(); ++i) CHECK(given[i] == doctest::Approx(wanted[i]).epsilon(1e-5));
}

TEST_CASE("a checkpoint of version 2 resumes to the losses of the run that wrote it") {
  const io_test::Scratch scratch;
  Staged resumed;
  resumed.state.load(version_2_file());
  resumed.state.save(scratch.path("again"));
  CHECK((io_test::contents_of(scratch.path("again")) == io_test::contents_of(version_2_file())));
  const Floats wanted{0.8946751F, 1.1627998F, 1.0903482F, 1.2377651F, 1.1739357F};
  check_close(resumed.go_on(), wanted);
  Staged unbroken;
  unbroken.stop();
  check_close(unbroken.go_on(), wanted);
}

TEST_CASE("what version 1 lacks is filled in as that version understood it") {
  ts::Arrays old = ts::read_safetensors(version_2_file());
  std::erase_if(old, [](const auto& item) {
    return std::ranges::any_of(std::array{"update_count", "_items", "_other."},
                               [&](const char* added) { return item.first.find(added) != std::string::npos; });
  });
  Staged resumed;
  resumed.state.load(old);
  CHECK(resumed.state.get("optimizer.update_count.body.bias") == old.at("optimizer.steps"));
  CHECK(resumed.state.get("optimizer.update_count_other.head.bias") == old.at("optimizer.other_steps"));
  CHECK(resumed.state.get("optimizer.exp_avg_other.head.bias") == old.at("optimizer.exp_avg.head.bias"));
  CHECK(resumed.state.get("optimizer.accumulated_items").values<float>() == Floats{-1});
}

TEST_ON_DEVICES("a resumed run equals an unbroken one bit for bit, wherever in an accumulation it was saved") {
  const io_test::Scratch scratch;
  Job unbroken(device, 1);
  const Floats losses = unbroken.run(0, 10);
  Job broken(device, 1);
  for (int stop = 3; stop < 6; ++stop) {
    CAPTURE(stop);
    broken.run(stop == 3 ? 0 : stop - 1, stop);
    broken.state().save(scratch.path("run"));
    Job resumed(device, 2);
    resumed.state().load(scratch.path("run"));
    CHECK(resumed.run(stop, 10) == Floats(losses.begin() + stop, losses.end()));
    CHECK((resumed.saved() == unbroken.saved()));
  }
  Job on_host(Device::host, 3);
  on_host.state().load(scratch.path("run"));
  CHECK(on_host.run(5, 10).back() == doctest::Approx(losses.back()).epsilon(1e-3));
}

TEST_CASE("a checkpoint of version 1 resumes to the values that PyTorch computes from it") {
  Job job(Device::host, 0);
  job.state().load(version_1_file());
  for (const auto& [name, array] : ts::read_safetensors(version_1_file())) CHECK(job.state().get(name) == array);

  check_close(job.run(4, 10), {0.6803381F, 0.5188589F, 0.5356277F, 0.3789377F, 0.4643305F, 0.5408943F});
  check_close(job.state().get("fc.bias").values<float>(), {0.1472065F, 0.3801761F, 0.5291987F});
  check_close(job.state().get("bn.running_var").values<float>(),
              {0.4014781F, 0.3852856F, 0.4191805F, 0.3909882F, 0.4248296F});
  CHECK(job.state().get("optimizer.steps").values<std::int64_t>()[0] == 3);
  CHECK(job.state().get("optimizer.loss_scale").values<float>()[0] == 16);
}

TEST_ON_DEVICES("dropout draws the numbers that version 1 defines, in a loop too") {
  ts::Graph g;
  const auto xs = g.input<float, Shape<2, 16>>("xs");
  const auto first = g.output(dropout(xs, 0.5));
  const auto looped =
      g.output(ts::scan(std::tuple{}, xs, [](auto none, auto x) { return std::pair{none, dropout(x, 0.5)}; }).second);
  const auto last = g.output(dropout(xs, 0.5));
  ts::Program program = ts::compile(g, {.device = device, .seed = 0xfedcba9876543210});
  program(xs = Floats(32, 1));
  program();
  const auto kept = [&](const ts::Output<float, Shape<2, 16>>& output) {
    std::string mask;
    for (const float value : program.read(output)) mask += value == 0 ? '.' : '#';
    return mask;
  };
  CHECK(kept(first) == "..##..##..#...#..#..#.#.#.##....");
  CHECK(kept(looped) == ".####.##.#....#..####.##.#.#.###");
  CHECK(kept(last) == "##..#...##.#...##...##..#..#..#.");
}

TEST_CASE("a checkpoint of a newer version is refused by its number, before all else") {
  io_test::Scratch scratch;
  const Job job(Device::host, 1);
  const std::string before = job.saved();
  const auto with_version = [&](const std::string& version, const std::string& dtype = "\"F32\"") {
    std::string file = io_test::contents_of(version_1_file());
    file.replace(file.find(R"("tsched.format_version":"1")") + 24, 3, version);
    file.replace(file.find("\"F32\""), 5, dtype);
    return scratch.write("run", file);
  };
  CHECK_REFUSED(job.state().load(with_version("\"3\"")), scratch.path("run"), "version 3", "newer than version 2");
  CHECK_REFUSED(job.state().load(with_version("\"7\"", "\"F99\"")), "version 7");
  for (const char* version : {"\"0\"", "\"x\"", " 1 ", "[ ]"})
    CHECK_REFUSED(job.state().load(with_version(version)), "\"tsched.format_version\" is not a version");
  CHECK((job.saved() == before));
}

TEST_CASE("a checkpoint of another optimizer is refused, unless only its weights are asked for") {
  Job sgd(Device::host, 1, ts::Sgd{.momentum = 0.9});
  const std::string before = sgd.saved();
  CHECK_REFUSED(sgd.state().load(version_1_file()), "5 missing: \"optimizer.momentum_buffer.bn.bias\"",
                "18 unexpected: \"optimizer.accumulated\"", "\"optimizer.exp_avg.fc.bias\"", ".skip = {\"optimizer\"}");
  CHECK((sgd.saved() == before));

  const Job adam(Device::host, 1);
  for (const char* name : {"optimizer.exp_avg.fc.bias", "optimizer.steps", "optimizer.loss_scale", "random.step"}) {
    ts::Arrays arrays = ts::read_safetensors(version_1_file());
    arrays.erase(name);
    CHECK_REFUSED(adam.state().load(arrays), std::string("1 missing: \"") + name);
  }

  adam.state().load(version_1_file());
  sgd.state().load(version_1_file(), {.skip = {"optimizer"}});
  CHECK(sgd.state().weights() == adam.state().weights());
  CHECK(sgd.state().get("optimizer.steps").values<std::int64_t>()[0] == 0);
}

TEST_CASE("an optimizer that is compiled after its checkpoint was loaded is refused") {
  const io_test::Scratch scratch;
  ts::Graph evaluation;
  evaluation.parameter<float, Shape<>>("w");
  ts::Graph training;
  minimize(training.parameter<float, Shape<>>("w", {3}), ts::Sgd{.momentum = 0.9});
  ts::compile(training, {.device = Device::host}).state().save(scratch.path("run"));

  ts::State state(Device::host);
  CHECK_REFUSED(state.load(scratch.path("run")), "load it after compiling");
  static_cast<void>(ts::compile(evaluation, {.state = state}));
  state.load(scratch.path("run"));
  CHECK_REFUSED(ts::compile(training, {.state = state}), "before it had an optimizer");
  state.load(scratch.path("run"), {.skip = {"optimizer"}});
  CHECK(ts::compile(training, {.state = state}).state().get("w").values<float>() == Floats{3});
}

TEST_CASE("an accumulation that is resumed with another length still takes the mean of its gradients") {
  const io_test::Scratch scratch;
  const auto train = [&](int accumulate, const Floats& gradients, bool resumes) {
    ts::Graph g;
    const auto x = g.input<float, Shape<>>("x");
    const auto w = g.parameter<float, Shape<>>("w");
    minimize(w * x, ts::Sgd{.rate = 1}, {.accumulate = accumulate});
    ts::Program step = ts::compile(g, {.device = Device::host});
    if (resumes) step.state().load(scratch.path("run"));
    for (const float gradient : gradients) step(x = Floats{gradient});
    step.state().save(scratch.path("run"));
    return step.read(w);
  };
  CHECK(train(8, {1, 2, 3}, false) == 0);
  CHECK(train(2, {6}, true) == -3);
}

}  // namespace checkpoint_tests
