#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <set>
#include <vector>

#include "tsched/cuda/graph_exec.hpp"
#include "tsched/cuda/probes.hpp"
#include "tsched/cuda/tuning/audit.hpp"
#include "tsched/cuda/tuning/candidate.hpp"
#include "tsched/cuda/tuning/expectation.hpp"
#include "tsched/cuda/vendor/errata.hpp"
#include "tsched/io/environment.hpp"

namespace tsched::detail::cuda {

/// The arguments that a product's region takes roots or logarithms of, such as Adam's second moment. Its candidates
/// round the product differently, so they could not be compared where those are NaN, or close to a pole. Likewise a
/// stencil's source: a channel that an activation cuts off whole would have only rounding noise for its variance.
[[nodiscard]] inline std::set<std::size_t> positive_arguments(const Kernel& kernel) {
  std::set<std::size_t> arguments;
  for (const Region& region : kernel.regions) {
    if (!kernel.op && !region.stencil) continue;
    std::vector<int> roots;
    for (const Instruction& each : region.code) {
      if (each.opcode == Opcode::sqrt || each.opcode == Opcode::rsqrt || each.opcode == Opcode::log)
        roots.push_back(each.args[0]);
    }
    if (region.stencil && !roots.empty()) roots = {region.stencil->source};
    for (const int id : region.cone(roots)) {
      if (region.code[id].opcode == Opcode::load) arguments.insert(region.slots[region.code[id].immediate].argument);
    }
  }
  for (const KernelOperand& operand : kernel.operands) arguments.erase(operand.argument);
  return arguments;
}

/// Random operands for one kernel, on which its candidates are checked and timed. No state is touched.
class Trial {
 public:
  /// Eight sums for each result: see the `sketch` kernel.
  using Sketch = std::vector<std::array<float, 8>>;

  Trial(const Kernel& kernel, const Module& probes, cudaStream_t stream)
      : kernel_(&kernel), probes_(&probes), stream_(stream), buffers_(kernel.argument_bytes.size()) {
    if (kernel.regions.empty()) expectations_ = expectations_of(kernel);
    const auto note = [&](std::size_t argument, Buffer buffer) {
      if (argument < buffers_.size()) buffers_[argument] = buffer;
    };
    for (const Region& region : kernel.regions) {
      for (const Region::Slot& slot : region.slots) note(slot.argument, {slot.dtype, slot.written});
    }
    for (std::size_t i = 0; i < kernel.operands.size(); ++i)
      note(kernel.operands[i].argument, {kernel.operands[i].dtype, i >= kernel.input_count});
    std::int64_t total = static_cast<std::int64_t>(buffers_.size() * sizeof(Sketch::value_type));
    Sizes starts;
    for (const std::int64_t bytes : kernel.argument_bytes) {
      starts.push_back(round_up(total, buffer_alignment));
      total = checked_add(starts.back(), bytes);
    }
    memory_ = device_memory(total);
    const std::optional<AttentionProblem> attention = kernel.op ? AttentionProblem::of(kernel) : std::nullopt;
    const float amplitude = attention ? probe_amplitude(*attention) : 1;
    const bool is_rare = std::ranges::any_of(kernel.regions, &Region::is_rare);
    if (is_rare) check(cudaMemsetAsync(memory_.get(), 0, total, stream_), "clear memory");
    const std::set<std::size_t> positive = positive_arguments(kernel);
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      arguments_.buffers.push_back(memory_.get() + starts[i]);
      if (buffers_[i].written || is_rare) continue;
      // A flag that is raised makes an update keep its old values, and a wrong product would then pass.
      if (kernel.op && !kernel.regions.empty() && buffers_[i].dtype == DType::boolean &&
          kernel.argument_bytes[i] == 1) {
        check(cudaMemsetAsync(arguments_.buffers[i], 0, 1, stream_), "clear memory");
        continue;
      }
      probe("fill", i, kernel.argument_bytes[i] / std::max(bytes_of(buffers_[i].dtype), 1), probe_key(i),
            positive.contains(i) ? 0.25F : amplitude, positive.contains(i) ? 0.5F : 0.0F);
    }
    // An update is timed in place, as plans run it.
    if (kernel.op && kernel.op->traits().updates.contains(0))
      arguments_.buffers[kernel.operands.front().argument] = arguments_.buffers[kernel.operands.back().argument];
  }

