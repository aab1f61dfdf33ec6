#include <numbers>

#include "support/sheet.hpp"

namespace transformer_tests {

using namespace testing;
using plain::number;

Twin embedding(const Twin& table, const Twin& indices) {
  const std::int64_t width = table.shape()[1];
  Sizes picks;
  for (const double index : indices.ref->data) {
    for (std::int64_t column = 0; column < width; ++column)
      picks.push_back(static_cast<std::int64_t>(index) * width + column);
  }
  Sizes shape = indices.shape();
  shape.push_back(width);
  return table.then(ts::embedding(table.value, indices.value), take(table.ref, shape, picks));
}

Ref normalized(const Ref& x, bool centered, double epsilon) {
  const Axes last{static_cast<int>(x->shape.size()) - 1};
  const Ref moved = centered ? x - mean(x, last) : x;
  return moved / sqrt(mean(moved * moved, last) + number(epsilon));
}

TEST_ON_DEVICES("embeddings match the reference, also with a tied weight") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const auto check = [&](const char* label, const Sizes& table_shape, DType dtype, const Sizes& places, DType index) {
      const Twin table = s.input(table_shape, dtype);
      s.differentiate(label, embedding(table, s.input(places, index, 0, static_cast<double>(table_shape[0]) - 0.01)),
                      {table}, 0);
    };
    check("few rows, often", {3, 8}, DType::f32, {2, 700}, DType::u8);
    check("many rows, seldom", {500, 12}, DType::bf16, {3, 5, 7}, DType::i32);
    check("odd and wide", {9, 1031}, DType::fp16, {11}, DType::i64);
    check("one of each", {1, 1}, DType::f32, {}, DType::i16);

    const Twin table = s.input({11, 16});
    const Twin hidden = tanh(embedding(table, s.input({4, 6}, DType::i32, 0, 10.9)));
    s.differentiate("tied", matmul(hidden, transpose(table, {1, 0})), {table});
    s.differentiate(
        "padded", pad(embedding(table, argmax(s.given({2, 3}, DType::i32, {1, 5, 2, 0, 1, 7}), 1)), 0, 1, 2), {table});
  });
}

TEST_ON_DEVICES("an index or a label out of range is an error at the next read") {
  ts::Graph g;
  const auto indices = g.input<std::int64_t, Shape<2>>("indices");
  const auto labels = g.input<std::int64_t, Shape<2>>("labels");
  const std::string line = here(1);
  const auto logits = ts::nn::embedding<5, 3>("table", indices);
  const auto loss = g.output(cross_entropy(logits, labels, {.ignore_index = -100}));
  ts::minimize(loss, ts::Sgd{});
  ts::Program step = ts::compile(g, {.device = device});
  for (const std::int64_t wrong : Sizes{-1, 5, std::int64_t{1} << 32, INT64_MIN}) {
    step(indices = Sizes{0, wrong}, labels = Sizes{0, 2});
    CHECK_REFUSED(step.read(loss), line, "an index is outside the table's 5 rows");
    step(indices = Sizes{0, 4}, labels = Sizes{wrong == 5 ? 3 : wrong, 0});
    CHECK_REFUSED(step.read(loss), "a label is outside the 3 classes");
  }
  step(indices = Sizes{0, 4}, labels = Sizes{-100, 2});
  CHECK(std::isfinite(step.read(loss)));
}

TEST_ON_DEVICES("cross-entropy leaves out the ignored label") {
  check_script(device, Differences::yes, [](Sheet& s) {
    for (const std::int64_t ignored : {-100, 1}) {
      const Twin logits = s.input({4, 6}, ignored == 1 ? DType::bf16 : DType::f32, -3, 3);
      const auto skip = static_cast<double>(ignored);
      const Value loss = ts::cross_entropy(logits.value, s.given({4}, DType::i32, {skip, 5, skip, 0}).value, {ignored});
      const Ref scores = take(log_softmax(logits.ref, 1), {2}, {6 + 5, 18});
      s.differentiate("loss", logits.then(loss, reshape(mean(scores, {0}), {}) * number(-1)), {logits});
    }
  });
}

