#pragma once

// Tensor arithmetic in plain loops over doubles. It shares no code with the library.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

namespace plain {

using Sizes = std::vector<std::int64_t>;
using Axes = std::vector<int>;
using Numbers = std::vector<double>;

struct Node;
using Ref = std::shared_ptr<Node>;

struct Node {
  Sizes shape;
  Numbers data;
  std::vector<Ref> inputs{};
  /// Adds its own `grad` to its inputs'.
  std::function<void(const Node&)> back{};
  Numbers grad{};
  /// Longer than any path below it.
  int depth = 0;
};

inline std::int64_t count(const Sizes& shape) {
  std::int64_t product = 1;
  for (const std::int64_t extent : shape) product *= extent;
  return product;
}

inline Ref make(Node node) {
  for (const Ref& input : node.inputs) node.depth = std::max(node.depth, input->depth + 1);
  return std::make_shared<Node>(std::move(node));
}

inline Ref number(double value) { return make({{}, {value}}); }
inline Ref detached(const Ref& x) { return make({x->shape, x->data}); }

/// Sets `grad` in all that the scalar depends on, and returns those nodes.
inline std::vector<Node*> backward(const Ref& loss) {
  std::vector<Node*> nodes{loss.get()};
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    nodes[i]->grad.assign(nodes[i]->data.size(), 0);
    for (const Ref& input : nodes[i]->inputs) {
      if (std::find(nodes.begin(), nodes.end(), input.get()) == nodes.end()) nodes.push_back(input.get());
    }
  }
  loss->grad[0] = 1;
  for (int depth = loss->depth; depth > 0; --depth) {
    for (const Node* node : nodes) {
      if (node->depth == depth) node->back(*node);
    }
  }
  return nodes;
}

