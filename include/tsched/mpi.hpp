#pragma once

// Ranks that `mpirun` started. Link with the target tsched::distributed, or with MPI and, for GPUs, -lnccl.

#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#endif
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "tsched/state/device.hpp"

#if TSCHED_HAS_CUDA && !defined(TSCHED_NO_NCCL) && __has_include(<nccl.h>)
#define TSCHED_HAS_NCCL 1
#include "tsched/cuda/runtime.hpp"
#include "tsched/nccl.hpp"
#else
#define TSCHED_HAS_NCCL 0
#endif

namespace tsched {
namespace detail {

/// Starts MPI unless the program has, and then ends it too. Ending waits for all ranks, so it is left out after a
/// failure, and `mpirun` stops the rest.
class MpiSession {
 public:
  static MpiSession& shared() {
    static MpiSession session;
    return session;
  }

  MpiSession(const MpiSession&) = delete;
  MpiSession& operator=(const MpiSession&) = delete;

  void abandon() { ends_it_ = false; }

 private:
  MpiSession() {
    int started = 0;
    int level = 0;
    MPI_Initialized(&started);
    ends_it_ = started == 0 && MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level) == MPI_SUCCESS;
  }

  ~MpiSession() {
    int ended = 0;
    MPI_Finalized(&ended);
    if (ends_it_ && ended == 0) MPI_Finalize();
  }

  bool ends_it_ = false;
};

class MpiRanks final : public Communicator {
 public:
  MpiRanks(MPI_Comm comm, std::chrono::milliseconds timeout) : timeout_(timeout) {
    MPI_Query_thread(&thread_level_);
    require_allowed_thread();
    MPI_Comm_rank(comm, &rank_);
    MPI_Comm_size(comm, &size_);
    require(MPI_Comm_idup(comm, &lent_->comm, &lent_->request));
    wait();
    MPI_Comm_set_errhandler(lent_->comm, MPI_ERRORS_RETURN);
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] bool allows_threads() const override { return thread_level_ >= MPI_THREAD_SERIALIZED; }

  [[nodiscard]] std::vector<std::byte> exchange(std::span<const std::byte> mine) override {
    std::vector<std::byte> all(mine.size() * size_);
    const Message message{mine, all};
    run(Collective::all_gather, {&message, 1}, std::nullopt);
    return all;
  }

  /// In pieces, since MPI counts in `int`.
  void run(Collective kind, std::span<const Message> messages, std::optional<CudaStream> stream) override {
    if (stream) fail("MPI moves host memory, and this program runs on a GPU");
    if (!lent_) fail("the other ranks were lost");
    require_allowed_thread();
    const std::size_t piece = (std::size_t{4} << 20) / size_ * sizeof(float);
    for (const Message& message : messages) {
      const std::size_t part = std::min(message.from.size(), message.to.size());
      for (std::size_t done = 0; done < part; done += piece)
        run_piece(kind, message, part, done, std::min(piece, part - done));
    }
  }

 private:
  /// All that a request points to. A collective cannot be cancelled, so MPI is never given the caller's memory.
  struct Lent {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Request request = MPI_REQUEST_NULL;
    std::vector<std::byte> from;
    std::vector<std::byte> to;
  };

  /// Moves `bytes` of each part of the message, from `first` on.
  void run_piece(Collective kind, const Message& message, std::size_t part, std::size_t first, std::size_t bytes) {
    auto& [comm, request, from, to] = *lent_;
    from.resize(message.from.size() / part * bytes);
    to.resize(message.to.size() / part * bytes);
    for (std::size_t i = 0; i < from.size() / bytes; ++i)
      std::memcpy(&from[i * bytes], &message.from[i * part + first], bytes);
    const auto count = static_cast<int>(kind == Collective::all_gather ? bytes : bytes / sizeof(float));
    require(kind == Collective::all_gather
                ? MPI_Iallgather(from.data(), count, MPI_BYTE, to.data(), count, MPI_BYTE, comm, &request)
            : kind == Collective::all_reduce
                ? MPI_Iallreduce(from.data(), to.data(), count, MPI_FLOAT, MPI_SUM, comm, &request)
                : MPI_Ireduce_scatter_block(from.data(), to.data(), count, MPI_FLOAT, MPI_SUM, comm, &request));
    wait();
    for (std::size_t i = 0; i < to.size() / bytes; ++i)
      std::memcpy(&message.to[i * part + first], &to[i * bytes], bytes);
  }

  void require_allowed_thread() const {
    int is_main = 0;
    if (allows_threads() || (MPI_Is_thread_main(&is_main) == MPI_SUCCESS && is_main != 0)) return;
    fail("only the thread that started MPI may use these ranks; for others, start it with MPI_THREAD_SERIALIZED");
  }

