// Checks and times the Hopper product. See ../README.md.

#include <algorithm>
#include <cstdio>
#include <exception>
#include <iterator>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "library_routes.hpp"
#include "own_routes.hpp"
#include "reference.hpp"
#include "trials.hpp"

namespace prototype {
namespace {

constexpr int skipped = 77;
constexpr const char* usage = "Usage: tsched-product compile|check|time [--verbose] [FORM...] [TILING...]";

struct Options {
  std::string_view command;
  bool verbose = false;
  std::vector<Form> forms;
  std::vector<Tiling> tilings;
};

// A word chooses the forms and the tilings whose names contain it. With none chosen, all run.
Options parse(std::span<char*> words) {
  if (words.empty()) throw std::runtime_error(usage);
  Options options;
  options.command = words[0];
  if (options.command != "compile" && options.command != "check" && options.command != "time")
    throw std::runtime_error(usage);
  for (const std::string_view word : words.subspan(1)) {
    const auto matches = [&](std::string_view name) { return name.find(word) != name.npos; };
    const auto chosen = options.forms.size() + options.tilings.size();
    std::ranges::copy_if(forms, std::back_inserter(options.forms), matches, &Form::name);
    std::ranges::copy_if(tilings, std::back_inserter(options.tilings), matches, name_of);
    if (word == "--verbose") {
      options.verbose = true;
    } else if (options.forms.size() + options.tilings.size() == chosen) {
      throw std::runtime_error("No form or tiling is named " + std::string(word) + ".\n" + usage);
    }
  }
  if (options.forms.empty()) options.forms.assign(forms.begin(), forms.end());
  if (options.tilings.empty()) options.tilings.assign(tilings.begin(), tilings.end());
  return options;
}

std::set<std::string> kernels_needed(const Options& options) {
  std::set<std::string> kernels{add_to_bf16, add_to_f32, compare_kernel};
  for (const Form& form : options.forms) {
    if (form.formula != Formula::none) kernels.insert(streaming_kernel(form));
    for (const Variant& variant : variants_of(form, options.tilings)) kernels.insert(variant.kernel());
  }
  return kernels;
}

// One form over one workload's layers.
struct Total {
  std::string form, workload;
  double library_us = 0, own_us = 0;
  double worst_ratio = 0;
  int shapes = 0, shapes_within_5_percent = 0;

  void add(double library, double own, int count) {
    library_us += count * library;
    own_us += count * own;
    worst_ratio = std::max(worst_ratio, own / library);
    ++shapes;
    shapes_within_5_percent += own <= 1.05 * library;
  }
};

class Experiment {
 public:
  Experiment(const Options& options, const Kernels& kernels)
      : options_(options),
        kernels_(kernels),
        trials_(kernels, options.command == "time" ? 3 << 29 : 64 << 20, options.verbose) {}

  const Trials& trials() const { return trials_; }

  // A grid of few blocks gives each block many tiles.
  void check_ragged(const Form& form) {
    for (const Layer& layer : ragged_layers) {
      const Problem problem = layer.problem(form);
      std::vector<Route> routes = own_routes(kernels_, problem, options_.tilings, sms_);
      std::ranges::copy(own_routes(kernels_, problem, options_.tilings, 6), std::back_inserter(routes));
      if (form.formula != Formula::none)
        routes.push_back(followed_by_formula(library_.products(problem).at(0), kernels_, problem, sms_));
      trials_.check_against(host_route(problem), routes, problem);
    }
  }

  Total time(const Form& form, const Workload& workload) {
    Total total{form.name, workload.name};
    for (const Layer& layer : workload.layers) {
      const Problem problem = layer.problem(form);
      const std::vector<Route> routes = own_routes(kernels_, problem, options_.tilings, sms_);
      if (!workload.uses(form, layer) || routes.empty()) continue;
      const Route peer = fastest_peer(problem);
      trials_.check_against(peer, routes, problem);
      const Route own = trials_.fastest(routes, problem);
      const auto [peer_us, own_us] = trials_.race(peer, own, problem);
      std::printf("%-32s %8.1f us, ours %8.1f us, %.2f  %s\n", problem.name().c_str(), peer_us, own_us,
                  own_us / peer_us, own.name.c_str());
      total.add(peer_us, own_us, layer.count);
    }
    return total;
  }

 private:
  Route fastest_peer(const Problem& problem) const {
    Route product = trials_.fastest(library_.products(problem), problem);
    if (problem.form.formula == Formula::none) return product;
    std::vector<Route> routes;
    for (const int blocks : {2, 3, 4, 8, 32})
      routes.push_back(followed_by_formula(product, kernels_, problem, blocks * sms_));
    return trials_.fastest(routes, problem);
  }

  const Options& options_;
  const Kernels& kernels_;
  Trials trials_;
  Library library_;
  int sms_ = device_properties().multiProcessorCount;
};

void print(std::span<const Total> totals) {
  std::puts(
      "\n| Form | Workload | Library, us | Ours, us | Ratio | Worst shape | Shapes within 5% "
      "|\n|---|---|---|---|---|---|---|");
  for (const Total& total : totals) {
    if (total.shapes == 0) continue;
    std::printf("| %s | %s | %.0f | %.0f | %.2f | %.2f | %d of %d |\n", total.form.c_str(), total.workload.c_str(),
                total.library_us, total.own_us, total.own_us / total.library_us, total.worst_ratio,
                total.shapes_within_5_percent, total.shapes);
  }
}

bool has_hopper() {
  int devices = 0;
  return cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0 && device_properties().major == 9;
}

int run(const Options& options) {
  if (options.command != "compile" && !has_hopper()) {
    std::puts("Skipped: this needs a Hopper GPU.");
    return skipped;
  }
  const auto binaries = compile_all(kernels_needed(options));
  int slowed = 0;
  for (const auto& [kernel, binary] : binaries) {
    if (is_clean(binary.log)) continue;
    ++slowed;
    std::printf("FAILED: %s\n%s\n", kernel.c_str(), binary.log.c_str());
  }
  std::printf("%d of %zu kernels spill, serialize their products or warn.\n", slowed, binaries.size());
  if (options.command == "compile") return slowed > 0;

  const Kernels kernels(binaries.begin(), binaries.end());
  Experiment experiment(options, kernels);
  for (const Form& form : options.forms) experiment.check_ragged(form);
  if (options.command == "time") {
    std::vector<Total> totals;
    for (const Form& form : options.forms) {
      for (const Workload& workload : {resnet50(32), resnet50(256), gpt2()})
        totals.push_back(experiment.time(form, workload));
    }
    print(totals);
  }
  const Trials& trials = experiment.trials();
  std::printf("%d of %d checks failed on %s.\n", trials.failures(), trials.checks(), device_properties().name);
  return slowed + trials.failures() > 0;
}

}  // namespace
}  // namespace prototype

int main(int argc, char** argv) try {
  return prototype::run(prototype::parse({argv + 1, argv + argc}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
