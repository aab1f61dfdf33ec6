#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/options.hpp"
#include "tsched/program/variant.hpp"

namespace tsched::detail {

/// A program's plans, one for each size, and the memory that they share: one arena, and one place for each port.
class PlanCache {
 public:
  PlanCache(const Graph& graph, const Options& options, std::unique_ptr<Planner> planner)
      : state_(*options.state),
        planner_(std::move(planner)),
        budget_(options.memory_budget),
        most_(options.cached_plans * (planner_->plans_between_updates() ? 2 : 1)),
        sizes_(options.sizes) {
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
      queue().wait();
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

  /// Makes the plan for these sizes the current one, with its memory. The call's bindings must outlast that.
  void select(const std::vector<Size>& sizes, bool updates = true, std::span<const Binding* const> given = {}) {
    const auto has_sizes = [&](const std::unique_ptr<Variant>& variant) {
      return variant->updates == updates &&
             std::ranges::equal(variant->planned.report.sizes, sizes, {}, &Size::value, &Size::value);
    };
    if (const auto found = std::ranges::find_if(variants_, has_sizes); found != variants_.end()) {
      variants_.splice(variants_.begin(), variants_, found);
    } else {
      if (queue().is_recording()) fail("a capture cannot plan for new sizes; run the program once at them before it");
      if (variants_.size() == most_) check_not_recorded();
      variants_.push_front(make_variant(sizes, updates));
      if (variants_.size() > most_) {
        queue().wait();
        variants_.pop_back();
      }
    }
    ready_ = false;
    make_room(given);
    sizes_ = sizes;
    ready_ = true;
  }

  /// `addresses` has one for each of the current plan's uses.
  [[nodiscard]] std::unique_ptr<Executable> instantiate(Half half, const Captures::Addresses& addresses) {
    const Variant& variant = current();
    const Plan& plan = variant.planned.plan;
    std::vector<std::byte*> externals(plan.tasks.buffers.size());
    for (const External& external : plan.externals) {
      if (external.kind == External::Kind::state)
        externals[external.buffer] = store_of(state_).at(external.key).address + external.offset;
    }
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      for (const std::size_t buffer : variant.uses[i].buffers) externals[buffer] = addresses[i];
    }
    recorded_ = recorded_ || queue().is_recording();
    ++captures_;
    return variant.planned.instantiate(plan, bind_arguments(plan, arena_.get(), externals), half);
  }

  /// Frees every graph, the arena, and the plans for other sizes. Inputs and outputs keep their values.
  void reset() {
    queue().wait();
    variants_.erase(std::next(variants_.begin()), variants_.end());
    drop_captures();
    arena_.reset();
    arena_bytes_ = 0;
    ready_ = recorded_ = false;
  }

  void replan() {
    check_not_recorded();
    reset();
    planner_->measure_links();
    variants_.front() = make_variant(sizes_, true);
    select(std::vector(sizes_));
  }

  /// The current plan's, with the memory that all plans hold.
  [[nodiscard]] const Report& report() const {
    Report& report = current().planned.report;
    report.arena_bytes = arena_bytes_;
    report.io_bytes = held_bytes() - arena_bytes_;
    report.plans = static_cast<int>(variants_.size());
    report.captures = captures_;
    report.measured_microseconds = current().measured_microseconds();
    return report;
  }

 private:
  [[nodiscard]] std::unique_ptr<Variant> make_variant(const std::vector<Size>& sizes, bool updates) {
    return std::make_unique<Variant>(planner_->plan(sizes, updates, held_bytes()), updates, ports_, queue());
  }

  /// On the device.
  [[nodiscard]] std::int64_t held_bytes() const {
    std::int64_t bytes = arena_bytes_;
    for (const Port& port : ports_) bytes += port.is_on_host() ? 0 : port.capacity;
    return bytes;
  }

  void check_not_recorded() const {
    if (recorded_)
      fail("a new plan would free what a graph of the caller's points to; call reset() once that graph is gone");
  }

