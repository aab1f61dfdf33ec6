#pragma once

#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tsched/extend/pass.hpp"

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
  TSCHED_API static Presets& shared();

  TSCHED_API void add(const std::string& name, Preset preset);

  TSCHED_API void set_default(const std::string& name);

  /// With no name, TSCHED_PRESET's or else the default. TSCHED_STREAMS changes its streams.
  [[nodiscard]] TSCHED_API std::pair<std::string, Preset> resolve(const std::string& name);

 private:
  TSCHED_API Presets();

  [[nodiscard]] TSCHED_API const std::pair<const std::string, Preset>& entry(const std::string& name,
                                                                             const char* source) const;

  std::mutex mutex_;
  std::map<std::string, Preset> known_;
  std::string default_ = "tsched";
};

}  // namespace detail

/// Adds to `serial` (one stream, no capture), `graph` (one stream, captured) and `tsched`, for the whole process.
TSCHED_API void add_preset(const std::string& name, Preset preset);

TSCHED_API void set_default_preset(const std::string& name);

}  // namespace tsched
