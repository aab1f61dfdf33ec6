#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <list>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "tsched/runtime/compiled.hpp"
#include "tsched/runtime/frame_layout.hpp"
#include "tsched/runtime/function.hpp"
#include "tsched/runtime/variant.hpp"
#include "tsched/runtime/visit.hpp"

namespace tsched {
namespace detail {

/// A CUDA graph has its addresses built in, and capturing takes many times as long as launching. So new addresses are
/// launched step by step, and captured if they come again.
class CompiledFunction {
 public:
  CompiledFunction(const Graph& graph, State state, Planned planned)
      : state_(std::move(state)),
        planned_(std::move(planned)),
        layout_(graph, planned_, store()),
        timers_{RunTimer(queue()), RunTimer(queue())} {
    planned_.report.plans = 1;
    planned_.report.arena_bytes = layout_.arena().peak_bytes();
    for (const External& external : planned_.plan.externals) {
      if (external.kind == External::Kind::state) store().initialize(external.key);
    }
    // The first call may be in a capture, where the backend could not make its streams and handles.
    for (const Half half : {Half::forward, Half::backward})
      static_cast<void>(instantiate_once(FrameLayout::Addresses(layout_.ports().size() + 2), half));
    queue().trim();
  }

  CompiledFunction(const CompiledFunction&) = delete;
  CompiledFunction& operator=(const CompiledFunction&) = delete;

  ~CompiledFunction() {
    try {
      const auto turn = store().take_turn();
      queue().beside_capture([&] { queue().wait(); });
      store().faults.throw_raised();
    } catch (const FaultError& fault) {  // No later call is left to throw it.
      std::fprintf(stderr, "tsched: %s\n", fault.what());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device is lost, so nothing is running
    }
  }

  [[nodiscard]] const FrameLayout& layout() const { return layout_; }

  void run(const Function::Frame& frame, Half half) {
    if (half == Half::backward && !is_split()) fail("the function has no backward: its graph has no outside_loss");
    FrameLayout::Addresses addresses = layout_.addresses(frame, half);
    const auto turn = store().take_turn();
    const bool on_host = store().device == Device::host;
    const Visit visit(queue(), on_host ? std::nullopt : std::optional(frame.stream));
    if (queue().is_recording()) return record(addresses, half);
    if (store().has_fault()) store().report_faults();
    launch(std::move(addresses), half);
    for (std::size_t i = 0; i < planned_.fallback_halves.size(); ++i)
      planned_.report.fallbacks[i].count += planned_.fallback_halves[i] == half ? 1 : 0;
    if (on_host) store().report_faults();
  }

  void wait() const {
    const auto turn = store().take_turn();
    queue().wait();
    store().report_faults();
  }

  [[nodiscard]] Report report() const {
    const auto turn = store().take_turn();
    Report copy = planned_.report;
    copy.measured_microseconds = measured_microseconds(timers_, planned_.plan);
    return copy;
  }

 private:
  struct Seen {
    FrameLayout::Addresses addresses;
    /// Null until they come again.
    std::unique_ptr<Executable> captured{};
  };

  [[nodiscard]] StateStore& store() const { return store_of(state_); }
  [[nodiscard]] Queue& queue() const { return *store().queue; }
  [[nodiscard]] bool is_split() const { return !planned_.plan.in_backward.empty(); }

  /// A small function may serve every layer of a model, so it is the steps of all captures that are bounded.
  [[nodiscard]] std::size_t most_seen() const {
    constexpr std::size_t most_steps = 16384;
    return std::clamp<std::size_t>(most_steps / (planned_.plan.schedule.steps.size() + 1), 8, 128);
  }

  [[nodiscard]] std::unique_ptr<Executable> instantiate_once(const FrameLayout::Addresses& addresses, Half half) const {
    return planned_.backend->instantiate_once(planned_.plan, layout_.arguments(addresses, half), half);
  }

  [[nodiscard]] std::unique_ptr<Executable> capture(const FrameLayout::Addresses& addresses, Half half) {
    ++planned_.report.captures;
    return planned_.backend->instantiate(planned_.plan, layout_.arguments(addresses, half), half);
  }

  void launch(FrameLayout::Addresses addresses, Half half) {
    std::list<Seen>& seen = seen_[half];
    if (const auto found = std::ranges::find(seen, addresses, &Seen::addresses); found != seen.end()) {
      seen.splice(seen.begin(), seen, found);
      if (!found->captured) found->captured = capture(addresses, half);
      return timers_[half].run(*found->captured);
    }
    layout_.check(addresses, half, queue());
    instantiate_once(addresses, half)->run();
    seen.push_front({std::move(addresses)});
    if (seen.size() > most_seen()) seen.pop_back();
  }

  /// The caller's graph keeps alive all that it points to, but for the frame.
  void record(const FrameLayout::Addresses& addresses, Half half) {
    check_recordable(planned_.plan, half);
    layout_.check(addresses, half, queue());
    const std::shared_ptr<Executable> recording = capture(addresses, half);
    const std::tuple all{state_, planned_.backend, recording};
    queue().share_with_capture(std::make_shared<decltype(all)>(all));
    recording->run();
  }

  State state_;
  Planned planned_;
  FrameLayout layout_;
  PerHalf<RunTimer> timers_;
  /// The most recently used are first.
  PerHalf<std::list<Seen>> seen_{};
};

inline void check_stateless(const Graph& graph, const Options& options) {
  if (options.sharding.ranks || options.offload.any()) fail("a function cannot shard or offload");
  for (const Node& node : data_of(graph).nodes) {
    const auto* read = node.op.as<ReadState>();
    if (read == nullptr || read->role == Role::constant || read->role == Role::fault) continue;
    if (read->key == seed_key) fail("the random op at ", node.origin.site, " needs a seed_input in a function");
    fail("a function has no state, so '", read->key, "' at ", node.origin.site, " must be an input");
  }
}

TSCHED_API Function make_function(const Graph& graph, const Options& options, Planner& planner) {
  check_stateless(graph, options);
  store_of(*options.state).queue->collect();
  // The device's free memory says nothing of what the caller's allocator has, so only a budget bounds the plan.
  constexpr std::int64_t plenty = INT64_MAX / 2;
  return Internal::make<Function>(std::make_shared<CompiledFunction>(
      graph, *options.state, planner.plan(options.sizes, RunKind::updating, plenty)));
}

}  // namespace detail

TSCHED_API const std::vector<Function::Port>& Function::ports() const { return self().layout().ports(); }

TSCHED_API Function::Bytes Function::bytes() const {
  const detail::SplitArena& arena = self().layout().arena();
  return {arena.saved.bytes(), arena.forward.bytes(), arena.backward.bytes()};
}

TSCHED_API std::int64_t Function::alignment() const { return self().layout().alignment(); }

TSCHED_API void Function::forward(const Frame& frame) { self().run(frame, detail::Half::forward); }

TSCHED_API void Function::backward(const Frame& frame) { self().run(frame, detail::Half::backward); }

TSCHED_API void Function::wait() const { self().wait(); }

TSCHED_API Report Function::report() const { return self().report(); }

TSCHED_API detail::CompiledFunction& Function::self() const {
  if (!compiled_) detail::fail("the function has been moved from");
  return *compiled_;
}

}  // namespace tsched
