#include <algorithm>
#include <cmath>
#include <random>

#include "support/testing.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/layout.hpp"
#include "tsched/passes/choose_layouts.hpp"

namespace layout_tests {

using namespace testing;

Value channels_last(Value x) { return transpose(x, {0, 2, 3, 1}); }
Value channels_first(Value x) { return transpose(x, {0, 3, 1, 2}); }

/// A channels-first convolution, as an exported model has it.
Value conv(const std::string& name, Value x, std::int64_t channels, int size = 3) {
  return channels_first(ts::nn::conv2d(name, channels_last(x), channels, size));
}

int transposes_left(const ts::Graph& graph) {
  const ts::Graph chosen = ts::detail::choose_layouts(graph);
  return static_cast<int>(std::ranges::count_if(ts::detail::data_of(chosen).nodes, [](const ts::detail::Node& node) {
    return node.op.as<ts::detail::Transpose>() != nullptr;
  }));
}

/// Between two convolutions of 8 channels.
int transposes_around(const std::function<Value(Value)>& layer) {
  ts::Graph g;
  const Value x = channels_first(input(g, "x", {2, 4, 6, 8}));
  output(channels_last(conv("last", layer(conv("first", x, 8)), 8)));
  return transposes_left(g);
}

TEST_CASE("channels-first layers leave no transpose between convolutions") {
  const auto per_channel = [](Value x) { return parameter(x.graph(), "scale", {8, 1, 1}); };
  const auto means = [](Value x) { return reshape(mean(x, {1}), {2, 1, 4, 6}); };
  CHECK(transposes_around([](Value x) { return relu(x + conv("branch", x, 8)); }) == 0);
  CHECK(transposes_around([](Value x) { return ts::concat({slice(x, 1, 2, 6), conv("branch", x, 4)}, 1); }) == 0);
  CHECK(transposes_around([](Value x) { return slice(pad(flip(x, 2), 3, 1, 2), 2, 0, 4, 2); }) == 0);
  CHECK(transposes_around([&](Value x) { return softmax(x * per_channel(x), 1); }) == 0);
  CHECK(transposes_around([&](Value x) { return (x - means(x)) * rsqrt(means(x * x)); }) == 0);
  CHECK(transposes_around([](Value x) { return channels_first(ts::nn::layer_norm("norm", channels_last(x))); }) == 0);
  CHECK(transposes_around(
            [](Value x) { return x * sigmoid(conv("excite", reshape(mean(x, {2, 3}), {2, 8, 1, 1}), 8, 1)); }) == 0);
  CHECK(transposes_around([](Value x) {
          const Value tokens = transpose(reshape(x, {2, 8, 24}), {0, 2, 1});
          return reshape(transpose(ts::nn::layer_norm("norm", tokens), {0, 2, 1}), {2, 8, 4, 6});
        }) == 0);
  // The one that is left is of the random numbers, which are never stored.
  CHECK(transposes_around([](Value x) { return dropout(x, 0.5); }) == 1);
}

/// Its gradient is each row's total.
struct SharedByRows {
  static constexpr std::string_view name = "shared by rows";
  ts::Scalar operator()(ts::Scalar x) const { return x; }
  static ts::Values gradient(const ts::Backward& b) {
    return {broadcast(reshape(sum(b.grad(), {1}), {b.grad().shape()[0], 1}), b.grad().shape())};
  }
};

TEST_CASE("a user's gradient sees the axes in the order that was written") {
  ts::Graph g;
  const Value x = parameter(g, "x", {3, 2});
  const std::string grad = output(gradient(sum(ts::apply(g, SharedByRows{}, {transpose(x, {1, 0})})[0], {}), x));
  ts::Program step = ts::compile(g, {.device = Device::host});
  step();
  CHECK(read(step, grad) == Floats(6, 3));
}

TEST_CASE("a table that is broadcast is computed in its reader's order") {
  ts::Graph g;
  output(input(g, "x", {5, 4, 6}) * cos(transpose(input(g, "angles", {6, 4}), {1, 0})));
  const ts::Graph chosen = ts::detail::choose_layouts(g);
  const ts::detail::GraphData& data = ts::detail::data_of(chosen);
  const ts::detail::Node& product = data.producer(data.nodes.back().inputs[0]);
  CHECK(data.type(data.base_of(product.inputs[1])).sizes() == Sizes{4, 6});
}

TEST_CASE("rewrites see through transposes that cancel") {
  ts::Graph g(ts::Mode::evaluation);
  const Value x = conv("conv", channels_first(input(g, "x", {2, 4, 6, 8})), 8);
  output(ts::nn::batch_norm("norm", channels_last(x)));
  CHECK(ts::compile(g, {.device = Device::host}).report().rules.at("fold batch norm") == 1);
}

TEST_CASE("an op that changes its layout keeps its tag and its source line") {
  ts::Graph g;
  const Value y = sin(transpose(input(g, "x", {2, 3}), {1, 0}));
  const ts::detail::Origin written = ts::detail::producer_of(y).origin;
  ts::detail::data_of(g).tag(y.id(), {.policy = ts::Policy::must_save});
  output(transpose(y, {1, 0}));
  const ts::Graph chosen = ts::detail::choose_layouts(g);
  const auto& nodes = ts::detail::data_of(chosen).nodes;
  REQUIRE(nodes.size() == 3);
  CHECK(nodes[1].origin.policy == ts::Policy::must_save);
  CHECK(to_string(nodes[1].origin) == to_string(written));
}

/// Random views and formulas. With `is_pinned`, an op that the pass cannot see through follows each.
class RandomViews {
 public:
  RandomViews(unsigned seed, bool is_pinned) : random_(seed), is_pinned_(is_pinned) {}

