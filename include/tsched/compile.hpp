#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/algo/schedule.hpp"
#include "tsched/algo/verify.hpp"
#include "tsched/options.hpp"
#include "tsched/passes/bind_sizes.hpp"
#include "tsched/passes/decompose.hpp"
#include "tsched/passes/lower.hpp"
#include "tsched/passes/no_reuse.hpp"
#include "tsched/passes/summarize.hpp"
#include "tsched/program.hpp"

#if TSCHED_HAS_CUDA
#include "tsched/cuda/backend.hpp"
#endif

namespace tsched {
namespace detail {

/// The passes from a user's graph to one that is ready to fuse.
template <Backend B>
[[nodiscard]] Graph prepare(B& backend, const Graph& user, const Options& options, Report& report) {
  const Rules table = decomposition_table(options.scheme, options.decompositions);
  Graph graph = bind_sizes(user, options.sizes);
  graph = remove_dead_nodes(graph);
  graph = rewrite(std::move(graph), options.rewrites, report.rules);
  graph = differentiate(graph);
  graph = decompose(
      std::move(graph), table, [&](const Op& op, const Call& call) { return backend.keeps(op, call); }, report.rules);
  graph = place_operands(graph);
  graph = simplify(graph);
  graph = partition(graph);
  report.saved = describe_saved(graph);
  return place_results(backend.specialize(std::move(graph)));
}

[[nodiscard]] inline std::int64_t io_bytes(const Plan& plan) {
  std::int64_t bytes = 0;
  for (const External& external : plan.externals) {
    if (external.kind != External::Kind::state)
      bytes = checked_add(bytes, round_up(external.type.bytes(), buffer_alignment));
  }
  return bytes;
}

/// `fixed` is the part of the budget that lies outside the arena.
inline void schedule(Plan& plan, const Options& options, std::optional<std::int64_t> budget, std::int64_t fixed) {
  algo::ScheduleOptions planning{.streams = options.streams, .alignment = buffer_alignment, .effort = options.effort};
  planning.other_bytes = std::max(fixed, 16_MiB);

  if (budget) planning.budget = std::max<std::int64_t>(*budget - fixed, 0);
  std::int64_t least = 0;
  try {
    plan.schedule =
        options.reuse_memory ? algo::schedule(plan.tasks, planning) : schedule_without_reuse(plan.tasks, planning);
    least = fixed + plan.schedule.arena_bytes;
  } catch (const BudgetError& error) {
    least = fixed + error.least();
  }
  if (budget && least > *budget) {
    throw BudgetError(cat("the program does not fit in ", *budget, " bytes; the least found is ", least, ", of which ",
                          fixed, " are state, inputs and outputs"),
                      least);
  }
  algo::verify(plan.tasks, plan.schedule, planning);
}

/// Gives every buffer its address: inputs and outputs first, then the arena.
[[nodiscard]] inline std::vector<Arguments> allocate(Compiled& compiled) {
  const Plan& plan = compiled.plan;
  compiled.memory = compiled.queue().allocate(compiled.report.arena_bytes + compiled.report.io_bytes);
  std::byte* next = compiled.memory.get();
  std::vector<std::byte*> addresses(plan.tasks.buffers.size());
  for (const External& external : plan.externals) {
    if (external.kind == External::Kind::state) {
      addresses[external.buffer] = store_of(compiled.state).at(external.key).address;
      continue;
    }
    (external.kind == External::Kind::input ? compiled.inputs : compiled.outputs)[external.key] = {external.type, next};
    addresses[external.buffer] = std::exchange(next, next + round_up(external.type.bytes(), buffer_alignment));
  }
  return bind_arguments(plan, next, addresses);
}

template <Backend B>
[[nodiscard]] Program compile_for(B backend, const Graph& user, const Options& options, const State& state) {
  if (options.streams < 1) fail("a program needs at least one stream, not ", options.streams);
  auto compiled = std::make_unique<Compiled>(Compiled{state});
  StateStore& store = store_of(state);
  Plan& plan = compiled->plan;
  Report& report = compiled->report;
  const Graph graph = prepare(backend, user, options, report);
  const Fusion fusion = fuse(graph, options.fuse);
  report.state_bytes = store.bytes + store.missing_bytes(data_of(graph));

  std::vector<KernelChoice> choices;
  const auto make_plan = [&](std::optional<std::int64_t> budget) {
    plan = lower(graph, fusion, budget.has_value());
    choices = backend.choose(plan.kernels);
    for (std::size_t i = 0; i < choices.size(); ++i) {
      algo::Task& task = plan.tasks.tasks[i];
      task.cost = choices[i].microseconds;
      task.share = choices[i].share;
      task.workspace = choices[i].workspace;
    }
    report.io_bytes = io_bytes(plan);
    schedule(plan, options, budget, report.state_bytes + report.io_bytes);
  };
  make_plan(options.memory_budget);
  const std::int64_t room = store.bytes + store.queue->available_bytes();
  if (report.state_bytes + report.io_bytes + plan.schedule.arena_bytes > room) make_plan(room);

  report.device = store.queue->name();
  describe_schedule(plan, choices, report);
  store.declare(data_of(graph), options.seed);
  compiled->executable = backend.instantiate(plan, allocate(*compiled));
  return Program(std::move(compiled));
}

}  // namespace detail

/// Plans a graph and makes it ready to run. State that exists already is left as it is.
[[nodiscard]] inline Program compile(const Graph& graph, const Options& options = {}) {
  const State state = options.state ? *options.state : State(options.device);
  if (options.device != Device::automatic && options.device != state.device()) {
    detail::fail("the shared state is on another device than the one asked for");
  }
#if TSCHED_HAS_CUDA
  if (state.device() == Device::cuda) {
    const auto queue = std::static_pointer_cast<detail::cuda::CudaQueue>(detail::store_of(state).queue);
    const detail::cuda::OnDevice current(queue->device());
    return detail::compile_for(detail::cuda::CudaBackend(queue, {options.deterministic, options.effort}), graph,
                               options, state);
  }
#endif
  return detail::compile_for(detail::host::HostBackend{}, graph, options, state);
}

}  // namespace tsched
