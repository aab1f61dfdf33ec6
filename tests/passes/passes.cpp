#include "support/testing.hpp"
#include "tsched/passes/stored_values.hpp"

namespace pass_tests {

using namespace testing;

const ts::Options on_host{.device = Device::host};

/// The parts of a convolution's backward that the passes leave, in the graph's order.
std::string backward_parts(const std::string& scheme, std::string_view wanted, bool has_bias) {
  ts::Graph g;
  const Value x = input(g, "x", {2, 5, 5, 8});
  const Value filter = input(g, "filter", {8, 3, 3, 8});
  const Value bias = has_bias ? input(g, "bias", {8}) : Value{};
  const Value loss = sum(sin(conv2d(x, filter, bias, {})), {});
  for (const char part : wanted) output(gradient(loss, part == 'd' ? x : part == 'w' ? filter : bias));

  const ts::Options options{.scheme = scheme, .device = Device::host};
  CHECK(ts::compile(g, options).report().rules.at(scheme) == 1);
  ts::detail::Matches matches;
  const ts::Graph split = ts::detail::decompose(
      ts::detail::differentiate(g), ts::detail::decomposition_table(scheme, {}),
      [](const ts::detail::Op&, const ts::Call&) { return false; }, matches);
  std::string parts;
  for (const ts::detail::Node& node : ts::detail::data_of(split).nodes) {
    if (node.op.as<ts::op::Conv2dDataGrad>() != nullptr) parts += 'd';
    if (node.op.as<ts::op::Conv2dWeightGrad>() != nullptr) parts += 'w';
    if (node.op.is_reduction() && node.origin.op == "conv2d") parts += 'b';
  }
  return parts;
}

TEST_CASE("a scheme orders a convolution's gradients, and only those that are wanted") {
  CHECK(backward_parts("dwb", "bwd", true) == "dwb");
  CHECK(backward_parts("wbd", "dwb", true) == "wbd");
  CHECK(backward_parts("dwb", "dw", false) == "dw");
  CHECK(backward_parts("wbd", "dw", false) == "wd");
  CHECK(backward_parts("wbd", "db", true) == "bd");
  for (const char* only : {"d", "w", "b"}) CHECK(backward_parts("dwb", only, true) == only);
  CHECK_REFUSED(ts::compile(ts::Graph(), {.scheme = "bwd", .device = Device::host}), "'bwd'", "dwb, wbd");
}

TEST_CASE("on one stream, a scheme is the order of launches") {
  for (const std::string scheme : {"dwb", "wbd"}) {
    ts::Graph g;
    const Value x = input(g, "x", {2, 5, 5, 8});
    const Value filter = input(g, "filter", {8, 3, 3, 8});
    const Value loss = sum(sin(conv2d(x, filter, {}, {})), {});
    output(gradient(loss, x));
    output(gradient(loss, filter));
    const ts::Program program = ts::compile(g, {.streams = 1, .scheme = scheme, .device = Device::host});
    CHECK(program.report().steps.back().name == (scheme == "dwb" ? "conv2d weight gradient" : "conv2d data gradient"));
  }
}

TEST_CASE("equal nodes run once, and unread ones never") {
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 2>>("x");
  const auto unused = g.input<float, Shape<2, 2>>("unused");
  static_cast<void>(matmul(unused, x));
  const auto y = g.output(matmul(x + 1, x) + matmul(x + 1, x) + matmul(x + 2, x));
  const auto zeros = g.output(1 / (x * 0.0) - 1 / (x * -0.0));
  ts::Program program = ts::compile(g, on_host);
  CHECK(steps_named(program, "matmul") == 2);
  program(x = Floats{1, 1, 1, 1}, unused = Floats(4));
  CHECK(program.read(y) == Floats(4, 14));
  CHECK(program.read(zeros) == Floats(4, HUGE_VALF));
}

TEST_CASE("batch norm, a residual and a ReLU are one kernel") {
  ts::Graph g;
  const auto x = g.input<ts::bf16, Shape<8, 4, 4, 16>>("x");
  g.output(relu(ts::nn::batch_norm("bn", x) + x));
  const ts::Program program = ts::compile(g, on_host);
  CHECK(std::ranges::count_if(program.report().steps, [](const ts::Report::Step& step) { return step.bytes > 4096; }) ==
        1);
}

TEST_CASE("a very long chain compiles, and keeps its value") {
  ts::Graph g;
  const Value x = parameter(g, "x", {2, 3}, 0);
  Value h = x;
  for (int i = 0; i < 1000; ++i) h = transpose(h + 1, {1, 0});
  const std::string y = output(h);
  const std::string grad = output(gradient(sum(h * h, {}), x));
  ts::Program program = ts::compile(g, on_host);
  program();
  CHECK(read(program, y) == Floats(6, 1000));
  CHECK(read(program, grad) == Floats(6, 2000));
}

TEST_CASE("gradients of two losses, of a gradient, and by what the loss ignores are right") {
  ts::Graph g;
  const Value x = parameter(g, "x", {}, 3);
  const Value cube = x * x * x;
  const Value slope = gradient(cube, x);
  const std::vector names{output(slope), output(gradient(x * x, x)), output(gradient(slope, x)),
                          output(gradient(cube, parameter(g, "ignored", {}))), output(gradient(cube, cube))};
  ts::Program program = ts::compile(g, on_host);
  program();
  Floats values;
  for (const std::string& name : names) values.push_back(read(program, name)[0]);
  CHECK(values == Floats{27, 6, 18, 0, 1});
}

struct Softplus {
  static constexpr std::string_view name = "softplus";
  ts::Scalar operator()(ts::Scalar x) const { return log(1 + exp(x)); }
  static ts::Values gradient(const ts::Backward& b) { return {b.grad() * sigmoid(b.input())}; }
};

/// It has no `==`, so two of them are never merged.
struct Blend {
  static constexpr std::string_view name = "blend";
  double share;
  ts::Scalar operator()(ts::Scalar a, ts::Scalar b) const { return a + share * (b - a); }
};

/// Its gradient follows from its decomposition.
struct Gram {
  static constexpr std::string_view name = "gram";
  static ts::TensorType result(const std::vector<ts::TensorType>& in) {
    return {in[0].dtype, {in[0].shape[0], in[0].shape[0]}};
  }
  static ts::Values decompose(const ts::Call& call) {
    return {matmul(call.inputs[0], transpose(call.inputs[0], {1, 0}))};
  }
};

TEST_ON_DEVICES("a user's ops fuse, broadcast, decompose and differentiate") {
  ts::Graph g;
  const auto x = g.input<float, Shape<1, 2>>("x");
  const auto ten = ts::full<float, Shape<>>(g, 10);
  const auto soft = ts::apply(Softplus{}, x);
  const auto gram = ts::apply<ts::Tensor<float, Shape<1, 1>>>(Gram{}, x);
  const auto y = g.output(soft);
  const auto blends = g.output(ts::apply(Blend{0.5}, x, ten) + ts::apply(Blend{1}, x, ten));
  const auto grad = g.output(gradient(sum(soft) + sum(gram), x));
  ts::Program program = ts::compile(g, {.device = device});
  program(x = Floats{0, 2});
  CHECK(program.read(y)[0] == doctest::Approx(std::log(2)));
  CHECK(program.read(blends) == Floats{15, 16});
  CHECK(program.read(grad)[0] == doctest::Approx(0.5));
  CHECK(program.read(grad)[1] == doctest::Approx(4 + 1 / (1 + std::exp(-2))));
  CHECK_REFUSED(ts::apply(Blend{0}, x), here(), "blend", "takes 2 inputs");
}

TEST_CASE("an op with no gradient on the path to the loss is an error naming it") {
  ts::Graph g;
  const Value x = parameter(g, "x", {3});
  const Value y = ts::apply(Blend{0.5}, x, x * x);
  output(gradient(sum(x * stop_gradient(y), {}), x));
  CHECK_NOTHROW(static_cast<void>(ts::compile(g, on_host)));
  output(gradient(sum(y, {}), x));
  CHECK_REFUSED(ts::compile(g, on_host), here(-4), "blend", "no gradient");
}

/// Goes wrong as its first attribute says.
struct Faulty {
  static constexpr std::string_view name = "faulty";
  std::string_view fault;

