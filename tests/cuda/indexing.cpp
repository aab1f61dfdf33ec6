#include "support/testing.hpp"

#if TSCHED_HAS_CUDA

#include "tsched/backend/library_kernel.hpp"
#include "tsched/cuda/indexing/kernels.hpp"

namespace indexing_kernel_tests {

using namespace testing;
using Types = std::vector<ts::TensorType>;

void check_compiles(const ts::detail::Op& op, const Types& inputs, const Types& results) {
  ts::Graph g;
  ts::Values operands;
  for (const ts::TensorType& type : inputs) operands.push_back(g.input(std::to_string(operands.size()), type));
  const ts::detail::Kernel kernel = ts::detail::library_kernel(op, operands, results);
  const std::string source = ts::detail::cuda::generate_indexing(kernel).source;
  CHECK_MESSAGE(ts::detail::cuda::compile_source(source, 90).error == "", kernel.describe());
}

TEST_CASE("the kernels that sort, scan and scatter compile") {
  using namespace ts::detail;
  check_compiles(ArgSort{true}, {{DType::bf16, {2, 70000}}}, {{DType::i32, {2, 50}}});
  check_compiles(ArgSort{}, {{DType::f64, {3, 1}}}, {{DType::i32, {3, 1}}});
  const ts::TensorType keys{DType::i64, {1, 5000, 1}};
  check_compiles(TileScan{4096}, {keys, keys}, {keys});
  check_compiles(TileScan{256}, {{DType::f32, {2, 3, 5}}}, {{DType::f32, {2, 3, 5}}});
  check_compiles(LastPlace{}, {{DType::u8, {9}}}, {{DType::i32, {4}}});
  const ts::TensorType whole{DType::bf16, {2, 9, 8}};
  const ts::TensorType part{DType::bf16, {2, 1, 8}};
  check_compiles(UpdateSlice{1}, {whole, part, {DType::i32, {2}}}, {part, whole});
  check_compiles(UpdateSlice{2}, {whole, whole, {DType::i64}}, {whole});
}

}  // namespace indexing_kernel_tests

#endif
