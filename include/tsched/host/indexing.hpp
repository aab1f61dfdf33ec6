#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/ops/indexing/kernels.hpp"

namespace tsched::detail::host {

/// One run of an op of ops/indexing/kernels.hpp.
class IndexingCall {
 public:
  IndexingCall(const std::vector<KernelOperand>& operands, const Arguments& arguments)
      : operands_(&operands), arguments_(&arguments) {}

  void run(const Op& op) const {
    if (op.as<LastPlace>() != nullptr) last_place();
    if (op.as<SumByIndex>() != nullptr) sum_by_index();
    if (const auto* update = op.as<UpdateSlice>()) update_slice(update->axis);
    if (const auto* order = op.as<ArgSort>())
      with_element(dtype(0), [&]<Element T>(T) { arg_sort<T>(order->descending); });
    if (const auto* scan = op.as<TileScan>()) {
      if (!is_real(dtype(0))) return tile_scan<std::uint64_t, std::uint64_t>(scan->tile);
      dtype(0) == DType::f32 ? tile_scan<float, double>(scan->tile) : tile_scan<double, double>(scan->tile);
    }
  }

 private:
  [[nodiscard]] DType dtype(std::size_t which) const { return (*operands_)[which].dtype; }
  [[nodiscard]] const Sizes& sizes(std::size_t which) const { return (*operands_)[which].layout.sizes; }
  [[nodiscard]] std::size_t last() const { return operands_->size() - 1; }

  template <class T>
  [[nodiscard]] T* data(std::size_t which) const {
    return reinterpret_cast<T*>(arguments_->buffers[(*operands_)[which].argument]);
  }

  [[nodiscard]] std::int64_t integer(std::size_t which, std::int64_t place) const {
    return with_element(dtype(which), [&]<Element I>(I) { return convert<std::int64_t>(data<I>(which)[place]); });
  }

  void last_place() const {
    auto* places = data<std::int32_t>(1);
    std::fill_n(places, sizes(1)[0], -1);
    for (std::int64_t place = 0; place < sizes(0)[0]; ++place) {
      const std::int64_t target = integer(0, place);
      if (target >= 0 && target < sizes(1)[0]) places[target] = static_cast<std::int32_t>(place);
    }
  }

  void sum_by_index() const {
    const std::int64_t width = sizes(0)[1];
    auto* sums = data<float>(2);
    auto* first = data<std::int32_t>(3);
    std::fill_n(sums, product(sizes(2)), 0.0F);
    std::fill_n(first, sizes(3)[0], -1);
    for (std::int64_t place = 0; place < sizes(0)[0]; ++place) {
      const std::int64_t target = integer(1, place);
      if (target < 0 || target >= sizes(3)[0]) continue;
      if (first[target] < 0) first[target] = static_cast<std::int32_t>(place);
      float* sum = sums + first[target] * width;
      with_element(dtype(0), [&]<Element T>(T) {
        const T* row = data<T>(0) + place * width;
        for (std::int64_t column = 0; column < width; ++column) sum[column] += convert<float>(row[column]);
      });
    }
  }

  template <Element T>
  [[nodiscard]] static bool is_below(T a, T b) {
    if constexpr (Real<T>) {
      const auto x = convert<double>(a);
      const auto y = convert<double>(b);
      return x < y || (std::isnan(y) && !std::isnan(x));
    } else {
      return a < b;
    }
  }

  template <Element T>
  void arg_sort(bool descending) const {
    const std::int64_t kept = sizes(1)[1];
    std::vector<std::int32_t> order(sizes(0)[1]);
    for (std::int64_t row = 0; row < sizes(0)[0]; ++row) {
      const T* keys = data<T>(0) + row * sizes(0)[1];
      const auto precedes = [&](std::int32_t a, std::int32_t b) {
        if (is_below(keys[a], keys[b])) return !descending;
        return is_below(keys[b], keys[a]) ? descending : a < b;
      };
      std::iota(order.begin(), order.end(), 0);
      std::nth_element(order.begin(), order.begin() + kept, order.end(), precedes);
      std::sort(order.begin(), order.begin() + kept, precedes);
      std::copy_n(order.begin(), kept, data<std::int32_t>(1) + row * kept);
    }
  }

  template <class T, class Sum>
  void tile_scan(std::int64_t tile) const {
    const auto [outer, length, inner] = AroundAxis(sizes(0), 1);
    const std::int64_t* keys = last() == 2 ? data<std::int64_t>(1) : nullptr;
    const T* terms = data<T>(0);
    T* results = data<T>(last());
    std::vector<Sum> sums(inner);
    for (std::int64_t row = 0; row < outer * length; ++row) {
      const std::int64_t place = row % length;
      if (place % tile == 0 || (keys != nullptr && keys[place] != keys[place - 1])) std::ranges::fill(sums, 0);
      for (Sum& sum : sums) {
        sum += *terms++;
        *results++ = static_cast<T>(sum);
      }
    }
  }

  void update_slice(int axis) const {
    const auto [outer, extent, inner] = AroundAxis(sizes(0), axis);
    const std::int64_t length = sizes(1)[axis];
    const std::int64_t step = inner * bytes_of(dtype(0));
    const std::int64_t rows_per_offset = outer / product(sizes(2));
    auto* whole = data<std::byte>(last());
    if (whole != data<std::byte>(0)) std::memcpy(whole, data<std::byte>(0), outer * extent * step);
    for (std::int64_t row = 0; row < outer; ++row) {
      const std::int64_t offset = integer(2, row / rows_per_offset);
      if (offset < 0 || offset > extent - length) continue;
      std::byte* target = whole + (row * extent + offset) * step;
      if (last() == 4) std::memcpy(data<std::byte>(3) + row * length * step, target, length * step);
      std::memcpy(target, data<std::byte>(1) + row * length * step, length * step);
    }
  }

  const std::vector<KernelOperand>* operands_;
  const Arguments* arguments_;
};

}  // namespace tsched::detail::host
