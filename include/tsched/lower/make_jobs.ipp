#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "tsched/lower/make_jobs.hpp"
#include "tsched/lower/provenance.hpp"
#include "tsched/ops/custom/task.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/ops/indexing/kernels.hpp"
#include "tsched/ops/place.hpp"
#include "tsched/passes/effects.hpp"

namespace tsched::detail {

class JobMaker {
 public:
  JobMaker(const GraphData& data, const Fusion& fusion, StorageMap storage, const std::vector<algo::Buffer>& buffers,
           DType index_type)
      : data_(&data),
        fusion_(&fusion),
        buffers_(&buffers),
        provenance_(data),
        seeded_(seeded_nodes(data)),
        storage_(std::move(storage)),
        index_type_(index_type) {}

  [[nodiscard]] std::vector<Job> run(bool spares) && {
    const std::vector<bool> is_copy = shared_parts();
    // By buffer. The copies into one concatenation are one launch, which waits until all its parts exist.
    std::map<std::size_t, std::optional<Job>> copies;
    for (const Unit& unit : fusion_->units) {
      const Node& node = data_->nodes[unit.node];
      if (unit.group && unit.group->members.size() == 1 && is_copy[node.results[0]]) {
        add_to(copies[storage_[node.results[0]]->buffer], fused_job(*unit.group));
      } else if (unit.group) {
        jobs_.push_back(fused_job(*unit.group));
        if (spares) add_spares(*unit.group);
      } else if (node.op.as<Assemble>() != nullptr) {
        std::optional<Job>& copy = copies[storage_[node.results[0]]->buffer];
        const bool is_one_job = copy && copy->kernel.regions.size() == node.inputs.size();
        if (copy) jobs_.push_back(std::move(*copy));
        if (spares && !is_one_job) add_whole_spare(node);
        if (spares) add_reverse_spares(node);
      } else if (!node.is_source() && !node.is_effect()) {
        jobs_.push_back(library_job(unit.node));
      }
    }
    return std::move(jobs_);
  }

 private:
  static void add_to(std::optional<Job>& launch, Job job) {
    if (launch) return launch->absorb(std::move(job));
    launch = std::move(job);
  }

  /// The value of which a part of a concatenation is a copy.
  [[nodiscard]] ValueId source_of(ValueId part) const { return data_->producer(part).inputs[0]; }

