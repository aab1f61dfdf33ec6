#pragma once

// Ranks that planned from different figures could differ in their collectives, so they share every figure first.

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/core/distribution.hpp"
#include "tsched/core/hash.hpp"
#include "tsched/core/linkage.hpp"
#include "tsched/core/queue.hpp"

namespace tsched::detail::dist {

class Agreement {
 public:
  Agreement() = default;
  Agreement(Ranks ranks, std::shared_ptr<Queue> queue) : ranks_(std::move(ranks)), queue_(std::move(queue)) {}

  /// An error on every rank, unless all give the same fingerprint.
  void require_same(std::string_view what, std::uint64_t fingerprint) const {
    const std::vector<std::uint64_t> all = exchange(std::vector{mix(hash_text(what), fingerprint)});
    std::vector<std::size_t> others;
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      if (all[rank] != all[0]) others.push_back(rank);
    }
    if (!others.empty()) fail("the ranks disagree: rank ", join(others), " and rank 0 have different ", what);
  }

  /// Each figure's largest over the ranks.
  [[nodiscard]] std::vector<double> largest(std::vector<double> mine) const {
    require_same("steps of compiling", mine.size());
    const std::vector<double> all = exchange(mine);
    for (std::size_t i = 0; i < all.size(); ++i) mine[i % mine.size()] = std::max(mine[i % mine.size()], all[i]);
    return mine;
  }

  /// Gives each kernel the largest of the ranks' costs.
  void share_costs(std::vector<KernelChoice>& choices) const {
    std::vector<double> figures;
    for (const KernelChoice& choice : choices)
      figures.insert(figures.end(), {choice.microseconds, choice.share, static_cast<double>(choice.workspace)});
    figures = largest(std::move(figures));
    for (std::size_t i = 0; i < choices.size(); ++i) {
      choices[i].microseconds = figures[3 * i];
      choices[i].share = figures[3 * i + 1];
      choices[i].workspace = static_cast<std::int64_t>(figures[3 * i + 2]);
    }
  }

 private:
  template <class T>
    requires std::is_arithmetic_v<T>
  [[nodiscard]] std::vector<T> exchange(const std::vector<T>& mine) const {
    if (!ranks_ || mine.empty()) return mine;
    queue_->wait();  // The collectives of earlier runs come first.
    const std::vector<std::byte> bytes = ranks_->exchange(std::as_bytes(std::span(mine)));
    std::vector<T> all(bytes.size() / sizeof(T));
    std::memcpy(all.data(), bytes.data(), bytes.size());
    return all;
  }

  Ranks ranks_;
  std::shared_ptr<Queue> queue_;
};

/// A hash of its ops, their types and their connections, bodies included. The lines that they were written on may
/// differ.
[[nodiscard]] TSCHED_API std::uint64_t fingerprint(const Graph& graph);

/// A hash of the collectives in the order of their launches.
[[nodiscard]] TSCHED_API std::uint64_t fingerprint(const Plan& plan);

/// Times the links between the ranks and to the host, and puts the figures in the options.
TSCHED_API void measure_links(Queue& queue, const Agreement& agreement, Sharding& sharding, Offload& offload);

}  // namespace tsched::detail::dist
