#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "tsched/core/array.hpp"
#include "tsched/core/linkage.hpp"
#include "tsched/core/tensor_type.hpp"

namespace tsched {

using Arrays = std::map<std::string, Array>;

/// Every tensor of a safetensors file, a sharded model's index, or a model's folder.
/// docs/files.md has the limits. A damaged file throws an Error that names it, and the tensor at fault.
[[nodiscard]] TSCHED_API Arrays read_safetensors(const std::string& path);

/// Replaces the file in one step: after a failure or a crash, the old one is still whole.
TSCHED_API void write_safetensors(const std::string& path, const Arrays& arrays);

namespace detail {

/// A tensor that takes no memory until it is read.
struct LazyArray {
  /// As its source spells them.
  std::string name;
  std::string type_name;
  /// Nothing for a type that tsched lacks.
  std::optional<DType> dtype;
  Sizes shape;
  /// Its values in any type that holds them, as `checked_cast` has it. Errors leave it to the caller to name it.
  std::function<Array(DType)> read;
};

using LazyArrays = std::map<std::string, LazyArray>;
using TensorTypes = std::map<std::string, TensorType>;

/// Takes each of a file's tensors once, in any order. The old file stays until `commit`.
class TensorWriter {
 public:
  virtual ~TensorWriter() = default;
  virtual void write(const std::string& name, const Array& array) = 0;
  virtual void commit() = 0;
};

/// Takes the paths that `read_safetensors` does. A checkpoint of a version that this release does not know is refused.
[[nodiscard]] TSCHED_API LazyArrays open_checkpoint(const std::string& path);

/// A safetensors file with the format's version.
[[nodiscard]] TSCHED_API std::unique_ptr<TensorWriter> create_checkpoint(const std::string& path,
                                                                         const TensorTypes& types);

}  // namespace detail
}  // namespace tsched
