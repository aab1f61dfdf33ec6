#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tsched/passes/build_region.hpp"
#include "tsched/passes/bundle.hpp"
#include "tsched/passes/differentiate.hpp"
#include "tsched/passes/effects.hpp"
#include "tsched/passes/materialize.hpp"
#include "tsched/passes/order_jobs.hpp"
#include "tsched/passes/provenance.hpp"

namespace tsched::detail {

struct LoweringOptions {
  /// Adds the tasks that a memory budget may use to recompute one result of a kernel.
  bool spares = false;
  /// Puts all of backward after all of forward.
  bool split = false;
};

/// Turns a fused graph into buffers, tasks and kernels: a Plan that lacks only its costs and its schedule.
class Lowering {
 public:
  Lowering(const Graph& graph, const Fusion& fusion)
      : data_(&data_of(graph)),
        fusion_(&fusion),
        provenance_(*data_),
        seeded_(seeded_nodes(*data_)),
        storage_(data_->entries.size()) {
    for (const ValueTable::Entry& entry : data_->entries) {
      if (entry.type.elements() >= std::int64_t{1} << 30) index_type_ = DType::i64;
    }
  }

  [[nodiscard]] Plan run(LoweringOptions options) && {
    assign_storage();
    for (const Unit& unit : fusion_->units) {
      const Node& node = data_->nodes[unit.node];
      if (unit.group) {
        jobs_.push_back(fused_job(*unit.group));
        if (options.spares) add_spares(*unit.group);
      } else if (!node.is_source() && !node.is_effect() && node.op.as<Assemble>() == nullptr) {
        jobs_.push_back(library_job(unit.node));
      }
    }
    std::vector<bool> is_state(buffers().size());
    for (const External& external : plan_.externals) is_state[external.buffer] = external.kind == External::Kind::state;
    if (fusion_->enabled) jobs_ = Bundler(buffers(), is_state).run(std::move(jobs_));
    JobOrder(jobs_, plan_, index_type_).run(options.split);
    for (Job& job : jobs_) finish(std::move(job));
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

  std::size_t expose(External::Kind kind, const std::string& key, ValueId id) {
    const std::size_t buffer = store(data_->base_of(id));
    buffers()[buffer].external = true;
    plan_.externals.push_back({kind, key, data_->type(id), buffer});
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
        inputs[read->key] = expose(External::Kind::input, read->key, node.results[0]);
      if (const auto* write = node.op.as<WriteInput>()) {
        const std::size_t next = expose(External::Kind::input, write->key, node.inputs[0]);
        buffers()[next].replaces = inputs.at(write->key);
      }
      if (const auto* write = node.op.as<WriteOutput>()) expose(External::Kind::output, write->key, node.inputs[0]);
      if (const auto* read = node.op.as<ReadState>())
        state[title_of(WriteState{read->key, read->piece})] = expose_state(read->key, read->piece, node.results[0]);
      if (const auto* write = node.op.as<WriteState>()) {
        const std::size_t next = expose_state(write->key, write->piece, node.inputs[0]);
        buffers()[next].replaces = state.at(title_of(*write));
      }
    }
    for (const Node& node : data_->nodes) keep_bytes(node);
    for (const Unit& unit : fusion_->units) {
      if (unit.group) store_shared_values(*unit.group);
    }
  }

  void keep_bytes(const Node& node) {
    const Traits traits = node.op.traits();
    const auto keep = [&](const std::vector<ValueId>& ids, Positions which, External::Kind kind) {
      for (std::size_t i = 0; i < ids.size(); ++i) {
        const ValueId base = data_->base_of(ids[i]);
        if (which.contains(i) && !buffers()[store(base)].external) expose(kind, cat("kept ", kept_++), base);
      }
    };
    keep(node.inputs, traits.keeps_inputs, External::Kind::kept);
    keep(node.results, traits.keeps_results, External::Kind::kept);
    keep(node.results, traits.host_results, External::Kind::host);
  }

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

  void take_origin(Job& job, std::size_t node) const {
    const Policy policy = data_->nodes[node].origin.policy;
    const algo::Rerun rerun = policy == Policy::must_save     ? algo::Rerun::never
                              : policy == Policy::prefer_save ? algo::Rerun::reluctant
                                                              : algo::Rerun::allowed;
    job.task.rerun = std::max(job.task.rerun, rerun);
    job.seeded = job.seeded || seeded_[node];
    if (const int account = data_->nodes[node].origin.account; account >= 0) job.kernel.accounts.push_back(account);
  }

  /// A kernel that fills an output or a library's operand has that as its origin, so the op before it is named too.
  [[nodiscard]] std::string subject_of(const Node& node) const {
    const TensorType& type = data_->type(node.op.is_reduction() ? node.inputs[0] : node.results[0]);
    if (node.op.as<Place>() == nullptr) return cat(type);
    return cat(type, " from ", data_->producer(data_->base_of(node.inputs[0])).origin);
  }

