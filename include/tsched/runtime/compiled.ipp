#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tsched/runtime/call_bindings.hpp"
#include "tsched/runtime/callers.hpp"
#include "tsched/runtime/compiled.hpp"
#include "tsched/runtime/count_runs.hpp"
#include "tsched/runtime/exchange.hpp"
#include "tsched/runtime/membership.hpp"
#include "tsched/runtime/profile.hpp"
#include "tsched/runtime/state_watch.hpp"
#include "tsched/runtime/visit.hpp"

namespace tsched::detail {

/// Checks a call, picks its plan, and knows which run each output is from.
class Compiled final : public Runtime {
 public:
  Compiled(const Graph& graph, const Options& options, std::unique_ptr<Planner> planner)
      : cache_(graph, options, std::move(planner)), exchange_(cache_, options.strict) {
    cache_.select(options.sizes);
    // Capturing now finds its errors now, and keeps that work out of the first call.
    Variant& variant = cache_.current();
    for (const Half half : {Half::forward, Half::backward}) {
      if (half == Half::backward && variant.planned.plan.in_backward.empty()) break;
      Captures::Addresses own;
      for (const PortUse& use : variant.uses)
        own.push_back(use.touched_in[half] ? cache_.ports()[use.port].own.memory.get() : nullptr);
      variant.captures[half].add(own, cache_.instantiate(half, own));
    }
    membership_.emplace(graph, store());
    if (is_split()) watch_.watch(graph, store());
  }

  [[nodiscard]] const State& state() const override { return cache_.state(); }
  [[nodiscard]] const std::vector<Size>& sizes() const override { return cache_.sizes(); }
  [[nodiscard]] const Report& report() const override { return cache_.report(); }
  [[nodiscard]] const algo::TaskGraph& tasks() const override { return cache_.current().planned.plan.tasks; }
  [[nodiscard]] const algo::Schedule& schedule() const override { return cache_.current().planned.plan.schedule; }

  std::uint64_t forward(const Request& request) override {
    const std::uint64_t runs = runs_;
    try {
      membership_->before_run();
      call(request, Half::forward, [&] {
        const RunKind kind = next_run_kind(cache_.planner(), store());
        const bool suits = cache_.is_ready() && kind == cache_.current().kind && request.sizes.empty() &&
                           bindings_.faults(Half::forward, nullptr).empty();
        suits ? run(Half::forward) : run_at_new_sizes(request, kind);
      });
    } catch (...) {
      if (runs_ == runs) membership_->cancel_run();
      throw;
    }
    return runs_;
  }

  void backward(std::uint64_t saved, const Request& request) override {
    if (saved != runs_) fail("backward has no matching forward: a later forward has overwritten what this one saved");
    if (!cache_.holds_saved() || !cache_.is_ready())
      fail("backward has no matching forward: what it saved has been used or freed");
    watch_.check_unchanged(cache_.current(), store());
    call(request, Half::backward, [&] {
      refuse(bindings_.faults(Half::backward, nullptr));
      run(Half::backward);
    });
  }

  void replan() override {
    with_memory_to("plan the graph", [&] { cache_.replan(); });
  }

  void profile() override {
    if (runs_ == 0) fail("there is no run to profile: run the program first");
    if (cache_.holds_saved()) fail("profiling would overwrite what forward has saved; call backward first");
    cache_.queue().wait();
    store().report_faults();
    cache_.follow_state();
    if (!cache_.is_ready()) cache_.select(std::vector(cache_.sizes()), cache_.current().kind);
    with_memory_to("profile the step", [&] { profile_steps(cache_); });
  }

  void reset() override { cache_.reset(); }

  [[nodiscard]] Resident result(const std::string& name, bool is_input, std::optional<std::uint64_t> run) override {
    const External::Kind kind = is_input ? External::Kind::input : External::Kind::output;
    const auto port =
        std::ranges::find_if(cache_.ports(), [&](const Port& each) { return each.kind == kind && each.name == name; });
    if (port == cache_.ports().end())
      fail("the tensor belongs to another graph, or was added after this program was compiled");
    if (!run && callers_.is_overtaken() && store().is_contended)
      fail(port->title(), " has been overwritten by another thread's call; give each thread a program of its own");
    if (run && *run != runs_)
      fail(port->title(), " has been overwritten by a later run; read it before that, or `keep` it");
    if (port->value == nullptr || (!port->is_input() && (port->run == 0 || (run && port->run != *run)))) {
      fail(port->title(), " has no value until the program has run", is_split() ? " the half that computes it" : "");
    }
    return {port->value, {port->declared.dtype, port->shape}};
  }

