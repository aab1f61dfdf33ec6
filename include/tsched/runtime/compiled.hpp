#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tsched/runtime/callers.hpp"
#include "tsched/runtime/exchange.hpp"
#include "tsched/runtime/infer_sizes.hpp"
#include "tsched/runtime/runtime.hpp"
#include "tsched/runtime/sharing.hpp"

namespace tsched::detail {

/// Checks a call, picks its plan, and knows which run each output is from.
class Compiled final : public Runtime {
 public:
  Compiled(const Graph& graph, const Options& options, std::unique_ptr<Planner> planner)
      : cache_(graph, options, std::move(planner)), exchange_(cache_, options.strict) {
    cache_.select(options.sizes);
    // Capturing now finds its errors now, and makes the first call as quick as the rest.
    Variant& variant = cache_.current();
    for (const Half half : {Half::forward, Half::backward}) {
      if (half == Half::backward && variant.planned.plan.in_backward.empty()) break;
      Captures::Addresses own;
      for (const PortUse& use : variant.uses)
        own.push_back(use.touched_in[static_cast<std::size_t>(half)] ? cache_.ports()[use.port].own.memory.get()
                                                                     : nullptr);
      variant.captures[static_cast<std::size_t>(half)].add(own, cache_.instantiate(half, own));
    }
    membership_.emplace(graph, store());
    for (std::size_t i = 0; i < cache_.ports().size(); ++i) {
      if (cache_.ports()[i].is_callers()) port_named_[cache_.ports()[i].name] = i;
    }
    if (!is_split()) return;
    store().has_split_program = true;
    under_losses_ = state_under_losses(graph);
  }

  [[nodiscard]] const State& state() const override { return cache_.state(); }
  [[nodiscard]] const std::vector<Size>& sizes() const override { return cache_.sizes(); }
  [[nodiscard]] const Report& report() const override { return cache_.report(); }
  [[nodiscard]] const algo::TaskGraph& tasks() const override { return cache_.current().planned.plan.tasks; }
  [[nodiscard]] const algo::Schedule& schedule() const override { return cache_.current().planned.plan.schedule; }

  std::uint64_t forward(const Request& request) override {
    membership_->check_parameters();
    call(request, Half::forward, [&] {
      const bool updates = next_run_updates();
      const bool suits = cache_.is_ready() && updates == cache_.current().updates && request.sizes.empty() &&
                         faults(Half::forward, nullptr).empty();
      suits ? run(Half::forward) : run_at_new_sizes(request, updates);
    });
    return runs_;
  }

  void backward(std::uint64_t saved, const Request& request) override {
    if (saved != runs_) fail("backward has no matching forward: a later forward has overwritten what this one saved");
    if (!cache_.holds_saved() || !cache_.is_ready())
      fail("backward has no matching forward: what it saved has been used or freed");
    check_state_is_unchanged();
    call(request, Half::backward, [&] {
      refuse(faults(Half::backward, nullptr));
      run(Half::backward);
    });
  }

  void replan() override {
    with_memory_to("plan the graph", [&] { cache_.replan(); });
  }

  void reset() override { cache_.reset(); }

  [[nodiscard]] Resident result(const std::string& name, bool is_input, std::optional<std::uint64_t> run) override {
    const External::Kind kind = is_input ? External::Kind::input : External::Kind::output;
    const auto port =
        std::ranges::find_if(cache_.ports(), [&](const Port& each) { return each.kind == kind && each.name == name; });
    if (port == cache_.ports().end())
      fail("the tensor belongs to another graph, or was added after this program was compiled");
    if (!run && callers_.is_overtaken() && (callers_.last_is_running() || store().is_contended))
      fail(port->title(), " has been overwritten by another thread's call; give each thread a program of its own");
    if (run && *run != runs_)
      fail(port->title(), " has been overwritten by a later run; read it before that, or `keep` it");
    if (port->value == nullptr || (!port->is_input() && (port->run == 0 || (run && port->run != *run)))) {
      fail(port->title(), " has no value until the program has run", is_split() ? " the half that computes it" : "");
    }
    return {port->value, {port->declared.dtype, port->shape}};
  }

 private:
  /// While it lives, the queue is on the caller's stream, if there is one.
  class Visit {
   public:
    Visit(Queue& queue, std::optional<CudaStream> stream) : queue_(stream ? &queue : nullptr) {
      if (stream) queue.enter(*stream);
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() {
      if (queue_ != nullptr) queue_->leave();
    }

   private:
    Queue* queue_;
  };

  [[nodiscard]] StateStore& store() const { return store_of(state()); }
  [[nodiscard]] bool is_split() const { return !cache_.current().planned.plan.in_backward.empty(); }

  /// Device memory is filled and read on the default stream, unless the caller names another.
  [[nodiscard]] std::optional<CudaStream> stream_for(const Request& request) const {
    if (request.stream || store().device == Device::host) return request.stream;
    const bool binds_device_memory = std::ranges::any_of(
        given_, [](const Binding* given) { return given != nullptr && given->kind != Binding::Kind::host; });
    return binds_device_memory ? std::optional(CudaStream{}) : std::nullopt;
  }

