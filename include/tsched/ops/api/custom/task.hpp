#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tsched/graph/strided.hpp"
#include "tsched/ops/api/custom/apply.hpp"

namespace tsched {
namespace detail {

enum class Use : std::uint8_t { read, write, update };

/// An argument for a lambda whose parameter may be of either kind.
template <class T>
struct PointerOrStrided : Strided<T> {
  using Strided<T>::Strided;
  operator T*() const { return this->data(); }
};

template <Use How, Element T>
struct Used {
  using Item = std::conditional_t<How == Use::read, const T, T>;
  Value tensor;

  /// The position is among the task's inputs or, for a write, its results. `layouts` has those of both.
  [[nodiscard]] static PointerOrStrided<Item> argument(const Launch& at, std::span<const Layout> layouts,
                                                       std::size_t position) {
    const Layout& layout = layouts[How == Use::write ? at.types().inputs.size() + position : position];
    if constexpr (How == Use::read) {
      return {at.input<T>(position).data(), layout.sizes, layout.strides};
    } else {
      return {(How == Use::write ? at.result<T>(position) : at.updated<T>(position)).data(), layout.sizes,
              layout.strides};
    }
  }
};

template <class T>
inline constexpr bool is_use_list = false;
template <Use... How, Element... T>
inline constexpr bool is_use_list<std::tuple<Used<How, T>...>> = true;

struct TaskName {
  template <std::convertible_to<std::string> Text>
  TaskName(const Text& given, Site where = Site::current()) : text(given), site(where) {}
  std::string text;
  Site site;
};

/// A task's work on each device. Each is given the layouts of the task's inputs and then of its results.
struct Lambdas {
  std::function<void(const CudaLaunch&, std::span<const Layout>)> on_cuda{};
  std::function<void(const HostLaunch&, std::span<const Layout>)> on_host{};
};

/// A tensor in a task's lists.
struct TaskUse {
  Value tensor;
  Use use = Use::read;
  DType dtype = DType::f32;
  /// Whether every lambda takes it as a `Strided`.
  bool is_strided = true;
};

TSCHED_API void add_task(const TaskName& name, const Lambdas& lambdas, const Traits& traits, std::vector<TaskUse> uses);

/// Pointers are tried first, so that a generic lambda is never instantiated for anything else.
template <class Body, class... Uses>
struct TaskCall {
  template <class... First>
  static constexpr bool takes_pointers = std::is_invocable_v<const Body&, const First&..., typename Uses::Item*...>;

  template <class... First>
  static constexpr bool is_valid() {
    if constexpr (takes_pointers<First...>) {
      return true;
    } else {
      return std::is_invocable_v<const Body&, const First&..., PointerOrStrided<typename Uses::Item>...>;
    }
  }

  template <std::size_t Which, class... First, std::size_t... I>
  static constexpr bool takes_pointer(std::index_sequence<I...> /*uses*/) {
    if constexpr (takes_pointers<First...>) {
      return true;
    } else {
      return std::is_invocable_v<
          const Body&, const First&...,
          std::conditional_t<I == Which, typename Uses::Item*, PointerOrStrided<typename Uses::Item>>...>;
    }
  }

  template <std::size_t... I, std::derived_from<Launch>... First>
  void run(std::index_sequence<I...> /*uses*/, const Launch& at, std::span<const Layout> layouts,
           const First&... first) const {
    if constexpr (takes_pointers<First...>) {
      body(first..., Uses::argument(at, layouts, positions[I]).data()...);
    } else {
      body(first..., Uses::argument(at, layouts, positions[I])...);
    }
  }

  Body body;
  std::vector<std::size_t> positions;
};

template <class... Uses>
class TaskBuilder {
 public:
  explicit TaskBuilder(const std::tuple<Uses...>& uses) {
    std::apply([this](const Uses&... each) { (this->note(each), ...); }, uses);
  }

  template <class Part>
    requires std::copy_constructible<Part>
  void take(const Part& part) {
    using Call = TaskCall<Part, Uses...>;
    if constexpr (std::same_as<Part, Traits>) {
      traits_ = part;
    } else if constexpr (Call::template is_valid<>()) {
      lambdas_.on_host = adapt<HostLaunch>(Call{part, positions_}, All{});
    } else if constexpr (Call::template is_valid<CudaLaunch>()) {
      lambdas_.on_cuda = adapt<CudaLaunch, CudaLaunch>(Call{part, positions_}, All{});
    } else if constexpr (Call::template is_valid<HostLaunch>()) {
      lambdas_.on_host = adapt<HostLaunch, HostLaunch>(Call{part, positions_}, All{});
    } else {
      static_assert(is_use_list<Part>,
                    "task: a lambda takes a pointer or a Strided for each tensor, after the stream if it is for the "
                    "GPU; what is only read is const");
    }
  }