  /// The last value, and a loss's gradients by the parameter and by a value in between.
  std::vector<Floats> run(Device device) {
    const Value source = parameter(graph_, "x", {2, 3, 4, 2}, ts::nn::uniform(-1, 1));
    values_ = {source};
    for (int i = 0; i < 14; ++i) values_.push_back(pinned(next(values_.back())));
    const Value y = values_.back();
    const Value loss = sum(y * sin(cast(iota(graph_, {DType::i32, y.shape()}, 0), DType::f32) + y), {});
    const Value between = values_[below(std::ssize(values_))];
    const std::vector<std::string> names{output(y), output(gradient(loss, source)), output(gradient(loss, between))};
    ts::Program program = ts::compile(graph_, {.device = device});
    program();
    std::vector<Floats> results;
    for (const std::string& name : names) results.push_back(read(program, name));
    return results;
  }

 private:
  int below(std::int64_t count) { return static_cast<int>(random_() % count); }

  /// An op that changed nothing gives its operand back, and that must stay one value in both programs.
  [[nodiscard]] Value pinned(Value x) const {
    const bool is_new = std::ranges::none_of(values_, [&](Value old) { return old.id() == x.id(); });
    return is_pinned_ && is_new ? ts::detail::map(ts::detail::Watched{}, x) : x;
  }

  Value shuffled(Value x) {
    std::vector<int> order = ts::detail::first_axes(x.rank());
    for (int i = 1; i < x.rank(); ++i) std::swap(order[i], order[below(i + 1)]);
    return transpose(x, order);
  }

  Value regrouped(Value x, int axis) {
    Sizes sizes = x.type().sizes();
    if (axis > 0 && (x.rank() > 4 || below(2) == 0)) {
      sizes[axis - 1] *= sizes[axis];
      sizes.erase(sizes.begin() + axis);
    } else if (x.rank() < 5) {
      const std::int64_t factor = sizes[axis] % 2 == 0 ? 2 : 1;
      sizes[axis] /= factor;
      sizes.insert(sizes.begin() + axis + below(2), factor);
    }
    return reshape(x, dims(sizes));
  }

  /// An earlier value in x's shape.
  Value partner(Value x) {
    const Value other = values_[below(std::ssize(values_))];
    return other.type().count() == x.type().count() ? reshape(shuffled(other), x.shape()) : cos(x);
  }

  Value next(Value x) {
    const int axis = below(x.rank());
    const std::int64_t size = x.type().sizes()[axis];
    ts::Dims kept = x.shape();
    kept[axis] = 1;
    ts::Dims twice = x.shape();
    twice.insert(twice.begin(), 2);
    const bool may_grow = x.type().elements() < 150;
    switch (below(16)) {
      case 0: return x * partner(x);
      case 1: return may_grow ? ts::concat({x, partner(x)}, axis) : sin(x);
      case 2: return slice(x, axis, size / 3, size, 1 + below(2));
      case 3: return may_grow ? pad(x, axis, 1, 0) : flip(x, axis);
      case 4: return x - reshape(mean(x, {axis}), kept);
      case 5: return shuffled(broadcast(reshape(below(2) == 0 ? sum(x, {axis}) : max(x, {axis}), kept), x.shape()));
      case 6: return softmax(x, axis);
      case 7: return dropout(x, 0.25);
      case 8: return flip(x, axis) + stop_gradient(x);
      case 9: return may_grow && x.rank() < 5 ? broadcast(x, twice) * 0.5 : x;
      case 10:
      case 11: return regrouped(x, axis);
      default: return shuffled(x);
    }
  }

  std::mt19937 random_;
  bool is_pinned_;
  ts::Graph graph_;
  ts::Values values_;
};

TEST_ON_DEVICES("random views and formulas give the same results and gradients in any layout") {
  for (unsigned seed = 0; seed < (device == Device::host && !is_sanitized ? 16U : 6U); ++seed) {
    CAPTURE(seed);
    const std::vector<Floats> chosen = RandomViews(seed, false).run(device);
    const std::vector<Floats> written = RandomViews(seed, true).run(device);
    const auto is_close = [](float a, float b) { return std::abs(a - b) <= 1e-3F * (1 + std::abs(b)); };
    for (std::size_t i = 0; i < written.size(); ++i)
      CHECK_MESSAGE(std::ranges::equal(chosen[i], written[i], is_close), "result ", i);
  }
}

}  // namespace layout_tests