  /// Makes a call, which an earlier run's fault refuses. With several ranks it runs first, since the others' do.
  template <std::invocable Action>
  void call(const Request& request, Half half, const Action& action) {
    match(request.bindings, half);
    const Visit visit(cache_.queue(), stream_for(request));
    const bool has_fault = store().has_fault() && !cache_.queue().is_recording();
    if (has_fault && !store().sharding.ranks) store().report_faults();
    action();
    if (has_fault) store().report_faults();
  }

  void run_at_new_sizes(const Request& request, bool updates) {
    const std::vector<Size> sizes = sizes_of(request);
    refuse(faults(Half::forward, &sizes));
    const Variant& before = cache_.current();
    const std::size_t plans = cache_.plans();
    const std::uint64_t runs = runs_;
    try {
      with_memory_to("plan the graph", [&] { cache_.select(sizes, updates, given_); });
      given_.resize(cache_.ports().size());
      refuse(faults(Half::forward, nullptr));
      run(Half::forward);
    } catch (...) {
      if (runs_ == runs) cache_.go_back(before, plans);
      throw;
    }
  }

  /// The keys of the state that a differentiated loss depends on.
  [[nodiscard]] static std::vector<std::string> state_under_losses(const Graph& graph) {
    const GraphData& data = data_of(graph);
    std::vector<bool> is_under(data.nodes.size());
    std::vector<std::string> keys;
    for (std::size_t i = data.nodes.size(); i-- > 0;) {
      const Node& node = data.nodes[i];
      if (node.op.as<Gradient>() != nullptr) is_under[data.entries[node.inputs[0]].node] = true;
      if (!is_under[i]) continue;
      for (const ValueId input : node.inputs) is_under[data.entries[input].node] = true;
      if (const auto* read = node.op.as<ReadState>()) keys.push_back(read->key);
    }
    return keys;
  }

  /// Backward reads state where it lies, but for what forward assigns to, of which it has the old values.
  void check_state_is_unchanged() const {
    for (const std::string& key : store().clock == saved_at_ ? std::span<const std::string>() : under_losses_) {
      const auto entry = store().entries.find(key);
      if (entry != store().entries.end() && entry->second.changed > saved_at_ &&
          std::ranges::count(cache_.current().assigned[0], &entry->second) == 0) {
        fail("'", key, "' has changed since forward, so backward would give wrong gradients; call forward again");
      }
    }
  }

  static void refuse(const std::vector<std::string>& faults) {
    if (!faults.empty()) fail(join(faults, "; "));
  }

  /// A collective cannot be inside a conditional node, so the host counts along to choose the plan.
  [[nodiscard]] bool next_run_updates() {
    if (!cache_.planner().plans_between_updates()) return true;
    if (cache_.queue().is_recording()) fail("a program that accumulates with ranks or offloading cannot be recorded");
    std::map<std::string, std::int64_t>& counted = store().counted;
    return std::ranges::any_of(cache_.planner().accumulations(), [&](const Accumulation& over) {
      if (!counted.contains(over.counter)) counted[over.counter] = store().read(over.counter).values<std::int64_t>()[0];
      return counted[over.counter] + 1 >= over.runs;
    });
  }

  /// Finds each binding's port. An input that is left out goes on with the memory that it borrowed.
  void match(std::span<const Binding> bindings, Half half) {
    const std::vector<Port>& ports = cache_.ports();
    given_.assign(ports.size(), nullptr);
    strays_.clear();
    for (const Binding& binding : bindings) {
      const auto port = port_named_.find(binding.name);
      if (port == port_named_.end()) {
        strays_.push_back(binding.name.starts_with('#') ? "an output of another graph is bound"
                                                        : cat("the program has no input '", binding.name, "'"));
      } else if (std::exchange(given_[port->second], &binding) != nullptr) {
        strays_.push_back(cat(ports[port->second].title(), " is bound twice"));
      }
    }
    loans_.resize(ports.size());
    for (const PortUse& use : cache_.current().uses) {
      if (use.half == half && given_[use.port] == nullptr && ports[use.port].loan && half == Half::forward) {
        given_[use.port] = &(loans_[use.port] = *ports[use.port].loan);
      }
    }
  }

  [[nodiscard]] std::vector<Size> sizes_of(const Request& request) {
    std::vector<Sample> samples;
    for (std::size_t i = 0; i < given_.size(); ++i) {
      const TensorType& declared = cache_.ports()[i].declared;
      if (given_[i] == nullptr || given_[i] == &loans_[i] || given_[i]->dtype != declared.dtype) continue;
      if (!given_[i]->shape) {
        samples.push_back({declared.count(), std::ssize(given_[i]->bytes) / bytes_of(declared.dtype)});
      } else if (given_[i]->shape->size() == declared.shape.size()) {
        for (std::size_t axis = 0; axis < declared.shape.size(); ++axis)
          samples.push_back({declared.shape[axis], (*given_[i]->shape)[axis]});
      }
    }
    return infer_sizes(cache_.sizes(), request.sizes, samples);
  }

