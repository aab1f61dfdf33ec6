#include "tsched/io/disk_cache.hpp"

#include <doctest/doctest.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <set>
#include <thread>

#include "scratch.hpp"

namespace io_test::disk_cache {

using tsched::detail::checksum;
using tsched::detail::DiskCache;

std::vector<std::string> entries_in(const Scratch& scratch) {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(scratch.folder())) {
    if (!file.path().filename().string().starts_with(".tsched-tally")) names.push_back(file.path().filename());
  }
  return names;
}

/// Room for sixteen small entries.
constexpr std::int64_t capacity = 16 * 4096;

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
    const std::string name = entries_in(scratch).at(0);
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

  TEST_CASE("a checksum depends on every byte, and on the length") {
    std::set<std::uint64_t> seen;
    for (std::size_t length = 0; length <= 24; ++length) {
      const std::string zeros(length, '\0');
      CHECK(seen.insert(checksum(zeros)).second);
      for (std::size_t at = 0; at < length; ++at)
        CHECK(seen.insert(checksum(std::string(zeros).replace(at, 1, "x"))).second);
    }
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
    CHECK(entries_in(scratch).size() == 1);
  }

  TEST_CASE("a full cache drops the entries that were used least recently, whoever wrote them") {
    const Scratch scratch;
    const DiskCache other(scratch.folder(), "other", capacity);
    REQUIRE(other.store("used", "value"));
    REQUIRE(other.store("unused", "value"));
    for (int i = 0; i < 100; ++i) {
      const DiskCache cache(scratch.folder(), "", capacity);
      REQUIRE(cache.store(std::to_string(i), "value"));
      REQUIRE(other.find("used"));
      REQUIRE(entries_in(scratch).size() <= 16);
    }
    const DiskCache cache(scratch.folder(), "", capacity);
    CHECK_FALSE(other.find("unused"));
    for (int i = 0; i < 85; ++i) CHECK_FALSE(cache.find(std::to_string(i)));
    for (int i = 89; i < 100; ++i) CHECK(cache.find(std::to_string(i)));
    CHECK_FALSE(cache.store("too large", std::string(capacity, '.')));
    CHECK(cache.find("99"));
  }

  TEST_CASE("a cache that was never counted is cut down at the first write, and other files are left alone") {
    Scratch scratch;
    REQUIRE(DiskCache(scratch.folder(), "").store("key", "value"));
    const std::string entry = contents_of(scratch.path(entries_in(scratch).at(0)));
    std::filesystem::remove_all(scratch.folder());
    std::filesystem::create_directories(scratch.path("1"));
    const std::array others{scratch.write("2", "a user's data, with a number for a name"), scratch.write("3", ""),
                            scratch.write("copy", entry), scratch.write("1/4", entry), scratch.path("5")};
    std::filesystem::create_symlink(scratch.path("copy"), scratch.path("5"));
    for (int i = 100; i < 200; ++i) scratch.write(std::to_string(i), entry);

    CHECK(DiskCache(scratch.folder(), "", capacity).store("key", "value"));
    CHECK(entries_in(scratch).size() == 12 + others.size());
    for (const std::string& path : others) CHECK(std::filesystem::exists(path));
  }

  TEST_CASE("concurrent writers keep a cache within its capacity") {
    const Scratch scratch;
    std::atomic<int> faults{0};
    {
      std::vector<std::jthread> writers;
      for (const char letter : {'a', 'b', 'c', 'd'}) {
        writers.emplace_back([&, letter] {
          const DiskCache cache(scratch.folder(), "", capacity);
          for (int i = 0; i < 50; ++i) {
            const std::string key = letter + std::to_string(i);
            if (!cache.store(key, key) || cache.find(key).value_or(key) != key) ++faults;
          }
        });
      }
    }
    CHECK(faults.load() == 0);
    CHECK(entries_in(scratch).size() <= 16);
  }
}

}  // namespace io_test::disk_cache
