#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/graph/value.hpp"

namespace tsched::aten {

/// An argument as PyTorch saved it. `monostate` is None, and an empty Value a None among tensors. Integers are extents,
/// as they may be symbolic, and so are lists of booleans. Devices, layouts and memory formats are strings.
using Argument =
    std::variant<std::monostate, bool, Extent, double, std::string, DType, Value, Dims, std::vector<double>, Values>;

/// By the names in the op's schema.
using Arguments = std::map<std::string, Argument, std::less<>>;

/// New values for the arguments that an op wrote, by name.
using Updates = std::map<std::string, Value, std::less<>>;

/// One use of an ATen op, as its entry in the table sees it. PyTorch leaves out arguments at their defaults, so each
/// reader takes the default, for an argument that is absent or None. Without one, that is an error.
class Call {
 public:
  TSCHED_API Call(Graph& graph, Arguments arguments, std::vector<TensorType> results);

  [[nodiscard]] Graph& graph() const { return *graph_; }

  /// The types that PyTorch recorded, with a list of tensors spelled out. An entry computes in these element types.
  [[nodiscard]] const std::vector<TensorType>& results() const { return results_; }
  [[nodiscard]] TSCHED_API const TensorType& result(std::size_t i = 0) const;

  /// All that are not None. This does not count as reading them.
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  /// Whether it is given, and not None.
  [[nodiscard]] TSCHED_API bool has(std::string_view name) const;
  [[nodiscard]] TSCHED_API const Argument& argument(std::string_view name);

  [[nodiscard]] TSCHED_API Value tensor(std::string_view name = "self");
  /// Empty for None.
  [[nodiscard]] TSCHED_API Value optional_tensor(std::string_view name);
  [[nodiscard]] TSCHED_API Values tensors(std::string_view name);
  /// A tensor or a number, as a tensor with elements of that type.
  [[nodiscard]] TSCHED_API Value operand(std::string_view name, DType dtype);

  [[nodiscard]] TSCHED_API bool flag(std::string_view name, std::optional<bool> usual = {});
  [[nodiscard]] TSCHED_API double number(std::string_view name, std::optional<double> usual = {});
  [[nodiscard]] TSCHED_API std::int64_t integer(std::string_view name, std::optional<std::int64_t> usual = {});
  [[nodiscard]] TSCHED_API Extent extent(std::string_view name, std::optional<Extent> usual = {});
  [[nodiscard]] TSCHED_API std::string text(std::string_view name, std::optional<std::string_view> usual = {});
  /// These two give nothing for None, and take one number as a list of one.
  [[nodiscard]] TSCHED_API Dims extents(std::string_view name);
  [[nodiscard]] TSCHED_API std::vector<int> integers(std::string_view name);
  /// An axis of a tensor of that rank, counted from the front.
  [[nodiscard]] TSCHED_API int axis(std::string_view name, int rank, std::optional<int> usual = {});

  /// The same call with one argument replaced.
  [[nodiscard]] TSCHED_API Call with(std::string_view name, Argument replacement) const;

  /// Says that these arguments change nothing, or nothing that `results` does not show.
  TSCHED_API void ignore(const std::vector<std::string_view>& names);
  /// The arguments that were given, but neither read nor ignored. The table refuses a call that leaves any.
  [[nodiscard]] TSCHED_API std::vector<std::string> unread() const;

  /// Writes a tensor argument in place, as batch norm does with its running statistics.
  TSCHED_API void update(std::string_view name, Value next);
  [[nodiscard]] const Updates& updates() const { return updates_; }

 private:
  Graph* graph_;
  Arguments arguments_;
  std::vector<TensorType> results_;
  std::set<std::string, std::less<>> read_;
  Updates updates_;
};

}  // namespace tsched::aten
