#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/cuda/factory.hpp"
#include "tsched/cuda/product/generate.hpp"
#include "tsched/cuda/vendor/epilogue.hpp"

namespace tsched::detail::cuda {

/// Which products are fused with a region, and which get generated candidates. Each of those takes about a second to
/// compile, and cuBLASLt is as fast on a plain matrix product, so by default those get none.
class ProductRoutes {
 public:
  ProductRoutes(Tuning tuning, const Target& target) : tuning_(std::move(tuning)), target_(target) {}

  /// Whether what can be fused is, whatever the times.
  [[nodiscard]] bool always_fuses() const { return tuning_.deterministic || is_forced(); }

  [[nodiscard]] bool may_fuse(const Kernel& kernel) const {
    if (!has_epilogue(kernel, is_forced() ? 0 : least_fused_elements)) return false;
    if (tuning_.deterministic && !is_pinned(kernel)) return false;
    return (is_allowed() && has_product_tiling(kernel, target_)) || library_epilogue(kernel);
  }

  /// A library's epilogue rounds once for several ops, so recomputing one of those would change the bits.
  [[nodiscard]] std::optional<BlasEpilogue> library_epilogue(const Kernel& kernel) const {
    return tuning_.deterministic ? std::nullopt : blas_epilogue(kernel, tuning_.fusions);
  }

  /// If `method` is given, only that one.
  [[nodiscard]] std::vector<Generated> generate(const Kernel& kernel, std::string_view method = {}) const {
    const std::size_t most = is_allowed() ? candidate_count(kernel) : 0;
    if (most == 0) return {};
    return generate_product(kernel, target_, {method.empty() ? most : 1, is_pinned(kernel), method});
  }

  /// Whether no library competes with a kernel's generated candidates.
  [[nodiscard]] bool is_forced() const { return !tuning_.fusions.allows("separate product"); }

  /// What a product's candidates depend on, beside its op and operands.
  [[nodiscard]] std::string key_of(const Kernel& kernel) const {
    if (!ProductProblem::of(kernel)) return "";
    std::string key = cat(" ", kernel.argument_bytes.size(), " arguments");
    for (const std::string& name : LibraryFusions::names()) key += tuning_.fusions.allows(name) ? "+" : "-";
    for (const Region& region : kernel.regions) {
      key += cat(" ", region.outer, " ", region.rows, " ", region.inner, region.is_rare ? " rare" : "");
      for (const auto& [opcode, type, args, immediate] : region.code)
        key += cat(";", static_cast<int>(opcode), " ", type, " ", args[0], " ", args[1], " ", args[2], " ", immediate);
      for (const Region::Slot& slot : region.slots) key += cat(";", slot.argument, " ", slot.dtype);
      for (const Region::Store& store : region.stores)
        key += cat(";", store.slot, " ", store.offset, " ", store.value, " ", store.stage);
    }
    return key;
  }

 private:
  [[nodiscard]] bool is_allowed() const { return tuning_.fusions.allows("generated product"); }

  /// With `deterministic`, a product that could be fused must have the same bits where it is not, as when a budget
  /// recomputes it. So it always gets a generated kernel.
  [[nodiscard]] bool is_pinned(const Kernel& kernel) const {
    const std::optional<ProductProblem> problem = tuning_.deterministic ? ProductProblem::of(kernel) : std::nullopt;
    return problem && kernel.operands[2].dtype == problem->dtype &&
           (is_forced() || (!problem->gather && problem->left.along_depth &&
                            problem->rows * problem->columns >= least_fused_elements));
  }

  [[nodiscard]] std::size_t candidate_count(const Kernel& kernel) const {
    const bool is_needed = !kernel.regions.empty() || is_forced() || is_pinned(kernel);
    if (!tuning_.deterministic && tuning_.effort == algo::Effort::high) return is_needed ? 8 : 3;
    const std::optional<ProductProblem> problem = ProductProblem::of(kernel);
    const bool may_beat_cudnn = problem && (problem->gather || problem->shift) && Roofline{}.busy(kernel) > 1;
    if (tuning_.deterministic) return is_needed ? 1 : 0;
    constexpr double long_kernel = 20;
    return is_needed && Roofline{}.busy(kernel) > long_kernel ? 2 : is_needed || may_beat_cudnn ? 1 : 0;
  }

  Tuning tuning_;
  Target target_;
};

}  // namespace tsched::detail::cuda
