#pragma once

#include <charconv>

#include "tsched/extend/preset.hpp"
#include "tsched/io/environment.hpp"

namespace tsched {
namespace detail {

TSCHED_API Presets& Presets::shared() {
  static Presets presets;
  return presets;
}

TSCHED_API void Presets::add(const std::string& name, Preset preset) {
  const std::scoped_lock lock(mutex_);
  if (name.empty()) fail("a preset needs a name");
  if (!known_.emplace(name, std::move(preset)).second) fail("there is already a preset '", name, "'");
}

TSCHED_API void Presets::set_default(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  default_ = entry(name, "").first;
}

TSCHED_API std::pair<std::string, Preset> Presets::resolve(const std::string& name) {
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

TSCHED_API Presets::Presets()
    : known_{{"serial", {.streams = 1, .capture = false}}, {"graph", {.streams = 1}}, {"tsched", {}}} {}

TSCHED_API const std::pair<const std::string, Preset>& Presets::entry(const std::string& name,
                                                                      const char* source) const {
  if (const auto found = known_.find(name); found != known_.end()) return *found;
  std::vector<std::string> names;
  for (const auto& [known, preset] : known_) names.push_back(known);
  fail("unknown preset '", name, "'", source, "; the presets are: ", join(names));
}

}  // namespace detail

TSCHED_API void add_preset(const std::string& name, Preset preset) {
  detail::Presets::shared().add(name, std::move(preset));
}

TSCHED_API void set_default_preset(const std::string& name) { detail::Presets::shared().set_default(name); }

}  // namespace tsched
