#pragma once

#include <charconv>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tsched/extend/pass.hpp"
#include "tsched/io/environment.hpp"

namespace tsched {

/// Named settings, for the options of the same names that a compilation leaves unset.
struct Preset {
  int streams = 8;
  bool capture = true;
  std::string scheme = "dwb";
  /// They run before the compilation's own.
  std::vector<Pass> passes{};
};

namespace detail {

class Presets {
 public:
  static Presets& shared() {
    static Presets presets;
    return presets;
  }

  void add(const std::string& name, Preset preset) {
    const std::scoped_lock lock(mutex_);
    if (name.empty()) fail("a preset needs a name");
    if (!known_.emplace(name, std::move(preset)).second) fail("there is already a preset '", name, "'");
  }

  void set_default(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    default_ = entry(name, "").first;
  }

  /// With no name, TSCHED_PRESET's or else the default. TSCHED_STREAMS changes its streams.
  [[nodiscard]] std::pair<std::string, Preset> resolve(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const std::string outside = environment("TSCHED_PRESET");
    std::pair<std::string, Preset> found = !name.empty()      ? entry(name, "")
                                           : !outside.empty() ? entry(outside, " in TSCHED_PRESET")
                                                              : entry(default_, "");
    if (const std::string text = environment("TSCHED_STREAMS"); !text.empty()) {
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), found.second.streams);
      if (error != std::errc{} || end != text.data() + text.size() || found.second.streams < 1) {
        fail("TSCHED_STREAMS must be a positive number, not '", text, "'");
      }
    }
    return found;
  }

 private:
  [[nodiscard]] const std::pair<const std::string, Preset>& entry(const std::string& name, const char* source) const {
    if (const auto found = known_.find(name); found != known_.end()) return *found;
    std::vector<std::string> names;
    for (const auto& [known, preset] : known_) names.push_back(known);
    fail("unknown preset '", name, "'", source, "; the presets are: ", join(names));
  }

  std::mutex mutex_;
  std::map<std::string, Preset> known_{
      {"serial", {.streams = 1, .capture = false}}, {"graph", {.streams = 1}}, {"tsched", {}}};
  std::string default_ = "tsched";
};

}  // namespace detail

/// Adds to `serial` (one stream, no capture), `graph` (one stream, captured) and `tsched`, for the whole process.
inline void add_preset(const std::string& name, Preset preset) {
  detail::Presets::shared().add(name, std::move(preset));
}

inline void set_default_preset(const std::string& name) { detail::Presets::shared().set_default(name); }

}  // namespace tsched
