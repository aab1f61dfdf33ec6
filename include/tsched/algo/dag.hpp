#pragma once

#include <concepts>
#include <cstddef>
#include <iterator>

namespace tsched::algo {

template <class R>
concept IndexRange = requires(R& range) {
  { *std::begin(range) } -> std::convertible_to<std::size_t>;
  std::end(range);
};

/// Any directed acyclic graph whose nodes are numbered from 0.
template <class G>
concept Dag = requires(const G& dag, std::size_t node) {
  { dag.size() } -> std::convertible_to<std::size_t>;
  { dag.inputs(node) } -> IndexRange;
};

}  // namespace tsched::algo
