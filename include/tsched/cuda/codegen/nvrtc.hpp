#pragma once

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <new>
#include <string>
#include <thread>
#include <vector>

#include "tsched/cuda/runtime.hpp"

namespace tsched::detail::cuda {

/// Machine code, unless the compiler failed, and its errors or warnings.
struct Cubin {
  std::string code{};
  std::string error{};
  bool is_out_of_memory = false;
};

/// FMA contraction is off, since it would make a value's bits depend on what it is fused with. A generic lambda
/// counts as host code unless the device is the default.
inline constexpr std::array nvrtc_options{"--std=c++17",         "--fmad=false",    "--minimal",
                                          "--no-source-include", "-default-device", "-w"};

[[nodiscard]] inline std::vector<int> nvrtc_architectures() {
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  std::vector<int> architectures(count);
  nvrtcGetSupportedArchs(architectures.data());
  return architectures;
}

/// `architecture` is 90 for sm_90. It needs no GPU, and the source may include nothing.
[[nodiscard]] inline Cubin compile_source(const std::string& source, int architecture,
                                          std::vector<const char*> options = {}) {
  nvrtcProgram program = nullptr;
  nvrtcResult status = nvrtcCreateProgram(&program, source.c_str(), "tsched.cu", 0, nullptr, nullptr);
  if (status != NVRTC_SUCCESS) return {"", nvrtcGetErrorString(status), status == NVRTC_ERROR_OUT_OF_MEMORY};
  // The suffix allows Hopper's tensor-core instructions.
  const std::string target = cat("--gpu-architecture=sm_", architecture, architecture == 90 ? "a" : "");
  options.insert(options.end(), nvrtc_options.begin(), nvrtc_options.end());
  options.push_back(target.c_str());
  status = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  Cubin cubin{.is_out_of_memory = status == NVRTC_ERROR_OUT_OF_MEMORY};
  std::size_t size = 0;
  if (status == NVRTC_SUCCESS && nvrtcGetCUBINSize(program, &size) == NVRTC_SUCCESS) {
    cubin.code.resize(size);
    nvrtcGetCUBIN(program, cubin.code.data());
  }
  nvrtcGetProgramLogSize(program, &size);
  std::string log(size + 1, '\0');
  nvrtcGetProgramLog(program, log.data());
  log.resize(log.find('\0'));
  cubin.error = status == NVRTC_SUCCESS ? log : cat(nvrtcGetErrorString(status), "\n", log);
  nvrtcDestroyProgram(&program);
  return cubin;
}

/// Compiles sources on every core, in order, while its owner does something else.
class CompilerPool {
 public:
  CompilerPool(std::vector<std::string> sources, int architecture) : jobs_(sources.size()) {
    for (std::size_t i = 0; i < jobs_.size(); ++i) jobs_[i].source = std::move(sources[i]);
    const std::size_t count = std::min<std::size_t>(jobs_.size(), std::max(std::thread::hardware_concurrency(), 1U));
    for (std::size_t i = 0; i < count; ++i) workers_.emplace_back([this, architecture] { work(architecture); });
  }
  CompilerPool(const CompilerPool&) = delete;
  CompilerPool& operator=(const CompilerPool&) = delete;
  ~CompilerPool() { next_ = jobs_.size(); }

  [[nodiscard]] const Cubin& wait_for(std::size_t index) const {
    jobs_[index].done.wait(0);
    return jobs_[index].cubin;
  }

 private:
  struct Job {
    std::string source;
    Cubin cubin;
    std::atomic<int> done{0};
  };

  void work(int architecture) {
    for (std::size_t i = next_++; i < jobs_.size(); i = next_++) {
      try {
        jobs_[i].cubin = compile_source(jobs_[i].source, architecture);
      } catch (const std::exception& error) {
        jobs_[i].cubin = {"", error.what(), dynamic_cast<const std::bad_alloc*>(&error) != nullptr};
      }
      jobs_[i].done = 1;
      jobs_[i].done.notify_all();
    }
  }

  std::vector<Job> jobs_;
  std::atomic<std::size_t> next_{0};
  std::vector<std::jthread> workers_;
};

/// A loaded cubin.
class Module {
 public:
  explicit Module(const Cubin& cubin) : code_(cubin.code) {
    if (code_.empty()) fail_call("NVRTC cannot build the kernel: " + cubin.error, cubin.is_out_of_memory);
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, code_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a kernel");
    library_.reset(library);
  }

  /// Loads the function onto the device now, since lazy loading is not allowed during a capture.
  [[nodiscard]] const void* kernel(const std::string& name) const {
    cudaKernel_t found = nullptr;
    check(cudaLibraryGetKernel(&found, library_.get(), name.c_str()), "find a kernel");
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, found), "load a kernel");
    return found;
  }

 private:
  std::string code_;
  Owned<cudaLibrary_t, cudaLibraryUnload> library_;
};

}  // namespace tsched::detail::cuda
