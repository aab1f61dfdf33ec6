#pragma once

#include <array>
#include <utility>

#include "tsched/graph/api.hpp"
#include "tsched/graph/graph.hpp"

namespace tsched {

TSCHED_API Initializer::Initializer(double constant)
    : values_{.draw = [constant](std::uint64_t) { return constant; }, .is_constant = true} {}

TSCHED_API Initializer::Initializer(std::function<double(std::uint64_t)> draw) : values_{.draw = std::move(draw)} {}

TSCHED_API Initializer::Initializer(Array values)
    : values_{.make = [shared = std::make_shared<const Array>(std::move(values))] { return *shared; }} {}

TSCHED_API Initializer::Initializer(std::function<Array()> make) : values_{.make = std::move(make)} {}

TSCHED_API std::string to_string(Policy policy) {
  constexpr std::array names{"automatic", "must_save", "prefer_save", "must_recompute", "prefer_recompute"};
  return names[static_cast<std::size_t>(policy)];
}

TSCHED_API Graph::Graph(Mode mode) : data_(std::make_unique<detail::GraphData>()) {
  data_->graph = this;
  data_->mode = mode;
}

TSCHED_API Graph::~Graph() = default;

TSCHED_API Graph::Graph(Graph&& other) noexcept { *this = std::move(other); }

TSCHED_API Graph& Graph::operator=(Graph&& other) noexcept {
  data_ = std::move(other.data_);
  if (data_) data_->graph = this;
  return *this;
}

TSCHED_API Mode Graph::mode() const { return data_->mode; }

TSCHED_API InputValue Graph::input(const std::string& name, const TensorType& type, Site site) {
  detail::require_valid(detail::cat("input '", name, "'"), type, site);
  return detail::Internal::make<InputValue>(detail::data_of(*this).declare(detail::ReadInput{name}, type, site), name);
}

TSCHED_API VariableValue Graph::parameter(const std::string& name, const TensorType& type,
                                          const VariableOptions& options, Site site) {
  detail::require_valid(detail::cat("parameter '", name, "'"), type, site);
  if (!detail::is_real(type.dtype)) detail::fail("parameter '", name, "' at ", site, ": ", type, " is not real");
  const Value state = detail::data_of(*this).state(name, type, detail::Role::parameter, options, site);
  return detail::Internal::make<VariableValue>(state, name);
}

TSCHED_API VariableValue Graph::variable(const std::string& name, const TensorType& type,
                                         const VariableOptions& options, Site site) {
  detail::require_valid(detail::cat("variable '", name, "'"), type, site);
  const Value state = detail::data_of(*this).state(name, type, detail::Role::buffer, options, site);
  return detail::Internal::make<VariableValue>(state, name);
}

TSCHED_API OutputValue Graph::output(Value x, Site site) {
  const std::string name = detail::unique_output_name();
  detail::data_of(*this).define(detail::WriteOutput{name}, x, site);
  return detail::Internal::make<OutputValue>(x, name);
}

namespace detail {

TSCHED_API void require_valid(std::string_view what, const TensorType& type, Site site) {
  if (type.dtype == DType::bit) fail(what, " at ", site, ": only the planner packs bits; use DType::boolean");
  for (const Extent extent : type.shape) {
    if (extent.is_constant() && extent.value() < 1) fail(what, " at ", site, ": ", type, " has no elements");
  }
}

TSCHED_API Value emit(Op op, const Values& inputs, TensorType result, Site site) {
  return data_of(inputs.at(0).graph()).add(std::move(op), inputs, {std::move(result)}, site)[0];
}

TSCHED_API Value emit(Graph& graph, Op op, TensorType result, Site site) {
  return data_of(graph).add(std::move(op), {}, {std::move(result)}, site)[0];
}

TSCHED_API Values emit_all(Graph& graph, Op op, const Values& inputs, const std::vector<TensorType>& results) {
  return data_of(graph).add(std::move(op), inputs, results, {});
}

TSCHED_API Site line_of(Value x) { return producer_of(x).origin.site; }

}  // namespace detail

TSCHED_API void assign(Value variable, Value next, Site site) {
  const auto* read = detail::producer_of(variable).op.as<detail::ReadState>();
  if (read == nullptr) detail::reject("assign", variable, site, "only state can be assigned to");
  if (detail::data_of(variable.graph()).overwritten.contains(variable.id())) {
    detail::reject("assign", variable, site, "'", read->key, "' has been overwritten already");
  }
  if (variable.type() != next.type()) {
    detail::reject("assign", variable, site, "'", read->key, "' is ", variable.type(), ", not ", next.type());
  }
  detail::data_of(variable.graph()).define(detail::WriteState{read->key}, next, site);
}

}  // namespace tsched
