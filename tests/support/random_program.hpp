#pragma once

#include "support/sheet.hpp"

namespace testing {

/// Writes a random training step on a sheet. Its structure depends on the seed alone, and its values stay near 1.
///
/// A loop's body is written once for the graph, and then replayed from the same draws for each step of the reference.
/// What a replay adds to the graph is dead.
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

  void write(std::size_t most_ops = 22) {
    for (int i = 0; i < 2; ++i) pool_.push_back(leaf(any_shape()));
    grow(3 + below(most_elements_ > 2000 ? 8 : std::max<std::size_t>(most_ops, 3) - 2), 0);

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
    for (const auto& [draw, tally] : tallies_) s_->expect_state(tally.first, tally.second);
    if (seed_ % 8 == 5) s_->expect("far row", far_row(pool_[0]));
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

  [[nodiscard]] bool is_mixed() const { return seed_ % 3 == 0; }
  [[nodiscard]] DType narrow_type() const { return seed_ % 4 == 0 ? DType::fp16 : DType::bf16; }

  /// Rounding must not choose a branch. In a loop, a later step's carry may be coarser than this one's.
  [[nodiscard]] bool may_decide(const Twin& x) const {
    return x.tolerance < 1e-3 && (loop_steps_.empty() || !is_mixed());
  }

  /// A replay gets what was declared the first time.
  Twin once(const std::function<Twin()>& declare) {
    const auto [entry, added] = declared_.try_emplace(++draws_);
    if (added) entry->second = declare();
    return entry->second;
  }

  Twin input(const Sizes& shape, DType dtype = DType::f32, double low = -1, double high = 1) {
    return once([&] { return s_->input(shape, dtype, low, high); });
  }

  Twin leaf(const Sizes& shape) {
    return one_in(2) ? input(shape) : once([&] { return states_.emplace_back(s_->state(shape)); });
  }

  /// One such view makes every kernel outside the loops index in 64 bits.
  static Twin far_row(const Twin& x) {
    constexpr std::int64_t rows = std::int64_t{1} << 32;
    const Value repeated = ts::broadcast(ts::reshape(x.value, {count(x)}), {rows, count(x)});
    return x.then(ts::slice(repeated, 0, rows - 1, rows), reshape(x.ref, {1, count(x)}));
  }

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

  Twin dropped(const Twin& x) {
    const std::uint64_t op = random_ops_.try_emplace(++draws_, s_->random_ops()).first->second;
    return x.then(replaying_ ? -x.value : s_->dropout(x, 0.25).value,
                  x.ref * s_->mask(x.shape(), 0.25, op, loop_steps_));
  }

  Twin gathered(const Twin& x) {
    const Twin table = reshape(x, factored(count(x), 2));
    const std::int64_t width = table.shape()[1];
    const Twin ids = input({1 + below(std::min<std::int64_t>(2 * table.shape()[0], 9))}, DType::i32, 0,
                           static_cast<double>(table.shape()[0]));
    Sizes places;
    for (std::int64_t i = 0; i < count(ids) * width; ++i)
      places.push_back(static_cast<std::int64_t>(ids.ref->data[i / width]) * width + i % width);
    const Sizes shape{count(ids), width};
    // An embedding checks its indices, which would keep a replay alive.
    return table.then(
        replaying_ ? ts::broadcast(ts::sum(x.value, {}), dims(shape)) : ts::embedding(table.value, ids.value),
        take(table.ref, shape, places));
  }

  Twin normalized(const Twin& x) {
    const Twin weight = tanh(like({x.shape().back()}));
    const Twin bias = like({x.shape().back()});
    if (bodies_ == 0 && count(x) > x.shape().back() && !one_in(3))
      return s_->batch_norm(x, weight, bias, {.epsilon = 0.25});
    const Ref deviation = x.ref - mean(x.ref, {x.rank() - 1});
    const Ref spread = sqrt(mean(deviation * deviation, {x.rank() - 1}) + plain::number(0.25));
    return x.with(bias.tolerance > weight.tolerance ? bias : weight,
                  ts::layer_norm(x.value, weight.value, bias.value, {.epsilon = 0.25}),
                  deviation / spread * weight.ref + bias.ref);
  }

  Twin smooth(const Twin& x) {
    switch (below(8)) {
      case 0: return tanh(x);
      case 1: return sin(x * 1.5 + 0.25);
      case 2: return (x + partner(x)) * 0.75;
      case 3: return partner(x) - x;
      case 4: return tanh(x) * partner(x);
      case 5: return dropped(x);
      case 6: return x * stop_gradient(tanh(partner(x)));
      default: return is_mixed() ? cast(sin(cast(x, narrow_type()) * 0.7), DType::f32) : x / (x * x + 1);
    }
  }

  /// Noise parts the ties, at which rounding alone could choose the branch.
  Twin kinked(Twin x) {
    x = x + input(x.shape());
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
      default: return one_in(4) ? log_softmax(x, axis) * 0.25 : normalized(x);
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
    const DType dtype = is_mixed() && one_in(2) ? narrow_type() : DType::f32;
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
    return scaled(conv2d(in, filter, bias, {.stride = 1 + below(2), .dilation = one_in(4) ? 2 : 1, .groups = groups}),
                  count(filter) / shape[0]);
  }

  /// State that a body assigns to, each time that it runs.
  void tally(const Twin& x) {
    const Twin total = once([&] { return s_->state({}); });
    Twin& now = tallies_.try_emplace(draws_, total, total).first->second.second;
    if (!replaying_) ts::assign(total.value, (total * 0.5 + mean(x, {})).value);
    if (runs_) now = now.with(x, total.value, (now * 0.5 + mean(x, {})).ref);
  }

  std::uint64_t new_body() { return ts::detail::mix(~seed_, ++draws_); }

  /// A few steps from x to its own shape. Each body has a range of draws to itself.
  Twin body(std::uint64_t which, const Twin& x, bool runs) {
    const auto outer = std::tuple(std::exchange(draws_, which), std::exchange(runs_, runs_ && runs), bodies_++);
    const std::size_t size = pool_.size();
    pool_.push_back(x);
    grow(1 + below(3), 1);
    Twin y = tanh(fitted(pool_.back(), x.shape()) + x * 0.5);
    if (one_in(4)) tally(y);
    pool_.resize(size);
    std::tie(draws_, runs_, bodies_) = outer;
    return y;
  }

  /// The body as the graph has it, or with a `step` as the reference runs it then.
  Twin loop_body(std::uint64_t which, const Twin& x, std::optional<std::int64_t> step) {
    const bool outer = std::exchange(replaying_, step.has_value());
    loop_steps_.push_back(step.value_or(0));
    Twin y = body(which, x, step.has_value());
    loop_steps_.pop_back();
    replaying_ = outer;
    return y;
  }

  /// The result of a loop or a branch, which is a value of its own even if no step changed it.
  static Twin result(const Twin& traced, const Twin& computed) {
    return computed.with(traced, traced.ref ? traced.value : computed.value, reshape(computed.ref, computed.shape()));
  }

  Twin scanned(const Twin& first) {
    Sizes shape = first.shape();
    shape.insert(shape.begin(), 1 + below(4));
    const Twin xs = like(shape);
    const auto slice_at = [&](std::int64_t i) { return reshape(slice(xs, 0, i, i + 1), first.shape()); };
    const ts::ScanOptions how{.reverse = one_in(3), .unroll = one_in(3), .keep_every = one_in(4) ? 2 : 0};
    const bool stacks = one_in(2);
    const std::uint64_t which = new_body();
    Twin traced;
    if (!replaying_) {
      const auto step = [&](Value h, Value x) {
        traced = loop_body(which, first.with(xs, h + x, first.ref), {});
        return std::pair{traced.value, traced.value * x};
      };
      const auto [last, all] = ts::scan(first.value, xs.value, step, how);
      traced.value = stacks ? all : last;
    }
    Twin h = first;
    Twins parts(shape[0]);
    const std::int64_t length = std::exchange(shape[0], 1);
    for (std::int64_t done = 0; done < length; ++done) {
      const std::int64_t i = how.reverse ? length - 1 - done : done;
      h = loop_body(which, h + slice_at(i), i);
      parts[i] = reshape(h * slice_at(i), shape);
    }
    return result(traced, stacks ? concat(parts, 0) : h);
  }

  /// It makes from none to three steps, as an input says.
  Twin repeated(const Twin& first) {
    const Twin steps = input({}, DType::f32, -0.5, 3);
    const std::uint64_t which = new_body();
    Twin traced;
    if (!replaying_) {
      using Carries = std::tuple<Value, Value>;
      const auto step = [&](const Carries& now) {
        traced = loop_body(which, first.then(std::get<0>(now), first.ref), {});
        return Carries{traced.value, std::get<1>(now) - 1};
      };
      const auto goes_on = [](const Carries& now) { return std::get<1>(now) > 0; };
      traced.value =
          std::get<0>(ts::while_loop(Carries{first.value, steps.value}, goes_on, step, {.max_iterations = 3}));
    }
    Twin h = first;
    for (int i = 0; i < steps.ref->data[0]; ++i) h = loop_body(which, h, i);
    return result(traced, h);
  }

  Twin branched(const Twin& x) {
    const Twin coin = input({});
    const Twin flag = (may_decide(x) ? coin + mean(x, {}) : coin) > 0;
    const std::size_t taken = flag.ref->data[0] != 0 ? 0 : 1;
    const std::array which{new_body(), new_body()};
    const bool may_skip = one_in(3);
    std::array<Twin, 2> sides;
    const auto side = [&](std::size_t i) {
      sides[i] = i == 1 && may_skip ? x : body(which[i], x, i == taken);
      return sides[i].value;
    };
    const Value y =
        replaying_ ? (side(0), side(1)) : ts::cond(flag.value, [&] { return side(0); }, [&] { return side(1); });
    return result(sides[0].with(sides[1], y, x.ref), sides[taken]);
  }

  Twin step() {
    Twin x = any();
    if (x.rank() == 0) x = reshape(x, {1});
    const int axis = below(x.rank());
    if (bodies_ < 2 && count(x) <= 1500 && one_in(14))
      return one_in(2) ? scanned(x) : one_in(2) ? repeated(x) : branched(x);
    const int kind = below(16);
    if (kind < 4) return view(x, axis);
    if (kind < 8) return smooth(x);
    if (kind < 10) return may_decide(x) ? kinked(x) : smooth(x);
    if (kind < 13) return reduced(x, axis);
    return one_in(6) ? pooled(false, x) : one_in(6) ? gathered(x) : product(x);
  }

  void grow(int steps, int depth) {
    for (int i = 0; i < steps; ++i) {
      if (depth < 2 && one_in(10)) {
        const auto region = [&](Value) { grow(1 + below(4), depth + 1); };
        tagged_ ? ts::checkpoint(region, pool_.back().value) : region({});
        continue;
      }
      const Value y = pool_.emplace_back(step()).value;
      const ts::detail::GraphData& data = ts::detail::data_of(y.graph());
      // One kind of "must" in each program, so that no two contradict.
      const std::array policies{seed_ % 2 == 0 ? ts::Policy::must_recompute : ts::Policy::must_save,
                                ts::Policy::prefer_recompute, ts::Policy::prefer_save};
      const std::size_t policy = below(12);
      if (tagged_ && !replaying_ && policy < policies.size() && !data.producer(data.base_of(y.id())).is_source()) {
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
  // By the draw that made them: leaves, the numbers of random ops, and state with its value so far.
  std::map<std::uint64_t, Twin> declared_;
  std::map<std::uint64_t, std::uint64_t> random_ops_;
  std::map<std::uint64_t, std::pair<Twin, Twin>> tallies_;
  // Where the writing is: in how many bodies, at which steps, and whether the program gets there on this occasion.
  int bodies_ = 0;
  Sizes loop_steps_;
  bool replaying_ = false;
  bool runs_ = true;
};

}  // namespace testing