  /// The parts that are made from a tensor which several concatenations take in, as with dense connections. That
  /// tensor is stored anyway.
  [[nodiscard]] std::vector<bool> shared_parts() const {
    std::map<ValueId, std::set<const Node*>> takers;
    std::vector<std::pair<ValueId, ValueId>> parts;
    for (const Node& node : data_->nodes) {
      if (node.op.as<Assemble>() == nullptr || !fusion_->enabled) continue;
      for (const ValueId part : node.inputs) {
        for (const Access& access : fusion_->anchors[part]->accesses) {
          if (data_->type(access.value).elements() < data_->type(part).elements()) continue;
          takers[access.value].insert(&node);
          parts.emplace_back(part, access.value);
        }
      }
    }
    std::vector<bool> shared(data_->entries.size());
    for (const auto& [part, source] : parts) shared[part] = shared[part] || takers.at(source).size() > 1;
    return shared;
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

  /// For messages. A `Place` has the origin of the op that reads it, so the op that it copies from is named too.
  [[nodiscard]] std::string subject_of(const Node& node) const {
    const TensorType& type = data_->type(node.op.is_reduction() ? node.inputs[0] : node.results[0]);
    if (node.op.as<Place>() == nullptr) return cat(type);
    return cat(type, " from ", data_->producer(data_->base_of(node.inputs[0])).origin);
  }

  [[nodiscard]] Job fused_job(const Group& group) const {
    Job job;
    job.add(build_region(*data_, *fusion_, storage_, group, index_type_));
    // It is named after its stencil, or else after its first reduction.
    const Node& named = data_->producer(std::ranges::max(group.members, {}, [&](ValueId id) {
      return std::pair(data_->producer(id).op.is_stencil(), data_->producer(id).op.is_reduction());
    }));
    job.kernel.origin = named.origin;
    job.kernel.subject = subject_of(named);
    job.task.name = job.kernel.origin.op;
    for (const ValueId id : group.members) take_origin(job, data_->entries[id].node);
    job.kernel.provenance = provenance_.of_group(group, *fusion_, storage_);
    job.kernel.traffic = traffic_of(job.kernel.regions[0], *buffers_);
    if (job.kernel.regions[0].points > 1 && !job.kernel.regions[0].stencil) {
      Group single = group;
      single.is_pointwise = true;
      job.pointwise = build_region(*data_, *fusion_, storage_, single, index_type_);
    }
    return job;
  }

  [[nodiscard]] Job library_job(std::size_t index) const {
    const Node& node = data_->nodes[index];
    Job job{.task = {.name = std::string(node.op.name())}, .kernel = {.origin = node.origin, .op = node.op}};
    take_origin(job, index);
    job.kernel.provenance = provenance_.of_library(index);
    job.kernel.input_count = own_inputs(*data_, node);
    for (const bool written : {false, true}) {
      const ValueIds& ids = written ? node.results : node.inputs;
      for (std::size_t i = 0; i < ids.size(); ++i) {
        const Access access = viewed(*data_, ids[i]);
        job.use(storage_[access.value]->buffer, written);
        if (i >= (written ? own_results(node) : job.kernel.input_count)) continue;
        job.kernel.operands.push_back({storage_[access.value]->buffer, data_->type(ids[i]).dtype, *access.layout});
        job.kernel.traffic += data_->type(ids[i]).bytes();
      }
    }
    // The part is read and written, and the rest stays where it is.
    if (node.op.as<UpdateSlice>() != nullptr)
      job.kernel.traffic -= 2 * data_->type(node.inputs[0]).bytes() - data_->type(node.inputs[1]).bytes();
    if (const TaskData* task = task_in(node.op)) job.kernel.traffic = task->traffic();
    const Signature types = job.kernel.signature();
    if (!types.results.empty()) job.kernel.flops = node.op.flops(types.inputs, types.results[0]);
    return job;
  }

  /// Whether the value has a buffer of the arena to itself.
  [[nodiscard]] bool fills_buffer(ValueId id) const {
    if (!storage_[id]) return false;
    const algo::Buffer& buffer = (*buffers_)[storage_[id]->buffer];
    return !buffer.external && buffer.bytes == data_->type(id).bytes();
  }

  /// The job that computes only this anchor, in one sweep over what is stored, unless that would take a reduction.
  [[nodiscard]] std::optional<Job> job_for_anchor(ValueId id) const {
    Group alone{{id}, fusion_->anchors[id]->domain};
    for (std::size_t i = 0; i < alone.members.size(); ++i) {
      if (data_->producer(alone.members[i]).op.is_reduction()) return std::nullopt;
      for (const Access& access : fusion_->anchors[alone.members[i]]->accesses) {
        if (!storage_[access.value] && std::ranges::count(alone.members, access.value) == 0)
          alone.members.push_back(access.value);
      }
    }
    std::ranges::sort(alone.members);
    return fused_job(alone);
  }

  void add_spare(std::optional<Job> job) {
    if (job) jobs_.emplace_back(std::move(*job)).task.spare = true;
  }

  /// A kernel of several results gets a spare for each. Batch norm's output can so be rematerialized from its stored
  /// statistics, with no second update of state.
  void add_spares(const Group& group) {
    if (jobs_.back().task.writes.size() < 2) return;
    for (const ValueId id : group.members) {
      if (fills_buffer(id) && fusion_->is_per_element(*data_, group, id)) add_spare(job_for_anchor(id));
    }
  }

  /// A concatenation is rematerialized by one launch for all its parts.
  void add_whole_spare(const Node& assemble) {
    if (!fills_buffer(assemble.results[0])) return;
    std::optional<Job> whole;
    for (const ValueId part : assemble.inputs) {
      std::optional<Job> job = job_for_anchor(part);
      if (!job || job->kernel.regions[0].stencil) return;
      add_to(whole, std::move(*job));
    }
    add_spare(std::move(whole));
  }

  /// A concatenation that is part of another can be copied back out of it. So where each layer appends to the one
  /// before, backward needs only the last.
  void add_reverse_spares(const Node& assemble) {
    for (const ValueId part : assemble.inputs) {
      const ValueId source = source_of(part);
      if (data_->producer(source).op.as<Assemble>() == nullptr || !fills_buffer(source)) continue;
      std::swap(storage_[part], storage_[source]);
      Job job = fused_job({{part}, fusion_->anchors[part]->domain});
      std::swap(storage_[part], storage_[source]);
      take_origin(job, data_->entries[source].node);
      add_spare(std::move(job));
    }
  }

  const GraphData* data_;
  const Fusion* fusion_;
  const std::vector<algo::Buffer>* buffers_;
  ProvenanceTracer provenance_;
  std::vector<bool> seeded_;
  StorageMap storage_;
  DType index_type_;
  std::vector<Job> jobs_;
};

TSCHED_API std::vector<Job> make_jobs(const GraphData& data, const Fusion& fusion, StorageMap storage,
                                      const std::vector<algo::Buffer>& buffers, DType index_type, bool spares) {
  return JobMaker(data, fusion, std::move(storage), buffers, index_type).run(spares);
}

}  // namespace tsched::detail
