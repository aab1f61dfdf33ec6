#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tsched/cuda/convolution.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched::detail::cuda {

struct Tuning {
  bool deterministic = false;
  algo::Effort effort = algo::Effort::normal;
};

/// The ops that cuDNN and cuBLASLt run, and their ways of running them.
class Libraries {
 public:
  Libraries(Tuning tuning, Target target) : tuning_(tuning), target_(target) {}

  /// Whether an op that could be decomposed is better left whole, for a library's kernel.
  [[nodiscard]] bool keeps(const Op& /*op*/, const Call& /*call*/) { return false; }

  /// Rewrites a partitioned graph into ops that only this backend has.
  [[nodiscard]] Graph specialize(Graph graph) { return graph; }

  /// Kernels with one key have the same offers.
  [[nodiscard]] static std::string key_of(const Kernel& kernel) {
    std::string key(kernel.op->name());
    for (const KernelOperand& operand : kernel.operands) {
      key += cat(" ", operand.argument, " ", operand.dtype, "[", join(operand.layout.sizes), "][",
                 join(operand.layout.strides), "]", operand.layout.offset);
    }
    return key + convolution_key(*kernel.op);
  }

  /// Naming the `wanted` method spares asking the other libraries.
  [[nodiscard]] std::vector<Offer> offers(const Kernel& kernel, std::string_view wanted) {
    const int scale = tuning_.effort == algo::Effort::high && !tuning_.deterministic ? 3 : 1;
    const std::optional<ConvProblem> conv = ConvProblem::of(*kernel.op);
    if (!conv && kernel.op->as<op::MatMul>() == nullptr)
      fail("the op has no formula, no decomposition and no CUDA kernel");
    if (!blas_) blas_ = make_blas_handle();
    if (!conv) return matmul_offers(blas_, kernel.operands[0], kernel.operands[1], kernel.operands[2], 6 * scale);

    std::vector<Offer> found;
    dnn_->reserve(1);
    if (!wanted.starts_with("cuBLASLt"))
      found = dnn_offers(dnn_, *conv, kernel, tuning_.deterministic, std::size_t{12} * scale);
    if (wanted.starts_with("cuDNN")) return found;
    for (Offer& offer : pointwise_conv_offers(blas_, *conv, kernel, 4 * scale)) found.push_back(std::move(offer));
    return found;
  }

  /// Makes the handles that a chosen method needs on a lane, which cannot be done during a capture.
  void reserve(std::string_view method, int lane) {
    if (method.starts_with("cuDNN")) dnn_->reserve(lane + 1);
  }

 private:
  Tuning tuning_;
  Target target_;
  std::shared_ptr<DnnHandles> dnn_ = std::make_shared<DnnHandles>();
  BlasHandle blas_;
};

}  // namespace tsched::detail::cuda
