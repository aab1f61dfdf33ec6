#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#ifdef __CUDACC__
#define TSCHED_ON_BOTH __host__ __device__
#else
#define TSCHED_ON_BOTH
#endif

namespace tsched {

/// Elements where they lie in a larger tensor, such as a tile of a matrix. It may be passed to a kernel.
template <class T>
class Strided {
 public:
  static constexpr int most_axes = 8;

  /// At most `most_axes` extents, and a stride for each.
  Strided(T* first, std::span<const std::int64_t> extents, std::span<const std::int64_t> strides) : data_(first) {
    for (; rank_ < most_axes && static_cast<std::size_t>(rank_) < extents.size(); ++rank_)
      axes_[rank_] = {extents[rank_], strides[rank_]};
  }

  template <class U>
    requires std::same_as<const U, T>
  TSCHED_ON_BOTH Strided(const Strided<U>& other) : data_(other.data()), rank_(other.rank()) {
    for (int axis = 0; axis < rank_; ++axis) axes_[axis] = {other.extent(axis), other.stride(axis)};
  }

  [[nodiscard]] TSCHED_ON_BOTH T* data() const { return data_; }
  [[nodiscard]] TSCHED_ON_BOTH int rank() const { return rank_; }
  [[nodiscard]] TSCHED_ON_BOTH std::int64_t extent(int axis) const { return axes_[axis].extent; }
  /// In elements. For a tile of a matrix, `stride(0)` is the leading dimension.
  [[nodiscard]] TSCHED_ON_BOTH std::int64_t stride(int axis) const { return axes_[axis].stride; }

  template <std::integral... Index>
  [[nodiscard]] TSCHED_ON_BOTH T& operator()(Index... at) const {
    T* element = data_;
    [[maybe_unused]] int axis = 0;
    ((element += static_cast<std::int64_t>(at) * stride(axis++)), ...);
    return *element;
  }

 private:
  struct Axis {
    std::int64_t extent = 1;
    std::int64_t stride = 0;
  };

  T* data_;
  int rank_ = 0;
  Axis axes_[most_axes];  // Device code cannot index a std::array.
};

}  // namespace tsched

#undef TSCHED_ON_BOTH
