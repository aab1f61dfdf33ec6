#pragma once

#include "support/sheet.hpp"

namespace testing {

/// Writes a random training step on a sheet. Its structure depends on the seed alone, and its values stay near 1.
class RandomProgram {
 public:
  /// Tags and checkpoint regions are drawn apart from the ops, so that one seed gives the same values without them.
  RandomProgram(Sheet& sheet, std::uint64_t seed, bool tagged)
      : s_(&sheet),
        seed_(seed),
        tagged_(tagged),
        most_elements_(seed % 16 == 15 ? 12000
                       : seed % 4 == 3 ? 1500
                                       : 200) {}

  void write() {
    for (int i = 0; i < 2; ++i) pool_.push_back(leaf(any_shape()));
    grow(3 + below(most_elements_ > 2000 ? 8 : 20), 0);

    Twin loss = s_->weigh(pool_.back());
    for (int i = below(3); i > 0; --i) loss = loss + s_->weigh(any());
    for (int i = below(3); i > 0; --i) s_->expect("value", any());
    if (one_in(2)) s_->expect("last value", pool_.back());

    Twins by = states_;
    for (int i = below(3); i >= 0; --i) by.push_back(one_in(2) ? any() : pool_[i]);
    const Twins grads = Sheet::gradients(loss, by);
    for (std::size_t i = states_.size(); i < by.size(); ++i) s_->expect("gradient", grads[i]);
    for (std::size_t i = 0; i < states_.size(); ++i) {
      const Twin& state = states_[i];
      const int kind = below(6);
      if (kind < 3) s_->assign(state, tanh(state - grads[i] * 0.125));
      if (kind == 3) s_->assign(state, fitted(states_[below(states_.size())], state.shape()));
      if (kind == 4) s_->assign(state, fitted(any(), state.shape()));
    }
  }

 private:
  int below(std::size_t limit) { return static_cast<int>(ts::detail::mix(seed_, ++draws_) % limit); }
  bool one_in(int count) { return below(count) == 0; }
  Twin any() { return pool_[pool_.size() - 1 - below(one_in(2) ? pool_.size() : 2)]; }
  static std::int64_t count(const Twin& x) { return plain::count(x.shape()); }

  Sizes any_shape() {
    constexpr std::array extents{1, 2, 3, 4, 5, 7, 8, 8, 16, 24};
    Sizes shape(1 + below(4));
    do {
      for (std::int64_t& extent : shape) extent = extents[below(extents.size())];
    } while (plain::count(shape) > most_elements_);
    if (most_elements_ > 200) shape[0] *= most_elements_ / plain::count(shape);
    return shape;
  }

  Twin leaf(const Sizes& shape) { return one_in(2) ? s_->input(shape) : states_.emplace_back(s_->state(shape)); }

  /// Any tensor in any shape, by way of views and padding.
  Twin fitted(Twin x, const Sizes& shape) {
    if (x.shape() == shape && shape.size() == 2 && shape[0] == shape[1] && one_in(2)) return transpose(x, {1, 0});
    const std::int64_t wanted = plain::count(shape);
    if (count(x) == wanted) return reshape(x, shape);
    x = reshape(x, {count(x)});
    const std::int64_t shift = one_in(2) ? 0 : below(std::abs(count(x) - wanted) + 1);
    return reshape(count(x) > wanted ? slice(x, 0, shift, shift + wanted) : pad(x, 0, shift, wanted - count(x) - shift),
                   shape);
  }

  Twin like(const Sizes& shape) {
    for (int tries = 0; tries < 6; ++tries) {
      if (const Twin x = any(); count(x) == plain::count(shape)) return fitted(x, shape);
    }
    return one_in(3) ? fitted(any(), shape) : leaf(shape);
  }

  /// Something that broadcasts to x.
  Twin partner(const Twin& x) {
    if (one_in(2)) return like(x.shape());
    Sizes shape(x.shape().begin() + below(x.rank() + 1), x.shape().end());
    for (std::int64_t& extent : shape) extent = one_in(3) ? 1 : extent;
    return like(shape);
  }

  Axes some_axes(const Twin& x) {
    Axes axes;
    while (axes.empty()) {
      for (int axis = 0; axis < x.rank(); ++axis) {
        if (one_in(2)) axes.push_back(axis);
      }
    }
    return axes;
  }

  Sizes factored(std::int64_t elements, int rank) {
    Sizes shape(rank, 1);
    for (std::int64_t factor = 2; elements > 1;) {
      if (elements % factor != 0) {
        ++factor;
        continue;
      }
      shape[below(rank)] *= factor;
      elements /= factor;
    }
    return shape;
  }

  Twin view(const Twin& x, int axis) {
    const std::int64_t extent = x.shape()[axis];
    Axes order = ts::detail::first_axes(x.rank());
    switch (below(count(x) > most_elements_ ? 3 : 6)) {
      case 0: return reshape(x, factored(count(x), 1 + below(4)));
      case 1:
        for (int i = 1; i < x.rank(); ++i) std::swap(order[i], order[below(i + 1)]);
        return transpose(x, order);
      case 2: {
        const int begin = below(extent);
        return slice(x, axis, begin, begin + 1 + below(extent - begin));
      }
      case 3: {
        const int before = below(3);
        return pad(x, axis, before, below(3));
      }
      case 4: {
        Sizes shape = x.shape();
        shape.insert(shape.begin() + axis, 1);
        const Twin opened = reshape(x, shape);
        shape[axis] = 2 + below(2);
        return broadcast(opened, shape);
      }
      default: {
        Twins parts{x};
        for (int i = below(2); i >= 0; --i) {
          Sizes shape = x.shape();
          if (one_in(2)) shape[axis] = 1 + below(extent);
          parts.insert(one_in(2) ? parts.begin() : parts.end(), like(shape));
        }
        return concat(parts, axis);
      }
    }
  }

