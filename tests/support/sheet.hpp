#pragma once

#include <cstring>
#include <numeric>

#include "support/twin.hpp"

namespace testing {

/// The run that a sheet describes.
struct Occasion {
  std::uint64_t seed = 0;
  std::int64_t step = 0;
  /// State that earlier steps left.
  ts::Arrays state{};
  /// How far each f32 input is moved along a direction of its own, for finite differences.
  double nudge = 0;
};

/// One graph, its inputs, and what the reference says of each output and each new state.
class Sheet {
 public:
  explicit Sheet(Occasion occasion = {}) : occasion_(std::move(occasion)) {}

  ts::Graph graph;

  Twin given(const Sizes& shape, DType dtype, Numbers values) {
    const std::string name = "input" + std::to_string(inputs_.size());
    inputs_.emplace_back(name, array_of(shape, dtype, values));
    return {testing::input(graph, name, shape, dtype), plain::make({shape, std::move(values)}), 0};
  }

  Twin input(const Sizes& shape, DType dtype = DType::f32, double low = -1, double high = 1) {
    Twin x = given(shape, dtype, draw(shape, dtype, low, high));
    if (dtype != DType::f32) return x;
    const Numbers& direction = directions_[x.ref.get()] = draw(shape, dtype, -1, 1);
    for (std::size_t i = 0; i < direction.size(); ++i) x.ref->data[i] += occasion_.nudge * direction[i];
    leaves_.push_back(x.ref);
    return x;
  }

  /// It must keep its value, unless it is assigned to.
  Twin state(const Sizes& shape, DType dtype = DType::f32, double low = -1, double high = 1) {
    const std::string name = "state" + std::to_string(first_state_.size());
    const ts::Array& first = first_state_[name] = array_of(shape, dtype, draw(shape, dtype, low, high));
    const Numbers now = (occasion_.state.contains(name) ? occasion_.state.at(name) : first).values<double>();
    Twin x(parameter(graph, name, shape, 0, dtype), plain::make({shape, now}), 0);
    expected_.push_back({name, name, true, x, 0});
    return x;
  }

  void assign(const Twin& variable, const Twin& next) {
    ts::assign(variable.value, next.value);
    expect_state(variable, next);
  }

  /// For state that an op or a body assigns to.
  void expect_state(const Twin& variable, const Twin& next) {
    for (Expected& each : expected_) {
      if (each.is_state && each.twin.ref == variable.ref && each.slack == 0) {
        each.twin = next;
        each.slack = 1;
        return;
      }
    }
  }

  /// `slack` scales the tolerance: at 0, and for integers, the result must be exact.
  void expect(const std::string& label, const Twin& y, double slack = 1) {
    expected_.push_back({label + " " + to_string(y.value.type()), output(y.value), false, y, slack});
  }

  /// The gradients of a scalar. Nothing can be differentiated through them.
  static Twins gradients(const Twin& loss, const Twins& by) {
    const std::vector<plain::Node*> reached = backward(loss.ref);
    Twins grads;
    for (const Twin& x : by) {
      const bool depends = std::find(reached.begin(), reached.end(), x.ref.get()) != reached.end();
      grads.push_back(loss.then(ts::gradient(loss.value, x.value),
                                plain::make({x.shape(), depends ? x.ref->grad : Numbers(x.ref->data.size())})));
    }
    return grads;
  }

  /// A scalar with its own random weight for each element of y.
  Twin weigh(const Twin& y) {
    return sum(cast(y, DType::f32) * given(y.shape(), DType::f32, draw(y.shape(), DType::bf16, -1, 1)), {});
  }

  /// Expects y, and its gradient by each of the others.
  void differentiate(const std::string& label, const Twin& y, const Twins& by, double slack = 1) {
    expect(label, y, slack);
    const Twin loss = weigh(y);
    const Twins grads = gradients(loss, by);
    Slope slope{label, loss.ref->data[0]};
    for (std::size_t i = 0; i < by.size(); ++i) {
      expect(label + ": gradient " + std::to_string(i), grads[i], std::max(slack, 1.0));
      if (directions_.contains(by[i].ref.get())) slope.parts.emplace_back(expected_.size() - 1, by[i].ref.get());
    }
    // Only f32 inputs are nudged, and a nudge is lost in the rounding to 16 bits.
    if (loss.tolerance >= 1e-3 || y.dtype() == DType::f64) return;
    for (const plain::Node* node : backward(loss.ref)) {
      const auto direction = directions_.find(node);
      if (direction == directions_.end() || std::ranges::count(slope.parts, node, &Slope::Part::second) > 0) continue;
      slope.rest = std::inner_product(node->grad.begin(), node->grad.end(), direction->second.begin(), slope.rest);
    }
    slopes_.push_back(slope);
  }

