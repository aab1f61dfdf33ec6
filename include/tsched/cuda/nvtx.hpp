#pragma once

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

namespace tsched::detail::cuda {

/// A named span of host time in Nsight's timeline. It costs nothing when no profiler is attached.
class NvtxRange {
 public:
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;

#if __has_include(<nvtx3/nvToolsExt.h>)
  explicit NvtxRange(const char* name) { nvtxRangePushA(name); }
  ~NvtxRange() { nvtxRangePop(); }
#else
  explicit NvtxRange(const char* /*name*/) {}
#endif
};

}  // namespace tsched::detail::cuda
