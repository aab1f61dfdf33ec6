#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/compile/pipeline.hpp"
#include "tsched/dist/passes.hpp"
#include "tsched/dist/whole_batch.hpp"
#include "tsched/report/report.hpp"
#include "tsched/runtime/sharing.hpp"

namespace tsched::detail {

/// Runs the pipeline once for each way of saving memory that is worth trying, and takes the fastest plan that fits.
/// With several ranks, all make the same tries on the same figures.
class Search final : public Planner {
 public:
  using MakeBackend = std::function<AnyBackend(const dist::Agreement&)>;

  Search(MakeBackend make_backend, const Graph& graph, Options options, bool split)
      : make_backend_(std::move(make_backend)),
        graph_(with_own_slots(graph, store_of(*options.state))),
        options_(std::move(options)),
        split_(split),
        store_(&store_of(*options_.state)),
        agreement_(options_.sharding.ranks, store_->queue),
        accumulations_(dist::accumulations_in(graph_)),
        distributes_(options_.sharding.ranks || options_.offload.any() || store_->host_bytes > 0) {
    if (!options_.sharding.ranks) return;
    dist::refuse_drift(graph_);
    graph_ = dist::weigh_ranks(graph_, options_.sharding.ranks->size());
  }

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const std::vector<Accumulation>& accumulations() const override { return accumulations_; }
  [[nodiscard]] bool plans_between_updates() const override { return distributes_ && !accumulations_.empty(); }
  void measure_links() override {
    dist::measure_links(*store_->queue, agreement_, options_.sharding, options_.offload);
  }

  [[nodiscard]] Planned plan(const std::vector<Size>& sizes, bool updates, std::int64_t held) override {
    check_ranks_agree(sizes, updates);
    const auto free = static_cast<double>(store_->queue->available_bytes());
    Planned best =
        fastest(sizes, updates, store_->bytes + held - static_cast<std::int64_t>(agreement_.largest({-free})[0]));
    agreement_.require_same("collectives", dist::fingerprint(best.plan));
    if (store_->entries.empty()) {
      store_->sharding = options_.sharding;
      store_->offload = options_.offload;
    }
    store_->declare(data_of(*std::exchange(best.graph, nullptr)), options_.seed);
    log_line("plan", "a new plan\n", best.report);
    return best;
  }

  [[nodiscard]] Planned fastest(const std::vector<Size>& sizes, bool updates, std::int64_t room) const {
    Graph graph = updates ? functionalize(graph_) : dist::without_update(graph_);
    // The guards must be sharded and offloaded along with the updates.
    if (distributes_) graph = guard_updates(std::move(graph), {.split = split_, .among_ranks = true});
    std::optional<Planned> best;
    std::optional<BudgetError> refusal;
    Tactic chosen;
    const auto attempt = [&](const Tactic& tactic) {
      try {
        Planned made = run(graph, sizes, room, tactic);
        const bool is_better = !best || made.report.predicted_microseconds < best->report.predicted_microseconds;
        if (is_better) std::tie(best, chosen) = std::pair(std::move(made), tactic);
        return is_better;
      } catch (const BudgetError& error) {
        if (!refusal || error.least() < refusal->least()) refusal = error;
        return false;
      }
    };
    const bool has_loops =
        std::ranges::any_of(data_of(graph).nodes, [](const Node& node) { return node.op.as<Control>() != nullptr; });
    for (const bool scarce : {false, true}) {
      if (!best && (!scarce || has_loops)) try_offloading(scarce, best, attempt);
    }
    if (!best) throw BudgetError(*refusal);
    if (options_.memory_budget && options_.sharding.ranks && options_.sharding.stage == 3 &&
        best->report.recomputed == 0) {
      chosen.spare_bytes = *options_.memory_budget - best->report.peak_bytes();
      if (chosen.spare_bytes > 0) attempt(Tactic(chosen));
    }
    return std::move(*best);
  }

 private:
  struct Tactic {
    bool scarce = false;
    bool optimizer_on_host = false;
    bool parameters_on_host = false;
    double offloaded_share = 0;
    std::int64_t spare_bytes = 0;
    bool has_sequel = false;
  };

  /// From less to more on the host, while that makes the plan faster or none has fitted.
  void try_offloading(bool scarce, const std::optional<Planned>& best,
                      const std::function<bool(const Tactic&)>& attempt) const {
    const Offload& allowed = options_.offload;
    if (!options_.memory_budget) {
      attempt({scarce, allowed.optimizer, allowed.parameters, allowed.activations ? 1.0 : 0.0});
      return;
    }
    std::vector<Tactic> placements{{scarce}};
    if (allowed.optimizer) placements.push_back({scarce, true});
    if (allowed.parameters) placements.push_back({scarce, allowed.optimizer, true});
    const auto is_ideal = [&] { return best && best->report.recomputed == 0; };
    for (std::size_t left = placements.size(); Tactic tactic : placements) {
      tactic.has_sequel = --left > 0;
      const auto with_share = [&](double share) {
        tactic.offloaded_share = share;
        return allowed.activations && !is_ideal() && attempt(tactic);
      };
      bool gained = attempt(tactic);
      if (!best && !with_share(1)) continue;
      // From whichever end fitted, towards the other.
      for (const double share : tactic.offloaded_share == 1 ? std::array{0.6, 0.3, 0.15} : std::array{0.15, 0.3, 0.6}) {
        if (!with_share(share)) break;
        gained = true;
      }
      if (is_ideal() || (!gained && tactic.optimizer_on_host)) return;
    }
  }

  [[nodiscard]] Planned run(const Graph& graph, const std::vector<Size>& sizes, std::int64_t room,
                            const Tactic& tactic) const {
    Options options = options_;
    if (distributes_) {
      const auto on_host = [&](const ReadState& state, std::int64_t bytes) {
        if (store_->entries.contains(state.key)) return store_->at(state.key).placement.on_host;
        if (options.memory_budget && bytes < dist::least_moved_bytes) return false;
        return dist::is_slot(state.key) ? tactic.optimizer_on_host
                                        : state.role == Role::parameter && tactic.parameters_on_host;
      };
      for (Pass& pass : dist::passes(options.sharding, options.offload.link,
                                     {on_host, tactic.offloaded_share, tactic.spare_bytes, dist::sums_in(graph_)}))
        options.passes.push_back(std::move(pass));
    }
    return Pipeline(make_backend_(agreement_), options, {split_, tactic.scarce, tactic.has_sequel}, agreement_)
        .run(graph, sizes, room);
  }

  void check_ranks_agree(const std::vector<Size>& sizes, bool updates) const {
    if (!options_.sharding.ranks) return;
    if (store_->roll_call) store_->roll_call->before_plan(sizes);
    agreement_.require_same("graphs", dist::fingerprint(graph_));
    agreement_.require_same("counts of accumulated runs", updates ? 1 : 0);
    const Offload& offload = options_.offload;
    const std::string text = cat(
        options_.sharding.stage, " ", options_.sharding.bucket_bytes, " ", options_.memory_budget.value_or(-1), " ",
        std::uint64_t{options_.seed}, " ", *options_.streams, " ", *options_.scheme, offload.optimizer,
        offload.parameters, offload.activations, options_.sharding.reduce_every_run, options_.deterministic, split_);
    agreement_.require_same("options", hash_text(text));
  }

  MakeBackend make_backend_;
  Graph graph_;
  Options options_;
  bool split_;
  StateStore* store_;
  dist::Agreement agreement_;
  std::vector<Accumulation> accumulations_;
  bool distributes_;
};

}  // namespace tsched::detail
