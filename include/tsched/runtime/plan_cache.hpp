#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tsched/io/environment.hpp"
#include "tsched/runtime/adopted.hpp"
#include "tsched/runtime/options.hpp"
#include "tsched/runtime/variant.hpp"

namespace tsched::detail {

/// A program's plans, one for each size, and the memory that they share: one arena, and one place for each port.
class PlanCache {
 public:
  PlanCache(const Graph& graph, const Options& options, std::unique_ptr<Planner> planner)
      : state_(*options.state),
        planner_(std::move(planner)),
        budget_(options.memory_budget),
        strict_(options.strict),
        most_(options.cached_plans * (planner_->plans_between_updates() ? 2 : 1)),
        sizes_(options.sizes),
        shares_arena_(options.share_arena),
        arena_(shares_arena_ ? store_of(state_).arena.lock() : nullptr) {
    if (!arena_) arena_ = std::make_shared<Holding>();
    if (shares_arena_) store_of(state_).arena = arena_;
    if (options.cached_plans < 1) fail("a program needs at least one cached plan, not ", options.cached_plans);
    const GraphData& data = data_of(graph);
    for (const Node& node : data.nodes) {
      if (const auto* read = node.op.as<ReadInput>()) {
        ports_.push_back({read->key, External::Kind::input, data.type(node.results[0]), node.origin.site, read->late});
      } else if (const auto* write = node.op.as<WriteOutput>()) {
        ports_.push_back({write->key, External::Kind::output, data.type(node.inputs[0]), node.origin.site});
      }
    }
  }

  PlanCache(const PlanCache&) = delete;
  PlanCache& operator=(const PlanCache&) = delete;

  ~PlanCache() {
    try {
      const auto turn = store_of(state_).take_turn();
      queue().wait();
      queue().collect();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device is lost, so nothing is running
    }
  }

  [[nodiscard]] const State& state() const { return state_; }
  [[nodiscard]] Queue& queue() const { return *store_of(state_).queue; }
  [[nodiscard]] std::vector<Port>& ports() { return ports_; }
  /// Those of the last call.
  [[nodiscard]] const std::vector<Size>& sizes() const { return sizes_; }
  [[nodiscard]] Variant& current() const { return *variants_.front(); }
  [[nodiscard]] const Planner& planner() const { return *planner_; }
  [[nodiscard]] bool is_ready() const { return ready_; }

  /// Whether the arena holds what a forward has saved for its backward.
  [[nodiscard]] bool holds_saved() const { return holds_saved_; }
  void set_holds_saved(bool holds) { holds_saved_ = holds; }

  /// Makes the plan for these sizes the current one, and gives it its memory, without freeing any that `given` points
  /// into. Follow it with `trim` if the call runs, and with `go_back` if the call is refused.
  void select(const std::vector<Size>& sizes, RunKind kind = RunKind::updating,
              std::span<const Binding* const> given = {}) {
    const auto has_sizes = [&](const std::unique_ptr<Variant>& variant) {
      return variant->kind == kind &&
             std::ranges::equal(variant->planned.report.sizes, sizes, {}, &Size::value, &Size::value);
    };
    if (const auto found = std::ranges::find_if(variants_, has_sizes); found != variants_.end()) {
      variants_.splice(variants_.begin(), variants_, found);
    } else {
      if (queue().is_recording()) fail("a capture cannot plan for new sizes; run the program once at them before it");
      if (variants_.size() == most_) check_not_recorded();
      variants_.push_front(make_variant(sizes, kind));
    }
    ready_ = false;
    make_room(given);
    sizes_ = sizes;
    ready_ = true;
  }

  void trim() {
    if (variants_.size() <= most_) return;
    queue().wait();
    variants_.pop_back();
  }

  /// Undoes `select` for a refused call. `before` was the current plan, and the cache held `plans` of them.
  void go_back(const Variant& before, std::size_t plans) {
    if (variants_.size() > plans) {
      queue().wait();
      variants_.pop_front();
    }
    try {
      select(std::vector(before.planned.report.sizes), before.kind);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next call tries again, and this one has its error
    }
  }

  [[nodiscard]] std::size_t plans() const { return variants_.size(); }

  /// Drops the captures if adopted memory or the shared arena has moved since they were made.
  void follow_state() {
    if (moves_ == store_of(state_).moves) return;
    ready_ = ready_ && !shares_arena_;
    if (queue().is_recording()) return;
    queue().wait();
    drop_captures();
    moves_ = store_of(state_).moves;
  }

