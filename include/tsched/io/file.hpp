#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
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

/// A regular file. Errors leave it to the caller to name the file.
class InputFile {
 public:
  /// Opens without blocking, so that a named pipe is refused instead of awaited.
  explicit InputFile(const std::string& path) : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status = {};
    if (!file_.is_open() || ::fstat(file_.number(), &status) != 0) fail_with_errno("open the file");
    if (!S_ISREG(status.st_mode)) fail("not a regular file");
    remaining_ = size_ = status.st_size;
  }

  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] std::int64_t remaining() const { return remaining_; }

  void seek(std::int64_t offset) {
    if (::lseek(file_.number(), offset, SEEK_SET) < 0) fail_with_errno("read the file");
    remaining_ = size_ - offset;
  }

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
  std::int64_t size_ = 0;
  std::int64_t remaining_ = 0;
};

/// A failure shows when a file is created there.
inline void make_folders(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    ::mkdir(path.substr(0, end).c_str(), 0700);
  }
}

}  // namespace tsched::detail
