#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "tsched/core/dtype.hpp"

namespace tsched {

/// The caller's memory for one input or output of one call. It refers to the data, and owns only a temporary.
/// `x = data` makes one. Code that knows an input only by its name may fill one in.
struct [[nodiscard]] Binding {
  enum class Kind : std::uint8_t { host, borrowed, copied };

  std::string name;
  DType dtype = DType::f32;
  std::span<const std::byte> bytes;
  Kind kind = Kind::host;
  bool writable = false;
  /// If the data knows its shape, that must be the tensor's.
  std::optional<std::vector<std::int64_t>> shape{};
  /// Keeps the bytes alive, if nothing else does.
  std::shared_ptr<const void> owned{};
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
