#pragma once

// Graphs of any size. They are made of Values, so one instantiation serves every shape.

#include <cstdint>
#include <string>
#include <tsched/graph/graph.hpp>
#include <tsched/tsched.hpp>
#include <utility>

namespace tsched::bench::growing {

inline Value input(Graph& graph, const std::string& name, Dims shape, DType type = DType::f32) {
  return graph.input(name, {type, std::move(shape)});
}

inline Value parameter(Graph& graph, const std::string& name, Dims shape) {
  return graph.parameter(name, {DType::f32, std::move(shape)}, {0.01});
}

inline void output(Value x) { x.graph().output(x); }

inline std::string numbered(const char* name, int number) { return name + std::to_string(number); }

/// Each layer reads all earlier parts, and adds one of 32 columns.
inline Graph dense_products(int layers, int rows) {
  Graph graph;
  Values parts{input(graph, "x", {rows, 32})};
  for (int i = 0; i < layers; ++i) {
    const Value all = concat(parts, 1);
    parts.push_back(matmul(relu(all), parameter(graph, numbered("w", i), {all.shape()[1], 32})));
  }
  minimize(sum(concat(parts, 1), {}), Sgd{});
  return graph;
}

/// DenseNet-121's third block has 24 such layers.
inline Graph densenet_block(int layers, bool checkpoints) {
  Graph graph;
  const auto unit = [&](const std::string& name, Value x, int channels, int side) {
    const Value filter = cast(parameter(graph, name, {channels, side, side, x.shape()[3]}), x.dtype());
    return conv2d(relu(nn::batch_norm(name, x)), filter, {}, {.padding = side / 2});
  };
  Values parts{unit("stem", input(graph, "x", {64, 14, 14, 256}, DType::bf16), 256, 1)};
  for (int i = 0; i < layers; ++i) {
    const auto layer = [&](Value /*first*/) {
      return unit(numbered("grow", i), unit(numbered("squeeze", i), concat(parts, 3), 128, 1), 32, 3);
    };
    parts.push_back(checkpoints ? checkpoint(layer, parts[0]) : layer(parts[0]));
  }
  const Value features = cast(concat(parts, 3), DType::f32);
  minimize(mean(features * features, {}), Sgd{});
  return graph;
}

inline Graph clipped_tensors(int tensors) {
  Graph graph;
  Value loss;
  for (int i = 0; i < tensors; ++i) {
    const Value p = parameter(graph, numbered("p", i), {64});
    loss = loss ? loss + sum(p * p, {}) : sum(p * p, {});
  }
  minimize(loss, AdamW{}, {.clip_norm = 1});
  return graph;
}

/// A layer has two tensors.
inline Graph residual_net(int tensors, const TrainingOptions& options) {
  Graph graph;
  Value h = input(graph, "x", {256, 16});
  for (int i = 0; i < tensors / 2; ++i) {
    const Value product = matmul(h, parameter(graph, numbered("w", i), {16, 16}));
    h = h + relu(product + parameter(graph, numbered("b", i), {16}));
  }
  minimize(sum(h, {}), AdamW{}, options);
  return graph;
}

inline Graph many_ports(int count) {
  Graph graph;
  for (int i = 0; i < count; ++i) output(input(graph, numbered("x", i), {64}) * i);
  return graph;
}

/// A product for each row of one tensor, as in a recurrent net that is unrolled.
inline Graph sliced_rows(int rows) {
  Graph graph;
  const Value x = parameter(graph, "x", {rows, 16});
  const Value w = parameter(graph, "w", {16, 16});
  Values results;
  for (int i = 0; i < rows; ++i) results.push_back(tanh(matmul(slice(x, 0, i, i + 1), w)));
  minimize(sum(concat(results, 0), {}), Sgd{});
  return graph;
}

inline Graph long_chain(int links) {
  Graph graph;
  Value h = parameter(graph, "x", {4, 6});
  for (int i = 0; i < links; ++i) h = sin(reshape(transpose(h, {1, 0}), {4, 6}));
  minimize(sum(h, {}), Sgd{});
  return graph;
}

}  // namespace tsched::bench::growing
