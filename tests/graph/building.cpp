#include "support/testing.hpp"

namespace building_tests {

using namespace testing;

inline constexpr ts::Symbol<"batch"> batch;

TEST_CASE("ops give the shapes that their types say") {
  ts::Graph g;
  const auto x = g.input<float, Shape<batch, 9, 8, 6>>("x");
  const auto shape = [](Value y) { return to_string(y.type()); };
  CHECK(shape(ts::nn::conv2d<4, 3, ts::nn::Conv2dOptions{.stride = 2, .groups = 2}>("c", x)) == "f32[batch, 5, 4, 4]");
  CHECK(shape(ts::max_pool2d<2, ts::PoolOptions{.ceil = true}>(x)) == "f32[batch, 5, 4, 6]");
  CHECK(shape(ts::avg_pool2d<ts::Pair{9, 8}>(x)) == "f32[batch, 1, 1, 6]");
  CHECK(shape(ts::reshape<Shape<batch * 9, 48>>(x)) == "f32[9*batch, 48]");
  CHECK(shape(ts::transpose<-1, 0, 1, 2>(x)) == "f32[6, batch, 9, 8]");
  CHECK(shape(transpose(Value(x), {0, -1, 1, -2})) == "f32[batch, 6, 9, 8]");
  CHECK(shape(ts::pad<0, 1, 2>(ts::max<1, -1>(x))) == "f32[3+batch, 8]");
  CHECK(shape(ts::argmax(x)) == "i32[batch, 9, 8]");
  CHECK(shape(ts::slice<-1, 2, 3>(x) < ts::sum<0, 1, 2>(x)) == "bool[batch, 9, 8, 6]");
  const ts::Tensor<float, Shape<2 * batch, 9, 8, 6>> doubled = ts::concat<0>(x, x);
  CHECK(shape(doubled) == "f32[2*batch, 9, 8, 6]");
}

TEST_CASE("a mistake in erased values is an error naming the op, the line and the types") {
  ts::Graph g;
  const Value a = input(g, "a", {2, 3});
  const Value b = input(g, "b", {4, 5});
  const Value image = input(g, "image", {1, 4, 4, 3});
  const Value count = input(g, "count", {2, 3}, DType::i32);
  CHECK_REFUSED(a + b, "add at " + here(), "f32[2, 3]", "f32[4, 5]");
  CHECK_REFUSED(a * count, "multiply at " + here(), "element type");
  CHECK_REFUSED(count + 0.5, here(), "no integer");
  CHECK_REFUSED(count / count, here(), "not real");
  CHECK_REFUSED(exp(count), "exp at " + here(), "not real");
  CHECK_REFUSED(where(a, a, a), here(), "not bool");
  CHECK_REFUSED(matmul(a, b), "matmul at " + here(), "f32[2, 3]", "f32[4, 5]");
  CHECK_REFUSED(reshape(a, {5}), here(), "f32[5]");
  CHECK_REFUSED(broadcast(a, {2, 6}), here(), "f32[2, 6]");
  CHECK_REFUSED(transpose(a, {0, 0}), here(), "[0, 0]");
  CHECK_REFUSED(slice(a, 1, 2, 4), here(), "2 to 4");
  CHECK_REFUSED(pad(a, 0, -1, 2), here(), "-1");
  CHECK_REFUSED(ts::concat({a, b}, 0), here(), "f32[4, 5]");
  CHECK_REFUSED(ts::concat({}, 0), here());
  CHECK_REFUSED(sum(a, {2}), here(), "no axis 2");
  CHECK_REFUSED(mean(a, {1, -1}), here(), "twice");
  CHECK_REFUSED(sum(a > 0, {}), here(), "cast");
  CHECK_REFUSED(softmax(a, -3), here(), "no axis");
  CHECK_REFUSED(cross_entropy(a, count), here(), "i32[2, 3]");
  CHECK_REFUSED(dropout(a, 1.5), here(), "no probability");
  CHECK_REFUSED(gradient(a, a), here(), "not a scalar");
  CHECK_REFUSED(minimize(sum(a, {}), ts::Sgd{}), here(), "no parameter");
  CHECK_REFUSED(conv2d(image, input(g, "wide", {2, 3, 3, 4}), {}, {}), here(), "f32[2, 3, 3, 4]");
  CHECK_REFUSED(conv2d(image, image, a, {}), here(), "bias");
  CHECK_REFUSED(conv2d(image, image, {}, {.stride = 0}), here(), "positive");
  CHECK_REFUSED(max_pool2d(image, 5, {}), here(), "does not fit");
  CHECK_REFUSED(avg_pool2d(image, 2, {.padding = 2}), here(), "padding");
  CHECK_REFUSED(max_pool2d(a, 1, {}), here(), "height");
  CHECK_REFUSED(batch_norm(a, b, b, b, b), here(), "f32[3]");
  CHECK_REFUSED(exp(Value{}), "empty Value");
  CHECK_REFUSED((ts::Tensor<float, Shape<3, 2>>(a)), "f32[2, 3]", "f32[3, 2]");
  ts::Graph other;
  CHECK_REFUSED(a + input(other, "a", {2, 3}), here(), "different graphs");
}

TEST_CASE("a number that an integer tensor cannot hold exactly is refused") {
  ts::Graph g;
  const Value wide = input(g, "wide", {2}, DType::i64);
  CHECK_REFUSED(wide + ((std::int64_t{1} << 53) + 1), here(), "2^53");
  CHECK_REFUSED((ts::full<std::int8_t, Shape<2>>(g, 300)), here(), "i8");
  CHECK_REFUSED((ts::full<std::uint8_t, Shape<2>>(g, -1)), here(), "u8");
  CHECK_REFUSED((ts::full<std::int32_t, Shape<2>>(g, NAN)), here(), "i32");
  CHECK_NOTHROW(ts::full<std::int8_t, Shape<2>>(g, -128));
  g.variable<std::int8_t, Shape<2>>("narrow", {300});
  CHECK_REFUSED(ts::compile(g, {.device = Device::host}), here(-1), "'narrow'", "i8");
}

TEST_CASE("names are declared once, and assigned to once") {
  ts::Graph g;
  const Value w = parameter(g, "w", {2});
  CHECK(parameter(g, "w", {2}).id() == w.id());
  CHECK_REFUSED(parameter(g, "w", {3}), here(), here(-2), "f32[3]");
  assign(w, w + 1);
  CHECK_REFUSED(assign(w, w + 2), here(), here(-1));
  CHECK_REFUSED(assign(w + 1, w), here(), "only state");
  CHECK_REFUSED(assign(parameter(g, "v", {3}), w), here(), "f32[2]");
  CHECK_REFUSED((g.variable<float, Shape<2>>("u", {.file_axes = {1}})), here(), "[1]");
}

TEST_ON_DEVICES("constants and coordinates have their tensor's type, wherever they are fused") {
  ts::Graph g;
  const auto steps = ts::iota<float, Shape<8>>(g);
  const auto quotient = g.output(ts::slice<0, 1, 2>(steps) / ts::slice<0, 4, 5>(steps));
  const auto wrapped = g.output(ts::slice<0, 255, 256>(ts::iota<std::uint8_t, Shape<256>>(g)) + 44 < 100);
  const auto rounded = g.output(ts::cast<float>(ts::full<ts::bf16, Shape<>>(g, 0.1)));
  const auto exact = g.output(ts::cast<float>(ts::full<ts::bf16, Shape<>>(g, 3) * 0.333));
  const auto large = g.output(ts::iota<std::int64_t, Shape<2, 2>, -1>(g) * (std::int64_t{1} << 40) + 1);
  ts::Program program = ts::compile(g, {.device = device});
  program();
  CHECK(program.read(quotient) == Floats{0.25});
  CHECK(program.read(wrapped) == std::vector{true});
  CHECK(program.read(rounded) == float{ts::bf16(0.1F)});
  CHECK(program.read(exact) == float{ts::bf16(3 * 0.333F)});
  CHECK(program.read(large)[3] == (std::int64_t{1} << 40) + 1);
}

}  // namespace building_tests
