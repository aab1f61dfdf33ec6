#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tsched/passes/report.hpp"
#include "tsched/state.hpp"

namespace tsched {
namespace detail {

/// What a compilation makes. The executable comes last, so that it goes before the memory that it points to.
struct Compiled {
  struct Port {
    TensorType type;
    std::byte* address = nullptr;
    bool bound = false;
  };

  State state;
  Plan plan{};
  Report report{};
  std::map<std::string, Port, std::less<>> inputs{};
  std::map<std::string, Port, std::less<>> outputs{};
  bool has_run = false;
  Memory memory{};
  std::unique_ptr<Executable> executable{};

  [[nodiscard]] Queue& queue() const { return *store_of(state).queue; }

  void run(std::span<const Binding> bindings) {
    for (const Binding& binding : bindings) {
      const auto input = inputs.find(binding.name);
      if (input == inputs.end()) fail("the program has no input '", binding.name, "'");
      const TensorType& type = input->second.type;
      if (binding.dtype != type.dtype || std::ssize(binding.bytes) != type.bytes()) {
        fail("input '", binding.name, "' is ", type, ", but was given ", binding.bytes.size() / bytes_of(binding.dtype),
             " elements of ", binding.dtype);
      }
    }
    for (const auto& [name, input] : inputs) {
      if (!input.bound && std::ranges::find(bindings, name, &Binding::name) == bindings.end())
        fail("input '", name, "' has no value yet");
    }
    for (const Binding& binding : bindings) {
      Port& input = inputs.find(binding.name)->second;
      queue().upload(input.address, binding.bytes);
      input.bound = true;
    }
    executable->run();
    has_run = true;
  }

  [[nodiscard]] Array read_output(const std::string& name) const {
    const auto output = outputs.find(name);
    if (output == outputs.end())
      fail("the output belongs to another graph, or was added after this program was compiled");
    if (!has_run) fail("an output has no value until the program has run");
    store_of(state).report_faults();
    Array array(output->second.type.dtype, output->second.type.sizes());
    queue().download(array.bytes(), output->second.address);
    return array;
  }

  void write_state(const std::string& name, DType dtype, std::span<const std::byte> bytes) const {
    const StateStore::Entry& entry = store_of(state).at(name);
    if (dtype != entry.type.dtype || std::ssize(bytes) != entry.type.bytes()) {
      fail("state '", name, "' is ", entry.type, ", but was given ", bytes.size() / bytes_of(dtype), " elements of ",
           dtype);
    }
    queue().upload(entry.address, bytes);
  }
};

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

/// A compiled graph. It owns all that it runs on, so it may outlive the graph, and be moved.
/// Programs that share a state run in the order of their calls, from one thread at a time.
class Program {
 public:
  explicit Program(std::unique_ptr<detail::Compiled> compiled) : compiled_(std::move(compiled)) {}

  /// Runs one step: `program(images = x, labels = y)`. An input that is left out keeps its last value.
  /// On a GPU it returns at once, and the data may be changed as soon as it has.
  template <std::same_as<Binding>... Bindings>
  void operator()(const Bindings&... bindings) {
    self().run(std::array<Binding, sizeof...(Bindings)>{bindings...});
  }

  /// For inputs whose number is known only at run time.
  void operator()(std::span<const Binding> bindings) { self().run(bindings); }

  /// Waits for the last run.
  template <Element T, StaticShape S>
  [[nodiscard]] auto read(const Output<T, S>& output) const {
    return detail::unwrap<T, S>(self().read_output(output.name()));
  }

  template <Element T, StaticShape S>
  [[nodiscard]] auto read(const Variable<T, S>& variable) const {
    return detail::unwrap<T, S>(detail::store_of(self().state).read(variable.name()));
  }

  /// Changes state from the next run on, with no wait for the device.
  template <Element T, StaticShape S>
    requires(S::rank == 0)
  void set(const Variable<T, S>& variable, std::type_identity_t<T> value) {
    self().write_state(variable.name(), dtype_of<T>, std::as_bytes(std::span(&value, 1)));
  }

  template <Element T, StaticShape S>
    requires(S::rank > 0)
  void set(const Variable<T, S>& variable, std::type_identity_t<std::span<const T>> values) {
    self().write_state(variable.name(), dtype_of<T>, std::as_bytes(values));
  }

  /// Returns when every run so far has ended.
  void wait() const { self().queue().wait(); }

  [[nodiscard]] State state() const { return self().state; }
  [[nodiscard]] const Report& report() const { return self().report; }

  /// The planner's problem and its answer, for use with the algorithms of `tsched::algo`.
  [[nodiscard]] const algo::TaskGraph& tasks() const { return self().plan.tasks; }
  [[nodiscard]] const algo::Schedule& schedule() const { return self().plan.schedule; }

 private:
  [[nodiscard]] detail::Compiled& self() const {
    if (!compiled_) detail::fail("the program has been moved from");
    return *compiled_;
  }

  std::unique_ptr<detail::Compiled> compiled_;
};

}  // namespace tsched
