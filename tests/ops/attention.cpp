#include "support/sheet.hpp"

namespace attention_tests {

using namespace testing;

/// Whether query i of a sequence and a head sees key j.
using Sees = std::function<bool(std::int64_t sequence, std::int64_t head, std::int64_t i, std::int64_t j)>;

Twin attention(const Twin& q, const Twin& k, const Twin& v, const ts::AttentionOptions& options, const Sees& sees = {},
               const Ref& bias = plain::number(0)) {
  const std::int64_t heads = q.shape()[2];
  const auto by_head = [&](const Twin& x) {
    const Sizes& n = x.shape();
    const Ref shared = broadcast(reshape(x.ref, {n[0], n[1], n[2], 1, n[3]}), {n[0], n[1], n[2], heads / n[2], n[3]});
    return transpose(reshape(shared, {n[0], n[1], heads, n[3]}), {0, 2, 1, 3});
  };
  const std::int64_t keys = k.shape()[1];
  const std::int64_t queries = q.shape()[1];
  const Sizes all{q.shape()[0], heads, queries, keys};
  Numbers seen(plain::count(all));
  for (std::int64_t n = 0; n < std::ssize(seen); ++n) {
    const std::int64_t i = n / keys % queries;
    seen[n] = sees ? sees(n / keys / queries / heads, n / keys / queries % heads, i, n % keys)
                   : !options.causal || n % keys <= i;
  }
  const Ref mask = plain::make({all, seen});
  const Ref scale = plain::number(options.scale.value_or(1 / std::sqrt(q.shape()[3])));
  const Ref scores = matmul(by_head(q), transpose(by_head(k), {0, 1, 3, 2})) * scale + bias +
                     (mask - plain::number(1)) * plain::number(800);
  return q.then(ts::attention(q.value, k.value, v.value, options),
                transpose(matmul(exp(log_softmax(scores, 3)) * mask, by_head(v)), {0, 2, 1, 3}));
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

/// Each option that hides keys, alone and with the others. Some leave rows with no key.
void check_hidden_keys(Sheet& s, DType dtype, std::int64_t queries, std::int64_t keys, std::int64_t size) {
  const Twin q = s.input({2, queries, 2, size}, dtype, -2, 2);
  const Twin k = s.input({2, keys, 1, size}, dtype);
  const Twin v = s.input({2, keys, 1, size}, dtype);
  const auto check = [&](const char* label, const ts::AttentionOptions& options, const Sees& sees) {
    s.differentiate(label, attention(q, k, v, options, sees), {q, k, v}, slack);
  };
  Numbers pattern(2 * queries * keys);
  for (std::int64_t n = keys; n < std::ssize(pattern); ++n) pattern[n] = ts::detail::mix(1, n) % 3 != 0 ? 1 : 0;
  const Value mask = s.given({2, queries, keys}, DType::boolean, pattern).value;
  const auto masked = [&](auto, auto head, auto i, auto j) { return pattern[(head * queries + i) * keys + j] != 0; };
  const Value counts = s.given({2}, DType::i32, {0, 3}).value;
  check("mask", {.mask = mask}, masked);
  check("lengths", {.key_lengths = counts}, [](auto sequence, auto, auto, auto j) { return j < 3 * sequence; });
  check("causal window", {.causal = true, .window = 3}, [](auto, auto, auto i, auto j) { return j <= i && j > i - 3; });
  check("window", {.window = 2, .offset = 1}, [](auto, auto, auto i, auto j) { return j >= i && j <= i + 2; });
  check("negative offset", {.causal = true, .offset = -2}, [](auto, auto, auto i, auto j) { return j <= i - 2; });

  const Twin by_head = s.input({2, queries, keys}, dtype);
  s.differentiate("bias", attention(q, k, v, {.causal = true, .bias = by_head.value}, {}, by_head.ref),
                  {q, k, v, by_head}, slack);
  const Twin by_key = s.input({keys});
  const ts::AttentionOptions all{
      .causal = true, .mask = mask, .bias = by_key.value, .key_lengths = counts + 4, .window = 4, .offset = counts};
  const auto sees = [&](auto sequence, auto head, auto i, auto j) {
    return masked(sequence, head, i, j) && j < 3 * sequence + 4 && j <= i + 3 * sequence && j > i + 3 * sequence - 4;
  };
  s.differentiate("all", attention(q, k, v, all, sees, by_key.ref), {q, k, v, by_key}, slack);
}

TEST_ON_DEVICES("masks, biases, lengths, windows and offsets hide keys, and a query that sees none gives zeros") {
  check_script(device, Differences::yes, [](Sheet& s) { check_hidden_keys(s, DType::f32, 4, 7, 2); });
  check_script(device, Differences::no, [](Sheet& s) { check_hidden_keys(s, DType::bf16, 6, 6, 3); });
}

TEST_ON_DEVICES("the last queries of causal attention are the same with an offset of a named extent") {
  constexpr ts::Symbol<"past"> past;
  ts::Graph g;
  const auto old = ts::cast<float>(ts::iota<std::int32_t, Shape<1, past, 1, 1>, 1>(g));
  const auto fresh = ts::full<float, Shape<1, 2, 1, 1>>(g, 9);
  const auto all = ts::concat<1>(old, fresh);
  const auto y = g.output(ts::attention(fresh * 0, all, all, {.causal = true, .offset = past}));
  ts::Program program = ts::compile(g, {.sizes = {past = 3}, .device = device});
  program();
  CHECK(program.read(y)[0] == doctest::Approx(12.0 / 4));
  CHECK(program.read(y)[1] == doctest::Approx(21.0 / 5));
}

TEST_ON_DEVICES("one query at a time over a cache gives the rows of causal attention, with no fallback") {
  constexpr std::int64_t length = 5;
  ts::Graph g(ts::Mode::evaluation);
  const Value q = parameter(g, "q", {1, length, 6, 8}, ts::nn::uniform(-2, 2), DType::bf16);
  const Value k = parameter(g, "k", {1, length, 2, 8}, ts::nn::uniform(-1, 1), DType::bf16);
  const Value position = g.variable("position", {DType::i32});
  const Value cache = g.variable("cache", {DType::bf16, {1, 9, 2, 8}}, {100});
  const auto row = [&](Value x) { return dynamic_slice(x, 1, position, 1); };
  const Value written = dynamic_update_slice(cache, 1, position, row(k));
  assign(cache, written);
  assign(position, position + 1);
  const std::string got =
      output(ts::attention(row(q), written, written, {.causal = true, .window = 3, .offset = position}));
  const std::string wanted = output(row(ts::attention(q, k, k, {.causal = true, .window = 3})));
  ts::Program step = ts::compile(g, {.strict = true, .device = device});
  for (std::int64_t i = 0; i < length; ++i) {
    step();
    CHECK(std::ranges::equal(read(step, got), read(step, wanted),
                             [](float a, float b) { return std::abs(a - b) < 0.02F; }));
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
  const Value by_token = input(g, "by token", {2, 5});
  CHECK_REFUSED(ts::attention(q, q, q, {.mask = by_token}), here(), "the mask is f32[2, 5], not bool");
  CHECK_REFUSED(ts::attention(q, q, q, {.bias = by_token}), here(), "does not broadcast", "[2, 3, 5, 5]");
  CHECK_REFUSED(ts::attention(q, q, q, {.bias = by_token > 0}), here(), "must have f32 elements");
  CHECK_REFUSED(ts::attention(q, q, q, {.key_lengths = by_token}), here(), "one for each of the 2 sequences");
  CHECK_REFUSED(ts::attention(q, q, q, {.window = 0}), here(), "holds no key");
  CHECK_REFUSED(ts::attention(q, q, q, {.offset = 2}), here(), "without causal or a window");
}

}  // namespace attention_tests
