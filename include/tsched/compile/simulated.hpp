#pragma once

// Stand-ins with which a plan is made for hardware that is not there.

#include <vector>

#include "tsched/backend/product_problem.hpp"
#include "tsched/backend/user_kernel.hpp"
#include "tsched/ops/attention.hpp"

namespace tsched::detail {

/// Rank 0 of ranks that all do the same.
class SimulatedRanks final : public Communicator {
 public:
  explicit SimulatedRanks(int count) : count_(count) {}

  [[nodiscard]] int rank() const override { return 0; }
  [[nodiscard]] int size() const override { return count_; }

  [[nodiscard]] std::vector<std::byte> exchange(std::span<const std::byte> mine) override {
    std::vector<std::byte> all;
    for (int i = 0; i < count_; ++i) all.insert(all.end(), mine.begin(), mine.end());
    return all;
  }

  void run(Collective /*kind*/, std::span<const Message> /*messages*/, std::optional<CudaStream> /*stream*/) override {
    fail("a simulated plan cannot run");
  }

 private:
  int count_;
};

/// A GPU at its peak rates, with fused attention and epilogues.
struct SimulatedGpu final : Backend {
  [[nodiscard]] bool keeps(const Op& op, const Call& call) const override {
    return op.has_launch() || ((op.as<op::Attention>() != nullptr || op.as<op::AttentionBackward>() != nullptr) &&
                               call.inputs[0].dtype() != DType::f32);
  }

  [[nodiscard]] bool may_fuse(const Kernel& kernel) const override { return has_epilogue(kernel); }

  [[nodiscard]] std::vector<KernelChoice> choose(const std::vector<Kernel>& kernels) override {
    std::vector<KernelChoice> choices;
    for (const Kernel& kernel : kernels)
      choices.push_back(kernel.is_users() ? UserKernel(kernel).estimate(kernel) : Roofline{}.estimate(kernel));
    return choices;
  }

  [[nodiscard]] std::unique_ptr<Executable> instantiate(const Plan& /*plan*/, std::vector<Arguments> /*steps*/,
                                                        Half /*half*/) override {
    fail("a simulated plan cannot run");
  }
};

}  // namespace tsched::detail
