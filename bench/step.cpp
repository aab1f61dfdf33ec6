// tsched-step: one whole training step (forward, backward and update) of a standard network or an exported one.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <tsched/tsched.hpp>
#include <vector>

#include "step_options.hpp"
#include "task_json.hpp"
#include "time_copies.hpp"
#include "time_step.hpp"
#include "workloads.hpp"

#if TSCHED_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

#ifdef TSCHED_WITH_MPI
#include <tsched/mpi.hpp>
#endif

#ifdef TSCHED_WITH_PYTORCH
#include "exported.hpp"
#endif

namespace {

namespace ts = tsched;
namespace bench = tsched::bench;
using namespace tsched::bench;

/// Loads the weights and the batch, whichever the file has.
void load(const std::string& path, ts::Arrays arrays, ts::State state, Batch& data) {
  const auto take = [&](const std::string& name, ts::Array& target, const std::vector<int>& axes) {
    const auto entry = arrays.extract(name);
    if (!entry) return;
    ts::Array given = entry.mapped().shape().size() == axes.size() ? entry.mapped().transpose(axes) : entry.mapped();
    // A label for each pixel is a row for each.
    if (target.shape().size() == 1 && given.size() == target.size())
      given = ts::Array(given.values<std::int64_t>(), target.shape());
    if (given.shape() != target.shape())
      throw ts::Error("tensor \"" + name + "\" does not suit this workload and batch size");
    target = std::move(given);
  };
  try {
    take("input.x", data.inputs, {0, 2, 3, 1});
    take("input.y", data.labels, {0});
    arrays.erase("loss");
    if (!arrays.empty()) state.load(arrays);
  } catch (const ts::Error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

void list_kernels(const ts::Report& report) {
  double library = 0;
  double fused = 0;
  double fused_bytes = 0;
  std::printf("%9s %7s %6s  kernel [method] us as tuned\n", "us", "GB/s", "stream");
  for (const ts::Report::Step& step : report.steps) {
    const double time = step.measured_microseconds.value_or(step.microseconds);
    std::printf("%9.1f %7.0f %6d  %s%s [%s] %.1f\n", time, static_cast<double>(step.bytes) / time / 1e3, step.stream,
                step.backward ? "backward " : "", step.description.c_str(), step.method.c_str(), step.microseconds);
    (step.fused ? fused : library) += time;
    fused_bytes += step.fused ? static_cast<double>(step.bytes) : 0;
  }
  std::printf("libraries %.3f ms; fused kernels %.3f ms, for at least %.3f GB\n", library / 1e3, fused / 1e3,
              fused_bytes / 1e9);
}

/// By the driver's count, which also has the libraries' code and the graph. 0 on the host.
double free_mib([[maybe_unused]] ts::Device device) {
  std::size_t free = 0;
#if TSCHED_HAS_CUDA
  std::size_t total = 0;
  if (device == ts::Device::cuda) cudaMemGetInfo(&free, &total);
#endif
  return static_cast<double>(free) / (1 << 20);
}

/// Empty unless a launcher started this process.
ts::Ranks launched_ranks([[maybe_unused]] ts::Device device) {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr && std::getenv("PMI_SIZE") == nullptr) return nullptr;
#ifdef TSCHED_WITH_MPI
  return ts::mpi_ranks({.device = device});
#else
  throw std::runtime_error("it was started by mpirun, but built without MPI");
#endif
}

/// One rank's rows.
ts::Array share_of(const ts::Array& whole, int rank, int ranks) {
  std::vector<std::int64_t> shape = whole.shape();
  shape[0] /= ranks;
  ts::Array own(whole.dtype(), shape);
  std::ranges::copy(whole.bytes().subspan(rank * own.bytes().size(), own.bytes().size()), own.bytes().begin());
  return own;
}

void write_file(const std::string& path, const std::string& text) {
  if (!(std::ofstream(path) << text << std::flush)) throw std::runtime_error(path + ": cannot write the file");
}

void export_plan(const ts::Report& report, const bench::StepOptions& options) {
  if (!options.html.empty()) write_file(options.html, ts::to_html(report));
  if (!options.trace.empty()) write_file(options.trace, ts::to_trace(report));
  if (!options.dot.empty()) write_file(options.dot, ts::to_dot(report));
}

void simulate(const ts::Graph& graph, const bench::StepOptions& options) {
  const ts::Report report = ts::simulate(graph, options.compile, *options.simulated_ranks);
  export_plan(report, options);
  if (options.kernels) list_kernels(report);
  std::cout << report;
  if (const auto sent = report.channel_microseconds.find("collectives"); sent != report.channel_microseconds.end()) {
    std::printf("%.1f%% of the communication is hidden\n", 100 * (1 - report.exposed_microseconds / sent->second));
  }
}

Prepared prepare(const bench::StepOptions& options, [[maybe_unused]] const ts::Arrays& loaded) {
  if (options.workload.find_first_of("./") == std::string::npos) {
    const Workload& workload = workload_named(options.workload);
    return {workload.batch, (options.f32 ? workload.in_f32 : workload.in_bf16)(options.rate), workload.random_batch};
  }
#ifdef TSCHED_WITH_PYTORCH
  const auto x = loaded.find("input.x");
  return exported_workload(options.workload, options.f32, options.rate, options.batch,
                           x != loaded.end() ? x->second.shape() : std::vector<std::int64_t>{});
#else
  throw std::runtime_error("it was built without libzip, and cannot open an exported model");
#endif
}

void run(bench::StepOptions options) {
  ts::Arrays loaded = options.load.empty() ? ts::Arrays{} : ts::read_safetensors(options.load);
  const Prepared workload = prepare(options, loaded);
  const std::int64_t size = options.batch.value_or(workload.batch);
  const Training& training = workload.training;

  options.compile.sizes = {batch = size};
  if (options.simulated_ranks) return simulate(training.graph, options);

  const ts::Ranks ranks = options.compile.sharding.ranks = launched_ranks(options.compile.device);
  const int rank = ranks ? ranks->rank() : 0;
  const int count = ranks ? ranks->size() : 1;
  if (size % count != 0)
    throw std::runtime_error("a batch of " + std::to_string(size) + " cannot be split between " +
                             std::to_string(count) + " ranks");
  options.compile.sizes = {batch = size / count};

  // Opening the device is not compiling, and the peers' times leave it out too.
  options.compile.state = ts::State(options.compile.device);
  const double free_before = free_mib(options.compile.state->device());
  const Clock::time_point compile_start = Clock::now();
  ts::Program step = ts::compile(training.graph, options.compile);
  const double compile_s = milliseconds_since(compile_start) / 1e3;
  if (rank == 0 && !options.tasks.empty()) write_file(options.tasks, bench::task_json(step.tasks()));

  Batch data = workload.random_batch(size);
  if (!options.load.empty()) load(options.load, std::move(loaded), step.state(), data);
  data = {share_of(data.inputs, rank, count), share_of(data.labels.cast(ts::DType::i32), rank, count)};

  std::vector<float> losses;
  const Clock::time_point start = Clock::now();
  for (std::int64_t i = 0; i < options.steps.value_or(1); ++i) {
    if (i == 0) {
      training.first_step(step, data.inputs, data.labels);
    } else {
      step();
    }
    losses.push_back(training.loss(step));
  }
  const double step_ms = options.steps
                             ? milliseconds_since(start) / std::max<double>(1, static_cast<double>(*options.steps))
                             : time_step(step);

  if (!options.save.empty()) {
    ts::Arrays arrays = step.state().weights();
    arrays["loss"] = ts::Array(losses, {std::ssize(losses)});
    if (rank == 0) ts::write_safetensors(options.save, arrays);
  }
  if (options.kernels && !losses.empty()) step.profile();
  if (rank != 0) return;
  export_plan(step.report(), options);
  if (options.kernels) list_kernels(step.report());
  const double peak_mib = static_cast<double>(step.report().peak_bytes()) / (1 << 20);
  if (options.json) {
    if (options.report) std::cerr << step.report();
    std::printf(R"({"workload": %s, "step_ms": %.3f, "peak_mib": %.1f, "compile_s": %.2f})"
                "\n",
                ts::detail::quote_json(options.workload).c_str(), step_ms, peak_mib, compile_s);
  } else {
    std::cout << step.report() << std::flush;
    if (free_before > 0) std::printf("driver   %.1f MiB less is free\n", free_before - free_mib(step.state().device()));
#if TSCHED_HAS_CUDA
    if (step.state().device() == ts::Device::cuda && step.report().host_bytes > 0)
      std::printf("copies   %.3f ms alone, in both directions at once\n", time_copies(step.report()));
#endif
    std::printf("%s: %.3f ms a step in %.1f MiB, compiled in %.1f s\n", options.workload.c_str(), step_ms, peak_mib,
                compile_s);
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const auto options = bench::parse_step_options(argc, argv);
    if (options.help) {
      std::cout << bench::step_usage;
    } else {
      run(options);
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "tsched-step: " << error.what() << '\n';
    return 1;
  }
}
