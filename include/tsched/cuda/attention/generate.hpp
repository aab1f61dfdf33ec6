#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tsched/cuda/attention/skeleton.hpp"
#include "tsched/cuda/attention/tiling.hpp"
#include "tsched/cuda/codegen/generate.hpp"
#include "tsched/cuda/codegen/hopper.hpp"

namespace tsched::detail::cuda {

/// Writes attention or its gradient as CUDA for Hopper's tensor cores.
class AttentionWriter {
 public:
  AttentionWriter(const Kernel& kernel, AttentionProblem problem) : kernel_(&kernel), p_(std::move(problem)) {}

  /// It takes a tiling for each launch.
  [[nodiscard]] Generated generate(const std::vector<AttentionTiling>& tilings) const {
    Generated generated{method_of(tilings), cat(prelude, hopper_source, constants(), instructions(),
                                                attention_pipeline_source, attention_kernels_source)};
    for (const AttentionTiling& tiling : tilings) write_launch(tiling, generated);
    if (p_.backward) generated.workspace = 8 * p_.queries()[0] * p_.queries()[1] * round_up(p_.queries()[2], 64);
    return generated;
  }

  [[nodiscard]] static std::string method_of(const std::vector<AttentionTiling>& tilings) {
    std::vector<std::string> names;
    for (const AttentionTiling& tiling : tilings) names.push_back(to_string(tiling));
    return "flash " + join(names);
  }

 private:
  [[nodiscard]] std::int64_t value_size() const { return p_.result.layout.sizes[3]; }

  [[nodiscard]] static std::string strides_of(const std::optional<KernelOperand>& operand) {
    if (!operand || operand->layout.sizes.empty()) return "{}";
    const Layout& layout = operand->layout;
    const auto stride = [&](std::size_t axis) { return layout.sizes[axis] == 1 ? 0 : layout.strides[axis]; };
    return cat("{", join(Sizes{layout.offset, stride(0), stride(1), stride(2)}), "}");
  }

  [[nodiscard]] std::string constants() const {
    const bool skips_keys = p_.bias && p_.bias->layout.sizes[1] * p_.bias->layout.sizes[2] == 1 && !p_.score_grad;
    const auto truth = [](bool x) { return x ? "true" : "false"; };
    const std::int64_t window = p_.form.window < p_.queries()[2] ? p_.form.window : 0;
    // clang-format off
    return cat("constexpr int sequences = ", p_.queries()[0], ", heads = ", p_.queries()[1], ", key_heads = ", p_.keys()[1], ";\n",
               "constexpr int queries = ", p_.queries()[2], ", keys = ", p_.keys()[2], ", window = ", window, ";\n",
               "constexpr int key_size = ", p_.keys()[3], ", value_size = ", value_size(), ";\n",
               "constexpr int element_type = ", memory_type(p_.result.dtype), ", bias_type = ", memory_type(p_.bias.value_or(p_.result).dtype), ";\n",
               "constexpr bool causal = ", truth(p_.form.causal), ", biased = ", truth(p_.bias.has_value()), ", skips_keys = ", truth(skips_keys), ", by_scores = ", truth(p_.score_grad.has_value()), ";\n",
               "#define scale __uint_as_float(", std::bit_cast<std::uint32_t>(static_cast<float>(p_.form.scale)), "u)\n",
               "struct Strides { i64 offset, sequence, head, row; };\n",
               "__device__ constexpr Strides bias", strides_of(p_.bias), ", result", strides_of(p_.result), ", score_grad", strides_of(p_.score_grad), ";\n",
               "__device__ constexpr Strides q_grad", strides_of(p_.grads[0]), ", k_grad", strides_of(p_.grads[1]), ", v_grad", strides_of(p_.grads[2]), ";\n");
    // clang-format on
  }

  [[nodiscard]] std::string instructions() const {
    std::string text;
    for (const int columns : {16, 32, 48, 64}) text += shared_product(columns, p_.result.dtype, true, true);
    for (const std::int64_t size : std::set{round_up(p_.keys()[3], 16), round_up(value_size(), 16)})
      text += register_product(static_cast<int>(size), p_.result.dtype);
    return text;
  }

  [[nodiscard]] static BoxedTensor boxed(const KernelOperand& operand) {
    const auto& [n, strides, offset] = operand.layout;
    return {operand.argument, offset, {n[3], n[2], n[1], n[0]}, {strides[2], strides[1], strides[0]}, {64, 1, 1}};
  }

