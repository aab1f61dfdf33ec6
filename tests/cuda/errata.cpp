// What is decided for cards and library versions that are not at hand.

#include "support/compile_on.hpp"
#include "support/testing.hpp"

#if TSCHED_HAS_CUDA

namespace errata_tests {

using namespace testing;
namespace cuda = ts::detail::cuda;
using ts::detail::Kernel;

TEST_CASE("a card that NVRTC cannot build for is not used, and the reason is given") {
  const std::vector<int> known = cuda::nvrtc_architectures();
  for (const int architecture : {75, 80, 86, 89, 90, 100, 120}) CHECK(cuda::why_unusable(architecture, known) == "");
  check_says(cuda::why_unusable(70, known), {"has compute capability 7.0", "at least compute capability 7.5"});
  check_says(cuda::why_unusable(990, known), {"99.0", "a later NVRTC"});

  check_says(cuda::why_no_products({75}, DType::bf16), {"bf16 needs compute capability 8.0", "7.5"});
  CHECK(cuda::why_no_products({75}, DType::fp16) == "");
  CHECK(cuda::why_no_products({80}, DType::bf16) == "");
}

TEST_CASE("cuBLASLt's faulty algorithm is passed over on the cards and versions that have the fault") {
  const auto is_faulty = [](int architecture, std::size_t version, const cuda::BlasUse& use) {
    return cuda::is_faulty({.architecture = architecture, .blas = version}, use);
  };
  const cuda::BlasUse usual{66, 1, 768, INT32_MAX};
  const cuda::BlasUse wide{66, 1, 768, std::int64_t{1} << 31};
  for (const std::size_t version : {130000, 130100, 130200, 130201}) {
    for (const int architecture : {100, 103, 110}) CHECK(is_faulty(architecture, version, usual));
    for (const int architecture : {80, 89, 90, 120}) CHECK(!is_faulty(architecture, version, usual));
    CHECK(is_faulty(90, version, wide));
    CHECK(!is_faulty(100, version, {21, 1, 768, wide.stride_bytes}));
  }
  for (const std::size_t version : {130101, 130202, 130300}) {
    CHECK(!is_faulty(100, version, usual));
    CHECK(!is_faulty(90, version, wide));
  }
  CHECK(is_faulty(90, 130300, {66, 3, 3 * 64 + 1}));
  CHECK(!is_faulty(90, 130300, {66, 3, 3 * 64}));
  CHECK(!is_faulty(90, 130800, {66, 3, 3 * 64 + 1}));
}

TEST_CASE("flash attention is refused where cuDNN would get it wrong") {
  const auto why = [](const cuda::Platform& platform, const Sizes& shape, double dropout = 0, bool causal = false) {
    ts::Graph g;
    const Value x = input(g, "x", shape, DType::bf16);
    const Kernel kernel = ts::detail::attention_kernel({causal, dropout}, {x, x, x}, true);
    return cuda::why_no_flash(platform, ts::detail::AttentionProblem::of(kernel).value());
  };
  const Sizes usual{2, 256, 4, 64};
  for (const int architecture : {80, 89, 90}) CHECK(why({architecture, 91900}, usual, 0.1) == "");
  for (const int architecture : {100, 103, 120}) {
    check_says(why({architecture, 91900}, usual, 0.1), {"a multiple of 1/16"});
    for (const double dropout : {0.0, 0.125, 0.5}) CHECK(why({architecture, 91900}, usual, dropout) == "");
  }
  check_says(why({75, 91900}, usual), {"compute capability 8.0"});
  check_says(why({90, 91001}, usual), {"9.10.2"});
  check_says(why({90, 91900}, {2, 256, 4, 20}), {"a head size of 20"});
  check_says(why({90, 91900}, {2, 1, 4, 64}), {"a single key"});
}

TEST_CASE("attention's gradient is told the lengths where cuDNN would score its padding") {
  const auto needs = [](std::size_t version, std::int64_t length, bool causal = false) {
    ts::Graph g;
    const Value x = input(g, "x", {2, length, 4, 64}, DType::bf16);
    const Kernel kernel = ts::detail::attention_kernel({causal}, {x, x, x}, true);
    return cuda::needs_lengths({90, version}, ts::detail::AttentionProblem::of(kernel).value());
  };
  CHECK(needs(91900, 192));
  CHECK(needs(91400, 1000));
  CHECK(!needs(91900, 192, true));
  CHECK(!needs(91900, 1000));
  CHECK(!needs(91400, 1024));
}

TEST_CASE("no convolution engine that loses precision is taken") {
  for (const DType dtype : reals) {
    for (const auto note : {CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4,
                            CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS})
      CHECK(cuda::is_barred(note, dtype, false));
    CHECK(cuda::is_barred(CUDNN_NUMERICAL_NOTE_TENSOR_CORE, dtype, false) == (dtype == DType::f32));
    CHECK(!cuda::is_barred(CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, dtype, true));
  }
}

TEST_CASE("16-bit 3-D convolutions are audited more closely on the cuDNN versions that get some wrong") {
  const std::int64_t usual = cuda::audit_budget({90, 91900}, DType::bf16, true);
  for (const std::size_t version : {90800, 91400}) {
    CHECK(cuda::audit_budget({90, version}, DType::fp16, true) > 100 * usual);
    CHECK(cuda::audit_budget({90, version}, DType::f32, true) == usual);
    CHECK(cuda::audit_budget({90, version}, DType::bf16, false) == usual);
  }
}

TEST_CASE("a library's lack of memory is told from a refusal") {
  CHECK_THROWS_AS(cuda::check(CUBLAS_STATUS_ALLOC_FAILED, "start"), cuda::OutOfMemory);
  CHECK_THROWS_AS(cuda::check(CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, "start"), cuda::OutOfMemory);
  CHECK_THROWS_AS(cuda::check(CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED, "start"), cuda::OutOfMemory);
  CHECK(cuda::is_out_of_memory(CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER, "CUDA_ERROR_OUT_OF_MEMORY"));
  CHECK(!cuda::is_out_of_memory(CUDNN_STATUS_NOT_SUPPORTED, "the layout"));
}

/// The host, with the libraries' decisions on attention. `measure` stands for a trial on a GPU.
struct Declining : ts::detail::host::HostBackend {
  cuda::Libraries::Measure measure;
  cuda::Libraries libraries{{}, {}};

