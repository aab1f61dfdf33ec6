#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tsched/fusion/build_region.hpp"
#include "tsched/lower/bundle.hpp"
#include "tsched/lower/fuse_products.hpp"
#include "tsched/lower/lower.hpp"
#include "tsched/lower/make_jobs.hpp"
#include "tsched/lower/order_jobs.hpp"
#include "tsched/ops/place.hpp"

namespace tsched::detail {

class Lowering {
 public:
  Lowering(const Graph& graph, const Fusion& fusion)
      : data_(&data_of(graph)), fusion_(&fusion), storage_(data_->entries.size()) {
    for (ValueId id = 0; id < data_->entries.size(); ++id) {
      const bool is_unrolled = data_->producer(id).op.is_stencil() && !fusion.anchors[id];
      if (!is_unrolled && data_->type(id).elements() >= std::int64_t{1} << 30) index_type_ = DType::i64;
    }
  }

  [[nodiscard]] Plan run(const LoweringOptions& options) && {
    assign_storage();
    std::vector<Job> jobs = make_jobs(*data_, *fusion_, std::move(storage_), buffers(), index_type_, options.spares);
    if (fusion_->enabled && options.products.may_fuse) jobs = fuse_products(std::move(jobs), buffers(), options);
    if (fusion_->enabled) jobs = bundle_jobs(std::move(jobs), plan_);
    for (Job& job : order_jobs(std::move(jobs), plan_, index_type_, options)) finish(std::move(job));
    return std::move(plan_);
  }

 private:
  /// A formula this long is stored by the first sweep that needs it, and read back by the next.
  static constexpr int most_work_per_sweep = 16;

  std::vector<algo::Buffer>& buffers() { return plan_.tasks.buffers; }

  std::size_t store(ValueId id) {
    if (!storage_[id]) {
      storage_[id] = Storage{buffers().size(), Layout::packed(data_->type(id).sizes())};
      plan_.contents[buffers().size()] = {data_->producer(id).origin, data_->type(id)};
      buffers().push_back({.bytes = data_->type(id).bytes()});
    }
    return storage_[id]->buffer;
  }

  /// Gives a value a buffer outside the arena.
  std::size_t expose(External::Kind kind, const std::string& key, ValueId id, std::size_t position = 0) {
    const std::size_t buffer = store(data_->base_of(id));
    buffers()[buffer].external = true;
    plan_.externals.push_back(
        {.kind = kind, .key = key, .type = data_->type(id), .buffer = buffer, .position = position});
    return buffer;
  }

  std::size_t expose_state(const std::string& key, const std::optional<StatePiece>& piece, ValueId id) {
    const std::size_t buffer = expose(External::Kind::state, key, id);
    if (piece) plan_.externals.back().offset = piece->first * bits_of(piece->whole.dtype) / 8;
    return buffer;
  }

  void assign_storage() {
    std::map<std::string, std::size_t> state;
    std::map<std::string, std::size_t> inputs;
    for (const Node& node : data_->nodes) {
      if (node.op.is_fusible()) continue;
      for (const ValueId result : node.results) store(result);
      if (const auto* assemble = node.op.as<Assemble>()) {
        Storage part = *storage_[node.results[0]];
        for (const ValueId input : node.inputs) {
          part.layout.sizes = data_->type(input).sizes();
          storage_[input] = part;
          part.layout.offset += part.layout.sizes[assemble->axis] * part.layout.strides[assemble->axis];
        }
      }
      for (const ValueId input : node.inputs) store(data_->base_of(input));
      if (const auto* read = node.op.as<ReadInput>())
        inputs[read->key] = expose(External::Kind::input, read->key, node.results[0], read->position);
      if (const auto* write = node.op.as<WriteInput>()) {
        const std::size_t next = expose(External::Kind::input, write->key, node.inputs[0]);
        buffers()[next].replaces = inputs.at(write->key);
      }
      if (const auto* write = node.op.as<WriteOutput>())
        expose(External::Kind::output, write->key, node.inputs[0], write->position);
      if (const auto* read = node.op.as<ReadState>())
        state[title_of(WriteState{read->key, read->piece})] = expose_state(read->key, read->piece, node.results[0]);
      if (const auto* write = node.op.as<WriteState>()) {
        const std::size_t next = expose_state(write->key, write->piece, node.inputs[0]);
        buffers()[next].replaces = state.at(title_of(*write));
      }
    }
    for (const Node& node : data_->nodes) expose_kept_buffers(node);
    for (const Unit& unit : fusion_->units) {
      if (unit.group) store_shared_values(*unit.group);
    }
  }

  /// Takes out of the arena the buffers that an op wants never reused, or wants on the host.
  void expose_kept_buffers(const Node& node) {
    const Traits traits = node.op.traits();
    const auto keep = [&](const ValueIds& ids, Positions which, External::Kind kind) {
      for (std::size_t i = 0; i < ids.size(); ++i) {
        const ValueId base = data_->base_of(ids[i]);
        if (which.contains(i) && !buffers()[store(base)].external) expose(kind, cat("kept ", kept_++), base);
      }
    };
    keep(node.inputs, traits.keeps_inputs, External::Kind::kept);
    keep(node.results, traits.keeps_results, External::Kind::kept);
    keep(node.results, traits.host_results, External::Kind::host);
  }

  /// Stores what the group reads from other kernels, and its own members that are too long to compute in each sweep.
  void store_shared_values(const Group& group) {
    const std::map<ValueId, int> stages = fusion_->stages(*data_, group);
    for (const ValueId id : group.members) {
      const int sweep = stages.at(id) - (data_->producer(id).op.is_reduction() ? 1 : 0);
      for (const Access& access : fusion_->anchors[id]->accesses) {
        const ValueId read = access.value;
        if (!group.has(read) ||
            (stages.at(read) < sweep && fusion_->anchors[read]->work > most_work_per_sweep &&
             fusion_->is_per_element(*data_, group, read) && fusion_->anchors[id]->domain == group.domain)) {
          store(read);
        }
      }
    }
  }

  /// Notes which writes may reuse a read's bytes, turns buffers into argument numbers, and adds the job to the plan.
  void finish(Job job) {
    algo::Task& task = job.task;
    const bool can_share = job.kernel.regions.size() == 1 || !job.updates().empty();
    for (std::size_t write = 0; write < task.writes.size() && can_share; ++write) {
      for (std::size_t read = 0; read < task.reads.size(); ++read) {
        const algo::Buffer& from = buffers()[task.reads[read]];
        const algo::Buffer& to = buffers()[task.writes[write]];
        const auto fills = [&](const Region::Slot& slot) {
          return slot.argument == task.writes[write] &&
                 8 * to.bytes == job.kernel.regions[0].elements() * bits_of(slot.dtype);
        };
        if (!from.external && !to.external && from.bytes == to.bytes &&
            (job.kernel.regions.empty() || std::ranges::any_of(job.kernel.regions[0].slots, fills)) &&
            job.can_overwrite(task.reads[read], task.writes[write])) {
          task.in_place.push_back({read, write});
        }
      }
    }

    plan_.kernels.push_back(job.numbered(buffers()));
    plan_.tasks.tasks.push_back(std::move(task));
  }

  const GraphData* data_;
  const Fusion* fusion_;
  StorageMap storage_;
  DType index_type_ = DType::i32;
  int kept_ = 0;
  Plan plan_;
};

TSCHED_API Plan lower(const Graph& graph, const Fusion& fusion, const LoweringOptions& options) {
  return Lowering(graph, fusion).run(options);
}

}  // namespace tsched::detail
