// The rules that make other people's attention ours. Each result is checked against the host's without them.

#include <set>
#include <tuple>

#include "support/transformer_block.hpp"
#include "tsched/passes/choose_layouts.hpp"
#include "tsched/rewrites/rewrite.hpp"
#include "tsched/rewrites/score_facts.hpp"

namespace attention_rules {

using namespace testing;

constexpr double lowest = -0x1.fep127;

/// Two sequences of two heads, as PyTorch has them: [batch, heads, length, size].
struct Layer {
  ts::Graph g;
  std::int64_t length;
  DType dtype;
  ts::Values trained{};
  Value q = learned({2, 2, length, 8});
  Value k = learned({2, 2, length, 8});
  Value v = learned({2, 2, length, 8});
  Value i = iota(g, {DType::i64, {1, 1, length, 1}}, 2);
  Value j = iota(g, {DType::i64, {1, 1, 1, length}}, 3);

  Layer(std::int64_t tokens, DType type) : length(tokens), dtype(type) {}

  Value learned(const Sizes& shape) {
    const std::string name = "p" + std::to_string(trained.size());
    return cast(trained.emplace_back(parameter(g, name, shape, ts::nn::uniform(-1, 1))), dtype);
  }

  /// [2, length], and data to the compiler.
  Value tokens(const std::string& name, const std::function<std::int64_t(std::int64_t, std::int64_t)>& of) {
    Sizes values;
    for (std::int64_t n = 0; n < 2 * length; ++n) values.push_back(of(n / length, n % length));
    return g.variable(name, {DType::i64, {2, length}}, {ts::Array(values, {2, length})});
  }

  /// The first sequence is padded on the left, and the second has holes. It is gathered, as transformers does.
  Value is_token() {
    const Value ids =
        tokens("ids", [&](auto row, auto place) { return row == 0 ? 5 * place / length / 3 : place % 3; });
    return index(ids > 0, {iota(g, {DType::i64, {2, 1, 1, 1}}, 0), where(j < 0, j + length, j)});
  }

  Value additive(Value seen, double hidden) { return where(seen, full(g, {dtype}, 0), hidden); }
  [[nodiscard]] Value in_one_document(Value numbers) const {
    return equal(reshape(numbers, {2, 1, length, 1}), reshape(numbers, {2, 1, 1, length}));
  }

  /// k and v become one head each, repeated.
  void share_heads() {
    for (Value* x : {&k, &v})
      *x = reshape(broadcast(learned({2, 1, 1, length, 8}), {2, 1, 2, length, 8}), {2, 2, length, 8});
  }

  [[nodiscard]] Value attend(const ts::AttentionOptions& options) const {
    const auto moved = [](Value x) { return transpose(x, {0, 2, 1, 3}); };
    return attention(moved(q), moved(k), moved(v), options);
  }

