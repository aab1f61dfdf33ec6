#pragma once

// The definition of `compile`. See core/linkage.hpp.

#include <memory>
#include <utility>

#include "tsched/compile.hpp"
#include "tsched/io/safetensors.hpp"
#include "tsched/program/compiled.hpp"
#include "tsched/program/open_queue.hpp"
#include "tsched/program/pipeline.hpp"

#if TSCHED_HAS_CUDA
#include "tsched/cuda/backend.hpp"
#endif

namespace tsched::detail {

/// The options with nothing left to a default.
[[nodiscard]] inline Options settled(Options options) {
  const auto [name, preset] = Presets::shared().resolve(options.preset);
  options.preset = name;
  options.streams = options.streams.value_or(preset.streams);
  options.capture = options.capture.value_or(preset.capture);
  options.scheme = options.scheme.value_or(preset.scheme);
  options.passes.insert(options.passes.begin(), preset.passes.begin(), preset.passes.end());
  if (*options.streams < 1) fail("a program needs at least one stream, not ", *options.streams);
  check_contracts(options.passes);
  if (!options.state) options.state = State(options.device);
  if (options.device != Device::automatic && options.device != options.state->device()) {
    fail("the shared state is on another device than the one asked for");
  }
  return options;
}

/// The program keeps a copy of the graph, from which it plans for other sizes.
template <Backend B>
[[nodiscard]] std::shared_ptr<Runtime> build_on(const B& backend, const Graph& user, const Options& options,
                                                bool split) {
  const auto graph = std::make_shared<const Graph>(settled_copy(user));
  const auto planner = [=](const std::vector<Size>& sizes, std::int64_t held) {
    const auto attempt = [&](bool scarce) {
      return Pipeline(AnyBackend(std::make_shared<B>(backend)), options, split, scarce).run(*graph, sizes, held);
    };
    try {
      return attempt(false);
    } catch (const BudgetError& first) {
      if (std::ranges::none_of(data_of(*graph).nodes,
                               [](const Node& node) { return node.op.template as<Control>() != nullptr; }))
        throw;
      try {
        return attempt(true);
      } catch (const BudgetError& second) {
        throw second.least() < first.least() ? second : first;
      }
    }
  };
  return std::make_shared<Compiled>(*graph, options, planner);
}

// NOLINTNEXTLINE(misc-definitions-in-headers): see linkage.hpp
TSCHED_API std::shared_ptr<Runtime> build(const Graph& graph, const Options& given, bool split) {
  const auto is_outside = [](const Node& node) { return node.op.as<OutsideLoss>() != nullptr; };
  if (split && std::ranges::none_of(data_of(graph).nodes, is_outside))
    fail("compile_split needs a graph with an outside_loss");
  const Options options = settled(given);
#if TSCHED_HAS_CUDA
  if (options.state->device() == Device::cuda) {
    const auto queue = std::static_pointer_cast<cuda::CudaQueue>(store_of(*options.state).queue);
    const cuda::OnDevice current(queue->device());
    return build_on(
        cuda::CudaBackend(queue, {options.deterministic, options.effort, options.library_fusions}, *options.capture),
        graph, options, split);
  }
#endif
  return build_on(host::HostBackend{}, graph, options, split);
}

}  // namespace tsched::detail