  Twin smooth(const Twin& x) {
    switch (below(8)) {
      case 0: return tanh(x);
      case 1: return sin(x * 1.5 + 0.25);
      case 2: return (x + partner(x)) * 0.75;
      case 3: return partner(x) - x;
      case 4: return tanh(x) * partner(x);
      case 5: return s_->dropout(x, 0.25);
      case 6: return x * stop_gradient(tanh(partner(x)));
      default: return seed_ % 3 == 0 ? cast(sin(cast(x, DType::bf16) * 0.7), DType::f32) : x / (x * x + 1);
    }
  }

  /// Noise parts the ties, at which rounding alone could choose the branch.
  Twin kinked(Twin x) {
    x = x + s_->input(x.shape());
    switch (below(5)) {
      case 0: return where(x > 0.1, partner(x), x);
      case 1: return max(x, some_axes(x));
      case 2: return pooled(true, x);
      default: return relu(x);
    }
  }

  Twin reduced(const Twin& x, int axis) {
    const Axes axes = some_axes(x);
    const Sizes kept = plain::kept_shape(x.shape(), axes);
    switch (below(6)) {
      case 0: return mean(x, axes);
      case 1: return sum(x, axes) * (static_cast<double>(plain::count(kept)) / static_cast<double>(count(x)));
      case 2: return x - reshape(mean(x, axes), kept);
      case 3: return x * tanh(reshape(mean(x * x, axes), kept));
      case 4: return softmax(x, axis);
      default: {
        if (x.rank() < 2 || count(x) == x.shape().back()) return log_softmax(x, axis) * 0.25;
        const Twin weight = tanh(like({x.shape().back()}));
        return s_->batch_norm(x, weight, like({x.shape().back()}), {.epsilon = 0.25});
      }
    }
  }

  Twin image(const Twin& x) { return x.rank() == 4 ? x : reshape(x, factored(count(x), 4)); }

  Twin pooled(bool largest, const Twin& any_x) {
    const Twin x = image(any_x);
    const ts::Pair size{1 + below(std::min<std::int64_t>(x.shape()[1], 3)),
                        1 + below(std::min<std::int64_t>(x.shape()[2], 3))};
    return pool2d(largest, x, size, {1 + below(2), {below(size.height / 2 + 1), below(size.width / 2 + 1)}, one_in(2)});
  }

  Twin product(const Twin& x) {
    const DType dtype = seed_ % 3 == 0 && one_in(2) ? DType::bf16 : DType::f32;
    const auto scaled = [](const Twin& y, std::int64_t terms) {
      return cast(y, DType::f32) * (1 / std::sqrt(static_cast<double>(terms)));
    };
    if (one_in(2)) {
      const std::int64_t k = x.shape().back();
      Sizes shape = x.rank() > 2 && one_in(2) ? x.shape() : Sizes(2);
      shape.back() = k <= 16 && one_in(2) ? k : 1 + below(std::min<std::int64_t>(2 * k, 6));
      shape[shape.size() - 2] = k;
      const bool flips = shape.size() == 2 && one_in(2);
      const Twin other = cast(flips ? like({shape[1], k}) : like(shape), dtype);
      return scaled(matmul(cast(x, dtype), flips ? transpose(other, {1, 0}) : other), k);
    }
    const Twin in = cast(image(x), dtype);
    const std::int64_t channels = in.shape()[3];
    const int groups = one_in(3) ? static_cast<int>(channels) : 1;
    const Sizes shape{groups > 1 ? groups : 1 + below(std::min<std::int64_t>(2 * channels, 5)), 1 + 2 * below(2),
                      1 + 2 * below(2), channels / groups};
    const Twin filter = cast(like(shape), dtype);
    const Twin bias = one_in(2) ? cast(like({shape[0]}), dtype) : Twin{};
    return scaled(conv2d(in, filter, bias, {.stride = 1 + below(2), .groups = groups}), count(filter) / shape[0]);
  }

  Twin step() {
    Twin x = any();
    if (x.rank() == 0) x = reshape(x, {1});
    const int axis = below(x.rank());
    const int kind = below(16);
    if (kind < 4) return view(x, axis);
    if (kind < 8) return smooth(x);
    if (kind < 10) return x.tolerance < 1e-3 ? kinked(x) : smooth(x);
    if (kind < 13) return reduced(x, axis);
    return one_in(6) ? pooled(false, x) : product(x);
  }

  void grow(int steps, int depth) {
    for (int i = 0; i < steps; ++i) {
      if (depth < 2 && one_in(10)) {
        const auto body = [&](Value) { grow(1 + below(4), depth + 1); };
        tagged_ ? ts::checkpoint(body, pool_.back().value) : body({});
        continue;
      }
      const Value y = pool_.emplace_back(step()).value;
      const ts::detail::GraphData& data = ts::detail::data_of(y.graph());
      // One kind of "must" in each program, so that no two contradict.
      const std::array policies{seed_ % 2 == 0 ? ts::Policy::must_recompute : ts::Policy::must_save,
                                ts::Policy::prefer_recompute, ts::Policy::prefer_save};
      const std::size_t policy = below(12);
      if (tagged_ && policy < policies.size() && !data.producer(data.base_of(y.id())).is_source()) {
        ts::tag(y, policies[policy]);
      }
    }
  }

  Sheet* s_;
  std::uint64_t seed_;
  bool tagged_;
  std::int64_t most_elements_;
  std::uint64_t draws_ = 0;
  Twins pool_;
  Twins states_;
};

}  // namespace testing