  [[nodiscard]] Value scores() const { return matmul(q, transpose(k, {0, 1, 3, 2})) * 0.5; }
  [[nodiscard]] Value weights(Value of) const { return cast(softmax(cast(of, DType::f32), -1), dtype); }
  [[nodiscard]] Value mix(Value of) const { return matmul(weights(of), v); }
};

using Model = std::function<Value(Layer&)>;

/// The attention that the standard rules leave, such as "2 causal window 3 bias 2 1 1 6". It starts with k's heads.
std::string form_of(const ts::Graph& graph) {
  ts::detail::Matches matches;
  const ts::Graph rewritten = ts::detail::rewrite(ts::detail::choose_layouts(graph), ts::standard_rewrites(), matches);
  std::string text;
  for (const ts::NodeView& node : ts::nodes(rewritten)) {
    const auto* op = node.op.as<ts::op::Attention>();
    if (op == nullptr) continue;
    if (op->form.packed_queries != 0) return "packed";
    text += ts::detail::cat(node.inputs[1].shape()[2], op->form.causal ? " causal" : "");
    if (op->form.window != 0) text += ts::detail::cat(" window ", op->form.window);
    if (op->form.dropout > 0) text += " dropout";
    if (op->form.biased) text += " bias";
    for (int axis = 0; op->form.biased && axis < 4; ++axis) text += ts::detail::cat(" ", node.inputs[3].shape()[axis]);
  }
  return text;
}

/// Compares the result and all gradients, and gives the form.
std::string checked(const Model& model, std::int64_t length = 6, DType dtype = DType::f32,
                    Device device = Device::host) {
  Layer layer(length, dtype);
  const Value y = cast(model(layer), DType::f32);
  const Value loss = sum(y * layer.g.variable("weight", y.type(), {ts::nn::uniform(-1, 1)}), {});
  std::vector<std::string> names{output(y)};
  for (const Value& x : layer.trained) names.push_back(output(gradient(loss, x)));
  ts::Options without{.device = Device::host};
  for (const char* rule : {"group heads", "simplify mask", "finite mask", "attention from softmax"})
    without.rewrites.remove(rule);
  ts::Program plain = ts::compile(layer.g, without);
  ts::Program fast = ts::compile(layer.g, {.strict = true, .device = device});
  plain();
  fast();
  for (std::size_t n = 0; n < names.size(); ++n) {
    const Floats got = read(fast, names[n]);
    const Floats wanted = read(plain, names[n]);
    if (got != wanted)
      CHECK_MESSAGE(largest_error({got}, {wanted}) < (dtype == DType::f32 ? 1e-5 : 0.02), "result ", n);
  }
  return form_of(layer.g);
}

std::string masked_by(const Model& mask) {
  return checked([&](Layer& l) { return l.attend({.mask = mask(l)}); });
}

std::string biased_by(const Model& bias, DType dtype = DType::f32) {
  return checked([&](Layer& l) { return l.attend({.bias = bias(l)}); }, 6, dtype);
}

TEST_CASE("a dense mask becomes causal, a window and the least that is left") {
  CHECK(masked_by([](Layer& l) { return l.j <= l.i; }) == "2 causal");
  CHECK(masked_by([](Layer& l) { return (l.j <= l.i) & l.is_token(); }) == "2 causal bias 2 1 1 6");
  CHECK(masked_by([](Layer& l) { return (l.i >= 0) & l.is_token(); }) == "2 bias 2 1 1 6");
  CHECK(masked_by([](Layer& l) { return logical_not((l.j - l.i > 0) | (maximum(l.i - l.j, l.j - l.i) > 2)); }) ==
        "2 causal window 3");
  CHECK(masked_by([](Layer& l) { return (l.j < l.i) & (l.j > l.i - 4); }) == "2 causal window 4 bias 1 1 6 6");
  // A prefix that all queries see, and a mask on the queries.
  CHECK(masked_by([](Layer& l) { return (l.j <= l.i) | (l.j < 2); }) == "2 bias 1 1 6 6");
  CHECK(masked_by([](Layer& l) { return transpose(l.is_token(), {0, 1, 3, 2}); }) == "2 bias 2 1 6 6");
  // Positions that wrap around are not in order.
  CHECK(masked_by([](Layer& l) { return cast(l.j * 60, DType::u8) <= cast(l.i * 60, DType::u8); }) == "2 bias 1 1 6 6");
}

TEST_CASE("packed documents keep their mask, unless the positions show that there is one") {
  const auto by_positions = [](Layer& l, Value positions) {
    const Value before = ts::concat({slice(positions, 1, 0, 1) - 1, slice(positions, 1, 0, -1)}, 1);
    return (l.j <= l.i) & l.in_one_document(cumsum(not_equal(positions - before, 1), 1));
  };
  CHECK(masked_by([&](Layer& l) {
          return by_positions(l, l.tokens("positions", [](auto row, auto place) { return place % (3 + row); }));
        }) == "2 causal bias 2 1 6 6");
  const auto counting = [](Layer& l) { return iota(l.g, {DType::i64, {2, 6}}, 1); };
  CHECK(masked_by([&](Layer& l) { return by_positions(l, counting(l)); }) == "2 causal");
  CHECK(masked_by([&](Layer& l) { return by_positions(l, minimum(counting(l), 4)); }) == "2 causal bias 2 1 6 6");
}

TEST_CASE("a constant mask is read, and one in a variable is data") {
  const auto band = [](std::int64_t odd_one) {
    Floats values;
    for (std::int64_t n = 0; n < 64; ++n)
      values.push_back((n % 8 <= n / 8 && n % 8 > n / 8 - 2) || n == odd_one ? 1 : 0);
    return ts::Array(values, {8, 8});
  };
  const auto corner = [](Value all) { return slice(slice(all, 0, 0, 6), 1, 0, 6) > 0; };
  CHECK(masked_by([&](Layer& l) { return corner(constant(l.g, band(7))); }) == "2 causal window 2");
  CHECK(masked_by([&](Layer& l) { return corner(constant(l.g, band(5))); }) == "2 bias 1 1 6 6");
  CHECK(masked_by([&](Layer& l) { return corner(l.g.variable("band", {DType::f32, {8, 8}}, {band(7)})); }) ==
        "2 bias 1 1 6 6");
}

TEST_CASE("a constant along one axis is read once, however many scores there are") {
  constexpr std::int64_t length = 1 << 17;
  for (const int axis : {2, 3}) {
    ts::Graph g;
    Floats values(length, 1);
    values[length - 2] = 0;
    Sizes shape(4, 1);
    shape[axis] = length;
    const Sizes scores{1, 1, length, length};
    ts::detail::ScoreFacts facts(constant(g, ts::Array(values, shape)), shape, scores);
    CHECK(facts.within(facts.everywhere()).numbers == std::set<double>{0, 1});
    // The odd key has no query two places after it, and the odd query has no such key.
    const std::int64_t away = axis == 2 ? 1 : -1;
    CHECK(facts.within({away, away}).numbers.size() == 2);
    CHECK(facts.within({2 * away, 2 * away}).only() == 1);
  }
}

TEST_CASE("a learned bias keeps its gradient, with only the axes along which it varies") {
  CHECK(biased_by([](Layer& l) { return broadcast(l.learned({2, 6, 6}), {2, 2, 6, 6}); }) == "2 bias 1 2 6 6");
  CHECK(biased_by([](Layer& l) { return l.learned({2, 1, 6}) + l.additive(l.j <= l.i, -HUGE_VAL); }) ==
        "2 causal bias 1 2 1 6");
  CHECK(biased_by([](Layer& l) {
          const Value by_key = l.learned({6});
          return where(l.i < 3, by_key, stop_gradient(by_key));
        }) == "2 bias 1 1 6 6");
}

TEST_CASE("under a finite mask, a query that sees no key weighs all keys evenly") {
  const auto padded = [](double hidden) {
    return [hidden](Layer& l) { return l.additive((l.j <= l.i) & l.is_token(), hidden); };
  };
  CHECK(biased_by(padded(lowest), DType::bf16) == "2 causal bias 2 1 1 6");
  CHECK(biased_by([](Layer& l) { return (1 - cast(l.j <= l.i, l.dtype)) * lowest; }, DType::bf16) == "2 causal");
  // Scores still count beside this one, and a key that is hidden twice is hidden for good.
  CHECK(biased_by(padded(-1e4), DType::bf16) == "2 bias 2 1 6 6");
  CHECK(biased_by([](Layer& l) { return l.additive(l.j <= l.i, lowest) + l.additive(l.is_token(), lowest); },
                  DType::bf16) == "2 bias 2 1 6 6");
}

TEST_CASE("random masks give the same results") {
  std::set<std::string> forms;
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    std::uint64_t draws = 0;
    const auto draw = [&](int count) { return static_cast<int>(ts::detail::mix(seed, ++draws) % count); };
    const auto term = [&](Layer& l) {
      const int kind = draw(5);
      const Value place = kind == 0 ? maximum(l.i, draw(3)) : kind == 1 ? l.i * 2 : l.i;
      const Value lead = place - l.j;
      return kind == 2 ? l.is_token() : draw(3) == 0 ? lead < draw(7) : lead >= draw(3) - 1;
    };
    CAPTURE(seed);
    forms.insert(masked_by([&](Layer& l) {
      Value mask = term(l);
      for (int n = 0; n < 2; ++n) mask = draw(4) == 0 ? mask | term(l) : mask & term(l);
      return mask;
    }));
  }
  CHECK(forms.size() > 2);
}

