#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tsched/core/parallel.hpp"
#include "tsched/cuda/attention/generate.hpp"
#include "tsched/cuda/nvtx.hpp"
#include "tsched/cuda/product/routes.hpp"
#include "tsched/cuda/tuning/choice_cache.hpp"
#include "tsched/cuda/tuning/parts.hpp"
#include "tsched/cuda/tuning/rations.hpp"
#include "tsched/cuda/tuning/trial.hpp"
#include "tsched/cuda/vendor/extreme_scores.hpp"
#include "tsched/cuda/vendor/library.hpp"
#include "tsched/io/checksum.hpp"

namespace tsched::detail::cuda {

/// Autotunes each distinct kernel: it gets the fastest of its candidates, from the cache or by timing them.
class Tuner {
 public:
  /// Compiling and timing every candidate is slow. So a kernel that may never run gets a *draft*: its first candidate
  /// that works. A product with a region is never drafted, since it is what the drafts are compared with.
  enum class Goal : std::uint8_t {
    time,   ///< only a time, of a draft
    draft,  ///< a candidate that is ready to launch
    best,
    cached,  ///< the best, only left in the cache
  };

  struct Problem {
    Kernel kernel{};
    /// How many kernels have this problem.
    int uses = 0;
    bool is_draft = false;
    bool is_launched = false;
    /// After `solve`, empty only if it is not launched and no candidate works.
    std::optional<Choice> known{};
    /// For a product with a region, each by itself.
    std::vector<const Problem*> parts{};
    /// For a generated kernel: its tilings, and the index of the first one's source in the `CompilerPool`.
    std::vector<Generated> ways{};
    std::size_t first_source = 0;
    Candidate chosen{};
  };

  /// By cache key.
  using Problems = std::map<std::string, Problem>;

  Tuner(const CudaQueue& queue, const Tuning& tuning, std::shared_ptr<std::remove_pointer_t<cudaStream_t>> stream)
      : tuning_(tuning),
        target_{queue.properties().major * 10 + queue.properties().minor, queue.properties().multiProcessorCount},
        cache_(queue, tuning.deterministic                  ? "deterministic"
                      : tuning.effort == algo::Effort::high ? "high"
                                                            : "normal"),
        stream_(std::move(stream)),
        probes_(load(cat(prelude, probe_source, audit_source))) {}

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] Libraries& libraries() { return libraries_; }
  [[nodiscard]] const ProductRoutes& products() const { return products_; }
  [[nodiscard]] const std::shared_ptr<const Module>& probes() const { return probes_; }

  [[nodiscard]] std::shared_ptr<const Module> load(const std::string& source) const {
    if (const std::optional<Choice> known = cache_.find(source)) return std::make_shared<Module>(Cubin{known->cubin});
    const Cubin cubin = compile_source(source, target_.architecture);
    auto module = std::make_shared<Module>(cubin);
    cache_.store(source, {.cubin = cubin.code});
    return module;
  }