  void drop_captures() {
    for (const std::unique_ptr<Variant>& variant : variants_) {
      for (Captures& captures : variant->captures) captures.clear();
    }
  }

  /// Memory only grows, unless the largest of each part together would not fit the budget or the device.
  void make_room(std::span<const Binding* const> given) {
    const Variant& variant = current();
    std::vector<std::int64_t> wanted(ports_.size());
    for (const PortUse& use : variant.uses) wanted[use.port] = use.capacity;
    const std::int64_t arena = variant.planned.plan.schedule.arena_bytes;
    std::int64_t grown = std::max(arena, arena_bytes_);
    bool fits = arena <= arena_bytes_;
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      grown += ports_[i].is_on_host() ? 0 : std::max(wanted[i], ports_[i].capacity);
      fits = fits && wanted[i] <= ports_[i].capacity;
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
      const std::byte* start = ports_[i].memory.get();
      const auto is_inside = [&](const Binding* each) {
        return each != nullptr && std::less_equal{}(start, each->bytes.data()) &&
               std::less{}(each->bytes.data(), start + ports_[i].capacity);
      };
      if (moves(ports_[i].capacity, wanted[i]) && std::ranges::any_of(given, is_inside)) {
        fail("a binding points into ", ports_[i].title(), ", which the new sizes move; copy the data first");
      }
    }

    queue().wait();
    drop_captures();
    if (moves(arena_bytes_, arena)) {
      arena_.reset();
      arena_bytes_ = 0;
    }
    try {
      // Those that shrink go first, to make room for the others.
      for (const bool shrinks : {true, false}) {
        for (std::size_t i = 0; i < ports_.size(); ++i) {
          if (moves(ports_[i].capacity, wanted[i]) && shrinks == (wanted[i] < ports_[i].capacity))
            resize(ports_[i], wanted[i]);
        }
      }
      if (arena_bytes_ < arena) arena_ = allocate(arena, false, "the arena");
    } catch (const Error& error) {
      // What was taken for these sizes would be missing at the next.
      for (Port& port : ports_) {
        if (port.value == nullptr && port.is_callers()) resize(port, 0);
      }
      fail("the program cannot get its memory: ", error.what(), "; ", variant.planned.plan.describe_largest_step());
    }
    arena_bytes_ = std::max(arena_bytes_, arena);
  }

  [[nodiscard]] Memory allocate(std::int64_t bytes, bool on_host, const std::string& purpose) const {
    try {
      return on_host ? queue().allocate_on_host(bytes) : queue().allocate(bytes);
    } catch (const Error& error) {
      fail("for ", purpose, ", ", error.what());
    }
  }

  /// An input that shrinks keeps its value, if that still fits.
  void resize(Port& port, std::int64_t capacity) const {
    const std::int64_t bytes = TensorType{port.declared.dtype, port.shape}.bytes();
    const bool survives = port.is_input() && port.value != nullptr && port.value == port.memory.get() &&
                          bytes <= capacity && capacity < port.capacity;
    const Memory old = survives ? port.memory : nullptr;
    port.memory.reset();
    port.capacity = 0;
    port.value = nullptr;
    if (capacity == 0) return;
    port.memory = allocate(capacity, port.is_on_host(), port.is_callers() ? port.title() : "a kept tensor");
    port.capacity = capacity;
    if (!survives) return;
    port.value = port.memory.get();
    queue().copy(port.value, old.get(), bytes);
    queue().wait();
  }

  State state_;
  std::unique_ptr<Planner> planner_;
  std::optional<std::int64_t> budget_;
  std::size_t most_;
  std::vector<Size> sizes_;
  std::vector<Port> ports_;
  Memory arena_;
  std::int64_t arena_bytes_ = 0;
  /// The most recently used is first.
  std::list<std::unique_ptr<Variant>> variants_;
  std::int64_t captures_ = 0;
  /// The current plan has its memory.
  bool ready_ = false;
  /// A graph of the caller's points into the memory.
  bool recorded_ = false;
};

}  // namespace tsched::detail