TEST_CASE("heads that are repeated in turn are shared, and heads that are tiled are not") {
  const auto repeated = [](const Sizes& own) {
    return checked(
        [&](Layer& l) {
          l.q = l.learned({2, 4, 6, 8});
          for (Value* x : {&l.k, &l.v}) {
            const Value wide = cast(l.learned(own), DType::f32);
            *x = cast(reshape(broadcast(wide, {2, 2, 2, 6, 8}), {2, 4, 6, 8}), l.dtype);
          }
          return l.attend({});
        },
        6, DType::bf16);
  };
  CHECK(repeated({2, 2, 1, 6, 8}) == "2");
  CHECK(repeated({2, 1, 1, 6, 8}) == "1");
  CHECK(repeated({2, 1, 2, 6, 8}) == "4");
  CHECK(repeated({1, 2, 2, 6, 8}) == "4");
}

TEST_ON_DEVICES("repeated heads under a padded window reach the flash kernels with one bias for each key") {
  const Model model = [](Layer& l) {
    l.share_heads();
    return l.attend({.mask = (l.j <= l.i) & (l.j > l.i - 40) & l.is_token()});
  };
  // On a GPU the padding covers a whole tile of keys.
  const std::int64_t length = device == Device::cuda ? 256 : 64;
  CHECK(checked(model, length, DType::bf16, device) == "1 causal window 40 bias 2 1 1 " + std::to_string(length));
}

