#pragma once

#include <zip.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "tsched/core/error.hpp"
#include "tsched/pytorch/files.hpp"

namespace tsched::detail::pt2 {

class Zip {
 public:
  explicit Zip(const std::string& path) {
    int code = 0;
    archive_.reset(zip_open(path.c_str(), ZIP_RDONLY, &code));
    if (archive_) return;
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string cause = zip_error_strerror(&error);
    zip_error_fini(&error);
    fail("the archive is cut short or damaged (", cause, "). Copy or save it again");
  }

  [[nodiscard]] static Files open(const std::string& path) {
    const auto zip = std::make_shared<Zip>(path);
    Files files{{}, [zip](const std::string& name, std::span<std::byte> bytes) { zip->read(name, bytes); }};
    const std::int64_t count = zip_get_num_entries(zip->archive_.get(), 0);
    if (count > most_files) fail("the archive has ", count, " files, and the limit is ", most_files);
    for (std::int64_t i = 0; i < count; ++i) {
      zip_stat_t status;
      if (zip_stat_index(zip->archive_.get(), i, 0, &status) != 0 || !std::in_range<std::int64_t>(status.size))
        fail("the archive's directory is damaged. Copy or save it again");
      files.sizes[status.name] = static_cast<std::int64_t>(status.size);
    }
    return files;
  }

 private:
  struct Close {
    void operator()(zip_t* archive) const { zip_discard(archive); }
    void operator()(zip_file_t* file) const { zip_fclose(file); }
  };

  void read(const std::string& name, std::span<std::byte> bytes) {
    const std::scoped_lock lock(mutex_);
    zip_stat_t status;
    const std::unique_ptr<zip_file_t, Close> file(zip_fopen(archive_.get(), name.c_str(), 0));
    if (!file || zip_stat(archive_.get(), name.c_str(), 0, &status) != 0) refuse(zip_strerror(archive_.get()));
    while (!bytes.empty()) {
      const std::int64_t count = zip_fread(file.get(), bytes.data(), bytes.size());
      if (count <= 0) refuse(count < 0 ? zip_file_strerror(file.get()) : "it ends too early");
      bytes = bytes.subspan(count);
    }
    // A read past the end checks the CRC. PyTorch can be told to leave that zero.
    std::byte extra{};
    if (status.crc != 0 && zip_fread(file.get(), &extra, 1) != 0) refuse("its checksum is wrong");
  }

  [[noreturn]] static void refuse(const char* cause) {
    fail("the archive is damaged, or has changed since it was opened (", cause, "). Copy or save it again");
  }

  std::unique_ptr<zip_t, Close> archive_;
  std::mutex mutex_;
};

}  // namespace tsched::detail::pt2
