#pragma once

// Collectives that a CUDA graph leaves unordered may start in another order on each rank, and then never end.

#include <map>
#include <set>
#include <tsched/mpi.hpp>

#include "support/ranks_cases.hpp"

#if TSCHED_HAS_NCCL
namespace ranks_cases {

/// Passes every call on, and asks the graph that is being captured what each collective follows. It asks before NCCL
/// has added edges of its own.
class OrderWitness final : public ts::Communicator {
 public:
  struct Capture {
    int collectives = 0;
    /// How many of them have a path from the one before.
    int chained = 0;
    std::vector<cudaGraphNode_t> last;
  };

  explicit OrderWitness(ts::Ranks ranks) : ranks_(std::move(ranks)) {}

  [[nodiscard]] const Capture& latest() const { return captures_.rbegin()->second; }

  [[nodiscard]] int rank() const override { return ranks_->rank(); }
  [[nodiscard]] int size() const override { return ranks_->size(); }
  [[nodiscard]] std::vector<std::byte> exchange(std::span<const std::byte> mine) override {
    return ranks_->exchange(mine);
  }
  void check(std::chrono::steady_clock::duration waited) override { ranks_->check(waited); }

  void run(ts::Collective kind, std::span<const Message> messages, std::optional<ts::CudaStream> stream) override {
    cudaStreamCaptureStatus status{};
    unsigned long long id = 0;
    require(cudaStreamGetCaptureInfo(*stream, &status, &id) == cudaSuccess, "the state of a capture");
    if (status != cudaStreamCaptureStatusActive) return ranks_->run(kind, messages, stream);

    const ts::detail::cuda::Recording recording(*stream);
    Capture& capture = captures_[id];
    const std::set<cudaGraphNode_t> before = with_ancestors(recording.tail());
    const auto is_before = [&](cudaGraphNode_t node) { return before.contains(node); };
    if (capture.collectives++ > 0 && std::ranges::all_of(capture.last, is_before)) ++capture.chained;
    ranks_->run(kind, messages, stream);
    capture.last = recording.tail();
    require(!std::ranges::all_of(capture.last, is_before), "a collective must add a node");
  }

 private:
  [[nodiscard]] static std::set<cudaGraphNode_t> with_ancestors(std::vector<cudaGraphNode_t> open) {
    std::set<cudaGraphNode_t> found;
    while (!open.empty()) {
      cudaGraphNode_t node = open.back();
      open.pop_back();
      if (!found.insert(node).second) continue;
      std::size_t count = 0;
      require(cudaGraphNodeGetDependencies(node, nullptr, nullptr, &count) == cudaSuccess, "a node's edges");
      if (count == 0) continue;
      std::vector<cudaGraphEdgeData> edges(count);
      open.resize(open.size() + count);
      require(cudaGraphNodeGetDependencies(node, &open[open.size() - count], edges.data(), &count) == cudaSuccess,
              "a node's edges");
    }
    return found;
  }

  ts::Ranks ranks_;
  std::map<unsigned long long, Capture> captures_;
};

/// Each of four towers has collectives of its own, which no data orders against the others'.
inline void collectives_lie_on_one_path(const ts::Ranks& ranks) {
  for (const int stage : {0, 3}) {
    ts::Graph g;
    const auto x = g.input<float, Shape<64, 64>>("x");
    const auto tower = [&](const std::string& name) { return sin(matmul(x, g.parameter<float, Shape<64, 64>>(name))); };
    ts::minimize(mean(tower("a") + tower("b") + tower("c") + tower("d")), ts::Sgd{});
    const auto witness = std::make_shared<OrderWitness>(ranks);
    ts::Program step = ts::compile(
        g,
        {.streams = 4, .device = ts::Device::cuda, .sharding = {.ranks = witness, .stage = stage, .bucket_bytes = 1}});
    step(x = Floats(64 * 64, 1));
    step.wait();

    const auto planned = std::ranges::count(step.report().steps, "collectives", &ts::Report::Step::channel);
    require(planned >= 4 && step.report().streams > 1, "the plan must have collectives, and branches");
    require(witness->latest().collectives == planned, "one graph must hold every collective");
    require(witness->latest().chained == planned - 1, "every collective must follow the one before");
  }
}

}  // namespace ranks_cases
#endif
