#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tsched/cuda/executable.hpp"
#include "tsched/cuda/time_steps.hpp"
#include "tsched/cuda/tuning/choice_cache.hpp"
#include "tsched/cuda/tuning/trial.hpp"
#include "tsched/cuda/user_launch.hpp"
#include "tsched/cuda/vendor/extreme_scores.hpp"
#include "tsched/cuda/vendor/library.hpp"

namespace tsched::detail::cuda {

/// Autotunes each distinct kernel: it gets the fastest of its candidates, from the cache or by timing them.
class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<CudaQueue> queue, const Tuning& tuning, bool captures)
      : queue_(std::move(queue)),
        tuning_(tuning),
        captures_(captures),
        target_{queue_->properties().major * 10 + queue_->properties().minor, queue_->properties().multiProcessorCount},
        cache_(*queue_, cat(tuning.deterministic                  ? "deterministic"
                            : tuning.effort == algo::Effort::high ? "high"
                                                                  : "normal")),
        stream_(make_stream()),
        probes_(load(cat(prelude, probe_source, audit_source))) {}

  [[nodiscard]] bool keeps(const Op& op, const Call& call) const override {
    return op.runs_on_cuda() || is_library_candidate(op, call, tuning_.fusions);
  }
  [[nodiscard]] bool try_out(const Op& op, const Call& call) override {
    return op.runs_on_cuda() || libraries_.keeps(op, call, measure());
  }
  [[nodiscard]] Graph specialize(Graph graph) override { return libraries_.specialize(std::move(graph), measure()); }

  [[nodiscard]] std::vector<KernelChoice> choose(const std::vector<Kernel>& kernels) override {
    const OnDevice current(queue_->device());
    const NvtxRange range("tsched tuning");
    std::map<std::string, Problem> problems;
    std::vector<const Problem*> problem_of;
    for (const Kernel& kernel : kernels) {
      if (!kernel.bodies.empty() && !control_) {
        control_ = load(std::string(loop_control_source));
        loop_control_ = control_->kernel("loop_control");
      }
      if (kernel.is_users() || !kernel.bodies.empty()) {
        problem_of.push_back(nullptr);
        continue;
      }
      const auto [entry, added] = problems.try_emplace(key_of(kernel), Problem{&kernel});
      if (added) entry->second.known = cache_.find(entry->first);
      problem_of.push_back(&entry->second);
    }

    // Our own kernels compile on the other cores while the libraries' are timed.
    std::vector<std::string> sources;
    for (auto& [key, problem] : problems) {
      if (!problem.kernel->op) generate_for(problem, sources);
    }
    const CompilerPool compiler(std::move(sources), target_.architecture);
    for (const bool libraries : {true, false}) {
      for (auto& [key, problem] : problems) {
        if (problem.kernel->op.has_value() == libraries) solve(key, problem, compiler);
      }
    }

    candidates_.clear();
    WarmUpMemory scratch;
    std::vector<KernelChoice> choices;
    for (const Problem* problem : problem_of) {
      if (problem == nullptr) {
        const Kernel& kernel = kernels[choices.size()];
        auto [choice, candidate] =
            kernel.is_users() ? adopt(kernel, scratch, stream_.get()) : std::pair<KernelChoice, Candidate>{};
        choices.push_back(std::move(choice));
        candidates_.push_back(std::move(candidate));
        continue;
      }
      const double time = problem->known->microseconds;

      choices.push_back({problem->chosen.method, time, share_of(*problem->kernel, time), problem->chosen.workspace});
      choices.back().fallbacks = libraries_.fallbacks_of(kernels[choices.size() - 1]);
      candidates_.push_back(problem->chosen);
      for (const Generated& way : problem->ways) {
        if (way.method == problem->chosen.method) choices.back().source = way.source;
      }
    }
    return choices;
  }

  [[nodiscard]] std::unique_ptr<Executable> instantiate(const Plan& plan, std::vector<Arguments> steps,
                                                        Half half) override {
    const OnDevice current(queue_->device());
    const NvtxRange range("tsched capture");
    Launches launches{&plan, candidates_, std::move(steps), control_, loop_control_};
    if (queue_->is_recording())
      return std::make_unique<GuestRecording>(queue_, std::move(launches), parts_of(plan, half, true));
    for (const algo::Step& step : plan.schedule.steps) reserve(plan.kernels[step.task], step.stream);
    return std::make_unique<CudaExecutable>(queue_, std::move(launches), parts_of(plan, half, captures_), stream_.get(),
                                            probes_);
  }

  [[nodiscard]] std::unique_ptr<Executable> instantiate_once(const Plan& plan, std::vector<Arguments> steps,
                                                             Half half) override {
    if (!plain_parts_.contains(half)) {
      const OnDevice current(queue_->device());
      for (const algo::Step& step : plan.schedule.steps) reserve(plan.kernels[step.task], step.stream);
      auto parts = std::make_shared<std::vector<PlainPart>>();
      for (const Part& part : parts_of(plan, half, false)) parts->emplace_back(plan, part);
      plain_parts_[half] = std::move(parts);
    }
    return std::make_unique<PlainExecutable>(
        queue_, Launches{&plan, candidates_, std::move(steps), control_, loop_control_}, plain_parts_[half]);
  }

  [[nodiscard]] std::vector<double> time_steps(const Plan& plan, std::vector<Arguments> steps) override {
    const OnDevice current(queue_->device());
    for (const algo::Step& step : plan.schedule.steps) reserve(plan.kernels[step.task], step.stream);
    return cuda::time_steps({&plan, candidates_, std::move(steps), control_, loop_control_}, captures_, *queue_,
                            stream_.get(), *probes_);
  }

 private:
  struct Problem {
    const Kernel* kernel = nullptr;
    std::optional<Choice> known{};
    /// For a fused kernel: its tilings, and the index of the first one's source in the `CompilerPool`.
    std::vector<Generated> ways{};
    std::size_t first_source = 0;
    Candidate chosen{};
  };

  [[nodiscard]] Libraries::Measure measure() {
    return [this](const Kernel& kernel) {
      // The ranks take the largest time, so failures are sent as huge times: a refusal, and above it a lack of memory.
      constexpr double refused = std::numeric_limits<double>::max();
      double time = 0;
      try {
        time = choose({kernel})[0].microseconds;
      } catch (const Error& error) {
        time = slowest_of_ranks(is_out_of_memory(error) ? HUGE_VAL : refused);
        if (time == refused || is_out_of_memory(error)) throw;
      }
      if (!std::isinf(time)) time = slowest_of_ranks(time);
      if (std::isinf(time)) throw OutOfMemory(cat(kernel.describe(), ": another rank ran out of memory"));
      if (time == refused) fail(kernel.describe(), ": another rank has no kernel for it");
      return time;
    };
  }

  [[nodiscard]] std::shared_ptr<const Module> load(const std::string& source) const {
    if (const std::optional<Choice> known = cache_.find(source)) return std::make_shared<Module>(Cubin{known->cubin});
    const Cubin cubin = compile_source(source, target_.architecture);
    auto module = std::make_shared<Module>(cubin);
    cache_.store(source, {.cubin = cubin.code});
    return module;
  }

  void reserve(const Kernel& kernel, int lane) {
    libraries_.reserve(vendor_of(candidates_[kernel.number].method), lane);
    for (const std::shared_ptr<Plan>& body : kernel.bodies) {
      for (const Kernel& inner : body->kernels) reserve(inner, lane);
    }
  }

  /// The fraction of the GPU that a kernel occupies. Overlap hides a short kernel's launch, ramp-up and tail, but long
  /// kernels only take processors and cache from each other.
  [[nodiscard]] static double share_of(const Kernel& kernel, double microseconds) {
    constexpr double long_kernel = 60;
    constexpr double idle = 8;
    if (microseconds > long_kernel) return 1;
    return std::clamp(std::max(Roofline{}.busy(kernel) / microseconds, 1 - idle / microseconds), 0.1, 0.9);
  }

  /// A fused kernel's cache key is the source of its first tiling. `generate_for` checks the cached winner's source.
  [[nodiscard]] std::string key_of(const Kernel& kernel) const {
    if (!kernel.op) return generate(kernel, target_, tuning_.effort, 1)[0].source;
    return Libraries::key_of(kernel);
  }

  void generate_for(Problem& problem, std::vector<std::string>& sources) const {
    const Kernel& kernel = *problem.kernel;
    if (problem.known) {
      problem.ways = generate(kernel, target_, tuning_.effort, 1, problem.known->method);
      if (!problem.ways.empty() && hash_text(problem.ways[0].source) == problem.known->source_hash) return;
      problem.known.reset();
    }
    problem.ways = generate(kernel, target_, tuning_.effort, tuning_.deterministic ? 1 : SIZE_MAX);
    problem.first_source = sources.size();
    for (const Generated& way : problem.ways) sources.push_back(way.source);
  }

  [[nodiscard]] std::vector<Offer> library_offers(const Kernel& kernel, std::optional<Vendor> wanted) {
    std::vector<Offer> offers = libraries_.offers(kernel, wanted);
    const std::optional<AttentionProblem> attention = AttentionProblem::of(kernel);
    if (!attention) return offers;
    if (!extreme_scores_) extreme_scores_ = load(cat(prelude, extreme_scores_source));
    for (Offer& offer : offers) {
      offer.build = [this, attention, flash = std::move(offer.build)] {
        const Candidate whole = with_extreme_scores(flash(), *attention, extreme_scores_, target_);
        return needs_lengths(libraries_.platform(), *attention) ? with_lengths(whole, *attention, probes_) : whole;
      };
    }
    return offers;
  }

  /// Returns false if the cached choice is no longer on offer.
  bool restore(Problem& problem) {
    const Choice& known = *problem.known;
    if (!problem.kernel->op) {
      problem.chosen = load_generated(problem.ways[0], {known.cubin});
      return true;
    }
    const std::vector<Offer> offers = library_offers(*problem.kernel, vendor_of(known.method));
    const auto offer = std::ranges::find(offers, known.method, &Offer::method);
    if (offer != offers.end()) problem.chosen = offer->build();
    return offer != offers.end();
  }

  void solve(const std::string& key, Problem& problem, const CompilerPool& compiler) {
    const Kernel& kernel = *problem.kernel;
    try {
      if (problem.known && restore(problem)) return;
      std::vector<Offer> offers = kernel.op ? library_offers(kernel, {}) : std::vector<Offer>{};
      const auto cubin = [&](std::size_t way) -> const Cubin& { return compiler.wait_for(problem.first_source + way); };
      for (std::size_t i = 0; i < problem.ways.size(); ++i) {
        offers.push_back({problem.ways[i].method, [&, i] { return load_generated(problem.ways[i], cubin(i)); }});
      }
      const Tuned tuned = tune(kernel, offers, tuning_.deterministic, libraries_.platform(), *probes_, stream_.get());
      const auto way =
          static_cast<std::size_t>(std::ranges::find(offers, tuned.candidate.method, &Offer::method) - offers.begin());
      problem.chosen = tuned.candidate;
      problem.known = Choice{tuned.candidate.method, tuned.microseconds};
      if (!kernel.op) {
        problem.known->cubin = cubin(way).code;
        problem.known->source_hash = hash_text(problem.ways[way].source);
      }
      if (!tuned.lacked_memory) problem.known = cache_.store(key, *problem.known);
    } catch (const Error& error) {
      const std::string lack = kernel.op ? why_no_products(libraries_.platform(), kernel.operands[0].dtype) : "";
      const bool is_short = is_out_of_memory(error);
      fail_call(cat(kernel.describe(), ": ", lack.empty() || is_short ? error.what() : lack), is_short);
    }
  }

  std::shared_ptr<CudaQueue> queue_;
  Tuning tuning_;
  bool captures_;
  Target target_;
  ChoiceCache cache_;
  /// Candidates are tried and captured on a stream of their own, apart from programs that are running.
  std::shared_ptr<std::remove_pointer_t<cudaStream_t>> stream_;
  std::shared_ptr<const Module> probes_;
  std::shared_ptr<const Module> extreme_scores_;
  std::shared_ptr<const Module> control_;
  const void* loop_control_ = nullptr;
  Libraries libraries_{tuning_, target_};
  std::vector<Candidate> candidates_;
  std::map<Half, PlainExecutable::Parts> plain_parts_;
};

}  // namespace tsched::detail::cuda
