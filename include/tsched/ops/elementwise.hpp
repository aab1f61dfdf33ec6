#pragma once

// How the operands of a pointwise op meet: broadcasting, plain numbers, and the type of the result.

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "tsched/ops/api/elementwise.hpp"
#include "tsched/ops/broadcast.hpp"

namespace tsched::detail {

[[nodiscard]] inline Dims common_shape(std::string_view op, const Values& operands, Site site) {
  Dims shape;
  for (const Value& x : operands) {
    const Dims own = x.shape();
    if (own.size() > shape.size()) shape.insert(shape.begin(), own.size() - shape.size(), 1);
    for (std::size_t i = 1; i <= own.size(); ++i) {
      Extent& extent = shape[shape.size() - i];
      const Extent other = own[own.size() - i];
      if (extent != 1 && other != 1 && other != extent) {
        reject(op, x, site, operands[0].type(), " and ", x.type(), " do not broadcast together");
      }
      if (extent == 1) extent = other;
    }
  }
  return shape;
}

/// Arithmetic keeps a number's f32 precision beside a 16-bit tensor. An op that picks between its terms rounds it.
enum class Literal : std::uint8_t { precise, rounded };

/// A number as a scalar tensor with the elements of `like`.
[[nodiscard]] inline Value number_beside(std::string_view op, Value like, double number, Literal how, Site site) {
  const DType type = like.dtype();
  // Numbers travel as doubles, which skip integers from 2^53 on.
  if (!is_real(type) && (number != std::trunc(number) || std::abs(number) >= 0x1p53)) {
    reject(op, like, site, number, " is no integer below 2^53, and the tensor is ", like.type(), "; cast it");
  }
  if (is_logical(type) ? number != 0 && number != 1 : !can_hold(type, number)) {
    reject(op, like, site, "the elements of ", like.type(), " cannot hold ", number, "; cast the tensor");
  }
  return emit(like.graph(), Fill{number, how == Literal::precise}, {type}, site);
}

/// The terms as tensors of one element type.
[[nodiscard]] inline Values alike(std::string_view op, std::initializer_list<Term> terms, Site site,
                                  Literal how = Literal::precise) {
  Value first;
  for (const Term& term : terms) first = first ? first : term.tensor;
  Values values;
  for (const Term& term : terms) {
    if (term.tensor && term.tensor.dtype() != first.dtype()) {
      reject(op, first, site, first.type(), " and ", term.tensor.type(), " differ in element type; cast one");
    }
    values.push_back(term.tensor ? term.tensor : number_beside(op, first, static_cast<double>(term.number), how, site));
  }
  return values;
}

/// Adds a pointwise node over operands that broadcast together.
inline Value zip(Op op, Values operands, DType result, Site site = {}) {
  const Dims shape = common_shape(op.name(), operands, site);
  for (Value& x : operands) x = broadcast(x, shape, site);
  return emit(std::move(op), operands, {result, shape}, site);
}

inline Value combine(Op op, const Term& a, const Term& b, Site site, Literal how = Literal::precise) {
  const Values operands = alike(op.name(), {a, b}, site, how);
  return zip(std::move(op), operands, operands[0].dtype(), site);
}

inline Value require_real(std::string_view op, Value x, Site site) {
  if (!is_real(x.dtype())) reject(op, x, site, x.type(), " is not real; cast it");
  return x;
}

/// For an op that computes in f32 at most.
inline Value require_below_f64(std::string_view op, Value x, Site site) {
  if (x.dtype() == DType::f64) reject(op, x, site, "it has no f64 form; cast ", x.type(), " to f32");
  return require_real(op, x, site);
}

inline void require_epsilon(std::string_view op, Value x, double epsilon, Site site) {
  if (!(epsilon >= 0) || std::isinf(epsilon)) reject(op, x, site, "epsilon cannot be ", epsilon);
}

inline Value map(Op op, Value x, Site site = {}) { return emit(std::move(op), {x}, x.type(), site); }

inline Value map_real(const Op& op, Value x, Site site) { return map(op, require_real(op.name(), x, site), site); }

}  // namespace tsched::detail