TEST_ON_DEVICES("attention that is written out under a finite padded mask becomes the op") {
  const Model model = [](Layer& l) {
    l.share_heads();
    return l.mix(l.scores() + l.additive((l.j <= l.i) & l.is_token(), lowest));
  };
  const std::int64_t length = device == Device::cuda ? 256 : 64;
  CHECK(checked(model, length, DType::bf16, device) == "1 causal bias 2 1 1 " + std::to_string(length));
}

std::string written(const Model& model) { return checked(model, 64, DType::bf16); }

TEST_CASE("written attention may have a fill, a bias, dropout, and its operands in either order") {
  CHECK(written([](Layer& l) { return l.mix(where((l.j <= l.i) & l.is_token(), l.scores(), -1e9)); }) ==
        "2 causal bias 2 1 1 64");
  CHECK(written([](Layer& l) {
          return l.mix(where(l.j > l.i, -HUGE_VAL, (l.learned({2, 64, 64}) + l.scores()) / 2));
        }) == "2 causal bias 1 2 64 64");
  CHECK(written([](Layer& l) { return matmul(dropout(l.weights(l.scores()), 0.25), l.v); }) == "2 dropout");
  CHECK(written([](Layer& l) {
          const Value by_key = matmul(slice(l.learned({2, 2, 80, 8}), 2, 0, 72), transpose(l.q, {0, 1, 3, 2}));
          return matmul(l.learned({2, 2, 16, 72}), softmax(by_key - l.learned({72, 1}), 2));
        }) == "2 bias 1 1 1 72");
}

