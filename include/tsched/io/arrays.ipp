#pragma once

#include <memory>
#include <string>

#include "tsched/io/arrays.hpp"
#include "tsched/io/safetensors.hpp"

namespace tsched {

TSCHED_API Arrays read_safetensors(const std::string& path) {
  using namespace detail::safetensors;
  return on_file(path, "read its tensors", [&] { return read_all(open_model(path, Contents::tensors)); });
}

TSCHED_API void write_safetensors(const std::string& path, const Arrays& arrays) {
  using namespace detail::safetensors;
  Writer file(path, on_file(path, "write the file", [&] { return types_of(arrays); }), Contents::tensors);
  for (const auto& [name, array] : arrays) file.write(name, array);
  file.commit();
}

TSCHED_API detail::LazyArrays detail::open_checkpoint(const std::string& path) {
  using namespace safetensors;
  return on_file(path, "read the file", [&] { return open_model(path, Contents::checkpoint); });
}

TSCHED_API std::unique_ptr<detail::TensorWriter> detail::create_checkpoint(const std::string& path,
                                                                           const TensorTypes& types) {
  return std::make_unique<safetensors::Writer>(path, types, safetensors::Contents::checkpoint);
}

}  // namespace tsched
