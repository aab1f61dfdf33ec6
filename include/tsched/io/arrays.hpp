#pragma once

#include <map>
#include <string>

#include "tsched/core/array.hpp"
#include "tsched/core/linkage.hpp"

namespace tsched {

using Arrays = std::map<std::string, Array>;

/// Every tensor of a safetensors file, F64 ones rounded to f32. docs/files.md has the limits.
/// A damaged file throws an Error that names it, and the tensor at fault.
[[nodiscard]] TSCHED_API Arrays read_safetensors(const std::string& path);

/// Replaces the file in one step: after a failure or a crash, the old one is still whole.
TSCHED_API void write_safetensors(const std::string& path, const Arrays& arrays);

namespace detail {

/// As `read_safetensors`, but a checkpoint of a version that this release does not know is refused.
[[nodiscard]] TSCHED_API Arrays read_checkpoint(const std::string& path);

/// As `write_safetensors`, with the format's version.
TSCHED_API void write_checkpoint(const std::string& path, const Arrays& arrays);

}  // namespace detail
}  // namespace tsched
