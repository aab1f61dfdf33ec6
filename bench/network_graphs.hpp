#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "graph_generators.hpp"

// The forward passes of well-known networks, one task for each layer, with nothing fused. Costs are operations and
// sizes are bytes of f32, both for a batch of 32.

namespace tsched::bench {

class Layers {
 public:
  /// A feature map, and the task that makes it. The input image has none.
  struct Map {
    std::int64_t height = 0, width = 0, channels = 0;
    std::vector<std::size_t> task{};
  };

  /// A kernel of `k` by `k`. Unless `same`, the input has been padded already.
  Map conv(const Map& x, std::int64_t channels, std::int64_t k, std::int64_t stride = 1, bool same = true) {
    return add("conv", window(x, channels, k, stride, same), 2 * k * k * x.channels);
  }
  Map depthwise(const Map& x, std::int64_t stride) {
    return add("depthwise", window(x, x.channels, 3, stride, stride == 1), 18);
  }
  Map pool(const Map& x, std::int64_t k, std::int64_t stride) {
    return add("pool", window(x, x.channels, k, stride, false), k * k);
  }
  Map dense(const Map& x, std::int64_t units) {
    return add("dense", {1, 1, units, x.task}, 2 * x.height * x.width * x.channels);
  }
  Map pad(const Map& x, std::int64_t by) { return add("pad", {x.height + by, x.width + by, x.channels, x.task}, 0); }
  Map upsample(const Map& x) { return add("upsample", {2 * x.height, 2 * x.width, x.channels, x.task}, 1); }
  Map norm(const Map& x) { return add("norm", x, 4); }
  Map relu(const Map& x) { return add("relu", x, 1); }
  Map softmax(const Map& x) { return add("softmax", x, 3); }
  Map reshape(const Map& x) { return add("reshape", x, 0); }
  Map sum(const Map& a, const Map& b) { return add("sum", {a.height, a.width, a.channels, {a.task[0], b.task[0]}}, 1); }
  Map concat(const Map& a, const Map& b) {
    return add("concat", {a.height, a.width, a.channels + b.channels, {a.task[0], b.task[0]}}, 0);
  }

  algo::TaskGraph graph;

 private:
  static Map window(const Map& x, std::int64_t channels, std::int64_t k, std::int64_t stride, bool same) {
    const std::int64_t lost = same ? 1 : k;
    return {(x.height - lost) / stride + 1, (x.width - lost) / stride + 1, channels, x.task};
  }

  /// `y` has the result's shape, and names the tasks to read.
  Map add(const char* kind, Map y, std::int64_t operations_each) {
    const std::int64_t elements = 32 * y.height * y.width * y.channels;
    const auto cost = static_cast<double>(elements * operations_each);
    y.task = {add_task(graph, detail::cat(kind, graph.tasks.size()), cost, 4 * elements, y.task)};
    return y;
  }
};

[[nodiscard]] inline algo::TaskGraph resnet50_layers() {
  Layers n;
  Layers::Map x = n.relu(n.norm(n.conv(n.pad({224, 224, 3}, 6), 64, 7, 2, false)));
  x = n.pool(n.pad(x, 2), 3, 2);
  for (const auto& [channels, blocks] : {std::pair{64, 3}, {128, 4}, {256, 6}, {512, 3}}) {
    for (int block = 0; block < blocks; ++block) {
      const int stride = block == 0 && channels > 64 ? 2 : 1;
      Layers::Map y = n.relu(n.norm(n.conv(x, channels, 1, stride)));
      y = n.relu(n.norm(n.conv(y, channels, 3)));
      y = n.norm(n.conv(y, 4 * channels, 1));
      if (block == 0) x = n.norm(n.conv(x, 4 * channels, 1, stride));
      x = n.relu(n.sum(x, y));
    }
  }
  n.dense(n.pool(x, 7, 1), 1000);
  return n.graph;
}

[[nodiscard]] inline algo::TaskGraph mobilenet_layers() {
  Layers n;
  Layers::Map x = n.relu(n.norm(n.conv(n.pad({224, 224, 3}, 1), 32, 3, 2, false)));
  for (const int channels : {64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024}) {
    const bool shrinks = channels > x.channels && channels > 64;
    x = n.relu(n.norm(shrinks ? n.depthwise(n.pad(x, 1), 2) : n.depthwise(x, 1)));
    x = n.relu(n.norm(n.conv(x, channels, 1)));
  }
  n.softmax(n.reshape(n.conv(n.reshape(n.pool(x, 7, 1)), 1000, 1)));
  return n.graph;
}

/// The first `stages` of VGG-16, and the result of each.
inline std::vector<Layers::Map> vgg_stages(Layers& n, Layers::Map x, int stages) {
  std::vector<Layers::Map> results;
  for (int stage = 0; stage < stages; ++stage) {
    for (int i = 0; i < (stage < 2 ? 2 : 3); ++i) x = n.conv(x, std::min(64 << stage, 512), 3);
    results.push_back(x = n.pool(x, 2, 2));
  }
  return results;
}

[[nodiscard]] inline algo::TaskGraph vgg16_layers() {
  Layers n;
  n.dense(n.dense(n.dense(n.reshape(vgg_stages(n, {224, 224, 3}, 5).back()), 4096), 4096), 1000);
  return n.graph;
}

/// An encoder of four stages and a decoder: a U-Net if the decoder also reads the encoder's stages, else a SegNet.
[[nodiscard]] inline algo::TaskGraph segmenter_layers(bool skips, bool vgg_encoder) {
  Layers n;
  Layers::Map x{416, 608, 3};
  std::vector<Layers::Map> stages = vgg_stages(n, x, vgg_encoder ? 4 : 0);
  for (int stage = 0; stage < 4 && !vgg_encoder; ++stage) {
    x = n.relu(n.norm(n.conv(n.pad(x, 2), std::min(64 << stage, 256), 3, 1, false)));
    stages.push_back(x = n.pool(x, 2, 2));
  }
  x = stages.back();
  for (int stage = 3; stage >= 0; --stage) {
    if (stage < 3) x = n.upsample(x);
    if (stage < 3 && skips) x = n.concat(x, stages[stage]);
    x = n.norm(n.conv(n.pad(x, 2), 64 << stage, 3, 1, false));
  }
  n.softmax(n.reshape(n.conv(x, 50, 3)));
  return n.graph;
}

}  // namespace tsched::bench
