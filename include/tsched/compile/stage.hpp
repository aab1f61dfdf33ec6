#pragma once

// What the list in pipeline.hpp is made of, and how to run it.

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "tsched/backend/backend.hpp"
#include "tsched/core/linkage.hpp"
#include "tsched/dist/agreement.hpp"
#include "tsched/passes/chunk_logits.hpp"
#include "tsched/report/report.hpp"
#include "tsched/runtime/options.hpp"

namespace tsched::detail {

/// How far down the pipeline a graph has come.
enum class Form : std::uint8_t {
  written,      ///< as the user built it
  source,       ///< with constant extents
  joint,        ///< forward, backward and update as one decomposed graph
  partitioned,  ///< with the cut between forward and backward made
  placed,       ///< ready for fusion
};

/// Some stages are for the whole step alone. A loop's body skips them, and so does a graph that is only measured.
enum class Scope : std::uint8_t { step, any };

struct PipelineStage {
  Form takes;
  Scope scope;
  std::string_view name;
  std::function<Graph(Graph)> run;
  /// A check from invariants.hpp that holds after this stage and all later ones, or null.
  void (*leaves)(const GraphData&) = nullptr;
};

/// What is asked of a compilation, beside its options.
struct CompileMode {
  /// Forward and backward are separate calls.
  bool split = false;
  /// Checks the invariants after every stage. Only tests ask for it.
  bool checks_invariants = false;
  /// Inputs and outputs always lie in the caller's memory, so none is staged.
  bool borrows = false;
};

/// What the stages may read, during one try at a plan. The options have their preset applied.
struct Compilation {
  const Options* options;
  const std::vector<Size>* sizes;
  const Rules* decompositions;
  Backend* backend;
  const dist::Agreement* agreement;
  /// Stages note here the rules and the passes that they apply.
  Report* report;
  CompileMode mode{};
  /// Scans save only some of their carries, and backward recomputes the rest.
  bool checkpoints_scans = false;
  bool is_whole_step = true;
  /// Where `copy_weights` leaves the graph that makes its copies, or null if there are to be none.
  std::optional<Graph>* refresh = nullptr;
  /// What `chunk_logits` is asked for and finds, or null if it is left out.
  LogitChunks* logits = nullptr;

  [[nodiscard]] Compilation for_body() const {
    Compilation body = *this;
    body.is_whole_step = body.mode.split = false;
    return body;
  }
};

/// Runs the stages of the pipeline that lie between two forms.
[[nodiscard]] TSCHED_API Graph run_stages(Graph graph, const Compilation& compilation, Form from, Form to);

}  // namespace tsched::detail
