#include "tsched/cuda/detect.hpp"

#if TSCHED_HAS_CUDA

#include <set>

#include "support/compile_on.hpp"
#include "support/product_cases.hpp"
#include "support/setting.hpp"
#include "support/tensor_cores.hpp"
#include "support/transformer_block.hpp"
#include "tsched/cuda/codegen/nvrtc.hpp"
#include "tsched/cuda/product/routes.hpp"
#include "tsched/cuda/queue.hpp"
#include "tsched/cuda/tuning/trial.hpp"
#include "tsched/host/backend.hpp"

namespace generated_product_tests {

using namespace testing;
namespace cuda = ts::detail::cuda;
using ts::detail::Kernel;

/// Fuses as a GPU of this architecture would, and notes the products of the plan.
struct Collector : ts::detail::host::HostBackend {
  cuda::ProductRoutes routes;
  std::vector<Kernel>* products;

  Collector(int architecture, const ts::LibraryFusions& fusions, std::vector<Kernel>* found)
      : routes({.fusions = fusions}, {architecture}), products(found) {}

  [[nodiscard]] bool may_fuse(const Kernel& kernel) const override { return routes.may_fuse(kernel); }
  [[nodiscard]] std::vector<ts::detail::KernelChoice> choose(const std::vector<Kernel>& kernels) override {
    std::ranges::copy_if(kernels, std::back_inserter(*products),
                         [](const Kernel& kernel) { return ts::detail::ProductProblem::of(kernel).has_value(); });
    return HostBackend::choose(kernels);
  }
};

ts::LibraryFusions forced() { return ts::LibraryFusions().remove("separate product"); }

int seed_count(int usual) { return static_cast<int>(number_in("TSCHED_TEST_SEEDS", usual)); }

std::string kind_of(const Kernel& kernel, const cuda::Generated& way) {
  const ts::detail::Epilogue epilogue = *ts::detail::epilogue_of(kernel);
  if (epilogue.partner) return epilogue.partner->distance < 8 ? "near partners" : "far partners";
  if (epilogue.tail) return epilogue.by_row ? "row totals" : "column totals";
  if (way.launches[0].maps[1].walk) return "shifts";
  if (way.method.find("splits") != std::string::npos) return "split";
  if (way.method.find("strips") != std::string::npos) return "patches";
  return way.launches[0].maps[0].walk ? "windows" : "matrices";
}

std::vector<Kernel> products_of(const ts::Graph& graph, int architecture, const ts::LibraryFusions& fusions) {
  std::vector<Kernel> kernels;
  compile_on(Collector(architecture, fusions, &kernels), graph);
  return kernels;
}

TEST_CASE("each kind of generated product compiles, with its accumulators in registers and its products overlapped") {
  std::set<std::string> kinds;
  for (int seed = 0; seed < ProductCase::kinds; ++seed) {
    for (const Kernel& kernel : products_of(ProductCase(seed, 40).graph, 90, forced())) {
      for (const cuda::Generated& way : cuda::generate_product(kernel, {}, {.most = SIZE_MAX})) {
        if (!kinds.insert(kind_of(kernel, way)).second) continue;
        check_tensor_core_kernel(way.source, kernel.describe());
      }
    }
  }
  CHECK(ts::detail::join(kinds) ==
        "column totals, far partners, matrices, near partners, patches, row totals, shifts, split, windows");
}

/// Its one weight is large enough to be updated in an epilogue.
ts::Graph large_adam_step() {
  ts::Graph g;
  const Value x = g.variable("x", {DType::bf16, {64, 2048}}, {ts::nn::uniform(-1, 1)});
  const Value y = cast(linear(x, cast(parameter(g, "weight", {2048, 2048}, 0.0), DType::bf16)), DType::f32);
  const Value loss = sum(sin(y + iota(g, y.type(), 1)), {});
  fail_if(loss > 1e9, "it has diverged");
  ts::minimize(loss, ts::AdamW{.rate = 1e-4});
  return g;
}

TEST_CASE("Adam's update compiles as an epilogue, and is tried on a second moment that has a root") {
  constexpr std::int64_t weight_bytes = std::int64_t{4} * 2048 * 2048;
  int updates = 0;
  for (const Kernel& kernel : products_of(large_adam_step(), 90, forced())) {
    if (std::ranges::count(kernel.argument_bytes, weight_bytes) == 0) continue;
    ++updates;
    const auto is_large = [&](std::size_t argument) { return kernel.argument_bytes[argument] == weight_bytes; };
    CHECK(std::ranges::count_if(cuda::positive_arguments(kernel), is_large) == 1);
    check_tensor_core_kernel(cuda::generate_product(kernel, {}, {}).at(0).source, kernel.describe());
  }
  CHECK(updates == 1);
}

/// What an A100 asks cuBLASLt for.
std::set<int> library_epilogues(const ts::Graph& graph, const ts::LibraryFusions& allowed = {}) {
  std::set<int> kinds;
  for (const Kernel& kernel : products_of(graph, 80, allowed)) {
    if (const auto found = cuda::blas_epilogue(kernel, allowed)) kinds.insert(found->addend ? -1 : int{found->kind});
  }
  return kinds;
}

TEST_CASE("cuBLASLt is asked for the formulas that it has, and for no near ones") {
  const TransformerBlock block(256, 2, 64);
  const int residual = -1;
  const std::set<int> all{residual, CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_GELU_AUX_BIAS, CUBLASLT_EPILOGUE_DGELU};
  CHECK(ts::detail::join(library_epilogues(block.graph)) == ts::detail::join(all));

  // The library gives a bias's gradient in 16 bits, which an optimizer can read, and an output cannot be.
  ts::Graph trained;
  const Value hidden = gelu_tanh(ts::nn::linear("up", input(trained, "x", {512, 128}, DType::bf16), 256));
  ts::minimize(sum(sin(cast(ts::nn::linear("down", hidden, 128), DType::f32)), {}), ts::AdamW{});
  CHECK(library_epilogues(trained).contains(CUBLASLT_EPILOGUE_DGELU_BGRAD));
  const auto fewer = ts::LibraryFusions().remove("bias epilogue").remove("bias gradient epilogue");
  CHECK(library_epilogues(trained, fewer) == std::set<int>{CUBLASLT_EPILOGUE_DGELU});
  CHECK_REFUSED(ts::LibraryFusions().remove("relu epilogue"), "no library fusion 'relu epilogue'", "gelu epilogue");

  const auto asked = [](const std::function<Value(Value, Value, Value)>& after) {
    ts::Graph g;
    const Value x = input(g, "x", {256, 256}, DType::bf16);
    output(after(matmul(x, x), input(g, "bias", {256}, DType::bf16), x));
    return library_epilogues(g);
  };
  CHECK(asked([](Value y, Value, Value) { return gelu_tanh(y); }) == std::set<int>{CUBLASLT_EPILOGUE_GELU});
  CHECK(asked([](Value y, Value bias, Value x) { return x + (bias + y); }) == std::set<int>{residual});
  CHECK(asked([](Value y, Value, Value) { return gelu(y); }).empty());
  CHECK(asked([](Value y, Value bias, Value) { return y - bias; }).empty());
  CHECK(asked([](Value y, Value bias, Value) { return y + reshape(bias, {256, 1}); }).empty());
  CHECK(asked([](Value y, Value, Value x) { return y + transpose(x, {1, 0}); }).empty());
}

/// The largest error of any element, relative to the largest element of its tensor. NaN if there is one.
double worst_element(const std::vector<Floats>& got, const std::vector<Floats>& wanted) {
  double worst = 0;
  for (std::size_t k = 0; k < wanted.size(); ++k) {
    double largest = 1;
    for (const float x : wanted[k]) largest = std::max<double>(largest, std::abs(x));
    for (std::size_t i = 0; i < wanted[k].size(); ++i) {
      const double error = std::abs(got[k][i] - wanted[k][i]) / largest;
      if (std::isnan(error)) return error;
      worst = std::max(worst, error);
    }
  }
  return worst;
}

bool is_hopper() { return cuda::CudaQueue().properties().major == 9; }

int generated_products(const ts::Program& program) {
  const auto is_one = [](const ts::Report::Step& step) { return step.method.starts_with("product"); };
  return static_cast<int>(std::ranges::count_if(program.report().steps, is_one));
}

TEST_ON_GPU("random products with odd sizes and ragged tiles agree with the host, and always give the same bits") {
  const auto first = static_cast<int>(number_in("TSCHED_TEST_FIRST_SEED", 0));
  for (int seed = first; seed < first + seed_count(ProductCase::kinds); ++seed) {
    CAPTURE(seed);
    const ProductCase made(seed, seed % 7 < 3 ? 300 : 12);
    ts::Program host = ts::compile(made.graph, {.device = Device::host});
    ts::Program fused = ts::compile(made.graph, {.device = Device::cuda, .library_fusions = forced()});
    const std::vector<Floats> got = made.run(fused);
    CHECK(worst_element(got, made.run(host)) < 0.02);
    CHECK((generated_products(fused) > 0) == is_hopper());
    ts::Program again = ts::compile(made.graph, {.device = Device::cuda, .library_fusions = forced()});
    CHECK((made.run(again)[0] == got[0]));
  }
}

TEST_ON_GPU("Adam's update in an epilogue passes its trial, and agrees with a kernel of its own") {
  const ts::Graph graph = large_adam_step();
  const auto trained = [](ts::Program& step) {
    step();
    step();
    return step.state().get("weight").values<float>();
  };
  ts::Program fused = ts::compile(graph, {.device = Device::cuda, .library_fusions = forced()});
  ts::Program plain =
      ts::compile(graph, {.device = Device::cuda, .library_fusions = ts::LibraryFusions().remove("generated product")});
  const auto is_update = [](const ts::Report::Step& step) {
    return step.method.starts_with("product") &&
           std::ranges::count(step.ops, "minimize", &ts::Report::Source::name) > 0;
  };
  CHECK(std::ranges::any_of(fused.report().steps, is_update) == is_hopper());
  // Rounding may turn the sign of a gradient that is nearly zero, and Adam then takes a whole step the other way.
  const Floats got = trained(fused);
  const Floats wanted = trained(plain);
  std::size_t strays = 0;
  for (std::size_t i = 0; i < got.size(); ++i) strays += std::abs(got[i] - wanted[i]) < 2e-5F ? 0 : 1;
  CHECK(strays < got.size() / 100);
  CHECK(std::ranges::max(got) > 1e-4F);
}

/// Autotuning passes over a wrong candidate in silence, so this asks for each outright.
void check_tilings(const std::vector<ts::Graph>& graphs) {
  const cuda::CudaQueue queue;
  const cuda::Target target{10 * queue.properties().major + queue.properties().minor,
                            queue.properties().multiProcessorCount};
  const cuda::Stream stream = cuda::make_stream();
  const cuda::Module probes{cuda::compile_source(ts::detail::cat(cuda::prelude, cuda::probe_source, cuda::audit_source),
                                                 target.architecture)};
  for (const ts::Graph& graph : graphs) {
    for (const Kernel& kernel : products_of(graph, 80, ts::LibraryFusions().remove("bias epilogue"))) {
      const std::vector<cuda::Generated> ways = cuda::generate_product(kernel, target, {.most = SIZE_MAX});
      CHECK(ways.empty() != is_hopper());
      std::vector<std::string> sources;
      for (const cuda::Generated& way : ways) sources.push_back(way.source);
      const cuda::CompilerPool compiler(sources, target.architecture);
      cuda::Candidate previous;
      for (std::size_t i = 0; i < ways.size(); ++i) {
        const cuda::Offer offer{ways[i].method, [&] { return cuda::load_generated(ways[i], compiler.wait_for(i)); }};
        const auto check = [&] {
          previous = cuda::tune(kernel, {offer}, true, {}, probes, stream.get(), previous).candidate;
        };
        CHECK_MESSAGE(error_of(check) == "nothing was thrown", kernel.describe());
      }
    }
  }
}

TEST_ON_GPU("every tiling of a product gives the product") {
  std::vector<ts::Graph> graphs;
  for (int seed = 5; seed < 5 + seed_count(4); ++seed) graphs.push_back(ProductCase(seed, 20).graph);
  check_tilings(graphs);
}

TEST_ON_GPU("a product that is swept in bands of unequal widths gets every tile") {
  std::vector<ts::Graph> graphs(2);
  for (std::int64_t rows = 4200; ts::Graph & g : graphs) {
    output(matmul(input(g, "x", {rows, 3072}, DType::bf16), input(g, "y", {3072, 4360}, DType::bf16)));
    const Kernel kernel = products_of(g, 80, {}).at(0);
    const cuda::ProductGeometry tiles(*ts::detail::ProductProblem::of(kernel), {}, {}, {});
    CHECK(tiles.rows_first == (rows == 4200));
    CHECK((tiles.rows_first ? tiles.row_tiles : tiles.column_tiles) % tiles.band != 0);
    rows = 4500;
  }
  check_tilings(graphs);
}

TEST_ON_GPU("with deterministic, a budget that recomputes fused products changes no bit") {
  const TransformerBlock block(1024, 8, 64);
  ts::Options options{.deterministic = true, .device = Device::cuda};
  ts::Program roomy = ts::compile(block.graph, options);
  CHECK((generated_products(roomy) >= 4) == is_hopper());
  options.memory_budget = roomy.report().peak_bytes() - roomy.report().arena_bytes / 16;
  ts::Program tight = ts::compile(block.graph, options);
  CHECK((block.run(tight) == block.run(roomy)));
}

TEST_ON_GPU("cuBLASLt has a right kernel for each epilogue that it is asked for") {
  const TransformerBlock block(256, 2, 64);
  ts::Program host = ts::compile(block.graph, {.device = Device::host});
  ts::Program fused =
      ts::compile(block.graph, {.device = Device::cuda, .library_fusions = forced().remove("generated product")});
  CHECK(largest_error(block.run(fused), block.run(host)) < 0.02);
  const auto has_epilogue = [](const ts::Report::Step& step) {
    return step.fused && step.method.starts_with("cuBLASLt");
  };
  CHECK(std::ranges::count_if(fused.report().steps, has_epilogue) >= 5);
}

}  // namespace generated_product_tests

#endif
