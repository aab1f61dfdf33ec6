#pragma once

// An exported PyTorch model as a workload: one input, and logits with the classes last, or for images second.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <tsched/pytorch.hpp>
#include <utility>
#include <vector>

#include "workloads.hpp"

namespace tsched::bench {

inline ts::Array random_pixels(const std::vector<std::int64_t>& shape) {
  std::mt19937 random(0);
  std::normal_distribution<float> normal;
  std::vector<float> pixels(detail::product(shape));
  for (float& pixel : pixels) pixel = normal(random);
  return {pixels, shape};
}

inline ts::Array random_ids(const std::vector<std::int64_t>& shape, std::int64_t count) {
  std::mt19937 random(shape.size());
  std::vector<std::int32_t> ids(detail::product(shape));
  for (std::int32_t& id : ids) id = static_cast<std::int32_t>(random() % count);
  return {ids, shape};
}

inline ts::Value logits_of(const ts::pytorch::Results& results) {
  return std::ranges::count(results.names(), "logits") > 0 ? results["logits"] : results[0];
}

/// `given` is the shape of a batch in a file, if there is one. Free axes take its sizes, or else the export's.
inline Prepared exported_workload(const std::string& path, bool f32, Rate rate, std::optional<std::int64_t> batch_size,
                                  std::vector<std::int64_t> given) {
  constexpr std::int64_t usual_batch = 64;
  const ts::pytorch::Model model = ts::pytorch::load(path, {.bf16 = !f32});
  if (model.inputs().size() != 1 || model.inputs()[0].type.rank() == 0)
    throw std::runtime_error(path + ": the model must take one input, whose first axis is the batch");
  const ts::pytorch::Input& input = model.inputs()[0];
  if (given.size() != input.example.size()) {
    given = input.example;
    if (!input.type.shape[0].is_constant()) given[0] = usual_batch;
  }
  given[0] = batch_size.value_or(given[0]);

  // Images lie channels last, as the named workloads' do.
  const bool is_real = detail::is_real(input.type.dtype);
  const bool is_image = is_real && given.size() == 4;
  ts::TensorType type{input.type.dtype, {given.begin(), given.end()}};
  if (!input.type.shape[0].is_constant()) type.shape[0] = batch;
  if (is_image) std::rotate(type.shape.begin() + 1, type.shape.begin() + 2, type.shape.end());
  if (type.dtype == ts::DType::f32 && !f32) type.dtype = ts::DType::bf16;

  ts::Graph g;
  const auto x = g.input("x", type);
  ts::Value logits = logits_of(model.call({is_image ? transpose(x, {0, 3, 1, 2}) : ts::Value(x)}));
  if (logits.rank() < 2)
    throw std::runtime_error(path + ": the model gives " + to_string(logits.type()) + ", not logits");
  if (is_image && logits.rank() == 4) logits = transpose(logits, {0, 2, 3, 1});
  const std::int64_t classes = logits.shape().back().value();
  const ts::Extent rows = logits.type().count() / classes;
  const auto labels = g.input("labels", {ts::DType::i32, {rows}});
  const ts::Value own = cross_entropy(reshape(logits, {rows, classes}), labels, {.ignore_index = -100});
  const auto loss = g.output(mean_over_ranks(own));
  rate || is_real ? ts::minimize(own, sgd(rate.value_or(1e-3F))) : ts::minimize(own, ts::AdamW{.rate = 1e-4});

  const auto first_step = [=](ts::Program& step, const ts::Array& inputs, const ts::Array& wanted) {
    step(x = inputs.cast(type.dtype), labels = wanted);
  };
  const auto random_batch = [=](std::int64_t size) {
    std::vector<std::int64_t> shape;
    for (const ts::Extent extent : type.shape) shape.push_back(extent.value({batch = size}));
    return Batch{is_real ? random_pixels(shape) : random_ids(shape, classes),
                 random_ids({rows.value({batch = size})}, classes)};
  };
  return {given[0],
          {std::move(g), first_step, [=](const ts::Program& step) { return step.read(loss).values<float>()[0]; }},
          random_batch};
}

}  // namespace tsched::bench
