#pragma once

// Ranks on GPUs. Link with -lnccl, or with the target tsched::distributed.

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <concepts>
#include <exception>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "tsched/core/communicator.hpp"
#include "tsched/core/error.hpp"
#include "tsched/core/queue.hpp"
#include "tsched/cuda/runtime.hpp"

namespace tsched {
namespace detail {
namespace nccl {

inline constexpr std::chrono::microseconds poll_interval{20};

/// A communicator that does not block answers `ncclInProgress` to a call that it has accepted.
[[nodiscard]] inline bool has_failed(ncclResult_t status) { return status != ncclSuccess && status != ncclInProgress; }

inline void require(ncclResult_t status) {
  if (has_failed(status)) fail("NCCL failed: ", ncclGetErrorString(status), " ", ncclGetLastError(nullptr));
}

[[nodiscard]] inline ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t status = ncclCommGetAsyncError(comm, &state);
  return status == ncclSuccess ? state : status;
}

/// What becomes of a call that gave this status. It waits as long as a blocking call would.
[[nodiscard]] inline ncclResult_t outcome(ncclComm_t comm, ncclResult_t status) {
  for (; status == ncclInProgress; status = state_of(comm)) std::this_thread::sleep_for(poll_interval);
  return status;
}

/// For a call that nothing can interrupt. Unlike that of `std::async`, the future can be given up.
template <std::invocable Call>
[[nodiscard]] std::future<std::invoke_result_t<Call>> detached(Call call) {
  std::packaged_task<std::invoke_result_t<Call>()> task(std::move(call));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

[[nodiscard]] inline ncclComm_t start(const ncclUniqueId& id, int size, int rank, int device,
                                      std::chrono::milliseconds timeout) {
  std::future<ncclComm_t> started = detached([=] {
    cuda::check(cudaSetDevice(device), "switch devices");
    ncclComm_t comm = nullptr;
    require(ncclCommInitRank(&comm, size, id, rank));
    require(outcome(comm, state_of(comm)));
    return comm;
  });
  if (started.wait_for(timeout) == std::future_status::timeout)
    fail("rank ", rank, " has lost the other ranks: NCCL did not start in ", timeout.count(), " ms");
  return started.get();
}

}  // namespace nccl

class NcclRanks final : public Communicator {
 public:
  NcclRanks(ncclComm_t comm, bool owns, std::chrono::milliseconds timeout)
      : comm_(comm), owns_(owns), timeout_(timeout) {
    finish(nccl::state_of(comm));
    nccl::require(ncclCommUserRank(comm, &rank_));
    nccl::require(ncclCommCount(comm, &size_));
    nccl::require(ncclCommCuDevice(comm, &device_));
  }

  /// Runs a collective of each kind, so that most of the memory for connections is taken before a plan counts on it.
  [[nodiscard]] static Ranks connect(ncclComm_t comm, bool owns, std::chrono::milliseconds timeout) {
    const auto ranks = std::make_shared<NcclRanks>(comm, owns, timeout);
    const std::size_t bytes = 1024 * static_cast<std::size_t>(ranks->size_);
    const Scratch scratch(ranks->device_, 2 * bytes);
    for (const Collective kind : {Collective::all_reduce, Collective::reduce_scatter, Collective::all_gather}) {
      const Message message{{scratch.data.get(), kind == Collective::all_gather ? 1024 : bytes},
                            {scratch.data.get() + bytes, kind == Collective::reduce_scatter ? 1024 : bytes}};
      ranks->run(kind, {&message, 1}, scratch.stream.get());
    }
    ranks->wait(scratch.stream.get());
    return ranks;
  }

  NcclRanks(const NcclRanks&) = delete;
  NcclRanks& operator=(const NcclRanks&) = delete;

  /// Every program that captured it has gone by now. A normal end lets the last sends reach the other ranks. A rank
  /// that an exception takes down aborts, since they may be waiting for it.
  ~NcclRanks() override {
    if (owns_ && std::uncaught_exceptions() > 0) abort();
    if (is_lost()) {
      // Exiting would take CUDA away from under the abort.
      aborted_.wait_for(std::min<std::chrono::milliseconds>(timeout_, std::chrono::seconds(5)));
    } else if (owns_) {
      const auto end = [comm = comm_, device = device_] {
        cudaSetDevice(device);
        return nccl::outcome(comm, ncclCommFinalize(comm)) == ncclSuccess ? ncclCommDestroy(comm) : ncclCommAbort(comm);
      };
      nccl::detached(end).wait_for(timeout_);
    }
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  /// In pieces, since its device memory is outside every budget.
  [[nodiscard]] std::vector<std::byte> exchange(std::span<const std::byte> mine) override {
    const std::size_t piece = std::min<std::size_t>(mine.size(), (std::size_t{16} << 20) / size_);
    const Scratch scratch(device_, piece * (size_ + 1));
    std::byte* gathered = scratch.data.get();
    std::byte* own = gathered + piece * size_;
    const auto copy = [&](std::byte* to, const std::byte* from, std::size_t bytes) {
      cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, scratch.stream.get()), "copy between ranks");
    };
    std::vector<std::byte> all(mine.size() * size_);
    for (std::size_t done = 0; done < mine.size(); done += piece) {
      const std::size_t count = std::min(piece, mine.size() - done);
      const Message message{{own, count}, {gathered, count * size_}};
      copy(own, &mine[done], count);
      run(Collective::all_gather, {&message, 1}, scratch.stream.get());
      wait(scratch.stream.get());
      // One copy in two dimensions would not do: its rows must lie less than 2 GiB apart.
      for (int other = 0; other < size_; ++other)
        copy(&all[other * mine.size() + done], gathered + other * count, count);
      wait(scratch.stream.get());
    }
    return all;
  }

