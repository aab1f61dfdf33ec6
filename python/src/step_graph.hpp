#pragma once

// A model, its gradients and the update of one of torch.optim's optimizers, as one graph.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "model.hpp"
#include "tsched/graph/api.hpp"

namespace tsched::python {

/// How one parameter is updated. The numbers that a scheduler may change lie in a vector on the device, the settings.
struct UpdateRule {
  /// Which of the model's inputs it is.
  std::size_t input = 0;
  /// The optimizer's tensors for it, by PyTorch's keys, and "grad" for its sum under accumulation. They also say which
  /// optimizer it is. The state has each as "optimizer.KEY.PARAMETER".
  std::set<std::string> slots{};
  /// Where its group's settings start: the rate and the weight decay, and then SGD's momentum, or Adam's 1 - beta1,
  /// 1 - beta2 and epsilon.
  std::size_t group = 0;
  /// Where SGD's 1 - dampening is, if it dampens. Each parameter has its own, since its first update takes 1.
  std::optional<std::size_t> undampened{};
  bool maximize = false;
  bool nesterov = false;
  bool decoupled = false;
};

/// The first settings. The last three are a GradScaler's.
enum Setting : std::uint8_t { ends_accumulation, growth_factor, backoff_factor, growth_interval };

struct StepRecipe {
  /// For each of the model's inputs, its name in the state, or nothing if each call gives it.
  std::vector<std::optional<std::string>> names{};
  /// Those of the inputs that are parameters, trained or not.
  std::set<std::size_t> parameters{};
  /// Which of the model's results it is.
  std::size_t loss = 0;
  std::vector<UpdateRule> rules{};
  std::string settings_name{};
  TensorType settings_type{};
  int accumulate = 1;
  std::optional<double> clip_norm{};
  /// The state has a GradScaler's "scale" and "growth_tracker".
  bool scales_loss = false;
};

/// An input or an output of the graph.
struct StepPort {
  Layout layout;
  std::string name;
  bool is_written = false;
};

struct StepGraph {
  Graph graph{};
  /// The model's inputs that have no name in the state.
  std::vector<StepPort> inputs{};
  /// The model's results, then the gradients' norm if they are clipped, and then whether they are finite if the loss
  /// is scaled.
  std::vector<StepPort> results{};
  bool is_random = false;
};

/// With ranks, the loss among its results is that of their whole batch.
[[nodiscard]] StepGraph step_graph(const Model& model, const StepRecipe& recipe, bool has_ranks);

}  // namespace tsched::python
