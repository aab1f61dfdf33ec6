#pragma once

#include <sys/stat.h>

#include <cstdlib>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tsched/core/hash.hpp"
#include "tsched/io/atomic_file.hpp"
#include "tsched/io/file.hpp"

namespace tsched::detail {

/// Text by key, in a folder that any number of processes may share. Nothing that goes wrong here is an error: a damaged
/// entry is a miss, and an entry that cannot be written is not kept.
class DiskCache {
 public:
  /// $TSCHED_CACHE_DIR, or else tsched/ in the user's cache folder. Empty for none.
  [[nodiscard]] static std::string default_folder() {
    if (const char* folder = std::getenv("TSCHED_CACHE_DIR")) return folder;
    if (const char* folder = std::getenv("XDG_CACHE_HOME"); folder != nullptr && *folder != '\0')
      return cat(folder, "/tsched");
    const char* home = std::getenv("HOME");
    return home != nullptr ? cat(home, "/.cache/tsched") : "";
  }

  /// Entries written under another `scope`, such as other library versions, are never found.
  DiskCache(std::string folder, std::string_view scope) : folder_(std::move(folder)), scope_(hash_text(scope)) {}

  [[nodiscard]] std::optional<std::string> find(std::string_view key) const {
    if (folder_.empty()) return std::nullopt;
    try {
      InputFile file(path_of(key));
      if (file.remaining() > most_bytes) return std::nullopt;
      std::string text(file.remaining(), '\0');
      file.read(std::as_writable_bytes(std::span(text)));
      std::string value = text.substr(text.find('\n') + 1);
      if (text == seal(key, value) + value) return value;
    } catch (const Error&) {
      return std::nullopt;
    }
    return std::nullopt;
  }

  /// Returns whether it was kept.
  bool store(std::string_view key, std::string_view value) const {
    if (folder_.empty()) return false;
    make_folders(folder_);
    try {
      AtomicFile file(path_of(key), Durable::no);
      const std::string text = seal(key, value).append(value);
      file.write(std::as_bytes(std::span(text)));
      file.commit();
      return true;
    } catch (const Error&) {
      return false;
    }
  }

 private:
  static constexpr std::int64_t most_bytes = std::int64_t{256} << 20;

  [[nodiscard]] std::string path_of(std::string_view key) const { return cat(folder_, "/", hash_text(key, scope_)); }

  /// A second hash of the key, and one of the value.
  [[nodiscard]] std::string seal(std::string_view key, std::string_view value) const {
    return cat("tsched cache 1 ", hash_text(key, ~scope_), " ", hash_text(value), "\n");
  }

  std::string folder_;
  std::uint64_t scope_;
};

}  // namespace tsched::detail