  /// Gives each kernel's problem. Sources are written and the cache is read on all cores, since neither needs the GPU.
  std::vector<const Problem*> add(Problems& problems, const std::vector<const Kernel*>& kernels, Goal goal) {
    const auto is_draft = [&](const Kernel& kernel) {
      return (goal == Goal::time || goal == Goal::draft) && (!kernel.op || kernel.regions.empty());
    };
    std::vector<std::string> keys(kernels.size());
    in_parallel(keys.size(),
                [&](std::size_t i) { keys[i] = key_of(*kernels[i]) + (is_draft(*kernels[i]) ? " draft" : ""); });

    std::vector<Problem*> all;
    std::vector<Problems::value_type*> added;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const auto [entry, is_new] = problems.try_emplace(std::move(keys[i]));
      all.push_back(&entry->second);
      if (!is_new) continue;
      entry->second = {.kernel = *kernels[i], .is_draft = is_draft(*kernels[i])};
      added.push_back(&*entry);
    }
    in_parallel(added.size(), [&](std::size_t i) { look_up(added[i]->first, added[i]->second); });
    for (Problem* problem : all) {
      ++problem->uses;
      prepare(problems, *problem, goal);
    }
    return {all.begin(), all.end()};
  }

  /// Our own kernels compile on the other cores while the libraries' are timed. A kernel's parts come before it.
  void solve(Problems& problems) {
    const NvtxRange range("tsched tuning");
    std::vector<Problems::value_type*> open;
    for (auto& entry : problems) {
      if (!entry.second.known) open.push_back(&entry);
    }
    const auto rank = [](const auto* entry) {
      const Problem& problem = entry->second;
      // With the longest sources first, the cores end together.
      const std::int64_t length = problem.ways.empty() ? 0 : std::ssize(problem.ways[0].source);
      return std::tuple(problem.parts.size(), length > 0, -length);
    };
    std::ranges::stable_sort(open, {}, rank);
    if (tuning_.effort != algo::Effort::high) ration(open);
    std::vector<std::string> sources;
    for (auto* entry : open) {
      entry->second.first_source = sources.size();
      for (const Generated& way : entry->second.ways) sources.push_back(way.source);
    }
    const CompilerPool compiler(std::move(sources), target_.architecture);
    for (auto* entry : open) {
      Problem& problem = entry->second;
      try {
        on_behalf_of(problem.kernel, [&] { time_candidates(entry->first, problem, compiler); });
      } catch (const Error& error) {
        if (problem.is_launched || is_out_of_memory(error)) throw;
        log_line("tuning", "passed over: ", error.what());
      }
    }
  }

 private:
  /// Leaves out candidates, so that a graph with very many distinct kernels still compiles in good time.
  /// Products and attention have few to begin with.
  static void ration(std::vector<Problems::value_type*> open) {
    std::erase_if(open, [](const auto* entry) { return entry->second.kernel.op.has_value(); });
    std::vector<Appetite> appetites;
    for (const auto* entry : open) {
      const Problem& problem = entry->second;
      appetites.push_back({problem.uses * Roofline{}.estimate(problem.kernel).microseconds});
      for (const Generated& way : problem.ways)
        appetites.back().costs.push_back(std::ssize(way.source) - std::ssize(prelude));
    }
    const std::vector<std::size_t> counts = rations(appetites, 2_MiB, 256_KiB);
    for (std::size_t i = 0; i < open.size(); ++i) open[i]->second.ways.resize(counts[i]);
  }

  /// Finds the cached choice, or else writes every source of ours that is to be tried.
  void look_up(const std::string& key, Problem& problem) const {
    problem.known = cache_.find(key);
    if (problem.known && !problem.known->cubin.empty()) {
      problem.ways = ways_of(problem, problem.known->method);
      if (problem.ways.empty() || checksum(problem.ways[0].source) != problem.known->source_hash) problem.known.reset();
    }
    if (!problem.known) problem.ways = ways_of(problem);
  }

  /// Loads a cached choice that will be launched. A product with a region that is still to be timed needs its parts.
  void prepare(Problems& problems, Problem& problem, Goal goal) {
    const Kernel& kernel = problem.kernel;
    const bool is_first_launch =
        (goal == Goal::draft || goal == Goal::best) && !std::exchange(problem.is_launched, true);
    if (is_first_launch && problem.known && !on_behalf_of(kernel, [&] { return restore(problem); })) {
      problem.known.reset();
      problem.ways = ways_of(problem);
    }
    if (problem.known || !kernel.op || kernel.regions.empty() || !problem.parts.empty()) return;
    const std::array<KernelPart, 2> parts = kernel_parts(kernel);
    problem.parts = add(problems, {&parts[0].kernel, &parts[1].kernel}, Goal::draft);
  }

  /// A fused kernel's cache key is the source of its first tiling. `look_up` checks the cached winner's source.
  [[nodiscard]] std::string key_of(const Kernel& kernel) const {
    if (!kernel.op) return generate(kernel, target_, tuning_.effort, 1)[0].source;
    if (generates_attention(kernel)) return Libraries::key_of(kernel) + (products_.is_forced() ? " ours" : " either");
    return Libraries::key_of(kernel) + products_.key_of(kernel);
  }

  [[nodiscard]] bool generates_attention(const Kernel& kernel) const {
    return kernel.op && AttentionProblem::of(kernel) && tuning_.fusions.allows("generated attention");
  }

  /// If `method` is given, only that one.
  [[nodiscard]] std::vector<Generated> ways_of(const Problem& problem, std::string_view method = {}) const {
    if (generates_attention(problem.kernel)) {
      const std::size_t count = tuning_.deterministic ? 1 : tuning_.effort == algo::Effort::high ? 15 : 5;
      return generate_attention(problem.kernel, target_, count, method);
    }
    const Kernel& kernel = problem.kernel;
    const std::size_t most = problem.is_draft || tuning_.deterministic || !method.empty() ? 1 : SIZE_MAX;
    if (!kernel.op) return generate(kernel, target_, tuning_.effort, most, method);
    if (const auto* norm = kernel.op->as<op::Norm>())
      return generate(decomposed_norm(*norm, kernel), target_, tuning_.effort, most, method);
    if (is_indexing_kernel(*kernel.op)) return {generate_indexing(kernel)};
    return problem.is_draft ? std::vector<Generated>{} : products_.generate(kernel, method);
  }

  [[nodiscard]] std::vector<Offer> library_offers(const Kernel& kernel, std::optional<Vendor> wanted) {
    if (!kernel.regions.empty()) {
      const std::optional<BlasEpilogue> epilogue = kernel.op ? products_.library_epilogue(kernel) : std::nullopt;
      return epilogue ? libraries_.epilogue_offers(kernel, *epilogue) : std::vector<Offer>{};
    }
    std::vector<Offer> offers = libraries_.offers(kernel, wanted);
    const std::optional<AttentionProblem> attention = AttentionProblem::of(kernel);
    if (!attention) return offers;
    for (Offer& offer : offers) {
      offer.build = [this, attention, flash = std::move(offer.build)] {
        const Candidate whole = guarded(flash(), *attention);
        return needs_lengths(libraries_.platform(), *attention) ? with_lengths(whole, *attention, probes_) : whole;
      };
    }
    return offers;
  }

  [[nodiscard]] Candidate guarded(const Candidate& flash, const AttentionProblem& attention) {
    if (!extreme_scores_) extreme_scores_ = load(cat(prelude, extreme_scores_source));
    return with_extreme_scores(flash, attention, extreme_scores_, target_);
  }

  /// Our attention is exact for any scores, but its gradient is not.
  [[nodiscard]] Candidate load_way(const Kernel& kernel, const Generated& way, const Cubin& cubin) {
    const std::optional<AttentionProblem> attention = kernel.op ? AttentionProblem::of(kernel) : std::nullopt;
    const Candidate loaded = load_generated(way, cubin);
    if (kernel.op && is_indexing_kernel(*kernel.op)) return with_update_in_place(loaded, kernel);
    return attention && attention->backward ? guarded(loaded, *attention) : loaded;
  }

  /// Returns false if the cached choice is no longer on offer.
  bool restore(Problem& problem) {
    const Choice& known = *problem.known;
    if (!known.cubin.empty()) {
      problem.chosen = load_way(problem.kernel, problem.ways[0], {known.cubin});
      return true;
    }
    const std::vector<Offer> offers = library_offers(problem.kernel, vendor_of(known.method));
    const auto offer = std::ranges::find(offers, known.method, &Offer::method);
    if (offer != offers.end()) problem.chosen = offer->build();
    return offer != offers.end();
  }

  void time_candidates(const std::string& key, Problem& problem, const CompilerPool& compiler) {
    const Kernel& kernel = problem.kernel;
    const std::vector<const Problem*>& parts = problem.parts;
    const auto cubin = [&](std::size_t way) -> const Cubin& { return compiler.wait_for(problem.first_source + way); };
    std::vector<Offer> offers;
    for (std::size_t i = 0; i < problem.ways.size(); ++i)
      offers.push_back({problem.ways[i].method, [&, i] { return load_way(kernel, problem.ways[i], cubin(i)); }});
    try {
      if (offers.empty() || !products_.is_forced() || (kernel.op && kernel.op->as<op::Norm>() != nullptr))
        std::ranges::move(library_offers(kernel, {}), std::back_inserter(offers));
    } catch (const Error& error) {
      if (offers.empty() || is_out_of_memory(error)) throw;
      log_line("tuning", "passed over: ", error.what());
    }
    const Candidate reference = parts.empty() ? Candidate{} : in_turn(kernel, {parts[0]->chosen, parts[1]->chosen});
    const Tuned tuned = tune(kernel, offers, tuning_.deterministic || problem.is_draft, libraries_.platform(), *probes_,
                             stream_.get(), reference);
    problem.chosen = tuned.candidate;
    Choice choice{tuned.candidate.method, tuned.microseconds};
    if (!parts.empty()) {
      const double alone = parts[0]->known->microseconds + parts[1]->known->microseconds;
      choice.interference = kernel.regions[0].is_rare ? 0 : std::max(tuned.reference_microseconds - alone, 0.0);
    }
    const auto way = std::ranges::find(problem.ways, choice.method, &Generated::method);
    if (way != problem.ways.end()) {
      choice.cubin = cubin(way - problem.ways.begin()).code;
      choice.source_hash = checksum(way->source);
    }
    problem.known = tuned.lacked_memory ? choice : cache_.store(key, choice);
  }

  /// Names the kernel in any error.
  template <std::invocable Action>
  std::invoke_result_t<Action> on_behalf_of(const Kernel& kernel, Action action) {
    try {
      return action();
    } catch (const Error& error) {
      const std::string lack = kernel.op ? why_no_products(libraries_.platform(), kernel.operands[0].dtype) : "";
      const bool is_short = is_out_of_memory(error);
      fail_call(cat(kernel.describe(), ": ", lack.empty() || is_short ? error.what() : lack), is_short);
    }
  }

  Tuning tuning_;
  Target target_;
  ChoiceCache cache_;
  std::shared_ptr<std::remove_pointer_t<cudaStream_t>> stream_;
  std::shared_ptr<const Module> probes_;
  std::shared_ptr<const Module> extreme_scores_;
  Libraries libraries_{tuning_, target_};
  ProductRoutes products_{tuning_, target_};
};

}  // namespace tsched::detail::cuda