  ts::Scalar operator()(ts::Scalar x) const {
    if (fault == "formula throws") throw std::logic_error("formula throws");
    return x;
  }

  [[nodiscard]] ts::Values gradient(const ts::Backward& b) const {
    if (fault == "gradient throws") throw std::logic_error("gradient throws");
    if (fault == "gives 0 values") return {};
    return {fault == "f32[], not f32[3]" ? sum(b.grad(), {}) : b.grad()};
  }

  [[nodiscard]] std::optional<ts::Values> decompose(const ts::Call& call) const {
    if (fault == "never end") return ts::Values{ts::apply(*this, call.inputs[0])};
    if (fault == "gives bf16[3]") return ts::Values{cast(call.inputs[0], DType::bf16)};
    if (fault == "cannot multiply") return ts::Values{matmul(call.inputs[0], call.inputs[0])};
    return std::nullopt;
  }
};

struct Opaque {
  static constexpr std::string_view name = "opaque";
};

TEST_CASE("a fault in a user's op is an error naming the op and its line") {
  for (const char* fault : {"formula throws", "gradient throws", "gives 0 values", "f32[], not f32[3]", "never end",
                            "gives bf16[3]", "cannot multiply"}) {
    ts::Graph g;
    const Value x = parameter(g, "x", {3});
    const Value y = ts::apply(Faulty{fault}, x);
    output(gradient(sum(y * y, {}), x));
    CHECK_REFUSED(ts::compile(g, on_host), "faulty at " + here(-2), fault);
  }
}

TEST_ON_DEVICES("an op that nothing can run is an error, and the next compilation works") {
  ts::Graph g;
  const std::string y = output(ts::apply(Opaque{}, parameter(g, "x", {3}, 2)));
  CHECK_REFUSED(ts::compile(g, {.device = device}), "opaque at " + here(-1), "no formula");

  ts::Options options{.device = device};
  options.decompositions.add<Opaque>(
      "triple", [](const Opaque&, const ts::Call& call) -> ts::Values { return {call.inputs[0] * 3}; });
  ts::Program program = ts::compile(g, options);
  program();
  CHECK(read(program, y) == Floats(3, 6));
  CHECK(program.report().rules.at("triple") == 1);
}

TEST_CASE("a rewrite changes the gradient too, a decomposition does not, and neither outlives its compilation") {
  ts::Graph g;
  const Value x = parameter(g, "x", {}, 0);
  const Value y = ts::apply(Softplus{}, x);
  const std::array names{output(y), output(gradient(y, x))};
  const auto results = [&](const ts::Options& options) {
    ts::Program program = ts::compile(g, options);
    program();
    return Floats{read(program, names[0])[0], read(program, names[1])[0]};
  };

  ts::Rules rules;
  rules.add<Softplus>("line",
                      [](const Softplus&, const ts::Call& call) -> ts::Values { return {call.inputs[0] * 4 + 1}; });
  rules.add<Softplus>("declines", [](const Softplus&, const ts::Call&) { return std::optional<ts::Values>(); });
  CHECK(results({.device = Device::host, .rewrites = rules}) == Floats{1, 4});
  CHECK(results({.device = Device::host, .decompositions = rules}) == Floats{1, 0.5});
  CHECK(results(on_host) == Floats{std::log(2.0F), 0.5});
  CHECK_REFUSED(rules.add(ts::Rules(rules)), "already", "'line'");
  CHECK_REFUSED(rules.remove("curve"), "'curve'", "line, declines");
}

TEST_CASE("a caller's decomposition overrides the scheme") {
  ts::Graph g;
  const Value x = parameter(g, "x", {1, 3, 3, 1});
  const std::string grad = output(gradient(sum(conv2d(x, parameter(g, "w", {1, 3, 3, 1}), {}, {}), {}), x));
  ts::Options options = on_host;
  options.decompositions.add<ts::op::Conv2dBackward>(
      "straight through",
      [](const ts::op::Conv2dBackward&, const ts::Call& call) { return ts::Values{call.inputs[0]}; });
  ts::Program program = ts::compile(g, options);
  program();
  CHECK(read(program, grad) == Floats(9, 1));
  CHECK_FALSE(program.report().rules.contains("dwb"));
}

/// Declares state that the graph declares again later.
struct Noisy {
  static constexpr std::string_view name = "noisy";
  static ts::Values decompose(const ts::Call& call) { return {dropout(call.inputs[0], 0.5)}; }
};

TEST_CASE("a decomposition may draw random numbers, which the step's count must not overtake") {
  ts::Graph g;
  const Value x = parameter(g, "x", {256}, 1);
  const std::array names{output(ts::apply(Noisy{}, x)), output(dropout(x, 0.5))};
  ts::Program program = ts::compile(g, on_host);
  CHECK(program.report().state_bytes == 1024 + 2 * 256);
  CHECK(std::ranges::count_if(program.tasks().buffers, &ts::algo::Buffer::external) == 6);
  program();
  CHECK(read(program, names[0]) != read(program, names[1]));
  CHECK(program.state().get("random.step").values<std::int64_t>()[0] == 1);
}

TEST_CASE("a value is stored for the strongest reason that one of its readers gives") {
  using ts::detail::Stored;
  ts::Graph g;
  const Value x = input(g, "x", {8, 8});
  const Value stream = sin(x);
  const Value inner = cos(stream);
  const Value operand = exp(inner);
  const Value product = matmul(transpose(operand, {1, 0}), x);
  const Value result = stream + product;
  output(operand);
  output(result);
  const std::vector<Stored> stored = ts::detail::stored_values(ts::detail::data_of(g));
  CHECK((stored[inner.id()] == Stored::no));
  CHECK((stored[stream.id()] == Stored::likely));
  CHECK((stored[result.id()] == Stored::result));
  for (const Value& each : {x, operand, product}) CHECK((stored[each.id()] == Stored::operand));
}

}  // namespace pass_tests
