#pragma once

// A model as the graph of a tsched::Function, and which of its ports each of PyTorch's tensors is.

#include <cstddef>
#include <optional>
#include <vector>

#include "model.hpp"
#include "tsched/runtime/function.hpp"
#include "tsched/runtime/options.hpp"

namespace tsched::python {

/// An input or a result, with its places among the function's ports.
struct Port {
  Layout layout;
  std::size_t value = 0;
  std::optional<std::size_t> gradient{};
  bool is_written = false;
  bool is_saved = false;
};

struct Signature {
  /// The seed comes last, if there is one.
  std::vector<Port> inputs;
  std::vector<Port> results;
  bool is_random = false;
};

struct CompiledModel {
  Signature signature;
  Function function;
};

/// Backward gives the gradients of the inputs `wanted`, from those of the results `differentiable`.
[[nodiscard]] CompiledModel compile_model(const Model& model, const std::vector<std::size_t>& wanted,
                                          const std::vector<std::size_t>& differentiable, const Options& options);

}  // namespace tsched::python
