#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tsched/core/linkage.hpp"
#include "tsched/core/tensor_type.hpp"

namespace tsched {

/// What a program does in one run, and why. Printing it gives a summary.
struct Report {
  /// An op as the user wrote it.
  struct Source {
    std::string name{};
    Site site{};
    /// Backward computes it again, in place of reading what forward saved.
    bool unsaved = false;
  };

  struct Step {
    /// The op that the user wrote, or for a library kernel the op that it runs.
    std::string name{};
    /// Its shapes and the user's line.
    std::string description{};
    Site site{};
    /// One that it reads or has the gradient of, which tells the layers of one line apart. Or empty.
    std::string parameter{};
    /// The ops that it does work for.
    std::vector<Source> ops{};
    std::string method{};
    /// For a transfer, such as "collectives".
    std::string channel{};
    /// Why it is in no CUDA graph, or empty.
    std::string obstacle{};
    int stream = 0;
    /// The step before it on its stream or in its body, and those of other streams that it waits for.
    std::vector<std::size_t> after{};
    /// Alone on the device: measured on a GPU, and estimated otherwise.
    double microseconds = 0;
    /// Predicted, in microseconds, beside the other streams' steps. A body's steps divide their loop's time.
    double start = 0;
    double end = 0;
    /// The least that it must read and write.
    std::int64_t bytes = 0;
    /// Of the values that pass between its ops without being stored.
    std::int64_t fused_bytes = 0;
    bool fused = false;
    bool backward = false;
    bool update = false;
    /// The memory budget added it.
    bool recomputed = false;
    /// It is on the chain of steps that decides the predicted time.
    bool critical = false;
    /// How many loops and branches hold it. A body's steps follow their loop's, whose time includes theirs.
    int depth = 0;
    /// In a run of the step, once `profile` has made one. A body's steps have none.
    std::optional<double> measured_microseconds{};
  };

  /// A tensor in memory. One that is recomputed is a new buffer each time. A body's lie in their loop's workspace.
  struct Buffer {
    /// Those up to `workspace` lie in the arena. `state` is all but parameters, and `kept` what an op asks to keep.
    enum class Kind : std::uint8_t {
      forward,
      saved,
      recomputed,
      backward,
      workspace,
      input,
      output,
      parameter,
      state,
      kept,
      host
    };

    Kind kind = Kind::forward;
    /// The name of an input or of state, or else the op that made it.
    std::string name{};
    Site site{};
    TensorType type{};
    std::int64_t bytes = 0;
    std::int64_t offset = 0;
    std::vector<std::size_t> writers{};
    std::vector<std::size_t> readers{};
    /// When it holds its bytes, on the steps' clock.
    double start = 0;
    double end = 0;
    /// It is on the device when the arena is fullest.
    bool at_peak = false;
    /// In the arena, why fusion has not kept it out of memory.
    std::string reason{};

    [[nodiscard]] bool in_arena() const { return kind <= Kind::workspace; }
  };

  /// A forward value that backward needs.
  struct Saved {
    /// An input's name, or the op that made it.
    std::string name{};
    TensorType type{};
    Site site{};
    /// Why it is saved, or why it is not.
    std::string reason{};
  };

  /// Something that is done in a slower way than a single CUDA graph on the caller's memory, or attention that
  /// misses the flash kernels.
  struct Fallback {
    /// The op or the tensor, with the user's line.
    std::string subject{};
    std::string reason{};
    /// In how many calls so far.
    std::int64_t count = 0;
  };

  std::string device{};
  std::string preset{};
  std::vector<Size> sizes{};
  /// In launch order. Steps and buffers name steps by their places here.
  std::vector<Step> steps{};
  std::vector<Buffer> buffers{};
  /// What backward reads from memory, and what it computes again.
  std::vector<Saved> saved{};
  std::vector<Saved> unsaved{};
  /// How often each rewrite and decomposition applied.
  std::map<std::string, int> rules{};
  /// The user's passes, as they ran.
  std::vector<std::string> passes{};
  std::vector<Fallback> fallbacks{};
  /// The CUDA graphs that a step is made of. On the host, those that a GPU would have.
  int captured_parts = 0;
  /// Plans held for different sizes, and how often steps have been captured for new sizes or addresses.
  int plans = 0;
  std::int64_t captures = 0;
  int streams = 0;
  int waits = 0;
  /// Steps that the memory budget added.
  int recomputed = 0;
  /// The budget, or the device's room where the plan had to be made to fit that.
  std::optional<std::int64_t> memory_budget{};
  /// On a GPU, also for a program that runs on the host.
  double predicted_microseconds = 0;
  /// Runs 1, 2, 4, 8 and so on of each plan are timed. This is the median of those of the last five that have ended.
  std::optional<double> measured_microseconds{};
  /// The predicted time of each channel's ops, such as "collectives", and for how long nothing but they run.
  std::map<std::string, double> channel_microseconds{};
  double exposed_microseconds = 0;
  /// Pinned host memory, which a budget does not count.
  std::int64_t host_bytes = 0;
  std::int64_t state_bytes = 0;
  /// Inputs with their staging, outputs, and what ops keep.
  std::int64_t io_bytes = 0;
  /// Activations, gradients and workspaces, and what they would take if none shared bytes.
  std::int64_t arena_bytes = 0;
  std::int64_t unshared_bytes = 0;

  /// All that a memory budget counts.
  [[nodiscard]] std::int64_t peak_bytes() const { return state_bytes + io_bytes + arena_bytes; }
};

/// A summary that fits a screen, whatever the size of the plan.
[[nodiscard]] TSCHED_API std::string to_string(const Report& report);
TSCHED_API std::ostream& operator<<(std::ostream& out, const Report& report);

/// One page that needs no other file: the streams' timeline, the critical path, a map of the arena, and all reasons.
[[nodiscard]] TSCHED_API std::string to_html(const Report& report);

/// The predicted timeline as Chrome's JSON trace events, which Perfetto opens.
[[nodiscard]] TSCHED_API std::string to_trace(const Report& report);

/// The steps and what flows between them, for Graphviz.
[[nodiscard]] TSCHED_API std::string to_dot(const Report& report);

}  // namespace tsched
