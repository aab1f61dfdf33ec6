#pragma once

// Cases that every rank of any communicator runs: threads in the suite, and processes under mpirun.

#include <cmath>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <tsched/tsched.hpp>
#include <vector>

namespace ranks_cases {

namespace ts = tsched;
using Floats = std::vector<float>;
using ts::Shape;
using ts::Value;

inline constexpr ts::Symbol<"batch"> batch;

inline void require(bool holds, const std::string& what, ts::Site site = ts::Site::current()) {
  if (!holds) throw std::logic_error(std::string(site.file_name()) + ":" + std::to_string(site.line()) + ": " + what);
}

inline void require_close(const ts::Arrays& given, const ts::Arrays& wanted, const std::string& what,
                          ts::Site site = ts::Site::current()) {
  require(given.size() == wanted.size(), what + ": the tensors differ", site);
  for (const auto& [name, array] : wanted) {
    const Floats a = given.at(name).values<float>();
    const Floats b = array.values<float>();
    require(given.at(name).shape() == array.shape(), what + ": the shape of " + name, site);
    for (std::size_t i = 0; i < a.size(); ++i)
      require(std::abs(a[i] - b[i]) <= 2e-4F * (1 + std::abs(b[i])), what + ": " + name, site);
  }
}

/// It has a parameter of 13 elements, one used twice, one in a recomputed region, a frozen one, dropout and clipping.
struct Network {
  static constexpr int rows = 12;
  ts::Graph g;
  ts::Input<float, Shape<batch, 3, 3, 2>> x = g.input<float, Shape<batch, 3, 3, 2>>("x");
  std::optional<ts::Output<float, Shape<>>> loss;

  explicit Network(int accumulate) {
    const auto h = ts::nn::linear<13>("in", ts::mean<1, 2>(sin(ts::nn::conv2d<5, 3>("conv", x))));
    const auto twice = [](const auto& v) { return tanh(ts::nn::linear<13>("tied", v)); };
    const auto y = ts::nn::linear<4>("frozen", twice(dropout(ts::checkpoint(twice, h), 0.25))) *
                   g.parameter<float, Shape<>>("gain", {2.0});
    const auto own = mean((y - 1) * (y - 1));
    loss.emplace(g.output(mean_over_ranks(own)));
    ts::minimize(own, ts::AdamW{.rate = 0.01, .epsilon = 1e-3},
                 {.accumulate = accumulate, .clip_norm = 0.5, .frozen = {"frozen"}});
  }

  [[nodiscard]] ts::Program compile(ts::Options options) const {
    options.sizes = {batch = rows / (options.sharding.ranks ? options.sharding.ranks->size() : 1)};
    return ts::compile(g, options);
  }

  /// Gives the weights and the last loss.
  ts::Arrays train(ts::Program& step, const ts::Ranks& ranks, int first, int last) const {
    Floats data(18 * rows / (ranks ? ranks->size() : 1));
    for (int run = first; run < last; ++run) {
      for (std::size_t i = 0; i < data.size(); ++i)
        data[i] = std::sin(static_cast<float>(run + 3 * (i + (ranks ? ranks->rank() : 0) * data.size())));
      step(x = data);
    }
    ts::Arrays result = step.state().weights();
    result["loss"] = {Floats{step.read(*loss)}, {}};
    return result;
  }
};

/// A model that minimizes something of rows of three numbers.
class Tiny {
 public:
  explicit Tiny(const std::function<void(Value)>& model) { model(x_); }

  /// The weights after four runs on this rank's share of twelve rows.
  [[nodiscard]] ts::Arrays trained(ts::Options options) const {
    const ts::Ranks ranks = options.sharding.ranks;
    Floats data(36 / (ranks ? ranks->size() : 1));
    options.sizes = {batch = std::ssize(data) / 3};
    ts::Program step = ts::compile(graph_, options);
    for (int run = 0; run < 4; ++run) {
      for (std::size_t i = 0; i < data.size(); ++i)
        data[i] = std::sin(static_cast<float>(run + 3 * (i + (ranks ? ranks->rank() : 0) * data.size())));
      step(x_ = data);
    }
    return step.state().weights();
  }

  void require_trains_as_one_rank(const ts::Options& options) const {
    require_close(trained(options), trained({.device = ts::Device::host}), "as one rank");
  }

