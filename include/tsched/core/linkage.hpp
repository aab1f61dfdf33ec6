#pragma once

// A function marked TSCHED_API is declared in NAME.hpp and defined in NAME.ipp, and each folder's definitions.ipp lists
// its .ipp files. Header-only, every file that includes tsched reads those too. With TSCHED_PRECOMPILED defined for the
// whole program, the library's own files do, and the others see declarations. So does nvcc's pass for the device, which
// has no use for host code and would take as long to read it as the pass for the host.
#if defined(TSCHED_PRECOMPILED) || defined(__CUDA_ARCH__)
#define TSCHED_API
#else
#define TSCHED_INLINE_DEFINITIONS
#define TSCHED_API inline
#endif
