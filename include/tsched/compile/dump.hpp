#pragma once

#include <string>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/cuda/codegen/generate.hpp"
#include "tsched/io/atomic_file.hpp"
#include "tsched/io/environment.hpp"

namespace tsched::detail {

/// Writes each generated kernel to the folder TSCHED_DUMP, named by its hash. On the host, it is the one that a GPU
/// would try first.
inline void dump_kernels(const std::vector<Kernel>& kernels, const std::vector<KernelChoice>& choices) {
  const std::string folder = environment("TSCHED_DUMP");
  for (std::size_t i = 0; i < kernels.size() && !folder.empty(); ++i) {
    if (kernels[i].op && choices[i].source.empty()) continue;
    const std::string source = !choices[i].source.empty()
                                   ? choices[i].source
                                   : cuda::generate(kernels[i], {}, algo::Effort::normal, 1)[0].source;
    // An op's name is the user's text, and must stay inside the comment.
    std::string title = kernels[i].describe();
    for (char& letter : title) letter = letter == '\\' || static_cast<unsigned char>(letter) < ' ' ? '?' : letter;
    const std::string path = cat(folder, "/kernel_", hash_text(source), ".cu");
    try {
      make_folders(folder);
      const std::string text = cat("// ", title, "\n", source);
      AtomicFile file(path, Durable::no);
      file.write(std::as_bytes(std::span(text)));
      file.commit();
    } catch (const Error& error) {
      fail("TSCHED_DUMP: ", path, ": ", error.what());
    }
  }
}

}  // namespace tsched::detail