 private:
  ts::Graph graph_;
  ts::Input<float, Shape<batch, 3>> x_ = graph_.input<float, Shape<batch, 3>>("x");
};

inline int collectives(const ts::Report& report, std::string_view name) {
  return static_cast<int>(std::ranges::count(report.steps, name, &ts::Report::Step::name));
}

inline void weight_used_twice_is_averaged(const ts::Ranks& ranks, ts::Device device) {
  for (const int stage : {0, 1, 2, 3}) {
    ts::Graph g;
    const auto x = g.input<float, Shape<>>("x");
    const auto w = g.parameter<float, Shape<>>("w", {3.0});
    const auto dw = g.output(gradient(w * (w * x), w));
    ts::Program step = ts::compile(g, {.device = device, .sharding = {ranks, stage}});
    const float given = step(x = Floats{static_cast<float>(ranks->rank() + 1)}).read(dw);
    require(std::abs(given - 3 * static_cast<float>(ranks->size() + 1)) < 1e-5F,
            "the gradient of a weight that is used twice");
  }
}

/// Passes its input on, and claims the time that it is given.
struct Claim {
  static constexpr std::string_view name = "claim";
  ts::Traits traits;
  static ts::Values gradient(const ts::Backward& b) { return b.grads; }
  static void launch(const ts::HostLaunch& at) { std::ranges::copy(at.input<float>(), at.result<float>().begin()); }
};

inline void different_costs_keep_one_order(const ts::Ranks& ranks, ts::Device device) {
  const bool is_first = ranks->rank() == 0;
  ts::Graph g;
  const auto x = g.input<float, Shape<>>("x");
  const auto a = g.parameter<float, Shape<>>("a");
  const auto b = g.parameter<float, Shape<>>("b");
  const auto loss = a * ts::apply(Claim{{.microseconds = is_first ? 1e4 : 1}}, x) +
                    b * ts::apply(Claim{{.microseconds = is_first ? 1 : 1e4}}, x * 10);
  const auto da = g.output(gradient(loss, a));
  const auto db = g.output(gradient(loss, b));
  ts::Program step = ts::compile(g, {.device = device, .sharding = {.ranks = ranks, .bucket_bytes = 1}});
  step(x = Floats{is_first ? 1.0F : 2.0F});
  const auto size = static_cast<float>(ranks->size());
  require(collectives(step.report(), "all-reduce") == 2, "an all-reduce for each gradient");
  require(std::abs(step.read(da) * size - (2 * size - 1)) < 1e-4F &&
              std::abs(step.read(db) * size - 10 * (2 * size - 1)) < 1e-3F,
          "gradients on ranks whose costs differ");
}

inline void different_graphs_are_refused(const ts::Ranks& ranks, ts::Device device) {
  const auto refusal = [&](int accumulate, int stage) {
    try {
      static_cast<void>(Network(accumulate).compile({.device = device, .sharding = {ranks, stage}}));
    } catch (const ts::Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  require(refusal(ranks->rank() == 1 ? 2 : 1, 0).ends_with("rank 1 and rank 0 have different graphs"),
          "different graphs are refused");
  require(refusal(1, ranks->rank() == 1 ? 2 : 1).ends_with("different options"), "different options are refused");
}

inline void every_stage_equals_one_rank(const ts::Ranks& ranks, ts::Device device) {
  for (const int accumulate : {1, 2}) {
    const Network network(accumulate);
    ts::Program alone = network.compile({.device = ts::Device::host});
    const ts::Arrays wanted = network.train(alone, nullptr, 0, 5);
    for (const int stage : {0, 1, 2, 3}) {
      const std::string what =
          "training at stage " + std::to_string(stage) + ", accumulating " + std::to_string(accumulate);
      const bool offloads = stage + accumulate == 2 || stage + accumulate == 5;
      const ts::Sharding sharding{.ranks = ranks,
                                  .stage = stage,
                                  .bucket_bytes = accumulate == 1 ? 512 : 1 << 20,
                                  .reduce_every_run = stage == 2};
      ts::Program step = network.compile({.device = device, .sharding = sharding, .offload = {offloads, offloads}});
      static_cast<void>(network.train(step, ranks, 0, 2));
      if (stage == 3) step.replan();
      require_close(network.train(step, ranks, 2, 5), wanted, what);
      // The last run only accumulated, so it reduced nothing but the loss.
      if (accumulate == 2 && !sharding.reduce_every_run)
        require(collectives(step.report(), "all-reduce") == 1 && collectives(step.report(), "reduce-scatter") == 0,
                what);
    }
  }
}

/// It keeps the last weights and a value that is not elementwise, and its update is random.
struct Unusual {
  double rate = 0.1;

  [[nodiscard]] static Value next(const ts::Trained& p, Value now, Value /*step*/) {
    const Value last = p.slot("last");
    const Value soft = p.slot("soft");
    p.set(last, p.value);
    p.set(soft, softmax(p.grad + soft, -1));
    return p.value - now * dropout(p.grad + last + soft, 0.5);
  }
};

inline void parts_of_whole_values(const ts::Ranks& ranks, ts::Device device) {
  const Tiny model([](Value x) {
    const Value w = x.graph().parameter<float, Shape<3, 3>>("w", {ts::nn::normal(0, 1)});
    const Value y = ts::scan(x, ts::Steps<2>{}, [&](Value h) { return sin(matmul(h, dropout(w, 0.25))); });
    ts::minimize(mean(dropout(y, 0.25), {}), Unusual{}, {.clip_norm = 0.1});
  });
  model.require_trains_as_one_rank({.device = device, .sharding = {ranks, 1}, .offload = {.optimizer = true}});
}

/// The first rank has one labelled row in each run, or none in the second, and the others have all theirs.
inline void ranks_count_by_their_labelled_rows(const ts::Ranks& ranks, ts::Device device) {
  for (const int accumulate : {1, 2}) {
    ts::Graph g;
    const auto x = g.input<float, Shape<batch, 2>>("x");
    const auto labels = g.input<std::int32_t, Shape<batch>>("labels");
    const auto logits = ts::nn::linear<3>("fc", x);
    const auto weight = ts::constant<float, Shape<3>>(g, {0.5, 2, 7});
    const auto own = cross_entropy(logits, labels, {.ignore_index = -1}) +
                     cross_entropy(-logits, labels, {.ignore_index = -1, .weight = weight, .label_smoothing = 0.1});
    const auto loss = g.output(mean_over_ranks(own));
    ts::minimize(own, ts::Sgd{.rate = 1, .momentum = 0.5}, {.accumulate = accumulate});
    const auto trained = [&](const ts::Options& options, int first, int rows) {
      ts::Program step = ts::compile(g, options);
      for (int run = 0; run < 4; ++run) {
        Floats data;
        std::vector<std::int32_t> classes;
        for (int row = first; row < first + rows; ++row) {
          data.insert(data.end(), {std::sin(static_cast<float>(row + run)), static_cast<float>(row % 2)});
          classes.push_back(row < (run == 1 ? 4 : 3) ? -1 : row % 3);
        }
        step(x = data, labels = classes);
      }
      ts::Arrays result = step.state().weights();
      result["loss"] = {Floats{step.read(loss)}, {}};
      return result;
    };
    const int rows = 4 * ranks->size();
    require_close(
        trained({.sizes = {batch = 4}, .device = device, .sharding = {ranks, accumulate}}, 4 * ranks->rank(), 4),
        trained({.sizes = {batch = rows}, .device = ts::Device::host}, 0, rows), "labelled rows");
  }
}

inline void a_fault_on_one_rank_changes_no_rank(const ts::Ranks& ranks, ts::Device device) {
  for (const int accumulate : {1, 2}) {
    ts::Graph g;
    const auto x = g.input<float, Shape<3>>("x");
    const auto w = g.parameter<float, Shape<3>>("w");
    fail_if(x < 0, "x is negative");
    ts::minimize(sum(w * x), ts::Sgd{.rate = 1, .momentum = 0.5}, {.accumulate = accumulate});
    ts::Program step = ts::compile(g, {.device = device, .sharding = {ranks, 3}, .offload = {.optimizer = true}});
    const bool is_last = ranks->rank() + 1 == ranks->size();
    bool has_thrown = false;
    for (int run = 0; run <= 2 * accumulate; ++run) {
      try {
        step(x = Floats(3, run == accumulate - 1 && is_last ? -1 : 1));
        step.wait();
      } catch (const ts::Error&) {
        has_thrown = true;
      }
    }
    require(has_thrown == is_last, "the fault is thrown where it was raised");
    require(step.read(w) == Floats(3, -2.5), "two updates");
  }
}

/// All ranks must see the one `path`.
inline void checkpoints_change_ranks(const ts::Ranks& ranks, ts::Device device, const std::string& path) {
  const Network network(2);
  ts::Program unbroken = network.compile({.device = ts::Device::host});
  const ts::Arrays wanted = network.train(unbroken, nullptr, 0, 6);
  for (const int stage : {1, 3}) {
    ts::Program first = network.compile({.device = device, .sharding = {ranks, stage}});
    static_cast<void>(network.train(first, ranks, 0, 3));
    first.state().save(path);
    ts::Program second = network.compile({.device = device, .sharding = {ranks, 4 - stage}});
    ts::Program alone = network.compile({.device = ts::Device::host});
    second.state().load(path);
    alone.state().load(path);
    require_close(network.train(second, ranks, 3, 6), wanted, "on the ranks at another stage");
    require_close(network.train(alone, nullptr, 3, 6), wanted, "on one rank");
  }
}

}  // namespace ranks_cases
