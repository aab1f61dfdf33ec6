#pragma once

// Each file of the extension module adds its part to it. ../tsched/_core.pyi describes them all.

#include <nanobind/nanobind.h>

namespace tsched::python {

namespace nb = nanobind;

void bind_model(nb::module_& core);
void bind_options(nb::module_& core);
void bind_report(nb::module_& core);
void bind_function(nb::module_& core);
void bind_ranks(nb::module_& core);
void bind_step(nb::module_& core);

}  // namespace tsched::python
