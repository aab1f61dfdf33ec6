#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/lower/fuse_products.hpp"
#include "tsched/plan/epilogue.hpp"

namespace tsched::detail {

class ProductFuser {
 public:
  ProductFuser(std::vector<Job> jobs, const std::vector<algo::Buffer>& buffers, const LoweringOptions& options)
      : jobs_(std::move(jobs)),
        buffers_(&buffers),
        options_(&options),
        readers_(buffers.size()),
        seeded_at_(buffers.size()),
        taken_(jobs_.size()) {
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      for (const std::size_t buffer : jobs_[i].task.reads) readers_[buffer].push_back(i);
    }
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      const Job& job = jobs_[i];
      if (job.task.spare) continue;
      // One that needs no gradient may still read from a kernel that does, as from a loss's that has its gradient too.
      std::size_t inherited = 0;
      for (const std::size_t buffer : job.task.reads) inherited = std::max(inherited, seeded_at_[buffer]);
      for (const std::size_t buffer : job.task.writes) {
        const auto first = std::ranges::find_if(readers_[buffer], [&](std::size_t next) { return is_ordinary(next); });
        const std::size_t own = job.kernel.op && first != readers_[buffer].end() ? *first : i;
        seeded_at_[buffer] = std::max(seeded_at_[buffer], job.seeded ? own : inherited);
      }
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
    const std::vector<bool> adopted = options_->products.pays(choices_, settled());
    std::map<std::size_t, std::vector<Job>> replacements;
    for (std::size_t i = 0; i < proposals_.size(); ++i) {
      if (adopted[i]) replacements.merge(proposals_[i]);
    }
    std::vector<Job> result;
    std::vector<std::size_t> turns;
    for (std::size_t i = 0; i < jobs_.size(); ++i) {
      const bool is_replaced = replacements.contains(i);
      if (!is_replaced) result.push_back(std::move(jobs_[i]));
      for (Job& job : replacements[i]) result.push_back(std::move(job));
      turns.resize(result.size(), is_replaced && turns_.contains(i) ? turns_.at(i) : i);
    }
    return in_turn(std::move(result), std::move(turns));
  }

 private:
  /// By job, those that take its place.
  using Proposal = std::map<std::size_t, std::vector<Job>>;

  /// An update hides behind the next tile's products, so each processor must get several tiles.
  static constexpr std::int64_t least_updated_elements = 1 << 22;

  [[nodiscard]] std::vector<Kernel> settled() const {
    std::vector<Kernel> kernels;
    for (std::size_t i = 0; i < jobs_.size() && !choices_.empty(); ++i) {
      const Kernel& kernel = jobs_[i].kernel;
      if (!taken_[i] && !jobs_[i].task.spare && kernel.op && !kernel.is_users() && kernel.bodies.empty())
        kernels.push_back(jobs_[i].numbered(*buffers_));
    }
    return kernels;
  }

  /// Sorts jobs by their turns. One whose turn has moved ahead takes along those that it reads from.
  [[nodiscard]] std::vector<Job> in_turn(std::vector<Job> jobs, std::vector<std::size_t> turns) const {
    std::vector<std::size_t> due(buffers_->size(), SIZE_MAX);
    std::vector<std::pair<std::size_t, std::size_t>> order;
    for (std::size_t i = jobs.size(); i-- > 0;) {
      if (!jobs[i].task.spare) {
        for (const std::size_t buffer : jobs[i].task.writes) turns[i] = std::min(turns[i], due[buffer]);
        for (const std::size_t buffer : jobs[i].task.reads) due[buffer] = std::min(due[buffer], turns[i]);
      }
      order.emplace_back(turns[i], i);
    }
    std::ranges::sort(order);
    std::vector<Job> sorted;
    for (const auto& [turn, i] : order) sorted.push_back(std::move(jobs[i]));
    return sorted;
  }

  /// Whether a reader can take the turn of a product in backward, since it needs no gradient that comes later.
  [[nodiscard]] bool is_ready(std::size_t index, const Job& reader) const {
    return jobs_[index].seeded && std::ranges::all_of(reader.task.reads, [&](std::size_t buffer) {
             return buffer == jobs_[index].task.writes[0] || seeded_at_[buffer] < index;
           });
  }

  [[nodiscard]] static bool is_large_update(const Job& gradient, const Job& reader) {
    return gradient.kernel.origin.phase == Phase::backward && reader.kernel.origin.phase == Phase::update &&
           product(gradient.kernel.operands[2].layout.sizes) >= least_updated_elements;
  }

  [[nodiscard]] static bool is_rare(const Job& job) {
    return job.kernel.regions.size() == 1 && job.kernel.regions[0].is_rare;
  }

  [[nodiscard]] bool is_ordinary(std::size_t job) const { return !jobs_[job].task.spare && !is_rare(jobs_[job]); }

  /// A sweep that is usually skipped gets a copy of the product, so it is no reason to keep that.
  [[nodiscard]] bool is_kept(std::size_t buffer) const {
    return (*buffers_)[buffer].external ||
           std::ranges::count_if(readers_[buffer], [&](std::size_t job) { return is_ordinary(job); }) > 1;
  }

  void propose(std::size_t index) {
    const Job& product = jobs_[index];
    const std::size_t result = product.task.writes[0];
    const bool kept = is_kept(result);
    Proposal proposal{{index, {}}};
    Alternatives choice{.apart = {product.numbered(*buffers_)}};
    bool is_stored = false;
    bool has_passed = false;
    for (const std::size_t reader : readers_[result]) {
      const Job& next = jobs_[reader];
      if (is_stored || (next.task.spare && kept)) continue;
      if (next.task.spare) {
        proposal[reader] = {};
        continue;
      }
      const bool stores = kept && !is_rare(next);
      // Left in its turn, an update would hold the product's operands, and a later reader would delay an earlier one.
      const bool updates = !kept && is_large_update(product, next);
      const bool moves = updates || (stores && has_passed);
      const bool suits = !taken_[reader] && (updates || next.kernel.origin.phase == product.kernel.origin.phase) &&
                         (!moves || is_ready(index, next));
      std::vector<Job> made = suits ? fused(product, next, stores) : std::vector<Job>{};
      if (made.empty() && !stores) return;
      has_passed = has_passed || made.empty();
      if (made.empty()) continue;
      is_stored = stores;
      turns_[reader] = moves ? index : reader;
      std::vector<Job>& jobs = proposal[reader] = std::move(made);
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
        reader.seeded != product.seeded) {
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
  /// For each buffer, the last turn of a job before it that needs a gradient. A product may move to its reader's.
  std::vector<std::size_t> seeded_at_;
  std::vector<bool> taken_;
  /// For a reader that is offered a product, the job whose turn they take together.
  std::map<std::size_t, std::size_t> turns_;
  std::vector<Proposal> proposals_;
  std::vector<Alternatives> choices_;
};

TSCHED_API std::vector<Job> fuse_products(std::vector<Job> jobs, const std::vector<algo::Buffer>& buffers,
                                          const LoweringOptions& options) {
  return ProductFuser(std::move(jobs), buffers, options).run();
}

}  // namespace tsched::detail
