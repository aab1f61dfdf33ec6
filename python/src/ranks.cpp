#include <nanobind/stl/shared_ptr.h>

#include <chrono>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "bindings.hpp"
#include "tsched/core/communicator.hpp"
#include "tsched/core/error.hpp"
#include "tsched/cuda/detect.hpp"

#if TSCHED_HAS_CUDA && !defined(TSCHED_NO_NCCL)
#include "tsched/nccl.hpp"
#endif

namespace tsched::python {
namespace {

/// Moves host memory through a process group of PyTorch's. `Group` in ../tsched/_shards.py makes the calls.
class GroupRanks final : public Communicator {
 public:
  explicit GroupRanks(nb::object group)
      : rank_(nb::cast<int>(group.attr("rank"))), size_(nb::cast<int>(group.attr("size"))), group_(std::move(group)) {}

  GroupRanks(const GroupRanks&) = delete;
  GroupRanks& operator=(const GroupRanks&) = delete;

  ~GroupRanks() override {
    const nb::gil_scoped_acquire gil;
    group_.reset();
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] bool allows_threads() const override { return false; }

  [[nodiscard]] std::vector<std::byte> exchange(std::span<const std::byte> mine) override {
    std::vector<std::byte> all(mine.size() * size_);
    const Message message{mine, all};
    if (!mine.empty()) run(Collective::all_gather, {&message, 1}, std::nullopt);
    return all;
  }

  void run(Collective kind, std::span<const Message> messages, std::optional<CudaStream> /*stream*/) override {
    const char* method = kind == Collective::all_gather   ? "all_gather"
                         : kind == Collective::all_reduce ? "all_reduce"
                                                          : "reduce_scatter";
    const nb::gil_scoped_acquire gil;
    try {
      for (const auto& [from, to] : messages) group_.attr(method)(view_of(from), view_of(to));
    } catch (const nb::python_error& error) {
      detail::fail("rank ", rank_, " has lost the other ranks: ", nb::str(error.value()).c_str());
    }
  }

 private:
  /// Writable, as torch.frombuffer wants it.
  [[nodiscard]] static nb::object view_of(std::span<const std::byte> bytes) {
    auto* start = reinterpret_cast<char*>(const_cast<std::byte*>(bytes.data()));
    return nb::steal(PyMemoryView_FromMemory(start, std::ssize(bytes), PyBUF_WRITE));
  }

  int rank_;
  int size_;
  nb::object group_;
};

/// A communicator of our own. That of PyTorch's group could not be destroyed while a CUDA graph had captured it.
[[nodiscard]] Ranks gpu_ranks([[maybe_unused]] nb::handle group, [[maybe_unused]] int device) {
#if TSCHED_HAS_CUDA && !defined(TSCHED_NO_NCCL)
  constexpr std::chrono::minutes timeout{10};  // as PyTorch's
  const int rank = nb::cast<int>(group.attr("rank"));
  const int size = nb::cast<int>(group.attr("size"));
  ncclUniqueId id{};
  if (rank == 0) detail::nccl::require(ncclGetUniqueId(&id));
  const auto first = nb::cast<nb::bytes>(group.attr("of_first_rank")(nb::bytes(&id, sizeof id)));
  std::memcpy(&id, first.data(), sizeof id);
  const nb::gil_scoped_release released;
  return detail::NcclRanks::connect(detail::nccl::start(id, size, rank, device, timeout), true, timeout);
#else
  detail::fail(
      "tsched was built without NCCL, which sharding on GPUs needs: install its headers, and then tsched again");
#endif
}

}  // namespace

void bind_ranks(nb::module_& core) {
  const nb::class_<Communicator> type(core, "Ranks");
  const auto connect = [](nb::object group, int device) -> Ranks {
    return device < 0 ? std::make_shared<GroupRanks>(std::move(group)) : gpu_ranks(group, device);
  };
  core.def("connect", connect, nb::arg("group"), nb::arg("device"));
}

}  // namespace tsched::python
