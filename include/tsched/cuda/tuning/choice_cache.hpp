#pragma once

#include <cublasLt.h>
#include <cudnn.h>
#include <nvrtc.h>

#include <deque>
#include <locale>
#include <map>
#include <mutex>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "tsched/core/version.hpp"
#include "tsched/cuda/queue.hpp"
#include "tsched/io/disk_cache.hpp"

namespace tsched::detail::cuda {

/// Which candidate won for a kernel, its time, and its machine code if it is ours.
struct Choice {
  std::string method{};
  double microseconds = 0;
  std::string cubin{};
  /// Of the source that the machine code was built from.
  std::uint64_t source_hash = 0;
  /// For a product with a region: how much longer the two take in turn than each alone, when it has the cache to
  /// itself.
  double interference = 0;
};

/// The latest choices that fit in so many bytes, for any number of threads.
class RecentChoices {
 public:
  explicit RecentChoices(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  [[nodiscard]] std::optional<Choice> find(const std::string& key) const {
    const std::scoped_lock lock(mutex_);
    const auto found = choices_.find(key);
    return found != choices_.end() ? std::optional(found->second) : std::nullopt;
  }

  void store(const std::string& key, const Choice& choice) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, added] = choices_.try_emplace(key);
    if (added) by_age_.push_back(entry);
    bytes_ -= added ? 0 : size_of(*entry);
    entry->second = choice;
    for (bytes_ += size_of(*entry); bytes_ > most_bytes_; by_age_.pop_front()) {
      bytes_ -= size_of(*by_age_.front());
      choices_.erase(by_age_.front());
    }
  }

 private:
  using Choices = std::map<std::string, Choice>;

  static std::size_t size_of(const Choices::value_type& entry) {
    return entry.first.size() + entry.second.cubin.size();
  }

  std::size_t most_bytes_;
  std::size_t bytes_ = 0;
  mutable std::mutex mutex_;
  Choices choices_;
  std::deque<Choices::iterator> by_age_;
};

/// Choices by kernel, on disk. Where that cannot be written the process keeps the latest, so that costs, and so plans,
/// stay the same from one compilation to the next.
class ChoiceCache {
 public:
  ChoiceCache(const CudaQueue& queue, std::string_view settings)
      : scope_(cat(DiskCache::default_folder(), versions(queue), settings)),
        disk_(DiskCache::default_folder(), cat(versions(queue), settings)) {}

  [[nodiscard]] std::optional<Choice> find(const std::string& key) const {
    if (std::optional<Choice> recent = unsaved().find(scope_ + key)) return recent;
    const std::optional<std::string> text = disk_.find(key);
    if (!text) return std::nullopt;
    std::istringstream lines(*text);
    lines.imbue(std::locale::classic());
    Choice choice;
    std::int64_t nanoseconds = 0;
    std::int64_t interference = 0;
    std::getline(lines >> nanoseconds >> interference >> choice.source_hash >> std::ws, choice.method, ';');
    if (!lines) return std::nullopt;
    choice.microseconds = static_cast<double>(nanoseconds) / 1e3;
    choice.interference = static_cast<double>(interference) / 1e3;
    choice.cubin = text->substr(lines.tellg());
    return choice;
  }

  /// Returns the choice as it will be found.
  Choice store(const std::string& key, Choice choice) const {
    const auto nanoseconds = static_cast<std::int64_t>(choice.microseconds * 1e3);
    choice.microseconds = static_cast<double>(nanoseconds) / 1e3;
    const auto interference = static_cast<std::int64_t>(choice.interference * 1e3);
    choice.interference = static_cast<double>(interference) / 1e3;
    if (!disk_.store(
            key, cat(nanoseconds, " ", interference, " ", choice.source_hash, " ", choice.method, ";", choice.cubin)))
      unsaved().store(scope_ + key, choice);
    return choice;
  }

 private:
  static RecentChoices& unsaved() {
    static RecentChoices shared(64_MiB);
    return shared;
  }

  /// The part of the cache key that all kernels share. It has tsched's version, since a release may have other
  /// candidates.
  [[nodiscard]] static std::string versions(const CudaQueue& queue) {
    int driver = 0;
    int major = 0;
    int minor = 0;
    cudaDriverGetVersion(&driver);
    nvrtcVersion(&major, &minor);
    return cat(queue.name(), " ", queue.properties().multiProcessorCount, " driver ", driver, " cuDNN ",
               cudnnGetVersion(), " cuBLASLt ", cublasLtGetVersion(), " NVRTC ", major, ".", minor, " ",
               join(std::vector<std::string>(nvrtc_options.begin(), nvrtc_options.end())), " tsched ",
               TSCHED_VERSION_MAJOR, ".", TSCHED_VERSION_MINOR, ".", TSCHED_VERSION_PATCH, " ");
  }

  std::string scope_;
  DiskCache disk_;
};

}  // namespace tsched::detail::cuda