inline Sizes strides_of(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

/// The offset of each element of a strided view, in row-major order.
inline Sizes walk(const Sizes& shape, const Sizes& strides, std::int64_t first = 0) {
  Sizes offsets{first};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Sizes finer;
    finer.reserve(offsets.size() * shape[axis]);
    for (const std::int64_t offset : offsets) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) finer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

/// Element i is x[from[i]], or zero if that is negative.
inline Ref take(const Ref& x, const Sizes& shape, const Sizes& from) {
  Numbers data(from.size());
  for (std::size_t i = 0; i < from.size(); ++i) data[i] = from[i] < 0 ? 0 : x->data[from[i]];
  return make({shape, std::move(data), {x}, [from](const Node& y) {
                 for (std::size_t i = 0; i < from.size(); ++i) {
                   if (from[i] >= 0) y.inputs[0]->grad[from[i]] += y.grad[i];
                 }
               }});
}

/// x[i] is added to element to[i].
inline Ref put(const Ref& x, const Sizes& shape, const Sizes& to) {
  Numbers data(count(shape));
  for (std::size_t i = 0; i < to.size(); ++i) data[to[i]] += x->data[i];
  return make({shape, std::move(data), {x}, [to](const Node& y) {
                 for (std::size_t i = 0; i < to.size(); ++i) y.inputs[0]->grad[i] += y.grad[to[i]];
               }});
}

/// Other values, through which the gradient passes unchanged.
inline Ref restate(const Ref& x, const Sizes& shape, Numbers data) {
  return make({shape, std::move(data), {x}, [](const Node& y) {
                 for (std::size_t i = 0; i < y.grad.size(); ++i) y.inputs[0]->grad[i] += y.grad[i];
               }});
}

inline Ref reshape(const Ref& x, const Sizes& shape) { return restate(x, shape, x->data); }

/// For each element of `to`, the element of `from` that broadcasts to it.
inline Sizes spread(Sizes from, const Sizes& to) {
  from.insert(from.begin(), to.size() - from.size(), 1);
  Sizes strides = strides_of(from);
  for (std::size_t axis = 0; axis < to.size(); ++axis) strides[axis] *= from[axis] == 1 ? 0 : 1;
  return walk(to, strides);
}

inline Ref broadcast(const Ref& x, const Sizes& shape) {
  return x->shape == shape ? x : take(x, shape, spread(x->shape, shape));
}

inline Sizes joint_shape(Sizes a, Sizes b) {
  if (a.size() < b.size()) a.swap(b);
  for (std::size_t i = 1; i <= b.size(); ++i) a[a.size() - i] = std::max(a[a.size() - i], b[b.size() - i]);
  return a;
}

inline Ref transpose(const Ref& x, const Axes& axes) {
  Sizes shape;
  Sizes strides;
  for (const int axis : axes) {
    shape.push_back(x->shape[axis]);
    strides.push_back(strides_of(x->shape)[axis]);
  }
  return take(x, shape, walk(shape, strides));
}

inline Ref slice(const Ref& x, int axis, std::int64_t begin, std::int64_t end) {
  Sizes shape = x->shape;
  shape[axis] = end - begin;
  return take(x, shape, walk(shape, strides_of(x->shape), begin * strides_of(x->shape)[axis]));
}

inline Ref pad(const Ref& x, int axis, std::int64_t before, std::int64_t after) {
  Sizes shape = x->shape;
  shape[axis] += before + after;
  return put(x, shape, walk(x->shape, strides_of(shape), before * strides_of(shape)[axis]));
}

/// Slopes are central differences, so no derivative is written twice.
inline constexpr double tiny_step = 0x1p-22;

inline Ref map(const Ref& x, const std::function<double(double)>& f) {
  Numbers data = x->data;
  for (double& each : data) each = f(each);
  return make({x->shape, std::move(data), {x}, [f](const Node& y) {
                 Node& a = *y.inputs[0];
                 for (std::size_t i = 0; i < y.grad.size(); ++i) {
                   a.grad[i] += y.grad[i] * (f(a.data[i] + tiny_step) - f(a.data[i] - tiny_step)) / (2 * tiny_step);
                 }
               }});
}

inline Ref zip(const Ref& left, const Ref& right, double (*f)(double, double)) {
  const Sizes shape = joint_shape(left->shape, right->shape);
  const std::vector<Ref> both{broadcast(left, shape), broadcast(right, shape)};
  Numbers data(count(shape));
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = f(both[0]->data[i], both[1]->data[i]);
  return make({shape, std::move(data), both, [f](const Node& y) {
                 for (std::size_t i = 0; i < y.grad.size(); ++i) {
                   const double a = y.inputs[0]->data[i];
                   const double b = y.inputs[1]->data[i];
                   y.inputs[0]->grad[i] += y.grad[i] * (f(a + tiny_step, b) - f(a - tiny_step, b)) / (2 * tiny_step);
                   y.inputs[1]->grad[i] += y.grad[i] * (f(a, b + tiny_step) - f(a, b - tiny_step)) / (2 * tiny_step);
                 }
               }});
}

// clang-format off
inline Ref operator+(const Ref& x, const Ref& y) { return zip(x, y, [](double a, double b) { return a + b; }); }
inline Ref operator-(const Ref& x, const Ref& y) { return zip(x, y, [](double a, double b) { return a - b; }); }
inline Ref operator*(const Ref& x, const Ref& y) { return zip(x, y, [](double a, double b) { return a * b; }); }
inline Ref operator/(const Ref& x, const Ref& y) { return zip(x, y, [](double a, double b) { return a / b; }); }
inline Ref less(const Ref& x, const Ref& y) { return detached(zip(x, y, [](double a, double b) { return a < b ? 1.0 : 0.0; })); }
inline Ref same(const Ref& x, const Ref& y) { return detached(zip(x, y, [](double a, double b) { return a == b ? 1.0 : 0.0; })); }
inline Ref exp(const Ref& x) { return map(x, [](double a) { return std::exp(a); }); }
inline Ref log(const Ref& x) { return map(x, [](double a) { return std::log(a); }); }
inline Ref sqrt(const Ref& x) { return map(x, [](double a) { return std::sqrt(a); }); }
// clang-format on

inline Ref where(const Ref& test, const Ref& a, const Ref& b) { return test * a + (number(1) - test) * b; }

inline Sizes kept_shape(Sizes shape, const Axes& axes) {
  for (const int axis : axes) shape[axis] = 1;
  return shape;
}

// Reductions keep their axes.

inline Ref sum(const Ref& x, const Axes& axes) {
  const Sizes shape = kept_shape(x->shape, axes);
  return put(x, shape, spread(shape, x->shape));
}

inline Ref mean(const Ref& x, const Axes& axes) {
  const Ref total = sum(x, axes);
  return total * number(static_cast<double>(total->data.size()) / static_cast<double>(x->data.size()));
}

/// The mean of the largest elements, so that ties share the gradient.
inline Ref max(const Ref& x, const Axes& axes) {
  const Sizes shape = kept_shape(x->shape, axes);
  const Sizes to = spread(shape, x->shape);
  Numbers peaks(count(shape), -HUGE_VAL);
  for (std::size_t i = 0; i < to.size(); ++i) peaks[to[i]] = std::max(peaks[to[i]], x->data[i]);
  const Ref hits = same(x, make({shape, peaks}));
  return restate(sum(x * hits, axes) / sum(hits, axes), shape, peaks);
}

inline Ref argmax(const Ref& x, int axis) {
  const Sizes shape = kept_shape(x->shape, {axis});
  const Sizes strides = strides_of(x->shape);
  Numbers indices;
  for (const std::int64_t first : walk(shape, strides)) {
    std::int64_t best = 0;
    for (std::int64_t i = 1; i < x->shape[axis]; ++i) {
      if (x->data[first + i * strides[axis]] > x->data[first + best * strides[axis]]) best = i;
    }
    indices.push_back(static_cast<double>(best));
  }
  return make({shape, indices});
}

inline Ref log_softmax(const Ref& x, int axis) {
  const Ref lowered = x - detached(max(x, {axis}));
  return lowered - log(sum(exp(lowered), {axis}));
}

/// Element `to` gains a[left] * b[right].
struct Product {
  std::int64_t to, left, right;
};

inline Ref contract(const Ref& a, const Ref& b, const Sizes& shape, std::vector<Product> products) {
  Numbers data(count(shape));
  for (const Product& p : products) data[p.to] += a->data[p.left] * b->data[p.right];
  return make({shape, std::move(data), {a, b}, [all = std::move(products)](const Node& y) {
                 for (const Product& p : all) {
                   y.inputs[0]->grad[p.left] += y.grad[p.to] * y.inputs[1]->data[p.right];
                   y.inputs[1]->grad[p.right] += y.grad[p.to] * y.inputs[0]->data[p.left];
                 }
               }});
}

inline Ref matmul(const Ref& a, const Ref& b) {
  const std::int64_t k = a->shape.back();
  const std::int64_t n = b->shape.back();
  const std::int64_t rows = count(a->shape) / k;
  const std::int64_t rows_per_matrix = rows / (count(b->shape) / (k * n));
  std::vector<Product> products;
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < n; ++j) {
      for (std::int64_t p = 0; p < k; ++p) {
        products.push_back({i * n + j, i * k + p, (i / rows_per_matrix * k + p) * n + j});
      }
    }
  }
  Sizes shape = a->shape;
  shape.back() = n;
  return contract(a, b, shape, std::move(products));
}

