#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "tsched/io/safetensors_reader.hpp"

/// A model as Hugging Face stores it: one file, or shards and their index, in a folder.
namespace tsched::detail::safetensors {

using Path = std::filesystem::path;

/// Only the name is judged: in the hub's cache, each shard is a symbolic link to a file elsewhere.
[[nodiscard]] inline bool stays_in_folder(const std::string& name) {
  const Path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

/// The shard of each tensor.
[[nodiscard]] inline std::map<std::string, std::string> parse_index(std::string_view text) {
  const Json index = parse_json(text, header_limits);
  if (std::ranges::find(index.children, "weight_map", &Json::key) == index.children.end()) {
    fail(R"(this is JSON, but neither safetensors nor an index of shards, which has a "weight_map": )",
         legible(trim_front(text), 120));
  }
  std::map<std::string, std::string> shards;
  for (const Json& item : field(index, "weight_map", Json::Kind::object).children) {
    if (item.kind != Json::Kind::string) fail_in_tensor(item.key, "its shard must be a file's name");
    if (!stays_in_folder(item.text))
      fail_in_tensor(item.key, cat("its shard ", quote_json(item.text), " is outside the index's folder"));
    if (!shards.emplace(item.key, item.text).second) fail_in_tensor(item.key, "is listed twice");
  }
  if (shards.empty()) fail("the index lists no tensor");
  return shards;
}

[[nodiscard]] inline LazyArrays open_shards(InputFile& index, const Path& folder, Contents contents) {
  if (index.size() > max_header_bytes)
    fail("an index of ", index.size(), " bytes is over the limit of ", max_header_bytes);
  std::map<std::string, LazyArrays> opened;
  LazyArrays tensors;
  for (const auto& [name, shard] : parse_index(first_bytes(index, index.size()))) {
    try {
      if (!opened.contains(shard)) opened[shard] = open_file(InputFile(folder / shard), contents);
      if (!tensors.insert(opened[shard].extract(name)).inserted)
        fail("it lacks tensor ", quote_json(name), ", which the index places there");
    } catch (const Error& error) {
      fail("shard ", quote_json(shard), ": ", error.what());
    }
  }
  return tensors;
}

/// The file that stands for a folder's model. The usual names come first, in the order that transformers tries them.
[[nodiscard]] inline Path model_in(const Path& folder) {
  std::set<std::string> names;
  for (const auto& item : std::filesystem::directory_iterator(folder)) names.insert(item.path().filename());
  for (const char* usual : {"model.safetensors", "model.safetensors.index.json"}) {
    if (names.contains(usual)) return usual;
  }
  std::vector<std::string> models;
  std::vector<std::string> shards;
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;
    if (name.ends_with(".safetensors")) (name.find("-of-") == std::string::npos ? models : shards).push_back(name);
    if (name.find(".safetensors.index.") != std::string::npos && name.ends_with(".json")) models.push_back(name);
  }
  if (models.size() == 1) return models[0];
  if (!models.empty()) fail("the folder has several models, so name one: ", join(models));
  if (!shards.empty()) fail("the folder has shards, such as ", shards[0], ", but no model.safetensors.index.json");
  if (names.contains("snapshots") && names.contains("refs")) {  // a repository in the hub's cache
    InputFile branch(folder / "refs/main");
    const std::string commit = first_bytes(branch, 40);
    if (stays_in_folder(commit)) return Path("snapshots") / commit / model_in(folder / "snapshots" / commit);
  }
  for (const std::string& name : names) {  // opening one of these says what to do about it
    if (name.starts_with("pytorch_model") || name.ends_with(".pt") || name.ends_with(".pth") || name.ends_with(".gguf"))
      return name;
  }
  fail("the folder has no model.safetensors and no model.safetensors.index.json");
}

/// A file, an index or a folder. Errors leave it to the caller to name it.
[[nodiscard]] inline LazyArrays open_model(const Path& path, Contents contents) try {
  const auto open = [contents](const Path& chosen) {
    InputFile file(chosen);
    const bool is_index = !header_size(file) && trim_front(first_bytes(file, 256)).starts_with('{');
    return is_index ? open_shards(file, chosen.parent_path(), contents) : open_file(std::move(file), contents);
  };
  if (std::error_code unknown; !std::filesystem::is_directory(path, unknown)) return open(path);
  const Path name = model_in(path);
  try {
    return open(path / name);
  } catch (const Error& error) {
    fail(name.string(), ": ", error.what());
  }
} catch (const std::filesystem::filesystem_error& error) {
  fail("cannot read the folder ", error.path1().string(), ": ", error.code().message());
}

}  // namespace tsched::detail::safetensors