  /// Runs it once, over results and a workspace that were all NaNs, as they may be in a program's arena.
  [[nodiscard]] Sketch run(const Candidate& candidate) {
    if (candidate.workspace > workspace_bytes_) {
      workspace_bytes_ = 0;
      workspace_.reset();
      workspace_ = device_memory(candidate.workspace);
      workspace_bytes_ = candidate.workspace;
    }
    arguments_.workspace = workspace_.get();
    if (candidate.workspace > 0)
      check(cudaMemsetAsync(arguments_.workspace, 0xff, candidate.workspace, stream_), "clear memory");
    Sketch sketch(buffers_.size());
    const std::size_t bytes = sketch.size() * sizeof(sketch[0]);
    check(cudaMemsetAsync(memory_.get(), 0, bytes, stream_), "clear memory");
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      if (buffers_[i].written)
        check(cudaMemsetAsync(arguments_.buffers[i], 0xff, kernel_->argument_bytes[i], stream_), "clear memory");
    }
    candidate.launch(arguments_, {stream_});
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      if (buffers_[i].written)
        probe("sketch", i, kernel_->argument_bytes[i] * 8 / bits_of(buffers_[i].dtype),
              memory_.get() + i * sizeof(sketch[0]));
    }
    fetch(sketch.data(), memory_.get(), bytes);
    allow_for_cancelling(sketch);
    return sketch;
  }

  /// Whether two runs gave the same results, but for rounding.
  [[nodiscard]] static bool agree(const Sketch& a, const Sketch& b) {
    for (std::size_t i = 0; i < a.size(); ++i) {
      const float tolerance = 0.03F * std::sqrt(a[i][0]);
      if (std::abs(a[i][1] - b[i][1]) > 0.01F * a[i][1]) return false;
      for (std::size_t k = 2; k < a[i].size(); ++k) {
        if (std::abs(a[i][k] - b[i][k]) > tolerance) return false;
      }
    }
    return true;
  }

  /// Throws unless a library op's last run agrees with the op's definition, at both ends and at random places.
  void check_definition(const Sketch& sketch) {
    constexpr std::size_t samples = 8;
    for (std::size_t k = 0; k < expectations_.size(); ++k) {
      const KernelOperand& result = kernel_->operands[kernel_->input_count + k];
      const std::int64_t count = product(result.layout.sizes);
      const double typical = std::sqrt(sketch[result.argument][0] / static_cast<double>(count));
      if (sketch[result.argument][1] != 0)
        fail("its result is wrong: ", sketch[result.argument][1], " elements of result ", k, " are not finite");
      for (std::size_t i = 0; i < samples; ++i) {
        const auto index = i == 0 ? 0 : i == 1 ? count - 1 : static_cast<std::int64_t>(mix(1, i) % count);
        if (k * samples + i == defined_.size()) defined_.push_back(expectations_[k](index));
        const std::optional<double> wanted = defined_[k * samples + i];
        Array given(result.dtype, {});
        fetch(given.bytes().data(), arguments_.buffers[result.argument] + index * bytes_of(result.dtype),
              given.bytes().size());
        const float got = given.values<float>()[0];
        if (wanted && !(std::abs(got - *wanted) <= 0.02 * (typical + std::abs(*wanted)))) {
          fail("its result is wrong: element ", index, " of result ", k, " is ", got, ", not ", *wanted);
        }
      }
    }
  }

  /// Throws unless a convolution's last run is right at far more places than the host could check.
  void audit(const Sketch& sketch, const Platform& platform) const {
    const std::optional<ConvProblem> problem = kernel_->regions.empty() ? ConvProblem::of(*kernel_->op) : std::nullopt;
    if (!problem) return;
    const KernelOperand& result = kernel_->operands[2];
    Audit search(*problem, *kernel_, arguments_, audit_budget(platform, result.dtype, problem->conv.is_3d()));
    search.typical = std::sqrt(sketch[result.argument][0] / static_cast<float>(search.elements));
    search.first_wrong = memory_.get();
    std::int64_t first_wrong = 0;
    check(cudaMemsetAsync(search.first_wrong, 0xff, sizeof first_wrong, stream_), "clear memory");
    search.launch(*probes_, stream_);
    fetch(&first_wrong, search.first_wrong, sizeof first_wrong);
    if (first_wrong >= 0) fail("its result is wrong: element ", first_wrong, " differs from the definition");
  }

  /// Replays it in a graph, as a program will. It must have been `run`. One that is far behind `to_beat` gets one try.
  [[nodiscard]] double microseconds(const Candidate& candidate, double to_beat) const {
    const int repeats = std::clamp(static_cast<int>(100 / Roofline{}.estimate(*kernel_).microseconds), 1, 8);
    Capture capture(stream_);
    for (int i = 0; i < repeats; ++i) candidate.launch(arguments_, {.stream = stream_, .follows_generated = true});
    const GraphExec graph = make_executable(capture.end(), *probes_);
    const Event start = make_event(cudaEventDefault);
    const Event stop = make_event(cudaEventDefault);
    double best = HUGE_VAL;
    for (int round = 0; round < 3 && (round == 0 || best < 1.2 * to_beat); ++round) {
      // The first launch keeps the device busy while the host sends the timed one.
      check(cudaGraphLaunch(graph.get(), stream_), "launch a graph");
      check(cudaEventRecord(start.get(), stream_), "record an event");
      check(cudaGraphLaunch(graph.get(), stream_), "launch a graph");
      check(cudaEventRecord(stop.get(), stream_), "record an event");
      check(cudaEventSynchronize(stop.get()), "time a kernel");
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "time a kernel");
      best = std::min(best, 1e3 * milliseconds / repeats);
    }
    return best;
  }

 private:
  struct Buffer {
    DType dtype = DType::u8;
    bool written = false;
  };

  /// A total of terms that cancel, such as what is left of a norm's mean, is only rounding noise, which differs between
  /// tilings. So a region's totals count as no smaller than a thousandth of its inputs.
  void allow_for_cancelling(Sketch& sketch) const {
    if (kernel_->op || kernel_->regions.size() != 1 || kernel_->regions[0].rows == 1) return;
    const std::int64_t lanes = kernel_->regions[0].lanes();
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      if (kernel_->argument_bytes[i] == lanes * bytes_of(buffers_[i].dtype))
        sketch[i][0] = std::max(sketch[i][0], 1e-6F * static_cast<float>(lanes));
    }
  }

  template <class... Rest>
    requires(std::is_scalar_v<Rest> && ...)
  void probe(const char* name, std::size_t argument, std::int64_t count, Rest... rest) {
    int type = static_cast<int>(buffers_[argument].dtype);
    std::array<void*, 3 + sizeof...(Rest)> parameters{static_cast<void*>(&arguments_.buffers[argument]), &type, &count,
                                                      static_cast<void*>(&rest)...};
    const dim3 blocks(static_cast<unsigned>(std::min<std::int64_t>(ceil_div(count, 256), 1024)));
    check(cudaLaunchKernel(probes_->kernel(name), blocks, dim3(256), parameters.data(), 0, stream_), "launch a kernel");
  }

  void fetch(void* to, const std::byte* from, std::size_t bytes) const {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_), "run a kernel");
    check(cudaStreamSynchronize(stream_), "run a kernel");
  }

  const Kernel* kernel_;
  const Module* probes_;
  cudaStream_t stream_;
  std::vector<Buffer> buffers_;
  /// The sketch's sums, and then the arguments.
  Memory memory_;
  Memory workspace_;
  std::int64_t workspace_bytes_ = 0;
  Arguments arguments_;
  std::vector<Expectation> expectations_;
  std::vector<std::optional<double>> defined_;
};

