#pragma once

#include <cublasLt.h>
#include <cudnn.h>
#include <nvrtc.h>

#include <charconv>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "tsched/cuda/queue.hpp"
#include "tsched/io/disk_cache.hpp"

namespace tsched::detail::cuda {

/// Which candidate won for a kernel, its time, and its machine code if it is ours.
struct Choice {
  std::string method{};
  double microseconds = 0;
  std::string cubin{};
};

/// Choices by kernel, on disk and for the life of the process. The second keeps costs, and so plans, the same from one
/// compilation to the next where the disk cannot be written.
class ChoiceCache {
 public:
  ChoiceCache(const CudaQueue& queue, std::string_view settings)
      : scope_(cat(DiskCache::default_folder(), versions(queue), settings)),
        disk_(DiskCache::default_folder(), cat(versions(queue), settings)) {}

  [[nodiscard]] std::optional<Choice> find(const std::string& key) const {
    {
      const std::scoped_lock lock(unsaved().mutex);
      if (const auto found = unsaved().choices.find(scope_ + key); found != unsaved().choices.end())
        return found->second;
    }
    const std::optional<std::string> text = disk_.find(key);
    if (!text) return std::nullopt;
    const std::size_t first = text->find('\n');
    const std::size_t second = text->find('\n', first + 1);
    std::int64_t nanoseconds = 0;
    std::from_chars(text->data(), text->data() + text->size(), nanoseconds);
    return Choice{text->substr(first + 1, second - first - 1), static_cast<double>(nanoseconds) / 1e3,
                  text->substr(second + 1)};
  }

  /// Returns the choice as it will be found.
  Choice store(const std::string& key, Choice choice) const {
    const auto nanoseconds = static_cast<std::int64_t>(choice.microseconds * 1e3);
    choice.microseconds = static_cast<double>(nanoseconds) / 1e3;
    if (!disk_.store(key, cat(nanoseconds, "\n", choice.method, "\n", choice.cubin))) {
      const std::scoped_lock lock(unsaved().mutex);
      unsaved().choices[scope_ + key] = choice;
    }
    return choice;
  }

 private:
  struct Unsaved {
    std::mutex mutex;
    std::map<std::string, Choice> choices;
  };

  static Unsaved& unsaved() {
    static Unsaved shared;
    return shared;
  }

  [[nodiscard]] static std::string versions(const CudaQueue& queue) {
    int driver = 0;
    int major = 0;
    int minor = 0;
    cudaDriverGetVersion(&driver);
    nvrtcVersion(&major, &minor);
    return cat(queue.name(), " ", queue.properties().multiProcessorCount, " driver ", driver, " cuDNN ",
               cudnnGetVersion(), " cuBLASLt ", cublasLtGetVersion(), " NVRTC ", major, ".", minor, " ");
  }

  std::string scope_;
  DiskCache disk_;
};

}  // namespace tsched::detail::cuda
