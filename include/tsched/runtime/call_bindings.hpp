#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tsched/runtime/infer_sizes.hpp"
#include "tsched/runtime/plan_cache.hpp"
#include "tsched/runtime/runtime.hpp"

namespace tsched::detail {

/// The bindings of the call under way, matched to a program's ports and checked against its plan.
class CallBindings {
 public:
  explicit CallBindings(PlanCache& cache) : cache_(&cache) {
    for (std::size_t i = 0; i < cache.ports().size(); ++i) {
      if (cache.ports()[i].is_callers()) port_named_[cache.ports()[i].name] = i;
    }
  }

  /// For each port, its binding or null.
  [[nodiscard]] const std::vector<const Binding*>& by_port() const { return given_; }

  /// For the ports that a new plan has added.
  void grow() { given_.resize(cache_->ports().size()); }

  /// Finds each binding's port. An input that is left out goes on with the memory that it borrowed.
  void match(std::span<const Binding> bindings, Half half) {
    const std::vector<Port>& ports = cache_->ports();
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
    for (const PortUse& use : cache_->current().uses) {
      if (use.half == half && given_[use.port] == nullptr && ports[use.port].loan && half == Half::forward) {
        given_[use.port] = &(loans_[use.port] = *ports[use.port].loan);
      }
    }
  }

  [[nodiscard]] std::vector<Size> sizes_of(const Request& request) {
    std::vector<Sample> samples;
    for (std::size_t i = 0; i < given_.size(); ++i) {
      const TensorType& declared = cache_->ports()[i].declared;
      if (given_[i] == nullptr || given_[i] == &loans_[i] || given_[i]->dtype != declared.dtype) continue;
      if (!given_[i]->shape) {
        samples.push_back({declared.count(), std::ssize(given_[i]->bytes) / bytes_of(declared.dtype)});
      } else if (given_[i]->shape->size() == declared.shape.size()) {
        for (std::size_t axis = 0; axis < declared.shape.size(); ++axis)
          samples.push_back({declared.shape[axis], (*given_[i]->shape)[axis]});
      }
    }
    return infer_sizes(cache_->sizes(), request.sizes, samples);
  }

  /// Every way in which the bindings do not suit the current plan, or the same graph at other sizes.
  [[nodiscard]] std::vector<std::string> faults(Half half, const std::vector<Size>* sizes) {
    std::vector<std::string> found = strays_;
    for (const PortUse& use : cache_->current().uses) {
      const Port& port = cache_->ports()[use.port];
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

 private:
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

  PlanCache* cache_;
  std::map<std::string, std::size_t> port_named_;
  std::vector<const Binding*> given_;
  /// Bindings of earlier calls that `given_` points to.
  std::vector<Binding> loans_;
  /// What is wrong with the bindings that have no port.
  std::vector<std::string> strays_;
};

}  // namespace tsched::detail
