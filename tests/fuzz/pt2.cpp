#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "fuzz.hpp"
#include "tsched/model.hpp"
#include "tsched/pytorch/model.hpp"
#include "tsched/pytorch/zip.hpp"

#ifndef TSCHED_PRECOMPILED
#include "tsched/aten/definitions.ipp"
#include "tsched/pytorch/definitions.ipp"
#endif

namespace {

namespace pt2 = tsched::detail::pt2;

/// The lines are the graph and the two lists of tensors, which spares the fuzzer zip's checksums.
pt2::Files files_of(std::string_view lines) {
  std::map<std::string, std::string_view> texts;
  for (const char* name : {"a/models/model.json", "a/data/weights/model_weights_config.json",
                           "a/data/constants/model_constants_config.json"}) {
    texts[name] = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(texts[name].size() + 1, lines.size()));
  }
  pt2::Files files;
  for (const auto& [name, text] : texts) files.sizes[name] = std::ssize(text);
  for (const char digit : std::string_view("0123456789")) {
    for (const std::string stem : {"a/data/weights/weight_", "a/data/constants/tensor_"})
      files.sizes[stem + digit] = 512;
  }
  files.read = [texts](const std::string& name, std::span<std::byte> bytes) {
    if (texts.contains(name)) std::ranges::copy(std::as_bytes(std::span(texts.at(name))), bytes.begin());
  };
  return files;
}

}  // namespace

/// Loads an archive, and calls its model in a graph.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static std::array options{tsched::pytorch::Options{}, tsched::pytorch::Options{.bf16 = true}};
  const std::string_view text = fuzz::text_of(data, size);
  const bool is_zip = text.starts_with("PK");
  const auto open = [&](const std::string& path) { return is_zip ? pt2::Zip::open(path) : files_of(text); };
  fuzz::unless_refused<tsched::Error>([&] {
    const tsched::pytorch::Model model =
        pt2::load_archive(fuzz::file_of(is_zip ? text : "PK"), open, options[size % 2]);
    tsched::Graph g;
    std::vector<tsched::pytorch::Argument> arguments;
    for (const tsched::pytorch::Input& each : model.inputs()) arguments.emplace_back(g.input(each.name, each.type));
    return model.call(arguments).size();
  });
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

/// A changed byte seldom leaves JSON valid, so most changes replace a whole number or string by another.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  constexpr std::array numbers{"-1", "0", "1", "2", "3", "5", "12", "-7", "2147483648", "9223372036854775807", "1e99"};
  std::minstd_rand random(seed);
  std::string text(fuzz::text_of(data, size));
  const auto any_value = [&] {
    const std::size_t begin = std::min(text.find("\": ", random() % size) + 3, size);
    return std::pair(begin, std::min(text.find_first_of(",}{[", begin), size) - begin);
  };
  if (!text.starts_with('{') || random() % 8 == 0) return LLVMFuzzerMutate(data, size, most);
  for (int tries = 0; tries < 100; ++tries) {
    const auto [begin, length] = any_value();
    const auto [other, other_length] = any_value();
    if (length == 0 || other_length == 0 || (text[begin] == '"') != (text[other] == '"')) continue;
    text.replace(begin, length,
                 text[begin] == '"' ? text.substr(other, other_length) : numbers[random() % numbers.size()]);
    break;
  }
  return text.copy(reinterpret_cast<char*>(data), most);
}
