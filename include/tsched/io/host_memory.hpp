#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

#include "tsched/core/bytes.hpp"

namespace tsched::detail {

/// The number after a word in one of the kernel's files, or with no word the number that starts it.
[[nodiscard]] inline std::optional<std::int64_t> number_in(const std::string& path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) continue;
  std::int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

/// Where a version of cgroups keeps its memory figures.
struct CgroupFiles {
  const char* controller;
  const char* mount;
  const char* limit;
  const char* usage;
  const char* statistic_prefix;
};

/// The least that this process's cgroup, or any above it, may still take. Cached files count as free.
[[nodiscard]] inline std::int64_t cgroup_room(const std::string& root, const CgroupFiles& files) {
  std::string group;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (const std::size_t at = line.find(files.controller); at != std::string::npos)
      group = line.substr(line.find(':', at + 1) + 1);
  }
  std::int64_t room = INT64_MAX;
  for (group += '/'; !group.empty(); group.resize(group.substr(0, group.size() - 1).rfind('/') + 1)) {
    const std::string folder = cat(root, files.mount, group);
    const std::optional<std::int64_t> limit = number_in(folder + files.limit);
    if (!limit) continue;
    std::int64_t used = number_in(folder + files.usage).value_or(0);
    for (const char* cache : {"active_file", "inactive_file"})
      used -= number_in(folder + "memory.stat", cat(files.statistic_prefix, cache)).value_or(0);
    room = std::min(room, *limit - std::clamp<std::int64_t>(used, 0, *limit));
  }
  return room;
}

/// What the process can take now without swapping or being killed. `root` is where /proc and /sys are.
[[nodiscard]] inline std::int64_t available_host_bytes(const std::string& root = {}) {
  const std::optional<std::int64_t> kibibytes = number_in(root + "/proc/meminfo", "MemAvailable:");
  return std::min({kibibytes ? *kibibytes * 1024 : std::int64_t{::sysconf(_SC_PHYS_PAGES)} * ::sysconf(_SC_PAGESIZE),
                   cgroup_room(root, {"::", "/sys/fs/cgroup", "memory.max", "memory.current", ""}),
                   cgroup_room(root, {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                      "memory.usage_in_bytes", "total_"})});
}

/// Linux grants more memory than it has, and kills the process that uses it. Small amounts are not worth the look.
inline void check_host_has(std::int64_t bytes) {
  if (bytes < 16_MiB) return;
  if (const std::int64_t available = available_host_bytes(); bytes > available)
    fail("the host has no room for ", bytes, " bytes: ", available, " bytes of its memory are available");
}

}  // namespace tsched::detail
