#pragma once

// An exported program as plain data. Regions are flattened, and names are resolved.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tsched/aten/call.hpp"
#include "tsched/pytorch/expression.hpp"

namespace tsched::detail::pt2 {

/// Equal texts share one.
using Formula = std::shared_ptr<const Expression>;

/// An index into `Program::tensors`.
using TensorId = std::size_t;

struct TensorMeta {
  /// Nothing for a type that tsched lacks.
  std::optional<DType> dtype{};
  std::vector<Formula> shape{};
  /// For the inputs that it was exported with.
  Sizes sizes{};
  Sizes strides{};
};

/// An empty id is a None among tensors.
using Argument =
    std::variant<aten::Argument, TensorId, std::vector<std::optional<TensorId>>, Formula, std::vector<Formula>>;

/// The regions that a node is in.
struct Context {
  bool has_gradients = true;
  /// It is inside `autocast(enabled=False)`.
  bool keeps_precision = false;
  /// Neighbours with the same number, unless that is 0, are one activation checkpoint.
  std::int64_t checkpoint = 0;
};

/// One side of `torch.cond`. It takes tensors of its own for the node's operands.
struct Side {
  std::vector<TensorId> inputs{};
  std::size_t nodes = 0;
  std::vector<TensorId> results{};
};

struct Node {
  /// Such as "aten.add.Tensor".
  std::string op;
  std::vector<std::pair<std::string, Argument>> arguments{};
  std::vector<TensorId> results{};
  Context context{};
  /// Where the model's own code asked for it, as "file:line", and that line's text.
  std::string place{};
  std::string code{};
  /// What about its arguments or results no entry could take, if anything.
  std::string obstacle{};
  /// It computes or checks sizes, which the formulas have already.
  bool is_about_sizes = false;
  /// For `item()`: the symbol of its result, and the tensor.
  std::optional<std::pair<Formula, TensorId>> item{};
  /// For `torch.cond`, whose arguments are "pred" and "operands". The nodes of its two sides follow it.
  std::vector<Side> sides{};
};

/// A tensor that the model holds.
struct Member {
  enum class Kind : std::uint8_t { parameter, buffer, transient_buffer, constant };
  Kind kind;
  std::string name;
  TensorId tensor;
};

struct Input {
  std::string name;
  TensorId tensor;
};

struct Result {
  std::string name;
  /// Nothing for a None or a number.
  std::optional<TensorId> tensor;
};

/// What export assumed of the inputs' sizes.
struct Guard {
  std::string text;
  Formula condition;
};

struct Range {
  std::int64_t least = 0;
  std::int64_t most = INT64_MAX;
};

struct Program {
  std::vector<TensorMeta> tensors{};
  /// Each comes after those that make its arguments.
  std::vector<Node> nodes{};
  std::vector<Member> members{};
  std::vector<Input> inputs{};
  std::vector<Result> results{};
  /// A functionalized program gives new values for members and inputs in this way: (target, new value).
  std::vector<std::pair<TensorId, TensorId>> mutations{};
  std::vector<Guard> guards{};
  /// By symbol.
  std::map<std::string, Range> ranges{};
};

/// A member's value, wherever it is kept.
struct StoredTensor {
  TensorType type;
  bool requires_grad = false;
  /// Tied tensors have the same.
  std::string identity;
  std::function<Array()> read;
};

/// By the members' names.
using StoredTensors = std::map<std::string, StoredTensor>;

}  // namespace tsched::detail::pt2