/// How a window moves along one axis of an image.
struct Slide {
  std::int64_t size = 1, stride = 1, padding = 0, dilation = 1;
  bool ceil = false;

  [[nodiscard]] std::int64_t at(std::int64_t window, std::int64_t tap) const {
    return window * stride + tap * dilation - padding;
  }

  [[nodiscard]] std::int64_t windows(std::int64_t extent) const {
    std::int64_t n = 0;
    while (at(n, size - 1) < extent + padding) ++n;
    const bool leaves_some = at(n - 1, size - 1) < extent + padding - 1;
    return ceil && leaves_some && at(n, 0) < extent ? n + 1 : n;
  }
};

/// For each output pixel of an NHWC image, the input pixel under each tap: -1 in the padding, and -2 beyond it.
inline std::vector<Sizes> pixels_under(const Sizes& image, const Slide& down, const Slide& across) {
  std::vector<Sizes> windows;
  const std::int64_t height = down.windows(image[1]);
  const std::int64_t width = across.windows(image[2]);
  for (std::int64_t pixel = 0; pixel < image[0] * height * width; ++pixel) {
    Sizes& taps = windows.emplace_back();
    for (std::int64_t tap = 0; tap < down.size * across.size; ++tap) {
      const std::int64_t y = down.at(pixel / width % height, tap / across.size);
      const std::int64_t x = across.at(pixel % width, tap % across.size);
      const bool inside = y >= 0 && y < image[1] && x >= 0 && x < image[2];
      const bool beyond = y >= image[1] + down.padding || x >= image[2] + across.padding;
      taps.push_back(inside ? (pixel / (height * width) * image[1] + y) * image[2] + x : beyond ? -2 : -1);
    }
  }
  return windows;
}

