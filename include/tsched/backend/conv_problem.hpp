#pragma once

#include <optional>

#include "tsched/ops/api/conv/conv.hpp"
#include "tsched/plan/plan.hpp"

namespace tsched::detail {

/// The three convolution ops are one relation between an image, a filter and an output, solved for each in turn.
struct ConvProblem {
  enum class Unknown : std::uint8_t { output, image, filter };

  Unknown unknown = Unknown::output;
  Convolution conv{};
  /// The position of each among the kernel's operands.
  std::size_t image = 0;
  std::size_t filter = 0;
  std::size_t output = 0;

  [[nodiscard]] static std::optional<ConvProblem> of(const Op& op) {
    const std::optional<ConvProblem> flat = of<2>(op);
    return flat ? flat : of<3>(op);
  }

  /// The sizes of an operand as [batch, depth, height, width, channels], so that one loop serves 2-D and 3-D.
  [[nodiscard]] static Sizes volume(const KernelOperand& operand) {
    Sizes sizes = operand.layout.sizes;
    if (sizes.size() == 4) sizes.insert(sizes.begin() + 1, 1);
    return sizes;
  }

 private:
  template <int N>
  [[nodiscard]] static std::optional<ConvProblem> of(const Op& op) {
    if (const auto* forward = op.as<ConvOp<N, false>>()) return ConvProblem{Unknown::output, forward->conv, 0, 1, 2};
    if (const auto* data = op.as<ConvDataGradOp<N>>()) return ConvProblem{Unknown::image, data->conv, 2, 1, 0};
    if (const auto* weight = op.as<ConvWeightGradOp<N>>()) return ConvProblem{Unknown::filter, weight->conv, 1, 2, 0};
    return std::nullopt;
  }
};

}  // namespace tsched::detail