/// Which of the results' rows have a NaN, with the rule or without.
std::vector<bool> spoilt_rows(const Model& model, Device device, bool rewrites) {
  Layer layer(128, DType::bf16);
  const std::string y = output(sum(cast(model(layer), DType::f32), {3}));
  ts::Options options{.device = device};
  if (!rewrites) options.rewrites.remove("attention from softmax");
  ts::Program program = ts::compile(layer.g, options);
  REQUIRE(program.report().rules.contains("attention from softmax") == rewrites);
  program();
  std::vector<bool> spoilt;
  for (const float x : read(program, y)) spoilt.push_back(std::isnan(x));
  return spoilt;
}

TEST_ON_DEVICES("written attention has NaNs in the same rows as the op that replaces it") {
  const auto spoilt = [&](const Model& model) {
    const std::vector<bool> rows = spoilt_rows(model, device, true);
    CHECK(rows == spoilt_rows(model, Device::host, false));
    return std::ranges::count(rows, true);
  };
  const auto with_bad_keys = [&](const Model& is_bad, const Model& is_seen, double fill) {
    return spoilt([&](Layer& l) {
      l.k = where(transpose(is_bad(l), {0, 1, 3, 2}), NAN, l.k);
      return l.mix(where(is_seen(l), l.scores(), fill));
    });
  };
  const Model is_padding = [](Layer& l) { return logical_not(l.is_token()); };
  const Model is_one = [](Layer& l) { return equal(l.j, 100); };
  const Model is_padded_past = [](Layer& l) { return (l.j <= l.i) & l.is_token(); };
  CHECK(with_bad_keys(is_padding, &Layer::is_token, -HUGE_VAL) == 0);
  CHECK(with_bad_keys(is_padding, is_padded_past, -1e9) == 0);
  CHECK(with_bad_keys(is_one, [](Layer& l) { return (l.j <= l.i) & (l.j > l.i - 5); }, -HUGE_VAL) == 4 * 5);
  // In each head, 77 queries of one sequence and 1 of the other come before any token.
  CHECK(with_bad_keys(is_padding, is_padded_past, -HUGE_VAL) == 2 * 78);
  CHECK(spoilt([&](Layer& l) { return l.mix(l.scores() + l.additive(is_padded_past(l), -HUGE_VAL)); }) == 2 * 78);

  // A bias that is data hides the first 40 keys from the first 50 queries, and all keys from query 90.
  const Model data = [](Layer& l) {
    Floats bias;
    for (int i = 0; i < 128; ++i) {
      for (int j = 0; j < 128; ++j) bias.push_back(i == 90 || (i < 50 && j < 40) ? -INFINITY : 0.5F);
    }
    return cast(l.g.variable("bias", {DType::f32, {128, 128}}, {ts::Array(bias, {128, 128})}), l.dtype);
  };
  CHECK(spoilt([&](Layer& l) { return l.mix(l.scores() + data(l)); }) == 4);
  CHECK(spoilt([&](Layer& l) { return l.mix(where(l.j <= l.i, l.scores() + data(l), -HUGE_VAL)); }) == 4 * 41);
  CHECK(spoilt([&](Layer& l) { return l.mix(l.scores() + data(l) + l.additive(l.j <= l.i, -HUGE_VAL)); }) == 4 * 41);
}

TEST_CASE("written attention in windows may add a mask that is data, if it repeats along the batch") {
  const Model in_windows = [](Layer& l) {
    for (Value* x : {&l.q, &l.k, &l.v}) *x = l.learned({4, 2, 49, 8});
    const Value mask = l.g.variable("mask", {l.dtype, {2, 1, 49, 49}}, {ts::nn::uniform(-4, 0)});
    return l.mix(reshape(reshape(l.scores(), {2, 2, 2, 49, 49}) + mask, {4, 2, 49, 49}));
  };
  CHECK(checked(in_windows, 49, DType::bf16) == "2 bias 4 1 49 49");
}

