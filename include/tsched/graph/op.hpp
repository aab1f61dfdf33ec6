#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <typeindex>
#include <typeinfo>
#include <utility>
#include <vector>

#include "tsched/formula/gathering.hpp"
#include "tsched/formula/scalar.hpp"
#include "tsched/graph/launch.hpp"
#include "tsched/graph/value.hpp"

namespace tsched {

/// One use of an op, as its decomposition or a rewrite sees it.
struct Call {
  Graph& graph;
  Values inputs;
  std::vector<TensorType> results;
};

/// One use of an op, as its gradient sees it. A gradient gives one value for each input, or an empty one for none.
struct Backward {
  Values inputs;
  Values results;
  /// The loss's gradient by each result; empty for a result that the loss does not use.
  Values grads;
  std::vector<bool> wanted;

  [[nodiscard]] Value input(std::size_t which = 0) const { return inputs.at(which); }
  [[nodiscard]] Value result(std::size_t which = 0) const { return results.at(which); }
  [[nodiscard]] Value grad(std::size_t which = 0) const { return grads.at(which); }
};

template <class T>
concept Operation = requires(const T& op) { std::string_view(op.name); } && std::copy_constructible<T>;

template <class T>
concept Differentiable = Operation<T> && requires(const T& op, const Backward& backward) {
  { op.gradient(backward) } -> std::convertible_to<Values>;
};

/// It can be written in other ops. It may decline, by returning nothing.
template <class T>
concept Decomposable = Operation<T> && requires(const T& op, const Call& call) {
  { op.decompose(call) } -> std::convertible_to<std::optional<Values>>;
};

namespace detail {

/// A struct, since nvcc would expand an alias and lose the pack.
template <std::size_t>
struct ScalarArgument {
  using type = Scalar;
};

template <class T, std::size_t... I>
constexpr bool takes_scalars(std::index_sequence<I...> /*arguments*/) {
  return std::is_invocable_r_v<Scalar, const T&, typename ScalarArgument<I>::type...>;
}

inline constexpr std::size_t most_scalar_arguments = 6;

template <class T, std::size_t N = 1>
constexpr std::size_t scalar_arity() {
  if constexpr (N > most_scalar_arguments) {
    return 0;
  } else if constexpr (takes_scalars<T>(std::make_index_sequence<N>{})) {
    return N;
  } else {
    return scalar_arity<T, N + 1>();
  }
}

}  // namespace detail

/// It runs code of its own: a kernel or a library call on the GPU, or a function on the host.
template <class T>
concept CudaLaunchable = Operation<T> && requires(const T& op, const CudaLaunch& at) { op.launch(at); };
template <class T>
concept HostLaunchable = Operation<T> && requires(const T& op, const HostLaunch& at) { op.launch(at); };

/// A formula from one element of each input to one of the result. Every backend fuses it.
template <class T>
concept Pointwise = Operation<T> && (detail::scalar_arity<T>() > 0);

/// A formula that chooses where it reads its inputs. Every backend fuses it.
template <class T>
concept GatheringFormula = Operation<T> && requires(const T& op, const Gathering& at) {
  { op.element(at) } -> std::same_as<Scalar>;
};

namespace detail {

class Cursor;
class Index;
using Coordinates = std::vector<Index>;

/// An input's element at the cursor's own coordinates.
[[nodiscard]] TSCHED_API Scalar load_here(const Cursor& cursor, std::size_t input);

/// A formula that reads its inputs at coordinates of its own choosing.
template <class T>
concept Gather = Operation<T> && requires(const T& op, const Cursor& cursor) {
  { op.element(cursor) } -> std::same_as<Scalar>;
};

template <class T>
concept View = T::is_view;

/// The result keeps the axes, with extent 1.
struct Reduction {
  Opcode opcode = Opcode::reduce_sum;
  Axes axes{};
  bool operator==(const Reduction&) const = default;
};

/// Where a tensor's elements lie in a buffer, counted in elements.
struct Layout {
  Sizes sizes{};
  Sizes strides{};
  std::int64_t offset = 0;

  [[nodiscard]] TSCHED_API static Layout packed(const Sizes& extents);

  [[nodiscard]] TSCHED_API bool is_packed() const;

