#pragma once

// Collectives and copies to the host, as ops like any user's. Each takes any number of tensors. They are pure until the
// graph has been partitioned, so that backward can repeat them, and then `ordered`.

#include <cstring>
#include <vector>

#include "tsched/core/distribution.hpp"
#include "tsched/cuda/detect.hpp"
#include "tsched/ops/api/custom/apply.hpp"

#if TSCHED_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace tsched::detail::dist {

struct Collect {
  std::string_view name;
  Collective kind = Collective::all_reduce;
  Sharding sharding;
  Traits traits{};

  [[nodiscard]] static Collect of(Collective kind, const Sharding& sharding) {
    constexpr std::array<std::string_view, 3> names{"all-reduce", "reduce-scatter", "all-gather"};
    return {names[static_cast<std::size_t>(kind)], kind, sharding};
  }

  bool operator==(const Collect& other) const { return kind == other.kind; }

  /// Parts are vectors.
  [[nodiscard]] Types results(Types types) const {
    for (TensorType& type : types) {
      if (kind == Collective::all_gather) type.shape = {type.elements() * sharding.ranks->size()};
      if (kind == Collective::reduce_scatter) type.shape = {type.elements() / sharding.ranks->size()};
    }
    return types;
  }

  [[nodiscard]] std::int64_t whole_bytes(const TensorType& input) const {
    return input.bytes() * (kind == Collective::all_gather ? sharding.ranks->size() : 1);
  }

  /// A ring passes on all parts but one, and an all-reduce does so twice.
  [[nodiscard]] Collect ordered(std::int64_t bytes, std::size_t /*tensors*/) const {
    const double ranks = sharding.ranks->size();
    const double step =
        sharding.link.latency_microseconds + static_cast<double>(bytes) / ranks / sharding.link.bytes_per_microsecond;
    Collect op = *this;
    op.traits = {.side_effect = true,
                 .channel = "collectives",
                 .microseconds = (kind == Collective::all_reduce ? 2 : 1) * std::max(ranks - 1, 1.0) * step,
                 .share = 0.1};
    return op;
  }

  void launch(const HostLaunch& at) const { sharding.ranks->run(kind, messages(at), std::nullopt); }
  void launch(const CudaLaunch& at) const { sharding.ranks->run(kind, messages(at), at.stream()); }

  [[nodiscard]] static std::vector<Message> messages(const Launch& at) {
    std::vector<Message> all;
    for (std::size_t i = 0; i < at.types().inputs.size(); ++i) all.push_back({at.input_bytes(i), at.result_bytes(i)});
    return all;
  }
};

/// A smaller copy is mostly latency.
inline constexpr std::int64_t least_moved_bytes = 64_KiB;

struct Move {
  std::string_view name;
  bool to_host = false;
  Link link;
  Traits traits{};

  [[nodiscard]] static Move of(bool to_host, Link link) { return {to_host ? "offload" : "reload", to_host, link}; }

  bool operator==(const Move& other) const { return to_host == other.to_host; }

  [[nodiscard]] static Types results(const Types& types) { return types; }
  [[nodiscard]] static std::int64_t whole_bytes(const TensorType& input) { return input.bytes(); }

  /// Each direction has one copy engine.
  [[nodiscard]] Move ordered(std::int64_t bytes, std::size_t tensors) const {
    Move op = *this;
    op.traits = {.side_effect = true, .channel = name, .share = 0};
    op.traits.microseconds = link.latency_microseconds * static_cast<double>(tensors) +
                             static_cast<double>(bytes) / link.bytes_per_microsecond;
    for (std::size_t i = 0; i < tensors && to_host; ++i) op.traits.host_results.add(i);
    return op;
  }

  static void launch(const HostLaunch& at) {
    for (const auto& [from, to] : Collect::messages(at)) std::memcpy(to.data(), from.data(), from.size());
  }

#if TSCHED_HAS_CUDA
  static void launch(const CudaLaunch& at) {
    for (const auto& [from, to] : Collect::messages(at))
      cudaMemcpyAsync(to.data(), from.data(), from.size(), cudaMemcpyDefault, at.stream());
  }
#endif
};

/// Copies out one rank's range of a vector. A plain slice would fuse differently on rank 0, whose range starts at 0.
struct OwnPart {
  static constexpr std::string_view name = "own part";
  int rank = 0;
  int ranks = 1;

  bool operator==(const OwnPart&) const = default;

  [[nodiscard]] TensorType result(const Types& types) const { return {types[0].dtype, {types[0].elements() / ranks}}; }

  void launch(const HostLaunch& at) const {
    const auto [from, to] = Collect::messages(at)[0];
    std::memcpy(to.data(), from.data() + rank * to.size(), to.size());
  }

#if TSCHED_HAS_CUDA
  void launch(const CudaLaunch& at) const {
    const auto [from, to] = Collect::messages(at)[0];
    cudaMemcpyAsync(to.data(), from.data() + rank * to.size(), to.size(), cudaMemcpyDefault, at.stream());
  }
#endif
};

}  // namespace tsched::detail::dist