  /// Where each buffer outside a plan's arena lies. `addresses` has one for each of the current plan's uses, or is
  /// empty for a refresh.
  [[nodiscard]] std::vector<std::byte*> externals(const Plan& plan, const Captures::Addresses& addresses) const {
    std::vector<std::byte*> found(plan.tasks.buffers.size());
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      for (const std::size_t buffer : current().uses[i].buffers) found[buffer] = addresses[i];
    }
    const auto copies = std::ranges::find(ports_, External::Kind::copy, &Port::kind);
    for (const External& external : plan.externals) {
      if (external.kind == External::Kind::state)
        found[external.buffer] = store_of(state_).at(external.key).address + external.offset;
      if (external.kind == External::Kind::copy) found[external.buffer] = copies->own.memory.get() + external.offset;
    }
    return found;
  }

  [[nodiscard]] std::vector<Arguments> bind(const Plan& plan, const std::vector<std::byte*>& outside) const {
    return bind_arguments(plan, arena_->memory.get(), outside);
  }

  /// Makes the current plan's copies of its weights again, if they may be stale. A recording always does.
  void refresh_copies() {
    const std::optional<Refresh>& refresh = current().planned.refresh;
    FreshCopies& copies = current().copies;
    const bool records = queue().is_recording();
    if (!refresh || (!records && copies.holds(*refresh, store_of(state_)))) return;
    const auto made = [&]() -> std::shared_ptr<Executable> {
      return refresh->backend->instantiate(refresh->plan, bind(refresh->plan, externals(refresh->plan, {})),
                                           Half::forward);
    };
    if (records) {
      const std::shared_ptr<Executable> recording = made();
      share_with_capture(recording, refresh->backend);
      return recording->run();
    }
    if (!copies.refresh) copies.refresh = made();
    copies.refresh->run();
  }

  /// `addresses` has one for each of the current plan's uses.
  [[nodiscard]] std::unique_ptr<Executable> instantiate(Half half, const Captures::Addresses& addresses) {
    const Variant& variant = current();
    const Plan& plan = variant.planned.plan;
    check_adopted_apart(plan, store_of(state_));
    recorded_ = recorded_ || queue().is_recording();
    ++captures_;
    auto executable = variant.planned.backend->instantiate(plan, bind(plan, externals(plan, addresses)), half);
    for (const std::string& obstacle : executable->obstacles) note_uncaptured(half, obstacle);
    return executable;
  }

  /// Keeps all that a recording points to for as long as the caller's graph lives.
  void share_with_capture(const std::shared_ptr<Executable>& recording, const std::shared_ptr<Backend>& backend) const {
    std::vector<Memory> memory{arena_->memory};
    for (const Port& port : ports_) memory.push_back(port.own.memory);
    const std::tuple all{state_, store_of(state_).adopted, backend, recording, std::move(memory)};
    queue().share_with_capture(std::make_shared<decltype(all)>(all));
  }

  /// Frees every graph, the arena, and the plans for other sizes. Inputs and outputs keep their values.
  void reset() {
    queue().wait();
    variants_.erase(std::next(variants_.begin()), variants_.end());
    drop_captures();
    *arena_ = {};
    note_arena_moves();
    ready_ = recorded_ = holds_saved_ = false;
  }

  void replan() {
    check_not_recorded();
    reset();
    planner_->measure_links();
    variants_.front() = make_variant(sizes_, RunKind::updating);
    select(std::vector(sizes_));
  }

  /// The current plan's, with the memory that all plans hold.
  [[nodiscard]] const Report& report() const {
    Report& report = current().planned.report;
    report.arena_bytes = arena_->capacity;
    report.io_bytes = held_bytes() - arena_->capacity;
    report.plans = static_cast<int>(variants_.size());
    report.captures = captures_;
    report.measured_microseconds = measured_microseconds(current().timers, current().planned.plan);
    return report;
  }

 private:
  [[nodiscard]] std::unique_ptr<Variant> make_variant(const std::vector<Size>& sizes, RunKind kind) {
    queue().collect();
    return std::make_unique<Variant>(planner_->plan(sizes, kind, held_bytes()), kind, ports_, store_of(state_));
  }

  void note_uncaptured(Half half, const std::string& obstacle) const {
    if (strict_) fail("the step needs a fallback, which `strict` forbids: ", obstacle);
    Planned& planned = current().planned;
    std::vector<Report::Fallback>& known = planned.report.fallbacks;
    if (std::ranges::count(known, obstacle, &Report::Fallback::reason) > 0) return;
    log_line("fallbacks", obstacle);
    known.insert(known.begin() + std::ssize(planned.fallback_halves), {"a whole part of the step", obstacle});
    planned.fallback_halves.push_back(half);
    --planned.report.captured_parts;
  }

