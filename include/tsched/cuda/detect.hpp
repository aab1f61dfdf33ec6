#pragma once

// The CUDA backend is built wherever its headers are found. Define TSCHED_NO_CUDA, for the whole program, to leave it
// out.
#if !defined(TSCHED_NO_CUDA) && \
    __has_include(              \
        <cuda_runtime_api.h>) && __has_include(<cudnn.h>) && __has_include(<cublasLt.h>) && __has_include(<nvrtc.h>)
#define TSCHED_HAS_CUDA 1
#else
#define TSCHED_HAS_CUDA 0
#endif