TEST_CASE("written attention that scales q reads q, k and v from their one projection") {
  const Model model = [](Layer& l) {
    const Value all = transpose(l.learned({2, 64, 6, 8}), {0, 2, 1, 3});
    const Value scores = matmul(slice(all, 1, 0, 2) * 0.35, transpose(slice(all, 1, 2, 4), {0, 1, 3, 2}));
    return matmul(l.weights(scores), slice(all, 1, 4, 6));
  };
  CHECK(written(model) == "packed");
}

TEST_CASE("written attention in fp16 keeps a factor without which its product would overflow") {
  const Model model = [](Layer& l) {
    return l.mix(matmul((l.q + 200) * 0.125, transpose(l.k * 0 + 100, {0, 1, 3, 2})));
  };
  CHECK(checked(model, 64, DType::fp16) == "2");
}

TEST_CASE("a learned bias for each key stays so small if it is summed with a causal mask first") {
  const Model model = [](Layer& l) {
    return l.mix(l.scores() + (l.learned({1, 2, 1, 64}) + l.additive(l.j <= l.i, -HUGE_VAL)));
  };
  CHECK(written(model) == "2 causal bias 1 2 1 64");
}

TEST_CASE("written attention may add a number that its type cannot hold") {
  CHECK(written([](Layer& l) { return l.mix(l.scores() + 0.1 + l.learned({64}) - 0.3); }) == "2 bias 1 1 1 64");
}

TEST_CASE("written dropout stays in a branch, whose backward would not see that the weights are read") {
  for (const double rate : {0.0, 0.25}) {
    Layer l(64, DType::bf16);
    const auto [mixed, shown] = ts::cond(
        sum(l.q, {}) > 0,
        [&] {
          const Value weights = dropout(l.weights(l.scores()), rate);
          return std::tuple{matmul(weights, l.v), weights};
        },
        [&] { return std::tuple{l.v, l.scores()}; });
    output(shown);
    output(gradient(sum(mixed, {}), l.trained[2]));
    CHECK(ts::compile(l.g, {.device = Device::host}).report().rules.contains("attention from softmax") == (rate == 0));
  }
}

TEST_CASE("written attention stays where the op would be wrong or slower") {
  const auto form = [](const Model& model, std::int64_t length = 64, DType dtype = DType::bf16) {
    Layer layer(length, dtype);
    output(model(layer));
    return form_of(layer.g);
  };
  const Model usual = [](Layer& l) { return l.mix(l.scores()); };
  CHECK(form(usual) == "2");
  CHECK(form(usual, 31) == "");
  CHECK(form(usual, 64, DType::f32) == "");
  CHECK(form([](Layer& l) { return matmul(softmax(l.scores(), 2), l.v); }) == "");
  CHECK(form([](Layer& l) { return l.mix(tanh(l.scores())); }) == "");
  CHECK(form([](Layer& l) { return l.mix(where(l.j <= l.i, l.scores(), -100)); }) == "");
  CHECK(form([](Layer& l) { return l.mix(where((l.j <= l.i) | (l.j < 2), l.scores(), -HUGE_VAL)); }) == "");
  CHECK(form([](Layer& l) { return l.mix(l.scores() + l.additive((l.j <= l.i) & l.is_token(), -1e9)); }) == "");
  CHECK(form([](Layer& l) { return l.mix(l.scores() + input(l.g, "mask", {2, 1, 64, 64}, l.dtype)); }) == "");
  CHECK(form([](Layer& l) {
          const Value weights = l.weights(l.scores());
          output(weights);
          return matmul(weights, l.v);
        }) == "");
  CHECK(form([&](Layer& l) {
          const Value slope = gradient(sum(usual(l), {}), l.trained[0]);
          return gradient(sum(slope * slope, {}), l.trained[1]);
        }) == "");
}

}  // namespace attention_rules
