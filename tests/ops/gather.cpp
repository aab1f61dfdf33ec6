#include <tuple>

#include "support/sheet.hpp"

namespace gather_tests {

using namespace testing;
using Ints = std::vector<std::int32_t>;

constexpr ts::Symbol<"n"> n;

Twin indices_below(Sheet& s, const Sizes& shape, std::int64_t extent, DType dtype = DType::i32) {
  return s.input(shape, dtype, 0, static_cast<double>(extent) - 0.01);
}

/// The offset in x of each element that `gather` picks.
Sizes picks_of(const Sizes& x, int axis, const Twin& indices) {
  const Sizes strides = ts::detail::packed_strides(x);
  Sizes picks;
  for (const double index : indices.ref->data) {
    std::int64_t offset = 0;
    std::int64_t rest = std::ssize(picks);
    for (int i = indices.rank(); i-- > 0; rest /= indices.shape()[i])
      offset += strides[i] * (i == axis ? static_cast<std::int64_t>(index) : rest % indices.shape()[i]);
    picks.push_back(offset);
  }
  return picks;
}

/// x with values[i] at offset picks[i], the later over the earlier.
Ref replaced(const Twin& x, const Sizes& picks, const Twin& values) {
  Sizes kept(x.ref->data.size());
  Sizes taken(kept.size(), -1);
  std::iota(kept.begin(), kept.end(), 0);
  for (std::int64_t i = 0; const std::int64_t pick : picks) {
    kept[pick] = -1;
    taken[pick] = i++;
  }
  return take(x.ref, x.shape(), kept) + take(values.ref, x.shape(), taken);
}

TEST_ON_DEVICES("gather, scatter and scatter_add match the reference along each axis") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const auto check = [&](const Sizes& whole, int axis, const Sizes& shape, DType dtype, DType index_type) {
      const Twin x = s.input(whole, dtype, -50, 50);
      const Twin values = s.input(shape, dtype, -50, 50);
      const Twin at = indices_below(s, shape, whole[axis], index_type);
      const Sizes picks = picks_of(whole, axis, at);
      const auto expect = [&](const char* label, const Twin& y, const Twins& by, double slack) {
        ts::detail::is_real(dtype) ? s.differentiate(label, y, by, slack) : s.expect(label, y);
      };
      expect("gather", x.then(gather(x.value, axis, at.value), take(x.ref, shape, picks)), {x}, 0);
      expect("scatter", x.then(scatter(x.value, axis, at.value, values.value), replaced(x, picks, values)), {x, values},
             0);
      expect("scatter_add",
             x.then(scatter_add(x.value, axis, at.value, values.value), x.ref + put(values.ref, whole, picks)),
             {x, values}, 1);
    };
    check({3, 5, 4}, 1, {2, 7, 3}, DType::f32, DType::i64);
    check({6, 8}, 0, {9, 8}, DType::bf16, DType::u8);
    check({5}, 0, {20}, DType::f64, DType::i32);
    check({4, 3}, 1, {4, 5}, DType::i8, DType::i16);
  });
}

TEST_ON_DEVICES("many values for few elements are added by sorting") {
  check_script(device, Differences::no, [](Sheet& s) {
    // One sum spans several tiles, and others end inside them.
    Numbers targets(4500, 2);
    for (std::size_t i = 0; i < 300; ++i) targets[i * 13] = static_cast<double>(i % 7 == 3 ? 5 : i % 7);
    const Twin at = s.given({4500}, DType::i32, targets);
    for (const std::int64_t width : {1, 3}) {
      const Twin x = s.input({8, width});
      const Twin values = s.input({4500, width}, DType::f32, 0, 1);
      Sizes picks;
      for (std::int64_t i = 0; i < 4500 * width; ++i)
        picks.push_back(static_cast<std::int64_t>(targets[i / width]) * width + i % width);
      s.expect("sums", x.then(index_add(x.value, {at.value}, values.value), x.ref + put(values.ref, x.shape(), picks)));
    }
  });
}

