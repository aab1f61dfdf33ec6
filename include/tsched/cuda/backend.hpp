#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tsched/backend/row_products.hpp"
#include "tsched/cuda/executable.hpp"
#include "tsched/cuda/time_steps.hpp"
#include "tsched/cuda/tuning/tuner.hpp"
#include "tsched/cuda/user_launch.hpp"
#include "tsched/cuda/vendor/warm_up.hpp"

namespace tsched::detail::cuda {

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::shared_ptr<CudaQueue> queue, const Tuning& tuning, bool captures)
      : queue_(std::move(queue)), fusions_(tuning.fusions), captures_(captures), tuner_(*queue_, tuning, stream_) {}

  void expect(const Graph& graph) override { warm_up_.start(graph, queue_->device(), tuner_.target()); }

  [[nodiscard]] bool keeps(const Op& op, const Call& call) const override {
    return op.runs_on_cuda() || is_library_candidate(op, call, fusions_);
  }
  [[nodiscard]] bool try_out(const Op& op, const Call& call) override {
    return op.runs_on_cuda() || tuner_.libraries().keeps(op, call, measure());
  }
  [[nodiscard]] Graph specialize(Graph graph) override {
    return fusions_.allows("row product") ? expand_row_products(std::move(graph)) : std::move(graph);
  }
  [[nodiscard]] bool may_fuse(const Kernel& kernel) const override { return tuner_.products().may_fuse(kernel); }

  [[nodiscard]] std::vector<bool> pays(const std::vector<Alternatives>& choices,
                                       const std::vector<Kernel>& settled) override {
    const OnDevice current(queue_->device());
    warm_up_.wait();
    const bool always = tuner_.products().always_fuses();
    std::vector<const Kernel*> kernels;
    // For each kernel, its choice and the sign of its time.
    std::vector<std::pair<std::size_t, double>> terms;
    for (std::size_t i = 0; i < choices.size(); ++i) {
      for (const Kernel& kernel : choices[i].together) kernels.push_back(&kernel);
      terms.resize(kernels.size(), {i, 1});
      if (always) continue;
      for (const Kernel& kernel : choices[i].apart) kernels.push_back(&kernel);
      terms.resize(kernels.size(), {i, -1});
    }
    Tuner::Problems problems;
    const std::vector<const Tuner::Problem*> problem_of = tuner_.add(problems, kernels, Tuner::Goal::time);
    std::vector<const Kernel*> meanwhile;
    for (const Kernel& kernel : settled) meanwhile.push_back(&kernel);
    if (!std::ranges::all_of(problem_of, [](const Tuner::Problem* problem) { return problem->known.has_value(); }))
      tuner_.add(problems, meanwhile, Tuner::Goal::cached);
    tuner_.solve(problems);

    std::vector<double> losses(choices.size());
    for (std::size_t k = 0; k < kernels.size(); ++k) {
      const auto [choice, sign] = terms[k];
      const std::optional<Choice>& known = problem_of[k]->known;
      losses[choice] += known ? sign * (known->microseconds - known->interference) : HUGE_VAL;
    }
    std::vector<bool> answers;
    for (const double loss : losses) answers.push_back(slowest_of_ranks(loss) < (always ? HUGE_VAL : 0));
    return answers;
  }

  [[nodiscard]] std::vector<KernelChoice> choose(const std::vector<Kernel>& kernels) override {
    const OnDevice current(queue_->device());
    warm_up_.wait();
    const auto is_tuned = [](const Kernel& kernel) { return !kernel.is_users() && kernel.bodies.empty(); };
    std::vector<const Kernel*> tuned;
    for (const Kernel& kernel : kernels) {
      if (!kernel.bodies.empty() && !control_) {
        control_ = tuner_.load(std::string(loop_control_source));
        loop_control_ = control_->kernel("loop_control");
      }
      if (is_tuned(kernel)) tuned.push_back(&kernel);
    }
    Tuner::Problems problems;
    const std::vector<const Tuner::Problem*> problem_of = tuner_.add(problems, tuned, Tuner::Goal::best);
    tuner_.solve(problems);

    candidates_.clear();
    WarmUpMemory scratch;
    std::vector<KernelChoice> choices;
    for (std::size_t next = 0; const Kernel& kernel : kernels) {
      if (!is_tuned(kernel)) {
        auto [choice, candidate] =
            kernel.is_users() ? adopt(kernel, scratch, stream_.get()) : std::pair<KernelChoice, Candidate>{};
        choices.push_back(std::move(choice));
        candidates_.push_back(std::move(candidate));
        continue;
      }
      const Tuner::Problem* problem = problem_of[next++];
      const double time = problem->known->microseconds;
      choices.push_back({problem->chosen.method, time, share_of(problem->kernel, time), problem->chosen.workspace});
      // cuBLASLt does not promise to read an epilogue's operands before it writes.
      choices.back().works_in_place =
          problem->kernel.regions.empty() || vendor_of(problem->chosen.method) == Vendor::generated;
      choices.back().fallbacks = tuner_.libraries().fallbacks_of(kernel);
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
                                            tuner_.probes());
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

  [[nodiscard]] std::vector<double> time_steps(const Plan& plan, const std::vector<Arguments>& steps) override {
    const OnDevice current(queue_->device());
    for (const algo::Step& step : plan.schedule.steps) reserve(plan.kernels[step.task], step.stream);
    return cuda::time_steps({&plan, candidates_, steps, control_, loop_control_}, captures_, *queue_, stream_.get(),
                            *tuner_.probes());
  }

 private:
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

  void reserve(const Kernel& kernel, int lane) {
    tuner_.libraries().reserve(vendor_of(candidates_[kernel.number].method), lane);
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

  std::shared_ptr<CudaQueue> queue_;
  LibraryFusions fusions_;
  bool captures_;
  /// Candidates are tried and captured on a stream of their own, apart from programs that are running.
  std::shared_ptr<std::remove_pointer_t<cudaStream_t>> stream_ = make_stream();
  Tuner tuner_;
  WarmUp warm_up_;
  std::shared_ptr<const Module> control_;
  const void* loop_control_ = nullptr;
  std::vector<Candidate> candidates_;
  std::map<Half, PlainExecutable::Parts> plain_parts_;
};

}  // namespace tsched::detail::cuda
