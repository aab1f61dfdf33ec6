#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/compile/make_plan.hpp"
#include "tsched/dist/accumulation.hpp"
#include "tsched/dist/passes.hpp"
#include "tsched/dist/transfers.hpp"
#include "tsched/dist/whole_batch.hpp"
#include "tsched/passes/chunk_logits.hpp"
#include "tsched/passes/guard_updates.hpp"
#include "tsched/report/report.hpp"
#include "tsched/runtime/sharing.hpp"
#include "tsched/state/store.hpp"

namespace tsched::detail {

/// Runs the pipeline once for each way of saving memory that is worth trying, and takes the fastest plan that fits.
/// With several ranks, all make the same tries on the same figures.
class Search final : public Planner {
 public:
  Search(BackendFactory make_backend, const Graph& graph, Options options, CompileMode mode)
      : make_backend_(std::move(make_backend)),
        graph_(with_own_slots(graph, store_of(*options.state))),
        options_(std::move(options)),
        mode_(mode),
        store_(&store_of(*options_.state)),
        agreement_(options_.sharding.ranks, store_->queue),
        accumulations_(dist::accumulations_in(graph_)),
        distributes_(options_.sharding.ranks || options_.offload.any() || store_->host_bytes > 0) {
    if (!options_.sharding.ranks) return;
    dist::refuse_drift(graph_);
    graph_ = dist::weigh_ranks(graph_, options_.sharding.ranks->size());
  }

  [[nodiscard]] const std::vector<Accumulation>& accumulations() const override { return accumulations_; }
  [[nodiscard]] bool plans_between_updates() const override { return distributes_ && !accumulations_.empty(); }
  void measure_links() override {
    dist::measure_links(*store_->queue, agreement_, options_.sharding, options_.offload);
  }

  [[nodiscard]] Planned plan(const std::vector<Size>& sizes, RunKind kind, std::int64_t held) override {
    check_ranks_agree(sizes, kind);
    const auto free = static_cast<double>(store_->queue->available_bytes());
    Planned best =
        fastest(sizes, kind, store_->bytes + held - static_cast<std::int64_t>(agreement_.largest({-free})[0]));
    agreement_.require_same("collectives", dist::fingerprint(best.plan));
    if (store_->entries.empty()) {
      store_->sharding = options_.sharding;
      store_->offload = options_.offload;
    }
    store_->declare(data_of(*std::exchange(best.graph, nullptr)), options_.seed);
    log_line("plan", "a new plan\n", best.report);
    return best;
  }

  [[nodiscard]] Planned fastest(const std::vector<Size>& sizes, RunKind kind, std::int64_t room) const {
    Graph graph = kind == RunKind::updating ? functionalize(graph_) : dist::without_update(graph_);
    // The guards must be sharded and offloaded along with the updates.
    if (distributes_) graph = guard_updates(std::move(graph), {.split = mode_.split, .among_ranks = true});
    std::optional<Planned> best;
    std::optional<BudgetError> refusal;
    Tactic chosen;
    LogitChunks logits;
    const auto attempt = [&](const Tactic& tactic) {
      try {
        logits.count = tactic.logit_chunks;
        Planned made = run(graph, sizes, room, tactic, logits);
        const bool is_better = !best || made.report.predicted_microseconds < best->report.predicted_microseconds;
        if (is_better) std::tie(best, chosen) = std::pair(std::move(made), tactic);
        return is_better;
      } catch (const BudgetError& error) {
        if (!refusal || error.least() < refusal->least()) refusal = error;
        return false;
      }
    };
    const bool has_loops = has_op<Control>(graph);
    const bool may_copy =
        options_.weight_copies && options_.fuse && !distributes_ && !mode_.split && casts_weights(graph);
    if (may_copy && !options_.memory_budget) attempt({.copies_weights = true});
    for (const bool unfused : {false, true}) {
      // A fused kernel holds all its operands at once. But on a GPU, fusion changes the order of sums.
      if (best || (unfused && (!options_.fuse || options_.deterministic))) break;
      for (const int chunks : {1, 4, 16}) {
        Tactic tactic{.unfused = unfused, .logit_chunks = chunks};
        try_offloading(tactic, best, attempt);
        tactic.checkpoints_scans = true;
        if (has_loops && (!best || chosen.checkpoints_scans)) try_offloading(tactic, best, attempt);
        if (logits.bytes < least_chunked_bytes) break;
        if (best && (chosen.logit_chunks != chunks || !may_gain_by_chunks(*best, chosen, logits.bytes / chunks))) break;
      }
    }
    if (!best) throw BudgetError(*refusal);
    if (may_copy && options_.memory_budget && best->report.recomputed == 0) {
      chosen.copies_weights = true;
      attempt(Tactic(chosen));
    }
    // What is left of the budget can keep parameters gathered from forward to backward.
    if (options_.memory_budget && options_.sharding.ranks && options_.sharding.stage == 3 &&
        best->report.recomputed == 0) {
      chosen.spare_bytes = *options_.memory_budget - best->report.peak_bytes();
      if (chosen.spare_bytes > 0) attempt(Tactic(chosen));
    }
    return std::move(*best);
  }

 private:
  /// One way of saving memory.
  struct Tactic {
    bool unfused = false;
    bool checkpoints_scans = false;
    /// See `chunk_logits`.
    int logit_chunks = 1;
    bool optimizer_on_host = false;
    bool parameters_on_host = false;
    /// See `dist::Choices`.
    double offloaded_share = 0;
    std::int64_t spare_bytes = 0;
    /// A later try will put more state on the host, so this one need not find its least budget.
    bool fails_fast = false;
    /// See `copy_weights`. It takes memory, so under a budget it is the last try.
    bool copies_weights = false;
  };