  [[noreturn]] void lose(const std::string& why) {
    std::ignore = lent_.release();  // Any later call of MPI may go on with the request.
    MpiSession::shared().abandon();
    fail("rank ", rank_, " has lost the other ranks: ", why);
  }

  void require(int status) {
    if (status == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(status, text.data(), &length);
    lose(text.data());
  }

  void wait() {
    const auto start = std::chrono::steady_clock::now();
    for (int done = 0;; std::this_thread::yield()) {
      require(MPI_Test(&lent_->request, &done, MPI_STATUS_IGNORE));
      if (done != 0) return;
      if (std::chrono::steady_clock::now() - start > timeout_)
        lose(cat("they did not answer in ", timeout_.count(), " ms"));
    }
  }

  /// Null once the other ranks are lost.
  std::unique_ptr<Lent> lent_ = std::make_unique<Lent>();
  std::chrono::milliseconds timeout_;
  int thread_level_ = MPI_THREAD_SINGLE;
  int rank_ = 0;
  int size_ = 1;
};

#if TSCHED_HAS_NCCL
/// Gives each rank of a machine the next GPU. NCCL refuses two ranks on one, unless they pass for different machines.
[[nodiscard]] inline Ranks start_nccl(Communicator& mpi, std::chrono::milliseconds timeout) {
  std::array<char, 256> machine{};
  ::gethostname(machine.data(), machine.size() - 1);
  const std::vector<std::byte> names = mpi.exchange(std::as_bytes(std::span(machine)));
  int before = 0;
  int neighbours = 0;
  for (int other = 0; other < mpi.size(); ++other) {
    if (std::memcmp(&names[other * machine.size()], machine.data(), machine.size()) != 0) continue;
    ++neighbours;
    before += other < mpi.rank() ? 1 : 0;
  }
  int devices = 0;
  cuda::check(cudaGetDeviceCount(&devices), "count the GPUs");
  cuda::check(cudaSetDevice(before % devices), "switch devices");
  cudaDeviceProp own{};
  cuda::check(cudaGetDeviceProperties(&own, before % devices), "describe the device");
  const std::vector<std::byte> cards = mpi.exchange(std::as_bytes(std::span(own.uuid.bytes)));
  int sharing = 0;
  for (std::size_t at = 0; at < cards.size(); at += sizeof own.uuid)
    sharing += std::memcmp(&cards[at], own.uuid.bytes, sizeof own.uuid) == 0 ? 1 : 0;
  if (sharing > 1) ::setenv("NCCL_HOSTID", cat(machine.data(), "-", mpi.rank()).c_str(), 0);
  if (sharing > 1 && neighbours == mpi.size()) {
    ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    ::setenv("NCCL_IB_DISABLE", "1", 0);
  }

  ncclUniqueId id{};
  if (mpi.rank() == 0) nccl::require(ncclGetUniqueId(&id));
  std::memcpy(&id, mpi.exchange(std::as_bytes(std::span(&id, 1))).data(), sizeof id);
  try {
    return NcclRanks::connect(nccl::start(id, mpi.size(), mpi.rank(), before % devices, timeout), true, timeout);
  } catch (const Error&) {
    MpiSession::shared().abandon();
    throw;
  }
}
#endif

}  // namespace detail

struct MpiOptions {
  /// On GPUs, each rank's becomes the current device, and NCCL moves the data.
  Device device = Device::automatic;
  /// How long a rank waits for the others before it throws.
  std::chrono::milliseconds timeout = Communicator::default_timeout;
  /// Your own, if you have started MPI. The default is MPI_COMM_WORLD.
  std::optional<MPI_Comm> comm{};
};

/// All ranks call it, before they make any State. Without `mpirun` there is one rank.
[[nodiscard]] inline Ranks mpi_ranks(const MpiOptions& options = {}) {
  detail::MpiSession& session = detail::MpiSession::shared();
  Ranks ranks = std::make_shared<detail::MpiRanks>(options.comm.value_or(MPI_COMM_WORLD), options.timeout);
  if (ranks->size() > 1 && detail::resolve(options.device) == Device::cuda) {
#if TSCHED_HAS_NCCL
    ranks = detail::start_nccl(*ranks, options.timeout);
#else
    detail::fail("several ranks on GPUs need NCCL, and this program was built without it");
#endif
  }
  // A rank that an exception takes down must not wait at exit for ranks that are waiting for it.
  return {ranks.get(), [ranks, &session](Communicator*) mutable {
            if (std::uncaught_exceptions() > 0) session.abandon();
            ranks.reset();
          }};
}

}  // namespace tsched
