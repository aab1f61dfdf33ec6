#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tsched/runtime/run.hpp"

namespace tsched {
namespace detail {

struct OnStream {
  CudaStream stream = nullptr;
};

/// `x = data`, a list of those, `batch = 37`, or `on(stream)`.
template <class T>
concept CallArgument = std::same_as<T, Binding> || std::convertible_to<const T&, std::span<const Binding>> ||
                       std::same_as<T, Size> || std::same_as<T, OnStream>;

/// Sorts a call's arguments by kind. With no list and no size among them, it allocates nothing.
class SortedArguments {
 public:
  /// `room` has a place for each argument, and must outlive this.
  explicit SortedArguments(std::span<Binding> room) : single_(room) {}

  TSCHED_API void take(const Binding& binding);
  TSCHED_API void take(std::span<const Binding> list);
  TSCHED_API void take(const Size& size);
  TSCHED_API void take(OnStream caller);

  /// Ask once, after the last argument.
  [[nodiscard]] TSCHED_API Request request();

 private:
  std::span<Binding> single_;
  std::size_t count_ = 0;
  std::vector<Binding> listed_;
  std::vector<Size> sizes_;
  std::optional<CudaStream> stream_;
};

/// The arguments of one call, with the memory that their Request refers to.
template <CallArgument... Given>
class CallArguments {
 public:
  explicit CallArguments(const Given&... given) { (sorted_.take(given), ...); }

  [[nodiscard]] Request request() && { return sorted_.request(); }

 private:
  std::array<Binding, sizeof...(Given)> room_{};
  SortedArguments sorted_{room_};
};

/// What Program and SplitProgram have in common.
class ProgramBase {
 public:
  ProgramBase(ProgramBase&&) = default;
  ProgramBase& operator=(ProgramBase&&) = default;

  /// Waits for the last run.
  template <Element T, StaticShape S>
  [[nodiscard]] auto read(const Output<T, S>& output) const {
    return unwrap<T, S>(read_output(output.name()));
  }

  template <Element T, StaticShape S>
  [[nodiscard]] auto read(const Input<T, S>& input) const {
    return unwrap<T, S>(read_input(input.name(), dtype_of<T>));
  }

  template <Element T, StaticShape S>
  [[nodiscard]] auto read(const Variable<T, S>& variable) const {
    return unwrap<T, S>(read_state(variable.name(), dtype_of<T>));
  }

  [[nodiscard]] Array read(const OutputValue& output) const { return read_output(output.name()); }
  [[nodiscard]] Array read(const InputValue& input) const { return read_input(input.name(), {}); }
  [[nodiscard]] Array read(const VariableValue& variable) const { return read_state(variable.name(), {}); }

  /// For code that has kept only an output's name.
  [[nodiscard]] TSCHED_API Array read_output(const std::string& name) const;

  /// Changes state from the next run on, with no wait for the device.
  template <Element T, StaticShape S>
    requires(S::rank == 0)
  void set(const Variable<T, S>& variable, std::type_identity_t<T> value) {
    self()->write_state(variable.name(), dtype_of<T>, std::as_bytes(std::span(&value, 1)));
  }

  template <Element T, StaticShape S>
    requires(S::rank > 0)
  void set(const Variable<T, S>& variable, std::type_identity_t<std::span<const T>> values) {
    self()->write_state(variable.name(), dtype_of<T>, std::as_bytes(values));
  }

  /// The array must have the variable's type, and lie as it does in the graph.
  TSCHED_API void set(const VariableValue& variable, const Array& values);

  /// Returns when every run so far has ended, and throws any fault that they have raised.
  TSCHED_API void wait() const;

  /// Frees every CUDA graph, the arena, and the plans for other sizes. The next call captures again.
  TSCHED_API void reset();

  /// Measures the links to the other ranks and to the host, and plans again with those costs. State is kept. With
  /// several ranks, all call it.
  TSCHED_API void replan();

  [[nodiscard]] TSCHED_API State state() const;

