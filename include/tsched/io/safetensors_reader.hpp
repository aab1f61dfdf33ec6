#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tsched/core/checked_cast.hpp"
#include "tsched/io/arrays.hpp"
#include "tsched/io/file.hpp"
#include "tsched/io/foreign_files.hpp"
#include "tsched/io/host_memory.hpp"
#include "tsched/io/safetensors_header.hpp"

/// One safetensors file. Errors leave it to the caller to name it.
namespace tsched::detail::safetensors {

static_assert(std::endian::native == std::endian::little, "tsched reads safetensors on little-endian machines only");

[[nodiscard]] inline std::string first_bytes(InputFile& file, std::int64_t most) {
  std::string text(std::min(most, file.size()), '\0');
  file.seek(0);
  file.read(std::as_writable_bytes(std::span(text)));
  return text;
}

/// Nothing if the file does not start with a size that the format allows. Text and the known formats never do.
[[nodiscard]] inline std::optional<std::int64_t> header_size(InputFile& file) {
  std::uint64_t size = 0;
  if (std::cmp_less(file.size(), sizeof size)) return std::nullopt;
  file.seek(0);
  file.read(std::as_writable_bytes(std::span(&size, 1)));
  return size <= UINT32_MAX ? std::optional<std::int64_t>(size) : std::nullopt;
}

[[nodiscard]] inline std::vector<Entry> read_header(InputFile& file, Contents contents) {
  const std::optional<std::int64_t> size = header_size(file);
  if (!size) {
    const std::string explanation = explain_foreign_file(first_bytes(file, 256));
    fail(explanation.empty() ? "this is not a safetensors file: it does not start with a header's size" : explanation);
  }
  if (*size == 0) fail("the file starts with zeros, as one does whose download has not finished");
  if (*size > file.remaining()) fail("truncated: a header of ", *size, " bytes would end beyond the file");
  check_header_size(*size);
  std::string text(*size, ' ');
  file.read(std::as_writable_bytes(std::span(text)));
  return parse_header(text, file.remaining(), contents);
}

[[nodiscard]] inline Array read_tensor(InputFile& file, const Entry& entry, DType dtype) {
  check_host_has(product(entry.shape) * std::max(bytes_of(dtype), bytes_of(entry.dtype.value())));
  Array array(entry.dtype.value(), entry.shape);
  file.read(array.bytes());
  if (array.dtype() == DType::boolean) {  // kernels count on 0 or 1
    for (std::byte& flag : array.bytes()) flag = static_cast<std::byte>(flag != std::byte{0});
  }
  return checked_cast(std::move(array), dtype);
}

/// The tensors keep the file open, so they stay the same if it is replaced.
[[nodiscard]] inline LazyArrays open_file(InputFile opened, Contents contents) {
  const auto file = std::make_shared<InputFile>(std::move(opened));
  const std::vector<Entry> entries = read_header(*file, contents);
  const std::int64_t data = file->size() - file->remaining();
  LazyArrays tensors;
  for (const Entry& entry : entries) {
    const auto read = [file, data, entry](DType dtype) {
      file->seek(data + entry.begin);
      return read_tensor(*file, entry, dtype);
    };
    if (!tensors.emplace(entry.name, LazyArray{entry.name, entry.type_name, entry.dtype, entry.shape, read}).second)
      fail_in_tensor(entry.name, "is listed twice");
  }
  return tensors;
}

}  // namespace tsched::detail::safetensors
