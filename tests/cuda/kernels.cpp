#include <map>
#include <set>

#include "support/kernels.hpp"
#include "support/testing.hpp"

#if TSCHED_HAS_CUDA

#include "tsched/cuda/tuning/rations.hpp"

namespace kernel_tests {

using namespace testing;
namespace cuda = ts::detail::cuda;
using namespace testing::kernels;

/// Its first sweep has nothing to add in the rows that are not kept.
Value less_masked_sums(Value x, Value kept) { return x - reshape(sum(where(kept, x, 0), {1}), kept.shape()); }

/// One step of a stencil on a grid with zeros around it, and the largest change. The taps are distances down and right.
void relax(Value u, const std::vector<std::pair<int, int>>& taps) {
  const Sizes n = u.type().sizes();
  const Value framed = pad(pad(u, 0, 2, 2), 1, 2, 2);
  Value next = u;
  for (const auto& [down, right] : taps)
    next = next * 0.7 + slice(slice(framed, 0, 2 + down, 2 + down + n[0]), 1, 2 + right, 2 + right + n[1]);
  output(next);
  output(max(abs(next - u), {}));
}

const std::vector<std::pair<int, int>> cross{{-1, 0}, {1, 0}, {0, -1}, {0, 1}};

/// Every function of f64 and every kind of whole division.
Value all_functions(Value x, Value n) {
  const Value size = abs(x) + 0.5;
  const Value smooth = erf(x) + gelu_tanh(x) + softplus(x) + expm1(x) + log(size) * rsqrt(size) + pow(size, x) +
                       sqrt(size) + tanh(x) + sin(x) * cos(x);
  const Value steps =
      floor(x) + ceil(x) + round(x) + trunc(x) + floor_divide(x, size) + remainder(x, size) + clamp(x, 0, 1);
  return smooth + steps + cast(floor_divide(cast(x * 64, n.dtype()), n + 1) + fmod(-n, 3), x.dtype());
}

/// Kernels of every kind, most of them large enough to be offered several tilings.
std::vector<Kernel> varied_kernels(bool all, DType index_type = DType::i32) {
  ts::Graph g;
  int count = 0;
  const auto tensor = [&](const Sizes& shape, DType dtype) { return input(g, std::to_string(++count), shape, dtype); };
  const auto with_gradient = [&](Value y, Value x) {
    output(y);
    output(gradient(sum(y * tensor(y.type().sizes(), y.dtype()), {}), x));
  };
  const auto normalized = [&](const Sizes& shape, DType dtype) {
    const Value x = tensor(shape, dtype);
    with_gradient(relu(ts::nn::batch_norm(std::to_string(count), x)), x);
  };

  if (index_type == DType::i64) output(slice(broadcast(tensor({1}, DType::f32), {std::int64_t{1} << 32}), 0, 0, 1));
  normalized({33, 12, 12, 64}, DType::bf16);
  output(softmax(tensor({70, 1000}, DType::fp16), 1));
  output(argmax(tensor({5, 4999, 3}, DType::f32), 1));
  output(sum(tensor({70001}, DType::i64), {}));
  output(max(tensor({3001, 24}, DType::u8), {0}));
  const Value image = tensor({8, 33, 31, 40}, DType::bf16);
  with_gradient(max_pool2d(image, 3, {.stride = 2, .padding = 1}), image);
  output(ts::concat({transpose(tensor({301, 900}, DType::i16), {1, 0}), tensor({900, 7}, DType::i16)}, 1));
  output(dropout(tensor({1 << 18}, DType::f32), 0.5));
  output(where(tensor({4096}, DType::boolean), tensor({4096}, DType::i8), cast(tensor({4096}, DType::i32), DType::i8)));
  minimize(sum(sin(parameter(g, "a", {1001})), {}) + sum(sin(parameter(g, "b", {64, 8})), {}), ts::AdamW{});
  const Value rows = tensor({1400, 768}, DType::bf16);
  with_gradient(layer_norm(rows, tensor({768}, DType::f32), tensor({768}, DType::f32)), rows);
  output(sum(tensor({64}, DType::f64) * 0.1, {}));
  if (all) {
    output(sum(all_functions(tensor({64}, DType::f64), tensor({64}, DType::i32)), {}));
    output(all_functions(tensor({64}, DType::f32), tensor({64}, DType::i64)));
    output(max(tensor({3001, 24}, DType::f64), {0}));
    output(softmax(tensor({1100, 1000}, DType::f64), 1));
    relax(tensor({1024, 1024}, DType::f64), cross);
    relax(tensor({1031, 1100}, DType::f32), {{-1, -1}, {-1, 0}, {1, 1}, {1, 0}, {0, -2}, {0, 1}});
    relax(tensor({1031, 1101}, DType::f64), cross);
    const Value logits = tensor({270, 20008}, DType::bf16);
    with_gradient(cross_entropy(logits, tensor({270}, DType::i32)), logits);
    const Value odd_rows = tensor({11001, 101}, DType::f32);
    with_gradient(rms_norm(odd_rows, tensor({101}, DType::f32)), odd_rows);
    output(less_masked_sums(tensor({4096, 768}, DType::f32), tensor({4096, 1}, DType::boolean)));
    normalized({11003, 200}, DType::bf16);
    normalized({90001, 24}, DType::f32);
    normalized({30011, 3}, DType::f32);
    normalized({50, 2048}, DType::fp16);
    output(mean(tensor({3, 1 << 20}, DType::bf16), {1}));
    output(sum(tensor({40000, 7}, DType::f32), {1}));
    const Value filter = tensor({40, 3, 3, 1}, DType::bf16);
    with_gradient(conv2d(tensor({4, 30, 29, 40}, DType::bf16), filter, {}, {.stride = 2, .groups = 40}), filter);
  }
  std::vector<Kernel> kernels = kernels_of(g);
  std::erase_if(kernels, [](const Kernel& kernel) { return kernel.op.has_value(); });
  return kernels;
}

std::string kind_of(const Kernel& kernel, const cuda::Generated& way) {
  return kernel.regions.size() > 1     ? "bundle"
         : way.launches[0].cluster > 1 ? "cluster"
         : way.launches.size() > 1     ? "several launches"
                                       : "plain";
}

TEST_CASE("every tiling that is proposed compiles") {
  std::set<std::string> kinds;
  for (const Kernel& kernel : varied_kernels(false)) {
    for (const cuda::Generated& way : cuda::generate(kernel, {}, ts::Effort::high, SIZE_MAX)) {
      check_compiles(way.source, 90, kernel.describe() + ", " + way.method);
      kinds.insert(kind_of(kernel, way));
    }
  }
  CHECK(ts::detail::join(kinds) == "bundle, cluster, plain, several launches");
}

TEST_CASE("kernels compile for an A100, an RTX 4090, an H100 and a B200, in the tilings that each would get") {
  std::vector<Kernel> kernels = varied_kernels(false);
  ts::Graph g;
  const Value rows = input(g, "rows", {600, 2048}, DType::bf16);
  const Value indices = input(g, "indices", {600}, DType::i64);
  output(embedding(rows, indices));
  // This ReLU's mask is saved as bits.
  const Value weight = input(g, "weight", {2048, 64}, DType::bf16);
  const Value loss = sum(relu(matmul(rows, weight)), {});
  output(loss);
  output(gradient(loss, weight));
  std::ranges::copy_if(kernels_of(g), std::back_inserter(kernels), [](const Kernel& kernel) { return !kernel.op; });
  const Kernel by_index = ts::detail::library_kernel(ts::detail::SumByIndex{}, {rows, indices},
                                                     {{DType::f32, {600, 2048}}, {DType::i32, {50}}});
  const std::map<std::string, std::string> fixed{
      {"an embedding's gradient", cuda::generate_sum_by_index(by_index).source},
      {"conditionals", std::string(cuda::loop_control_source)},
      {"extreme scores", ts::detail::cat(cuda::prelude, cuda::extreme_scores_source)},
      {"probes", ts::detail::cat(cuda::prelude, cuda::probe_source, cuda::audit_source)}};

  std::set<DType> types;
  for (const cuda::Target target : {cuda::Target{80, 108}, {89, 128}, {90, 132}, {100, 148}}) {
    for (const auto& [what, source] : fixed) check_compiles(source, target.architecture, what);
    std::set<std::string> kinds;
    for (const Kernel& kernel : kernels) {
      for (const ts::detail::Region::Slot& slot : kernel.regions[0].slots) types.insert(slot.dtype);
      // Tilings of one kind differ only in their numbers.
      std::set<std::string> own;
      for (const cuda::Generated& way : cuda::generate(kernel, target, ts::Effort::normal, SIZE_MAX)) {
        if (own.insert(kind_of(kernel, way)).second)
          check_compiles(way.source, target.architecture, kernel.describe() + ", " + way.method);
      }
      kinds.merge(own);
    }
    CHECK(kinds.contains("cluster") == (target.architecture >= 90));
    CHECK(kinds.size() >= 3);
  }
  CHECK(types.size() == static_cast<std::size_t>(DType::bit) + 1);
}

TEST_CASE("a sweep that adds nothing is skipped, unless a later one uses its loads") {
  ts::Graph g;
  output(less_masked_sums(input(g, "x", {4096, 768}), input(g, "kept", {4096, 1}, DType::boolean)));
  std::set<bool> kinds;
  for (const cuda::Generated& way : cuda::generate(kernels_of(g).at(0), {}, ts::Effort::high, SIZE_MAX)) {
    const bool is_resident = way.method.find("resident") != std::string::npos;
    CHECK((way.source.find("if (needed)") == std::string::npos) == is_resident);
    kinds.insert(is_resident);
  }
  CHECK(kinds.size() == 2);
}

TEST_CASE("the sweep that checks statistics from input is one launch, and stores no element") {
  ts::Graph g;
  const auto x = g.input<ts::bf16, Shape<1, 100, 128, 8>>("x");
  g.output(relu(ts::nn::batch_norm("bn", ts::nn::conv2d<512, 1>("conv", x))));
  std::vector<Kernel> rare = kernels_of(g);
  std::erase_if(rare, [](const Kernel& kernel) { return kernel.op || !kernel.regions[0].is_rare; });
  REQUIRE(rare.size() == 1);
  CHECK(std::ranges::none_of(rare[0].regions[0].stores, &ts::detail::Region::Store::per_element));
  const std::vector<cuda::Generated> ways = cuda::generate(rare[0], {}, ts::Effort::normal, SIZE_MAX);
  REQUIRE(ways.size() == 1);
  CHECK(ways[0].launches.size() == 1);
  CHECK(ways[0].source.find("if (needed)") != std::string::npos);
}

TEST_CASE("a stencil and its largest change are one kernel, which takes the grid in patches and shares its loads") {
  ts::Graph g;
  relax(input(g, "u", {2048, 2048}, DType::f64), cross);
  const std::vector<Kernel> kernels = kernels_of(g);
  REQUIRE(kernels.size() == 1);
  const cuda::Generated way = cuda::generate(kernels[0], {}, ts::Effort::normal, 1).at(0);
  check_says(way.method, {"v2", "pitch 1024"});
  check_says(way.source, {"from = l + -1;", "from = l + 1;"});
  check_compiles(way.source, 90, way.method);
}

TEST_CASE("each launch of a fused kernel waits for the kernels before it") {
  for (const Kernel& kernel : varied_kernels(false, DType::i32)) {
    for (const cuda::Generated& way : cuda::generate(kernel, {}, ts::Effort::normal, SIZE_MAX))
      CHECK(occurrences(way.source, "wait_for_earlier_kernels();") == way.launches.size());
  }
}

TEST_CASE("further candidates go first to the kernels with the most to gain for their cost") {
  const std::vector<cuda::Appetite> kernels{{1, {50, 10, 10}}, {100, {50, 10, 10}}, {100, {50, 2000}}, {5, {}}};
  using Counts = std::vector<std::size_t>;
  CHECK(cuda::rations(kernels, 150, 0) == Counts{1, 1, 1, 0});
  CHECK(cuda::rations(kernels, 180, 0) == Counts{2, 3, 1, 0});
  CHECK(cuda::rations(kernels, 0, 20) == Counts{1, 3, 1, 0});
  CHECK(cuda::rations(kernels, 2190, 0) == Counts{3, 3, 2, 0});
}

TEST_ON_GPU("an input that is not staged takes half the memory, and arrives all the same") {
  ts::Graph g;
  const std::string total = output(sum(input(g, "x", {1 << 16}), {}));
  ts::Program staged = ts::compile(g, {.device = Device::cuda});
  ts::Program direct = ts::compile(g, {.device = Device::cuda, .stage_inputs = false});
  CHECK(staged.report().io_bytes - direct.report().io_bytes == 4 << 16);
  for (const float each : {1.0F, 2.0F}) {
    const Floats x(1 << 16, each);
    direct(ts::Binding{"x", DType::f32, std::as_bytes(std::span(x))});
    CHECK(read(direct, total) == Floats{each * (1 << 16)});
  }
}

TEST_CASE("every function of f64 compiles") {
  ts::Graph g;
  output(all_functions(input(g, "x", {63}, DType::f64), input(g, "n", {63}, DType::i64)));
  for (const Kernel& kernel : kernels_of(g))
    check_compiles(cuda::generate(kernel, {}, ts::Effort::normal, 1).at(0).source, 90, kernel.describe());
}

TEST_CASE("kernels with 64-bit indices compile") {
  for (const Kernel& kernel : varied_kernels(false, DType::i64)) {
    CHECK(kernel.regions[0].index_type == DType::i64);
    CHECK(cuda::compile_source(cuda::generate(kernel, {}, ts::Effort::normal, 1)[0].source, 90).error == "");
  }
}

TEST_CASE("cuBLASLt is told a view's true alignment") {
  const auto alignment = [](DType dtype, std::int64_t columns, std::int64_t first) {
    ts::Graph g;
    output(matmul(slice(input(g, "a", {8, columns}, dtype), 1, first, first + 64), input(g, "b", {64, 8}, dtype)));
    const std::vector<Kernel> kernels = kernels_of(g);
    REQUIRE(kernels.size() == 1);
    return cuda::alignment_of(kernels[0].operands[0]);
  };
  CHECK(alignment(DType::f32, 128, 0) == 256);
  CHECK(alignment(DType::f32, 128, 1) == 4);
  CHECK(alignment(DType::bf16, 128, 1) == 2);
  CHECK(alignment(DType::bf16, 128, 8) == 16);
  CHECK(alignment(DType::bf16, 66, 0) == 4);
}

// Tuning would pass over a wrong tiling in silence, until the day it came first.
TEST_ON_GPU("every tiling that is proposed gives the host's result") {
  std::vector<Kernel> kernels = varied_kernels(true);
  std::ranges::move(varied_kernels(true, DType::i64), std::back_inserter(kernels));
  check_every_tiling(kernels);
}

}  // namespace kernel_tests

#endif
