#include <nanobind/stl/string.h>

#include "bindings.hpp"
#include "tsched/core/error.hpp"
#include "tsched/core/version.hpp"
#include "tsched/cuda/detect.hpp"

NB_MODULE(_native, core) {
  using namespace tsched;
  using namespace tsched::python;
  // Dynamo's caches hold compiled functions to the end.
  nb::set_leak_warnings(false);

  core.attr("HAS_CUDA") = TSCHED_HAS_CUDA != 0;
  core.attr("VERSION") = detail::cat(TSCHED_VERSION_MAJOR, ".", TSCHED_VERSION_MINOR, ".", TSCHED_VERSION_PATCH);
  const nb::exception<Error> error(core, "Error", PyExc_RuntimeError);
  const nb::exception<FaultError> fault(core, "FaultError", error);
  error.attr("__module__") = "tsched";
  fault.attr("__module__") = "tsched";

  bind_model(core);
  bind_options(core);
  bind_report(core);
  bind_function(core);
  bind_ranks(core);
  bind_step(core);
}
