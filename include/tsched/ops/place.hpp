#pragma once

// Ops that say where a value lies in memory.

#include <string_view>

#include "tsched/graph/graph.hpp"

namespace tsched::detail {

/// Its input, written to a place of its own. It costs nothing more where it fuses with the input's kernel.
struct Place {
  static constexpr std::string_view name = "copy";
  /// It is written before the next library kernel, so that what it is made from can be freed by then.
  bool frees_operands = false;

  bool operator==(const Place&) const = default;
  Scalar operator()(Scalar x) const { return x; }
};

/// A concatenation that runs no kernel: each input is a `Place` that writes its own part of the result.
struct Assemble {
  static constexpr std::string_view name = "concat";
  int axis = 0;
};

[[nodiscard]] inline Value place(Value x, const Origin& origin) {
  const Inheriting inheriting(data_of(x.graph()), origin);
  return emit(Place{}, {x}, x.type());
}

}  // namespace tsched::detail