TEST_ON_DEVICES("index tensors broadcast, and their shape replaces the axes that they index") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const Twin x = s.input({2, 4, 5, 3});
    const Twin rows = indices_below(s, {3, 1}, 4);
    const Twin columns = indices_below(s, {6}, 5, DType::i64);
    const ts::Values both{rows.value, columns.value};
    const Sizes shape{2, 3, 6, 3};
    Sizes picks;
    for (std::int64_t i = 0; i < 108; ++i) {
      const auto row = static_cast<std::int64_t>(rows.ref->data[i / 18 % 3]);
      picks.push_back(i / 54 * 60 + row * 15 + static_cast<std::int64_t>(columns.ref->data[i / 3 % 6]) * 3 + i % 3);
    }
    const Twin values = s.input({6, 1});
    const Twin spread = broadcast(values, shape);
    s.differentiate("index", x.then(index(x.value, both, 1), take(x.ref, shape, picks)), {x}, 0);
    s.differentiate("put", x.then(index_put(x.value, both, values.value, 1), replaced(x, picks, spread)), {x, values},
                    0);
    s.differentiate("add",
                    x.then(index_add(x.value, both, values.value, -3), x.ref + put(spread.ref, x.shape(), picks)),
                    {x, values});
  });
}

TEST_ON_DEVICES("typed indexing takes named extents, and has a second derivative") {
  ts::Graph g;
  const auto x = g.input<float, Shape<n, 2>>("x");
  const auto rows = g.input<std::int32_t, Shape<4>>("rows");
  const auto columns = ts::iota<std::int32_t, Shape<2, 1>>(g);
  const ts::Tensor<float, Shape<2, 4>> picked = ts::index(x, std::tuple(rows, columns));
  const auto cubes = sum(picked * picked * picked);
  const auto curvature = g.output(gradient(sum(gradient(cubes, x)), x));
  const auto ones = ts::full<float, Shape<>>(g, 1);
  const auto counts = g.output(ts::index_add(x * 0, std::tuple(rows), ones));
  const auto marked = g.output(ts::index_put(x, std::tuple(rows, columns), ones));
  const auto across = ts::iota<std::int32_t, Shape<n, 1>, 1>(g);
  const auto firsts =
      g.output(ts::gather<1>(ts::scatter_add<1>(ts::scatter<-1>(x, across, ones), across, ones), across));
  ts::Program program = ts::compile(g, {.sizes = {n = 3}, .device = device});
  program(x = Floats{1, 2, 3, 4, 5, 6}, rows = Ints{2, 0, 2, 2});
  CHECK(program.read(curvature) == Floats{6, 12, 0, 0, 90, 108});
  CHECK(program.read(counts) == Floats{1, 1, 0, 0, 3, 3});
  CHECK(program.read(marked) == Floats{1, 1, 3, 4, 1, 1});
  CHECK(program.read(firsts) == Floats{2, 2, 2});
}

TEST_ON_DEVICES("an index out of range is a fault, and the run changes no state") {
  ts::Graph g;
  const auto at = g.input<std::int64_t, Shape<1, 2>>("at");
  const auto x = g.variable<float, Shape<1, 3>>("x", {1.0});
  const std::string line = here(1);
  assign(x, ts::scatter_add<1>(x, at, ts::full<float, Shape<>>(g, 1)));
  ts::Program program = ts::compile(g, {.device = device});
  for (const std::int64_t wrong : Sizes{-1, 3, std::int64_t{1} << 32, INT64_MIN, INT64_MAX}) {
    program(at = Sizes{0, wrong});
    CHECK_REFUSED(program.wait(), line, "scatter_add: an index is outside axis 1 of f32[1, 3]");
  }
  program(at = Sizes{2, 2});
  CHECK(program.read(x) == Floats{1, 1, 3});
}

