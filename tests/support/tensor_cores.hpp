#pragma once

#include <string>

#include "support/testing.hpp"
#include "tsched/cuda/codegen/nvrtc.hpp"

namespace testing {

/// That it compiles for Hopper, with little spilled from its registers and its products overlapped, and may be
/// launched early.
inline void check_tensor_core_kernel(const std::string& source, const std::string& name) {
  const ts::detail::cuda::Cubin cubin = ts::detail::cuda::compile_source(source, 90, {"--ptxas-options=--verbose"});
  const std::string& log = cubin.error;
  INFO(name, ": ", log);
  CHECK(!cubin.code.empty());
  CHECK(occurrences(source, "wait_for_earlier_kernels();") == occurrences(source, "__global__"));
  const std::string before = "bytes stack frame, ";
  REQUIRE(log.find(before) != std::string::npos);
  for (std::size_t at = log.find(before); at != std::string::npos; at = log.find(before, at + 1))
    CHECK(std::stoi(log.substr(at + before.size())) <= 256);
  CHECK(log.find("serialized") == std::string::npos);
}

}  // namespace testing
