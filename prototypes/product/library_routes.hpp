#pragma once

// The peer: cuBLASLt, followed by a streaming kernel if there is a formula.

#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "route.hpp"

namespace prototype {

inline std::string streaming_kernel(const Form& form) { return std::string("stream<") + form.formula_type + ">"; }

inline Route followed_by_formula(const Route& product, const Kernels& kernels, const Problem& problem, int blocks) {
  const unsigned across = std::min(std::bit_ceil(problem.n / 8U), 32U), down = streaming_threads / across;
  const int columns = ceil_div(problem.n / 8, across),
            rows = std::clamp(blocks / columns, 1, ceil_div(problem.m, 4 * down));
  const auto enqueue = [=, &kernels](const Operands& operands) {
    product.enqueue(operands);
    kernels.at(streaming_kernel(problem.form))
        .launch({.grid = dim3(columns, rows), .block = dim3(across, down)}, operands.buffers, problem.m, problem.n);
    if (problem.form.sums > 0)
      add_partials(kernels.at(add_to_f32), operands.buffers.partials, rows, problem.sums_size(), operands.sums);
  };
  return {product.name + "-stream" + std::to_string(blocks), enqueue};
}

class Library {
 public:
  // The first algorithms that its heuristic offers. Like ours, they must keep partial sums in f32.
  std::vector<Route> products(const Problem& problem) const {
    // cuBLASLt's matrices lie in columns, so it computes the transposed product, with B first.
    const auto operation = make_owned<cublasLtMatmulDesc_t>(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy,
                                                            CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const bool a_by_k = problem.form.a() == Major::k, b_by_k = problem.form.b() == Major::k;
    const cublasOperation_t first = b_by_k ? CUBLAS_OP_T : CUBLAS_OP_N, second = a_by_k ? CUBLAS_OP_N : CUBLAS_OP_T;
    check(cublasLtMatmulDescSetAttribute(operation.get(), CUBLASLT_MATMUL_DESC_TRANSA, &first, sizeof first));
    check(cublasLtMatmulDescSetAttribute(operation.get(), CUBLASLT_MATMUL_DESC_TRANSB, &second, sizeof second));
    const auto a = a_by_k ? layout(problem.k, problem.m) : layout(problem.m, problem.k);
    const auto b = b_by_k ? layout(problem.k, problem.n) : layout(problem.n, problem.k);
    const auto c = layout(problem.n, problem.m);

    std::vector<cublasLtMatmulHeuristicResult_t> offers(8);
    int count = 0;
    check(cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation.get(), b.get(), a.get(), c.get(), c.get(),
                                         preference().get(), offers.size(), offers.data(), &count));
    std::vector<Route> routes;
    for (int i = 0; i < count; ++i) {
      const auto enqueue = [=, this, algorithm = offers[i].algo](const Operands& operands) {
        const float one = 1, zero = 0;
        void* result = operands.buffers.result;
        check(cublasLtMatmul(handle_.get(), operation.get(), &one, operands.b, b.get(), operands.a, a.get(), &zero,
                             result, c.get(), result, c.get(), &algorithm, workspace_.data(), workspace_.size(),
                             stream()));
      };
      routes.push_back({"cublaslt" + std::to_string(i), enqueue});
    }
    return routes;
  }

 private:
  static Owned<cublasLtMatrixLayout_t> layout(int rows, int columns) {
    return make_owned<cublasLtMatrixLayout_t>(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, CUDA_R_16BF,
                                              rows, columns, rows);
  }

  Owned<cublasLtMatmulPreference_t> preference() const {
    auto wishes =
        make_owned<cublasLtMatmulPreference_t>(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    const std::uint64_t bytes = workspace_.size();
    const std::uint32_t reduction = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    check(cublasLtMatmulPreferenceSetAttribute(wishes.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes,
                                               sizeof bytes));
    check(cublasLtMatmulPreferenceSetAttribute(wishes.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &reduction,
                                               sizeof reduction));
    return wishes;
  }

  Owned<cublasLtHandle_t> handle_ = make_owned<cublasLtHandle_t>(cublasLtCreate, cublasLtDestroy);
  DeviceMemory workspace_{Arena::partials_bytes};
};

}  // namespace prototype