  [[nodiscard]] Job fused_job(const Group& group) const {
    Job job;
    job.add(RegionBuilder(*data_, *fusion_, storage_, group, index_type_).build());
    const auto reduction =
        std::ranges::find_if(group.members, [&](ValueId id) { return data_->producer(id).op.is_reduction(); });
    const Node& named = data_->producer(reduction != group.members.end() ? *reduction : group.members[0]);
    job.kernel.origin = named.origin;
    job.kernel.subject = subject_of(named);
    job.task.name = job.kernel.origin.op;
    for (const ValueId id : group.members) take_origin(job, data_->entries[id].node);
    provenance_.note_fused(job.kernel, group, *fusion_, storage_);
    const Region& region = job.kernel.regions[0];
    for (const Region::Slot& slot : region.slots) {
      const std::int64_t touched = region.elements() * bits_of(slot.dtype) / 8;
      job.kernel.traffic += std::min(touched, plan_.tasks.buffers[slot.argument].bytes);
    }
    return job;
  }

  [[nodiscard]] Job library_job(std::size_t index) const {
    const Node& node = data_->nodes[index];
    Job job{.task = {.name = std::string(node.op.name())}, .kernel = {.origin = node.origin, .op = node.op}};
    take_origin(job, index);
    provenance_.note_library(job.kernel, index);
    job.kernel.input_count = own_inputs(*data_, node);
    for (const bool written : {false, true}) {
      const std::vector<ValueId>& ids = written ? node.results : node.inputs;
      for (std::size_t i = 0; i < ids.size(); ++i) {
        const Access access = viewed(*data_, ids[i]);
        job.use(storage_[access.value]->buffer, written);
        if (i >= (written ? own_results(node) : job.kernel.input_count)) continue;
        job.kernel.operands.push_back({storage_[access.value]->buffer, data_->type(ids[i]).dtype, *access.layout});
        job.kernel.traffic += data_->type(ids[i]).bytes();
      }
    }
    const Signature types = job.kernel.signature();
    if (!types.results.empty()) job.kernel.flops = node.op.flops(types.inputs, types.results[0]);
    return job;
  }

  /// Batch norm's output can be made again in one sweep from the statistics that were stored, with no update of state.
  void add_spares(const Group& group) {
    if (jobs_.back().task.writes.size() < 2) return;
    for (const ValueId id : group.members) {
      if (!storage_[id] || !fusion_->is_per_element(*data_, group, id) || buffers()[storage_[id]->buffer].external ||
          buffers()[storage_[id]->buffer].bytes != data_->type(id).bytes()) {
        continue;
      }
      Group alone{{id}, group.domain};
      for (std::size_t i = 0; i < alone.members.size(); ++i) {
        for (const Access& access : fusion_->anchors[alone.members[i]]->accesses) {
          if (!storage_[access.value] && std::ranges::count(alone.members, access.value) == 0)
            alone.members.push_back(access.value);
        }
      }
      if (std::ranges::any_of(alone.members, [&](ValueId member) { return data_->producer(member).op.is_reduction(); }))
        continue;
      std::ranges::sort(alone.members);
      jobs_.push_back(fused_job(alone));
      jobs_.back().task.spare = true;
    }
  }

  void finish(Job job) {
    algo::Task& task = job.task;
    const bool can_share = job.kernel.regions.size() == 1 || job.kernel.is_users();
    for (std::size_t write = 0; write < task.writes.size() && can_share; ++write) {
      for (std::size_t read = 0; read < task.reads.size(); ++read) {
        const algo::Buffer& from = buffers()[task.reads[read]];
        const algo::Buffer& to = buffers()[task.writes[write]];
        const auto fills = [&](const Region::Slot& slot) {
          return slot.argument == task.writes[write] &&
                 8 * to.bytes == job.kernel.regions[0].elements() * bits_of(slot.dtype);
        };
        if (!from.external && !to.external && from.bytes == to.bytes &&
            (job.kernel.op || std::ranges::any_of(job.kernel.regions[0].slots, fills)) &&
            job.can_overwrite(task.reads[read], task.writes[write])) {
          task.in_place.push_back({read, write});
        }
      }
    }

    std::vector<std::size_t> arguments = task.reads;
    arguments.insert(arguments.end(), task.writes.begin(), task.writes.end());
    const auto renumber = [&](std::size_t& buffer) {
      buffer = std::ranges::find(arguments, buffer) - arguments.begin();
    };
    for (KernelOperand& operand : job.kernel.operands) renumber(operand.argument);
    for (Region& region : job.kernel.regions) {
      for (Region::Slot& slot : region.slots) renumber(slot.argument);
    }
    for (const std::size_t buffer : arguments) job.kernel.argument_bytes.push_back(buffers()[buffer].bytes);
    plan_.tasks.tasks.push_back(std::move(task));
    plan_.kernels.push_back(std::move(job.kernel));
  }

  const GraphData* data_;
  const Fusion* fusion_;
  Provenance provenance_;
  std::vector<bool> seeded_;
  StorageMap storage_;
  DType index_type_ = DType::i32;
  int kept_ = 0;
  std::vector<Job> jobs_;
  Plan plan_;
};

[[nodiscard]] inline Plan lower(const Graph& graph, const Fusion& fusion, LoweringOptions options) {
  return Lowering(graph, fusion).run(options);
}

}  // namespace tsched::detail
