#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "tsched/extend/transform.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/graph/recipe.hpp"
#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/arithmetic.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/runtime/held_weights.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

/// Chooses the tensor of the state that each parameter of a graph is read from.
class HeldWeights {
 public:
  HeldWeights(const GraphData& data, const Options& options) : options_(&options), store_(&store_of(*options.state)) {
    for (const Node& node : data.nodes) {
      if (node.op.as<WriteState>() != nullptr) trained_.insert(key_of(node.op));
      if (node.op.as<Gradient>() == nullptr) continue;
      const Node* by = &data.producer(node.inputs[1]);
      while (by->op.as<StopGradient>() != nullptr) by = &data.producer(by->inputs[0]);
      trained_.insert(key_of(by->op));
    }
    for (const Node& node : data.nodes) {
      const auto* read = node.op.as<ReadState>();
      if (read != nullptr && read->role == Role::parameter) choose(*read, data.type(node.results[0]), node.origin.site);
    }
    if (options.averaged && !reads_an_average_)
      fail("the state has no average of this graph's weights: share that of a program that trains with `ema_decay`");
  }

  [[nodiscard]] bool empty() const { return sources_.empty(); }

  [[nodiscard]] Graph applied_to(const Graph& graph) const {
    const GraphData& data = data_of(graph);
    Rebuild rebuild(graph);
    for (std::size_t i = 0; i < data.nodes.size(); ++i) {
      const Node& node = data.nodes[i];
      const auto source = node.op.as<ReadState>() != nullptr ? sources_.find(key_of(node.op)) : sources_.end();
      if (source != sources_.end()) {
        const Inheriting inheriting(rebuild.to(), node.origin);
        rebuild.map(i, {rebuild.to().declare(source->second.first, source->second.second, node.origin.site)});
        continue;
      }
      Values inputs = rebuild.inputs(i);
      // A layer that casts its weight to the type in which it is held then reads it where it lies.
      if (node.op.as<Cast>() != nullptr && inputs[0].dtype() != data.type(node.inputs[0]).dtype) {
        rebuild.map(i, {converted(inputs[0], data.type(node.results[0]).dtype, node.origin)});
        continue;
      }
      if (node.op.as<StopGradient>() != nullptr) {
        rebuild.map(i, rebuild.copy(i, inputs, node.origin, {inputs[0].type()}));
        continue;
      }
      for (std::size_t k = 0; k < inputs.size(); ++k)
        inputs[k] = converted(inputs[k], data.type(node.inputs[k]).dtype, node.origin);
      rebuild.map(i, rebuild.copy(i, inputs, node.origin));
    }
    return std::move(rebuild).finish();
  }

 private:
  /// The copy is made just before its reader, and again for backward: keeping one of each weight would undo the gain.
  [[nodiscard]] static Value converted(Value x, DType dtype, const Origin& reader) {
    if (x.dtype() == dtype) return x;
    const Inheriting inheriting(
        data_of(x.graph()),
        {.site = reader.site, .op = Cast::name, .policy = Policy::prefer_recompute, .region = reader.region});
    return cast(x, dtype);
  }

  void choose(ReadState read, TensorType type, Site site) {
    const std::string key = read.key;
    const bool is_trained = trained_.contains(key);
    const auto known = store_->entries.find(key);
    if (options_->averaged && store_->entries.contains(average_key(key))) {
      if (is_trained) fail("'", key, "' at ", site, " is trained, so the program cannot be compiled with `averaged`");
      reads_an_average_ = true;
      read.key = average_key(key);
      read.role = Role::progress;
      read.per_parameter = PerParameter::slot;
      type.dtype = store_->at(read.key).type.dtype;
    } else if (type.dtype == DType::f32 && !store_->adopted.contains(key) &&
               (known == store_->entries.end() ? options_->frozen_dtype != DType::f32 && !is_trained
                                               : known->second.is_narrowed)) {
      type.dtype = known == store_->entries.end() ? options_->frozen_dtype : known->second.type.dtype;
      if (is_trained) {
        fail("'", key, "' at ", site, " is trained, but the shared state holds it frozen in ", type.dtype,
             "; compile the program that trains it first");
      }
      read.is_narrowed = true;
    } else {
      return;
    }
    sources_.emplace(key, std::pair(std::move(read), std::move(type)));
  }

  const Options* options_;
  const StateStore* store_;
  std::set<std::string> trained_;
  std::map<std::string, std::pair<ReadState, TensorType>> sources_;
  bool reads_an_average_ = false;
};

TSCHED_API std::optional<Graph> with_held_weights(const Graph& graph, const Options& options) {
  if (!is_real(options.frozen_dtype) || bytes_of(options.frozen_dtype) > bytes_of(DType::f32))
    fail("frozen weights can be held in f32, bf16 or fp16, not in ", options.frozen_dtype);
  const HeldWeights weights(data_of(graph), options);
  if (weights.empty()) return std::nullopt;
  return weights.applied_to(functionalize(graph));
}

}  // namespace tsched::detail