  explicit Declining(cuda::Libraries::Measure trial) : measure(std::move(trial)) {}

  [[nodiscard]] bool keeps(const ts::detail::Op& op, const ts::Call& call) const override {
    return HostBackend::keeps(op, call) || ts::detail::is_library_candidate(op, call, {});
  }

  [[nodiscard]] bool try_out(const ts::detail::Op& op, const ts::Call& call) override {
    return HostBackend::keeps(op, call) || libraries.keeps(op, call, measure);
  }

  [[nodiscard]] std::vector<ts::detail::KernelChoice> choose(const std::vector<Kernel>& kernels) override {
    std::vector<ts::detail::KernelChoice> choices = HostBackend::choose(kernels);
    for (std::size_t i = 0; i < kernels.size(); ++i) choices[i].fallbacks = libraries.fallbacks_of(kernels[i]);
    return choices;
  }
};

TEST_CASE("attention that the library refuses is a fallback, in a loop too, but a lack of memory is an error") {
  ts::Graph g;
  const Value x = parameter(g, "x", {1, 4, 2, 8}, 1, DType::bf16);
  const Value once = ts::attention(x, x, x);
  const Value again = ts::scan(once, ts::Steps<2>{}, [](Value carry) { return ts::attention(carry, carry, carry); });
  const std::vector<std::string> lines{"attention at " + here(-2), "attention at " + here(-1)};
  const Value wide = cast(again, DType::f32);
  output(gradient(sum(ts::attention(wide, wide, wide), {}), x));

  const Declining refusing{[](const Kernel& kernel) -> double { throw ts::Error(kernel.describe() + ": no engine"); }};
  ts::Program step = compile_on(refusing, g, {.capture = false});
  step();
  std::vector<std::string> subjects;
  for (const ts::Report::Fallback& fallback : step.report().fallbacks) {
    subjects.push_back(fallback.subject);
    CHECK(fallback.count == 1);
    check_says(fallback.reason, {"the square of the length, since no engine"});
  }
  CHECK(std::ranges::is_permutation(subjects, lines));
  CHECK_REFUSED(compile_on(refusing, g, {.strict = true}), lines[0], lines[1], "no engine");

  ts::Options unfused{.strict = true};
  Declining content = refusing;
  content.libraries = {{.fusions = unfused.library_fusions.remove("fused attention")}, {}};
  CHECK(compile_on(content, g, unfused).report().fallbacks.empty());

  const Declining cramped{[](const Kernel&) -> double { throw cuda::OutOfMemory("out of memory"); }};
  CHECK_REFUSED(compile_on(cramped, g), "attention at ", "out of memory");
}

TEST_CASE("attention that was written out is no fallback where the library refuses it, and keeps 16-bit products") {
  ts::Graph g;
  const Value x = parameter(g, "x", {1, 64, 8}, 1, DType::bf16);
  output(gradient(sum(matmul(softmax(matmul(x, transpose(x, {0, 2, 1})), 2), x), {}), x));
  const Declining refusing{[](const Kernel& kernel) -> double { throw ts::Error(kernel.describe() + ": no engine"); }};
  const ts::Program step = compile_on(refusing, g, {.strict = true});
  CHECK(step.report().rules.at("attention from softmax") == 1);
  CHECK(steps_named(step, "matmul") >= 6);
  for (const ts::Report::Step& each : step.report().steps) {
    if (!each.fused) CHECK(each.description.find("f32") == std::string::npos);
  }
}

}  // namespace errata_tests

#endif
