#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tsched/cuda/codegen/generate.hpp"
#include "tsched/cuda/codegen/nvrtc.hpp"

namespace tsched::detail::cuda {

/// Where a step is launched. Steps of one `lane` never overlap, so they may share a library's handle.
struct Launcher {
  cudaStream_t stream = nullptr;
  int lane = 0;
  /// All that the step waits for are generated kernels.
  bool follows_generated = false;
};

/// Whose code a candidate runs.
enum class Vendor : std::uint8_t { generated, cudnn, cublas_lt };

/// A library's candidate is named after its vendor, as in "cuDNN 2". The report shows that name, and the cache holds
/// it.
[[nodiscard]] inline std::string method_name(Vendor vendor, std::size_t number) {
  return cat(vendor == Vendor::cudnn ? "cuDNN " : "cuBLASLt ", number);
}

/// Reads back what `method_name` wrote.
[[nodiscard]] inline Vendor vendor_of(std::string_view method) {
  return method.starts_with("cuDNN")      ? Vendor::cudnn
         : method.starts_with("cuBLASLt") ? Vendor::cublas_lt
                                          : Vendor::generated;
}

/// One way to run a kernel, ready to launch. It owns all that its launches point to.
struct Candidate {
  std::string method{};
  std::int64_t workspace = 0;
  std::function<void(const Arguments&, Launcher)> launch{};
};

/// A candidate that is built only if it is tried or chosen. Building throws if the library refuses it.
struct Offer {
  std::string method{};
  std::function<Candidate()> build{};
};

/// An early launch is what CUDA calls programmatic: its blocks start once the last kernel's have ended, while that
/// kernel's writes still drain. A library's kernel may let them start far sooner, and they would then be in the way.
[[nodiscard]] inline std::vector<cudaLaunchAttribute> attributes_of(const Generated::Launch& launch, bool is_early) {
  std::vector<cudaLaunchAttribute> attributes;
  if (launch.cluster > 1) {
    attributes.emplace_back().id = cudaLaunchAttributeClusterDimension;
    attributes.back().val.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1};
  }
  if (is_early) {
    attributes.emplace_back().id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes.back().val.programmaticStreamSerializationAllowed = 1;
  }
  return attributes;
}

[[nodiscard]] inline Candidate load_generated(const Generated& generated, const Cubin& cubin) {
  for (const Generated::Launch& launch : generated.launches) {
    if (launch.blocks > INT32_MAX) fail(launch.blocks, " blocks are too many for one grid");
  }
  const auto module = std::make_shared<Module>(cubin);
  std::vector<const void*> functions;
  for (const Generated::Launch& launch : generated.launches) {
    functions.push_back(module->kernel(launch.function));
    if (launch.shared_bytes > 0) {
      check(cudaFuncSetAttribute(functions.back(), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(launch.shared_bytes)),
            "allow a kernel its shared memory");
    }
    if (launch.cluster > 8) {
      check(cudaFuncSetAttribute(functions.back(), cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
            "allow large clusters");
    }
  }
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, current_device()), "ask for the GPU's kind");
  const auto run = [module, functions, major, launches = generated.launches](const Arguments& arguments,
                                                                             Launcher launcher) {
    std::vector<std::byte*> pointers = arguments.buffers;
    pointers.push_back(arguments.workspace);
    std::vector<void*> parameters;
    for (std::byte*& pointer : pointers) parameters.push_back(static_cast<void*>(&pointer));
    for (std::size_t i = 0; i < launches.size(); ++i) {
      std::vector<CUtensorMap> maps;
      for (const BoxedTensor& tensor : launches[i].maps) maps.push_back(encode(tensor, pointers[tensor.argument]));
      parameters.resize(pointers.size());
      for (CUtensorMap& map : maps) parameters.push_back(&map);
      const bool is_early = major >= 9 && (i > 0 || launcher.follows_generated);
      std::vector<cudaLaunchAttribute> attributes = attributes_of(launches[i], is_early);
      const cudaLaunchConfig_t config{dim3(static_cast<unsigned>(launches[i].blocks)),
                                      dim3(launches[i].threads),
                                      static_cast<std::size_t>(launches[i].shared_bytes),
                                      launcher.stream,
                                      attributes.data(),
                                      static_cast<unsigned>(attributes.size())};
      check(cudaLaunchKernelExC(&config, functions[i], parameters.data()), "launch a kernel");
    }
  };
  return {generated.method, generated.workspace, run};
}

}  // namespace tsched::detail::cuda