TEST_ON_DEVICES("a large cross-entropy and its gradient are one kernel, with no f32 logits") {
  ts::Graph g;
  const Value logits = input(g, "logits", {512, 2048}, DType::bf16);
  const Value loss = cross_entropy(logits, input(g, "labels", {512}, DType::i32), {.ignore_index = -100});
  const std::string loss_name = output(loss);
  const std::string grad_name = output(gradient(loss, logits));
  ts::Program step = ts::compile(g, {.device = device});
  const auto is_large = [](const ts::Report::Step& each) { return each.bytes > 1 << 20; };
  CHECK(std::ranges::count_if(step.report().steps, is_large) == 1);
  CHECK(step.report().arena_bytes < 1 << 20);

  const ts::Array zeros = ts::Array(Floats(1 << 20), {512, 2048}).cast(DType::bf16);
  const ts::Array sevens(std::vector<std::int32_t>(512, 7), {512});
  step(std::vector<ts::Binding>{{"logits", DType::bf16, zeros.bytes()}, {"labels", DType::i32, sevens.bytes()}});
  CHECK(read(step, loss_name)[0] == doctest::Approx(std::log(2048.0)));
  const Floats grad = read(step, grad_name);
  CHECK(grad.back() == 0x1p-20F);
  CHECK(grad[2048 + 7] * 512 == doctest::Approx(-1).epsilon(0.01));
}

TEST_CASE("a split step's forward ends before a large norm's gradient arrives") {
  ts::Graph g;
  using Rows = Shape<1024, 1024>;
  const auto y = ts::nn::rms_norm("norm", g.parameter<float, Rows>("x", {2}), {.epsilon = 0});
  const auto dy = g.input<float, Rows>("dy");
  const auto result = g.output(y);
  ts::minimize(outside_loss(y, dy), ts::Sgd{});
  ts::SplitProgram step = ts::compile_split(g, {.device = Device::host});
  step.forward();
  CHECK(step.read(result).back() == 1);
}

TEST_ON_DEVICES("GELU in the tanh form matches the reference") {
  const auto gelu = [](double x) {
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  };
  check_script(device, Differences::yes, [&](Sheet& s) {
    for (const DType dtype : reals) {
      for (const double reach : {4.0, 300.0}) {
        const Twin x = s.input({200}, dtype, -reach, reach);
        s.differentiate("gelu_tanh", x.then(ts::gelu_tanh(x.value), map(x.ref, gelu)), {x});
      }
    }
  });
}

TEST_ON_DEVICES("GELU in 16 bits is right to its last place, in the negative tail too") {
  Floats points;
  for (int i = -256; i <= 256; ++i) points.push_back(static_cast<float>(i) / 64);
  for (const float far : {-60000.0F, -100.0F, -8.0F, 8.0F, 100.0F, 60000.0F}) points.push_back(far);
  ts::Graph g;
  const Sizes shape{std::ssize(points)};
  const Value x = g.parameter("x", {DType::fp16, {shape[0]}}, {ts::Array(points, shape).cast(DType::fp16)});
  const Value y = cast(gelu(x), DType::f32);
  const std::string values = output(y);
  const std::string slopes = output(gradient(sum(y, {}), x));
  ts::Program program = ts::compile(g, {.device = device});
  program();
  const Floats got = read(program, values);
  const Floats got_slopes = read(program, slopes);
  for (std::size_t i = 0; i < points.size(); ++i) {
    const double at = points[i];
    const double below = std::erfc(-at / std::numbers::sqrt2) / 2;
    const double slope = below + at * std::exp(-at * at / 2) / std::sqrt(2 * std::numbers::pi);
    CHECK_MESSAGE(std::abs(got[i] - at * below) <= 6e-4 * std::abs(at * below) + 1e-7, at);
    CHECK_MESSAGE(std::abs(got_slopes[i] - slope) <= 6e-4 * std::abs(slope) + 1e-4 * below + 1e-7, at);
  }
}

