#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "tsched/core/dtype.hpp"

namespace tsched {

/// A tensor in the caller's memory, for `State::adopt`. Its axes are those that files have.
struct OutsideTensor {
  void* data = nullptr;
  DType dtype = DType::f32;
  std::vector<std::int64_t> shape{};
  /// In elements. They may order the axes in any way, but leave no gaps. Empty means row-major.
  std::vector<std::int64_t> strides{};
  /// The state holds this for as long as anything may use the memory.
  std::shared_ptr<const void> owner{};
};

}  // namespace tsched
