#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "tsched/core/tensor_type.hpp"

namespace tsched::detail {

/// A tensor's number of elements or one of its extents, and what a call's data has for that.
struct Sample {
  Extent declared;
  std::int64_t elements = 0;
};

/// The sizes of a call: those it names, those that follow from its data, and for the rest those of the last call.
/// A size follows from a sample in which it is the only one still open, and which grows with it. A quotient or a
/// minimum would fit several sizes. Data that fits no size changes none.
[[nodiscard]] inline std::vector<Size> infer_sizes(std::vector<Size> sizes, std::span<const Size> named,
                                                   const std::vector<Sample>& samples) {
  std::vector<bool> known(sizes.size());
  for (const Size& size : named) {
    const auto found = std::ranges::find(sizes, size.name, &Size::name);
    if (found == sizes.end()) fail("the program has no extent '", size.name, "'");
    found->value = size.value;
    known[found - sizes.begin()] = true;
  }
  const auto count_with = [&](const Sample& sample, std::size_t which, std::int64_t value) {
    std::vector<Size> trial = sizes;
    trial[which].value = value;
    return sample.declared.value(trial);
  };
  for (std::size_t round = 0; round < sizes.size(); ++round) {
    for (const Sample& sample : samples) {
      std::vector<std::size_t> open;
      for (std::size_t i = 0; i < sizes.size(); ++i) {
        if (!known[i] && mentions(sample.declared, sizes[i].name)) open.push_back(i);
      }
      if (open.size() != 1 || !is_polynomial_in(sample.declared, sizes[open[0]].name) ||
          count_with(sample, open[0], 1) >= count_with(sample, open[0], 2))
        continue;
      std::int64_t high = 1;
      while (high <= INT32_MAX + sample.elements && count_with(sample, open[0], high) < sample.elements) high *= 2;
      for (std::int64_t low = high / 2; low + 1 < high;) {
        const std::int64_t middle = low + (high - low) / 2;
        (count_with(sample, open[0], middle) < sample.elements ? low : high) = middle;
      }
      if (count_with(sample, open[0], high) == sample.elements) sizes[open[0]].value = high;
      known[open[0]] = true;
    }
  }
  return sizes;
}

}  // namespace tsched::detail