  /// For the sizes of the last call. It does not wait, so its measured time is from the runs that have ended.
  [[nodiscard]] TSCHED_API const Report& report() const;

  /// Times each step on the last run's inputs, and returns the report with those times. State, inputs and outputs
  /// stay as they are. With several ranks, all call it.
  TSCHED_API const Report& profile();

  /// The planner's problem and its answer, for use with the algorithms of `tsched::algo`.
  [[nodiscard]] TSCHED_API const algo::TaskGraph& tasks() const;
  [[nodiscard]] TSCHED_API const algo::Schedule& schedule() const;

 protected:
  explicit ProgramBase(std::shared_ptr<Runtime> compiled) : compiled_(std::move(compiled)) {}

  /// The thread has its turn to the end of the expression.
  [[nodiscard]] TSCHED_API Runtime::Turn self() const;

  [[nodiscard]] std::weak_ptr<Runtime> handle() const { return compiled_; }

 private:
  [[nodiscard]] TSCHED_API Array read_input(const std::string& name, std::optional<DType> dtype) const;
  [[nodiscard]] TSCHED_API Array read_state(const std::string& name, std::optional<DType> dtype) const;

  std::shared_ptr<Runtime> compiled_;
};

}  // namespace detail

/// Has a call follow what is on the caller's stream, and be followed by what comes next on it. If the stream is being
/// captured, the call is recorded.
[[nodiscard]] inline detail::OnStream on(CudaStream stream) { return {stream}; }

/// A compiled graph. It owns all that it runs on, so it may outlive the graph, and be moved.
/// Programs that share a state run in the order of their calls. Threads take turns.
class Program : public detail::ProgramBase {
 public:
  /// Runs one step: `program(images = x, labels = y)`. An input that is left out keeps its last value. On a GPU it
  /// returns at once, unless it must write host memory, and host data may be changed as soon as it has.
  template <detail::CallArgument... Given>
  Run operator()(const Given&... given) {
    return {handle(), self()->forward(detail::CallArguments<Given...>(given...).request())};
  }

 private:
  friend struct detail::Internal;
  explicit Program(std::shared_ptr<detail::Runtime> compiled) : ProgramBase(std::move(compiled)) {}
};

/// What one forward has left in the arena for its backward.
class Saved {
 public:
  Saved() = default;

  /// The value of each named extent in that forward.
  [[nodiscard]] const std::vector<Size>& sizes() const { return sizes_; }

 private:
  friend class SplitProgram;
  std::weak_ptr<detail::Runtime> program_;
  std::uint64_t run_ = 0;
  std::vector<Size> sizes_;
};

/// A step in two calls, for a loss that is computed outside. They are planned as one, and share an arena.
class SplitProgram : public detail::ProgramBase {
 public:
  struct Forward {
    Run outputs;
    Saved saved;
  };

  /// Computes all that needs no gradient. It may be called again without a backward.
  template <detail::CallArgument... Given>
  Forward forward(const Given&... given) {
    const detail::Runtime::Turn turn = self();
    Saved saved;
    saved.run_ = turn->forward(detail::CallArguments<Given...>(given...).request());
    saved.program_ = handle();
    saved.sizes_ = turn->sizes();
    return {{handle(), saved.run_}, saved};
  }

  /// Takes the latest forward's `saved`, once, and every gradient from outside.
  template <detail::CallArgument... Given>
  Run backward(const Saved& saved, const Given&... given) {
    static_assert(!(std::same_as<Given, Size> || ...), "backward has the sizes of its forward");
    const detail::Runtime::Turn turn = self();
    if (saved.program_.lock() != handle().lock())
      detail::fail("backward has no matching forward: `saved` is not from this program");
    turn->backward(saved.run_, detail::CallArguments<Given...>(given...).request());
    return {handle(), saved.run_};
  }

 private:
  friend struct detail::Internal;
  explicit SplitProgram(std::shared_ptr<detail::Runtime> compiled) : ProgramBase(std::move(compiled)) {}
};

}  // namespace tsched
