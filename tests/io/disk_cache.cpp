#include "tsched/io/disk_cache.hpp"

#include <doctest/doctest.h>

#include <atomic>
#include <thread>

#include "scratch.hpp"

namespace io_test::disk_cache {

using tsched::detail::DiskCache;

TEST_SUITE("io") {
  TEST_CASE("a cache entry is found under its key and scope, and no other") {
    const Scratch scratch;
    const std::string folder = scratch.path("not/made/yet");
    const std::string value("two\nlines\0and more", 18);
    const DiskCache cache(folder, "version 1");
    CHECK_FALSE(cache.find("key"));
    CHECK(cache.store("key", "old"));
    CHECK(cache.store("key", value));
    CHECK(cache.store("../empty", ""));
    CHECK(DiskCache(folder, "version 1").find("key") == value);
    CHECK(cache.find("../empty") == "");
    CHECK_FALSE(cache.find("other key"));
    CHECK_FALSE(DiskCache(folder, "version 2").find("key"));
  }

  TEST_CASE("a damaged cache entry is a miss, and can be written again") {
    Scratch scratch;
    const DiskCache cache(scratch.folder(), "");
    REQUIRE(cache.store("key", "value"));
    const std::string name = std::filesystem::directory_iterator(scratch.folder())->path().filename();
    const std::string whole = contents_of(scratch.path(name));
    for (std::size_t at = 0; at < whole.size(); ++at) {
      std::string changed = whole;
      changed[at] ^= 1;
      for (const std::string& damaged : {changed, whole.substr(0, at), whole + changed[at]}) {
        scratch.write(name, damaged);
        CHECK_FALSE(cache.find("key"));
      }
    }
    CHECK(cache.store("key", "value"));
    CHECK(cache.find("key") == "value");
  }

  TEST_CASE("a cache with no folder to write in keeps nothing") {
    Scratch scratch;
    // Nobody, not even root, can make a folder inside a file.
    for (const std::string& folder : {scratch.write("file", "") + "/cache", std::string()}) {
      const DiskCache cache(folder, "");
      CHECK_FALSE(cache.store("key", "value"));
      CHECK_FALSE(cache.find("key"));
    }
    CHECK(scratch.files() == 1);
  }

  TEST_CASE("concurrent writers of a cache entry leave one whole value at all times") {
    const Scratch scratch;
    const DiskCache cache(scratch.folder(), "");
    std::atomic<int> faults{0};
    {
      std::vector<std::jthread> writers;
      for (const char letter : {'a', 'b', 'c', 'd'}) {
        writers.emplace_back([&, letter] {
          for (int i = 0; i < 25; ++i) {
            const bool stored = cache.store("key", std::string(10000, letter));
            const std::string found = cache.find("key").value_or("?");
            if (!stored || found != std::string(10000, found[0])) ++faults;
          }
        });
      }
    }
    CHECK(faults.load() == 0);
    CHECK(scratch.files() == 1);
  }
}

}  // namespace io_test::disk_cache
