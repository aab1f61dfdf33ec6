#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/formula/cursor.hpp"
#include "tsched/graph/api.hpp"
#include "tsched/graph/node.hpp"
#include "tsched/graph/tensor.hpp"

namespace tsched::detail {

/// A graph's contents: plain values, in which every node comes after its inputs.
struct GraphData : ValueTable {
  Mode mode = Mode::training;
  std::vector<Node> nodes{};
  /// The nodes that read inputs and state and that write outputs and state, by op name and key.
  std::map<std::string, std::size_t> named{};
  /// The enclosing checkpoint region of each. Region 0 is the whole graph.
  std::vector<int> region_parents{0};
  int open_region = 0;
  /// Random ops so far, which gives each an identity that no pass changes.
  std::int64_t random_ops = 0;
  /// While bodies of loops are traced, each one's step number, so that random ops differ from step to step.
  Values loop_steps{};
  /// While a pass derives nodes from another, that one's origin.
  std::optional<Origin> inherited{};
  /// The latest value of each tensor that has been overwritten. Only a user's graph has any.
  std::map<ValueId, ValueId> overwritten{};

  [[nodiscard]] const TensorType& type(ValueId id) const { return entries[id].type; }
  [[nodiscard]] const Node& producer(ValueId id) const { return nodes[entries[id].node]; }
  [[nodiscard]] Value value(ValueId id) const { return {*this, id}; }

  [[nodiscard]] Values values(std::span<const ValueId> ids) const {
    Values result;
    result.reserve(ids.size());
    for (const ValueId id : ids) result.push_back(value(id));
    return result;
  }

  [[nodiscard]] std::vector<TensorType> types(std::span<const ValueId> ids) const {
    std::vector<TensorType> result;
    result.reserve(ids.size());
    for (const ValueId id : ids) result.push_back(type(id));
    return result;
  }

  /// Adds a node. Unless it is a view, an overwritten input is replaced by its latest value.
  Values add(Op op, const Values& inputs, const std::vector<TensorType>& results, Site site) {
    if (overwritten.empty() || op.is_view()) return append(std::move(op), inputs, results, site);
    Values fresh;
    for (const Value& input : inputs) fresh.push_back(&input.graph() == graph ? latest(input.id()) : input);
    return append(std::move(op), fresh, results, site);
  }

  /// The value as it is after every `overwrite` so far. For a view, that adds the same views of the latest value.
  [[nodiscard]] Value latest(ValueId id) {
    const auto found = overwritten.find(base_of(id));
    if (found == overwritten.end()) return value(id);
    std::vector<ValueId> views;
    for (; producer(id).op.is_view(); id = producer(id).inputs[0]) views.push_back(id);
    Value x = value(found->second);
    for (std::size_t i = views.size(); i-- > 0;)
      x = append(producer(views[i]).op, {x}, {type(views[i])}, producer(views[i]).origin.site)[0];
    return x;
  }

  /// Adds a node on exactly these inputs, overwritten or not.
  Values append(Op op, const Values& inputs, const std::vector<TensorType>& results, Site site) {
    Node node{std::move(op), {}, {}, {}};
    node.origin = inherited ? *inherited : Origin{.site = site, .op = lasting(node.op.name()), .region = open_region};
    for (const Value& input : inputs) {
      if (&input.graph() != graph) fail(node.origin, ": its inputs belong to different graphs");
      node.inputs.push_back(input.id());
    }
    for (const TensorType& result : results) {
      node.results.push_back(static_cast<ValueId>(entries.size()));
      entries.push_back({result, nodes.size()});
    }
    nodes.push_back(std::move(node));
    return values(nodes.back().results);
  }

  /// Reads the input or state of that key. Asking again gives the same value, which is how weights are shared.
  template <Operation Read>
  Value declare(Read read, const TensorType& declared, Site site) {
    std::string title = title_of(read);
    return declare(std::move(title), std::move(read), declared, site);
  }

  Value declare(std::string title, Op read, const TensorType& declared, Site site) {
    const auto [entry, added] = named.try_emplace(std::move(title), nodes.size());
    if (added) return add(std::move(read), {}, {declared}, site)[0];
    const Node& first = nodes[entry->second];
    if (type(first.results[0]) != declared) {
      fail(entry->first, " is ", declared, " at ", site, ", but ", type(first.results[0]), " at ", first.origin.site);
    }
    return value(first.results[0]);
  }

