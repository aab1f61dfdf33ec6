#pragma once

// A program with its tensors, checked against a table of ops. It does not care where either came from.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tsched/ops/conv/filter.hpp"
#include "tsched/pytorch/model.hpp"
#include "tsched/pytorch/precision.hpp"
#include "tsched/pytorch/program.hpp"
#include "tsched/pytorch/sizes.hpp"

namespace tsched::detail::pt2 {

/// One error for all the ops that cannot be translated, in the order of their first use.
inline void require_ops(const Program& program, const aten::Table& table) {
  struct Missing {
    std::string title;
    const Node* first;
    std::int64_t count = 0;
  };
  std::vector<Missing> missing;
  std::map<std::string, std::size_t> places;
  for (const Node& node : program.nodes) {
    const bool is_known = table.find(node.op) != nullptr || !node.sides.empty();
    if (node.is_about_sizes || (is_known && node.obstacle.empty())) continue;
    const std::string title = is_known ? cat(node.op, " with ", node.obstacle) : node.op;
    const auto [place, is_new] = places.try_emplace(title, missing.size());
    if (is_new) missing.push_back({title, &node});
    ++missing[place->second].count;
  }
  if (missing.empty()) return;
  std::string list;
  for (const auto& [title, first, count] : missing) {
    list += cat("\n  ", title, ", ", counted(count, "use"));
    if (!first->place.empty()) list += cat(count > 1 ? ", first at " : ", at ", first->place, ": ", first->code);
  }
  fail("the model needs ", counted(std::ssize(missing), "op"), " that tsched lacks:", list,
       "\nAdd each to pytorch::Options::ops, or write that line of the model in other ops");
}

/// The tensors that a convolution takes as its filter.
[[nodiscard]] inline std::set<TensorId> filters_of(const Program& program) {
  std::set<TensorId> filters;
  for (const Node& node : program.nodes) {
    for (const auto& [name, argument] : node.arguments) {
      const auto* id = std::get_if<TensorId>(&argument);
      if (id != nullptr && name == "weight" && is_convolution(bare_name(node.op))) filters.insert(*id);
    }
  }
  return filters;
}

/// One tensor of the model, under all the names that are tied to it. The first says what kind it is.
struct Holding {
  std::vector<const Member*> members;
  std::shared_ptr<const StoredTensor> stored;
  /// A filter lies channels last, as a layer's does, so that no step transposes it.
  Axes file_axes{};
};

struct LoadedModel {
  LoadedModel(Program exported, const StoredTensors& tensors, pytorch::Options given)
      : program(std::make_shared<const Program>(std::move(exported))), options(std::move(given)) {
    require_ops(*program, options.ops);
    if (!options.prefix.empty() && !options.prefix.ends_with('.')) options.prefix += '.';

    const std::set<TensorId> filters = filters_of(*program);
    std::map<std::string, std::size_t> by_identity;
    for (const Member& member : program->members) {
      const StoredTensor& stored = find(tensors, member);
      const auto [place, is_new] = by_identity.try_emplace(stored.identity, holdings.size());
      if (is_new) holdings.push_back({{}, std::make_shared<const StoredTensor>(stored)});
      holdings[place->second].members.push_back(&member);
      if (filters.contains(member.tensor) && stored.type.rank() > 2)
        holdings[place->second].file_axes = filter_file_axes(stored.type.rank());
    }
    for (Holding& each : holdings)
      std::iter_swap(each.members.begin(), std::ranges::min_element(each.members, {}, &Member::kind));

    const std::vector<Dims> shapes = free_shapes(*program);
    for (const Input& input : program->inputs) {
      const TensorMeta& meta = program->tensors[input.tensor];
      inputs.push_back({input.name, {*meta.dtype, shapes[inputs.size()]}, meta.sizes});
    }
  }

  std::shared_ptr<const Program> program;
  pytorch::Options options;
  std::vector<Holding> holdings;
  std::vector<pytorch::Input> inputs;

 private:
  [[nodiscard]] const StoredTensor& find(const StoredTensors& tensors, const Member& member) const {
    const auto found = tensors.find(member.name);
    if (found == tensors.end()) fail("there are no values for \"", legible(member.name, 200), "\"");
    const TensorMeta& meta = program->tensors[member.tensor];
    if (const TensorType wanted{*meta.dtype, dims_of(meta.sizes)}; found->second.type != wanted)
      fail("\"", legible(member.name, 200), "\" is stored as ", found->second.type, ", but used as ", wanted);
    return found->second;
  }
};

}  // namespace tsched::detail::pt2
