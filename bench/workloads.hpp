#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <tsched/tsched.hpp>
#include <vector>

#include "gpt2.hpp"
#include "models.hpp"

namespace tsched::bench {

namespace ts = tsched;

inline constexpr ts::Symbol<"batch"> batch;

using Rate = std::optional<float>;

/// A workload's graph, with its shapes erased so that one loop runs them all.
struct Training {
  ts::Graph graph;
  std::function<void(ts::Program&, const ts::Array& inputs, const ts::Array& labels)> first_step;
  std::function<float(const ts::Program&)> loss;
};

inline ts::Sgd sgd(float rate) { return {.rate = rate, .momentum = 0.9, .weight_decay = 1e-4}; }

template <class Model, ts::Real T>
Training classifier(Rate rate) {
  ts::Graph g;
  const auto images = g.input<T, ts::Shape<batch, Model::side, Model::side, 3>>("images");
  const auto labels = g.input<std::int32_t, ts::Shape<batch>>("labels");
  const auto own = cross_entropy(Model::logits(images), labels);
  const auto loss = g.output(mean_over_ranks(own));
  ts::minimize(own, sgd(rate.value_or(1e-3F)));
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
  const auto own = cross_entropy(Model::template logits<T>(tokens), labels);
  const auto loss = g.output(mean_over_ranks(own));
  rate ? ts::minimize(own, sgd(*rate)) : ts::minimize(own, ts::AdamW{.rate = 1e-4});
  return {std::move(g),
          [=](ts::Program& step, const ts::Array& x, const ts::Array& y) {
            step(tokens = x.cast(ts::DType::i32), labels = y.values<std::int32_t>());
          },
          [=](const ts::Program& step) { return step.read(loss); }};
}

struct Batch {
  ts::Array inputs;
  ts::Array labels;
};

inline ts::Array random_classes(std::mt19937& random, int classes, std::int64_t rows, std::int64_t columns = 0) {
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

/// A workload in one precision, with its optimizer.
struct Prepared {
  std::int64_t batch;
  Training training;
  std::function<Batch(std::int64_t size)> random_batch;
};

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

inline constexpr std::array workloads{
    workload_of<models::ResNet18>("resnet18-32px-b128", 128),
    workload_of<models::ResNet50>("resnet50-b32", 32),
    workload_of<models::ResNet50>("resnet50-b256", 256),
    workload_of<models::GoogLeNet>("googlenet-b32", 32),
    workload_of<models::MobileNetV2>("mobilenetv2-b64", 64),
    Workload{"gpt2-b8", 8, &random_text<models::Gpt2>, &language_model<models::Gpt2, float>,
             &language_model<models::Gpt2, ts::bf16>},
    Workload{"gpt2-xl-b8", 8, &random_text<models::Gpt2Xl>, &language_model<models::Gpt2Xl, float>,
             &language_model<models::Gpt2Xl, ts::bf16>},
};

inline const Workload& workload_named(const std::string& name) {
  std::string known;
  for (const Workload& workload : workloads) {
    if (workload.name == name) return workload;
    known += (known.empty() ? "" : ", ") + std::string(workload.name);
  }
  throw std::runtime_error((name.empty() ? "name a workload" : "unknown workload '" + name + "'") +
                           "; the workloads are: " + known + ", and any exported MODEL.pt2");
}

}  // namespace tsched::bench
