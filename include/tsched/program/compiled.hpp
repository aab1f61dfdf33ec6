#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tsched/program/exchange.hpp"
#include "tsched/program/infer_sizes.hpp"
#include "tsched/program/runtime.hpp"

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
        own.push_back(use.touched_in[static_cast<std::size_t>(half)] ? cache_.ports()[use.port].memory.get() : nullptr);
      variant.captures[static_cast<std::size_t>(half)].add(own, cache_.instantiate(half, own));
    }
  }

  [[nodiscard]] const State& state() const override { return cache_.state(); }
  [[nodiscard]] const std::vector<Size>& sizes() const override { return cache_.sizes(); }
  [[nodiscard]] const Report& report() const override { return cache_.report(); }
  [[nodiscard]] const algo::TaskGraph& tasks() const override { return cache_.current().planned.plan.tasks; }
  [[nodiscard]] const algo::Schedule& schedule() const override { return cache_.current().planned.plan.schedule; }

  std::uint64_t forward(const Request& request) override {
    const Visit visit(cache_.queue(), request.stream);
    match(request.bindings, Half::forward);
    const bool updates = next_run_updates();
    if (!cache_.is_ready() || updates != cache_.current().updates || !request.sizes.empty() ||
        !faults(Half::forward, nullptr).empty()) {
      const std::vector<Size> sizes = sizes_of(request);
      refuse(faults(Half::forward, &sizes));
      awaits_backward_ = awaits_backward_ && cache_.is_ready();
      cache_.select(sizes, updates, given_);
      awaits_backward_ = false;
      given_.resize(cache_.ports().size());
      refuse(faults(Half::forward, nullptr));
    }
    run(Half::forward);
    awaits_backward_ = true;
    return runs_;
  }

  void backward(std::uint64_t saved, const Request& request) override {
    if (saved != runs_) fail("backward has no matching forward: a later forward has overwritten what this one saved");
    if (!awaits_backward_ || !cache_.is_ready())
      fail("backward has no matching forward: what it saved has been used or freed");
    const Visit visit(cache_.queue(), request.stream);
    match(request.bindings, Half::backward);
    refuse(faults(Half::backward, nullptr));
    run(Half::backward);
  }

  void replan() override {
    awaits_backward_ = false;
    cache_.replan();
  }

  void reset() override {
    cache_.reset();
    awaits_backward_ = false;
  }

  [[nodiscard]] Resident result(const std::string& name, bool is_input, std::optional<std::uint64_t> run) override {
    const External::Kind kind = is_input ? External::Kind::input : External::Kind::output;
    const auto port =
        std::ranges::find_if(cache_.ports(), [&](const Port& each) { return each.kind == kind && each.name == name; });
    if (port == cache_.ports().end())
      fail("the tensor belongs to another graph, or was added after this program was compiled");
    if (run && *run != runs_)
      fail(port->title(), " has been overwritten by a later run; read it before that, or `keep` it");
    if (port->value == nullptr || (!port->is_input() && (port->run == 0 || (run && port->run != *run)))) {
      fail(port->title(), " has no value until the program has run",
           cache_.current().planned.plan.in_backward.empty() ? "" : " the half that computes it");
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

  static void refuse(const std::vector<std::string>& faults) {
    if (!faults.empty()) fail(join(faults, "; "));
  }

  /// A collective cannot be inside a conditional node, so the host counts along to choose the plan.
  [[nodiscard]] bool next_run_updates() {
    if (!cache_.planner().plans_between_updates()) return true;
    if (cache_.queue().is_recording()) fail("a program that accumulates with ranks or offloading cannot be recorded");
    StateStore& store = store_of(state());
    return std::ranges::any_of(cache_.planner().accumulations(), [&](const Accumulation& over) {
      if (!store.counted.contains(over.counter))
        store.counted[over.counter] = store.read(over.counter).values<std::int64_t>()[0];
      return store.counted[over.counter] + 1 >= over.runs;
    });
  }

  /// Finds each binding's port. An input that is left out goes on with the memory that it borrowed.
  void match(std::span<const Binding> bindings, Half half) {
    const std::vector<Port>& ports = cache_.ports();
    given_.assign(ports.size(), nullptr);
    strays_.clear();
    for (const Binding& binding : bindings) {
      const auto port =
          std::ranges::find_if(ports, [&](const Port& each) { return each.is_callers() && each.name == binding.name; });
      if (port == ports.end()) {
        strays_.push_back(binding.name.starts_with('#') ? "an output of another graph is bound"
                                                        : cat("the program has no input '", binding.name, "'"));
      } else if (std::exchange(given_[port - ports.begin()], &binding) != nullptr) {
        strays_.push_back(cat(port->title(), " is bound twice"));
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
      samples.push_back({&declared, std::ssize(given_[i]->bytes) / bytes_of(declared.dtype)});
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
    } else if (given->dtype != type.dtype || std::ssize(given->bytes) != bytes) {
      found.push_back(cat(port.title(), " is ", type, ", but was given ", given->bytes.size() / bytes_of(given->dtype),
                          " elements of ", given->dtype));
    } else if (use.written && !given->writable) {
      found.push_back(cat("the program writes ", port.title(), ", which was given constant or temporary data"));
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
    std::map<std::string, std::int64_t>& counted = store_of(state()).counted;
    try {
      exchange_.run(half, given_, [&] {
        runs_ += half == Half::forward ? 1 : 0;
        awaits_backward_ = false;
        for (const PortUse& use : variant.uses) {
          if (use.half == half) cache_.ports()[use.port].run = 0;
        }
      });
    } catch (...) {
      counted.clear();  // The run may or may not have counted.
      throw;
    }
    for (const PortUse& use : variant.uses) {
      if (use.half == half) cache_.ports()[use.port].run = runs_;
    }

    if (half == Half::forward && !variant.planned.plan.in_backward.empty()) return;
    for (const Accumulation& over : cache_.planner().accumulations()) {
      if (const auto count = counted.find(over.counter); count != counted.end())
        count->second = count->second + 1 >= over.runs ? 0 : count->second + 1;
    }
  }

  PlanCache cache_;
  Exchange exchange_;
  std::uint64_t runs_ = 0;
  bool awaits_backward_ = false;
  // Of the call under way: each port's binding, the loans among those, and what is wrong with the rest.
  std::vector<const Binding*> given_;
  std::vector<Binding> loans_;
  std::vector<std::string> strays_;
};

}  // namespace tsched::detail
