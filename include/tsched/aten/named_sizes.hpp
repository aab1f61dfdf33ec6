#pragma once

// Some translations depend on the sizes, as a pool's windows do. Where those are named, the call waits for them.

#include <algorithm>
#include <concepts>
#include <functional>
#include <utility>
#include <variant>
#include <vector>

#include "tsched/aten/call.hpp"
#include "tsched/graph/api.hpp"
#include "tsched/graph/deferred.hpp"

namespace tsched::detail {

/// Visits each T of a call's arguments, alone or in a list.
template <class T, std::invocable<T&> Visitor>
void for_each_argument(aten::Arguments& arguments, const Visitor& visit) {
  for (auto& [name, argument] : arguments) {
    if (auto* one = std::get_if<T>(&argument)) visit(*one);
    if (auto* list = std::get_if<std::vector<T>>(&argument)) std::ranges::for_each(*list, visit);
  }
}

[[nodiscard]] inline Values tensors_among(aten::Arguments arguments) {
  Values all;
  for_each_argument<Value>(arguments, [&](Value x) {
    if (x) all.push_back(x);
  });
  return all;
}

[[nodiscard]] inline bool has_named_sizes(const aten::Call& call) {
  Dims all;
  const auto note = [&](const Dims& shape) { all.insert(all.end(), shape.begin(), shape.end()); };
  aten::Arguments arguments = call.arguments();
  for_each_argument<Extent>(arguments, [&](Extent each) { all.push_back(each); });
  for (const Value x : tensors_among(arguments)) note(x.shape());
  for (const TensorType& type : call.results()) note(type.shape);
  return !std::ranges::all_of(all, &Extent::is_constant);
}

/// Values of these types, which `translate` will make for each plan, from the call with that plan's sizes.
[[nodiscard]] inline Values defer(const aten::Call& call, const std::vector<TensorType>& made,
                                  std::function<Values(aten::Call&)> translate) {
  const auto expand = [call, translate = std::move(translate)](Graph& graph, const Values& inputs,
                                                               const std::vector<Size>& sizes) {
    const auto bind = [&](Extent& extent) { extent = extent.value(sizes); };
    aten::Arguments arguments = call.arguments();
    for_each_argument<Extent>(arguments, bind);
    auto next = inputs.begin();
    for_each_argument<Value>(arguments, [&](Value& x) { x = x ? *next++ : x; });
    std::vector<TensorType> types = call.results();
    for (TensorType& type : types) std::ranges::for_each(type.shape, bind);

    aten::Call bound(graph, std::move(arguments), std::move(types));
    Values results = translate(bound);
    if (!bound.updates().empty()) fail("it writes '", bound.updates().begin()->first, "', so needs constant sizes");
    return results;
  };
  return emit_all(call.graph(), Deferred{expand}, tensors_among(call.arguments()), made);
}

}  // namespace tsched::detail