  /// The elements from its first to its last.
  [[nodiscard]] TSCHED_API std::int64_t reach() const;
};

/// What an op's type can do. A null entry is something that it cannot.
struct OpAbilities {
  std::string_view (*name)(const void*) = nullptr;
  const std::type_info* type = nullptr;
  bool view = false;
  bool pointwise = false;
  bool (*equal)(const void*, const void*) = nullptr;
  Scalar (*element)(const void*, const Cursor&) = nullptr;
  Scalar (*gather)(const void*, const Gathering&) = nullptr;
  int (*taps)(const void*) = nullptr;
  Sizes (*period)(const void*) = nullptr;
  Sizes (*stencil_step)(const void*) = nullptr;
  Reduction (*reduction)(const void*) = nullptr;
  Values (*gradient)(const void*, const Backward&) = nullptr;
  std::optional<Values> (*decompose)(const void*, const Call&) = nullptr;
  double (*flops)(const void*, const std::vector<TensorType>&, const TensorType&) = nullptr;
  bool (*accepts)(const Layout&) = nullptr;
  Value (*write_back)(const void*, Value, Value) = nullptr;
  void (*on_cuda)(const void*, const CudaLaunch&) = nullptr;
  void (*on_host)(const void*, const HostLaunch&) = nullptr;
  Traits (*traits)(const void*) = nullptr;
  std::int64_t (*workspace)(const void*, const Signature&) = nullptr;
};

template <Operation T>
constexpr void add_launches(OpAbilities& can) {
  constexpr bool launches = CudaLaunchable<T> || HostLaunchable<T>;
  static_assert(!launches || !(Pointwise<T> || Gather<T> || GatheringFormula<T>),
                "an op has either a scalar formula or a launch, not both");
  if constexpr (CudaLaunchable<T>) {
    can.on_cuda = [](const void* op, const CudaLaunch& at) { static_cast<const T*>(op)->launch(at); };
  }
  if constexpr (HostLaunchable<T>) {
    can.on_host = [](const void* op, const HostLaunch& at) { static_cast<const T*>(op)->launch(at); };
  }
  if constexpr (requires(const T& op) { op.traits; }) {
    static_assert(launches || requires(const T& op) { op.bodies; }, "only an op with a launch has traits");
    can.traits = [](const void* op) -> Traits { return static_cast<const T*>(op)->traits; };
  }
  if constexpr (requires { requires T::updates_first_input; }) {
    can.traits = [](const void* /*op*/) { return Traits{.updates = {0}}; };
  }
  if constexpr (requires { &T::workspace; }) {
    can.workspace = [](const void* op, const Signature& types) -> std::int64_t {
      return static_cast<const T*>(op)->workspace(types);
    };
  }
}

template <Operation T>
constexpr OpAbilities abilities_of() {
  OpAbilities can{.type = &typeid(T), .view = View<T>, .pointwise = Pointwise<T>};
  can.name = [](const void* op) -> std::string_view { return static_cast<const T*>(op)->name; };
  if constexpr (std::is_empty_v<T>) {
    can.equal = [](const void*, const void*) { return true; };
  } else if constexpr (std::equality_comparable<T>) {
    can.equal = [](const void* a, const void* b) { return *static_cast<const T*>(a) == *static_cast<const T*>(b); };
  }
  if constexpr (Gather<T>) {
    can.element = [](const void* op, const Cursor& cursor) { return static_cast<const T*>(op)->element(cursor); };
  } else if constexpr (GatheringFormula<T>) {
    can.gather = [](const void* op, const Gathering& at) { return static_cast<const T*>(op)->element(at); };
    can.element = [](const void* op, const Cursor& cursor) {
      std::optional<Scalar> all_inside;
      return static_cast<const T*>(op)->element(Internal::make<Gathering>(cursor, all_inside));
    };
    // Its loads are counted only once sizes are bound. Assuming several keeps a chain of stencils from growing
    // exponentially as they fuse.
    can.taps = [](const void* /*op*/) { return 4; };
  } else if constexpr (Pointwise<T>) {
    can.element = [](const void* op, const Cursor& cursor) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        const std::array<Scalar, sizeof...(I)> arguments{load_here(cursor, I)...};
        return (*static_cast<const T*>(op))(arguments[I]...);
      }(std::make_index_sequence<scalar_arity<T>()>{});
    };
  }
  if constexpr (requires(const T& op) { op.taps(); }) {
    can.taps = [](const void* op) -> int { return static_cast<const T*>(op)->taps(); };
  }
  if constexpr (requires(const T& op) { op.period(); }) {
    can.period = [](const void* op) -> Sizes { return static_cast<const T*>(op)->period(); };
  }
  if constexpr (requires(const T& op) { op.stencil_step(); }) {
    can.stencil_step = [](const void* op) -> Sizes { return static_cast<const T*>(op)->stencil_step(); };
  }
  if constexpr (requires(const T& op) { Reduction{op.reduction}; }) {
    can.reduction = [](const void* op) { return static_cast<const T*>(op)->reduction; };
  }
  if constexpr (Differentiable<T>) {
    can.gradient = [](const void* op, const Backward& b) -> Values { return static_cast<const T*>(op)->gradient(b); };
  }
  if constexpr (Decomposable<T>) {
    can.decompose = [](const void* op, const Call& call) -> std::optional<Values> {
      return static_cast<const T*>(op)->decompose(call);
    };
  }
  if constexpr (requires { &T::flops; }) {
    can.flops = [](const void* op, const std::vector<TensorType>& inputs, const TensorType& result) -> double {
      return static_cast<const T*>(op)->flops(inputs, result);
    };
  }
  if constexpr (requires { &T::accepts; }) can.accepts = &T::accepts;
  if constexpr (requires { &T::write_back; }) {
    can.write_back = [](const void* op, Value whole, Value part) -> Value {
      return static_cast<const T*>(op)->write_back(whole, part);
    };
  }
  add_launches<T>(can);
  return can;
}

