// Tensors past 2^31 elements are right, or refused.

#include "support/device_buffer.hpp"
#include "support/setting.hpp"

namespace large_tests {

using namespace testing;
using ts::detail::mix;

constexpr std::int64_t two_to(int power) { return std::int64_t{1} << power; }

Value coordinate(ts::Graph& g, const Sizes& shape, int axis, DType dtype = DType::i32) {
  return iota(g, {dtype, dims(shape)}, axis);
}

double pattern(std::int64_t row, std::int64_t column) { return static_cast<std::int8_t>(7 * row + 13 * column); }

/// Whether the graph's first dropout of a half keeps an element, in the first run.
bool survives(std::int64_t index) { return ts::detail::unit_interval(mix(mix(mix(mix(0, 0), 0), 0), index)) >= 0.5; }

/// A graph that makes its own data, and is checked at both ends of each result and around 2^31 and 2^32.
class Samples {
 public:
  /// Of an element, by its row and column.
  using Formula = std::function<double(std::int64_t, std::int64_t)>;

  ts::Graph graph;

  [[nodiscard]] Value patterned(std::int64_t rows, std::int64_t columns, DType dtype = DType::i8) {
    const Value sum = coordinate(graph, {rows, columns}, 0) * 7 + coordinate(graph, {rows, columns}, 1) * 13;
    return cast(cast(sum, DType::i8), dtype);
  }

  void expect(const std::string& label, Value y, const Formula& formula, double tolerance = 0) {
    const std::int64_t count = y.type().elements();
    const std::int64_t columns = y.rank() == 0 ? 1 : y.type().sizes().back();
    const std::int64_t run = std::min<std::int64_t>(count, 16);
    ts::Values parts;
    std::vector<double> wanted;
    for (const std::int64_t first : {std::int64_t{0}, count / 3, two_to(31) - 8, two_to(32) - 8, count - run}) {
      if (first + run > count) continue;
      parts.push_back(cast(slice(reshape(y, {count}), 0, first, first + run), DType::f32));
      for (std::int64_t i = first; i < first + run; ++i) wanted.push_back(formula(i / columns, i % columns));
    }
    expected_.push_back({label, output(concat(parts, 0)), wanted, tolerance});
  }