  void write_launch(const AttentionTiling& t, Generated& generated) const {
    constexpr std::array functions{"attend", "find_query_gradient", "find_key_gradients"};
    const std::string function = functions[static_cast<std::size_t>(t.pass)];
    Generated::Launch launch{cat(function, "_", p_.queries()[2], "x", p_.keys()[2]), t.blocks, 128 * t.groups};
    launch.shared_bytes = t.shared_bytes;
    for (const KernelOperand& source : p_.sources) launch.maps.push_back(boxed(source));
    launch.maps.push_back(boxed(p_.backward ? p_.result_grad : p_.sources[0]));

    std::string maps;
    for (const char* name : {"q", "k", "v", "grad"}) maps += cat(", const __grid_constant__ TensorMap ", name);
    std::string pointers;
    for (const KernelOperand& operand : {p_.bias.value_or(p_.result), p_.result, p_.log_totals, p_.result_grad,
                                         p_.grads[0], p_.grads[1], p_.grads[2], p_.score_grad.value_or(p_.result)})
      pointers += cat("arg", operand.argument, ", ");
    // clang-format off
    generated.source += cat(
        "struct Tiling", generated.launches.size(), " {\n",
        "  static constexpr bool owns_keys = ", t.owns_keys() ? "true" : "false", ";\n",
        "  static constexpr int groups = ", t.groups, ", chunk = ", t.chunk, ", stages = ", t.stages, ", section = ", t.section, ";\n",
        "  static constexpr int owned_bytes = ", t.owned_bytes, ", shared_bytes = ", t.shared_bytes, ";\n};\n",
        "extern \"C\" __global__ void __launch_bounds__(", launch.threads, ", ", t.resident, ") ", launch.function, "(",
        pointer_list(kernel_->argument_bytes.size(), "arg"), maps, ") {\n",
        "  extern __shared__ __align__(1024) char memory[];\n",
        "  wait_for_earlier_kernels();\n",
        "  ", function, "<Tiling", generated.launches.size(), ">(memory, {q, k, v, grad, ", pointers, "workspace});\n}\n");
    // clang-format on
    generated.launches.push_back(std::move(launch));
  }

  const Kernel* kernel_;
  AttentionProblem p_;
};

/// cuDNN's dropout mask could not be matched, and a few queries would leave a warpgroup's rows empty.
[[nodiscard]] inline bool can_generate(const AttentionProblem& p, const Target& target) {
  constexpr std::int64_t most_length = 1 << 24;
  const auto suits = [](std::int64_t size) { return size % 8 == 0 && size <= 128; };
  return target.architecture == 90 && is_half(p.result.dtype) && p.form.dropout == 0 && !p.form.stands_for_dropout &&
         suits(p.keys()[3]) && suits(p.result.layout.sizes[3]) && std::min(p.queries()[2], p.keys()[2]) >= 16 &&
         std::max(p.queries()[2], p.keys()[2]) < most_length;
}

/// At most `most` candidates, the likeliest to be fastest first. If `method` is given, only that one.
[[nodiscard]] inline std::vector<Generated> generate_attention(const Kernel& kernel, const Target& target,
                                                               std::size_t most, std::string_view method = {}) {
  const std::optional<AttentionProblem> problem = AttentionProblem::of(kernel);
  if (!problem || !can_generate(*problem, target)) return {};
  const auto tilings = [&](AttentionPass pass) { return AttentionTilingChooser(*problem, pass).candidates(); };
  const std::vector<AttentionTiling> firsts =
      tilings(problem->backward ? AttentionPass::query_gradient : AttentionPass::result);
  const std::vector<AttentionTiling> seconds = tilings(AttentionPass::key_gradients);
  // Backward's pairs come by the sum of their ranks.
  std::multimap<std::size_t, std::vector<AttentionTiling>> ranked;
  for (std::size_t i = 0; i < firsts.size(); ++i) {
    if (!problem->backward) ranked.insert({i, {firsts[i]}});
    for (std::size_t k = 0; k < seconds.size() && problem->backward; ++k)
      ranked.insert({i + k, {firsts[i], seconds[k]}});
  }
  std::vector<Generated> ways;
  for (const auto& [rank, each] : ranked) {
    if (ways.size() < most && (method.empty() || method == AttentionWriter::method_of(each)))
      ways.push_back(AttentionWriter(kernel, *problem).generate(each));
  }
  return ways;
}

}  // namespace tsched::detail::cuda
