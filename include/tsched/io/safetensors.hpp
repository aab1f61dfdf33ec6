#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <map>
#include <new>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tsched/core/array.hpp"
#include "tsched/io/arrays.hpp"
#include "tsched/io/atomic_file.hpp"
#include "tsched/io/file.hpp"
#include "tsched/io/safetensors_header.hpp"

namespace tsched {

namespace detail::safetensors {

static_assert(std::endian::native == std::endian::little, "tsched reads safetensors on little-endian machines only");

inline void check_header_size(std::uint64_t bytes) {
  if (bytes > max_header_bytes) fail("a header of ", bytes, " bytes is over the limit of ", max_header_bytes);
}

[[nodiscard]] inline std::vector<Entry> read_header(InputFile& file, Contents contents) {
  std::uint64_t size = 0;
  file.read(std::as_writable_bytes(std::span(&size, 1)));
  if (std::cmp_greater(size, file.remaining())) fail("a header of ", size, " bytes would end beyond the file");
  check_header_size(size);
  std::string text(size, ' ');
  file.read(std::as_writable_bytes(std::span(text)));
  return parse_header(text, file.remaining(), contents);
}

/// Linux grants more memory than it has, and kills the process that uses it.
inline void check_fits_in_memory(const std::vector<Entry>& entries) {
  const std::int64_t memory = std::int64_t{::sysconf(_SC_PHYS_PAGES)} * ::sysconf(_SC_PAGESIZE);
  std::int64_t bytes = 0;
  for (const Entry& entry : entries) bytes += product(entry.shape) * bytes_of(entry.encoding.dtype);
  if (memory > 0 && bytes > memory) fail("its tensors take ", bytes, " bytes, but the machine has ", memory);
}

inline void read_f64_as_f32(InputFile& file, std::span<std::byte> to) {
  std::vector<double> wide;
  while (!to.empty()) {
    wide.resize(std::min<std::size_t>(to.size() / sizeof(float), 1U << 16U));
    file.read(std::as_writable_bytes(std::span(wide)));
    for (const double value : wide) {
      const auto narrow = static_cast<float>(value);
      std::memcpy(to.data(), &narrow, sizeof(float));
      to = to.subspan(sizeof(float));
    }
  }
}

[[nodiscard]] inline Array read_tensor(InputFile& file, const Entry& entry) {
  Array array(entry.encoding.dtype, entry.shape);
  if (entry.encoding.name == "F64") {
    read_f64_as_f32(file, array.bytes());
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

[[nodiscard]] inline Arrays read(const std::string& path, Contents contents) try {
  InputFile file(path);
  const std::vector<Entry> entries = read_header(file, contents);
  check_fits_in_memory(entries);
  Arrays arrays;
  for (const Entry& entry : entries) {
    if (!arrays.emplace(entry.name, read_tensor(file, entry)).second) fail_in_tensor(entry.name, "is listed twice");
  }
  return arrays;
} catch (const Error& error) {
  fail(path, ": ", error.what());
} catch (const std::bad_alloc&) {
  fail(path, ": there is not enough memory for its tensors");
}

inline void write(const std::string& path, const Arrays& arrays, Contents contents) try {
  const std::vector<Entry> entries = lay_out(arrays);
  const std::string header = print_header(entries, contents);
  const std::uint64_t size = header.size();
  // No file is replaced by one that is over the reader's limits.
  check_header_size(size);
  static_cast<void>(parse_header(header, entries.empty() ? 0 : entries.back().end, contents));

  AtomicFile file(path, Durable::yes);
  file.write(std::as_bytes(std::span(&size, 1)));
  file.write(std::as_bytes(std::span(header)));
  for (const Entry& entry : entries) file.write(arrays.at(entry.name).bytes());
  file.commit();
} catch (const Error& error) {
  fail(path, ": ", error.what());
}

}  // namespace detail::safetensors

// NOLINTBEGIN(misc-definitions-in-headers): see linkage.hpp

TSCHED_API Arrays read_safetensors(const std::string& path) {
  return detail::safetensors::read(path, detail::safetensors::Contents::tensors);
}

TSCHED_API void write_safetensors(const std::string& path, const Arrays& arrays) {
  detail::safetensors::write(path, arrays, detail::safetensors::Contents::tensors);
}

TSCHED_API Arrays detail::read_checkpoint(const std::string& path) {
  return safetensors::read(path, safetensors::Contents::checkpoint);
}

TSCHED_API void detail::write_checkpoint(const std::string& path, const Arrays& arrays) {
  safetensors::write(path, arrays, safetensors::Contents::checkpoint);
}

// NOLINTEND(misc-definitions-in-headers)

}  // namespace tsched
