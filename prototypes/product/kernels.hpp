#pragma once

// Compiles the kernels in device/ with NVRTC, and launches them.

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "runtime.hpp"

#ifndef TSCHED_DEVICE_SOURCES
#define TSCHED_DEVICE_SOURCES "device"
#endif

namespace prototype {

struct Binary {
  std::string symbol;
  std::string cubin;
  std::string log;
};

// ptxas reports spills and serialized products only as information.
inline bool is_clean(const std::string& log) {
  const auto says = [&](const char* words) { return log.find(words) != std::string::npos; };
  const auto faults = {"warning", "serialized", "Performance Loss", "injected"};
  return says(" 0 bytes stack frame") && std::ranges::none_of(faults, says);
}

// `kernel` is a C++ expression that names it.
inline Binary compile(const std::string& kernel) {
  const char* source = R"(
    #include "formula_epilogue.cuh"
    #include "plain_epilogues.cuh"
    #include "streaming.cuh"
    using namespace prototype;)";
  const auto owner = make_owned<nvrtcProgram>(
      nvrtcCreateProgram, [](nvrtcProgram program) { nvrtcDestroyProgram(&program); }, source, "kernel.cu", 0, nullptr,
      nullptr);
  nvrtcProgram program = owner.get();
  const auto read = [&](auto get_size, auto get) {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  };

  check(nvrtcAddNameExpression(program, kernel.c_str()));
  const std::array options{"-std=c++20", "-arch=sm_90a", "-default-device", "--ptxas-options=-v",
                           "-I" TSCHED_DEVICE_SOURCES};
  const nvrtcResult status = nvrtcCompileProgram(program, options.size(), options.data());
  const std::string log = read(nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  if (status != NVRTC_SUCCESS) throw std::runtime_error(kernel + ":\n" + log);

  const char* symbol = nullptr;
  check(nvrtcGetLoweredName(program, kernel.c_str(), &symbol));
  return {symbol, read(nvrtcGetCUBINSize, nvrtcGetCUBIN), log};
}

// Uses every core.
inline std::map<std::string, Binary> compile_all(const std::set<std::string>& kernels) {
  std::map<std::string, Binary> binaries;
  for (const std::string& kernel : kernels) binaries[kernel];
  std::atomic<std::ptrdiff_t> next = 0;
  const auto work = [&] {
    for (auto i = next++; i < std::ssize(binaries); i = next++) {
      auto& [kernel, binary] = *std::next(binaries.begin(), i);
      binary = compile(kernel);
    }
  };
  std::vector<std::future<void>> workers(std::max(1U, std::thread::hardware_concurrency()));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) worker.get();
  return binaries;
}

struct LaunchShape {
  dim3 grid;
  dim3 block;
  int shared_bytes = 0;
  unsigned cluster = 1;
};

class Kernel {
 public:
  explicit Kernel(const Binary& binary)
      : library_(make_owned<cudaLibrary_t>(cudaLibraryLoadData, cudaLibraryUnload, binary.cubin.data(), nullptr,
                                           nullptr, 0, nullptr, nullptr, 0)) {
    check(cudaLibraryGetKernel(&kernel_, library_.get(), binary.symbol.c_str()));
  }

  // The kernel may start before the previous one ends, as cuBLASLt's do.
  void launch(const LaunchShape& shape, const auto&... arguments) const {
    if (shape.shared_bytes > 0) {
      check(cudaFuncSetAttribute(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes));
    }
    std::array<cudaLaunchAttribute, 2> attributes{};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = 1;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {shape.cluster, 1, 1};
    const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                    .blockDim = shape.block,
                                    .dynamicSmemBytes = static_cast<std::size_t>(shape.shared_bytes),
                                    .stream = stream(),
                                    .attrs = attributes.data(),
                                    .numAttrs = shape.cluster > 1 ? 2U : 1U};
    std::array pointers{const_cast<void*>(static_cast<const void*>(&arguments))...};
    check(cudaLaunchKernelExC(&config, kernel_, pointers.data()));
  }

 private:
  Owned<cudaLibrary_t> library_;
  cudaKernel_t kernel_ = nullptr;
};

// By the expressions that name them.
using Kernels = std::map<std::string, Kernel>;

}  // namespace prototype
