#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "tsched/core/error.hpp"

namespace tsched::detail {

/// Reports the system call that has just failed.
[[noreturn]] inline void fail_with_errno(std::string_view action) {
  const int cause = errno;
  fail("cannot ", action, ": ", std::generic_category().message(cause));
}

/// Owns a file descriptor, or the -1 of a failed `open`.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

/// A regular file, read from front to back. Errors leave it to the caller to name the file.
class InputFile {
 public:
  /// Opens without blocking, so that a named pipe is refused instead of awaited.
  explicit InputFile(const std::string& path) : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status = {};
    if (!file_.is_open() || ::fstat(file_.number(), &status) != 0) fail_with_errno("open the file");
    if (!S_ISREG(status.st_mode)) fail("not a regular file");
    remaining_ = status.st_size;
  }

  [[nodiscard]] std::int64_t remaining() const { return remaining_; }

  /// Fills all of `bytes`.
  void read(std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      const auto count = ::read(file_.number(), bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_with_errno("read the file");
      if (count == 0) fail("the file ends too early");
      bytes = bytes.subspan(count);
      remaining_ -= count;
    }
  }

 private:
  Descriptor file_;
  std::int64_t remaining_ = 0;
};

/// Whether a file must survive a loss of power, which costs a wait for the disk.
enum class Durable : std::uint8_t { no, yes };

/// A failure shows when a file is created there.
inline void make_folders(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    ::mkdir(path.substr(0, end).c_str(), 0700);
  }
}

/// New contents for a path. Until `commit` they go to a draft beside it, so a reader, or a crash, finds either the
/// whole old file or the whole new one. Errors leave it to the caller to name the file.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path) : path_(std::move(path)) {
    struct stat old = {};
    const bool replacing = ::stat(path_.c_str(), &old) == 0;
    if (replacing && !S_ISREG(old.st_mode)) fail("not a regular file");
    const mode_t permissions = replacing ? old.st_mode & 0777U : 0666U;  // a private file stays private

    static std::atomic<int> drafts = 0;
    while (!file_.is_open()) {
      draft_ = cat(folder(), ".tsched-", ::getpid(), "-", drafts++, ".tmp");
      file_ = Descriptor(::open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
      if (!file_.is_open() && errno != EEXIST) fail_with_errno("create the file");
    }
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    if (!draft_.empty()) ::unlink(draft_.c_str());
  }

  void write(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const auto count = ::write(file_.number(), bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_with_errno("write the file");
      bytes = bytes.subspan(count);
    }
  }

  void commit(Durable durable = Durable::yes) {
    if (durable == Durable::yes && ::fsync(file_.number()) != 0) fail_with_errno("write the file");
    if (std::rename(draft_.c_str(), path_.c_str()) != 0) fail_with_errno("replace the file");
    draft_.clear();
    if (durable == Durable::no) return;
    // Makes the rename durable. Not every file system can, and the file is whole either way.
    const Descriptor parent(::open((folder() + ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (parent.is_open()) ::fsync(parent.number());
  }

 private:
  /// Empty, or ends in a slash.
  [[nodiscard]] std::string folder() const { return path_.substr(0, path_.rfind('/') + 1); }

  std::string path_;
  std::string draft_;
  Descriptor file_;
};

}  // namespace tsched::detail