  /// The mask depends on the seed, the step, the op's number, the steps of the loops around it and the element's index,
  /// and on nothing else.
  [[nodiscard]] Ref mask(const Sizes& shape, double probability, std::uint64_t op, const Sizes& loop_steps = {}) const {
    using ts::detail::mix;
    std::uint64_t key = mix(mix(mix(0, occasion_.seed), occasion_.step), op);
    for (const std::int64_t step : loop_steps) key = mix(mix(mix(0, key), step), UINT64_MAX);
    Numbers kept(plain::count(shape));
    for (std::size_t i = 0; i < kept.size(); ++i) {
      kept[i] = ts::detail::unit_interval(mix(key, i)) >= static_cast<float>(probability) ? 1 / (1 - probability) : 0;
    }
    return plain::make({shape, kept});
  }

  /// The number that the next random op gets.
  [[nodiscard]] std::uint64_t random_ops() const { return random_ops_; }

  Twin dropout(const Twin& x, double probability) {
    return x.then(ts::dropout(x.value, probability), x.ref * mask(x.shape(), probability, random_ops_++));
  }

  Twin batch_norm(const Twin& x, const Twin& weight, const Twin& bias, const ts::BatchNormOptions& options = {}) {
    using plain::number;
    const Twin running_mean = state(weight.shape());
    const Twin running_variance = state(weight.shape(), DType::f32, 0.5, 2);
    Ref center = running_mean.ref;
    Ref variance = running_variance.ref;
    if (options.mode != ts::Mode::evaluation) {
      const Axes axes = ts::detail::first_axes(x.rank() - 1);
      center = reshape(mean(x.ref, axes), weight.shape());
      const Ref deviation = x.ref - center;
      variance = reshape(mean(deviation * deviation, axes), weight.shape());
      const double n = static_cast<double>(x.ref->data.size()) / static_cast<double>(weight.shape()[0]);
      const auto follow = [&](const Twin& running, const Ref& batch) {
        expect_state(running, x.then(running.value, running.ref + (batch - running.ref) * number(options.momentum)));
      };
      follow(running_mean, center);
      follow(running_variance, variance * number(n / (n - 1)));
    }
    return x.with(
        bias.tolerance > weight.tolerance ? bias : weight,
        ts::batch_norm(x.value, weight.value, bias.value, running_mean.value, running_variance.value, options),
        (x.ref - center) / sqrt(variance + number(options.epsilon)) * weight.ref + bias.ref);
  }

  /// Each output and new state, in the order in which they were expected.
  using Results = std::vector<Numbers>;

  /// The program may come from an earlier step's sheet, whose outputs have other names.
  [[nodiscard]] Results run(ts::Program& program, const Sheet& compiled) const {
    if (occasion_.step == 0) {
      for (const auto& [name, array] : first_state_) program.state().set(name, array);
    }
    std::vector<ts::Binding> bindings;
    for (const auto& [name, array] : inputs_) bindings.push_back({name, array.dtype(), array.bytes()});
    program(bindings);
    Results results;
    for (const Expected& each : compiled.expected_) {
      if (each.is_state) {
        results.push_back(program.state().get(each.name).values<double>());
      } else if (each.twin.dtype() == DType::f64) {
        results.push_back(read<double>(program, each.name));
      } else if (ts::detail::is_real(each.twin.dtype())) {
        const Floats got = read(program, each.name);
        results.emplace_back(got.begin(), got.end());
      } else {
        const Sizes got = read<std::int64_t>(program, each.name);
        results.emplace_back(got.begin(), got.end());
      }
    }
    return results;
  }

