#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tsched/ops/api/custom/apply.hpp"

namespace tsched {
namespace detail {

enum class Use : std::uint8_t { read, write, update };

template <Use How, Element T>
struct Used {
  Value tensor;

  /// The position is among the op's inputs or, for a write, its results.
  [[nodiscard]] static auto pointer(const Launch& at, std::size_t position) {
    if constexpr (How == Use::read) {
      return at.input<T>(position).data();
    } else {
      return (How == Use::write ? at.result<T>(position) : at.updated<T>(position)).data();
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

[[nodiscard]] TSCHED_API Value add_empty(Graph& graph, const TensorType& type, Site site);

/// A task's operands as its lambda numbers them. To the graph, a written tensor with contents is one more input that
/// the op updates, and its result comes after the others.
struct TaskOperands {
  std::size_t inputs = 0;
  Positions updates{};
  /// The op's result for each that the lambda sees: the written tensors, and then the updated ones.
  std::vector<std::size_t> results{};

  TSCHED_API void show(const Launch& at, const std::function<void(const Launch&)>& lambda) const;
};

struct Lambdas {
  std::string name;
  Traits traits{};
  /// Of the written tensors that had no contents.
  Types filled{};
  TaskOperands operands{};
  std::function<void(const CudaLaunch&)> on_cuda{};
  std::function<void(const HostLaunch&)> on_host{};
};

TSCHED_API void add_task(Lambdas task, Values inputs, const Values& written, Site site);

template <class... Uses>
class TaskBuilder {
 public:
  TaskBuilder(const TaskName& name, const std::tuple<Uses...>& uses) : task_{name.text}, site_(name.site) {
    std::apply([this](const Uses&... each) { (this->note(each), ...); }, uses);
  }

  template <class Part>
    requires std::copy_constructible<Part>
  void take(const Part& part) {
    if constexpr (std::same_as<Part, Traits>) {
      if (!part.updates.empty()) fail(task_.name, " at ", site_, ": a task names what it updates with ts::updates");
      const Positions updates = std::exchange(task_.traits, part).updates;
      task_.traits.updates = updates;
    } else if constexpr (takes<Part>) {
      task_.on_host = [part, at = positions_](const HostLaunch& launch) { call(part, launch, at); };
    } else if constexpr (takes<Part, const CudaLaunch&>) {
      task_.on_cuda = [part, at = positions_](const CudaLaunch& launch) { call(part, launch, at, launch); };
    } else if constexpr (takes<Part, const HostLaunch&>) {
      task_.on_host = [part, at = positions_](const HostLaunch& launch) { call(part, launch, at, launch); };
    } else {
      static_assert(is_use_list<Part>,
                    "task: a lambda takes a pointer for each tensor, after the stream if it is for the GPU; what is "
                    "only read is const");
    }
  }

  void add() const { add_task(task_, inputs_, written_, site_); }

 private:
  template <class Body, class... First>
  static constexpr bool takes =
      std::is_invocable_v<const Body&, First..., decltype(Uses::pointer(std::declval<const Launch&>(), 0))...>;

  template <class Body, std::derived_from<Launch>... First>
  static void call(const Body& body, const Launch& launch, const std::vector<std::size_t>& positions,
                   const First&... first) {
    call_with(std::index_sequence_for<Uses...>{}, body, launch, positions, first...);
  }

  template <std::size_t... I, class Body, std::derived_from<Launch>... First>
  static void call_with(std::index_sequence<I...> /*uses*/, const Body& body, const Launch& launch,
                        const std::vector<std::size_t>& positions, const First&... first) {
    body(first..., Uses::pointer(launch, positions[I])...);
  }

  template <Use How, Element T>
  void note(const Used<How, T>& use) {
    Values& list = How == Use::write ? written_ : inputs_;
    if (How == Use::update) task_.traits.updates.add(list.size());
    positions_.push_back(list.size());
    list.push_back(use.tensor);
  }

  Lambdas task_;
  Site site_;
  Values inputs_;
  Values written_;
  std::vector<std::size_t> positions_;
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

}  // namespace detail

/// A tensor with no contents, for a task that `writes` every element. Unlike `zeros`, it costs no kernel.
template <Element T, StaticShape S>
[[nodiscard]] Tensor<T, S> empty(Graph& graph, Site site = Site::current()) {
  return Tensor<T, S>(detail::add_empty(graph, Tensor<T, S>::type(), site));
}

template <TypedTensor... X>
[[nodiscard]] auto reads(const X&... tensors) {
  return std::make_tuple(detail::Used<detail::Use::read, typename X::element_type>{tensors}...);
}

/// The task's results. They start with the tensors' contents, so an `empty` one must be given every element.
template <TypedTensor... X>
[[nodiscard]] auto writes(const X&... tensors) {
  return std::make_tuple(detail::Used<detail::Use::write, typename X::element_type>{tensors}...);
}

/// The task reads the elements and changes them in place.
template <TypedTensor... X>
[[nodiscard]] auto updates(const X&... tensors) {
  return std::make_tuple(detail::Used<detail::Use::update, typename X::element_type>{tensors}...);
}

/// Adds a task, which behaves as if tasks ran one by one in the order of these calls. Its parts are `reads`, `writes`
/// and `updates` lists, optional `Traits`, and a lambda for the GPU, the host or each:
///
///     ts::task("scale", ts::reads(x), ts::writes(y), [](cudaStream_t stream, const float* x, float* y) { ... });
///
/// A host lambda takes only the pointers. A task that changes no tensor has a side effect.
template <std::copy_constructible... Parts>
void task(const detail::TaskName& name, const Parts&... parts) {
  const auto uses = std::tuple_cat(detail::uses_in(parts)...);
  static_assert(std::tuple_size_v<decltype(uses)> > 0,
                "task: name at least one tensor that it reads, writes or updates");
  detail::TaskBuilder builder(name, uses);
  (builder.take(parts), ...);
  builder.add();
}

}  // namespace tsched
