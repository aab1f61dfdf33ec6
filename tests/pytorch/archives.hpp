#pragma once

#include <filesystem>
#include <string>
#include <tsched/pytorch.hpp>

#include "support/testing.hpp"

namespace pytorch_test {

/// make_archives.py says what each holds.
inline std::string path_of(const std::string& file) {
  return std::filesystem::path(__FILE__).parent_path() / "archives" / file;
}

inline tsched::pytorch::Model exported(const std::string& name, const tsched::pytorch::Options& options = {}) {
  return tsched::pytorch::load(path_of(name + ".pt2"), options);
}

}  // namespace pytorch_test
