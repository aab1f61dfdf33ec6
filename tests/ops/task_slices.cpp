#include <numeric>
#include <random>

#include "support/compile_on.hpp"
#include "support/device_buffer.hpp"
#include "support/setting.hpp"

namespace task_slice_tests {

using namespace testing;
using ts::Strided;

Floats counting(std::size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

/// Copies row by row, on either device.
void copy_tile(Value from, Value to, const ts::Traits& traits = {.microseconds = 100, .share = 0.1}) {
  ts::task(
      "tile", ts::reads<float>(from), ts::writes<float>(to), traits,
      [](Strided<const float> in, Strided<float> out) {
        for (int i = 0; i < in.extent(0); ++i) std::copy_n(&in(i, 0), in.extent(1), &out(i, 0));
      },
      [](ts::CudaStream stream, Strided<const float> in, Strided<float> out) {
        for (int i = 0; i < in.extent(0); ++i) copy_on(stream, &out(i, 0), &in(i, 0), 4 * in.extent(1));
      });
}

Value tile(Value x, int row, int column) {
  return slice(slice(x, 0, 2 * row, 2 * row + 2), 1, 2 * column, 2 * column + 2);
}

TEST_CASE("tasks on the halves of a grid run where the halves lie, side by side") {
  ts::Graph g;
  const auto grid = g.input<float, Shape<4, 4>>("grid");
  std::array<float*, 2> seen{};
  ts::task("top", ts::updates(ts::slice<0, 0, 2>(grid)), ts::Traits{.share = 0.1},
           [&](float* x) { *(seen[0] = x) = -1; });
  ts::task("bottom", ts::updates(ts::slice<0, 2, 4>(grid)), ts::Traits{.share = 0.1},
           [&](auto* x) { *(seen[1] = x) = -2; });
  ts::Program step = ts::compile(g, {.device = Device::host});
  const DeviceBuffer memory(Device::host, counting(16));
  step(grid = memory.borrowed());
  CHECK(seen == std::array{memory.data(), memory.data() + 8});
  CHECK(memory.get() == Floats{-1, 1, 2, 3, 4, 5, 6, 7, -2, 9, 10, 11, 12, 13, 14, 15});
  REQUIRE(step.report().steps.size() == 2);
  CHECK(step.report().steps[0].after.empty());
  CHECK(step.report().steps[1].after.empty());
}

TEST_ON_DEVICES("tiles of an input, a variable or a computed tensor need no copy, and wait only where they overlap") {
  for (const int kind : {0, 1, 2}) {
    ts::Graph g;
    const auto given = g.input<float, Shape<4, 4>>("given");
    const auto kept = g.variable<float, Shape<4, 4>>("kept");
    const Value x = kind == 0 ? Value(given) : kind == 1 ? Value(kept) : Value(given + 0);
    const ts::Traits traits{.warm_up = true, .microseconds = 100, .share = 0.1, .priority = 1};
    copy_tile(tile(x, 0, 0), tile(x, 0, 1), traits);
    copy_tile(tile(x, 1, 1), tile(x, 1, 0));
    copy_tile(tile(x, 1, 0), tile(x, 0, 0), traits);
    const auto out = g.output(ts::Tensor<float, Shape<4, 4>>(x));
    ts::Program step = ts::compile(g, {.strict = true, .device = device});
    step.set(kept, counting(16));
    Floats values = counting(16);
    CHECK(step(given = values).read(out) == Floats{10, 11, 0, 1, 14, 15, 4, 5, 10, 11, 10, 11, 14, 15, 14, 15});
    CHECK(step.report().steps.size() == 4);
    CHECK(step.report().predicted_microseconds < 250);
  }
}

TEST_ON_DEVICES("sweeps between two grids, in bands that read each other's edges, copy nothing") {
  ts::Graph g;
  const std::array grids{g.input<float, Shape<6, 1>>("even"), g.input<float, Shape<6, 1>>("odd")};
  for (int sweep = 0; sweep < 4; ++sweep) {
    for (const int row : {1, 3})
      copy_tile(slice(grids[sweep % 2], 0, row + 1, row + 3), slice(grids[1 - sweep % 2], 0, row, row + 2));
  }
  Floats even = counting(6);
  Floats odd(6, 9);
  ts::Program step = ts::compile(g, {.device = device});
  step(grids[0] = even, grids[1] = odd);
  CHECK(even == Floats{0, 5, 9, 5, 9, 5});
  CHECK(step.report().steps.size() == 8);
  CHECK(step.report().predicted_microseconds == doctest::Approx(400));
}

TEST_ON_DEVICES("tasks fill an empty tensor part by part, under a named extent") {
  static constexpr ts::Symbol<"rows"> rows;
  ts::Graph g;
  const auto x = g.input<float, Shape<rows, 4>>("x");
  const auto y = ts::empty<float, Shape<rows, 4>>(g);
  copy_tile(ts::slice<1, 0, 1>(x), ts::slice<1, 3, 4>(y));
  copy_tile(ts::slice<1, 1, 4>(x), ts::slice<1, 0, 3>(y));
  const auto out = g.output(y);
  ts::Program step = ts::compile(g, {.sizes = {rows = 1}, .device = device});
  CHECK(step(x = counting(4)).read(out) == Floats{1, 2, 3, 0});
  CHECK(step(x = counting(8)).read(out) == Floats{1, 2, 3, 0, 5, 6, 7, 4});
  CHECK(std::ranges::none_of(step.report().steps, &ts::Report::Step::fused));
}

TEST_ON_DEVICES("a pointer is to packed and aligned elements, whatever the slice") {
  ts::Graph g;
  const auto x = g.input<float, Shape<3, 3>>("x");
  ts::task("mixed", ts::updates(ts::slice<1, 0, 1>(x)), ts::reads(ts::slice<0, 1, 2>(x), transpose(x)),
           [](float* column, const float* row, Strided<const float> turned) {
             CHECK(reinterpret_cast<std::uintptr_t>(row) % 16 == 0);
             for (int i = 0; i < 3; ++i) column[i] = 10 * row[i] + turned(0, i);
           });
  Floats values = counting(9);
  ts::compile(g, {.device = device})(x = values);
  CHECK(values == Floats{30, 1, 2, 43, 4, 5, 56, 7, 8});
}

TEST_ON_DEVICES("tasks on slices work in a loop's body") {
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 4>>("x");
  const auto y = g.output(ts::scan(x, ts::Steps<3>{}, [](auto h) {
    copy_tile(tile(h, 0, 0), tile(h, 0, 1));
    return h + h;
  }));
  ts::Program step = ts::compile(g, {.device = device});
  CHECK(step(x = counting(8)).read(y) == Floats{0, 8, 0, 8, 32, 40, 32, 40});
}

TEST_ON_DEVICES("in a split step, forward's tasks leave alone what backward reads") {
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 4>>("x");
  const auto dy = g.input<float, Shape<2, 4>>("dy");
  const auto h = ts::Tensor<float, Shape<2, 4>>(stored(x + 1));
  const auto w = g.parameter<float, Shape<2, 4>>("w");
  const auto dw = gradient(ts::outside_loss(h * w, dy), w) + 0;
  copy_tile(tile(h, 0, 0), tile(h, 0, 1));
  copy_tile(tile(dw, 0, 1), tile(dw, 0, 0));
  const auto y = g.output(h);
  const auto grad = g.output(dw);
  ts::SplitProgram step = ts::compile_split(g, {.device = device});
  const auto [outputs, saved] = step.forward(x = counting(8));
  CHECK(outputs.read(y) == Floats{1, 2, 1, 2, 5, 6, 5, 6});
  CHECK(step.backward(saved, dy = Floats(8, 1)).read(grad) == Floats{3, 4, 3, 4, 7, 8, 7, 8});
}

TEST_CASE("a task's mistakes are refused before it changes the graph") {
  ts::Graph g;
  const Value x = input(g, "x", {4});
  CHECK_REFUSED(ts::task("t", ts::reads<std::int32_t>(x), [](const std::int32_t*) {}), here(), "f32[4]", "i32");
  CHECK_REFUSED(ts::task("t", ts::updates<float>(broadcast(x, dims({2, 4}))), [](float*) {}), "through a broadcast");
  CHECK_REFUSED(ts::task("t", ts::updates<float>(slice(parameter(g, "w", {4}), 0, 0, 2)), [](float*) {}), "parameter");
  const Value deep = input(g, "deep", Sizes(9, 1));
  CHECK_REFUSED(ts::task("t", ts::reads<float>(deep), [](Strided<const float>) {}), "too many axes");
  CHECK(ts::compile(g, {.device = Device::host}).report().steps.empty());
}

TEST_CASE("a write that would be lost is refused") {
  ts::Graph g;
  const Value x = input(g, "x", {4});
  const Value at = input(g, "at", {}, DType::i32);
  CHECK_REFUSED(overwrite(dynamic_slice(x, 0, at, 1), slice(x, 0, 0, 1)), "through a dynamic_slice");
  CHECK_REFUSED(ts::task("t", ts::updates<float>(flip(x, 0)), [](float*) {}), "through a flip");
  ts::task("both", ts::updates<float>(slice(x, 0, 0, 3), slice(x, 0, 1, 4)), [](float*, float*) {});
  CHECK_REFUSED(ts::compile(g, {.device = Device::host}), "both at", "overlap");
}

/// Tasks on random boxes of three tensors, among formulas and outputs, beside the same work done one by one.
class RandomTasks {
 public:
  static constexpr int side = 4;
  static constexpr std::size_t size = side * side;

  explicit RandomTasks(unsigned seed) : random_(seed) {
    const Value x = input(graph, "x", {side, side});
    tensors_ = {x, graph.variable("v", x.type()), x * 2, full_like(x, 0), full_like(x, 0)};
    now = {counting(size), Floats(size), counting(size), Floats(size), Floats(size)};
    for (float& each : now[2]) each *= 2;
    for (int i = 0; i < 12; ++i) draw(4) == 0 ? add_formula() : add_task();
    for (std::size_t i = 1; i < tensors_.size(); ++i) outputs.emplace_back(output(tensors_[i]), now[i]);
  }

  ts::Graph graph;
  std::vector<Floats> now;
  std::vector<std::pair<std::string, Floats>> outputs;

 private:
  struct Box {
    Value view;
    Floats* values = nullptr;
    std::vector<int> elements{};
  };

  int draw(int limit) { return static_cast<int>(random_() % limit); }

  Box box(int rows, int columns) {
    const int which = draw(5);
    const int top = draw(side - rows + 1);
    const int left = draw(side - columns + 1);
    const bool turns = draw(4) == 0;
    const Value whole = turns ? transpose(tensors_[which], {1, 0}) : tensors_[which];
    Box made{slice(slice(whole, 0, top, top + rows), 1, left, left + columns), &now[which]};
    for (int i = top; i < top + rows; ++i) {
      for (int j = left; j < left + columns; ++j) made.elements.push_back(turns ? j * side + i : i * side + j);
    }
    return made;
  }

  void add_task() {
    const int rows = 1 + draw(side);
    const int columns = 1 + draw(side);
    const Box a = box(rows, columns);
    const Box b = box(rows, columns);
    const Box c = box(rows, columns);
    const Floats old_a = *a.values;
    const Floats old_b = *b.values;
    const Floats old_c = *c.values;
    const bool overlap = b.values == c.values && std::ranges::find_first_of(b.elements, c.elements) != b.elements.end();
    const bool has_two = draw(3) == 0 && !overlap;
    for (int i = 0; i < rows * columns; ++i)
      (*b.values)[b.elements[i]] = old_b[b.elements[i]] + old_a[a.elements[i]] + 1;
    for (int i = 0; i < rows * columns && has_two; ++i) (*c.values)[c.elements[i]] = -old_c[c.elements[i]];
    const ts::Traits traits{.microseconds = 50, .share = 0.1};
    if (has_two) {
      ts::task("two", ts::reads<float>(a.view), ts::updates<float>(b.view, c.view), traits,
               [=](Strided<const float> in, Strided<float> sum, float* negated) {
                 for (int i = 0; i < rows * columns; ++i) {
                   negated[i] = -negated[i];
                   sum(i / columns, i % columns) += in(i / columns, i % columns) + 1;
                 }
               });
      return;
    }
    ts::task("one", ts::reads<float>(a.view), ts::writes<float>(b.view), traits,
             [=](Strided<const float> in, Strided<float> sum) {
               for (int i = 0; i < rows * columns; ++i)
                 sum(i / columns, i % columns) += in(i / columns, i % columns) + 1;
             });
  }

  /// The formula that is put aside is read only later, so it may outlive the value that it was made from.
  void add_formula() {
    const int from = draw(5);
    const int to = draw(5);
    if (aside_) {
      overwrite(tensors_[to], tensors_[to] + aside_);
      for (std::size_t i = 0; i < size; ++i) now[to][i] += aside_values_[i];
    }
    aside_ = -tensors_[from];
    aside_values_ = now[from];
    for (float& each : aside_values_) each = -each;
    if (draw(3) == 0) outputs.emplace_back(output(tensors_[from]), now[from]);
  }

  std::mt19937 random_;
  ts::Values tensors_;
  Value aside_;
  Floats aside_values_;
};

TEST_CASE("random tasks on slices give what they would one by one") {
  for (unsigned seed = 0; seed < number_in("TSCHED_TEST_SEEDS", 6); ++seed) {
    CAPTURE(seed);
    RandomTasks tasks(seed);
    ts::Options options{.fuse = seed % 5 != 0, .reuse_memory = seed % 7 != 0, .device = Device::host};
    const bool is_tight = seed % 8 == 5;
    if (is_tight) options.memory_budget = least_budget(tasks.graph, options);
    const auto x = tasks.graph.input<float, Shape<4, 4>>("x");
    ts::Program step = is_tight ? ts::compile(tasks.graph, options)
                                : compile_on(ts::detail::host::HostBackend(seed), tasks.graph, options);
    Floats values = counting(RandomTasks::size);
    step(x = values);
    CHECK(values == tasks.now[0]);
    for (const auto& [name, wanted] : tasks.outputs) CHECK(read(step, name) == wanted);
  }
}

/// It relies on the order of the plan, as a GPU does.
struct WithoutBackup : ts::detail::host::HostBackend {
  [[nodiscard]] bool restores_state() const override { return false; }
};

TEST_ON_DEVICES("a run in which a host task throws changes no state") {
  ts::Graph g;
  const auto x = g.input<float, Shape<1>>("x");
  const auto runs = g.variable<float, Shape<1>>("runs");
  const auto halves = g.variable<float, Shape<8>>("halves");
  ts::overwrite(runs, runs + 1);
  ts::task("first", ts::updates(ts::slice<0, 0, 4>(halves)), [](float* half) { ++*half; });
  ts::task("picky", ts::reads(x * runs), ts::updates(ts::slice<0, 4, 8>(halves)), [](const float* in, float* half) {
    ++*half;
    if (*in < 0) throw std::runtime_error("negative");
  });
  ts::Program step = ts::compile(g, {.device = device});
  step(x = Floats{1});
  CHECK_REFUSED(step(x = Floats{-1}), "picky", "negative");
  CHECK(step.read(runs) == Floats{1});
  CHECK(step.read(halves) == Floats{1, 0, 0, 0, 1, 0, 0, 0});

  const ts::Report ordered = compile_on(WithoutBackup{}, g).report();
  const auto picky = std::ranges::find(ordered.steps, "picky", &ts::Report::Step::name);
  for (const ts::Report::Buffer& buffer : ordered.buffers) {
    if (buffer.kind != ts::Report::Buffer::Kind::state) continue;
    REQUIRE(buffer.writers.size() == 1);
    CHECK(ordered.steps[buffer.writers[0]].start >= picky->end);
  }
}

}  // namespace task_slice_tests
