#include "support/compile_on.hpp"
#include "support/product_cases.hpp"
#include "support/transformer_block.hpp"
#include "tsched/backend/product_problem.hpp"
#include "tsched/backend/row_products.hpp"
#include "tsched/host/backend.hpp"
#include "tsched/lower/fuse_products.hpp"

namespace epilogue_tests {

using namespace testing;
using ts::detail::Kernel;

/// Fuses products as a GPU's backend would. The host then runs each product and its region in turn.
struct Rehearsal : ts::detail::host::HostBackend {
  bool is_faster = true;

  [[nodiscard]] bool may_fuse(const Kernel& kernel) const override { return ts::detail::has_epilogue(kernel, 0); }
  [[nodiscard]] std::vector<bool> pays(const std::vector<ts::detail::Alternatives>& choices,
                                       const std::vector<Kernel>& /*settled*/) override {
    return std::vector<bool>(choices.size(), is_faster);
  }
};

int epilogues_in(const ts::Program& program) {
  const auto has_one = [](const ts::Report::Step& step) {
    return step.description.find("epilogue") != std::string::npos;
  };
  return static_cast<int>(std::ranges::count_if(program.report().steps, has_one));
}

TEST_CASE("a product and the region after it give the same results as one task") {
  for (int seed = 0; seed < ProductCase::kinds; ++seed) {
    CAPTURE(seed);
    const ProductCase made(seed);
    ts::Program fused = compile_on(Rehearsal(), made.graph);
    ts::Program plain = ts::compile(made.graph, {.device = Device::host});
    CHECK(largest_error(made.run(fused), made.run(plain)) < 1e-6);
    CHECK(epilogues_in(fused) > 0);
  }
}

TEST_CASE("a transformer block's products take their neighbours only if that is faster, also under a budget") {
  const TransformerBlock block(8, 2, 4);
  ts::Program plain = ts::compile(block.graph, {.device = Device::host});
  const std::vector<Floats> wanted = block.run(plain);
  ts::Program fused = compile_on(Rehearsal(), block.graph);
  CHECK(block.run(fused) == wanted);
  CHECK(epilogues_in(fused) >= 5);

  Rehearsal slower;
  slower.is_faster = false;
  CHECK(epilogues_in(compile_on(slower, block.graph)) == 0);

  ts::Program tight = compile_on(Rehearsal(), block.graph, {.memory_budget = fused.report().peak_bytes() - 512});
  CHECK(block.run(tight) == wanted);
  CHECK(epilogues_in(tight) >= 5);
}

/// q, k and v from one product, with `change` on the heads of q and k, and then their products.
Value gradient_of_scores(ts::Graph& g, const std::function<Value(Value)>& change, int key_heads) {
  const Value x = g.variable("x", {DType::bf16, {2, 64, 32}}, {ts::nn::uniform(-1, 1)});
  const Value weight = parameter(g, "weight", {32 * (16 + 2 * key_heads), 32}, ts::nn::uniform(-0.2, 0.2));
  const Value all = linear(x, cast(weight, DType::bf16));
  const auto heads = [&](int first, int count) {
    return reshape(slice(all, 2, 32 * first, 32 * (first + count)), {2, 64, count, 32});
  };
  const Value q = change(heads(0, 16));
  const Value k = change(heads(16, key_heads));
  const auto scores = [](Value a, Value b) {
    return sum(sin(cast(matmul(transpose(a, {0, 2, 1, 3}), transpose(b, {0, 2, 3, 1})), DType::f32)), {});
  };
  return gradient(scores(q, q) + scores(k, heads(16 + key_heads, key_heads)), weight);
}

Value swapped_halves(Value x, int half) {
  ts::Values parts{-slice(x, 3, half, 2 * half), slice(x, 3, 0, half)};
  if (half < 16) parts.push_back(slice(x, 3, 2 * half, 32));
  return ts::concat(parts, 3);
}

Value angles(Value x, std::int64_t heads = 1) {
  const ts::TensorType type{DType::f32, {64, heads, 32}};
  return cast(sin(iota(x.graph(), type, 0) * iota(x.graph(), type, 2) + iota(x.graph(), type, 1)), DType::bf16);
}

TEST_CASE("formulas that treat all heads alike are applied to q, k and v as one") {
  const auto widened = [](const std::function<Value(Value)>& change, int key_heads = 2) {
    ts::Graph g;
    const std::string slopes = output(gradient_of_scores(g, change, key_heads));
    ts::Program fused = compile_on(Rehearsal(), g);
    ts::Program plain = ts::compile(g, {.fuse = false, .device = Device::host});
    fused();
    plain();
    CHECK(largest_error({read(fused, slopes)}, {read(plain, slopes)}) < 1e-6);
    return fused.report().rules.contains("widen formulas");
  };
  const auto rotated = [](Value x) { return x * angles(x) + swapped_halves(x, 16) * cos(angles(x)); };
  CHECK(widened(rotated));
  CHECK(widened(rotated, 1));
  CHECK(widened([](Value x) { return x + swapped_halves(x, 4); }));
  CHECK(widened([](Value x) { return x.shape()[2] == 16 ? x * 0.5 : x; }));
  // One differs between heads, and backward reads the other's input.
  CHECK(!widened([](Value x) { return x * angles(x, x.type().sizes()[2]); }));
  CHECK(!widened([](Value x) { return sin(x); }));
  // Few columns change, and the tags differ.
  CHECK(!widened([](Value x) { return x.shape()[2] == 16 ? x : x * 0.5; }));
  CHECK(!widened([&](Value x) {
    return tag(rotated(x), x.shape()[2] == 16 ? ts::Policy::must_save : ts::Policy::must_recompute);
  }));
}

TEST_CASE("a gate on one token of each sequence is not applied to both halves of its product") {
  ts::Graph g;
  const Value both = linear(input(g, "x", {16, 1, 8}, DType::bf16), input(g, "up", {8192, 8}, DType::bf16));
  output(linear(silu(slice(both, 2, 0, 4096)) * slice(both, 2, 4096, 8192), input(g, "down", {8, 4096}, DType::bf16)));
  CHECK(!ts::simulate(g, {}, 1).rules.contains("widen formulas"));
}

TEST_CASE("a product that only its epilogue reads takes no memory in a GPU's plan") {
  const auto arena = [](const std::function<Value(Value)>& after) {
    ts::Graph g;
    const Value x = input(g, "x", {1024, 1024}, DType::bf16);
    output(after(matmul(x, x)));
    return ts::simulate(g, {}, 1).arena_bytes;
  };
  CHECK(arena([](Value y) { return sin(y) + 1; }) == 0);
  CHECK(arena([](Value y) { return sum(y * y, {0}); }) == 0);
  CHECK(arena([](Value y) { return sum(y * y, {1}); }) == 0);
  const auto with_swapped = [&](int run) {
    return arena([&](Value y) {
      const Value runs = reshape(y, {1024, 512 / run, 2 * run});
      return runs + ts::concat({slice(runs, 2, run, 2 * run), slice(runs, 2, 0, run)}, 2);
    });
  };
  CHECK(with_swapped(1) == 0);
  CHECK(with_swapped(32) == 0);
  // These read it out of order.
  CHECK(arena([](Value y) { return y + pad(slice(y, 1, 8, 1024), 1, 0, 8); }) > 0);
  CHECK(arena([](Value y) { return y + pad(slice(y, 0, 1, 1024), 0, 0, 1); }) > 0);
  CHECK(arena([](Value y) { return sin(transpose(y, {1, 0})); }) > 0);
  CHECK(arena([](Value y) { return y - slice(y, 0, 0, 1); }) > 0);
  CHECK(arena([](Value y) { return pad(slice(y, 1, 8, 1024), 1, 0, 8); }) > 0);
}

TEST_ON_DEVICES("a large weight and its copy are updated in its gradient's epilogue") {
  ts::Graph g;
  const Value x = g.variable("x", {DType::bf16, {8, 2048}}, {ts::nn::uniform(-1, 1)});
  const Value y = cast(linear(x, cast(parameter(g, "weight", {2048, 2048}, 0.0), DType::bf16)), DType::f32);
  ts::minimize(sum(sin(y + iota(g, y.type(), 1)), {}), ts::Sgd{.rate = 1e-3});
  const auto trained = [](ts::Program& step) {
    step();
    step();
    return step.state().get("weight").values<float>();
  };
  ts::Options options{.device = device};
  options.library_fusions.remove("separate product");
  ts::Program fused = device == Device::host ? compile_on(Rehearsal(), g) : ts::compile(g, options);
  ts::Program plain = ts::compile(g, {.deterministic = true, .device = device});
  CHECK(std::ranges::any_of(fused.report().steps, [](const ts::Report::Step& step) {
    return step.name == "matmul" && std::ranges::count(step.ops, "minimize", &ts::Report::Source::name) > 0;
  }));
  CHECK(largest_error({trained(fused)}, {trained(plain)}) < 0.01);
}

TEST_CASE("a product's later reader stays behind a job that waits for an earlier one") {
  using ts::detail::Job;
  const ts::TensorType type{DType::bf16, {8, 8}};
  const auto job = [](const char* name, bool seeded, std::size_t from, std::size_t to) {
    return Job{.task = {.name = name, .reads = {from}, .writes = {to}}, .seeded = seeded};
  };
  const auto order = [&](std::size_t read_between) {
    std::vector<Job> jobs{job("first", true, 5, 0), job("product", true, 0, 1), job("earlier", true, 1, 2),
                          job("between", false, read_between, 3), job("later", true, 3, 4)};
    for (const std::size_t buffer : {0, 0, 1})
      jobs[1].kernel.operands.push_back({buffer, type.dtype, ts::detail::Layout::packed(type.sizes())});
    ts::detail::Region reads_both = ts::detail::copy_region(1, 4, type, DType::i32);
    reads_both.slots.push_back({.argument = 3, .dtype = type.dtype});
    jobs[4].add(reads_both);
    const ts::detail::ProductFusion always{
        [](const Kernel&) { return true; },
        [](const auto& all, const auto&) { return std::vector<bool>(all.size(), true); }};
    std::vector<std::string> names;
    const std::vector<ts::algo::Buffer> buffers(6, {.bytes = type.bytes()});
    for (const Job& each : ts::detail::fuse_products(jobs, buffers, {.products = always}))
      names.push_back(each.task.name);
    return names;
  };
  CHECK(order(0) == std::vector<std::string>{"first", "between", "product", "earlier"});
  CHECK(order(2) == std::vector<std::string>{"first", "product", "earlier", "between", "later"});
}

struct RowProducts : ts::detail::host::HostBackend {
  [[nodiscard]] ts::Graph specialize(ts::Graph graph) override {
    return ts::detail::expand_row_products(std::move(graph));
  }
};

TEST_CASE("a gated layer on one row is two kernels, with the plain graph's result") {
  const auto project = [](const std::string& name, Value x, int outputs) {
    return ts::nn::linear(name, x, outputs, {.bias = false});
  };
  ts::Graph g;
  const Value x = parameter(g, "x", {1, 1, 24}, ts::nn::uniform(-1, 1));
  const std::string y = output(x + project("down", silu(project("gate", x, 40)) * project("up", x, 40), 24));
  ts::Program fused = compile_on(RowProducts(), g);
  ts::Program plain = ts::compile(g, {.device = Device::host});
  fused();
  plain();
  CHECK(fused.report().steps.size() == 2);
  CHECK(largest_error({read(fused, y)}, {read(plain, y)}) < 1e-5);
}

}  // namespace epilogue_tests