  /// Errors are measured against each element and the tensor's typical size, which is taken to be at least `floor`.
  /// Returns what is wrong, if anything.
  [[nodiscard]] std::string compare(const Results& results, double floor = 1e-3, double slack = 1) const {
    std::string faults;
    for (std::size_t k = 0; k < expected_.size(); ++k) {
      const Expected& each = expected_[k];
      const Numbers& want = each.twin.ref->data;
      const double tolerance = ts::detail::is_real(each.twin.dtype()) ? each.twin.tolerance * each.slack * slack : 0;
      double squares = 0;
      for (const double x : want) squares += std::isfinite(x) ? x * x : 0;
      const double typical = std::max(floor, std::sqrt(squares / static_cast<double>(want.size())));
      for (std::size_t i = 0; i < want.size(); ++i) {
        const double got = results[k].at(i);
        if (got == want[i] || (std::isnan(got) && std::isnan(want[i]))) continue;
        if (std::isfinite(want[i]) && std::abs(got - want[i]) <= tolerance * (std::abs(want[i]) + typical)) continue;
        faults += ts::detail::cat("\n", each.label, ": element ", i, " is ", got, ", not ", want[i]);
        break;
      }
    }
    return faults;
  }

  /// Compares the gradients with the change in each loss between two nudged sheets. A check that finite differences
  /// cannot make is a fault too.
  [[nodiscard]] std::string compare_slopes(const Results& results, const Sheet& below, const Sheet& above) const {
    std::string faults = slopes_.empty() ? "\nno gradient is in f32" : "";
    for (std::size_t k = 0; k < slopes_.size(); ++k) {
      if (slopes_[k].parts.empty()) faults += "\n" + slopes_[k].label + ": no gradient is by an f32 input";
      const double want = (above.slopes_[k].loss - below.slopes_[k].loss) / (2 * above.occasion_.nudge);
      double got = slopes_[k].rest;
      double squares = 0;
      for (const auto& [result, leaf] : slopes_[k].parts) {
        for (std::size_t i = 0; i < results[result].size(); ++i) {
          got += results[result][i] * directions_.at(leaf)[i];
          squares += results[result][i] * results[result][i];
        }
      }
      if (std::isfinite(got) && std::abs(got - want) <= 1e-3 * std::sqrt(squares) + 1e-6) continue;
      faults += ts::detail::cat("\n", slopes_[k].label, ": the slope is ", got, ", but finite differences give ", want);
    }
    return faults;
  }

 private:
  struct Expected {
    std::string label;
    std::string name;
    bool is_state;
    Twin twin;
    double slack;
  };

  struct Slope {
    /// A result, and the input that it is the gradient by.
    using Part = std::pair<std::size_t, const plain::Node*>;
    std::string label;
    double loss;
    std::vector<Part> parts{};
    /// A nudge moves every input at once. This is the reference's slope along those with no part.
    double rest = 0;
  };

  Numbers draw(const Sizes& shape, DType dtype, double low, double high) {
    const std::uint64_t key = ts::detail::mix(ts::detail::mix(occasion_.seed, occasion_.step), ++draws_);
    Numbers values(plain::count(shape));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double x = low + (high - low) * ts::detail::unit_interval(ts::detail::mix(key, i));
      values[i] = stored_as(dtype, dtype == DType::f32 ? static_cast<float>(x) : x);
    }
    return values;
  }

  static ts::Array array_of(const Sizes& shape, DType dtype, const Numbers& values) {
    if (ts::detail::is_real(dtype)) return ts::Array(values, shape).cast(dtype);
    return ts::Array(Sizes(values.begin(), values.end()), shape).cast(dtype);
  }

  Occasion occasion_;
  std::uint64_t draws_ = 0;
  std::uint64_t random_ops_ = 0;
  std::vector<std::pair<std::string, ts::Array>> inputs_;
  ts::Arrays first_state_;
  std::vector<Expected> expected_;
  std::vector<Slope> slopes_;
  std::map<const plain::Node*, Numbers> directions_;
  /// Keeps the keys of `directions_` alive.
  std::vector<Ref> leaves_;
};

using Script = std::function<void(Sheet&)>;

/// Finite differences mean nothing at a tie or a kink, and are slow for large tensors.
enum class Differences : std::uint8_t { no, yes };

/// For a script that computes in one type.
inline Differences differences_in(DType dtype) { return dtype == DType::f32 ? Differences::yes : Differences::no; }

/// Compiles all that the script expects into one program, runs it once, and compares it with the reference.
inline void check_script(Device device, Differences differences, const Script& script) {
  Sheet sheet;
  script(sheet);
  ts::Program program = ts::compile(sheet.graph, {.device = device});
  const Sheet::Results results = sheet.run(program, sheet);
  CHECK(sheet.compare(results) == "");
  if (differences == Differences::no) return;

  Sheet below({.nudge = -1e-7});
  Sheet above({.nudge = 1e-7});
  script(below);
  script(above);
  CHECK(sheet.compare_slopes(results, below, above) == "");
}

}  // namespace testing
