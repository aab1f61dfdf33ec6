#pragma once

// The small parts of PyTorch's JSON: fields, numbers, element types, structures of inputs and results, and stack
// traces.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/core/dtype.hpp"
#include "tsched/io/json.hpp"
#include "tsched/io/legible.hpp"

namespace tsched::detail::pt2 {

inline constexpr JsonLimits json_limits{.depth = 100, .values = 10'000'000};
inline constexpr std::size_t most_axes = 16;

/// Null if it is absent or null.
[[nodiscard]] inline const Json* find_field(const Json& object, std::string_view key) {
  const auto found = std::ranges::find(object.children, key, &Json::key);
  return found == object.children.end() || found->kind == Json::Kind::null ? nullptr : &*found;
}

[[nodiscard]] inline const Json& field(const Json& object, std::string_view key) {
  const Json* found = find_field(object, key);
  if (found == nullptr) fail("the field \"", key, "\" is missing");
  return *found;
}

/// Nothing if the field is absent.
[[nodiscard]] inline const std::vector<Json>& items_of(const Json& object, std::string_view key) {
  static const std::vector<Json> none;
  const Json* found = find_field(object, key);
  return found != nullptr ? found->children : none;
}

/// A union is an object with one key.
[[nodiscard]] inline const Json& alternative_of(const Json& json) {
  if (json.children.size() != 1) fail("\"", legible(json.key, 80), "\" does not hold exactly one alternative");
  return json.children[0];
}

[[nodiscard]] inline std::int64_t integer_of(const Json& json) {
  if (json.kind != Json::Kind::count && !(json.count < 0 && json.real < 0))
    fail("\"", legible(json.key, 80), "\" is no integer");
  return json.count;
}

[[nodiscard]] inline bool truth_of(const Json& json) {
  if (json.kind != Json::Kind::boolean) fail("\"", legible(json.key, 80), "\" is no boolean");
  return json.count != 0;
}

[[nodiscard]] inline double float_of(const Json& json) {
  using Limits = std::numeric_limits<double>;
  if (json.text == "Infinity") return Limits::infinity();
  if (json.text == "-Infinity") return -Limits::infinity();
  if (json.text == "NaN") return Limits::quiet_NaN();
  return json.kind == Json::Kind::real ? json.real : static_cast<double>(integer_of(json));
}

/// Nothing for a type that tsched lacks.
[[nodiscard]] inline std::optional<DType> dtype_of_code(const Json& json) {
  switch (integer_of(json)) {
    case 1: return DType::u8;
    case 2: return DType::i8;
    case 3: return DType::i16;
    case 4: return DType::i32;
    case 5: return DType::i64;
    case 6: return DType::fp16;
    case 7: return DType::f32;
    case 8: return DType::f64;
    case 12: return DType::boolean;
    case 13: return DType::bf16;
    default: return std::nullopt;
  }
}

inline constexpr std::string_view lacking_type = "complex, fp8, wide unsigned or sparse elements";

/// Of a tensor's description. Only a dense tensor has one.
[[nodiscard]] inline std::optional<DType> dtype_in(const Json& meta) {
  constexpr std::int64_t strided = 7;
  return integer_of(field(meta, "layout")) == strided ? dtype_of_code(field(meta, "dtype")) : std::nullopt;
}

/// Sizes or strides, as they were for the inputs of the export. One that depends on data counts as 2.
[[nodiscard]] inline std::vector<std::int64_t> examples_of(const Json& list) {
  if (list.children.size() > most_axes) fail("a tensor has more than ", most_axes, " axes");
  std::vector<std::int64_t> numbers;
  for (const Json& each : list.children) {
    const Json& size = alternative_of(each);
    const Json* hint = size.key == "as_expr" ? find_field(size, "hint") : &each;
    numbers.push_back(hint != nullptr ? integer_of(alternative_of(*hint)) : 2);
    if (numbers.back() < 0) fail("a tensor has a negative size or stride");
  }
  return numbers;
}

/// The keys of a dictionary, a dataclass or a named tuple in a pytree, and for any other node the positions.
[[nodiscard]] inline std::vector<std::string> keys_of(const Json& tree, const Json& module) {
  const Json* context = find_field(tree, "context");
  Json listed;
  if (context != nullptr) listed = context->text.starts_with('[') ? parse_json(context->text, json_limits) : *context;
  const Json* keys = &listed;
  if (const Json* tuples = find_field(module, "treespec_namedtuple_fields");
      tuples != nullptr && !listed.text.empty()) {
    if (const Json* known = find_field(*tuples, listed.text)) keys = &field(*known, "field_names");
  }
  if (!keys->children.empty() && keys->children[0].kind == Json::Kind::array) keys = keys->children.data();

  std::vector<std::string> names;
  for (std::size_t i = 0; i < items_of(tree, "children_spec").size(); ++i) {
    const Json* key = i < keys->children.size() ? &keys->children[i] : nullptr;
    names.push_back(key == nullptr ? cat(i) : key->kind == Json::Kind::string ? key->text : cat(key->count));
  }
  return names;
}

/// Appends the paths of a pytree's leaves, such as "hidden.0".
inline void list_leaves(const Json& tree, const Json& module, const std::string& path, std::vector<std::string>& all) {
  constexpr std::size_t longest = 1000;
  if (path.size() > longest) fail("an input or a result has a name of more than ", longest, " bytes");
  if (find_field(tree, "type") == nullptr) return all.push_back(path);
  const std::vector<std::string> keys = keys_of(tree, module);
  for (std::size_t i = 0; i < keys.size(); ++i)
    list_leaves(items_of(tree, "children_spec")[i], module, path.empty() ? keys[i] : cat(path, ".", keys[i]), all);
}

/// A folder named "torch" is not enough, since many call their Python environment that.
[[nodiscard]] inline bool is_pytorchs(std::string_view file) {
  const auto has = [&](std::string_view part) { return file.find(part) != std::string_view::npos; };
  return has("-packages/torch/") || has("/torch/nn/") || has("/torch/_");
}

/// The innermost frame of a Python stack trace that is not in PyTorch itself: "file:line", and the line's text.
[[nodiscard]] inline std::pair<std::string, std::string> own_frame(std::string_view trace) {
  constexpr std::string_view opening = "File \"";
  constexpr std::string_view middle = "\", line ";
  const auto next_line = [&] {
    const std::string_view line = trace.substr(0, trace.find('\n'));
    trace.remove_prefix(std::min(line.size() + 1, trace.size()));
    return line.substr(std::min(line.find_first_not_of(' '), line.size()));
  };
  std::pair<std::string, std::string> found;
  for (std::string_view line = next_line(); !line.empty() || !trace.empty();) {
    const std::string_view frame = std::exchange(line, next_line());
    const std::size_t end = frame.find(middle, opening.size());
    if (!frame.starts_with(opening) || end == std::string_view::npos) continue;
    const std::string_view file = frame.substr(opening.size(), end - opening.size());
    if (!found.first.empty() && is_pytorchs(file)) continue;
    const std::string_view number = frame.substr(end + middle.size());
    found = {legible(cat(file, ":", number.substr(0, number.find(','))), 300),
             line.starts_with(opening) ? "" : legible(line, 120)};
  }
  return found;
}

}  // namespace tsched::detail::pt2
