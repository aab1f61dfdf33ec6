#include "io/scratch.hpp"
#include "support/setting.hpp"
#include "support/transformer_block.hpp"

#if TSCHED_HAS_CUDA

namespace library_tests {

using namespace testing;
namespace cuda = ts::detail::cuda;
using ts::TensorType;
using ts::detail::Kernel;

/// A trial gives attention's gradient a result and log totals that are not its sources'. A library believes them, which
/// makes its results the gradients of this loss, whereas the host computes both again.
ts::Values gradients_from_given_results(const ts::detail::AttentionForm& form, const ts::Values& inputs) {
  const ts::Values sources(inputs.begin(), inputs.end() - 3);
  const Value result = inputs[sources.size()];
  const Value log_totals = inputs[sources.size() + 1];
  const ts::Values own =
      ts::op::Attention{form}.decompose({result.graph(), sources, {result.type(), log_totals.type()}});
  const Value weights = transpose(exp(own[1] - log_totals), {0, 2, 1});
  ts::Dims heads = weights.shape();
  heads.push_back(sources[form.sources() - 1].shape()[3]);
  const Value loss = sum(weights * sum(reshape((own[0] - result) * inputs.back(), heads), {3}), {});
  ts::Values grads;
  for (const Value& source : sources) grads.push_back(gradient(loss, source));
  return grads;
}

/// Runs an op on the host, on the operands of a trial, and compares every element with what a trial would expect.
void check_expectations(const ts::detail::Op& op, const std::vector<TensorType>& inputs,
                        const std::vector<TensorType>& results) {
  ts::Graph g;
  ts::Values values;
  for (const TensorType& type : inputs) values.push_back(g.variable(std::to_string(values.size()), type));
  const Kernel kernel = ts::detail::library_kernel(op, values, results);
  std::vector<std::string> names;
  const auto* backward = op.as<ts::op::AttentionBackward>();
  const ts::Values computed = backward != nullptr ? gradients_from_given_results(backward->form, values)
                                                  : ts::detail::data_of(g).add(op, values, results, {});
  for (const Value& result : computed) names.push_back(output(result));
  ts::Program program = ts::compile(g, {.device = Device::host});
  const auto attention = ts::detail::AttentionProblem::of(kernel);
  const float amplitude = attention ? cuda::probe_amplitude(*attention) : 1;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    Floats data;
    for (std::int64_t i = 0; i < inputs[k].elements(); ++i) {
      data.push_back(ts::detail::is_real(inputs[k].dtype)
                         ? amplitude * static_cast<float>(cuda::probe_value(kernel.operands[k], i))
                         : static_cast<float>(ts::detail::mix(cuda::probe_key(k), i) % 4));
    }
    program.state().set(std::to_string(k), ts::Array(data, inputs[k].sizes()).cast(inputs[k].dtype));
  }
  program();
  const std::vector<cuda::Expectation> expectations = cuda::expectations_of(kernel);
  REQUIRE(expectations.size() == results.size());
  for (std::size_t k = 0; k < results.size(); ++k) {
    Floats wanted;
    for (std::int64_t i = 0; i < results[k].elements(); ++i)
      wanted.push_back(static_cast<float>(expectations[k](i).value()));
    CHECK_MESSAGE(largest_error({read(program, names[k])}, {wanted}) < 1e-4, kernel.describe(), ": result ", k);
  }
}

