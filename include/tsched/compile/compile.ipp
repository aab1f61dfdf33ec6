#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "tsched/compile/compile.hpp"
#include "tsched/compile/search.hpp"
#include "tsched/compile/simulated.hpp"
#include "tsched/host/factory.hpp"
#include "tsched/io/safetensors.hpp"
#include "tsched/runtime/adopted.hpp"
#include "tsched/runtime/compiled.hpp"
#include "tsched/runtime/held_weights.hpp"
#include "tsched/state/store.hpp"

#if TSCHED_HAS_CUDA
#include "tsched/cuda/context.hpp"
#include "tsched/cuda/factory.hpp"
#endif

namespace tsched::detail {

/// The options with nothing left to a default.
[[nodiscard]] inline Options with_defaults(Options options) {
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
  StateStore& store = store_of(*options.state);
  if (!options.sharding.ranks) options.sharding = store.entries.empty() ? options.sharding : store.sharding;
  if (!options.offload.any()) options.offload = store.offload;
  Sharding& sharding = options.sharding;
  if (sharding.stage < 0 || sharding.stage > 3) fail("the stages of sharding are 0 to 3, not ", sharding.stage);
  if (sharding.bucket_bytes < 1 ||
      !(sharding.link.bytes_per_microsecond > 0 && options.offload.link.bytes_per_microsecond > 0)) {
    fail("a bucket's size and a link's rate must be positive");
  }
  if (sharding.ranks && sharding.ranks->size() == 1) sharding.ranks.reset();
  if (!store.entries.empty() && sharding.ranks != store.sharding.ranks) fail("the shared state belongs to other ranks");
  if (sharding.ranks && !sharding.ranks->allows_threads()) options.streams = 1;
  store.watch(sharding.ranks);
  return options;
}

[[nodiscard]] inline std::shared_ptr<Runtime> build_on(const BackendFactory& backends, const Graph& graph,
                                                       const Options& options, CompileMode mode) {
  check_sharing(graph, options);
  return with_memory_to("plan the graph", [&] {
    const std::optional<Graph> held = with_held_weights(graph, options);
    const std::optional<Graph> laid = with_adopted_layouts(held ? *held : graph, store_of(*options.state));
    const Graph& source = laid ? *laid : held ? *held : graph;
    return make_runtime(source, options, std::make_unique<Search>(backends, source, options, mode));
  });
}

/// Calls the action with the backend of the options' device, and with those options completed.
template <std::invocable<BackendFactory, Options> Action>
[[nodiscard]] auto on_device(const Options& given, const Action& action) {
  const auto turn = given.state ? store_of(*given.state).take_turn() : std::unique_lock<std::recursive_mutex>();
  const Options options = with_defaults(given);
#if TSCHED_HAS_CUDA
  if (options.state->device() == Device::cuda) {
    const std::shared_ptr<Queue>& queue = store_of(*options.state).queue;
    const cuda::OnDevice current(cuda::device_of(*queue));
    const cuda::Tuning tuning{options.deterministic, options.effort, options.library_fusions};
    return action(cuda::backend_factory(queue, tuning, *options.capture), options);
  }
#endif
  return action(host::backend_factory(), options);
}

TSCHED_API std::shared_ptr<Runtime> build(const Graph& graph, const Options& given, bool split) {
  if (split && !has_op<OutsideLoss>(graph)) fail("compile_split needs a graph with an outside_loss");
  if (split && given.share_arena) fail("a split step keeps values in its arena until backward, and cannot share it");
  return on_device(given, [&](const BackendFactory& backends, const Options& options) {
    return build_on(backends, graph, options, {.split = split});
  });
}

}  // namespace tsched::detail

TSCHED_API tsched::Function tsched::compile_function(const Graph& graph, const Options& given) {
  return detail::on_device(given, [&](const detail::BackendFactory& backends, const Options& options) {
    return detail::with_memory_to("plan the graph", [&] {
      detail::Search planner(backends, graph, options,
                             {.split = detail::has_op<detail::OutsideLoss>(graph), .borrows = true});
      return detail::make_function(graph, options, planner);
    });
  });
}

TSCHED_API tsched::Report tsched::simulate(const Graph& graph, Options options, int ranks) {
  if (ranks < 1) detail::fail("cannot simulate ", ranks, " ranks");
  options.sharding.ranks = std::make_shared<detail::SimulatedRanks>(ranks);
  options.device = Device::host;
  options.state.reset();
  options = detail::with_defaults(options);
  Report report = detail::with_memory_to("plan the graph", [&] {
    const std::optional<Graph> changed = detail::with_held_weights(graph, options);
    const detail::Search search(detail::copies_of(detail::SimulatedGpu()), changed ? *changed : graph, options, {});
    return search.fastest(options.sizes, detail::RunKind::updating, INT64_MAX).report;
  });
  report.device = "simulated";
  return report;
}