  /// Every way in which the bindings do not suit the current plan, or the same graph at other sizes.
  [[nodiscard]] std::vector<std::string> faults(Half half, const std::vector<Size>* sizes) {
    std::vector<std::string> found = strays_;
    for (const PortUse& use : cache_.current().uses) {
      const Port& port = cache_.ports()[use.port];
      if (!port.is_callers()) continue;
      if (sizes == nullptr) {
        check(port, use, use.type, use.bytes, half, found);
        continue;
      }
      TensorType type = port.declared;
      for (Extent& extent : type.shape) extent = extent.value(*sizes);
      check(port, use, type, type.bytes(), half, found);
    }
    return found;
  }

  void check(const Port& port, const PortUse& use, const TensorType& type, std::int64_t bytes, Half half,
             std::vector<std::string>& found) const {
    const Binding* given = given_[use.port];
    if (given == nullptr) {
      if (!port.is_input() || use.half != half) return;
      if (half == Half::backward) {
        found.push_back(cat("the gradient '", port.name, "' is missing"));
      } else if (port.value == nullptr || port.shape != type.shape) {
        found.push_back(cat(port.title(), " has no value ",
                            port.shape.empty() || port.shape == type.shape ? "yet" : "of the new size"));
      }
    } else if (use.half != half) {
      found.push_back(cat(port.title(), " belongs to ", use.half == Half::forward ? "forward" : "backward"));
    } else if (given->shape && (given->dtype != type.dtype || *given->shape != type.sizes())) {
      found.push_back(
          cat(port.title(), " is ", type, ", but was given an array of ", given->dtype, "[", join(*given->shape), "]"));
    } else if (given->dtype != type.dtype || std::ssize(given->bytes) != bytes) {
      found.push_back(cat(port.title(), " is ", type, ", but was given ", given->bytes.size() / bytes_of(given->dtype),
                          " elements of ", given->dtype));
    } else if (use.written && !given->writable) {
      found.push_back(cat("the program writes ", port.title(), ", which was given constant or temporary data"));
    }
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
    const Variant& variant = cache_.current();
    if (cache_.queue().is_recording()) {
      std::vector<std::string> reasons;
      for (const Kernel& kernel : variant.planned.plan.kernels) {
        const auto task = static_cast<std::size_t>(&kernel - variant.planned.plan.kernels.data());
        const bool is_backward = !variant.planned.plan.in_backward.empty() && variant.planned.plan.in_backward[task];
        if (!kernel.obstacle().empty() && is_backward == (half == Half::backward))
          reasons.push_back(cat(kernel.origin, ": ", kernel.obstacle()));
      }
      if (!reasons.empty()) fail("the program cannot be recorded into a capture: ", join(reasons, "; "));
    }
    std::map<std::string, std::int64_t>& counted = store().counted;
    try {
      exchange_.run(half, given_, [&] {
        if (half == Half::forward) answer_roll_call();
        runs_ += half == Half::forward ? 1 : 0;
        callers_.note_call();
        cache_.set_holds_saved(false);
        cache_.trim();
        for (const PortUse& use : variant.uses) {
          if (use.half == half) cache_.ports()[use.port].run = 0;
        }
        if (!store().has_split_program) return;
        saved_at_ = ++store().clock;
        for (StateStore::Entry* entry : variant.assigned[static_cast<std::size_t>(half)]) entry->changed = saved_at_;
      });
    } catch (...) {
      counted.clear();  // The run may or may not have counted.
      throw;
    }
    for (const PortUse& use : variant.uses) {
      if (use.half == half) cache_.ports()[use.port].run = runs_;
    }

    if (half == Half::forward && is_split()) return cache_.set_holds_saved(true);
    for (const Accumulation& over : cache_.planner().accumulations()) {
      const auto count = counted.find(over.counter);
      if (count == counted.end() || ++count->second < over.runs) continue;
      // A run with a fault does not count on the device, so the update that the host expects may be still to come.
      count->second = 0;
      if (!store().faults.empty()) counted.erase(count);
    }
  }

  PlanCache cache_;
  Exchange exchange_;
  std::uint64_t runs_ = 0;
  std::optional<Membership> membership_;
  Callers callers_;
  std::map<std::string, std::size_t> port_named_;
  // Of a split step: the state that backward may read, and the time of the last forward by the state's clock.
  std::vector<std::string> under_losses_;
  std::uint64_t saved_at_ = 0;
  // Of the call under way: each port's binding, the loans among those, and what is wrong with the rest.
  std::vector<const Binding*> given_;
  std::vector<Binding> loans_;
  std::vector<std::string> strays_;
};

}  // namespace tsched::detail
