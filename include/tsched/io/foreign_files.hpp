#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "tsched/io/legible.hpp"

namespace tsched::detail {

/// Without a byte order mark and white space at its start.
[[nodiscard]] inline std::string_view trim_front(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

/// What a file is that was taken for safetensors, and what to do about it, from its first bytes. Empty if unknown.
[[nodiscard]] inline std::string explain_foreign_file(std::string_view start) {
  struct Format {
    std::string_view signature;
    const char* name;
    const char* advice;
  };
  constexpr const char* from_torch =
      "Get the model's safetensors files, or convert it in Python: "
      R"(safetensors.torch.save_file(torch.load(path, weights_only=True), "model.safetensors"))";
  constexpr const char* get_other = "Get the model's safetensors files, or convert it to safetensors";
  constexpr std::array<Format, 10> formats{{
      {"PK\x03\x04", "a zip archive, such as PyTorch's torch.save writes with a pickle inside", from_torch},
      {"\x80", "a Python pickle, such as PyTorch's torch.save used to write", from_torch},
      {"version https://git-lfs", "a Git LFS pointer", "Fetch the file itself with `git lfs pull` or `hf download`"},
      {"<", "an HTML or XML page", "Download the file again from its raw address, logged in if the model is gated"},
      {"GGUF", "a GGUF model", get_other},
      {"\x89HDF", "an HDF5 file, such as Keras writes", get_other},
      {"\x93NUMPY", "a NumPy array", "Convert it with safetensors.numpy.save_file"},
      {"\x1f\x8b", "compressed with gzip", "Unpack it first"},
      {"\xff\xfe", "UTF-16 text", "Save an index as UTF-8"},
      {"\xfe\xff", "UTF-16 text", "Save an index as UTF-8"},
  }};
  if (start.empty()) return "the file is empty. Download or save it again";
  start = trim_front(start);
  for (const Format& format : formats) {
    if (start.starts_with(format.signature)) return cat("this is ", format.name, ", not safetensors. ", format.advice);
  }
  const std::string_view line = start.substr(0, start.find_first_of("\r\n"));
  if (line.empty() || !std::ranges::all_of(line, [](char letter) { return letter >= ' ' && letter <= '~'; })) return {};
  return cat("this is text, not safetensors: \"", legible(line, 120), "\". If a download failed, try it again");
}

}  // namespace tsched::detail
