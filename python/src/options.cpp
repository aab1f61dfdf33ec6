#include "tsched/runtime/options.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "bindings.hpp"

namespace tsched::python {

void bind_options(nb::module_& core) {
  const auto init = [](Options* self, std::optional<std::int64_t> memory_budget, std::optional<int> streams,
                       std::optional<std::string> scheme, bool deterministic, bool strict) {
    Options& options = *new (self) Options;
    options.memory_budget = memory_budget;
    options.streams = streams;
    options.scheme = std::move(scheme);
    options.deterministic = deterministic;
    options.strict = strict;
  };
  nb::class_<Options>(core, "Options")
      .def("__init__", init, nb::kw_only(), nb::arg("memory_budget") = nb::none(), nb::arg("streams") = nb::none(),
           nb::arg("scheme") = nb::none(), nb::arg("deterministic") = false, nb::arg("strict") = false);
}

}  // namespace tsched::python
