#include "support/sheet.hpp"

namespace attention_tests {

using namespace testing;

Twin attention(const Twin& q, const Twin& k, const Twin& v, const ts::AttentionOptions& options) {
  const std::int64_t heads = q.shape()[2];
  const auto by_head = [&](const Twin& x) {
    const Sizes& n = x.shape();
    const Ref shared = broadcast(reshape(x.ref, {n[0], n[1], n[2], 1, n[3]}), {n[0], n[1], n[2], heads / n[2], n[3]});
    return transpose(reshape(shared, {n[0], n[1], heads, n[3]}), {0, 2, 1, 3});
  };
  const std::int64_t keys = k.shape()[1];
  Numbers mask(q.shape()[1] * keys);
  for (std::int64_t i = 0; i < std::ssize(mask); ++i) mask[i] = options.causal && i % keys > i / keys ? -800 : 0;
  const Ref scale = plain::number(options.scale.value_or(1 / std::sqrt(q.shape()[3])));
  const Ref scores =
      matmul(by_head(q), transpose(by_head(k), {0, 1, 3, 2})) * scale + plain::make({{q.shape()[1], keys}, mask});
  return q.then(ts::attention(q.value, k.value, v.value, options),
                transpose(matmul(exp(log_softmax(scores, 3)), by_head(v)), {0, 2, 1, 3}));
}

/// 16-bit gradients are differences of rounded terms.
constexpr double slack = 4;

TEST_ON_DEVICES("attention is right when causal, across sequences, with grouped heads and from one projection") {
  for (const DType dtype : reals) {
    check_script(device, differences_in(dtype), [dtype](Sheet& s) {
      const auto check = [&](const char* label, const Sizes& queries, Sizes keys, std::int64_t value_size,
                             const ts::AttentionOptions& options) {
        const Twin q = s.input(queries, dtype, -2, 2);
        const Twin k = s.input(keys, dtype);
        keys[3] = value_size;
        const Twin v = s.input(keys, dtype);
        s.differentiate(label, attention(q, k, v, options), {q, k, v}, slack);
      };
      const Twin qkv = s.input({2, 9, 8, 8}, dtype);
      s.differentiate("packed",
                      attention(slice(qkv, 2, 0, 4), slice(qkv, 2, 4, 6), slice(qkv, 2, 6, 8), {.causal = true}), {qkv},
                      slack);
      if (dtype == DType::fp16) return;
      check("across", {1, 5, 3, 16}, {1, 12, 1, 16}, 8, {.scale = 0.5});
      check("more queries than keys", {2, 7, 2, 3}, {2, 4, 2, 3}, 5, {.causal = true});
      check("one query", {2, 1, 2, 8}, {2, 6, 2, 8}, 8, {});
      const Twin heads_first = s.input({2, 6, 5, 8}, dtype);
      const auto part = [&](int first) { return transpose(slice(heads_first, 1, first, first + 2), {0, 2, 1, 3}); };
      s.differentiate("heads first", attention(part(0), part(2), part(4), {}), {heads_first}, slack);

      const Twin mixed = s.input({1, 4, 3, 4}, dtype);
      s.differentiate("in another order",
                      attention(slice(mixed, 2, 0, 1), slice(mixed, 2, 2, 3), slice(mixed, 2, 1, 2), {}), {mixed},
                      slack);
    });
  }
}

TEST_ON_DEVICES("a gradient by q is right where q, k and v could be packed") {
  check_script(device, Differences::no, [](Sheet& s) {
    const Twin whole = s.input({1, 4, 3, 4});
    const Twin q = slice(whole, 2, 0, 1);
    s.differentiate("by a part", attention(q, slice(whole, 2, 1, 2), slice(whole, 2, 2, 3), {}), {q}, slack);
  });
}

void check_low_scores(Device device, std::int64_t queries, std::int64_t keys, bool causal) {
  check_script(device, Differences::no, [=](Sheet& s) {
    const auto with_first = [&](const Twin& rest, double first) {
      const std::int64_t length = rest.shape()[1];
      return concat({s.given({1, length, 1, 1}, DType::bf16, Numbers(length, first)), rest}, 3);
    };
    const Twin q = s.input({1, queries, 1, 15}, DType::bf16);
    const Twin k = s.input({1, keys, 1, 15}, DType::bf16);
    const Twin v = s.input({1, keys, 1, 16}, DType::bf16);
    s.differentiate(ts::detail::cat(keys, causal ? " causal" : ""),
                    attention(with_first(q, 10), with_first(k, -40), v, {.causal = causal}), {q, k, v}, slack);
  });
}

TEST_ON_DEVICES("scores near -100 give right gradients at key lengths that are not whole tiles") {
  for (const std::int64_t keys : {64, 192, 1000}) check_low_scores(device, 4, keys, false);
  check_low_scores(device, 64, 64, true);
  if (device == Device::cuda) check_low_scores(device, 192, 192, true);
}

TEST_ON_DEVICES("attention's dropout is fresh each step, repeats by seed, and is the same in backward") {
  for (const bool recomputes : {false, true}) {
    // Equal scores and identity matrices make the result the mask, and v's gradient the mask turned.
    constexpr std::int64_t n = 128;
    using Square = Shape<1, n, 1, n>;
    ts::Graph g;
    const auto same = equal(ts::iota<std::int32_t, Square, 1>(g), ts::iota<std::int32_t, Square, 3>(g));
    const Value v = parameter(g, "v", {1, n, 1, n}, 0, DType::bf16) + Value(ts::cast<ts::bf16>(same));
    const Value weight = parameter(g, "weight", {1, n, 1, n}, 0, DType::bf16) + Value(ts::cast<ts::bf16>(same));
    const Value zeros = parameter(g, "zeros", {1, n, 1, n}, 0, DType::bf16);
    std::string mask_name;
    const auto body = [&](Value x) {
      const Value y = ts::attention(zeros, zeros, x, {.dropout = 0.5});
      mask_name = output(y);
      return y * weight;
    };
    const Value loss = sum(recomputes ? ts::checkpoint(body, v) : body(v), {});
    const std::string turned_name = output(transpose(gradient(loss, v), {0, 3, 2, 1}));
    const std::string again_name = output(gradient(loss, weight));
    ts::Program step = ts::compile(g, {.device = device, .seed = 3});
    CHECK(steps_named(step, "attention gradient") == (device == Device::cuda ? 1 : 0));
    const auto mask = [&] {
      step();
      const Floats y = read(step, mask_name);
      CHECK(std::ranges::count(y, 2.0F / n) + std::ranges::count(y, 0.0F) == n * n);
      CHECK(std::abs(std::ranges::count(y, 0.0F) - n * n / 2) < 400);
      CHECK((read(step, turned_name) == y));
      CHECK((read(step, again_name) == y));
      return y;
    };
    const Floats first = mask();
    CHECK((mask() != first));
    step.state().reseed(3);
    CHECK((mask() == first));
  }
}

TEST_CASE("attention drops nothing in evaluation") {
  ts::Graph g(ts::Mode::evaluation);
  const auto ones = ts::full<float, Shape<1, 3, 6>>(g, 1);
  const auto y = g.output(ts::nn::self_attention<1>(ones, {.dropout = 0.9}));
  ts::Program program = ts::compile(g, {.device = Device::host});
  program();
  for (const float each : program.read(y)) CHECK(each == doctest::Approx(1));
  CHECK(program.report().rules.count("pack attention") == 1);
}

TEST_CASE("wrong operands of attention are refused") {
  ts::Graph g;
  const Value q = input(g, "q", {2, 5, 3, 8});
  const Value k = input(g, "k", {2, 5, 2, 8});
  CHECK_REFUSED(ts::attention(q, k, k), here(), "the heads of k must divide those of q", "f32[2, 5, 2, 8]");
  CHECK_REFUSED(ts::attention(q, q, k), here(), "the batch, length and heads of v");
  CHECK_REFUSED(ts::attention(q, q, cast(q, DType::bf16)), here(), "one real element type");
  CHECK_REFUSED(ts::attention(q, q, q, {.dropout = 1}), here(), "is not from 0 to below 1");
}

}  // namespace attention_tests
