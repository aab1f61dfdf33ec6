#pragma once

// A graph as users' files see it. Its contents are in graph.hpp.

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/core/array.hpp"
#include "tsched/graph/op.hpp"
#include "tsched/graph/tensor.hpp"

namespace tsched {

/// What batch norm and dropout do.
enum class Mode : std::uint8_t { training, evaluation };

class Initializer;

namespace detail {

/// Either `draw` gives each element, or `make` gives them all.
struct FirstValues {
  std::function<double(std::uint64_t)> draw{};
  std::function<Array()> make{};
  bool is_constant = false;
  /// The offsets, in row-major order, of a run of elements that are zero and not drawn.
  std::int64_t zeros_begin = 0;
  std::int64_t zeros_end = 0;
};

inline const FirstValues& first_values_of(const Initializer& initial);

}  // namespace detail

/// The first values of a state tensor. A function is called when the tensor is first used, and never if the tensor is
/// loaded or set before that.
class Initializer {
 public:
  TSCHED_API Initializer(double constant = 0);

  /// `draw` turns 64 random bits into one element. The bits depend on the seed, the name and the index alone.
  TSCHED_API explicit Initializer(std::function<double(std::uint64_t)> draw);

  /// The whole tensor, as `State::set` takes it. It counts as loaded.
  TSCHED_API Initializer(Array values);
  TSCHED_API explicit Initializer(std::function<Array()> make);

 private:
  friend struct detail::Internal;
  friend const detail::FirstValues& detail::first_values_of(const Initializer& initial);

  explicit Initializer(detail::FirstValues values) : values_(std::move(values)) {}

  detail::FirstValues values_;
};

inline const detail::FirstValues& detail::first_values_of(const Initializer& initial) { return initial.values_; }

struct VariableOptions {
  Initializer initial{};
  /// Axis i in files, and in what State gives and takes, is axis `file_axes[i]` in the graph. Empty means the same.
  std::vector<int> file_axes{};
  /// Off, a variable is in no file, as suits a cache or a table that the program can make again.
  bool persistent = true;
  /// Further names of a tied tensor. A file of weights gets it under each, and may give it under any.
  std::vector<std::string> aliases{};
};

/// Whether a forward value that backward needs is saved in memory or rematerialized.
enum class Policy : std::uint8_t { automatic, must_save, prefer_save, must_recompute, prefer_recompute };

TSCHED_API std::string to_string(Policy policy);

namespace op {

/// Ends a forward graph: its input is kept for backward under this key.
struct Save {
  static constexpr std::string_view name = "save";
  std::string key;
};

/// Starts a backward graph: its result is what forward saved under this key.
struct Restore {
  static constexpr std::string_view name = "restore";
  std::string key;
};

}  // namespace op

namespace detail {

inline GraphData& data_of(Graph& graph);
inline const GraphData& data_of(const Graph& graph);

}  // namespace detail

/// A pure function from inputs and state to outputs and new state.
class Graph {
 public:
  TSCHED_API explicit Graph(Mode mode = Mode::training);
  TSCHED_API ~Graph();
  TSCHED_API Graph(Graph&& other) noexcept;
  TSCHED_API Graph& operator=(Graph&& other) noexcept;

  [[nodiscard]] TSCHED_API Mode mode() const;

  TSCHED_API InputValue input(const std::string& name, const TensorType& type, Site site = Site::current());

  /// State that `minimize` trains.
  TSCHED_API VariableValue parameter(const std::string& name, const TensorType& type,
                                     const VariableOptions& options = {}, Site site = Site::current());

  /// State that only `assign` changes.
  TSCHED_API VariableValue variable(const std::string& name, const TensorType& type,
                                    const VariableOptions& options = {}, Site site = Site::current());

  TSCHED_API OutputValue output(Value x, Site site = Site::current());

  template <Element T, StaticShape S>
  Input<T, S> input(const std::string& name, Site site = Site::current()) {
    return detail::Internal::make<Input<T, S>>(input(name, Tensor<T, S>::type(), site), name);
  }

  template <Real T, StaticShape S>
  Variable<T, S> parameter(const std::string& name, const VariableOptions& options = {}, Site site = Site::current()) {
    return detail::Internal::make<Variable<T, S>>(parameter(name, Tensor<T, S>::type(), options, site), name);
  }

  template <Element T, StaticShape S>
  Variable<T, S> variable(const std::string& name, const VariableOptions& options = {}, Site site = Site::current()) {
    return detail::Internal::make<Variable<T, S>>(variable(name, Tensor<T, S>::type(), options, site), name);
  }

  template <Element T, StaticShape S>
  Output<T, S> output(const Tensor<T, S>& x, Site site = Site::current()) {
    return detail::Internal::make<Output<T, S>>(x, output(Value(x), site).name());
  }

 private:
  friend detail::GraphData& detail::data_of(Graph& graph);
  friend const detail::GraphData& detail::data_of(const Graph& graph);

  std::unique_ptr<detail::GraphData> data_;
};

namespace detail {

/// Adds a node with one result.
TSCHED_API Value emit(Op op, const Values& inputs, TensorType result, Site site = {});

/// Adds a node with one result and no input.
TSCHED_API Value emit(Graph& graph, Op op, TensorType result, Site site = {});

/// Adds a node with any number of results.
TSCHED_API Values emit_all(Graph& graph, Op op, const Values& inputs, const std::vector<TensorType>& results);

/// Refuses a type from a user that no tensor can have.
TSCHED_API void require_valid(std::string_view what, const TensorType& type, Site site);

/// The user's line that made the value.
[[nodiscard]] TSCHED_API Site line_of(Value x);

}  // namespace detail

/// Gives a variable its value for the next step. Every reader in this step still sees the old one.
TSCHED_API void assign(Value variable, Value next, Site site = Site::current());

template <Element T, StaticShape S, TypedTensor X>
void assign(const Variable<T, S>& variable, const X& next, Site site = Site::current()) {
  static_assert(std::same_as<T, typename X::element_type> && detail::same_shape<S, typename X::shape_type>,
                "assign: the new value must have the variable's element type and shape");
  assign(Value(variable), Value(next), site);
}

}  // namespace tsched
