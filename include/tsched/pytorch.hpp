#pragma once

// Models that PyTorch has exported. This header alone needs libzip: link tsched::pytorch.

#include <string>

#include "tsched/pytorch/model.hpp"
#include "tsched/pytorch/zip.hpp"
#include "tsched/tsched.hpp"

#ifdef TSCHED_INLINE_DEFINITIONS
#include "tsched/aten/definitions.ipp"
#include "tsched/pytorch/definitions.ipp"
#endif

namespace tsched::pytorch {

/// Opens an archive that `torch.export.save` wrote, with torch 2.9 or later. One error lists the ops that are missing.
/// A weight is read when a state first needs it.
[[nodiscard]] inline Model load(const std::string& path, const Options& options = {}) {
  return detail::pt2::load_archive(path, &detail::pt2::Zip::open, options);
}

}  // namespace tsched::pytorch
