#pragma once

#include <algorithm>
#include <cstdint>

#include "tsched/backend/backend.hpp"
#include "tsched/ops/embedding.hpp"

namespace tsched::detail::host {

/// Runs a SumByIndex.
inline void sum_by_index(const std::vector<KernelOperand>& operands, const Arguments& arguments) {
  const auto memory = [&](std::size_t which) { return arguments.buffers[operands[which].argument]; };
  const std::int64_t count = operands[0].layout.sizes[0];
  const std::int64_t width = operands[0].layout.sizes[1];
  const std::int64_t table_rows = operands[3].layout.sizes[0];
  auto* sums = reinterpret_cast<float*>(memory(2));
  auto* first = reinterpret_cast<std::int32_t*>(memory(3));
  std::fill_n(sums, count * width, 0.0F);
  std::fill_n(first, table_rows, -1);
  for (std::int64_t place = 0; place < count; ++place) {
    const std::int64_t index = with_element(operands[1].dtype, [&]<Element I>(I) {
      return convert<std::int64_t>(reinterpret_cast<const I*>(memory(1))[place]);
    });
    if (index < 0 || index >= table_rows) continue;
    if (first[index] < 0) first[index] = static_cast<std::int32_t>(place);
    with_element(operands[0].dtype, [&]<Element T>(T) {
      const T* row = reinterpret_cast<const T*>(memory(0)) + place * width;
      for (std::int64_t column = 0; column < width; ++column)
        sums[first[index] * width + column] += convert<float>(row[column]);
    });
  }
}

}  // namespace tsched::detail::host
