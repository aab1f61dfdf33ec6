#pragma once

// What an op that launches its own work is given, and what it may declare.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/core/internal.hpp"
#include "tsched/core/queue.hpp"
#include "tsched/core/tensor_type.hpp"

namespace tsched {

/// Some of an op's inputs or results, by position: `{0, 2}`.
class Positions {
 public:
  /// Every position is below it.
  static constexpr std::size_t limit = 64;

  constexpr Positions(std::initializer_list<std::size_t> positions = {}) {
    for (const std::size_t position : positions) add(position);
  }

  constexpr void add(std::size_t position) {
    if (position >= limit) detail::fail("a trait can name only the first ", limit, " operands");
    bits_ |= std::uint64_t{1} << position;
  }

  [[nodiscard]] constexpr bool contains(std::size_t position) const {
    return position < limit && (bits_ >> position & 1U) != 0;
  }
  [[nodiscard]] constexpr bool empty() const { return bits_ == 0; }

 private:
  std::uint64_t bits_ = 0;
};

namespace detail {

[[nodiscard]] constexpr std::size_t count_positions(Positions positions) {
  std::size_t count = 0;
  for (std::size_t position = 0; position < Positions::limit; ++position) count += positions.contains(position) ? 1 : 0;
  return count;
}

}  // namespace detail

/// An op declares these as a member named `traits`.
struct Traits {
  /// Inputs that it changes in place. Ops added later see the change, through views too.
  Positions updates{};
  /// Inputs whose bytes are free once it has run. It is their last reader, and may use them as scratch.
  Positions frees{};
  /// Inputs and results whose bytes no other tensor ever takes, so that pointers to them stay good after the step.
  Positions keeps_inputs{};
  Positions keeps_results{};
  /// Results that are kept so too, but in pinned host memory and outside the budget.
  Positions host_results{};
  /// It runs exactly once a call, used or not, and in the order in which such ops were added.
  bool side_effect = false;
  /// Side effects keep their order only among those of one channel. The name must outlive the program.
  std::string_view channel{};
  /// Off, it is launched at every call, between the captured parts of the step.
  bool capturable = true;
  /// It is launched once before capture, on scratch operands, so that a library may start up. That also times it.
  bool warm_up = false;
  /// Scratch bytes. An op whose need depends on its shapes has a function `workspace(const Signature&)`.
  std::int64_t workspace = 0;
  /// Its time, if that is known. Otherwise it is measured in the warm-up, or estimated from its bytes.
  double microseconds = 0;
  /// How much of the GPU it fills, from 0 for a copy to 1. Otherwise it is estimated.
  std::optional<double> share{};
  /// In a CUDA graph, its kernels get the GPU ahead of waiting ones of a lower priority. All else has 0.
  unsigned priority = 0;
};

/// The types of an op's operands, with every extent known. The results end with the inputs that it updates.
struct Signature {
  std::vector<TensorType> inputs{};
  std::vector<TensorType> results{};
};

/// An op's operands, each packed in row-major order and aligned to 256 bytes. A task's slices are the exception.
class Launch {
 public:
  [[nodiscard]] const Signature& types() const { return *types_; }

  template <Element T>
  [[nodiscard]] std::span<const T> input(std::size_t which = 0) const {
    return operand<T>("input", types_->inputs, which, 0);
  }

  template <Element T>
  [[nodiscard]] std::span<T> result(std::size_t which = 0) const {
    return operand<T>("result", types_->results, which, types_->inputs.size());
  }

  /// An input that the op's traits say it updates.
  template <Element T>
  [[nodiscard]] std::span<T> updated(std::size_t which = 0) const {
    if (!updates_.contains(which)) detail::fail("input ", which, " is not among those that the op updates");
    std::size_t from_end = 0;
    for (std::size_t i = which; i < types_->inputs.size(); ++i) from_end += updates_.contains(i) ? 1 : 0;
    return result<T>(types_->results.size() - from_end);
  }

  [[nodiscard]] std::span<const std::byte> input_bytes(std::size_t which = 0) const {
    return {operands_[which], static_cast<std::size_t>(types_->inputs.at(which).bytes())};
  }

  [[nodiscard]] std::span<std::byte> result_bytes(std::size_t which = 0) const {
    return {operands_[types_->inputs.size() + which], static_cast<std::size_t>(types_->results.at(which).bytes())};
  }

  [[nodiscard]] void* workspace() const { return workspace_; }

 private:
  friend struct detail::Internal;

  /// `operands` has the inputs and then the results.
  Launch(const Signature& types, Positions updates, std::span<std::byte* const> operands, std::byte* workspace)
      : types_(&types), updates_(updates), operands_(operands), workspace_(workspace) {}

  template <Element T>
  [[nodiscard]] std::span<T> operand(const char* kind, const std::vector<TensorType>& types, std::size_t which,
                                     std::size_t first) const {
    if (which >= types.size()) detail::fail("the op has no ", kind, " ", which);
    if (types[which].dtype != dtype_of<T>) detail::fail(kind, " ", which, " is ", types[which], ", not ", dtype_of<T>);
    return {reinterpret_cast<T*>(operands_[first + which]), static_cast<std::size_t>(types[which].elements())};
  }

  const Signature* types_;
  Positions updates_;
  std::span<std::byte* const> operands_;
  std::byte* workspace_;
};

/// The operands are in host memory, and the op does its work before it returns.
class HostLaunch : public Launch {
  friend struct detail::Internal;
  explicit HostLaunch(const Launch& operands) : Launch(operands) {}
};

/// The operands are in device memory, and the op puts its work on the stream. It converts to that stream.
class CudaLaunch : public Launch {
 public:
  [[nodiscard]] CudaStream stream() const { return stream_; }
  operator CudaStream() const { return stream_; }
  [[nodiscard]] bool warming_up() const { return warming_up_; }

 private:
  friend struct detail::Internal;

  CudaLaunch(const Launch& operands, CudaStream stream, bool warming_up)
      : Launch(operands), stream_(stream), warming_up_(warming_up) {}

  CudaStream stream_;
  bool warming_up_;
};

}  // namespace tsched
