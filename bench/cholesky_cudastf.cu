// tsched-cholesky-cudastf: the same tiles and calls as tsched-cholesky, as CUDASTF's tasks. Tiles are tokens, so it has
// no data to move or to track.

#include <array>
#include <cuda/experimental/stf.cuh>

#include "cholesky_trial.cuh"

#ifdef WITH_CUDASTF

namespace stf = cuda::experimental::stf;
using tsched::bench::check;
using tsched::bench::CholeskyTrial;
using tsched::bench::device_array;

constexpr const char* usage = "usage: tsched-cholesky-cudastf [--order 16384] [--tile 1024] [--backend stream|graph]";

template <class Context>
  requires requires(Context& context) { context.token(); }
class Factorization {
 public:
  explicit Factorization(const CholeskyTrial& trial)
      : trial_(&trial),
        calls_(trial.order, trial.tile),
        tiles_((trial.order + trial.tile - 1) / trial.tile),
        pitch_((calls_.workspace + 255) / 256 * 256),
        workspaces_(device_array<char>(number(tiles_ - 1, tiles_ - 1) * pitch_ + pitch_)),
        info_(device_array<std::int32_t>(tiles_)) {
    for (std::size_t i = 0; i <= number(tiles_ - 1, tiles_ - 1); ++i) tokens_.push_back(context.token());
  }

  void submit() {
    for (int k = 0; k < tiles_; ++k) {
      task({}, k, k, [&](Where at) { calls_.potrf(at, tile(k, k), info_.get() + k); });
      for (int j = k + 1; j < tiles_; ++j)
        task({number(k, k)}, k, j, [&](Where at) { calls_.trsm(at, tile(k, k), tile(k, j)); });
      for (int i = k + 1; i < tiles_; ++i) {
        task({number(k, i)}, i, i, [&](Where at) { calls_.syrk(at, tile(k, i), tile(i, i)); });
        for (int j = i + 1; j < tiles_; ++j)
          task({number(k, i), number(k, j)}, i, j,
               [&](Where at) { calls_.gemm(at, tile(k, i), tile(k, j), tile(i, j)); });
      }
    }
  }

  Context context;

 private:
  using Where = example::CudaCalls::Where;

  [[nodiscard]] static std::size_t number(int i, int j) { return static_cast<std::size_t>(j) * (j + 1) / 2 + i; }

  [[nodiscard]] example::Tile tile(int i, int j) const {
    const std::int64_t order = trial_->order;
    const std::int64_t size = trial_->tile;
    const std::array<std::int64_t, 2> extents{std::min(size, order - i * size), std::min(size, order - j * size)};
    const std::array<std::int64_t, 2> strides{order, 1};
    return {trial_->matrix.get() + (i * order + j) * size, extents, strides};
  }

  /// The tasks that update one tile are in order anyway, so a workspace for each tile adds no wait.
  void task(std::initializer_list<std::size_t> reads, int i, int j, const std::function<void(Where)>& call) {
    auto added = context.task();
    for (const std::size_t read : reads) added.add_deps(tokens_[read].read());
    added.add_deps(tokens_[number(i, j)].rw());
    added->*[&](cudaStream_t stream) { call({stream, workspaces_.get() + number(i, j) * pitch_}); };
  }

  const CholeskyTrial* trial_;
  example::CudaCalls calls_;
  int tiles_;
  std::size_t pitch_;
  std::shared_ptr<char> workspaces_;
  std::shared_ptr<std::int32_t> info_;
  std::vector<decltype(std::declval<Context&>().token())> tokens_;
};

int main(int argc, char** argv) try {
  const tsched::bench::CommandLine line(argc, argv, usage, {"--order", "--tile", "--backend"});
  if (line.wants_help() || line.has_operand()) return std::puts(usage), line.wants_help() ? 0 : 1;
  const bool replays = line.choice("--backend", {"stream", "graph"}) == "graph";
  const CholeskyTrial trial(line);

  // Before a capture, this also lets the libraries start.
  Factorization<stf::stream_ctx> on_streams(trial);
  if (replays) {
    on_streams.submit();
  } else {
    trial.time("CUDASTF, streams", [&] { on_streams.submit(); });
  }
  on_streams.context.finalize();
  if (!replays) return 0;

  Factorization<stf::graph_ctx> in_graph(trial);
  in_graph.submit();
  const std::shared_ptr<cudaGraphExec_t> graph = in_graph.context.instantiate();
  trial.time("CUDASTF, a graph replayed", [&] { check(cudaGraphLaunch(*graph, nullptr), "cudaGraphLaunch"); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "tsched-cholesky-cudastf: %s\n", error.what());
  return 1;
}

#endif