inline Ref conv(const Ref& x, const Ref& filter, const Slide& down, const Slide& across, int groups) {
  const std::int64_t outputs = filter->shape[0];
  const std::int64_t inputs = filter->shape[3];
  std::vector<Product> products;
  std::int64_t to = 0;
  for (const Sizes& taps : pixels_under(x->shape, down, across)) {
    for (std::int64_t out = 0; out < outputs; ++out, ++to) {
      const std::int64_t first = out / (outputs / groups) * inputs;
      for (std::int64_t i = 0; i < std::ssize(taps) * inputs; ++i) {
        if (taps[i / inputs] < 0) continue;
        products.push_back(
            {to, taps[i / inputs] * x->shape[3] + first + i % inputs, out * std::ssize(taps) * inputs + i});
      }
    }
  }
  return contract(x, filter, {x->shape[0], down.windows(x->shape[1]), across.windows(x->shape[2]), outputs},
                  std::move(products));
}

inline Ref max_pool(const Ref& x, const Slide& down, const Slide& across) {
  const std::int64_t channels = x->shape[3];
  Sizes chosen;
  for (const Sizes& taps : pixels_under(x->shape, down, across)) {
    for (std::int64_t c = 0; c < channels; ++c) {
      std::int64_t& best = chosen.emplace_back(-1);
      for (const std::int64_t pixel : taps) {
        if (pixel >= 0 && (best < 0 || x->data[pixel * channels + c] > x->data[best])) best = pixel * channels + c;
      }
    }
  }
  return take(x, {x->shape[0], down.windows(x->shape[1]), across.windows(x->shape[2]), channels}, chosen);
}

inline Ref avg_pool(const Ref& x, const Slide& down, const Slide& across) {
  const std::int64_t channels = x->shape[3];
  std::vector<Product> products;
  Numbers weights;
  for (const Sizes& taps : pixels_under(x->shape, down, across)) {
    const std::int64_t window = std::ssize(weights);
    double counted = 0;
    for (const std::int64_t pixel : taps) {
      counted += pixel == -2 ? 0 : 1;
      for (std::int64_t c = 0; pixel >= 0 && c < channels; ++c) {
        products.push_back({window * channels + c, pixel * channels + c, window});
      }
    }
    weights.push_back(1 / counted);
  }
  return contract(x, make({{std::ssize(weights)}, weights}),
                  {x->shape[0], down.windows(x->shape[1]), across.windows(x->shape[2]), channels}, std::move(products));
}

}  // namespace plain
