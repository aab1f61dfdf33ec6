#pragma once

#include <random>

#include "support/testing.hpp"

namespace testing {

/// A random product or convolution with odd sizes, some formulas after it, and all their gradients.
class ProductCase {
 public:
  static constexpr int kinds = 14;

  /// The seed's remainder by `kinds` picks the formulas. `scale` multiplies the number of rows.
  explicit ProductCase(int seed, int scale = 1) : random_(seed), type_(seed % 5 == 4 ? DType::fp16 : DType::bf16) {
    const int kind = seed % kinds;
    const Value y = kind >= 12 ? rotated_projections(kind == 13, scale)
                               : formulas(kind, kind < 6 ? matrices(scale) : convolution(scale));
    const Value loss = sum(cast(y, DType::f32) * cast(quarters(y.type().sizes()), DType::f32), {});
    outputs_.push_back(output(y));
    for (const Value& each : learned_) outputs_.push_back(output(gradient(loss, each)));
  }

  ts::Graph graph;

  [[nodiscard]] std::vector<Floats> run(ts::Program& program) const {
    program();
    std::vector<Floats> results;
    for (const std::string& name : outputs_) results.push_back(read(program, name));
    return results;
  }

 private:
  int draw(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }
  int channels() { return 8 * (draw(0, 2) == 0 ? draw(1, 5) : draw(6, 35)); }

  /// Products of these add up exactly in any order, so that every backend takes the same side of a ReLU's kink.
  Value quarters(const Sizes& shape, DType type) {
    const Value x = parameter(graph, "x" + std::to_string(count_++), shape, ts::nn::uniform(-2.4, 2.4));
    return stop_gradient(cast(round(x) * 0.25, type));
  }
  Value quarters(const Sizes& shape) { return quarters(shape, type_); }

  Value learned(const Sizes& shape, DType type) {
    const Value zero = parameter(graph, "x" + std::to_string(count_++), shape, 0, type);
    return learned_.emplace_back(zero) + quarters(shape, type);
  }
  Value learned(const Sizes& shape) { return learned(shape, type_); }

  Value matrices(int scale) {
    const int depth = channels();
    const bool turned = draw(0, 3) == 0;
    const int rows = turned ? 8 * draw(1, 9 * scale) : draw(2, 70 * scale);
    const int columns = channels();
    const Value a = turned ? transpose(learned({depth, rows}), {1, 0}) : relu(learned({rows, depth}));
    return matmul(a, draw(0, 1) == 0 ? learned({depth, columns}) : transpose(learned({columns, depth}), {1, 0}));
  }

  Value convolution(int scale) {
    const int depth = 8 * draw(1, scale > 1 ? 18 : 3);
    const bool is_pointwise = draw(0, 3) == 0;
    const ts::Pair size = is_pointwise ? 1 : ts::Pair{draw(1, 3), draw(2, 4)};
    ts::Conv2dOptions options;
    if (!is_pointwise) options = {{draw(3, 6) / 3, draw(3, 6) / 3}, {draw(0, 2), draw(0, 2)}, {draw(1, 2), draw(1, 2)}};
    const Value x = relu(learned({draw(1, scale), draw(5, 9), draw(7, 12), depth}));
    const int columns = scale > 1 ? channels() : 8 * draw(1, 3);
    const Value filter = learned({columns, size.height, size.width, depth});
    return conv2d(x, filter, {}, options);
  }

  /// Each column of a head goes with the one half a head away, or else with its neighbour.
  Value rotated_projections(bool is_interleaved, int scale) {
    const int size = 2 << draw(2, 7);
    const int heads = draw(1, 3);
    const int rows = draw(2, 70 * scale);
    const Sizes sizes{rows, heads, is_interleaved ? size / 2 : 1, is_interleaved ? 2 : size};
    const int depth = channels();
    const Value x = reshape(matmul(learned({rows, depth}), learned({depth, heads * size})), ts::detail::dims_of(sizes));
    const std::int64_t half = sizes[3] / 2;
    const Value turned = ts::concat({-slice(x, 3, half, 2 * half), slice(x, 3, 0, half)}, 3);
    const Sizes table{rows, 1, sizes[2], sizes[3]};
    const Value first = x * quarters(table);
    return first + turned * quarters(table);
  }

  Value batch_norm(Value x) {
    const Sizes lanes{x.type().sizes().back()};
    const Value weight = learned(lanes, DType::f32);
    const ts::BatchNormalized own = normalize_batch(x, weight, learned(lanes, DType::f32));
    outputs_.push_back(output(own.mean));
    outputs_.push_back(output(own.variance));
    return own.y;
  }

  Value formulas(int kind, Value y) {
    const Sizes shape = y.type().sizes();
    const Value biased = y + learned({shape.back()});
    switch (kind) {
      case 0: return matmul(gelu_tanh(biased), learned({shape.back(), 40}));
      case 1: {
        const Value stream = biased + learned(shape);
        const Value weight = quarters({shape.back()}, DType::f32);
        return matmul(layer_norm(stream, weight, weight), learned({shape.back(), shape.back()})) + stream;
      }
      case 2: return sum(relu(biased), {1});
      case 3: return max(y * learned({shape[0], 1}), {0});
      case 4: return cast(dropout(silu(y), 0.25), DType::f32);
      case 5: return ts::concat({relu(biased), learned({shape[0], 24})}, 1);
      case 6: return batch_norm(y);
      case 7: return batch_norm(biased + 200);
      case 8: return relu(y * learned({shape.back()}) + learned(shape));
      case 9: return conv2d(silu(batch_norm(y)), learned({24, 3, 3, shape.back()}), {}, {.padding = 1});
      case 10: return conv2d(silu(batch_norm(y)), learned({72, 1, 1, shape.back()}), {}, {});
      default: return conv2d(y * y, learned({16, 1, 1, shape.back()}), {}, {});
    }
  }

  std::mt19937 random_;
  DType type_;
  int count_ = 0;
  ts::Values learned_;
  std::vector<std::string> outputs_;
};

}  // namespace testing
