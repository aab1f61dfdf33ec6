#pragma once

#include <cmath>

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "tsched/core/hash.hpp"
#include "tsched/ops/api/broadcast.hpp"
#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/broadcast.hpp"

namespace tsched {
namespace detail {

/// The number that all elements are, if a double holds it exactly.
[[nodiscard]] inline std::optional<double> uniform_value(const Array& values) {
  const std::span<const std::byte> bytes = values.bytes();
  const std::size_t width = bytes_of(values.dtype());
  if (std::memcmp(bytes.data(), bytes.data() + width, bytes.size() - width) != 0) return std::nullopt;
  Array first(values.dtype(), {});
  std::memcpy(first.bytes().data(), bytes.data(), width);
  const double value =
      with_element(values.dtype(), [&]<Element T>(T) { return convert<double, T>(first.values<T>()[0]); });
  return is_integer(values.dtype()) && std::abs(value) >= 0x1p53 ? std::nullopt : std::optional(value);
}

/// Programs on one state share constants by this name, so it has 128 bits of their contents.
[[nodiscard]] inline std::string constant_key(const TensorType& type, std::span<const std::byte> bytes) {
  std::uint64_t low = 0;
  std::uint64_t high = 1;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof low) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    low = mix(low, word);
    high = mix(high, word ^ low);
  }
  return cat("#constant ", type, " ", low, "-", high);
}

TSCHED_API Value shaped_constant(Graph& graph, const Array& flat, const Dims& shape, Site site) {
  const TensorType type{flat.dtype(), shape};
  if (type.count() != flat.size()) fail("constant at ", site, ": ", flat.size(), " values do not fill ", type);
  Array shaped(type.dtype, type.sizes());
  std::copy_n(flat.bytes().data(), flat.bytes().size(), shaped.bytes().data());
  return constant(graph, std::move(shaped), site);
}

}  // namespace detail

TSCHED_API Value full(Graph& graph, const TensorType& type, double value, Site site) {
  using namespace detail;
  require_valid("full", type, site);
  const bool overflows = std::isfinite(value) && with_element(type.dtype, [&]<Element T>(T) {
                           return std::isinf(convert<double>(convert<T>(value)));
                         });
  if (overflows || !can_hold(type.dtype, value)) fail("full at ", site, ": ", type.dtype, " cannot hold ", value);
  return emit(graph, Fill{value}, type, site);
}

TSCHED_API Value zeros(Graph& graph, const TensorType& type, Site site) { return full(graph, type, 0, site); }

TSCHED_API Value iota(Graph& graph, const TensorType& type, int axis, Site site) {
  detail::require_valid("iota", type, site);
  if (axis < -type.rank() || axis >= type.rank()) detail::fail("iota at ", site, ": ", type, " has no axis ", axis);
  return detail::emit(graph, detail::Iota{axis < 0 ? axis + type.rank() : axis}, type, site);
}

TSCHED_API Value constant(Graph& graph, Array values, Site site) {
  const TensorType type{values.dtype(), detail::dims_of(values.shape())};
  detail::require_valid("constant", type, site);
  if (const std::optional<double> value = detail::uniform_value(values)) return full(graph, type, *value, site);
  const std::string key = detail::constant_key(type, values.bytes());
  const VariableOptions options{.initial = std::move(values), .persistent = false};
  // Equal constants share their memory, but each is a tensor of its own to `overwrite` and `gradient`.
  return stop_gradient(detail::data_of(graph).state(key, type, detail::Role::constant, options, site), site);
}

TSCHED_API Value reshape(Value x, Dims shape, Site site) {
  const TensorType result{x.dtype(), std::move(shape)};
  if (result.count() != x.type().count()) detail::reject("reshape", x, site, x.type(), " cannot become ", result);
  return result == x.type() ? x : detail::emit(detail::Reshape{}, {x}, result, site);
}

TSCHED_API Value broadcast(Value x, Dims shape, Site site) {
  const TensorType from = x.type();
  const TensorType to{from.dtype, std::move(shape)};
  const auto stretches = [](Extent a, Extent b) { return a == 1 || a == b; };
  if (from.rank() > to.rank() || !std::equal(from.shape.rbegin(), from.shape.rend(), to.shape.rbegin(), stretches)) {
    detail::reject("broadcast", x, site, from, " does not broadcast to ", to);
  }
  return from == to ? x : detail::emit(detail::Broadcast{}, {x}, to, site);
}

}  // namespace tsched
