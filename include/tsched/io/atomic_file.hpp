#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "tsched/core/hash.hpp"
#include "tsched/io/file.hpp"

namespace tsched::detail {

/// Whether a file must survive a loss of power, which costs a wait for the disk.
enum class Durable : std::uint8_t { no, yes };

/// Where the file system can, a draft has no name until it is whole, so that a killed writer leaves nothing behind.
enum class Draft : std::uint8_t { nameless, named };

/// The file that opening the path for writing would change: the end of its symbolic links, whether that exists or not.
/// A rename asks only the folder's permission, so the file's own is checked here.
[[nodiscard]] inline std::string writable_target(const std::string& path) {
  struct stat old = {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_with_errno("write the file");                         // such as a loop of links
  if (exists && (old.st_mode & 0222U) == 0) fail("cannot write the file: it is read-only");  // for root too
  if (exists && ::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_with_errno("write the file");

  std::filesystem::path target = path;
  std::error_code not_a_link;
  for (int links = 0; links < 40; ++links) {  // Linux follows no more
    const std::filesystem::path next = std::filesystem::read_symlink(target, not_a_link);
    if (not_a_link) break;
    target = target.parent_path() / next;
  }
  if (exists && ::access(target.c_str(), F_OK) != 0) fail("cannot replace a file that has no name");
  return target;
}

/// New contents for a path. Until `commit` they go to a draft beside it, so a reader, or a crash, finds either the
/// whole old file or the whole new one. Errors leave it to the caller to name the file.
class AtomicFile {
 public:
  AtomicFile(std::string path, Durable durable, Draft draft = Draft::nameless)
      : path_(std::move(path)), durable_(durable) {
    struct stat old = {};
    const bool replacing = ::stat(path_.c_str(), &old) == 0;
    if (replacing && !S_ISREG(old.st_mode)) fail("not a regular file");
    const mode_t permissions = replacing ? old.st_mode & 0777U : 0666U;  // a private file stays private
    if (durable == Durable::yes) remove_abandoned_drafts();

    if (draft == Draft::nameless)
      file_ = Descriptor(::open((folder() + ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, permissions));
    if (!file_.is_open() || ::access(link_to_file().c_str(), F_OK) != 0) {
      name_draft([&](const char* name) {
        file_ = Descriptor(::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
        return file_.is_open();
      });
    }
    if (replacing) inherit(old);
    ::flock(file_.number(), LOCK_EX);  // tells other writers that this one lives
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    if (!draft_.empty()) ::unlink(draft_.c_str());
  }

  void seek(std::int64_t offset) {
    if (::lseek(file_.number(), offset, SEEK_SET) < 0) fail_with_errno("write the file");
  }

  void write(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const auto count = ::write(file_.number(), bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_with_errno("write the file");
      bytes = bytes.subspan(count);
    }
  }

  void commit() {
    if (durable_ == Durable::yes && ::fsync(file_.number()) != 0) fail_with_errno("write the file");
    if (draft_.empty()) {
      const std::string link = link_to_file();
      name_draft(
          [&](const char* name) { return ::linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0; });
    }
    if (std::rename(draft_.c_str(), path_.c_str()) != 0) fail_with_errno("replace the file");
    draft_.clear();
    if (durable_ == Durable::no) return;
    // Makes the rename durable. Not every file system can, and the file is whole either way.
    const Descriptor parent(::open((folder() + ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (parent.is_open()) ::fsync(parent.number());
  }

 private:
  /// Empty, or ends in a slash.
  [[nodiscard]] std::string folder() const { return path_.substr(0, path_.rfind('/') + 1); }
  [[nodiscard]] std::string draft_prefix() const {
    return cat(".tsched-", hash_text(path_.substr(folder().size())), "-");
  }
  [[nodiscard]] std::string link_to_file() const { return cat("/proc/self/fd/", file_.number()); }

  /// The old file's owner, group and mode, whatever the umask, as far as this user and file system allow.
  void inherit(const struct stat& old) const {
    const bool has_group = ::fchown(file_.number(), old.st_uid, old.st_gid) == 0 ||
                           ::fchown(file_.number(), static_cast<uid_t>(-1), old.st_gid) == 0;
    // Another group gets no more than everyone had.
    ::fchmod(file_.number(), old.st_mode & (has_group ? 0777U : 0707U | (old.st_mode & 07U) << 3U));
  }

  template <std::predicate<const char*> Create>
  void name_draft(const Create& create) {
    for (auto serial = std::chrono::system_clock::now().time_since_epoch().count(); draft_.empty(); ++serial) {
      std::string name = cat(folder(), draft_prefix(), serial, ".tmp");
      if (create(name.c_str())) {
        draft_ = std::move(name);
      } else if (errno != EEXIST) {
        fail_with_errno("create the file");
      }
    }
  }

  /// Those of this path whose writers were killed. An empty one may be too new to be locked.
  void remove_abandoned_drafts() const {
    const std::string prefix = draft_prefix();
    DIR* listing = ::opendir((folder() + ".").c_str());
    if (listing == nullptr) return;
    while (const dirent* item = ::readdir(listing)) {
      if (!std::string_view(item->d_name).starts_with(prefix)) continue;
      const Descriptor draft(::openat(::dirfd(listing), item->d_name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
      if (draft.is_open() && ::lseek(draft.number(), 0, SEEK_END) > 0 &&
          ::flock(draft.number(), LOCK_SH | LOCK_NB) == 0)
        ::unlinkat(::dirfd(listing), item->d_name, 0);
    }
    ::closedir(listing);
  }

  std::string path_;
  Durable durable_;
  std::string draft_;
  Descriptor file_;
};

}  // namespace tsched::detail
