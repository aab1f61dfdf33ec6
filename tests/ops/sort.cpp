#include <algorithm>
#include <limits>

#include "support/sheet.hpp"

namespace sort_tests {

using namespace testing;
using Ints = std::vector<std::int32_t>;

constexpr ts::Symbol<"n"> n;

/// Calls `action(first, stride)` for each line along an axis.
void for_each_line(const Sizes& shape, int axis, const std::function<void(std::int64_t, std::int64_t)>& action) {
  const std::int64_t inner = ts::detail::packed_strides(shape)[axis];
  for (std::int64_t line = 0; line < ts::detail::product(shape) / shape[axis]; ++line)
    action(line / inner * inner * shape[axis] + line % inner, inner);
}

void expect_order(Sheet& s, const Twin& x, int axis, std::int64_t k, bool descending) {
  const std::int64_t length = x.shape()[axis];
  Sizes shape = x.shape();
  shape[axis] = k;
  Sizes picks(plain::count(shape));
  Numbers places(picks.size());
  for_each_line(x.shape(), axis, [&](std::int64_t first, std::int64_t stride) {
    std::vector<std::pair<double, std::int64_t>> line;
    for (std::int64_t i = 0; i < length; ++i)
      line.emplace_back(x.ref->data[first + i * stride] * (descending ? -1 : 1), i);
    std::partial_sort(line.begin(), line.begin() + k, line.end());
    for (std::int64_t i = 0; i < k; ++i) {
      const std::int64_t to = (first / stride / length * k + i) * stride + first % stride;
      picks[to] = first + line[i].second * stride;
      places[to] = static_cast<double>(line[i].second);
    }
  });
  const ts::Sorted<> sorted =
      k == length ? ts::sort(x.value, axis, {descending}) : topk(x.value, k, axis, {descending});
  const Twin values = x.then(sorted.values, take(x.ref, shape, picks));
  x.dtype() == DType::f32 ? s.differentiate("values", values, {x}, 0) : s.expect("values", values, 0);
  s.expect("indices", x.then(sorted.indices, plain::make({shape, places})));
}

TEST_ON_DEVICES("sort and topk are stable, in every type and along every axis") {
  check_script(device, Differences::yes, [](Sheet& s) {
    expect_order(s, s.input({3, 7, 5}), 1, 7, false);
    expect_order(s, s.input({37, 9}), 1, 2, true);
    expect_order(s, s.input({300, 2}, DType::bf16), 0, 300, true);
    expect_order(s, s.input({2, 40}, DType::i64, -1e15, 1e15), 1, 40, false);
    expect_order(s, s.input({70}, DType::i8, -5, 5), 0, 33, false);
    expect_order(s, s.input({70}, DType::u8, 0, 255), 0, 1, true);
    expect_order(s, s.input({4, 1}, DType::fp16), 1, 1, true);
  });
}

TEST_ON_DEVICES("long rows are sorted, and their largest found") {
  check_script(device, Differences::no, [&](Sheet& s) {
    // On a GPU these take several rounds of merging.
    const std::int64_t length = device == Device::cuda ? 70'001 : 700;
    const Twin x = s.input({2, length}, DType::bf16);
    for (const std::int64_t k : {std::int64_t{50}, length / 20, length}) expect_order(s, x, 1, k, k != length);
  });
}

TEST_ON_DEVICES("NaNs sort after infinity, and the two zeros are equal") {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  ts::Graph g;
  const auto x = g.input<float, Shape<n>>("x");
  std::vector<std::pair<std::string, std::string>> orders;
  for (const DType dtype : {DType::f32, DType::bf16, DType::fp16, DType::f64}) {
    const Value y = cast(Value(x), dtype);
    orders.emplace_back(output(ts::sort(y, 0).indices), output(ts::sort(y, 0, {.descending = true}).indices));
  }
  const auto largest = g.output(ts::topk<3>(x).indices);
  const auto least = g.output(ts::slice<0, 0, 2>(ts::sort(x).values) + ts::topk<2>(x, {.largest = false}).values);
  ts::Program program = ts::compile(g, {.sizes = {n = 8}, .device = device});
  program(x = Floats{0, nan, -0.0F, infinity, -nan, -infinity, 0, -1});
  for (const auto& [up, down] : orders) {
    CHECK(read<std::int32_t>(program, up) == Ints{5, 7, 0, 2, 6, 3, 1, 4});
    CHECK(read<std::int32_t>(program, down) == Ints{1, 4, 3, 0, 2, 6, 7, 5});
  }
  CHECK(program.read(largest) == Ints{1, 4, 3});
  CHECK(program.read(least) == Floats{-infinity, -2});
}

TEST_ON_DEVICES("cumsum matches the reference along every axis, and has its gradient") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const auto check = [&](const Twin& x, int axis) {
      const Sizes& shape = x.shape();
      const auto scanned = [=](Numbers data, bool backwards) {
        for_each_line(shape, axis, [&](std::int64_t first, std::int64_t stride) {
          const std::int64_t start = backwards ? first + (shape[axis] - 1) * stride : first;
          const std::int64_t step = backwards ? -stride : stride;
          for (std::int64_t i = 1; i < shape[axis]; ++i) data[start + i * step] += data[start + (i - 1) * step];
        });
        return data;
      };
      const auto back = [=](const plain::Node& y) {
        for (std::size_t i = 0; const double grad : scanned(y.grad, true)) y.inputs[0]->grad[i++] += grad;
      };
      const Twin y = x.then(cumsum(x.value, axis), plain::make({shape, scanned(x.ref->data, false), {x.ref}, back}));
      ts::detail::is_real(x.dtype()) ? s.differentiate("cumsum", y, {x}) : s.expect("cumsum", y);
    };
    check(s.input({3, 5, 2}), 1);
    check(s.input({2, 4200}), 1);
    check(s.input({520, 3}, DType::bf16), 0);
    check(s.input({5, 40}, DType::u8, 0, 255), 1);
  });
}

TEST_ON_DEVICES("cumsum counts booleans, and an i32 sum that overflows is a fault") {
  ts::Graph g;
  const auto x = g.input<std::int32_t, Shape<n>>("x");
  const auto counts = g.output(ts::cumsum(x > 0));
  const auto sums = g.output(ts::cumsum<0>(x));
  ts::Program program = ts::compile(g, {.sizes = {n = 3}, .device = device});
  program(x = Ints{INT32_MAX, -3, 2});
  CHECK(program.read(counts) == Sizes{1, 1, 2});
  CHECK(program.read(sums) == Ints{INT32_MAX, INT32_MAX - 3, INT32_MAX - 1});
  program(x = Ints{INT32_MAX, 1, -2});
  CHECK_REFUSED(program.wait(), "cumsum: i32 cannot hold");
}

TEST_CASE("topk refuses more elements than there are") {
  ts::Graph g;
  CHECK_REFUSED(topk(input(g, "x", {3}), 4, 0), here(), "cannot take 4 elements along axis 0 of f32[3]");
  g.output(ts::topk<4>(g.input<float, Shape<n>>("y")).values);
  CHECK_REFUSED(ts::compile(g, {.sizes = {n = 3}, .device = Device::host}), "topk at", "fewer than 4 elements");
}

}  // namespace sort_tests
