#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tsched/algo/task_graph.hpp"
#include "tsched/graph/binding.hpp"
#include "tsched/report/report.hpp"
#include "tsched/state/state.hpp"

namespace tsched::detail {

/// The arguments of one call.
struct Request {
  std::span<const Binding> bindings{};
  std::span<const Size> sizes{};
  std::optional<CudaStream> stream{};
};

/// A tensor on the device.
struct Resident {
  const std::byte* data = nullptr;
  TensorType type{};
};

/// What is behind a Program. It is abstract so that a file which only calls programs need not read the compiler.
class Runtime {
 public:
  virtual ~Runtime() = default;

  /// Returns the run's number. A refused call changes nothing.
  virtual std::uint64_t forward(const Request& request) = 0;
  virtual void backward(std::uint64_t saved, const Request& request) = 0;
  virtual void reset() = 0;
  virtual void replan() = 0;
  virtual void profile() = 0;

  /// An output or an input that has a value, from the given run or else the last.
  [[nodiscard]] virtual Resident result(const std::string& name, bool is_input, std::optional<std::uint64_t> run) = 0;

  [[nodiscard]] virtual const State& state() const = 0;
  /// Those of the last call.
  [[nodiscard]] virtual const std::vector<Size>& sizes() const = 0;
  [[nodiscard]] virtual const Report& report() const = 0;
  [[nodiscard]] virtual const algo::TaskGraph& tasks() const = 0;
  [[nodiscard]] virtual const algo::Schedule& schedule() const = 0;

  [[nodiscard]] TSCHED_API Queue& queue() const;

  /// Access for one thread, for as long as it lives.
  class Turn {
   public:
    TSCHED_API explicit Turn(std::shared_ptr<Runtime> program);

    Runtime* operator->() const { return program_.get(); }

   private:
    std::shared_ptr<Runtime> program_;
    std::unique_lock<std::recursive_mutex> lock_;
  };

  [[nodiscard]] TSCHED_API Array read(const Resident& tensor) const;

  TSCHED_API void write_state(const std::string& name, DType dtype, std::span<const std::byte> bytes) const;
};

}  // namespace tsched::detail
