#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/core/array.hpp"
#include "tsched/io/arrays.hpp"
#include "tsched/io/atomic_file.hpp"
#include "tsched/io/host_memory.hpp"
#include "tsched/io/safetensors_header.hpp"
#include "tsched/io/safetensors_model.hpp"

namespace tsched::detail::safetensors {

/// Runs the action, and puts the path before its errors.
template <std::invocable Action>
decltype(auto) on_file(const std::string& path, std::string_view purpose, const Action& action) try {
  return with_memory_to(purpose, action);
} catch (const Error& error) {
  fail(path, ": ", error.what());
}

[[nodiscard]] inline Arrays read_all(const LazyArrays& tensors) {
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.dtype) fail_in_tensor(name, cat("tsched lacks its type ", quote_json(tensor.type_name)));
    bytes += product(tensor.shape) * bytes_of(*tensor.dtype);
  }
  check_host_has(bytes);
  Arrays arrays;
  for (const auto& [name, tensor] : tensors) {
    try {
      arrays[name] = tensor.read(*tensor.dtype);
    } catch (const Error& error) {
      fail_in_tensor(name, error.what());
    }
  }
  return arrays;
}

[[nodiscard]] inline Entry describe(const std::string& name, const TensorType& type, std::int64_t begin) try {
  if (name == metadata_key) fail("the format reserves this name");
  if (!is_utf8(name)) fail("a name must be UTF-8");
  const Sizes shape = type.sizes();
  return {name,  std::string(encoding_of(type.dtype).name),    type.dtype, shape,
          begin, begin + product(shape) * bytes_of(type.dtype)};
} catch (const Error& error) {
  fail_in_tensor(name, error.what());
}

/// The widest elements go first, which leaves every tensor aligned.
[[nodiscard]] inline std::vector<Entry> lay_out(const TensorTypes& types) {
  std::vector<Entry> entries;
  for (int bits = 64; bits > 0; bits /= 2) {
    for (const auto& [name, type] : types) {
      if (bits_of(type.dtype) != bits) continue;
      entries.push_back(describe(name, type, entries.empty() ? 0 : entries.back().end));
    }
  }
  return entries;
}

[[nodiscard]] inline TensorTypes types_of(const Arrays& arrays) {
  TensorTypes types;
  for (const auto& [name, array] : arrays) types[name] = {array.dtype(), dims_of(array.shape())};
  return types;
}

class Writer final : public TensorWriter {
 public:
  Writer(std::string path, const TensorTypes& types, Contents contents) : path_(std::move(path)) {
    on_file(path_, "write the file", [&] {
      const std::vector<Entry> entries = lay_out(types);
      const std::string header = print_header(entries, contents);
      const std::int64_t size = std::ssize(header);
      // No file is replaced by one that is over the reader's limits.
      check_header_size(size);
      static_cast<void>(parse_header(header, entries.empty() ? 0 : entries.back().end, contents));
      for (const Entry& entry : entries) offsets_[entry.name] = std::int64_t{sizeof size} + size + entry.begin;

      file_.emplace(writable_target(path_), Durable::yes);
      file_->write(std::as_bytes(std::span(&size, 1)));
      file_->write(std::as_bytes(std::span(header)));
    });
  }

  void write(const std::string& name, const Array& array) override {
    on_file(path_, "write the file", [&] {
      file_->seek(offsets_.at(name));
      file_->write(array.bytes());
    });
  }

  void commit() override {
    on_file(path_, "write the file", [&] { file_->commit(); });
  }

 private:
  std::string path_;
  std::map<std::string, std::int64_t> offsets_;
  std::optional<AtomicFile> file_;
};

}  // namespace tsched::detail::safetensors
