#include <array>
#include <filesystem>

#include "aten/recorded.hpp"

namespace aten_tests {

using ts::Extent;
using ts::aten::Call;
using ts::aten::standard_table;

Value applied(const std::string& op, const ts::aten::Arguments& arguments, ts::Graph& g, const ts::TensorType& result) {
  Call call(g, arguments, {result});
  return standard_table().apply(op, call)[0];
}

Floats computed(Value x, const std::vector<ts::Size>& sizes = {}) {
  const std::string name = output(x);
  ts::Program program = ts::compile(x.graph(), {.sizes = sizes, .device = Device::host});
  program();
  return read(program, name);
}

Value counted(ts::Graph& g, const ts::Dims& shape) {
  return reshape(iota(g, {DType::f32, {ts::TensorType{DType::f32, shape}.count()}}, 0), shape);
}

TEST_ON_DEVICES("ATen ops give PyTorch's values, gradients and writes") {
  const std::vector<Json> cases = read_cases(std::filesystem::path(__FILE__).replace_filename("cases.jsonl"));
  REQUIRE(cases.size() > 100);
  constexpr std::size_t together = 8;
  for (std::size_t first = 0; first < cases.size(); first += together) {
    INFO("from line ", first + 1);
    Replay replay;
    for (std::size_t i = first; i < std::min(first + together, cases.size()); ++i)
      replay.add(cases[i], member(cases[i], "op")->text + " on line " + std::to_string(i + 1));
    replay.check(device);
  }
}

TEST_CASE("ATen ops that need to know their sizes wait for them") {
  for (const Json& each : read_cases(std::filesystem::path(__FILE__).replace_filename("cases.jsonl"))) {
    const std::string& op = member(each, "op")->text;
    const auto is_of = [&](const char* family) { return op.find(family) != std::string::npos; };
    if (!std::ranges::any_of(std::array{"conv", "adaptive", "bicubic", "roll", "prod", "as_strided"}, is_of)) continue;
    Replay replay(true);
    replay.add(each, op);
    replay.check(Device::host);
  }
}

TEST_CASE("a write to a slice of named length may cover the whole tensor") {
  ts::Graph g;
  const Extent n = Extent::named("n");
  Call call(g, {{"self", counted(g, {3})}, {"end", n}}, {{DType::f32, {n}}});
  const Value written = standard_table().write_back("aten.slice.Tensor", call, 0, counted(g, {n}) + 10);
  CHECK(computed(written, {{"n", 2}}) == Floats{10, 11, 2});
  CHECK(computed(written, {{"n", 3}}) == Floats{10, 11, 12});
}

TEST_CASE("ATen ops that wait for their sizes work inside a branch") {
  ts::Graph g;
  const Value x = counted(g, {Extent::named("n")});
  const auto rolled = [&] { return applied("aten.roll.default", {{"self", x}, {"shifts", ts::Dims{3}}}, g, x.type()); };
  const Value y = cond(sum(x, {}) > 0, rolled, [&] { return -x; });
  CHECK(computed(y, {{"n", 3}}) == Floats{0, 1, 2});
  CHECK(computed(y, {{"n", 4}}) == Floats{1, 2, 3, 0});
}

TEST_CASE("an ATen argument that no entry reads is refused, and so is a result of another shape") {
  ts::Graph g;
  const Value x = input(g, "x", {2, 3});
  CHECK_REFUSED(applied("aten.exp.out", {{"self", x}, {"out", x}}, g, x.type()), "'out' is not supported");
  CHECK_REFUSED(applied("aten.gelu.default", {{"self", x}, {"approximate", std::string("erf")}}, g, x.type()), "'erf'");
  CHECK_REFUSED(applied("aten.exp.default", {{"self", x}}, g, {DType::f32, {6}}), "PyTorch recorded");
  CHECK_REFUSED(applied("aten.exp.default", {}, g, x.type()), "'self' is missing");
  CHECK_REFUSED(applied("aten.view.dtype", {{"self", x}}, g, x.type()), "no entry for aten.view.dtype");
  CHECK_REFUSED(applied("aten.softmax.int", {{"self", x}, {"dim", Extent(2)}}, g, x.type()), "no axis 2");
}

TEST_CASE("a user's ATen entry serves every overload, and the form in place") {
  ts::aten::Table table = standard_table();
  table.add("mine.shift", [](Call& c) { return c.tensor() + c.number("by", 1); });
  ts::Graph g;
  Call call(g, {{"self", counted(g, {2})}, {"by", 0.5}}, {{DType::f32, {2}}});
  static_cast<void>(table.apply("mine.shift_.Scalar", call));
  CHECK(computed(call.updates().at("self")) == Floats{0.5, 1.5});
  CHECK(standard_table().find("mine.shift.default") == nullptr);
}

TEST_CASE("a write through an ATen view reaches its base") {
  const auto after = [](const std::string& op, ts::aten::Arguments arguments, const ts::Dims& shape) {
    ts::Graph g;
    arguments["self"] = counted(g, {2, 3});
    Call call(g, arguments, {{DType::f32, shape}});
    return computed(standard_table().write_back(op, call, 0, counted(g, shape) + 10));
  };
  CHECK(after("aten.select.int", {{"dim", Extent(1)}, {"index", Extent(-2)}}, {2}) == Floats{0, 10, 2, 3, 11, 5});
  CHECK(after("aten.slice.Tensor", {{"dim", Extent(1)}, {"step", Extent(2)}}, {2, 2}) == Floats{10, 1, 11, 12, 4, 13});
  CHECK(after("aten.t.default", {}, {3, 2}) == Floats{10, 12, 14, 11, 13, 15});
  CHECK(after("aten.diagonal.default", {{"offset", Extent(1)}}, {2}) == Floats{0, 10, 2, 3, 4, 11});
}

TEST_CASE("ATen ops take sizes that are named") {
  ts::Graph g;
  const Extent n = Extent::named("n");
  const Value tail =
      applied("aten.slice.Tensor", {{"self", counted(g, {n * 2})}, {"start", 0 - n}}, g, {DType::f32, {n}});
  const Value rolled = applied("aten.roll.default", {{"self", tail}, {"shifts", ts::Dims{1}}}, g, tail.type());
  CHECK(computed(applied("aten.mul.Tensor", {{"self", rolled}, {"other", n}}, g, tail.type()), {{"n", 3}}) ==
        Floats{15, 9, 12});
}

TEST_CASE("an empty tensor that something reads is refused") {
  ts::Graph g;
  const Value empty = applied("aten.zeros.default", {}, g, {DType::f32, {0}});
  CHECK_REFUSED(computed(applied("aten.sum.default", {{"self", empty}}, g, {DType::f32})), "has no elements");
}

TEST_CASE("a state takes a model's weights though one has no elements") {
  ts::Graph g;
  const std::string name = output(parameter(g, "weight", {1}) * 2);
  ts::Program program = ts::compile(g, {.device = Device::host});
  program.state().load(ts::Arrays{{"weight", ts::Array(Floats{3}, {1})}, {"none", ts::Array(DType::f32, {2, 0})}});
  program();
  CHECK(read(program, name) == Floats{6});
}

TEST_CASE("ATen's random ops have the right mean and variance") {
  const auto check = [](const std::string& op, const ts::aten::Arguments& arguments, double centre, double variance) {
    constexpr int count = 4096;
    ts::Graph g;
    ts::aten::Arguments all = arguments;
    all["self"] = full(g, {DType::f32, {count}}, 1);
    double total = 0;
    double squares = 0;
    for (const float x : computed(applied(op, all, g, {DType::f32, {count}}))) {
      total += x;
      squares += (x - centre) * (x - centre);
    }
    CHECK_MESSAGE(std::abs(total / count - centre) < 4 * std::sqrt(variance / count), op);
    CHECK_MESSAGE(std::abs(squares / count / variance - 1) < 0.12, op);
  };
  check("aten.bernoulli_.float", {{"p", 0.8}}, 0.8, 0.16);
  check("aten.bernoulli_.float", {}, 0.5, 0.25);
  check("aten.normal_.default", {{"mean", 1.0}, {"std", 2.0}}, 1, 4);
  check("aten.uniform_.default", {{"from", -1.0}, {"to", 5.0}}, 2, 3);
  check("aten.randint_like.default", {{"high", Extent(4)}}, 1.5, 1.25);
  check("aten.dropout_.default", {{"p", 0.2}, {"train", true}}, 1, 0.25);
  check("aten.alpha_dropout.default", {{"p", 0.2}, {"train", true}}, 0.7032, 0.9402);
}

TEST_CASE("multinomial draws each class by its weight, and randperm each place once") {
  constexpr int count = 2000;
  for (const bool replacement : {false, true}) {
    ts::Graph g;
    const ts::aten::Arguments arguments{
        {"self", broadcast(counted(g, {3}), {count, 3})}, {"num_samples", Extent(1)}, {"replacement", replacement}};
    const Floats drawn = computed(applied("aten.multinomial.default", arguments, g, {DType::i64, {count, 1}}));
    CHECK(std::ranges::count(drawn, 0) == 0);
    CHECK(std::abs(std::ranges::count(drawn, 2) - count * 2 / 3) < 85);
  }
  ts::Graph g;
  Floats order = computed(applied("aten.randperm.default", {}, g, {DType::i64, {9}}));
  CHECK(!std::ranges::is_sorted(order));
  std::ranges::sort(order);
  CHECK(order == Floats{0, 1, 2, 3, 4, 5, 6, 7, 8});
}

}  // namespace aten_tests
