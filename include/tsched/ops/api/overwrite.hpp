#pragma once

#include <concepts>
#include <string_view>

#include "tsched/graph/api.hpp"

namespace tsched {
namespace detail {

/// Refuses a parameter, a variable that has been assigned to, and a view that cannot be written through.
TSCHED_API void check_writable(std::string_view op, Value x, Site site);

}  // namespace detail

/// Changes a tensor, or the elements that a view shows of one. Ops added later read the new values through any handle
/// or view, and earlier ones the old. An input's or a variable's memory is written once a call, with the last value.
TSCHED_API void overwrite(Value x, Value next, Site site = Site::current());

template <Element T, StaticShape S, TypedTensor X>
void overwrite(const Tensor<T, S>& x, const X& next, Site site = Site::current()) {
  static_assert(std::same_as<T, typename X::element_type> && detail::same_shape<S, typename X::shape_type>,
                "overwrite: the new value must have the tensor's element type and shape");
  overwrite(Value(x), Value(next), site);
}

}  // namespace tsched
