#pragma once

// Each mistake has a function and types of its own, since a compiler explains one instantiation only once.

#include <array>

#include "tsched/model.hpp"

namespace ts = tsched;
using ts::Shape;

inline constexpr ts::Symbol<"batch"> batch;
inline constexpr ts::Symbol<"steps"> steps;

template <auto... E>
using F = const ts::Tensor<float, Shape<E...>>&;
template <auto... E>
using H = const ts::Tensor<ts::bf16, Shape<E...>>&;
template <auto... E>
using I = const ts::Tensor<std::int32_t, Shape<E...>>&;
template <auto... E>
using V = const ts::Variable<float, Shape<E...>>&;
