#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/core/bytes.hpp"
#include "tsched/io/atomic_file.hpp"
#include "tsched/io/checksum.hpp"
#include "tsched/io/file.hpp"

namespace tsched::detail {

/// Text by key, in a folder that any number of processes may share. Nothing that goes wrong here is an error: a damaged
/// entry is a miss, and an entry that cannot be written is not kept. Past its capacity, the least recently used entries
/// of any scope go.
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
  DiskCache(std::string folder, std::string_view scope, std::int64_t capacity = 1_GiB)
      : folder_(std::move(folder)), scope_(checksum(scope)), most_blocks_(capacity / block_bytes) {}

  [[nodiscard]] std::optional<std::string> find(std::string_view key) const {
    if (folder_.empty()) return std::nullopt;
    try {
      const std::string path = path_of(key);
      InputFile file(path);
      if (file.remaining() > most_bytes) return std::nullopt;
      std::string text(file.remaining(), '\0');
      file.read(std::as_writable_bytes(std::span(text)));
      const std::string first_line = text.substr(0, text.find('\n') + 1);
      text.erase(0, first_line.size());
      if (first_line != seal(key, text)) return std::nullopt;
      mark_used(path);
      return text;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// Returns whether it was kept.
  bool store(std::string_view key, std::string_view value) const {
    const std::string text = seal(key, value).append(value);
    const std::int64_t blocks = ceil_div(std::ssize(text), block_bytes);
    if (folder_.empty() || std::ssize(text) > most_bytes || blocks > blocks_to_keep()) return false;
    make_folders(folder_);
    // A byte is appended to this file for each block written, so its length tells every process when to look at the
    // folder, and none waits for a lock. It may count too many, which only brings that look forward.
    const Descriptor tally(::open(cat(folder_, "/.tsched-tally-", ::geteuid()).c_str(),
                                  O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
    const std::int64_t before = ::lseek(tally.number(), 0, SEEK_END);
    if (before < 0) return false;
    try {
      AtomicFile file(path_of(key), Durable::no);
      file.write(std::as_bytes(std::span(text)));
      file.commit();
    } catch (const Error&) {
      return false;
    }
    mark_used(path_of(key));
    const bool is_due = before == 0 || !count(tally, blocks) || ::lseek(tally.number(), 0, SEEK_END) > most_blocks_;
    // It is emptied first, so that what others write meanwhile is counted twice, and never missed.
    if (is_due && ::ftruncate(tally.number(), 0) == 0) count(tally, evict());
    return true;
  }

 private:
  static constexpr std::int64_t most_bytes = 256_MiB;
  static constexpr std::int64_t block_bytes = 4_KiB;
  static constexpr std::string_view magic = "tsched cache 1 ";

  struct Entry {
    std::pair<std::time_t, long> used;
    std::int64_t blocks;
    std::string path;
  };

  /// Room is made for many writes at once.
  [[nodiscard]] std::int64_t blocks_to_keep() const { return most_blocks_ * 3 / 4; }

  static bool count(const Descriptor& tally, std::int64_t blocks) {
    return ::write(tally.number(), std::string(blocks, '.').data(), blocks) == blocks;
  }

  /// The file system's own clock is too coarse to order entries, but only a file's owner may give another time.
  static void mark_used(const std::string& path) {
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME, &now);
    const std::array times{now, now};
    if (::utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) != 0)
      ::utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  }

  /// The folder may be anyone's, so an entry is only a regular file with a name and a beginning like ours.
  [[nodiscard]] std::vector<Entry> entries() const {
    std::vector<Entry> found;
    const auto close = [](DIR* opened) { ::closedir(opened); };
    const std::unique_ptr<DIR, decltype(close)> listing(::opendir(folder_.c_str()), close);
    while (const dirent* item = listing ? ::readdir(listing.get()) : nullptr) {
      const std::string_view name = item->d_name;
      std::string path = cat(folder_, "/", name);
      struct stat status = {};
      if (name.find_first_not_of("0123456789") != std::string_view::npos || ::lstat(path.c_str(), &status) != 0 ||
          !S_ISREG(status.st_mode))
        continue;
      const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
      std::string start(magic.size(), '\0');
      if (::read(file.number(), start.data(), start.size()) < 0 || start != magic) continue;
      found.push_back(
          {{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, ceil_div(status.st_size, block_bytes), std::move(path)});
    }
    return found;
  }

  /// Returns the blocks that stay.
  [[nodiscard]] std::int64_t evict() const {
    std::vector<Entry> all = entries();
    std::ranges::sort(all, std::ranges::greater{}, &Entry::used);
    std::int64_t kept = 0;
    for (std::int64_t newer = 0; const Entry& entry : all) {
      newer += entry.blocks;
      if (newer <= blocks_to_keep()) {
        kept = newer;
      } else {
        ::unlink(entry.path.c_str());
      }
    }
    return kept;
  }

  [[nodiscard]] std::string path_of(std::string_view key) const { return cat(folder_, "/", checksum(key, scope_)); }

  /// A second hash of the key, and one of the value.
  [[nodiscard]] std::string seal(std::string_view key, std::string_view value) const {
    return cat(magic, checksum(key, ~scope_), " ", checksum(value), "\n");
  }

  std::string folder_;
  std::uint64_t scope_;
  std::int64_t most_blocks_;
};

}  // namespace tsched::detail
