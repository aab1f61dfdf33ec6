// Attention through cuDNN, where its kernels alone would be wrong or are not to be had.

#include <numeric>

#include "support/transformer_block.hpp"

namespace flash_tests {

using namespace testing;

std::string fallbacks_of(const ts::Program& program) {
  std::string text;
  for (const ts::Report::Fallback& each : program.report().fallbacks) text += each.subject + ": " + each.reason + "\n";
  return text;
}

/// Two sequences with four heads of q and two of k. The first element of every other query in the last head meets a
/// first element of the keys, and gives scores of `sign` times the square of `large`, or twice that for every fifth
/// key.
struct Scores {
  static constexpr std::int64_t size = 40;

  std::int64_t length;
  float large;
  float sign;
  bool causal;

  [[nodiscard]] Sizes shape(std::size_t operand) const { return {2, length, operand % 3 == 0 ? 4 : 2, size}; }

  /// q, k, v, or the result's gradient. All are exact in 16 bits.
  [[nodiscard]] Floats operand(std::size_t which) const {
    const std::int64_t heads = shape(which)[2];
    Floats values(ts::detail::product(shape(which)));
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = (static_cast<float>(ts::detail::mix(which, i) % 33) - 16) / (which == 3 ? 1024.0F : 32.0F);
      const std::int64_t row = i / size / heads;
      const bool is_last = row >= length && i / size % heads == heads - 1;
      if (which == 0 && (i % size == 0 || (is_last && row % 2 == 0)))
        values[i] = i % size == 0 && is_last && row % 2 == 0 ? large : 0;
      if (which == 1 && is_last && i % size == 0) values[i] = sign * large * (row % 5 == 0 ? 2.0F : 1.0F);
    }
    return values;
  }

  /// The result, and the gradients of q, k and v, by their definitions.
  [[nodiscard]] std::vector<Floats> wanted() const {
    const std::array x{operand(0), operand(1), operand(2), operand(3)};
    std::vector<Floats> y{Floats(x[0].size()), Floats(x[0].size()), Floats(x[1].size()), Floats(x[2].size())};
    for (std::int64_t query = 0; query < 2 * length * 4; ++query) {
      const auto key = [&](std::size_t j) { return (query / 4 / length * length + j) * 2 + query % 4 / 2; };
      const auto dot = [&](const Floats& a, const Floats& b, std::size_t j) {
        return std::inner_product(&a[query * size], &a[query * size] + size, &b[key(j) * size], 0.0);
      };
      std::vector<double> weights(causal ? query / 4 % length + 1 : length);
      for (std::size_t j = 0; j < weights.size(); ++j) weights[j] = dot(x[0], x[1], j);
      const double peak = std::ranges::max(weights);
      double total = 0;
      double level = 0;
      for (double& weight : weights) total += weight = std::exp(weight - peak);
      for (std::size_t j = 0; j < weights.size(); ++j) level += (weights[j] /= total) * dot(x[3], x[2], j);
      for (std::size_t j = 0; j < weights.size(); ++j) {
        const auto weight = static_cast<float>(weights[j]);
        const auto slope = static_cast<float>(weight * (dot(x[3], x[2], j) - level));
        for (std::size_t i = query * size, k = key(j) * size, end = i + size; i < end; ++i, ++k) {
          y[0][i] += weight * x[2][k];
          y[1][i] += slope * x[1][k];
          y[2][k] += slope * x[0][i];
          y[3][k] += weight * x[3][i];
        }
      }
    }
    return y;
  }

  /// The gradients' first elements are as large as the operands', and would hide the others.
  [[nodiscard]] std::vector<Floats> levelled(std::vector<Floats> results) const {
    for (const std::size_t which : {1, 2}) {
      for (std::size_t i = 0; i < results[which].size(); i += size) results[which][i] /= large;
    }
    return results;
  }
};