  void add(const TaskName& name) const { add_task(name, lambdas_, traits_, uses_); }

 private:
  using All = std::index_sequence_for<Uses...>;

  /// `First` is the launch, if the lambda takes it.
  template <std::derived_from<Launch> At, std::same_as<At>... First, class Call, std::size_t... I>
  [[nodiscard]] std::function<void(const At&, std::span<const Layout>)> adapt(const Call& call,
                                                                              std::index_sequence<I...> /*uses*/) {
    ((uses_[I].is_strided &= !Call::template takes_pointer<I, First...>(All{})), ...);
    return [call](const At& at, std::span<const Layout> layouts) {
      call.run(All{}, at, layouts, static_cast<const First&>(at)...);
    };
  }

  template <Use How, Element T>
  void note(const Used<How, T>& use) {
    positions_.push_back(How == Use::write ? results_++ : inputs_++);
    uses_.push_back({use.tensor, How, dtype_of<T>});
  }

  Lambdas lambdas_;
  Traits traits_;
  std::vector<TaskUse> uses_;
  std::vector<std::size_t> positions_;
  std::size_t inputs_ = 0;
  std::size_t results_ = 0;
};

template <class Part>
  requires std::copy_constructible<Part>
[[nodiscard]] auto uses_in([[maybe_unused]] const Part& part) {
  if constexpr (is_use_list<Part>) {
    return part;
  } else {
    return std::tuple<>{};
  }
}

/// A tensor's element type is its own, and a `Value`'s must be given.
template <Use How, class Given, TensorLike X>
[[nodiscard]] auto used(const X& tensor) {
  if constexpr (std::is_void_v<Given>) {
    static_assert(TypedTensor<X>, "task: name the element type of a Value, as in reads<float>(x)");
    return Used<How, typename X::element_type>{tensor};
  } else {
    return Used<How, Given>{tensor};
  }
}

}  // namespace detail

/// A tensor with no contents, for tasks that `write` every element. Unlike `zeros`, it costs no kernel.
[[nodiscard]] TSCHED_API Value empty(Graph& graph, const TensorType& type, Site site = Site::current());

template <Element T, StaticShape S>
[[nodiscard]] Tensor<T, S> empty(Graph& graph, Site site = Site::current()) {
  return Tensor<T, S>(empty(graph, Tensor<T, S>::type(), site));
}

/// For `Value`s, this and the next two take the element type: `reads<float>(x, y)`.
template <class T = void, TensorLike... X>
[[nodiscard]] auto reads(const X&... tensors) {
  return std::make_tuple(detail::used<detail::Use::read, T>(tensors)...);
}

/// The task's results. They start with the tensors' contents, so an `empty` one must be given every element.
template <class T = void, TensorLike... X>
[[nodiscard]] auto writes(const X&... tensors) {
  return std::make_tuple(detail::used<detail::Use::write, T>(tensors)...);
}

/// The task reads the elements and changes them in place.
template <class T = void, TensorLike... X>
[[nodiscard]] auto updates(const X&... tensors) {
  return std::make_tuple(detail::used<detail::Use::update, T>(tensors)...);
}

/// Adds a task, which behaves as if tasks ran one by one in the order of these calls. Its parts are `reads`, `writes`
/// and `updates` lists, optional `Traits`, and a lambda for the GPU, the host or each:
///
///     ts::task("scale", ts::reads(x), ts::writes(y), [](cudaStream_t stream, const float* x, float* y) { ... });
///
/// A host lambda takes only the pointers. With a `Strided` in place of a pointer, any slice is used where it lies. A
/// task that changes no tensor has a side effect.
template <std::copy_constructible... Parts>
void task(const detail::TaskName& name, const Parts&... parts) {
  const auto uses = std::tuple_cat(detail::uses_in(parts)...);
  static_assert(std::tuple_size_v<decltype(uses)> > 0,
                "task: name at least one tensor that it reads, writes or updates");
  detail::TaskBuilder builder(uses);
  (builder.take(parts), ...);
  builder.add(name);
}

}  // namespace tsched