TEST_ON_DEVICES("an embedding's padding row starts as zeros and is not trained") {
  ts::Graph g;
  const auto ids = g.input<std::uint8_t, Shape<3>>("ids");
  minimize(sum(ts::nn::embedding<3, 2>("e", ids, {.initial = 5, .padding_index = -2})), ts::Sgd{.rate = 1});
  ts::Program step = ts::compile(g, {.device = device});
  step(ids = std::vector<std::uint8_t>{1, 2, 2});
  CHECK(step.state().get("e.weight").values<float>() == Floats{5, 5, 0, 0, 3, 3});
}

/// Each row of x at a real position between its columns.
struct Interpolate {
  static constexpr std::string_view name = "interpolate";
  static ts::TensorType result(const std::vector<ts::TensorType>& inputs) { return inputs[1]; }
  static ts::Scalar element(const ts::Gathering& at) {
    const ts::Scalar row = at.coordinate(0);
    const ts::Scalar position = at.load(1, {row, at.coordinate(-1)});
    const ts::Scalar left = position.to(DType::i32);
    const ts::Scalar weight = position - left;
    return (1 - weight) * at.load(0, {row, left}) + weight * at.load_or(0, {row, left + 1}, 100);
  }
};

struct Smooth {
  static constexpr std::string_view name = "smooth";
  static ts::Scalar element(const ts::Gathering& at) {
    const ts::Scalar i = at.coordinate(0);
    return at.load_or(0, {i - 1}, 0) + at.load_or(0, {i + 1}, 0) - at.load(0, {at.integer(at.extent(0, 0) - 1)});
  }
};

TEST_ON_DEVICES("a user's formula gathers, and a load from outside is a fault") {
  static_assert(ts::GatheringFormula<Interpolate> && !ts::Pointwise<Interpolate>);
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 3>>("x");
  const auto positions = g.input<float, Shape<2, 2>>("positions");
  const auto y = g.output(ts::apply<ts::Tensor<float, Shape<2, 2>>>(Interpolate{}, x, positions) + 1);
  auto chain = ts::iota<float, Shape<3>>(g);
  Floats wanted{0, 1, 2};
  for (int i = 0; i < 24; ++i) {
    chain = ts::apply(Smooth{}, chain);
    wanted = {wanted[1] - wanted[2], wanted[0], wanted[1] - wanted[2]};
  }
  const auto smoothed = g.output(chain);
  ts::Program program = ts::compile(g, {.device = device});
  program(x = Floats{1, 2, 4, 8, 16, 32}, positions = Floats{0.5, 2.5, 1.25, 0});
  CHECK(program.read(y) == Floats{2.5, 53, 21, 9});
  CHECK(program.read(smoothed) == wanted);
  program(x = Floats(6), positions = Floats{0, 0, 3e9, 0});
  CHECK_REFUSED(program.read(y), "interpolate: it loads from outside an input");
}

TEST_CASE("wrong operands of gathers and scatters are refused") {
  ts::Graph g;
  const Value x = input(g, "x", {2, 3});
  const Value at = input(g, "at", {3, 2}, DType::i32);
  CHECK_REFUSED(gather(x, 0, x), here(), "the indices are f32[2, 3], not integers");
  CHECK_REFUSED(gather(x, 1, at), here(), "longer than f32[2, 3] along axis 0");
  CHECK_REFUSED(gather(x, 0, reshape(at, {6})), here(), "as many axes");
  CHECK_REFUSED(scatter(x, 0, at, x), here(), "the values are f32[2, 3], but the indices pick f32[3, 2]");
  CHECK_REFUSED(index(x, {at, at}, 1), here(), "2 index tensors do not suit");
  CHECK_REFUSED(index(x, {at, reshape(at, {6})}), here(), "do not broadcast");
  CHECK_REFUSED(index_add(x > 0, {at}, x > 0), here(), "to a number first");
  CHECK_REFUSED(ts::embedding(x, at, {.padding_index = 2}), here(), "the padding index 2 is none of the 2 rows");
  g.output(gather(x, 1, g.input("named", {DType::i32, {n, 1}})));
  CHECK_REFUSED(ts::compile(g, {.sizes = {n = 3}, .device = Device::host}), "gather at", "longer than f32[2, 3]");
}

}  // namespace gather_tests
