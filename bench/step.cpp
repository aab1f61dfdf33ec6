// tsched-step: one whole training step (forward, backward and update) of a standard network.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <optional>
#include <random>
#include <string>
#include <tsched/tsched.hpp>
#include <vector>

#include "gpt2.hpp"
#include "models.hpp"
#include "step_options.hpp"
#include "task_json.hpp"
#include "time_step.hpp"

#if TSCHED_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace {

namespace ts = tsched;
namespace bench = tsched::bench;
using bench::Clock;
using bench::milliseconds_since;
using bench::time_step;

constexpr ts::Symbol<"batch"> batch;

using Rate = std::optional<float>;

/// A workload's graph, with its shapes erased so that one loop runs them all.
struct Training {
  ts::Graph graph;
  std::function<void(ts::Program&, const ts::Array& inputs, const ts::Array& labels)> first_step;
  std::function<float(const ts::Program&)> loss;
};

ts::Sgd sgd(float rate) { return {.rate = rate, .momentum = 0.9, .weight_decay = 1e-4}; }

template <class Model, ts::Real T>
Training classifier(Rate rate) {
  ts::Graph g;
  const auto images = g.input<T, ts::Shape<batch, Model::side, Model::side, 3>>("images");
  const auto labels = g.input<std::int32_t, ts::Shape<batch>>("labels");
  const auto loss = g.output(cross_entropy(Model::logits(images), labels));
  ts::minimize(loss, sgd(rate.value_or(1e-3F)));
  return {std::move(g),
          [=](ts::Program& step, const ts::Array& x, const ts::Array& y) {
            step(images = x.cast(ts::dtype_of<T>), labels = y);
          },
          [=](const ts::Program& step) { return step.read(loss); }};
}

template <class Model, ts::Real T>
Training language_model(Rate rate) {
  ts::Graph g;
  const auto tokens = g.input<std::int32_t, ts::Shape<batch, Model::length>>("tokens");
  const auto labels = g.input<std::int32_t, ts::Shape<batch, Model::length>>("labels");
  const auto loss = g.output(cross_entropy(Model::template logits<T>(tokens), labels));
  rate ? ts::minimize(loss, sgd(*rate)) : ts::minimize(loss, ts::AdamW{.rate = 1e-4});
  return {std::move(g),
          [=](ts::Program& step, const ts::Array& x, const ts::Array& y) {
            step(tokens = x.cast(ts::DType::i32), labels = y);
          },
          [=](const ts::Program& step) { return step.read(loss); }};
}

struct Batch {
  ts::Array inputs;
  ts::Array labels;
};

ts::Array random_classes(std::mt19937& random, int classes, std::int64_t rows, std::int64_t columns = 0) {
  std::vector<std::int32_t> values(rows * std::max<std::int64_t>(columns, 1));
  for (std::int32_t& value : values) value = static_cast<std::int32_t>(random() % classes);
  return columns == 0 ? ts::Array(values, {rows}) : ts::Array(values, {rows, columns});
}

template <class Model>
Batch random_images(std::int64_t size) {
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  std::vector<float> pixels(size * Model::side * Model::side * 3);
  for (float& pixel : pixels) pixel = normal(random);
  return {{pixels, {size, Model::side, Model::side, 3}}, random_classes(random, Model::classes, size)};
}

template <class Model>
Batch random_text(std::int64_t size) {
  std::mt19937 random(0);
  return {random_classes(random, Model::vocabulary, size, Model::length),
          random_classes(random, Model::vocabulary, size * Model::length)};
}

struct Workload {
  std::string_view name;
  std::int64_t batch;
  Batch (*random_batch)(std::int64_t size);
  Training (*in_f32)(Rate);
  Training (*in_bf16)(Rate);
};

template <class Model>
constexpr Workload workload_of(std::string_view name, std::int64_t size) {
  return {name, size, &random_images<Model>, &classifier<Model, float>, &classifier<Model, ts::bf16>};
}

