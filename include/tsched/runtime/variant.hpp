#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tsched/graph/binding.hpp"
#include "tsched/runtime/fresh_copies.hpp"
#include "tsched/runtime/holding.hpp"
#include "tsched/runtime/planned.hpp"
#include "tsched/runtime/run_timer.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

template <class T>
struct PerHalf {
  T forward;
  T backward;

  [[nodiscard]] T& operator[](Half half) { return half == Half::forward ? forward : backward; }
  [[nodiscard]] const T& operator[](Half half) const { return half == Half::forward ? forward : backward; }
};

/// Of both halves together.
[[nodiscard]] inline std::optional<double> measured_microseconds(const PerHalf<RunTimer>& timers, const Plan& plan) {
  const std::optional<double> forward = timers.forward.microseconds();
  if (!forward || plan.in_backward.empty()) return forward;
  const std::optional<double> backward = timers.backward.microseconds();
  return backward ? std::optional(*forward + *backward) : std::nullopt;
}

/// An input, an output or a kept buffer. The plans for all sizes share it.
struct Port {
  std::string name;
  External::Kind kind = External::Kind::input;
  /// As the graph has it, with named extents.
  TensorType declared{};
  Site site{};
  /// It is a gradient from outside.
  bool late = false;
  /// The program's own place for it, and after that any staging.
  Holding own{};
  /// Where its value lies and with what shape, or null.
  std::byte* value = nullptr;
  Dims shape{};
  /// The run that gave an output its value.
  std::uint64_t run = 0;
  /// The caller's memory, which an input goes on using until it is bound again.
  std::optional<Binding> loan{};
  /// The last pointer that was found to be on the device.
  const std::byte* vetted = nullptr;

  [[nodiscard]] bool is_input() const { return kind == External::Kind::input; }
  [[nodiscard]] bool is_callers() const { return is_input() || kind == External::Kind::output; }
  [[nodiscard]] bool is_on_host() const { return kind == External::Kind::host; }
  [[nodiscard]] std::string title() const {
    return is_input() ? cat("input '", name, "'") : cat("the output at ", site);
  }
};

/// How one plan uses a port.
struct PortUse {
  std::size_t port = 0;
  TensorType type{};
  std::int64_t bytes = 0;
  /// With padding and staging.
  std::int64_t capacity = 0;
  /// The call that binds it.
  Half half = Half::forward;
  bool is_staged = false;
  bool written = false;
  PerHalf<bool> touched_in{};
  std::vector<std::size_t> buffers{};
};

/// The executables of one half, by the addresses of its ports. The most recently used is first.
class Captures {
 public:
  using Addresses = std::vector<std::byte*>;

  [[nodiscard]] Executable* find(const Addresses& addresses) {
    const auto found = std::ranges::find(entries_, addresses, &Entry::addresses);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    missed_.clear();
    return found->executable.get();
  }

  /// Capturing takes milliseconds, so a full cache adds only addresses that miss twice in a row.
  [[nodiscard]] bool is_worth_adding(const Addresses& addresses) {
    return !is_full() || std::exchange(missed_, addresses) == addresses;
  }

  /// `find`, but it remembers the last miss.
  [[nodiscard]] Executable* find_stand_in(const Addresses& addresses) {
    Addresses missed = missed_;
    Executable* found = find(addresses);
    missed_ = std::move(missed);
    return found;
  }

  [[nodiscard]] bool is_full() const { return entries_.size() >= most; }

  /// A full cache drops its oldest executable, which must not be running.
  Executable* add(const Addresses& addresses, std::unique_ptr<Executable> executable) {
    if (is_full()) entries_.pop_back();
    entries_.push_front({addresses, std::move(executable)});
    return entries_.front().executable.get();
  }

  void clear() { entries_.clear(); }

 private:
  static constexpr std::size_t most = 6;

  struct Entry {
    Addresses addresses;
    std::unique_ptr<Executable> executable;
  };

  std::list<Entry> entries_;
  Addresses missed_;
};

/// A plan, with what running it takes. The captures come last, so that they go before the plan that they point to.
struct Variant {
  Planned planned;
  RunKind kind;
  std::vector<PortUse> uses{};
  /// The state that each half assigns to.
  PerHalf<std::vector<StateStore::Entry*>> assigned{};
  PerHalf<RunTimer> timers;
  PerHalf<Captures> captures{};
  FreshCopies copies{};

  /// Adds to the ports any that the plan is the first to use.
  Variant(Planned made, RunKind run_kind, std::vector<Port>& ports, StateStore& store)
      : planned(std::move(made)), kind(run_kind), timers{RunTimer(*store.queue), RunTimer(*store.queue)} {
    const Plan& plan = planned.plan;
    std::vector<std::size_t> use_of(plan.tasks.buffers.size(), SIZE_MAX);
    std::vector<StateStore::Entry*> state_in(plan.tasks.buffers.size());
    std::map<std::pair<External::Kind, std::string>, std::size_t> port_of;
    for (std::size_t i = 0; i < ports.size(); ++i) port_of[{ports[i].kind, ports[i].name}] = i;
    std::map<std::size_t, std::size_t> use_of_port;
    for (const External& external : plan.externals) {
      if (external.kind == External::Kind::state) {
        state_in[external.buffer] = &store.entries.at(external.key);
        continue;
      }
      // All copies of weights share a port.
      const std::string name = external.kind == External::Kind::copy ? "" : external.key;
      const std::size_t port = port_of.try_emplace({external.kind, name}, ports.size()).first->second;
      if (port == ports.size()) ports.push_back({name, external.kind, external.type});
      use_of[external.buffer] = use_of_port.try_emplace(port, uses.size()).first->second;
      if (use_of[external.buffer] == uses.size()) {
        const Half half = ports[port].late && !plan.in_backward.empty() ? Half::backward : Half::forward;
        uses.push_back({port, external.type, external.type.bytes(), port_bytes(external), half, external.is_staged});
      }
      PortUse& use = uses[use_of[external.buffer]];
      use.buffers.push_back(external.buffer);
      use.capacity = std::max(use.capacity, external.offset + port_bytes(external));
    }
    store.notes_runs = store.notes_runs || planned.refresh;
    for (const Half half : {Half::forward, Half::backward}) {
      for (auto [step, end] = steps_in(plan, half); step < end; ++step) {
        const algo::Task& task = plan.tasks.tasks[plan.schedule.steps[step].task];
        note(task, half, use_of, ports);
        for (const std::size_t buffer : changed_by(task)) {
          if (state_in[buffer] != nullptr) assigned[half].push_back(state_in[buffer]);
        }
      }
    }
  }

 private:
  void note(const algo::Task& task, Half half, const std::vector<std::size_t>& use_of, const std::vector<Port>& ports) {
    for (const bool writes : {false, true}) {
      for (const std::size_t buffer : writes ? changed_by(task) : task.reads) {
        if (use_of[buffer] == SIZE_MAX) continue;
        PortUse& use = uses[use_of[buffer]];
        use.touched_in[half] = true;
        if (!writes) continue;
        if (ports[use.port].is_input() && use.half != half)
          fail("backward cannot overwrite ", ports[use.port].title(), ", which is forward's");
        use.written = true;
        use.half = half;
      }
    }
  }
};

}  // namespace tsched::detail
