#pragma once

#include "tsched/graph/value.hpp"

namespace tsched {

TSCHED_API TensorType Value::type() const { return table().entries[id_].type; }

TSCHED_API Dims Value::shape() const { return table().entries[id_].type.shape; }

namespace detail {

TSCHED_API void require_type(Value value, DType dtype, const Dims& shape) {
  const TensorType wanted{dtype, shape};
  if (value.type() != wanted) fail("a value of type ", value.type(), " is not a ", wanted);
}

}  // namespace detail

}  // namespace tsched