struct Tuned {
  Candidate candidate{};
  double microseconds = HUGE_VAL;
  /// A candidate was skipped for lack of memory, so the winner should not be cached.
  bool lacked_memory = false;
  /// Of a reference that was given.
  double reference_microseconds = 0;
};

/// The fastest offer that gives the right result, or with `first_wins` the first. The reference is `given`, or else the
/// first that runs and, for a library op, matches the op's definition. Where free memory would decide, it throws
/// `OutOfMemory`.
[[nodiscard]] inline Tuned tune(const Kernel& kernel, const std::vector<Offer>& offers, bool first_wins,
                                const Platform& platform, const Module& probes, cudaStream_t stream,
                                const Candidate& given = {}) {
  if (offers.empty()) fail("there is no kernel for it; no library offers one");
  // A workspace counts against the budget, and a limit that depended on the budget would let it change the results.
  // One that is more than modest, as some grouped convolutions need, must save a fifth of the time.
  const std::int64_t modest = std::max(32_MiB, kernel.traffic / 2);
  const std::int64_t most_workspace = first_wins ? modest : std::max(modest, kernel.traffic * 5 / 4);
  const auto weighed = [&](const Candidate& candidate, double time) {
    return candidate.workspace > modest ? 1.25 * time : time;
  };
  std::size_t free = 0;
  std::size_t whole_device = 0;
  check(cudaMemGetInfo(&free, &whole_device), "measure free memory");
  const bool logs = detail::logs("tuning");
  Trial trial(kernel, probes, stream);
  std::optional<Trial::Sketch> reference;
  if (given.launch) reference = trial.run(given);
  const double reference_time = given.launch ? trial.microseconds(given, HUGE_VAL) : 0;
  Tuned best;
  std::string refusal;
  std::optional<std::string> shortage;
  for (const bool any_workspace : {false, true}) {
    for (std::size_t i = 0; i < offers.size() && !(best.candidate.launch && (first_wins || any_workspace)); ++i) {
      try {
        const Candidate candidate = offers[i].build();
        if (candidate.workspace > (any_workspace ? static_cast<std::int64_t>(whole_device) : most_workspace))
          fail("its workspace is ", candidate.workspace, " bytes");
        const Trial::Sketch sketch = trial.run(candidate);
        if (!reference) trial.check_definition(sketch);
        if (reference && !Trial::agree(*reference, sketch))
          fail("its result is wrong: it differs from the reference's");
        const double time = trial.microseconds(candidate, best.microseconds);
        // Near ties go to the earlier candidate or the one with less workspace, so that timing noise costs no memory.
        const double margin = candidate.workspace > best.candidate.workspace ? 0.98 : 0.995;
        if (weighed(candidate, time) < margin * weighed(best.candidate, best.microseconds)) {
          trial.audit(sketch, platform);
          best = {candidate, time};
        }
        if (!reference) reference = sketch;
        if (logs) std::fprintf(stderr, "%s\t%s\t%.1f us\n", kernel.describe().c_str(), offers[i].method.c_str(), time);
      } catch (const Error& error) {
        if (is_out_of_memory(error)) {
          if (first_wins) throw;  // Free memory must not decide the bits.
          shortage = cat(offers[i].method, ": ", error.what());
        }
        refusal = cat(offers[i].method, ": ", error.what());
        if (logs) std::fprintf(stderr, "%s\t%s\n", kernel.describe().c_str(), refusal.c_str());
        check(cudaStreamSynchronize(stream), cat("go on after ", refusal));
      }
    }
  }
  if (!best.candidate.launch)
    fail_call(cat("there is no kernel for it; ", shortage.value_or(refusal)), shortage.has_value());
  best.lacked_memory = shortage.has_value();
  best.reference_microseconds = reference_time;
  return best;
}

}  // namespace tsched::detail::cuda
