#pragma once

#include <algorithm>
#include <utility>

#include "tsched/lower/bundle.hpp"

namespace tsched::detail {

class Bundler {
 public:
  explicit Bundler(const Plan& plan)
      : buffers_(&plan.tasks.buffers), is_state_(buffers_->size()), is_read_(buffers_->size()) {
    for (const External& external : plan.externals) is_state_[external.buffer] = external.kind == External::Kind::state;
  }

  [[nodiscard]] std::vector<Job> run(std::vector<Job> jobs) {
    for (const Job& job : jobs) {
      for (const std::size_t buffer : job.task.reads) is_read_[buffer] = true;
    }
    std::vector<Job> rest;
    std::vector<Job> first;
    // Scalars that the optimizer computes for each parameter, such as Adam's bias correction.
    std::vector<Job> factors;
    std::vector<Job> last;
    for (Job& job : jobs) {
      const auto is_final = [&](std::size_t buffer) { return is_state_[buffer] && !is_read_[buffer]; };
      const auto is_given = [&](std::size_t buffer) { return is_state_[buffer] && !(*buffers_)[buffer].replaces; };
      const bool is_small = job.kernel.regions.size() == 1 && !job.kernel.op && !job.task.spare &&
                            !job.kernel.regions[0].stencil && stages_of(job.kernel.regions[0]).size() == 1;
      const bool ends = is_small && std::ranges::all_of(job.task.writes, is_final);
      // What is better recomputed than kept is not made early either.
      const bool may_be_early = is_small && job.kernel.origin.policy != Policy::prefer_recompute;
      const bool starts = may_be_early && !job.task.reads.empty() && std::ranges::all_of(job.task.reads, is_given);
      const Phase phase = job.kernel.origin.phase;
      const bool is_factor = starts && phase == Phase::update && job.kernel.regions[0].elements() == 1;
      (ends ? last : is_factor ? factors : starts && phase == Phase::forward ? first : rest).push_back(std::move(job));
    }

    // Updates go in the order in which their gradients arrive.
    std::vector<std::size_t> written_at(buffers_->size());
    for (std::size_t i = 0; i < rest.size(); ++i) {
      for (const std::size_t buffer : rest[i].task.writes)
        written_at[buffer] = rest[i].task.spare ? written_at[buffer] : i + 1;
    }
    std::vector<std::pair<std::size_t, std::size_t>> arrivals;
    for (std::size_t i = 0; i < last.size(); ++i) {
      std::size_t ready = 0;
      for (const std::size_t buffer : last[i].task.reads) ready = std::max(ready, written_at[buffer]);
      arrivals.emplace_back(ready, i);
    }
    std::ranges::sort(arrivals);
    std::vector<Job> updates;
    for (std::size_t i = arrivals.size(); i-- > 0;) updates.push_back(std::move(last[arrivals[i].second]));

    std::vector<Job> result = gather(std::move(first));
    for (Job& job : gather(std::move(factors))) result.push_back(std::move(job));
    for (Job& job : rest) result.push_back(std::move(job));
    updates = gather(std::move(updates));
    for (std::size_t i = updates.size(); i-- > 0;) result.push_back(std::move(updates[i]));
    return result;
  }

 private:
  /// The first bundle and the last are on the critical path, so bundles start small at those ends and grow.
  [[nodiscard]] static std::vector<Job> gather(std::vector<Job> jobs) {
    constexpr std::int64_t least_bytes = 1 << 20;
    constexpr std::int64_t most_bytes = 64 << 20;
    constexpr std::size_t most_regions = 48;
    std::vector<Job> bundles;
    std::int64_t room = least_bytes;
    for (Job& job : jobs) {
      if (bundles.empty() || bundles.back().kernel.regions.size() == most_regions ||
          bundles.back().kernel.traffic + job.kernel.traffic > room || bundles.back().seeded != job.seeded) {
        if (!bundles.empty()) room = std::min(4 * room, most_bytes);
        bundles.push_back(std::move(job));
        continue;
      }
      bundles.back().absorb(std::move(job));
    }
    return bundles;
  }

  const std::vector<algo::Buffer>* buffers_;
  std::vector<bool> is_state_;
  std::vector<bool> is_read_;
};

TSCHED_API std::vector<Job> bundle_jobs(std::vector<Job> jobs, const Plan& plan) {
  return Bundler(plan).run(std::move(jobs));
}

}  // namespace tsched::detail
