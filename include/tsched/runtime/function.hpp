#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tsched/core/internal.hpp"
#include "tsched/core/queue.hpp"
#include "tsched/report/report.hpp"

namespace tsched {
namespace detail {

class CompiledFunction;

}  // namespace detail

/// A compiled graph that holds no memory but its constants. Each call is given all that it works on, and copies
/// nothing. Threads take turns.
class Function {
 public:
  /// An input or an output.
  struct Port {
    std::string name{};
    TensorType type{};
    bool is_written = false;
    /// The calls that use it.
    bool in_forward = false;
    bool in_backward = false;
  };

  /// What one call works on, in the device's memory. Nothing that is written may overlap anything else.
  struct Frame {
    /// An address for each port. Those that the call does not use may be null.
    std::span<void* const> tensors{};
    /// Forward fills it, and its backward uses it up. It may be moved or copied in between.
    void* saved = nullptr;
    /// It is free again, in the stream's order, when the call returns.
    void* scratch = nullptr;
    /// On a GPU. If it is being captured, the call is recorded.
    CudaStream stream = nullptr;
  };

  /// The least sizes of a frame's two blocks.
  struct Bytes {
    std::int64_t saved = 0;
    std::int64_t forward_scratch = 0;
    std::int64_t backward_scratch = 0;
  };

  /// In the order in which the graph declared them.
  [[nodiscard]] TSCHED_API const std::vector<Port>& ports() const;
  [[nodiscard]] TSCHED_API Bytes bytes() const;

  /// What a tensor's address must be a multiple of, as well as of its element's size. A block's elements count as f64.
  [[nodiscard]] TSCHED_API std::int64_t alignment() const;

  /// On a GPU they return at once, and a later call throws their faults.
  TSCHED_API void forward(const Frame& frame);
  TSCHED_API void backward(const Frame& frame);

  /// Returns when every call so far has ended, and throws any fault that they have raised.
  TSCHED_API void wait() const;

  [[nodiscard]] TSCHED_API Report report() const;

 private:
  friend struct detail::Internal;
  explicit Function(std::shared_ptr<detail::CompiledFunction> compiled) : compiled_(std::move(compiled)) {}

  [[nodiscard]] TSCHED_API detail::CompiledFunction& self() const;

  std::shared_ptr<detail::CompiledFunction> compiled_;
};

}  // namespace tsched