constexpr std::array workloads{
    workload_of<models::ResNet18>("resnet18-32px-b128", 128),
    workload_of<models::ResNet50>("resnet50-b32", 32),
    workload_of<models::ResNet50>("resnet50-b256", 256),
    workload_of<models::GoogLeNet>("googlenet-b32", 32),
    workload_of<models::MobileNetV2>("mobilenetv2-b64", 64),
    Workload{"gpt2-b8", 8, &random_text<models::Gpt2>, &language_model<models::Gpt2, float>,
             &language_model<models::Gpt2, ts::bf16>},
};

const Workload& workload_named(const std::string& name) {
  std::string known;
  for (const Workload& workload : workloads) {
    if (workload.name == name) return workload;
    known += (known.empty() ? "" : ", ") + std::string(workload.name);
  }
  throw std::runtime_error((name.empty() ? "name a workload" : "unknown workload '" + name + "'") +
                           "; the workloads are: " + known);
}

/// Loads the weights, and the batch if the file has one.
void load(const std::string& path, ts::State state, Batch& data) {
  ts::Arrays arrays = ts::read_safetensors(path);
  const auto take = [&](const std::string& name, ts::Array& target, const std::vector<int>& axes) {
    const auto entry = arrays.extract(name);
    if (!entry) return;
    ts::Array given = entry.mapped().shape().size() == axes.size() ? entry.mapped().transpose(axes) : entry.mapped();
    if (given.shape() != target.shape())
      throw ts::Error("tensor \"" + name + "\" does not suit this workload and batch size");
    target = std::move(given);
  };
  try {
    take("input.x", data.inputs, {0, 2, 3, 1});
    take("input.y", data.labels, {0});
    arrays.erase("loss");
    state.load(arrays);
  } catch (const ts::Error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

void list_kernels(const ts::Report& report) {
  double library = 0;
  double fused = 0;
  double fused_bytes = 0;
  std::printf("%9s %7s %6s  kernel\n", "us", "GB/s", "stream");
  for (const ts::Report::Step& step : report.steps) {
    std::printf("%9.1f %7.0f %6d  %s%s [%s]\n", step.microseconds,
                static_cast<double>(step.bytes) / step.microseconds / 1e3, step.stream,
                step.backward ? "backward " : "", step.description.c_str(), step.method.c_str());
    (step.fused ? fused : library) += step.microseconds;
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

void run(bench::StepOptions options) {
  const Workload& workload = workload_named(options.workload);
  const std::int64_t size = options.batch.value_or(workload.batch);
  const Training training = (options.f32 ? workload.in_f32 : workload.in_bf16)(options.rate);

  // Opening the device is not compiling, and the peers' times leave it out too.
  options.compile.state = ts::State(options.compile.device);
  options.compile.sizes = {batch = size};
  const double free_before = free_mib(options.compile.state->device());
  const Clock::time_point compile_start = Clock::now();
  ts::Program step = ts::compile(training.graph, options.compile);
  const double compile_s = milliseconds_since(compile_start) / 1e3;
  if (!options.tasks.empty() && !(std::ofstream(options.tasks) << bench::task_json(step.tasks()) << std::flush)) {
    throw std::runtime_error(options.tasks + ": cannot write the file");
  }

  Batch data = workload.random_batch(size);
  if (!options.load.empty()) load(options.load, step.state(), data);
  data.labels = data.labels.cast(ts::DType::i32);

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
    ts::write_safetensors(options.save, arrays);
  }
  if (options.kernels) list_kernels(step.report());
  const double peak_mib = static_cast<double>(step.report().peak_bytes()) / (1 << 20);
  if (options.json) {
    std::printf(R"({"workload": "%s", "step_ms": %.3f, "peak_mib": %.1f, "compile_s": %.2f})"
                "\n",
                options.workload.c_str(), step_ms, peak_mib, compile_s);
  } else {
    std::cout << step.report() << std::flush;
    if (free_before > 0) std::printf("driver   %.1f MiB less is free\n", free_before - free_mib(step.state().device()));
    std::printf("%s: %.3f ms a step in %.1f MiB, compiled in %.1f s\n", options.workload.c_str(), step_ms, peak_mib,
                compile_s);
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const auto options = bench::parse_step_options(std::span(argv, argc).subspan(1));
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