  static constexpr std::int64_t least_chunked_bytes = 1_MiB;

  /// Whether a plan pays time for memory, of which its logits hold a fair share. Chunks change the order of sums, so
  /// with `deterministic` they are only for a budget that nothing else meets.
  [[nodiscard]] bool may_gain_by_chunks(const Planned& plan, const Tactic& tactic, std::int64_t held) const {
    const bool offloads = tactic.optimizer_on_host || tactic.parameters_on_host || tactic.offloaded_share > 0;
    const bool pays = plan.report.recomputed > 0 || tactic.checkpoints_scans || (offloads && options_.memory_budget);
    return pays && !options_.deterministic && held > plan.report.peak_bytes() / 16;
  }

  [[nodiscard]] static bool casts_weights(const Graph& graph) {
    const GraphData& data = data_of(graph);
    return std::ranges::any_of(data.nodes, [&](const Node& node) {
      return node.op.as<Cast>() != nullptr && is_half(data.type(node.results[0]).dtype) &&
             data.producer(data.base_of(node.inputs[0])).op.as<ReadState>() != nullptr;
    });
  }

  /// Puts more and more on the host, for as long as no plan has fitted or that gives a faster one.
  void try_offloading(Tactic start, const std::optional<Planned>& best,
                      const std::function<bool(const Tactic&)>& attempt) const {
    const Offload& allowed = options_.offload;
    std::vector<Tactic> placements{start};
    start.optimizer_on_host = allowed.optimizer;
    if (allowed.optimizer) placements.push_back(start);
    start.parameters_on_host = allowed.parameters;
    if (allowed.parameters) placements.push_back(start);
    if (!options_.memory_budget) {
      start.offloaded_share = allowed.activations ? 1 : 0;
      attempt(start);
      return;
    }
    const auto is_ideal = [&] { return best && best->report.recomputed == 0; };
    for (std::size_t left = placements.size(); Tactic tactic : placements) {
      tactic.fails_fast = --left > 0;
      const auto with_share = [&](double share) {
        tactic.offloaded_share = share;
        return allowed.activations && !is_ideal() && attempt(tactic);
      };
      bool gained = attempt(tactic);
      if (!best && !with_share(1)) continue;
      // Start from the share that fitted, all or none, and move towards the other while the plan gets faster.
      for (const double share : tactic.offloaded_share == 1 ? std::array{0.6, 0.3, 0.15} : std::array{0.15, 0.3, 0.6}) {
        if (!with_share(share)) break;
        gained = true;
      }
      if (is_ideal() || (!gained && tactic.optimizer_on_host)) return;
    }
  }

  [[nodiscard]] Planned run(const Graph& graph, const std::vector<Size>& sizes, std::int64_t room, const Tactic& tactic,
                            LogitChunks& logits) const {
    Options options = options_;
    options.fuse = options.fuse && !tactic.unfused;
    if (distributes_) {
      const auto on_host = [&](const ReadState& state, std::int64_t bytes) {
        if (store_->entries.contains(state.key)) return store_->at(state.key).placement.on_host;
        if (store_->adopted.contains(state.key)) return false;
        if (options.memory_budget && bytes < dist::least_moved_bytes) return false;
        return state.is_slot() ? tactic.optimizer_on_host : state.role == Role::parameter && tactic.parameters_on_host;
      };
      const dist::Choices choices{.on_host = on_host,
                                  .offloaded_share = tactic.offloaded_share,
                                  .spare_bytes = tactic.spare_bytes,
                                  .sums = dist::sums_in(graph_)};
      for (Pass& pass : dist::passes(options.sharding, options.offload.link, choices))
        options.passes.push_back(std::move(pass));
    }
    std::shared_ptr<Backend> backend = make_backend_();
    backend->slowest_of_ranks = [agreement = agreement_](double time) { return agreement.largest({time})[0]; };
    const PlanRequest request{.sizes = sizes,
                              .room = room,
                              .mode = mode_,
                              .checkpoints_scans = tactic.checkpoints_scans,
                              .fails_fast = tactic.fails_fast,
                              .for_refresh = tactic.copies_weights ? make_backend_ : nullptr,
                              .logits = &logits};
    return make_plan(graph, options, request, std::move(backend), agreement_);
  }

  void check_ranks_agree(const std::vector<Size>& sizes, RunKind kind) const {
    if (!options_.sharding.ranks) return;
    if (store_->roll_call) store_->roll_call->before_plan(sizes);
    agreement_.require_same("graphs", dist::fingerprint(graph_));
    agreement_.require_same("counts of accumulated runs", kind == RunKind::updating ? 1 : 0);
    const Offload& offload = options_.offload;
    const std::string text =
        cat(options_.sharding.stage, " ", options_.sharding.bucket_bytes, " ", options_.memory_budget.value_or(-1), " ",
            std::uint64_t{options_.seed}, " ", *options_.streams, " ", *options_.scheme, offload.optimizer,
            offload.parameters, offload.activations, options_.sharding.reduce_every_run, options_.deterministic,
            mode_.split);
    agreement_.require_same("options", hash_text(text));
  }

  BackendFactory make_backend_;
  Graph graph_;
  Options options_;
  CompileMode mode_;
  StateStore* store_;
  dist::Agreement agreement_;
  std::vector<Accumulation> accumulations_;
  bool distributes_;
};

}  // namespace tsched::detail