  void check(const ts::Options& options) const {
    ts::Program program = ts::compile(graph, options);
    CHECK(program.report().peak_bytes() < 24'000'000'000);
    program();
    for (const auto& [label, name, wanted, tolerance] : expected_) {
      const Floats got = read(program, name);
      std::string faults;
      for (std::size_t i = 0; i < got.size(); ++i) {
        if (std::abs(got[i] - static_cast<float>(wanted[i])) <= tolerance * (1 + std::abs(wanted[i]))) continue;
        faults += ts::detail::cat(label, ": sample ", i, " is ", got[i], ", not ", wanted[i], "\n");
      }
      CHECK(faults == "");
    }
  }

 private:
  struct Expected {
    std::string label;
    std::string name;
    std::vector<double> wanted;
    double tolerance;
  };

  std::vector<Expected> expected_;
};

TEST_ON_DEVICES("formulas and views are right far beyond 2^32, where nothing is stored") {
  constexpr std::int64_t rows = 70001;
  constexpr std::int64_t columns = 100003;
  Samples s;
  const Value x = s.patterned(rows, columns, DType::f32);
  s.expect("dropout", dropout(x, 0.5),
           [](auto i, auto j) { return survives(i * columns + j) ? 2 * pattern(i, j) : 0; });
  s.expect("transpose", transpose(s.patterned(rows, columns), {1, 0}), [](auto i, auto j) { return pattern(j, i); });
  s.expect("pad", pad(reshape(s.patterned(rows, columns), {rows * columns}), 0, 5, 0),
           [](auto, auto j) { return j < 5 ? 0 : pattern((j - 5) / columns, (j - 5) % columns); });
  s.check({.device = device});
}

// A full run has more than 2^32 bytes, or 2^31 reals, in each tensor.
std::int64_t byte_rows() { return is_full_run() ? 66000 : 41; }
std::int64_t real_rows() { return is_full_run() ? 33000 : 21; }
std::int64_t row_length() { return is_full_run() ? 65544 : 264; }

TEST_ON_DEVICES("formulas, broadcasts, transposes and slices of large tensors are right") {
  const std::int64_t rows = byte_rows();
  const std::int64_t columns = row_length();
  const auto check = [&](const char* label, const std::function<Value(Value)>& op, const Samples::Formula& formula) {
    Samples s;
    s.expect(label, stored(op(stored(s.patterned(rows, columns)))), formula);
    s.check({.device = device});
  };
  check("formula", [](Value x) { return maximum(x, 5); }, [](auto i, auto j) { return std::max(pattern(i, j), 5.0); });
  check(
      "broadcast", [&](Value x) { return minimum(slice(x, 0, rows - 1, rows), slice(x, 1, 2, 3)); },
      [&](auto i, auto j) { return std::min(pattern(rows - 1, j), pattern(i, 2)); });
  check("transpose", [](Value x) { return transpose(x, {1, 0}); }, [](auto i, auto j) { return pattern(j, i); });
  check(
      "slice", [&](Value x) { return slice(slice(x, 0, 1, rows), 1, 3, columns); },
      [](auto i, auto j) { return pattern(i + 1, j + 3); });
}

double sum_over(std::int64_t count, const std::function<double(std::int64_t)>& term) {
  double sum = 0;
  for (std::int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

TEST_ON_DEVICES("reductions of large tensors are right") {
  const std::int64_t rows = byte_rows();
  const std::int64_t columns = row_length();
  const auto row_sum = [&](std::int64_t i) { return sum_over(columns, [&](auto j) { return pattern(i, j); }); };
  // Rows repeat after 256.
  const double total = sum_over(std::min<std::int64_t>(rows, 256), [&](auto i) {
    return row_sum(i) * static_cast<double>(ts::detail::ceil_div(rows - i, 256));
  });
  Samples s;
  const Value x = stored(s.patterned(rows, columns));
  s.expect("all", sum(cast(x, DType::i64), {}) - total, [](auto, auto) { return 0; });
  s.expect("rows", sum(cast(x, DType::f32), {1}), [&](auto, auto i) { return row_sum(i); });
  s.expect("columns", sum(cast(x, DType::i32), {0}),
           [&](auto, auto j) { return sum_over(rows, [&](auto i) { return pattern(i, j); }); });
  s.expect("argmax", argmax(x, 1), [](auto, auto i) {
    std::int64_t j = 0;
    while (pattern(i, j) != 127) ++j;
    return static_cast<double>(j);
  });
  s.check({.device = device});
}

TEST_ON_DEVICES("dropout, embeddings and norms of large tensors are right") {
  const std::int64_t rows = real_rows();
  const std::int64_t columns = row_length();
  Samples s;
  const Value x = stored(s.patterned(rows, columns, DType::bf16));
  s.expect("dropout", stored(dropout(x, 0.5)),
           [&](auto i, auto j) { return survives(i * columns + j) ? 2 * pattern(i, j) : 0; });
  s.expect("embedding", embedding(x, stored(coordinate(s.graph, {2}, 0) * (rows - 1))),
           [&](auto i, auto j) { return pattern(i * (rows - 1), j); });
  s.check({.device = device});

  Samples n;
  const Value weight = stored(reshape(n.patterned(1, columns, DType::f32), {columns}));
  const auto normalized = [&](std::int64_t i, std::int64_t j) {
    const double squares = sum_over(columns, [&](auto k) { return pattern(i, k) * pattern(i, k); });
    return pattern(i, j) * pattern(0, j) / std::sqrt(squares / static_cast<double>(columns));
  };
  n.expect("norm", stored(rms_norm(stored(n.patterned(rows, columns, DType::bf16)), weight)), normalized, 0.01);
  n.check({.device = device});
}

TEST_ON_DEVICES("products of large tensors are right") {
  const std::int64_t rows = real_rows();
  const std::int64_t columns = row_length();
  for (const auto& [inner, last] : {std::pair<std::int64_t, std::int64_t>{columns, 8}, {8, columns}}) {
    Samples s;
    const Value picks = cast(s.patterned(inner, last) > 0, DType::bf16);
    const auto product = [terms = inner](std::int64_t i, std::int64_t j) {
      return sum_over(terms, [&](auto k) { return pattern(k, j) > 0 ? pattern(i, k) : 0; });
    };
    s.expect("product", matmul(s.patterned(rows, inner, DType::bf16), picks), product, 0.01);
    s.check({.device = device});
  }
}

TEST_ON_DEVICES("a convolution of a large tensor is right") {
  const std::int64_t rows = real_rows();
  const std::int64_t columns = row_length();
  const std::int64_t width = columns / 24;
  Samples s;
  const Value images = reshape(s.patterned(rows, columns, DType::bf16), {rows, 3, width, 8});
  const Value filter = reshape(cast(s.patterned(8, 72) > 0, DType::bf16), {8, 3, 3, 8});
  const auto convolved = [&](std::int64_t image, std::int64_t place) {
    return sum_over(72, [&](std::int64_t tap) {
      const std::int64_t y = place / 8 / width + tap / 24 - 1;
      const std::int64_t x = place / 8 % width + tap / 8 % 3 - 1;
      const bool counts = y >= 0 && y < 3 && x >= 0 && x < width && pattern(place % 8, tap) > 0;
      return counts ? pattern(image, (y * width + x) * 8 + tap % 8) : 0;
    });
  };
  s.expect("convolution", reshape(conv2d(images, filter, {}, {}), {rows, columns}), convolved, 0.01);
  s.check({.deterministic = true, .device = device});
}

TEST_CASE("an op that counts in 32 bits refuses a larger size") {
  const auto compile = [](const std::function<Value(ts::Graph&)>& write) {
    ts::Graph g;
    output(write(g));
    return ts::compile(g, {.device = Device::host});
  };
  const auto line = [](ts::Graph& g, std::int64_t length) { return input(g, "x", {1, 1, length, 1}); };
  const auto filter = [](ts::Graph& g) { return input(g, "w", {1, 1, 3, 1}); };
  CHECK_REFUSED(compile([&](ts::Graph& g) { return argmax(line(g, two_to(32)), 2); }), here(), "4294967296", "i32");
  CHECK_REFUSED(compile([&](ts::Graph& g) { return avg_pool2d(line(g, two_to(32)), 1, {}); }), here(), "2^30");
  CHECK_REFUSED(compile([&](ts::Graph& g) { return conv2d(line(g, two_to(31)), filter(g), {}, {}); }), here(), "2^30");
  CHECK_REFUSED(compile([&](ts::Graph& g) { return conv2d(line(g, 4), filter(g), {}, {.dilation = INT32_MAX}); }),
                "conv2d", "2^30");
  CHECK_REFUSED(compile([](ts::Graph& g) {
                  const Value table = input(g, "table", {4, 1});
                  return gradient(sum(embedding(table, input(g, "ids", {two_to(31)}, DType::u8)), {}), table);
                }),
                "embedding", "fewer than 2^31 indices");

  CHECK_REFUSED(compile([](ts::Graph& g) { return input(g, "x", {two_to(32), two_to(32)}); }), "overflows");
  CHECK_REFUSED(compile([](ts::Graph& g) { return input(g, "x", {two_to(57)}, DType::u8); }), here(), "2^56");
  CHECK_REFUSED(compile([&](ts::Graph& g) { return pad(line(g, 1), 0, INT64_MAX, INT64_MAX); }), "overflows");
  CHECK_REFUSED(ts::Extent::named("n") * INT64_MAX + ts::Extent::named("n"), "overflows");
}

}  // namespace large_tests
