#include "tsched/report/report.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "bindings.hpp"

namespace tsched::python {

void bind_report(nb::module_& core) {
  const auto add_fallback = [](Report& report, std::string subject, std::string reason, std::int64_t count) {
    report.fallbacks.push_back({std::move(subject), std::move(reason), count});
  };
  const auto fallbacks = [](const Report& report) {
    std::vector<std::pair<std::string, std::string>> all;
    for (const Report::Fallback& each : report.fallbacks) all.emplace_back(each.subject, each.reason);
    return all;
  };
  nb::class_<Report>(core, "Report")
      .def("__str__", [](const Report& report) { return to_string(report); })
      .def("html", &to_html)
      .def("trace", &to_trace)
      .def("add_fallback", add_fallback, nb::arg("subject"), nb::arg("reason"), nb::arg("count") = 1)
      .def_prop_ro("fallbacks", fallbacks)
      .def_prop_ro("steps", [](const Report& report) { return report.steps.size(); })
      .def_ro("captures", &Report::captures)
      .def_prop_ro("peak_bytes", &Report::peak_bytes);
}

}  // namespace tsched::python