// A wrong expectation would make tuning pass over a right kernel, and only the speed would show it.
TEST_CASE("what autotuning expects of library ops is what the host computes") {
  const auto real = [](const Sizes& shape) { return TensorType{DType::f32, dims(shape)}; };
  check_expectations(ts::op::MatMul{}, {real({3, 4}), real({4, 5})}, {real({3, 5})});
  check_expectations(ts::op::Norm{}, {real({3, 8}), real({8}), real({8})}, {real({3, 8}), real({3, 1}), real({3, 1})});
  check_expectations(ts::op::Norm{false, 0.1}, {real({3, 8})}, {real({3, 8}), real({3, 1})});
  check_expectations(ts::detail::SumByIndex{}, {real({9, 2}), {DType::i32, {9}}}, {real({9, 2}), {DType::i32, {6}}});
  for (const bool packed : {false, true}) {
    const ts::detail::AttentionForm form{packed, 0, 0.7, packed ? 4 : 0};
    const std::vector<TensorType> sources =
        packed ? std::vector{real({2, 5, 8, 3})}
               : std::vector{real({2, 5, 4, 2}), real({2, 7, 1, 2}), real({2, 7, 1, 3})};
    check_expectations(ts::op::Attention{form}, sources, {real({2, 5, 12}), real({2, 4, 5})});
    std::vector<TensorType> inputs = sources;
    inputs.insert(inputs.end(), {real({2, 5, 12}), real({2, 4, 5}), real({2, 5, 12})});
    check_expectations(ts::op::AttentionBackward{form}, inputs, sources);
  }
  const ts::detail::AttentionForm form{.causal = true, .scale = 4, .window = 2, .biased = true};
  const TensorType heads = real({2, 5, 2, 3});
  check_expectations(ts::op::Attention{form}, {heads, heads, heads, real({2, 1, 1, 5})},
                     {real({2, 5, 6}), real({2, 2, 5})});
  check_expectations(ts::op::AttentionBackward{form, true},
                     {heads, heads, heads, real({2, 2, 5, 5}), real({2, 5, 6}), real({2, 2, 5}), real({2, 5, 6})},
                     {heads, heads, heads, real({2, 2, 5, 5})});
}

TEST_CASE("the kernels for an embedding's gradient and for a norm by itself compile") {
  ts::Graph g;
  const auto check = [](const cuda::Generated& way) { CHECK(cuda::compile_source(way.source, 90).error == ""); };
  for (const std::int64_t width : {7, 2048}) {
    const Value rows = input(g, "rows" + std::to_string(width), {600, width}, width == 7 ? DType::f32 : DType::bf16);
    const Value indices = input(g, "indices" + std::to_string(width), {600}, width == 7 ? DType::i64 : DType::u8);
    check(cuda::generate_sum_by_index(ts::detail::library_kernel(ts::detail::SumByIndex{}, {rows, indices},
                                                                 {{DType::f32, {600, width}}, {DType::i32, {50}}})));
    const ts::op::Norm norm{false};
    const Kernel kernel = ts::detail::library_kernel(norm, {rows}, {rows.type(), {DType::f32, {600, 1}}});
    check(cuda::generate(cuda::decomposed_norm(norm, kernel), {}, ts::Effort::normal, SIZE_MAX).back());
  }
}

/// What trying a kernel's candidates takes.
struct Bench {
  cuda::CudaQueue queue;
  cuda::Target target{10 * queue.properties().major + queue.properties().minor, queue.properties().multiProcessorCount};
  cuda::Libraries libraries{{}, target};
  cuda::Stream stream = cuda::make_stream();
  cuda::Module probes{cuda::compile_source(ts::detail::cat(cuda::prelude, cuda::probe_source, cuda::audit_source),
                                           target.architecture)};

  [[nodiscard]] std::string winner(const Kernel& kernel, const std::vector<cuda::Offer>& offers) const {
    return cuda::tune(kernel, offers, true, libraries.platform(), probes, stream.get()).candidate.method;
  }
};

TEST_ON_GPU("a convolution's engine that is wrong in one element is passed over, and a right one is not") {
  Bench bench;
  const ts::detail::Convolution conv{ts::detail::Window::of({3, 2, 1, 1}, {3, 1, 2, 2}), 2, {3, 1, 1, 1}};
  ts::Graph g;
  const Value image = input(g, "image", {2, 5, 12, 9, 16}, DType::bf16);
  const Value filter = input(g, "filter", {32, 3, 3, 3, 8}, DType::bf16);
  const Value result = input(g, "result", {2, 5, 6, 9, 32}, DType::bf16);
  using ts::detail::library_kernel;
  for (const Kernel& kernel :
       {library_kernel(ts::op::Conv3d{conv}, {image, filter}, {result.type()}),
        library_kernel(ts::detail::ConvDataGradOp<3>{conv}, {result, filter}, {image.type()}),
        library_kernel(ts::detail::ConvWeightGradOp<3>{conv}, {result, image}, {filter.type()})}) {
    std::vector<cuda::Offer> offers = bench.libraries.offers(kernel, {});
    const std::string right = bench.winner(kernel, offers);
    cuda::Candidate marred = std::ranges::find(offers, right, &cuda::Offer::method)->build();
    marred.method = "marred";
    marred.launch = [first = marred.launch](const ts::detail::Arguments& arguments, cuda::Launcher launcher) {
      first(arguments, launcher);
      cudaMemsetAsync(arguments.buffers[2] + 2002, 0x42, 2, launcher.stream);
    };
    offers.insert(offers.begin(), {marred.method, [&] { return marred; }});
    CHECK(bench.winner(kernel, offers) == right);
    offers.resize(1);
    CHECK_REFUSED(bench.winner(kernel, offers), "element 1001 ");
  }
}