 private:
  [[nodiscard]] StateStore& store() const { return store_of(state()); }
  [[nodiscard]] bool is_split() const { return !cache_.current().planned.plan.in_backward.empty(); }

  /// Device memory is filled and read on the default stream, unless the caller names another.
  [[nodiscard]] std::optional<CudaStream> stream_for(const Request& request) const {
    if (request.stream || store().device == Device::host) return request.stream;
    const bool binds_device_memory = std::ranges::any_of(bindings_.by_port(), [](const Binding* given) {
      return given != nullptr && given->kind != Binding::Kind::host;
    });
    return binds_device_memory ? std::optional(CudaStream{}) : std::nullopt;
  }

  /// A fault of an earlier run is thrown in place of this call. With several ranks it is thrown after the call, since
  /// the other ranks would wait for this one's collectives.
  template <std::invocable Action>
  void call(const Request& request, Half half, const Action& action) {
    bindings_.match(request.bindings, half);
    const Visit visit(cache_.queue(), stream_for(request));
    cache_.follow_state();
    const bool has_fault = store().has_fault() && !cache_.queue().is_recording();
    if (has_fault && !store().sharding.ranks) store().report_faults();
    action();
    if (has_fault) store().report_faults();
  }

  void run_at_new_sizes(const Request& request, RunKind kind) {
    const std::vector<Size> sizes = bindings_.sizes_of(request);
    refuse(bindings_.faults(Half::forward, &sizes));
    const Variant& before = cache_.current();
    const std::size_t plans = cache_.plans();
    const std::uint64_t runs = runs_;
    try {
      with_memory_to("plan the graph", [&] { cache_.select(sizes, kind, bindings_.by_port()); });
      bindings_.grow();
      refuse(bindings_.faults(Half::forward, nullptr));
      run(Half::forward);
    } catch (...) {
      if (runs_ == runs) cache_.go_back(before, plans);
      throw;
    }
  }

  static void refuse(const std::vector<std::string>& faults) {
    if (!faults.empty()) fail(join(faults, "; "));
  }

  void answer_roll_call() {
    RollCall* roll_call = store().roll_call.get();
    if (roll_call == nullptr || cache_.queue().is_recording()) return;
    if (cache_.current().planned.report.channel_microseconds.contains("collectives")) {
      roll_call->before_run(sizes());
    } else if (cache_.planner().plans_between_updates()) {
      roll_call->defer(sizes());
    }
  }

  void run(Half half) {
    Variant& variant = cache_.current();
    if (cache_.queue().is_recording()) check_recordable(variant.planned.plan, half);
    try {
      exchange_.run(half, bindings_.by_port(), [&] {
        cache_.refresh_copies();
        variant.copies.as_of.reset();
        store().is_replayed |= cache_.queue().is_recording() && !variant.assigned[half].empty();
        if (half == Half::forward) answer_roll_call();
        runs_ += half == Half::forward ? 1 : 0;
        callers_.note_call();
        cache_.set_holds_saved(false);
        cache_.trim();
        for (const PortUse& use : variant.uses) {
          if (use.half == half) cache_.ports()[use.port].run = 0;
        }
        watch_.note_run(variant, half, store());
      });
    } catch (...) {
      store().counted.clear();  // The run may or may not have counted.
      throw;
    }
    variant.copies.as_of = store().clock;
    for (const PortUse& use : variant.uses) {
      if (use.half == half) cache_.ports()[use.port].run = runs_;
    }

    if (half == Half::forward && is_split()) return cache_.set_holds_saved(true);
    count_run(cache_.planner(), store());
  }

  PlanCache cache_;
  Exchange exchange_;
  std::uint64_t runs_ = 0;
  std::optional<Membership> membership_;
  Callers callers_;
  CallBindings bindings_{cache_};
  StateWatch watch_;
};

TSCHED_API std::shared_ptr<Runtime> make_runtime(const Graph& graph, const Options& options,
                                                 std::unique_ptr<Planner> planner) {
  return std::make_shared<Compiled>(graph, options, std::move(planner));
}

}  // namespace tsched::detail