TEST_ON_GPU("flash attention and its gradients are right for rows whose scores are all huge") {
  for (const auto& [dtype, length, causal] : {std::tuple{DType::bf16, 128, false},
                                              {DType::fp16, 256, true},
                                              {DType::bf16, 200, true},
                                              {DType::bf16, 192, false}}) {
    ts::Graph g;
    ts::Values x;
    for (std::size_t i = 0; i < 4; ++i)
      x.push_back(parameter(g, std::to_string(i), Scores{length, 0, 0, causal}.shape(i), 0, dtype));
    const Value y = ts::attention(x[0], x[1], x[2], {.causal = causal, .scale = 1});
    const Value loss = sum(y * x[3], {});
    std::vector<std::string> names{output(y)};
    for (std::size_t i = 0; i < 3; ++i) names.push_back(output(gradient(loss, x[i])));
    ts::Program step = ts::compile(g, {.device = Device::cuda});
    CHECK(fallbacks_of(step) == "");
    CHECK(steps_named(step, "attention gradient") == 1);

    for (const auto& [large, sign] : {std::pair{1.0F, -1.0F}, {112, -1}, {1024, -1}, {31744, -1}, {16384, 1}}) {
      const Scores scores{length, large, sign, causal};
      for (std::size_t i = 0; i < 4; ++i)
        step.state().set(std::to_string(i), ts::Array(scores.operand(i), scores.shape(i)).cast(dtype));
      step();
      std::vector<Floats> got;
      for (const std::string& name : names) got.push_back(read(step, name));
      got = scores.levelled(got);
      const std::vector<Floats> wanted = scores.levelled(scores.wanted());
      for (std::size_t k = 0; k < got.size(); ++k) {
        const std::string label =
            ts::detail::cat(dtype, ", length ", length, ", ", sign * large * large, ": result ", k);
        CHECK_MESSAGE(largest_error({got[k]}, {wanted[k]}) < 0.01, label);
      }
    }
  }
}

/// Results and gradients for each way to hide keys, on two sequences. The first has 0 keys where lengths are given.
class Hiding {
 public:
  Hiding(DType dtype, std::int64_t length, std::int64_t size) {
    const Value q = operand({2, length, 4, size}, dtype);
    const Value k = operand({2, length, 2, size}, dtype);
    const Value v = operand({2, length, 2, size}, dtype);
    const Value weight = operand(q.type().sizes(), dtype);
    const Value by_head = operand({4, length, length}, dtype);
    const Value by_key = operand({length}, DType::f32);
    const Value counts = Value(ts::iota<std::int32_t, Shape<2>>(graph_)) * (length - 3);
    const auto add = [&](const std::string& label, const ts::AttentionOptions& options) {
      const Value y = ts::attention(q, k, v, options);
      const Value loss = sum(y * weight, {});
      outputs_.emplace_back(label, output(y));
      for (const Value& x : {q, k, v, options.bias}) {
        if (x) outputs_.emplace_back(label + ": gradient by " + to_string(x.type()), output(gradient(loss, x)));
      }
    };
    add("lengths", {.key_lengths = counts});
    add("window", {.causal = true, .window = 20});
    add("mask and offset", {.causal = true, .mask = by_head > -0.25, .offset = -2});
    add("causal with a bias", {.causal = true, .bias = by_head});
    add("f32 bias", {.bias = by_key, .key_lengths = counts});
    const ts::AttentionOptions cached{.causal = true, .offset = counts + 1};
    outputs_.emplace_back("one query", output(ts::attention(slice(q, 1, 0, 1), k, v, cached)));
    outputs_.emplace_back("huge bias",
                          output(ts::attention(q, k, v, {.bias = by_key - 0x1p15, .key_lengths = counts})));
  }

  void compare_with_host() const {
    ts::Program flash = run(Device::cuda);
    ts::Program plain = run(Device::host);
    CHECK(fallbacks_of(flash) == "");
    for (const auto& [label, name] : outputs_) {
      const std::string what = label + " of " + to_string(values_[0].type());
      CHECK_MESSAGE(largest_error({read(flash, name)}, {read(plain, name)}) < 0.02, what);
    }
  }