template <Operation T>
inline constexpr OpAbilities abilities = abilities_of<T>();

/// Any op, as a value. Passes ask what it can do, never what it is.
class Op {
 public:
  template <Operation T>
  Op(T op) : can_(&abilities<T>) {
    self_ = std::shared_ptr<const void>(
        static_cast<const void*>(new T(std::move(op))), +[](const void* self) { delete static_cast<const T*>(self); });
  }

  [[nodiscard]] std::string_view name() const { return can_->name(self_.get()); }
  [[nodiscard]] std::type_index type() const { return *can_->type; }

  template <Operation T>
  [[nodiscard]] const T* as() const {
    return *can_->type == typeid(T) ? static_cast<const T*>(self_.get()) : nullptr;
  }

  /// Ops with attributes but no `==` are never taken for one another.
  [[nodiscard]] bool same_as(const Op& other) const {
    return type() == other.type() && can_->equal != nullptr && can_->equal(self_.get(), other.self_.get());
  }

  [[nodiscard]] bool has_formula() const { return can_->element != nullptr; }
  [[nodiscard]] Scalar element(const Cursor& cursor) const { return can_->element(self_.get(), cursor); }

  [[nodiscard]] bool gathers() const { return can_->gather != nullptr; }
  [[nodiscard]] Scalar element(const Gathering& at) const { return can_->gather(self_.get(), at); }

  [[nodiscard]] bool is_pointwise() const { return can_->pointwise; }

  /// Its elements are its one input's, at affine coordinates.
  [[nodiscard]] bool is_view() const { return can_->view; }

  /// How many elements of an input each element of the result reads, such as the taps of a filter.
  [[nodiscard]] int taps() const { return can_->taps != nullptr ? can_->taps(self_.get()) : 1; }

  /// A modulus for each axis, or empty. Knowing the coordinates modulo these shortens the formula, as for a stride.
  [[nodiscard]] Sizes period() const { return can_->period != nullptr ? can_->period(self_.get()) : Sizes{}; }

  /// A stencil reads its first input, a batch of images with zeros around them, at constant distances from a place
  /// that moves by these steps down and across, for each pixel or period of the result.
  [[nodiscard]] bool is_stencil() const { return can_->stencil_step != nullptr; }
  [[nodiscard]] Sizes stencil_step() const { return can_->stencil_step(self_.get()); }

  [[nodiscard]] bool is_reduction() const { return can_->reduction != nullptr; }
  [[nodiscard]] Reduction reduction() const { return can_->reduction(self_.get()); }

  [[nodiscard]] bool is_fusible() const { return has_formula() || is_reduction(); }

  [[nodiscard]] bool is_differentiable() const { return can_->gradient != nullptr; }
  [[nodiscard]] Values gradient(const Backward& backward) const { return can_->gradient(self_.get(), backward); }

  [[nodiscard]] bool is_decomposable() const { return can_->decompose != nullptr; }
  [[nodiscard]] std::optional<Values> decompose(const Call& call) const {
    return is_decomposable() ? can_->decompose(self_.get(), call) : std::nullopt;
  }

  [[nodiscard]] double flops(const std::vector<TensorType>& inputs, const TensorType& result) const {
    return can_->flops != nullptr ? can_->flops(self_.get(), inputs, result) : 0;
  }

  /// Whether its kernel can read an operand laid out so, with no copy.
  [[nodiscard]] bool accepts(const Layout& layout) const {
    return layout.is_packed() || (can_->accepts != nullptr && can_->accepts(layout));
  }

  [[nodiscard]] bool can_write_back() const { return can_->write_back != nullptr; }

  /// For a view: the whole tensor, with the viewed elements replaced by `part`. Empty if it cannot be written through.
  [[nodiscard]] Value write_back(Value whole, Value part) const {
    return can_->write_back != nullptr ? can_->write_back(self_.get(), whole, part) : Value{};
  }

  [[nodiscard]] bool runs_on_cuda() const { return can_->on_cuda != nullptr; }
  [[nodiscard]] bool runs_on_host() const { return can_->on_host != nullptr; }
  [[nodiscard]] bool has_launch() const { return runs_on_cuda() || runs_on_host(); }
  void launch(const CudaLaunch& at) const { can_->on_cuda(self_.get(), at); }
  void launch(const HostLaunch& at) const { can_->on_host(self_.get(), at); }
  [[nodiscard]] Traits traits() const { return can_->traits != nullptr ? can_->traits(self_.get()) : Traits{}; }
  [[nodiscard]] bool has_side_effect() const { return traits().side_effect; }

  [[nodiscard]] std::int64_t workspace(const Signature& types) const {
    return can_->workspace != nullptr ? can_->workspace(self_.get(), types) : traits().workspace;
  }

 private:
  const OpAbilities* can_;
  std::shared_ptr<const void> self_;
};

}  // namespace detail

}  // namespace tsched
