#pragma once

#include <algorithm>
#include <iterator>
#include <new>

#include "tsched/extend/pass.hpp"
#include "tsched/graph/rebuild.hpp"
#include "tsched/ops/gradient.hpp"

namespace tsched::detail {

TSCHED_API void check_contracts(const std::vector<Pass>& passes) {
  std::vector<std::string> faults;
  const auto find = [&](const std::string& name) { return std::ranges::find(passes, name, &Pass::name); };
  for (auto pass = passes.begin(); pass != passes.end(); ++pass) {
    const std::string subject = cat("the pass '", pass->name, "' ");
    if (pass->name.empty() || !pass->run) faults.push_back(subject + "needs a name and a function to run");
    if (find(pass->name) != pass) faults.push_back(subject + "is given twice");
    for (const std::string& name : pass->needs) {
      const auto other = find(name);
      if (other == passes.end()) {
        faults.push_back(cat(subject, "needs '", name, "', which is not given"));
      } else if (other->on > pass->on || (other->on == pass->on && other >= pass)) {
        faults.push_back(cat(subject, "needs '", name, "', which does not run before it"));
      }
    }
    for (const std::string& name : pass->excludes) {
      if (find(name) != passes.end()) faults.push_back(cat(subject, "excludes '", name, "'"));
    }
  }
  if (!faults.empty()) fail(join(faults, "; "));
}

TSCHED_API std::multiset<std::string> interface_of(const Graph& graph) {
  std::multiset<std::string> seen;
  for (const NodeView& node : nodes(graph)) {
    if (node.op.as<op::Save>() != nullptr || node.op.as<op::Restore>() != nullptr) continue;
    // State may be sharded, and the store checks its type.
    if (node.op.as<ReadState>() != nullptr || node.op.as<WriteState>() != nullptr) {
      seen.insert(cat(node.op.name(), " '", node.key, "'"));
    } else if (!node.key.empty()) {
      seen.insert(cat(node.op.name(), " '", node.key, "' of ",
                      (node.results.empty() ? node.inputs : node.results).at(0).type()));
    } else if (node.op.has_side_effect()) {
      seen.insert(cat("the side effect of ", node.op.name()));
    }
  }
  return seen;
}

TSCHED_API Graph run_pass(const Pass& pass, const Graph& graph) {
  try {
    Graph result = functionalize(pass.run(graph));
    std::vector<std::string> lost;
    std::ranges::set_difference(interface_of(graph), interface_of(result), std::back_inserter(lost));
    if (!lost.empty()) fail("its result lacks ", join(lost));
    for (const Node& node : data_of(result).nodes) {
      if ((node.op.as<op::Save>() != nullptr && pass.on != Pass::On::forward) ||
          (node.op.as<op::Restore>() != nullptr && pass.on != Pass::On::backward)) {
        fail("only a forward graph saves, and only a backward graph restores");
      }
      if (pass.on != Pass::On::source && node.op.as<Gradient>() != nullptr)
        fail("it asks for a gradient after autodiff");
    }
    return result;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail("the pass '", pass.name, "': ", error.what());
  }
}

}  // namespace tsched::detail
