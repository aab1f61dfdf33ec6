#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <new>
#include <type_traits>

#include "tsched/core/error.hpp"

namespace tsched::detail::cuda {

/// A function of the driver, or null. It is not linked, so that a program starts without one.
template <class Function>
  requires std::is_function_v<Function>
[[nodiscard]] Function* driver_function(const char* name) {
  void* address = nullptr;
  if (cudaGetDriverEntryPointByVersion(name, &address, 13000, cudaEnableDefault) != cudaSuccess) cudaGetLastError();
  return reinterpret_cast<Function*>(address);
}

/// The thread's device, or -1. Asking makes no context.
[[nodiscard]] inline int current_device() {
  int device = 0;
  if (cudaGetDevice(&device) == cudaSuccess) return device;
  cudaGetLastError();
  return -1;
}

/// Makes a device current while it lives, and then leaves the thread as it was. Going back by `cudaSetDevice` would
/// give a thread that had no context one on GPU 0.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    // The driver and the runtime number their errors alike.
    if (const CUresult status = enter(device); status != CUDA_SUCCESS)
      fail("CUDA cannot switch to GPU ", device, ": ", cudaGetErrorString(static_cast<cudaError_t>(status)));
  }
  /// For cleaning up, which goes on whatever fails.
  OnDevice(int device, std::nothrow_t /*tag*/) { enter(device); }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

  ~OnDevice() {
    CUcontext ours = nullptr;
    if (pushed_) driver().pop(&ours);
    if (retained_) driver().release(device_);
  }

 private:
  struct Driver {
    decltype(&cuCtxGetCurrent) current = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    decltype(&cuCtxPushCurrent) push = driver_function<decltype(cuCtxPushCurrent)>("cuCtxPushCurrent");
    decltype(&cuCtxPopCurrent) pop = driver_function<decltype(cuCtxPopCurrent)>("cuCtxPopCurrent");
    decltype(&cuDeviceGet) device = driver_function<decltype(cuDeviceGet)>("cuDeviceGet");
    decltype(&cuDevicePrimaryCtxRetain) retain =
        driver_function<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain");
    decltype(&cuDevicePrimaryCtxRelease) release =
        driver_function<decltype(cuDevicePrimaryCtxRelease)>("cuDevicePrimaryCtxRelease");
  };

  static const Driver& driver() {
    static const Driver functions;
    return functions;
  }

  CUresult enter(int device) {
    if (device < 0 || driver().current == nullptr) return CUDA_ERROR_NO_DEVICE;
    CUcontext context = nullptr;
    CUresult status = driver().current(&context);
    if (status != CUDA_SUCCESS || (context != nullptr && current_device() == device)) return status;
    status = driver().device(&device_, device);
    if (status == CUDA_SUCCESS) status = driver().retain(&context, device_);
    retained_ = status == CUDA_SUCCESS;
    if (retained_) status = driver().push(context);
    pushed_ = status == CUDA_SUCCESS;
    return status;
  }

  CUdevice device_ = 0;
  bool retained_ = false;
  bool pushed_ = false;
};

}  // namespace tsched::detail::cuda
