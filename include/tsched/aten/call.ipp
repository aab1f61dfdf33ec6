#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "tsched/aten/call.hpp"
#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/api/broadcast.hpp"
#include "tsched/ops/api/sum.hpp"

namespace tsched {
namespace detail {

template <class T>
[[nodiscard]] const T& argument_as(aten::Call& call, std::string_view name, std::string_view kind) {
  const T* found = std::get_if<T>(&call.argument(name));
  if (found == nullptr) fail("the argument '", name, "' is not ", kind);
  return *found;
}

[[nodiscard]] inline std::int64_t constant_argument(std::string_view name, Extent extent) {
  if (!extent.is_constant()) fail("the argument '", name, "' must be a constant, but is ", extent);
  return extent.value();
}

/// Masks are filled with the least number of some type. If it became infinite, a row without keys would give NaN.
[[nodiscard]] inline double kept_finite(double number, DType type) {
  const double most = type == DType::fp16   ? 65504
                      : type == DType::bf16 ? 0x1.fep127
                      : type == DType::f32  ? FLT_MAX
                                            : DBL_MAX;
  return std::isfinite(number) ? std::clamp(number, -most, most) : number;
}

}  // namespace detail

namespace aten {

TSCHED_API Call::Call(Graph& graph, Arguments arguments, std::vector<TensorType> results)
    : graph_(&graph), arguments_(std::move(arguments)), results_(std::move(results)) {
  std::erase_if(arguments_, [](const auto& each) { return std::holds_alternative<std::monostate>(each.second); });
}

TSCHED_API const TensorType& Call::result(std::size_t i) const {
  if (i >= results_.size()) detail::fail("no type is recorded for result ", i);
  return results_[i];
}

TSCHED_API bool Call::has(std::string_view name) const { return arguments_.contains(name); }

TSCHED_API const Argument& Call::argument(std::string_view name) {
  const auto found = arguments_.find(name);
  if (found == arguments_.end()) detail::fail("the argument '", name, "' is missing");
  read_.emplace(name);
  return found->second;
}

TSCHED_API Value Call::tensor(std::string_view name) { return detail::argument_as<Value>(*this, name, "a tensor"); }

TSCHED_API Value Call::optional_tensor(std::string_view name) { return has(name) ? tensor(name) : Value{}; }

TSCHED_API Values Call::tensors(std::string_view name) {
  return detail::argument_as<Values>(*this, name, "a list of tensors");
}

TSCHED_API Value Call::operand(std::string_view name, DType dtype) {
  const Argument& given = argument(name);
  if (const auto* x = std::get_if<Value>(&given)) return cast(*x, dtype);
  const auto* size = std::get_if<Extent>(&given);
  constexpr std::int64_t half = std::int64_t{1} << 32;
  if (size == nullptr || (size->is_constant() && detail::is_real(dtype))) {
    if (detail::is_real(dtype)) return full(*graph_, {dtype}, detail::kept_finite(number(name), dtype));
    return cast(full(*graph_, {DType::f64}, number(name)), dtype);
  }
  if (!size->is_constant()) return cast(sum(full(*graph_, {DType::i64, {*size}}, 1), {}), dtype);
  // A double holds only half of the digits of an i64.
  const std::int64_t high = size->value() / half;
  const Value low = full(*graph_, {DType::i64}, static_cast<double>(size->value() % half));
  return cast(high == 0 ? low : full(*graph_, {DType::i64}, static_cast<double>(high * half)) + low, dtype);
}

TSCHED_API bool Call::flag(std::string_view name, std::optional<bool> usual) {
  return usual && !has(name) ? *usual : number(name) != 0;
}

TSCHED_API double Call::number(std::string_view name, std::optional<double> usual) {
  if (usual && !has(name)) return *usual;
  const Argument& given = argument(name);
  if (const auto* truth = std::get_if<bool>(&given)) return *truth ? 1 : 0;
  if (std::holds_alternative<Extent>(given)) return static_cast<double>(integer(name));
  return detail::argument_as<double>(*this, name, "a number");
}

TSCHED_API std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> usual) {
  return usual && !has(name) ? *usual : detail::constant_argument(name, extent(name));
}

TSCHED_API Extent Call::extent(std::string_view name, std::optional<Extent> usual) {
  return usual && !has(name) ? *usual : detail::argument_as<Extent>(*this, name, "an integer");
}

TSCHED_API std::string Call::text(std::string_view name, std::optional<std::string_view> usual) {
  return usual && !has(name) ? std::string(*usual) : detail::argument_as<std::string>(*this, name, "a string");
}

TSCHED_API Dims Call::extents(std::string_view name) {
  if (!has(name)) return {};
  if (const auto* one = std::get_if<Extent>(&argument(name))) return {*one};
  return detail::argument_as<Dims>(*this, name, "a list of integers");
}

TSCHED_API std::vector<int> Call::integers(std::string_view name) {
  std::vector<int> numbers;
  for (const Extent each : extents(name)) {
    const std::int64_t value = detail::constant_argument(name, each);
    if (!std::in_range<int>(value)) detail::fail("the argument '", name, "' holds ", value, ", which is too large");
    numbers.push_back(static_cast<int>(value));
  }
  return numbers;
}

TSCHED_API int Call::axis(std::string_view name, int rank, std::optional<int> usual) {
  const std::int64_t given = integer(name, usual);
  const int count = std::max(rank, 1);  // PyTorch lets a scalar have an axis
  if (given < -count || given >= count) detail::fail("a tensor of rank ", rank, " has no axis ", given);
  return static_cast<int>(given < 0 ? given + count : given);
}

TSCHED_API Call Call::with(std::string_view name, Argument replacement) const {
  Arguments changed = arguments_;
  changed.insert_or_assign(std::string(name), std::move(replacement));
  return {*graph_, std::move(changed), results_};
}

TSCHED_API void Call::ignore(const std::vector<std::string_view>& names) {
  for (const std::string_view name : names) read_.emplace(name);
}

TSCHED_API std::vector<std::string> Call::unread() const {
  std::vector<std::string> names;
  for (const auto& [name, value] : arguments_) {
    if (!read_.contains(name)) names.push_back(name);
  }
  return names;
}

TSCHED_API void Call::update(std::string_view name, Value next) {
  const TensorType old = tensor(name).type();
  if (next.shape() != old.shape) detail::fail("'", name, "' is ", old, ", and cannot become ", next.type());
  updates_.insert_or_assign(std::string(name), cast(next, old.dtype));
}

}  // namespace aten
}  // namespace tsched
