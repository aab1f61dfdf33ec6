#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tsched/backend/attention_problem.hpp"
#include "tsched/core/bytes.hpp"

namespace tsched::detail::cuda {

enum class AttentionPass : std::uint8_t { result, query_gradient, key_gradients };

/// How one of attention's kernels maps to blocks. `skeleton.hpp` has the terms.
struct AttentionTiling {
  AttentionPass pass = AttentionPass::result;
  /// A block's warpgroups, and the blocks that share a processor. Only other warpgroups hide one's waits.
  int groups = 2;
  int resident = 2;
  /// The streamed rows that a warpgroup takes at once.
  int chunk = 64;
  std::int64_t stages = 0;
  /// For each warpgroup.
  std::int64_t owned_bytes = 0;
  std::int64_t shared_bytes = 0;
  /// The heads whose blocks take turns.
  std::int64_t section = 1;
  std::int64_t blocks = 0;

  [[nodiscard]] bool owns_keys() const { return pass == AttentionPass::key_gradients; }

  friend std::string to_string(const AttentionTiling& t) {
    return cat(64 * t.groups, "x", t.chunk, " resident ", t.resident);
  }
};

/// Proposes the tilings of one of attention's kernels.
class AttentionTilingChooser {
 public:
  AttentionTilingChooser(const AttentionProblem& problem, AttentionPass pass)
      : p_(&problem),
        pass_(pass),
        owns_keys_(pass == AttentionPass::key_gradients),
        owned_((owns_keys_ ? problem.keys() : problem.queries())[2]),
        streamed_((owns_keys_ ? problem.queries() : problem.keys())[2]) {}

  /// The likeliest to be fastest first.
  [[nodiscard]] std::vector<AttentionTiling> candidates() const {
    constexpr std::array<std::array<int, 2>, 6> shapes{{{1, 4}, {1, 3}, {2, 2}, {3, 1}, {2, 1}, {1, 2}}};
    std::vector<AttentionTiling> found;
    for (const auto& [groups, resident] : shapes) {
      if (64 * (groups - 1) >= owned_) continue;
      if (const std::optional<AttentionTiling> tiling = fitted({pass_, groups, resident})) found.push_back(*tiling);
    }
    return found;
  }

 private:
  static constexpr std::int64_t box_bytes = 8_KiB;
  static constexpr std::int64_t levels_bytes = 512;
  static constexpr std::int64_t section_bytes = 16_MiB;

  [[nodiscard]] std::int64_t key_size() const { return p_->keys()[3]; }
  [[nodiscard]] std::int64_t value_size() const { return p_->result.layout.sizes[3]; }

  [[nodiscard]] std::int64_t registers(int chunk) const {
    const bool is_forward = pass_ == AttentionPass::result;
    const std::int64_t sums = (is_forward ? 0 : round_up(key_size(), 16)) +
                              (pass_ == AttentionPass::query_gradient ? 0 : round_up(value_size(), 16));
    const bool has_rows = p_->bias && p_->bias->layout.sizes[2] > 1;
    const int bias = !p_->bias ? 0 : has_rows ? chunk / 2 : owns_keys_ ? 0 : chunk / 4;
    return sums / 2 + (is_forward ? chunk / 2 : chunk) + bias + 30;
  }

  /// With the widest chunk and the most stages that fit.
  [[nodiscard]] std::optional<AttentionTiling> fitted(AttentionTiling t) const {
    const std::int64_t most_registers = 512 / (t.groups * t.resident) / 8 * 8;
    if (registers(t.chunk) > most_registers) t.chunk /= 2;
    const std::int64_t key_boxes = ceil_div(key_size(), 64);
    const std::int64_t value_boxes = ceil_div(value_size(), 64);
    const std::int64_t stage_bytes = (key_boxes + value_boxes) * box_bytes + levels_bytes;
    t.owned_bytes =
        box_bytes * (pass_ == AttentionPass::result ? std::max(key_boxes, value_boxes) : key_boxes + value_boxes);
    const std::int64_t other_bytes = t.groups * t.owned_bytes + 256;
    const std::int64_t laps = owns_keys_ ? p_->queries()[1] / p_->keys()[1] : 1;
    const std::int64_t tiles = laps * ceil_div(streamed_, 64);
    t.stages = std::min({(228_KiB / t.resident - 1_KiB - other_bytes) / stage_bytes, tiles, std::int64_t{4}});
    if (registers(t.chunk) > most_registers || t.stages < std::min<std::int64_t>(tiles, 2)) return std::nullopt;
    t.shared_bytes = other_bytes + t.stages * stage_bytes;
    const std::int64_t heads = p_->keys()[0] * (owns_keys_ ? p_->keys() : p_->queries())[1];
    t.blocks = heads * ceil_div(owned_, 64 * t.groups);
    if (p_->form.causal) t.section = ceil_div(heads, ceil_div(heads * tiles * stage_bytes, section_bytes));
    return t;
  }

  const AttentionProblem* p_;
  AttentionPass pass_;
  bool owns_keys_;
  std::int64_t owned_;
  std::int64_t streamed_;
};

}  // namespace tsched::detail::cuda
