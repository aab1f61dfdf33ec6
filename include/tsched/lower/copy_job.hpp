#pragma once

#include "tsched/fusion/build_region.hpp"
#include "tsched/lower/job.hpp"

namespace tsched::detail {

/// A job that copies one buffer to another, on behalf of the job `beside`.
[[nodiscard]] inline Job copy_job(const char* name, std::size_t from, std::size_t to, const TensorType& type,
                                  const Job& beside, Plan& plan, DType index_type) {
  Job copy{.task = {.name = name},
           .kernel = {.origin = beside.kernel.origin, .traffic = 2 * type.bytes()},
           .seeded = beside.seeded};
  copy.kernel.origin.op = name;
  copy.kernel.provenance.add(copy.kernel.origin);
  plan.contents[to] = {copy.kernel.origin, type};
  copy.add(copy_region(from, to, type, index_type));
  return copy;
}

}  // namespace tsched::detail
