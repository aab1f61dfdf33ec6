#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "tsched/lower/fuse_products.hpp"
#include "tsched/plan/epilogue.hpp"

namespace tsched::detail {

class ProductFuser {
 public:
  ProductFuser(std::vector<Job> jobs, const std::vector<algo::Buffer>& buffers, const LoweringOptions& options)
      : jobs_(std::move(jobs)), buffers_(&buffers), options_(&options), readers_(buffers.size()), taken_(jobs_.size()) {
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      for (const std::size_t buffer : jobs_[i].task.reads) readers_[buffer].push_back(i);
    }
  }

  [[nodiscard]] std::vector<Job> run() && {
    // A region takes one product: its last, and by preference one that then needs no memory.
    for (const bool kept : {false, true}) {
      for (std::size_t i = jobs_.size(); i-- > 0;) {
        const Job& job = jobs_[i];
        const bool may_be_product =
            job.task.writes.size() == 1 && job.kernel.operands.size() == 3 && is_half(job.kernel.operands[2].dtype);
        if (may_be_product && is_kept(job.task.writes[0]) == kept) propose(i);
      }
    }
    const std::vector<bool> adopted = options_->products.pays(choices_);
    std::map<std::size_t, std::vector<Job>> replacements;
    for (std::size_t i = 0; i < proposals_.size(); ++i) {
      if (adopted[i]) replacements.merge(proposals_[i]);
    }
    std::vector<Job> result;
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      if (!replacements.contains(i)) result.push_back(std::move(jobs_[i]));
      for (Job& job : replacements[i]) result.push_back(std::move(job));
    }
    return result;
  }

 private:
  /// By job, those that take its place.
  using Proposal = std::map<std::size_t, std::vector<Job>>;

  [[nodiscard]] static bool is_rare(const Job& job) {
    return job.kernel.regions.size() == 1 && job.kernel.regions[0].is_rare;
  }

  /// A sweep that is usually skipped gets a copy of the product, so it is no reason to keep that.
  [[nodiscard]] bool is_kept(std::size_t buffer) const {
    const auto is_ordinary = [&](std::size_t i) { return !jobs_[i].task.spare && !is_rare(jobs_[i]); };
    return (*buffers_)[buffer].external || std::ranges::count_if(readers_[buffer], is_ordinary) > 1;
  }

  void propose(std::size_t index) {
    const Job& product = jobs_[index];
    const std::size_t result = product.task.writes[0];
    const bool kept = is_kept(result);
    Proposal proposal{{index, {}}};
    Alternatives choice{.apart = {product.numbered(*buffers_)}};
    bool is_stored = false;
    for (const std::size_t reader : readers_[result]) {
      if (is_stored || (jobs_[reader].task.spare && kept)) continue;
      std::vector<Job>& jobs = proposal[reader];
      if (jobs_[reader].task.spare) continue;
      is_stored = kept && !is_rare(jobs_[reader]);
      if (!taken_[reader]) jobs = fused(product, jobs_[reader], is_stored);
      if (jobs.empty()) return;
      choice.apart.push_back(jobs_[reader].numbered(*buffers_));
      for (const Job& job : jobs) choice.together.push_back(job.numbered(*buffers_));
      // A budget can then recompute the product without the region, which may update state.
      if (is_stored && options_->spares) jobs.emplace_back(product).task.spare = true;
    }
    if (choice.together.empty() || is_stored != kept) return;
    for (const auto& [job, replacement] : proposal) taken_[job] = true;
    proposals_.push_back(std::move(proposal));
    choices_.push_back(std::move(choice));
  }

  /// The jobs that do the work of both, or none.
  [[nodiscard]] std::vector<Job> fused(const Job& product, const Job& reader, bool stores) const {
    if (reader.kernel.op || reader.kernel.regions.size() != 1 || reader.kernel.regions[0].stencil ||
        reader.seeded != product.seeded || reader.kernel.origin.phase != product.kernel.origin.phase) {
      return {};
    }
    const Region& region = reader.pointwise ? *reader.pointwise : reader.kernel.regions[0];
    const auto may_fuse = [&](const Job& job) { return options_->products.may_fuse(job.numbered(*buffers_)); };
    if (Job whole = joined(product, reader, region, stores); may_fuse(whole)) return {std::move(whole)};
    const auto parts = split_after_stores(region, product.task.writes[0]);
    if (!parts) return {};
    Job first = joined(product, reader, parts->first, stores);
    return may_fuse(first) ? std::vector{std::move(first), with_region(reader, parts->second)} : std::vector<Job>{};
  }

  [[nodiscard]] Job with_region(Job job, const Region& region) const {
    job.task.reads = job.task.writes = {};
    job.kernel.regions.clear();
    job.kernel.traffic = traffic_of(region, *buffers_);
    job.add(region);
    return job;
  }

  [[nodiscard]] Job joined(Job product, const Job& reader, const Region& region, bool stores) const {
    const std::size_t result = std::exchange(product.task.writes, {})[0];
    const std::string parameter = product.kernel.provenance.parameter;
    product.absorb(with_region(reader, region));
    std::erase(product.task.reads, result);
    if (stores) product.use(result, true);
    product.kernel.traffic -= (stores ? 1 : 2) * (*buffers_)[result].bytes;
    product.kernel.provenance.parameter = parameter;
    product.kernel.provenance.fused_bytes += stores ? 0 : (*buffers_)[result].bytes;
    return product;
  }

  std::vector<Job> jobs_;
  const std::vector<algo::Buffer>* buffers_;
  const LoweringOptions* options_;
  /// For each buffer, in order.
  std::vector<std::vector<std::size_t>> readers_;
  std::vector<bool> taken_;
  std::vector<Proposal> proposals_;
  std::vector<Alternatives> choices_;
};

TSCHED_API std::vector<Job> fuse_products(std::vector<Job> jobs, const std::vector<algo::Buffer>& buffers,
                                          const LoweringOptions& options) {
  return ProductFuser(std::move(jobs), buffers, options).run();
}

}  // namespace tsched::detail
