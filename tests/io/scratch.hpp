#pragma once

#include <doctest/doctest.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

namespace io_test {

/// A fresh folder that is removed with all it holds.
class Scratch {
 public:
  Scratch() { REQUIRE(::mkdtemp(folder_.data()) != nullptr); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::string path(const std::string& name) const { return folder_ + "/" + name; }
  [[nodiscard]] auto files() const { return std::distance(std::filesystem::directory_iterator(folder_), {}); }

  /// Returns the file's path.
  std::string write(const std::string& name, const std::string& contents) {
    std::ofstream(path(name), std::ios::binary) << contents;
    return path(name);
  }

 private:
  std::string folder_ = std::filesystem::temp_directory_path() / "tsched-test-XXXXXX";
};

/// Makes writes past `bytes` fail, as a full disk does.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    ::setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit before_{};
  void (*handler_)(int) = std::signal(SIGXFSZ, SIG_IGN);
};

inline std::string contents_of(const std::string& path) {
  std::string contents(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents));
  return contents;
}

/// Checks that `action` throws an `Exception` that starts with the file's path and says `why`.
template <class Exception, class Action>
void check_refused(const Action& action, const std::string& path, const std::string& why) {
  std::string message = "nothing was thrown";
  try {
    static_cast<void>(action());
  } catch (const Exception& error) {
    message = error.what();
  }
  CAPTURE(message);
  CAPTURE(why);
  CHECK(message.starts_with(path + ": "));
  CHECK(message.find(why) != std::string::npos);
}

}  // namespace io_test