TEST_ON_GPU("cuBLASLt has a right kernel for a product without its faulty algorithm") {
  const Bench bench;
  ts::Graph g;
  const Value a = input(g, "a", {2048, 2048}, DType::bf16);
  const Kernel kernel =
      ts::detail::library_kernel(ts::op::MatMul{}, {a, input(g, "b", {2048, 2048}, DType::bf16)}, {a.type()});
  const auto& at = kernel.operands;
  const cuda::Blas blackwell{cuda::make_blas_handle(), {.architecture = 100, .blas = 130100}};
  const cuda::MatrixProduct product(blackwell.handle, at[0], at[1], at[2], {});
  for (const cuda::Algorithm& algorithm : product.algorithms(blackwell.platform, 8)) {
    CHECK(product.use_of(algorithm).algorithm != 66);
    CHECK(product.use_of(algorithm).stride_bytes == 4096);
  }
  CHECK(bench.winner(kernel, cuda::matmul_offers(blackwell, at[0], at[1], at[2], 8)).starts_with("cuBLASLt"));
}

TEST_ON_GPU("machine code in the cache is used only for the source that it was built from") {
  const io_test::Scratch folder;
  const Setting setting("TSCHED_CACHE_DIR", folder.folder());
  const Setting dump("TSCHED_DUMP", folder.path("sources"));
  ts::Graph g;
  const auto x = g.input<float, Shape<2>>("x");
  const auto y = g.output(x + 1);
  const auto run = [&] { return ts::compile(g, {.device = Device::cuda})(x = Floats{1, 2}).read(y); };
  CHECK(run() == Floats{2, 3});

  const std::string dumped = io_test::contents_of(std::filesystem::directory_iterator(folder.path("sources"))->path());
  const std::string source = dumped.substr(dumped.find(cuda::prelude));
  const cuda::ChoiceCache cache(cuda::CudaQueue(), "normal");
  const cuda::Choice right = cache.find(source).value();
  CHECK(right.source_hash == ts::detail::checksum(source));
  cache.store(source, {right.method, 1, "from before a fix", right.source_hash + 1});
  CHECK(run() == Floats{2, 3});
  CHECK(cache.find(source).value().source_hash == right.source_hash);
}

TEST_ON_GPU("a transformer block gives the same results with the libraries' fusions as without") {
  const TransformerBlock block(1024, 8, 64);
  ts::Options plain{.device = Device::cuda};
  for (const std::string& name : ts::LibraryFusions::names()) plain.library_fusions.remove(name);
  ts::Program decomposed = ts::compile(block.graph, plain);
  const std::vector<Floats> wanted = block.run(decomposed);
  for (const ts::Report::Step& step : decomposed.report().steps)
    CHECK(step.fused != step.method.starts_with("cuBLASLt"));

  for (const bool deterministic : {false, true}) {
    ts::Program fused = ts::compile(block.graph, {.deterministic = deterministic, .device = Device::cuda});
    const std::vector<Floats> got = block.run(fused);
    CHECK(largest_error(got, wanted) < 0.02);
    CHECK(steps_named(fused, "attention") == 1);
    CHECK(steps_named(fused, "attention gradient") == 1);
    if (!deterministic) continue;
    for (int again = 0; again < 3; ++again) CHECK((block.run(fused) == got));
  }
}

}  // namespace library_tests

#endif
