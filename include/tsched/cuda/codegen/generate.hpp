#pragma once

#include <map>
#include <string>
#include <vector>

#include "tsched/cuda/codegen/prelude.hpp"
#include "tsched/cuda/codegen/region_writer.hpp"
#include "tsched/cuda/product/tensor_map.hpp"
#include "tsched/cuda/stencil/chooser.hpp"
#include "tsched/cuda/stencil/writer.hpp"
#include "tsched/plan/plan.hpp"

namespace tsched::detail::cuda {

/// One autotuning candidate for a fused kernel. Its source holds no text of the user's, only shapes and formulas.
struct Generated {
  /// Each takes the kernel's arguments, and then the workspace. Each must call `wait_for_earlier_kernels`.
  struct Launch {
    std::string function;
    std::int64_t blocks = 1;
    int threads = 256;
    int cluster = 1;
    /// Dynamic shared memory.
    std::int64_t shared_bytes = 0;
    /// Their tensor maps follow the workspace.
    std::vector<BoxedTensor> maps{};
  };

  std::string method{};
  std::string source{};
  std::vector<Launch> launches{};
  std::int64_t workspace = 0;
};

[[nodiscard]] inline std::string pointer_list(std::size_t count, const char* prefix) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) text += cat("char* ", prefix, i, ", ");
  return text + "char* workspace";
}

[[nodiscard]] inline std::string entry_point(const Kernel& kernel, const Generated::Launch& launch) {
  return cat("extern \"C\" __global__ void __launch_bounds__(", launch.threads, ") ", launch.function, "(",
             pointer_list(kernel.argument_bytes.size(), "arg"), ") {\nwait_for_earlier_kernels();\n");
}

[[nodiscard]] inline std::string device_function(const Region& region, const std::string& name,
                                                 const std::string& body) {
  return cat("FN void ", name, "(unsigned block, ", pointer_list(region.slots.size(), "p"), ") {\n", body, "}\n");
}

[[nodiscard]] inline std::string call_of(const Region& region, const std::string& name, std::int64_t first_block) {
  std::string text = cat(name, "(blockIdx.x - ", first_block, ", ");
  for (const Region::Slot& slot : region.slots) text += cat("arg", slot.argument, ", ");
  return text + "workspace);\n";
}

/// The kernel's name, as profilers show it.
[[nodiscard]] inline std::string function_name(const Region& region, int launch) {
  return cat("fused_", region.outer, "x", region.rows * region.points, "x", region.inner, "_of_", region.slots.size(),
             "_stage_", launch);
}

[[nodiscard]] inline Generated generate_tiled(const Kernel& kernel, const Tiling& tiling) {
  const Region& region = kernel.regions[0];
  RegionWriter writer(region, tiling);
  Generated generated{to_string(tiling), std::string(prelude), {}, writer.workspace()};
  for (int i = 0; i < writer.launches(); ++i) {
    const Generated::Launch launch{function_name(region, i), writer.blocks(i), writer.geometry().threads,
                                   tiling.cluster ? static_cast<int>(tiling.parts) : 1};
    generated.source += device_function(region, cat("stage", i), writer.body(i)) + entry_point(kernel, launch) +
                        call_of(region, cat("stage", i), 0) + "}\n";
    generated.launches.push_back(launch);
  }
  return generated;
}

[[nodiscard]] inline Generated generate_tiled(const Kernel& kernel, const StencilCode& code,
                                              const StencilTiling& tiling) {
  const Region& region = kernel.regions[0];
  const StencilGeometry geometry(code, tiling);
  const StencilWriter writer(code, geometry, pointer_list(kernel.argument_bytes.size(), "arg"));
  const std::string sweep = function_name(region, 0);
  Generated generated{to_string(tiling),
                      cat(prelude, writer.sweep(sweep)),
                      {{sweep, geometry.lane_tiles * tiling.parts, geometry.threads, 1, geometry.dynamic_bytes}},
                      geometry.workspace};
  if (code.sweep.reductions.empty()) return generated;
  const std::string finish = function_name(region, 1);
  generated.source += writer.finish(finish);
  generated.launches.push_back({finish, geometry.finish_blocks, geometry.finish_threads});
  return generated;
}

/// Horizontal fusion: one launch for several independent regions, each in its own range of blocks.
[[nodiscard]] inline Generated generate_bundle(const Kernel& kernel, const Target& target) {
  Generated generated{cat("bundle of ", kernel.regions.size()), std::string(prelude)};
  Generated::Launch launch{cat("bundle_of_", kernel.regions.size()), 0};
  std::map<std::string, std::string> names;
  std::string dispatch;
  for (const Region& region : kernel.regions) {
    RegionWriter writer(region, TilingChooser(region, target).for_bundle());
    const std::string body = writer.body(0);
    const auto [known, added] = names.try_emplace(cat(region.slots.size(), body), cat("region", names.size()));
    if (added) generated.source += device_function(region, known->second, body);
    dispatch += cat("if (blockIdx.x < ", launch.blocks + writer.blocks(0), ") return ",
                    call_of(region, known->second, launch.blocks));
    launch.blocks += writer.blocks(0);
  }
  generated.source += entry_point(kernel, launch) + dispatch + "}\n";
  generated.launches.push_back(launch);
  return generated;
}

/// At most `most` candidates, the likeliest to be fastest first. If `method` is given, only that one.
[[nodiscard]] inline std::vector<Generated> generate(const Kernel& kernel, const Target& target, algo::Effort effort,
                                                     std::size_t most, std::string_view method = {}) {
  if (kernel.regions.size() > 1) return {generate_bundle(kernel, target)};
  std::vector<Generated> ways;
  const auto is_wanted = [&](const auto& tiling) {
    return ways.size() < most && (method.empty() || method == to_string(tiling));
  };
  if (kernel.regions[0].stencil) {
    const StencilCode code(kernel.regions[0]);
    for (const StencilTiling& tiling : StencilChooser(code, target).candidates(effort)) {
      if (is_wanted(tiling)) ways.push_back(generate_tiled(kernel, code, tiling));
    }
    return ways;
  }
  for (const Tiling& tiling : TilingChooser(kernel.regions[0], target).candidates(effort)) {
    if (is_wanted(tiling)) ways.push_back(generate_tiled(kernel, tiling));
  }
  return ways;
}

}  // namespace tsched::detail::cuda