void check_norms(Sheet& s, const Twin& x, double slack = 1) {
  const Twin weight = s.input({x.shape().back()}, DType::f32, 0.5, 2);
  const Twin bias = s.input({x.shape().back()});
  s.differentiate(
      "layer norm",
      x.then(ts::layer_norm(x.value, weight.value, bias.value), normalized(x.ref, true, 1e-5) * weight.ref + bias.ref),
      {x, weight, bias}, slack);
  s.differentiate(
      "RMS norm",
      x.then(ts::rms_norm(x.value, weight.value, {.epsilon = 0.1}), normalized(x.ref, false, 0.1) * weight.ref),
      {x, weight}, slack);
}

TEST_ON_DEVICES("layer norm and RMS norm match the reference") {
  check_script(device, Differences::yes, [](Sheet& s) {
    for (const DType dtype : reals) check_norms(s, s.input({3, 5, 24}, dtype, -1, 2));
    check_norms(s, s.input({13}));
    // Moments about zero would lose all of this deviation.
    check_norms(s, s.input({4, 64}, DType::f32, 999, 1001), 30);
  });
}

TEST_ON_GPU("norms that are large enough to be kernels by themselves are right") {
  check_script(Device::cuda, Differences::no,
               [](Sheet& s) { check_norms(s, s.input({1400, 768}, DType::bf16, -1, 2)); });
}

/// Layer norm as it might be written with no op for it.
Value by_hand(Value x, Value weight, Value bias, bool divides) {
  const auto row_mean = [](Value y) { return reshape(mean(y, {1}), {y.shape()[0], 1}); };
  if (divides) return bias + weight * ((x - row_mean(x)) / sqrt(1e-5 + row_mean(pow(x - row_mean(x), 2))));
  const Value moved = x - row_mean(x);
  return moved * rsqrt(row_mean(moved * moved) + 1e-5) * weight + bias;
}

TEST_CASE("layer norm saves x, the mean and the inverse deviation, however it is written") {
  for (const int form : {0, 1, 2}) {
    ts::Graph g;
    const Value x = input(g, "x", {32, 64});
    const Value weight = input(g, "weight", {64});
    const Value bias = input(g, "bias", {64});
    const Value loss = sum(form == 2 ? layer_norm(x, weight, bias) : by_hand(x, weight, bias, form == 1), {});
    output(loss);
    for (const Value& by : {x, weight, bias}) output(gradient(loss, by));
    const ts::Program program = ts::compile(g, {.device = Device::host});
    std::vector<std::string> saved;
    for (const ts::Report::Saved& value : program.report().saved) saved.push_back(to_string(value.type));
    CHECK(ts::detail::join(saved, "; ") == "f32[32, 64]; f32[64]; f32[32, 1]; f32[32, 1]");
    CHECK(program.report().rules.count("norm with bias") == (form == 2 ? 0 : 1));
  }
}

TEST_CASE("a norm is found where each use of its input has a cast of its own, if the casts are alike") {
  for (const DType first : {DType::bf16, DType::fp16}) {
    ts::Graph g;
    const Value x = parameter(g, "x", {1, 8}, -3, DType::bf16);
    const Value squares = pow(cast(cast(x, first), DType::f32), 2);
    const std::string y = output(cast(x, DType::f32) * rsqrt(reshape(mean(squares, {1}), {1, 1}) + 7));
    ts::Program program = ts::compile(g, {.device = Device::host});
    program();
    CHECK(read(program, y)[0] == doctest::Approx(-0.75));
    CHECK(program.report().rules.contains("norm from product") == (first == DType::bf16));
  }
}

