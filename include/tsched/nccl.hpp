#pragma once

// Ranks on GPUs. Link with -lnccl, or with the target tsched::distributed.

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <chrono>
#include <memory>
#include <thread>
#include <vector>

#include "tsched/core/communicator.hpp"

namespace tsched {
namespace detail {

class NcclRanks final : public Communicator {
 public:
  NcclRanks(ncclComm_t comm, bool owns, std::chrono::milliseconds timeout)
      : comm_(comm), owns_(owns), timeout_(timeout) {
    require(ncclCommUserRank(comm, &rank_));
    require(ncclCommCount(comm, &size_));
    // Peers connect at their first collective of a kind, which cannot happen during a capture.
    const std::size_t bytes = 1024 * static_cast<std::size_t>(size_);
    const Scratch scratch(2 * bytes);
    for (const Collective kind : {Collective::all_reduce, Collective::reduce_scatter, Collective::all_gather}) {
      const Message message{{scratch.data, kind == Collective::all_gather ? 1024 : bytes},
                            {scratch.data + bytes, kind == Collective::reduce_scatter ? 1024 : bytes}};
      run(kind, {&message, 1}, scratch.stream);
    }
    wait(scratch.stream);
  }

  NcclRanks(const NcclRanks&) = delete;
  NcclRanks& operator=(const NcclRanks&) = delete;

  /// Every program that captured it has gone by now. Aborting, unlike destroying, does not wait for the other ranks.
  ~NcclRanks() override {
    if (owns_ && !lost_) ncclCommAbort(comm_);
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  /// In pieces, since its device memory is outside every budget.
  [[nodiscard]] std::vector<std::byte> exchange(std::span<const std::byte> mine) override {
    const std::size_t piece = std::min<std::size_t>(mine.size(), (std::size_t{16} << 20) / size_);
    const Scratch scratch(piece * (size_ + 1));
    std::vector<std::byte> all(mine.size() * size_);
    for (std::size_t done = 0; done < mine.size(); done += piece) {
      const std::size_t count = std::min(piece, mine.size() - done);
      const Message message{{scratch.data + piece * size_, count}, {scratch.data, count * size_}};
      require(
          cudaMemcpyAsync(scratch.data + piece * size_, &mine[done], count, cudaMemcpyHostToDevice, scratch.stream));
      run(Collective::all_gather, {&message, 1}, scratch.stream);
      wait(scratch.stream);
      require(cudaMemcpy2DAsync(&all[done], mine.size(), scratch.data, count, count, size_, cudaMemcpyDeviceToHost,
                                scratch.stream));
      wait(scratch.stream);
    }
    return all;
  }

  void run(Collective kind, std::span<const Message> messages, std::optional<CudaStream> stream) override {
    if (!stream) fail("NCCL moves device memory, and this program runs on the host");
    if (lost_) fail("the other ranks were lost");
    require(ncclGroupStart());
    ncclResult_t status = ncclSuccess;
    for (std::size_t i = 0; i < messages.size() && status == ncclSuccess; ++i) {
      const auto& [from, to] = messages[i];
      status = kind == Collective::all_gather
                   ? ncclAllGather(from.data(), to.data(), from.size(), ncclChar, comm_, *stream)
               : kind == Collective::all_reduce
                   ? ncclAllReduce(from.data(), to.data(), to.size() / 4, ncclFloat, ncclSum, comm_, *stream)
                   : ncclReduceScatter(from.data(), to.data(), to.size() / 4, ncclFloat, ncclSum, comm_, *stream);
    }
    const ncclResult_t ended = ncclGroupEnd();
    require(status != ncclSuccess ? status : ended);
  }

  void check(std::chrono::steady_clock::duration waited) override {
    if (lost_) fail("the other ranks were lost");
    ncclResult_t status = ncclSuccess;
    ncclCommGetAsyncError(comm_, &status);
    const bool failed = status != ncclSuccess && status != ncclInProgress;
    if (!failed && waited < timeout_) return;
    lost_ = true;
    // It ends the kernels at once, but returns only when the graphs that captured them are gone.
    std::thread([comm = comm_] { ncclCommAbort(comm); }).detach();
    fail("rank ", rank_, " has lost the other ranks: ",
         failed ? ncclGetErrorString(status) : cat("they did not answer in ", timeout_.count(), " ms"));
  }

  static void require(ncclResult_t status) {
    if (status != ncclSuccess) fail("NCCL failed: ", ncclGetErrorString(status), " ", ncclGetLastError(nullptr));
  }

  static void require(cudaError_t status) {
    if (status != cudaSuccess) fail("CUDA failed between ranks: ", cudaGetErrorString(status));
  }

 private:
  struct Scratch {
    explicit Scratch(std::size_t bytes) {
      void* memory = nullptr;
      require(cudaMalloc(&memory, bytes));
      data = static_cast<std::byte*>(memory);
      cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() {
      cudaStreamDestroy(stream);
      cudaFree(data);
    }

    std::byte* data = nullptr;
    cudaStream_t stream = nullptr;
  };

  void wait(cudaStream_t stream) {
    for (const auto start = std::chrono::steady_clock::now(); cudaStreamQuery(stream) == cudaErrorNotReady;) {
      check(std::chrono::steady_clock::now() - start);
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
    require(cudaStreamSynchronize(stream));
  }

  ncclComm_t comm_;
  bool owns_;
  std::chrono::milliseconds timeout_;
  int rank_ = 0;
  int size_ = 1;
  bool lost_ = false;
};

}  // namespace detail

/// Your own communicator, on the current device. It must outlive every program and state that uses it, and is aborted
/// if the other ranks are lost. All ranks call this.
[[nodiscard]] inline Ranks nccl_ranks(ncclComm_t comm,
                                      std::chrono::milliseconds timeout = Communicator::default_timeout) {
  return std::make_shared<detail::NcclRanks>(comm, false, timeout);
}

}  // namespace tsched
