#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/core/array.hpp"
#include "tsched/io/json.hpp"

/// The JSON table of contents at the front of a safetensors file.
namespace tsched::detail::safetensors {

inline constexpr std::int64_t max_header_bytes = 100'000'000;  // the format's own limit
inline constexpr JsonLimits header_limits{.depth = 16, .values = 4'000'000};
inline constexpr std::size_t max_rank = 64;
inline constexpr std::string_view metadata_key = "__metadata__";

/// A checkpoint's metadata names its format, which docs/files.md defines.
inline constexpr std::string_view version_key = "tsched.format_version";
inline constexpr std::string_view checkpoint_version = "2";

enum class Contents : std::uint8_t { tensors, checkpoint };

/// An element type as files spell it, its width there, and the type it has in memory.
struct Encoding {
  std::string_view name;
  int bytes;
  DType dtype;
};

inline constexpr std::array<Encoding, 10> encodings{{
    {"F32", 4, DType::f32},
    {"F64", 8, DType::f64},
    {"BF16", 2, DType::bf16},
    {"F16", 2, DType::fp16},
    {"I64", 8, DType::i64},
    {"I32", 4, DType::i32},
    {"I16", 2, DType::i16},
    {"I8", 1, DType::i8},
    {"U8", 1, DType::u8},
    {"BOOL", 1, DType::boolean},
}};

[[nodiscard]] inline Encoding encoding_of(DType dtype) {
  for (const Encoding& encoding : encodings) {
    if (encoding.dtype == dtype) return encoding;
  }
  fail("the format has no dtype for ", dtype);
}

/// One tensor. Offsets count from the end of the header.
struct Entry {
  std::string name;
  std::string type_name;
  /// Nothing for a type that tsched lacks, which matters only if the tensor is wanted.
  std::optional<DType> dtype;
  Sizes shape;
  std::int64_t begin;
  std::int64_t end;
};

inline void check_header_size(std::int64_t bytes) {
  if (bytes > max_header_bytes) fail("a header of ", bytes, " bytes is over the limit of ", max_header_bytes);
}

template <class Cause>
[[noreturn]] void fail_in_tensor(std::string_view name, const Cause& cause) {
  fail("tensor ", quote_json(name), ": ", cause);
}

[[nodiscard]] inline const Json& field(const Json& object, std::string_view key, Json::Kind kind) {
  const Json* found = nullptr;
  for (const Json& child : object.children) {
    if (child.key != key) continue;
    if (found != nullptr) fail("\"", key, "\" is given twice");
    found = &child;
  }
  if (found == nullptr) fail("\"", key, "\" is missing");
  if (found->kind != kind) fail("\"", key, "\" has the wrong type");
  return *found;
}

[[nodiscard]] inline Sizes counts(const Json& object, std::string_view key) {
  Sizes sizes;
  for (const Json& item : field(object, key, Json::Kind::array).children) {
    if (item.kind != Json::Kind::count) fail("\"", key, "\" must hold integers from 0 to 2^63 - 1");
    sizes.push_back(item.count);
  }
  return sizes;
}

[[nodiscard]] inline Entry parse_entry(const Json& tensor) try {
  const std::string& type_name = field(tensor, "dtype", Json::Kind::string).text;
  Sizes shape = counts(tensor, "shape");
  if (shape.size() > max_rank) fail(shape.size(), " axes are over the limit of ", max_rank);
  const Sizes offsets = counts(tensor, "data_offsets");
  if (offsets.size() > 2) fail("there are ", offsets.size(), " offsets, not 2");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("the offsets [", join(offsets), "] are not a range");

  const auto* encoding = std::ranges::find(encodings, type_name, &Encoding::name);
  if (encoding == encodings.end())
    return {tensor.key, type_name, std::nullopt, std::move(shape), offsets[0], offsets[1]};

  // An empty tensor's other extents must not overflow either: strides are made of them.
  std::int64_t span = encoding->bytes;
  for (const std::int64_t extent : shape) span = checked_multiply(span, std::max<std::int64_t>(extent, 1));
  const std::int64_t needed = product(shape) * encoding->bytes;
  const std::int64_t given = offsets[1] - offsets[0];
  if (needed != given) fail("the shape [", join(shape), "] needs ", needed, " bytes, but its offsets span ", given);
  return {tensor.key, type_name, encoding->dtype, std::move(shape), offsets[0], offsets[1]};
} catch (const Error& error) {
  fail_in_tensor(tensor.key, error.what());
}

/// A file with no version is one of plain weights.
inline void check_version(const Json& metadata) {
  for (const Json& item : metadata.children) {
    if (item.key != version_key || item.text == "1" || item.text == checkpoint_version) continue;
    const bool is_newer =
        !item.text.empty() && item.text[0] != '0' && item.text.find_first_not_of("0123456789") == std::string::npos;
    if (!is_newer) fail("the checkpoint's \"", version_key, "\" is not a version, such as \"1\"");
    fail("the checkpoint has format version ", item.text, ", which is newer than version ", checkpoint_version,
         " that this release of tsched reads");
  }
}

/// The tensors in the order of their data, which they are checked to cover exactly.
[[nodiscard]] inline std::vector<Entry> parse_header(std::string_view text, std::int64_t data_bytes,
                                                     Contents contents) {
  const Json header = parse_json(text, header_limits);
  if (header.kind != Json::Kind::object) fail("the header is not a JSON object");
  // The version comes first, as a newer one may explain whatever else looks wrong.
  for (const Json& item : header.children) {
    if (contents == Contents::checkpoint && item.key == metadata_key) check_version(item);
  }

  std::multimap<std::pair<std::int64_t, std::int64_t>, Entry> by_offsets;
  for (const Json& tensor : header.children) {
    if (tensor.key == metadata_key) continue;
    Entry entry = parse_entry(tensor);
    by_offsets.emplace(std::pair(entry.begin, entry.end), std::move(entry));
  }

  std::vector<Entry> entries;
  std::int64_t covered = 0;
  for (auto& [offsets, entry] : by_offsets) {
    if (entry.begin < covered) fail_in_tensor(entry.name, "overlaps tensor " + quote_json(entries.back().name));
    if (entry.begin > covered) fail_in_tensor(entry.name, cat("follows a gap of ", entry.begin - covered, " bytes"));
    if (entry.end > data_bytes) {
      fail_in_tensor(entry.name, cat("truncated: it ends at byte ", entry.end, " of data that has ", data_bytes));
    }
    covered = entry.end;
    entries.push_back(std::move(entry));
  }
  if (covered < data_bytes) fail("the last ", data_bytes - covered, " bytes belong to no tensor");
  return entries;
}

/// Padded so that the data starts at a multiple of 8 bytes, for readers that map the file.
[[nodiscard]] inline std::string print_header(const std::vector<Entry>& entries, Contents contents) {
  std::string text = "{";
  if (contents == Contents::checkpoint)
    text += cat(quote_json(metadata_key), ":{", quote_json(version_key), ":", quote_json(checkpoint_version), "}");
  for (const Entry& entry : entries) {
    if (text.size() > 1) text += ',';
    text += cat(quote_json(entry.name), R"(:{"dtype":")", entry.type_name, R"(","shape":[)", join(entry.shape, ","),
                R"(],"data_offsets":[)", entry.begin, ",", entry.end, "]}");
  }
  text += '}';
  text.resize(round_up(std::ssize(text), 8), ' ');
  return text;
}

}  // namespace tsched::detail::safetensors
