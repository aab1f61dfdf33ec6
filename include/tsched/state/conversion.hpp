#pragma once

// From a tensor as a file or a user gives it, to one as a state holds it.

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tsched/core/checked_cast.hpp"
#include "tsched/io/arrays.hpp"
#include "tsched/state/entry.hpp"

namespace tsched::detail {

/// The array must outlive it.
[[nodiscard]] inline LazyArray lazy(const std::string& name, const Array& array) {
  return {name, to_string(array.dtype()), array.dtype(), array.shape(),
          [&array](DType dtype) { return checked_cast(array, dtype); }};
}

[[nodiscard]] inline LazyArray filled(const StateEntry& entry, double number) {
  return {"", "", DType::f32, entry.file_sizes(), [shape = entry.file_sizes(), number](DType dtype) {
            return Array(std::vector(product(shape), number), shape).cast(dtype);
          }};
}

/// Why the tensor's type or shape does not suit the entry, or an empty string if they do.
[[nodiscard]] inline std::string mismatch(const StateEntry& entry, const LazyArray& tensor) {
  const DType wanted = entry.type.dtype;
  if (!tensor.dtype)
    return cat("\"", tensor.name, "\" is ", tensor.type_name, ", which tsched lacks: convert it to ", wanted);
  const bool converts = is_integer(wanted) || is_real(*tensor.dtype) == is_real(wanted);
  if (converts && tensor.shape == entry.file_sizes()) return {};
  return cat("\"", tensor.name, "\" is ", *tensor.dtype, "[", join(tensor.shape), "], not ", wanted, "[",
             join(entry.file_sizes()), "]");
}

/// The tensor as the entry holds it. A value that does not fit is an Error.
[[nodiscard]] inline Array read_for(const StateEntry& entry, const LazyArray& tensor) try {
  if (entry.role == Role::counter && tensor.dtype == DType::fp16) {
    // Casting a whole model to fp16 turns a long run's count into infinity, which says only that it is large.
    std::vector<float> counts = tensor.read(DType::f32).values<float>();
    for (float& count : counts) count = std::min(count, 65504.0F);
    return checked_cast({counts, tensor.shape}, entry.type.dtype);
  }
  Array array = tensor.read(entry.type.dtype);
  return entry.file_axes.empty() ? std::move(array) : array.transpose(inverse(entry.file_axes));
} catch (const Error& error) {
  fail("tensor \"", tensor.name, "\": ", error.what());
}

[[nodiscard]] inline Array converted_for(const StateEntry& entry, const std::string& name, const Array& array) {
  const LazyArray tensor = lazy(name, array);
  if (const std::string fault = mismatch(entry, tensor); !fault.empty()) fail("tensor ", fault);
  return read_for(entry, tensor);
}

}  // namespace tsched::detail