  template <Operation Write>
  void define(Write write, Value x, Site site) {
    std::string title = title_of(write);
    define(std::move(title), std::move(write), x, site);
  }

  void define(std::string title, Op write, Value x, Site site) {
    const auto next = named.lower_bound(title);
    if (next != named.end() && next->first == title)
      fail(title, " at ", site, " repeats the one at ", nodes[next->second].origin.site);
    add(std::move(write), {x}, {}, site);
    named.emplace_hint(next, std::move(title), nodes.size() - 1);
  }

  /// The value that a chain of views reads.
  [[nodiscard]] ValueId base_of(ValueId id) const {
    while (producer(id).op.is_view()) id = producer(id).inputs[0];
    return id;
  }

  /// A view has no bytes of its own, so what is saved or recomputed is the value under it.
  void tag(ValueId id, const Origin& asked) {
    Origin& origin = nodes[entries[base_of(id)].node].origin;
    origin.policy = reconcile(asked, origin);
  }

  Value state(std::string key, const TensorType& declared, Role role, VariableOptions options, Site site,
              PerParameter per_parameter = PerParameter::no) {
    if (!options.file_axes.empty() && !is_permutation(options.file_axes, declared.shape.size())) {
      fail("state '", key, "' at ", site, ": [", join(options.file_axes), "] does not reorder the axes of ", declared);
    }
    if (role == Role::parameter && !options.persistent)
      fail("parameter '", key, "' at ", site, " must be persistent, or files would lose it; make it a variable");
    ReadState read{std::move(key), role, std::move(options)};
    read.per_parameter = per_parameter;
    if (const auto known = named.find(title_of(read)); known != named.end())
      check_same(nodes[known->second], read, site);
    return declare(std::move(read), declared, site);
  }

 private:
  static void check_same(const Node& first, const ReadState& again, Site site) {
    const ReadState& read = *first.op.as<ReadState>();
    const auto kind = [](const ReadState& each) { return each.role == Role::parameter ? "parameter" : "variable"; };
    if ((read.role == Role::parameter) != (again.role == Role::parameter))
      fail("'", read.key, "' is a ", kind(again), " at ", site, ", but a ", kind(read), " at ", first.origin.site);
    const Axes& axes = again.options.file_axes;
    if (!axes.empty() && !read.options.file_axes.empty() && axes != read.options.file_axes) {
      fail("'", read.key, "' has the file axes [", join(axes), "] at ", site, ", but [", join(read.options.file_axes),
           "] at ", first.origin.site);
    }
  }
};

/// While it lives, new nodes have the given origin.
class Inheriting {
 public:
  Inheriting(GraphData& data, const Origin& origin) : data_(&data), before_(std::exchange(data.inherited, origin)) {}
  Inheriting(const Inheriting&) = delete;
  Inheriting& operator=(const Inheriting&) = delete;
  ~Inheriting() { data_->inherited = before_; }

 private:
  GraphData* data_;
  std::optional<Origin> before_;
};

/// A name that no other output has, so that a program refuses the handle of another graph's output.
inline std::string unique_output_name() {
  static std::atomic<std::uint64_t> count{0};
  return cat("#output ", ++count);
}

inline const GraphData& data_of(const Graph& graph) {
  if (!graph.data_) fail("the graph has been moved from");
  return *graph.data_;
}
inline GraphData& data_of(Graph& graph) { return const_cast<GraphData&>(data_of(std::as_const(graph))); }

[[nodiscard]] inline const Node& producer_of(Value x) { return data_of(x.graph()).producer(x.id()); }

template <Operation T>
[[nodiscard]] bool has_op(const Graph& graph) {
  return std::ranges::any_of(data_of(graph).nodes, [](const Node& node) { return node.op.as<T>() != nullptr; });
}

/// Refuses a node's operands. Inside a gradient or a decomposition, it names the user's line and not ours.
template <Printable... Parts>
[[noreturn, gnu::cold]] void reject(std::string_view op, Value x, Site site, const Parts&... parts) {
  const std::optional<Origin>& inherited = data_of(x.graph()).inherited;
  fail(op, " at ", inherited ? inherited->site : site, ": ", cat(parts...));
}

}  // namespace tsched::detail
