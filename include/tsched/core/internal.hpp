#pragma once

#include <utility>

namespace tsched::detail {

/// The friend of public classes that users are given and do not make.
struct Internal {
  template <class T, class... Arguments>
  [[nodiscard]] static T make(Arguments&&... arguments) {
    return T(std::forward<Arguments>(arguments)...);
  }
};

}  // namespace tsched::detail
