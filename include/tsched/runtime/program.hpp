#pragma once

#include <array>
#include <concepts>
#include <memory>
#include <span>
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
template <std::size_t Most>
class SortedArguments {
 public:
  template <CallArgument... Given>
  explicit SortedArguments(const Given&... given) {
    (take(given), ...);
    if (!listed_.empty()) listed_.insert(listed_.end(), single_.begin(), single_.begin() + count_);
  }

  [[nodiscard]] Request request() const {
    return {listed_.empty() ? std::span<const Binding>(single_.data(), count_) : std::span<const Binding>(listed_),
            sizes_, stream_};
  }

 private:
  void take(const Binding& binding) { single_[count_++] = binding; }
  void take(std::span<const Binding> list) { listed_.insert(listed_.end(), list.begin(), list.end()); }
  void take(const Size& size) { sizes_.push_back(size); }
  void take(OnStream caller) { stream_ = caller.stream; }

  std::array<Binding, Most> single_{};
  std::size_t count_ = 0;
  std::vector<Binding> listed_;
  std::vector<Size> sizes_;
  std::optional<CudaStream> stream_;
};

/// What Program and SplitProgram have in common.
class ProgramBase {
 public:
  ProgramBase(ProgramBase&&) = default;
  ProgramBase& operator=(ProgramBase&&) = default;

  /// Waits for the last run.
  template <Element T, StaticShape S>
  [[nodiscard]] auto read(const Output<T, S>& output) const {
    return unwrap<T, S>(self()->read(self()->result(output.name(), false, {})));
  }

  template <Element T, StaticShape S>
  [[nodiscard]] auto read(const Input<T, S>& input) const {
    return unwrap<T, S>(self()->read(self()->result(input.name(), true, {})));
  }

  template <Element T, StaticShape S>
  [[nodiscard]] auto read(const Variable<T, S>& variable) const {
    const Runtime::Turn turn = self();
    const StateStore& store = store_of(turn->state());
    store.report_faults_before_reading(store.at(variable.name()).is_spread());
    return unwrap<T, S>(store.read(variable.name()));
  }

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

  /// Returns when every run so far has ended, and throws any fault that they have raised.
  void wait() const {
    const Runtime::Turn turn = self();
    turn->queue().wait();
    store_of(turn->state()).report_faults();
  }

  /// Frees every CUDA graph, the arena, and the plans for other sizes. The next call captures again.
  void reset() { self()->reset(); }

  /// Measures the links to the other ranks and to the host, and plans again with those costs. State is kept. With
  /// several ranks, all call it.
  void replan() { self()->replan(); }

  [[nodiscard]] State state() const { return self()->state(); }

  /// For the sizes of the last call. It does not wait, so its measured time is from the runs that have ended.
  [[nodiscard]] const Report& report() const { return self()->report(); }

  /// The planner's problem and its answer, for use with the algorithms of `tsched::algo`.
  [[nodiscard]] const algo::TaskGraph& tasks() const { return self()->tasks(); }
  [[nodiscard]] const algo::Schedule& schedule() const { return self()->schedule(); }

 protected:
  explicit ProgramBase(std::shared_ptr<Runtime> compiled) : compiled_(std::move(compiled)) {}

  /// The thread has its turn to the end of the expression.
  [[nodiscard]] Runtime::Turn self() const {
    if (!compiled_) fail("the program has been moved from");
    return Runtime::Turn(compiled_);
  }

  [[nodiscard]] std::weak_ptr<Runtime> handle() const { return compiled_; }

 private:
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
    return {handle(), self()->forward(detail::SortedArguments<sizeof...(Given)>(given...).request())};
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
    saved.run_ = turn->forward(detail::SortedArguments<sizeof...(Given)>(given...).request());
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
    turn->backward(saved.run_, detail::SortedArguments<sizeof...(Given)>(given...).request());
    return {handle(), saved.run_};
  }

 private:
  friend struct detail::Internal;
  explicit SplitProgram(std::shared_ptr<detail::Runtime> compiled) : ProgramBase(std::move(compiled)) {}
};

}  // namespace tsched