  void run(Collective kind, std::span<const Message> messages, std::optional<CudaStream> stream) override {
    if (!stream) fail("NCCL moves device memory, and this program runs on the host");
    if (is_lost()) fail("the other ranks were lost");
    const cuda::OnDevice current(device_);
    // Peers connect at the first use of each algorithm. The call then blocks, and only an abort ends it.
    std::promise<void> returned;
    std::thread watchdog([this, done = returned.get_future()] {
      if (done.wait_for(timeout_) == std::future_status::timeout) abort();
    });
    const ncclResult_t status = enqueue(kind, messages, *stream);
    returned.set_value();
    watchdog.join();
    if (is_lost()) lose(silence());
    finish(status);
  }

  void check(std::chrono::steady_clock::duration waited) override {
    if (is_lost()) fail("the other ranks were lost");
    if (const ncclResult_t state = nccl::state_of(comm_); nccl::has_failed(state)) lose(ncclGetErrorString(state));
    if (waited >= timeout_) lose(silence());
  }

 private:
  /// On the ranks' device, whichever is the calling thread's.
  struct Scratch {
    Scratch(int device, std::size_t bytes)
        : current(device), data(cuda::device_memory(static_cast<std::int64_t>(bytes))), stream(cuda::make_stream()) {}

    cuda::OnDevice current;
    Memory data;
    cuda::Stream stream;
  };

  [[nodiscard]] ncclResult_t enqueue(Collective kind, std::span<const Message> messages, cudaStream_t stream) const {
    ncclResult_t status = ncclGroupStart();
    if (nccl::has_failed(status)) return status;
    for (std::size_t i = 0; i < messages.size() && !nccl::has_failed(status); ++i) {
      const auto& [from, to] = messages[i];
      status = kind == Collective::all_gather
                   ? ncclAllGather(from.data(), to.data(), from.size(), ncclChar, comm_, stream)
               : kind == Collective::all_reduce
                   ? ncclAllReduce(from.data(), to.data(), to.size() / 4, ncclFloat, ncclSum, comm_, stream)
                   : ncclReduceScatter(from.data(), to.data(), to.size() / 4, ncclFloat, ncclSum, comm_, stream);
    }
    const ncclResult_t ended = ncclGroupEnd();
    return nccl::has_failed(status) ? status : ended;
  }

  template <std::predicate Busy>
  void wait_while(Busy is_busy) {
    for (const auto start = std::chrono::steady_clock::now(); is_busy();) {
      check(std::chrono::steady_clock::now() - start);
      std::this_thread::sleep_for(nccl::poll_interval);
    }
  }

  /// Until a call has ended, its kernels are not on their stream, and the communicator takes no other.
  void finish(ncclResult_t status) {
    if (status == ncclInProgress) wait_while([&] { return (status = nccl::state_of(comm_)) == ncclInProgress; });
    nccl::require(status);
  }

  void wait(cudaStream_t stream) {
    wait_while([&] { return cudaStreamQuery(stream) == cudaErrorNotReady; });
    cuda::check(cudaStreamSynchronize(stream), "finish a collective");
  }

  /// It ends the kernels at once, but NCCL's call returns only when the graphs that captured them are gone.
  void abort() {
    if (is_lost()) return;
    aborted_ = nccl::detached([comm = comm_, device = device_] {
      cudaSetDevice(device);
      ncclCommAbort(comm);
    });
  }

  [[nodiscard]] bool is_lost() const { return aborted_.valid(); }

  [[noreturn]] void lose(const std::string& why) {
    abort();
    fail("rank ", rank_, " has lost the other ranks: ", why);
  }

  [[nodiscard]] std::string silence() const { return cat("they did not answer in ", timeout_.count(), " ms"); }

  ncclComm_t comm_;
  bool owns_;
  std::chrono::milliseconds timeout_;
  int rank_ = 0;
  int size_ = 1;
  int device_ = 0;
  std::future<void> aborted_;
};

}  // namespace detail

/// Your own communicator, blocking or not. It must outlive every program and state that uses it, and is aborted
/// if the other ranks are lost. All ranks call this.
[[nodiscard]] inline Ranks nccl_ranks(ncclComm_t comm,
                                      std::chrono::milliseconds timeout = Communicator::default_timeout) {
  return detail::NcclRanks::connect(comm, false, timeout);
}

}  // namespace tsched