  /// On the device.
  [[nodiscard]] std::int64_t held_bytes() const {
    std::int64_t bytes = arena_->capacity;
    for (const Port& port : ports_) bytes += port.is_on_host() ? 0 : port.own.capacity;
    return bytes;
  }

  void check_not_recorded() const {
    if (recorded_)
      fail("a new plan would free what a graph of the caller's points to; call reset() once that graph is gone");
  }

  void drop_captures() {
    for (const std::unique_ptr<Variant>& variant : variants_) {
      for (const Half half : {Half::forward, Half::backward}) variant->captures[half].clear();
      variant->copies = {};
    }
  }

  /// This program has dropped its captures. The others on the arena do so at their next call.
  void note_arena_moves() {
    if (shares_arena_) moves_ = ++store_of(state_).moves;
  }

  /// Memory only grows, unless the largest of each part together would not fit the budget or the device.
  void make_room(std::span<const Binding* const> given) {
    const Variant& variant = current();
    std::vector<std::int64_t> wanted(ports_.size());
    for (const PortUse& use : variant.uses) wanted[use.port] = use.capacity;
    const std::int64_t arena = variant.planned.plan.schedule.arena_bytes;
    std::int64_t grown = std::max(arena, arena_->capacity);
    bool fits = arena <= arena_->capacity;
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      grown += ports_[i].is_on_host() ? 0 : std::max(wanted[i], ports_[i].own.capacity);
      fits = fits && wanted[i] <= ports_[i].own.capacity;
    }
    if (fits) return;
    if (queue().is_recording()) fail("a capture cannot allocate; run the program once at these sizes before it");
    check_not_recorded();

    const bool exact = (budget_ && variant.planned.report.state_bytes + grown > *budget_) ||
                       grown - held_bytes() > queue().available_bytes();
    const auto moves = [&](std::int64_t capacity, std::int64_t needed) {
      return capacity < needed || (capacity > needed && exact);
    };
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      const std::byte* start = ports_[i].own.memory.get();
      const auto is_inside = [&](const Binding* each) {
        return each != nullptr && std::less_equal{}(start, each->bytes.data()) &&
               std::less{}(each->bytes.data(), start + ports_[i].own.capacity);
      };
      if (moves(ports_[i].own.capacity, wanted[i]) && std::ranges::any_of(given, is_inside)) {
        fail("a binding points into ", ports_[i].title(), ", which the new sizes move; copy the data first");
      }
    }

    std::vector<Resizing> changes;
    std::vector<Port*> moved;
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      Port& port = ports_[i];
      if (!moves(port.own.capacity, wanted[i])) continue;
      const bool has_value = port.value != nullptr && port.value == port.own.memory.get();
      if (has_value) moved.push_back(&port);
      port.own.live = !port.is_callers() ? (holds_saved_ ? port.own.capacity : 0)
                      : has_value        ? TensorType{port.declared.dtype, port.shape}.bytes()
                                         : 0;
      changes.push_back({&port.own, wanted[i], port.is_on_host(), port.is_callers() ? port.title() : "a kept tensor"});
    }
    arena_->live = holds_saved_ ? arena_->capacity : 0;
    if (moves(arena_->capacity, arena))
      changes.push_back({.holding = arena_.get(), .capacity = arena, .purpose = "the arena"});

    queue().wait();
    drop_captures();
    if (moves(arena_->capacity, arena)) note_arena_moves();
    const auto live_bytes = [&] {
      return std::accumulate(changes.begin(), changes.end(), std::int64_t{0},
                             [](std::int64_t bytes, const Resizing& each) { return bytes + each.holding->live; });
    };
    const std::int64_t live_before = live_bytes();
    std::string refusal;
    try {
      resize_together(queue(), changes);
    } catch (const Error& error) {
      refusal = error.what();
    }
    for (Port* port : moved) port->value = port->own.live > 0 ? port->own.memory.get() : nullptr;
    holds_saved_ = holds_saved_ && live_bytes() == live_before;
    if (!refusal.empty())
      fail("the program cannot get its memory: ", refusal, "; ", variant.planned.plan.describe_largest_step());
  }

  State state_;
  std::unique_ptr<Planner> planner_;
  std::optional<std::int64_t> budget_;
  bool strict_;
  std::size_t most_;
  std::vector<Size> sizes_;
  std::uint64_t moves_ = store_of(state_).moves;
  std::vector<Port> ports_;
  bool shares_arena_;
  std::shared_ptr<Holding> arena_;
  /// The most recently used is first.
  std::list<std::unique_ptr<Variant>> variants_;
  std::int64_t captures_ = 0;
  /// The current plan has its memory.
  bool ready_ = false;
  /// A graph of the caller's points into the memory.
  bool recorded_ = false;
  bool holds_saved_ = false;
};

}  // namespace tsched::detail
