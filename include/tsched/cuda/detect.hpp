#pragma once

// The CUDA backend is built wherever the headers of CUDA 13 and cuDNN 9 are found. Define TSCHED_NO_CUDA, for the whole
// program, to leave it out.
#if !defined(TSCHED_NO_CUDA) && __has_include(<cuda_runtime_api.h>) && __has_include(<cudnn_version.h>)
#include <cuda_runtime_api.h>
#include <cudnn_version.h>
#if CUDART_VERSION >= 13000 && CUDNN_MAJOR >= 9 && __has_include(<cublasLt.h>) && __has_include(<nvrtc.h>)
#define TSCHED_HAS_CUDA 1
#endif
#endif

#ifndef TSCHED_HAS_CUDA
#define TSCHED_HAS_CUDA 0
#endif
