#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tsched/device.hpp"
#include "tsched/ops/random.hpp"
#include "tsched/passes/rebuild.hpp"

namespace tsched::detail {

/// Named tensors on a device. Their addresses never change, so programs can hold them.
struct StateStore {
  struct Entry {
    TensorType type;
    Role role = Role::buffer;
    Axes file_axes;
    std::byte* address = nullptr;

    [[nodiscard]] Sizes file_sizes() const {
      Sizes sizes = type.sizes();
      for (std::size_t i = 0; i < file_axes.size(); ++i) sizes[i] = type.shape[file_axes[i]].value();
      return sizes;
    }
  };

  Device device;
  std::shared_ptr<Queue> queue;
  std::map<std::string, Entry> entries{};
  std::vector<std::string> fault_keys{};
  std::vector<Memory> blocks{};
  std::int64_t bytes = 0;

  explicit StateStore(Device wanted) : device(resolve(wanted)), queue(open_queue(device)) {}

  [[nodiscard]] const Entry& at(const std::string& name) const {
    const auto found = entries.find(name);
    if (found == entries.end()) fail("there is no state named '", name, "'");
    return found->second;
  }

  /// In the graph's layout.
  [[nodiscard]] Array read(const std::string& name) const {
    const Entry& entry = at(name);
    Array array(entry.type.dtype, entry.type.sizes());
    queue->download(array.bytes(), entry.address);
    return array;
  }

  /// Throws what `fail_if` has raised since the last call, and lowers the flags.
  void report_faults() const {
    std::vector<std::string> raised;
    for (const std::string& key : fault_keys) {
      if (!read(key).values<bool>()[0]) continue;
      raised.push_back(key.substr(0, key.find_last_not_of(' ') + 1));
      queue->upload(at(key).address, Array(DType::i32, {}).bytes());
    }
    if (!raised.empty()) fail(join(raised, "; "));
  }

  /// The bytes that a graph's state would add. What it shares with earlier programs must agree with them.
  [[nodiscard]] std::int64_t missing_bytes(const GraphData& graph) const {
    std::int64_t missing = 0;
    for (const Node& node : graph.nodes) {
      const auto* declared = node.op.as<ReadState>();
      if (declared == nullptr) continue;
      const TensorType& type = graph.type(node.results[0]);
      const auto known = entries.find(declared->key);
      if (known == entries.end()) {
        missing = checked_add(missing, round_up(type.bytes(), buffer_alignment));
      } else if (known->second.type != type) {
        fail("state '", declared->key, "' is ", type, " at ", node.origin.site, ", but the shared state has ",
             known->second.type);
      } else if (known->second.file_axes != declared->options.file_axes) {
        fail("state '", declared->key, "' has the file axes [", join(declared->options.file_axes), "] at ",
             node.origin.site, ", but the shared state has [", join(known->second.file_axes), "]");
      }
    }
    return missing;
  }

  /// Allocates and initializes the graph's new state.
  void declare(const GraphData& graph, std::uint64_t seed) {
    const std::int64_t missing = missing_bytes(graph);
    if (missing == 0) return;
    // An initializer may throw, so nothing is kept until all have run.
    Memory block = queue->allocate(missing);
    std::byte* next = block.get();
    std::map<std::string, Entry> added;
    for (const Node& node : graph.nodes) {
      const auto* declared = node.op.as<ReadState>();
      if (declared == nullptr || entries.contains(declared->key)) continue;
      const TensorType& type = graph.type(node.results[0]);
      queue->upload(next, on_behalf_of(node.origin, [&] { return first_values(*declared, type, seed); }).bytes());
      added[declared->key] = {type, declared->role, declared->options.file_axes, next};
      next += round_up(type.bytes(), buffer_alignment);
    }
    blocks.push_back(std::move(block));
    for (const auto& [key, entry] : added) {
      if (entry.role == Role::fault) fault_keys.push_back(key);
    }
    entries.merge(added);
    bytes += missing;
  }

  [[nodiscard]] static Array first_values(const ReadState& declared, const TensorType& type, std::uint64_t seed) {
    if (declared.key == seed_key) return {std::vector{static_cast<std::int64_t>(seed)}, {}};
    Array array(type.dtype, type.sizes());
    const std::uint64_t key = hash_text(declared.key, seed);
    with_element(type.dtype, [&]<Element T>(T) {
      auto* values = reinterpret_cast<T*>(array.bytes().data());
      for (std::int64_t i = 0, count = array.size(); i < count; ++i) {
        const double value = declared.options.initial(mix(key, i));
        if (Integer<T> && !can_hold(type.dtype, value))
          fail("'", declared.key, "' is ", type, ", and cannot start at ", value);
        values[i] = convert<T>(value);
      }
    });
    return array;
  }
};

}  // namespace tsched::detail