TEST_ON_DEVICES("norms written by hand, and near misses, keep their values and gradients") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const Twin x = s.input({6, 6});
    const Twin weight = s.input({6});
    const Twin bias = s.input({6});

    const auto rsqrt = [](const Twin& y) { return y.then(ts::rsqrt(y.value), number(1) / sqrt(y.ref)); };
    const auto row_mean = [](const Twin& y) { return reshape(mean(y, {1}), {6, 1}); };
    for (const bool divides : {false, true}) {
      const Value y = by_hand(x.value, weight.value, bias.value, divides);
      s.differentiate("layer norm", x.then(y, normalized(x.ref, true, 1e-5) * weight.ref + bias.ref),
                      {x, weight, bias});
    }
    const Twin unit = x * rsqrt(row_mean(x * x) + 0.5);
    s.differentiate("RMS norm with a bias", unit * weight + bias, {x, weight, bias});
    s.differentiate("a weight for each row", unit * reshape(weight, {6, 1}), {x, weight});
    s.differentiate("row statistics along columns", x * rsqrt(mean(x * x, {1}) + 0.5), {x});
    s.differentiate("column statistics along rows", x * rsqrt(reshape(mean(x * x, {0}), {6, 1}) + 0.5), {x});
  });
}

TEST_ON_DEVICES("a gradient by a value inside a norm written by hand is right") {
  check_script(device, Differences::no, [](Sheet& s) {
    const Twin x = s.input({6});
    const Twin moved = x - mean(x, {0});
    const Twin variance = mean(moved * moved, {0}) + 0.5;
    s.differentiate("by the centered input", moved / variance.then(sqrt(variance.value), sqrt(variance.ref)), {moved});
  });
}

TEST_CASE("a norm's second derivative is that of its plain form") {
  const auto curvature = [](bool fused) {
    ts::Graph g;
    const Value x = parameter(g, "x", {3, 8}, ts::nn::uniform(-1, 1));
    const Value y = by_hand(x, parameter(g, "weight", {8}, ts::nn::uniform(1, 2)), parameter(g, "bias", {8}), false);
    const std::string name = output(gradient(sum(sin(gradient(sum(sin(y), {}), x)), {}), x));
    ts::Options options{.device = Device::host};
    if (!fused) options.rewrites.remove("norm from product");
    ts::Program program = ts::compile(g, options);
    program();
    return read(program, name);
  };
  const Floats wanted = curvature(false);
  const Floats got = curvature(true);
  for (std::size_t i = 0; i < got.size(); ++i) CHECK(got[i] == doctest::Approx(wanted[i]).epsilon(1e-3));
}

TEST_CASE("the layers have PyTorch's names, and a linear layer can share an embedding's weight") {
  ts::Graph g;
  const auto x = ts::nn::embedding<7, 4, ts::bf16>("tokens", g.input<std::uint8_t, Shape<2, 3>>("text"));
  g.output(ts::nn::linear<7, ts::nn::LinearOptions{.bias = false}>(
      "tokens", ts::nn::rms_norm("rms", ts::nn::layer_norm("norm", x))));
  std::vector<std::string> names;
  for (const auto& [name, array] : ts::compile(g, {.device = Device::host}).state().weights()) names.push_back(name);
  CHECK(ts::detail::join(names) == "norm.bias, norm.weight, rms.weight, tokens.weight");
}

TEST_CASE("wrong operands of embeddings and norms are refused") {
  ts::Graph g;
  const Value x = input(g, "x", {2, 3});
  const Value weight = input(g, "weight", {3});
  CHECK_REFUSED(ts::embedding(x, weight), here(), "cannot pick rows of f32[2, 3] by f32[3]");
  CHECK_REFUSED(layer_norm(x, weight, x), here(), "layer_norm", "not one real number for each column");
  CHECK_REFUSED(rms_norm(x, weight, {.epsilon = -1}), here(), "rms_norm", "is no epsilon");
}

}  // namespace transformer_tests
