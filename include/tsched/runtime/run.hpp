#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "tsched/graph/tensor.hpp"
#include "tsched/runtime/runtime.hpp"

namespace tsched {
namespace detail {

/// A scalar reads as its element, and any other tensor as a vector in row-major order.
template <Element T, StaticShape S>
[[nodiscard]] auto unwrap(const Array& array) {
  if constexpr (S::rank == 0) {
    return T{array.values<T>().at(0)};
  } else {
    return array.values<T>();
  }
}

}  // namespace detail

/// A copy of one run's output, in host memory. It outlives the program.
class KeptValue {
 public:
  /// Waits for the device.
  [[nodiscard]] TSCHED_API Array read() const;

 private:
  friend class Run;

  TSCHED_API KeptValue(State state, const detail::Resident& output);

  State state_;
  TensorType type_;
  detail::Memory copy_;
};

/// The same, of a typed output.
template <Element T, StaticShape S>
class Kept {
 public:
  [[nodiscard]] auto read() const { return detail::unwrap<T, S>(copy_.read()); }

 private:
  friend class Run;

  explicit Kept(KeptValue copy) : copy_(std::move(copy)) {}

  KeptValue copy_;
};

/// The outputs of one call. Using them after the program's next call is an error.
class Run {
 public:
  /// Waits for the device.
  template <Element T, StaticShape S>
  [[nodiscard]] auto read(const Output<T, S>& output) const {
    return detail::unwrap<T, S>(program()->read(find(output.name())));
  }

  /// Starts a copy, and does not wait.
  template <Element T, StaticShape S>
  [[nodiscard]] Kept<T, S> keep(const Output<T, S>& output) const {
    return Kept<T, S>({program()->state(), find(output.name())});
  }

  /// Where the output lies on the device, for work that follows the call on its stream.
  template <Element T, StaticShape S>
  [[nodiscard]] std::span<const T> data(const Output<T, S>& output) const {
    const detail::Resident found = find(output.name());
    return {reinterpret_cast<const T*>(found.data), static_cast<std::size_t>(found.type.elements())};
  }

  [[nodiscard]] TSCHED_API Array read(const OutputValue& output) const;
  [[nodiscard]] TSCHED_API KeptValue keep(const OutputValue& output) const;
  [[nodiscard]] TSCHED_API std::span<const std::byte> data(const OutputValue& output) const;

 private:
  friend class Program;
  friend class SplitProgram;

  Run(std::weak_ptr<detail::Runtime> program, std::uint64_t number) : program_(std::move(program)), number_(number) {}

  /// The thread has its turn to the end of the expression.
  [[nodiscard]] TSCHED_API detail::Runtime::Turn program() const;

  [[nodiscard]] TSCHED_API detail::Resident find(const std::string& name) const;

  std::weak_ptr<detail::Runtime> program_;
  std::uint64_t number_;
};

}  // namespace tsched
