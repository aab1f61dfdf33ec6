#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tsched/core/array.hpp"
#include "tsched/io/arrays.hpp"
#include "tsched/io/file.hpp"
#include "tsched/io/safetensors_header.hpp"

namespace tsched {

namespace detail::safetensors {

static_assert(std::endian::native == std::endian::little, "tsched reads safetensors on little-endian machines only");

inline void check_header_size(std::uint64_t bytes) {
  if (bytes > max_header_bytes) fail("a header of ", bytes, " bytes is over the limit of ", max_header_bytes);
}

[[nodiscard]] inline std::vector<Entry> read_header(InputFile& file) {
  std::uint64_t size = 0;
  file.read(std::as_writable_bytes(std::span(&size, 1)));
  if (std::cmp_greater(size, file.remaining())) fail("a header of ", size, " bytes would end beyond the file");
  check_header_size(size);
  std::string text(size, ' ');
  file.read(std::as_writable_bytes(std::span(text)));
  return parse_header(text, file.remaining());
}

[[nodiscard]] inline Array read_tensor(InputFile& file, const Entry& entry) {
  Array array(entry.encoding.dtype, entry.shape);
  if (entry.encoding.name == "F64") {
    std::vector<double> wide(array.size());
    file.read(std::as_writable_bytes(std::span(wide)));
    for (std::size_t i = 0; i < wide.size(); ++i) {
      const auto narrow = static_cast<float>(wide[i]);
      std::memcpy(&array.bytes()[i * sizeof(float)], &narrow, sizeof(float));
    }
  } else {
    file.read(array.bytes());
  }
  if (array.dtype() == DType::boolean) {  // kernels count on 0 or 1
    for (std::byte& flag : array.bytes()) flag = static_cast<std::byte>(flag != std::byte{0});
  }
  return array;
}

[[nodiscard]] inline Entry describe(const std::string& name, const Array& array, std::int64_t begin) try {
  if (name == metadata_key) fail("the format reserves this name");
  if (!is_utf8(name)) fail("a name must be UTF-8");
  return {name, encoding_of(array.dtype()), array.shape(), begin, begin + std::ssize(array.bytes())};
} catch (const Error& error) {
  fail_in_tensor(name, error.what());
}

/// The widest elements go first, which leaves every tensor aligned.
[[nodiscard]] inline std::vector<Entry> lay_out(const Arrays& arrays) {
  std::vector<Entry> entries;
  for (int bits = 64; bits > 0; bits /= 2) {
    for (const auto& [name, array] : arrays) {
      if (bits_of(array.dtype()) != bits) continue;
      entries.push_back(describe(name, array, entries.empty() ? 0 : entries.back().end));
    }
  }
  return entries;
}

}  // namespace detail::safetensors

// NOLINTNEXTLINE(misc-definitions-in-headers): see linkage.hpp
TSCHED_API Arrays read_safetensors(const std::string& path) try {
  namespace format = detail::safetensors;
  detail::InputFile file(path);
  Arrays arrays;
  for (const format::Entry& entry : format::read_header(file)) {
    const bool fresh = arrays.emplace(entry.name, format::read_tensor(file, entry)).second;
    if (!fresh) format::fail_in_tensor(entry.name, "is listed twice");
  }
  return arrays;
} catch (const Error& error) {
  detail::fail(path, ": ", error.what());
}

// NOLINTNEXTLINE(misc-definitions-in-headers): see linkage.hpp
TSCHED_API void write_safetensors(const std::string& path, const Arrays& arrays) try {
  namespace format = detail::safetensors;
  const std::vector<format::Entry> entries = format::lay_out(arrays);
  const std::string header = format::print_header(entries);
  const std::uint64_t size = header.size();
  format::check_header_size(size);

  detail::AtomicFile file(path);
  file.write(std::as_bytes(std::span(&size, 1)));
  file.write(std::as_bytes(std::span(header)));
  for (const format::Entry& entry : entries) file.write(arrays.at(entry.name).bytes());
  file.commit();
} catch (const Error& error) {
  detail::fail(path, ": ", error.what());
}

}  // namespace tsched
