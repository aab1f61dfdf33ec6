#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

#include "tsched/core/dtype.hpp"

namespace tsched {

/// The caller's memory for one input or output of one call. It refers to the data and does not own it.
/// `x = data` makes one. Code that knows an input only by its name may fill one in.
struct [[nodiscard]] Binding {
  enum class Kind : std::uint8_t { host, borrowed, copied };

  std::string_view name;
  DType dtype = DType::f32;
  std::span<const std::byte> bytes;
  Kind kind = Kind::host;
  bool writable = false;
};

namespace detail {

template <class T>
  requires Element<std::remove_const_t<T>>
struct DeviceData {
  std::span<T> elements;
  Binding::Kind kind = Binding::Kind::borrowed;
};

}  // namespace detail

/// Device memory that the program uses where it lies, if it is aligned to 256 bytes. Otherwise it is copied.
template <class T>
  requires Element<std::remove_const_t<T>>
[[nodiscard]] detail::DeviceData<T> borrowed(T* data, std::size_t count) {
  return {{data, count}, Binding::Kind::borrowed};
}

/// Device memory that is copied from or to, in stream order.
template <class T>
  requires Element<std::remove_const_t<T>>
[[nodiscard]] detail::DeviceData<T> copied(T* data, std::size_t count) {
  return {{data, count}, Binding::Kind::copied};
}

}  // namespace tsched