  [[nodiscard]] ts::Program run(Device device) const {
    ts::Program program = ts::compile(graph_, {.device = device});
    for (std::size_t k = 0; k < values_.size(); ++k) {
      Floats data(values_[k].type().elements());
      for (std::size_t i = 0; i < data.size(); ++i) data[i] = 2 * ts::detail::unit_interval(ts::detail::mix(k, i)) - 1;
      program.state().set(std::to_string(k), ts::Array(data, values_[k].type().sizes()).cast(values_[k].dtype()));
    }
    program();
    return program;
  }

 private:
  Value operand(const Sizes& shape, DType dtype) {
    return values_.emplace_back(parameter(graph_, std::to_string(values_.size()), shape, 0, dtype));
  }

  ts::Graph graph_;
  ts::Values values_;
  std::vector<std::pair<std::string, std::string>> outputs_;
};

TEST_ON_GPU("flash kernels take masks, biases, lengths, windows and offsets, with 64 keys and any head size") {
  Hiding(DType::bf16, 64, 20).compare_with_host();
  Hiding(DType::fp16, 203, 64).compare_with_host();
}

TEST_ON_GPU("flash attention drops at the rate asked for, with one mask in both directions, whatever the scores") {
  // Equal scores and identity matrices make the result the mask, and v's gradient the mask turned.
  constexpr std::int64_t n = 128;
  const Sizes shape{8, n, 1, n};
  Floats identity(8 * n * n);
  for (std::size_t i = 0; i < identity.size(); ++i) identity[i] = i / n % n == i % n ? 1 : 0;
  ts::Graph g;
  const Value q = parameter(g, "q", shape, 0, DType::bf16);
  const Value v = parameter(g, "v", shape, 0, DType::bf16);
  const Value y = ts::attention(q, -q, v, {.dropout = 0.1});
  const std::string mask = output(y);
  const Value loss = sum(y * parameter(g, "weight", shape, 0, DType::bf16), {});
  const std::string turned = output(transpose(gradient(loss, v), {0, 3, 2, 1}));
  ts::Program step = ts::compile(g, {.device = Device::cuda});
  for (const char* name : {"v", "weight"}) step.state().set(name, ts::Array(identity, shape).cast(DType::bf16));
  for (const float element : {0.0F, 8192.0F}) {
    step.state().set("q", ts::Array(Floats(identity.size(), element), shape).cast(DType::bf16));
    step();
    const Floats weights = read(step, mask);
    CHECK(std::accumulate(weights.begin(), weights.end(), 0.0) / (8 * n) == doctest::Approx(1).epsilon(0.005));
    CHECK(static_cast<double>(std::ranges::count(weights, 0.0F)) / (8 * n * n) == doctest::Approx(0.1).epsilon(0.005));
    CHECK(largest_error({read(step, turned)}, {weights}) < 0.01);
  }
}

TEST_ON_GPU("attention that misses the flash kernels is reported with its line, and strict refuses it") {
  const auto compile = [](std::int64_t size, DType dtype, bool strict) {
    ts::Graph g;
    const Value x = parameter(g, "x", {1, 128, 2, size}, 1, dtype);
    output(gradient(sum(ts::attention(x, x, x), {}), x));
    return ts::compile(g, {.strict = strict, .device = Device::cuda});
  };
  const std::string line = "attention at " + here(-3);
  const ts::Program step = compile(264, DType::bf16, false);
  REQUIRE(step.report().fallbacks.size() == 1);
  CHECK(step.report().fallbacks[0].subject == line);
  check_says(step.report().fallbacks[0].reason, {"since a head size of 264"});
  CHECK_REFUSED(compile(264, DType::bf16, true), line, "a head size of 264");
  CHECK(compile(64, DType::bf16, true).report().fallbacks.empty());
  CHECK(compile(264, DType::f32, true).report().fallbacks.empty());
}

}  // namespace flash_tests
