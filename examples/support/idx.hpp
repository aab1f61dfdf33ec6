#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

/// The file format of MNIST and its relatives.
namespace idx {

inline constexpr std::int64_t max_values = std::int64_t{1} << 30;

struct Bytes {
  std::vector<std::int64_t> shape;
  std::vector<std::uint8_t> values;  ///< row-major
};

namespace detail {

/// A file that is unpacked on the way if it is gzip.
class Stream {
 public:
  /// Opens without blocking, so that a named pipe is refused instead of awaited.
  explicit Stream(const std::string& path) : path_(path), file_(nullptr, gzclose) {
    const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) fail_with_errno();
    file_.reset(gzdopen(descriptor, "rb"));
    if (!file_) ::close(descriptor);
    struct stat status = {};
    if (!file_ || ::fstat(descriptor, &status) != 0) fail_with_errno();
    if (!S_ISREG(status.st_mode)) fail("cannot read the file: not a regular file");
  }

  [[noreturn]] void fail(const std::string& why) const { throw std::runtime_error(path_ + ": " + why); }

  void read(std::span<std::uint8_t> bytes) {
    if (read_some(bytes) < bytes.size()) fail("the file ends too early");
  }

  /// Only at the end does zlib compare the checksum.
  void expect_end() {
    std::array<std::uint8_t, 1> extra{};
    if (read_some(extra) != 0) fail("the file holds more values than its header says");
  }

 private:
  [[noreturn]] void fail_with_errno() const {
    const int cause = errno;
    fail("cannot read the file: " + std::generic_category().message(cause));
  }

  std::size_t read_some(std::span<std::uint8_t> bytes) {
    const std::size_t count = gzfread(bytes.data(), 1, bytes.size(), file_.get());
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) fail_with_errno();
    if (status == Z_BUF_ERROR) fail("the file ends too early");
    if (status != Z_OK) fail("the compressed data is damaged");
    return count;
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

}  // namespace detail

/// Reads a plain or gzipped IDX file of up to `max_values` unsigned bytes. Errors name the file.
[[nodiscard]] inline Bytes read(const std::string& path) {
  detail::Stream file(path);
  std::array<std::uint8_t, 4> word{};
  file.read(word);
  const auto [zero, other_zero, type, rank] = word;
  if (zero != 0 || other_zero != 0 || rank == 0) file.fail("not an IDX file");
  if (type != 0x08) file.fail("the IDX values are not unsigned bytes");

  Bytes result;
  std::int64_t count = 1;
  std::int64_t span = 1;  // An empty file's other extents must not overflow either.
  for (int axis = 0; axis < rank; ++axis) {
    file.read(word);
    std::int64_t extent = 0;
    for (const std::uint8_t digit : word) extent = extent * 256 + digit;
    result.shape.push_back(extent);
    count *= extent;
    span *= std::max<std::int64_t>(extent, 1);
    if (span > max_values) file.fail("more than the limit of " + std::to_string(max_values) + " values");
  }

  // Memory follows the data that is there, not what the header claims.
  for (std::int64_t done = 0; done < count; done = std::ssize(result.values)) {
    result.values.resize(std::min(count, 2 * done + 65536));
    file.read(std::span(result.values).subspan(done));
  }
  file.expect_end();
  return result;
}

}  // namespace idx
