// tsched-ranks CASE [host|cuda], under mpirun: the cases of ranks_cases.hpp on real processes.

#include <cstring>
#include <filesystem>
#include <iostream>
#include <thread>
#include <tsched/mpi.hpp>

#include "support/ranks_cases.hpp"

namespace {

using namespace ranks_cases;
using namespace std::chrono_literals;

/// Rank 1 stops taking part. The others must get an error in time, and all must then be able to exit.
void a_rank_stops(ts::Ranks ranks, ts::Device device) {
  const Network network(1);
  ts::Program step = network.compile({.device = device, .sharding = {ranks, 3}});
  static_cast<void>(network.train(step, ranks, 0, 1));
  if (ranks->rank() == 1) std::this_thread::sleep_for(60s);
  const auto start = std::chrono::steady_clock::now();
  try {
    static_cast<void>(network.train(step, ranks, 1, 10));
  } catch (const ts::Error& error) {
    require(std::chrono::steady_clock::now() - start < 20s, "the error came late");
    std::cout << error.what() << '\n' << std::flush;
    throw;
  }
}

/// D5: the handle to the ranks goes before the program, and then an exception takes the program.
void dropped_early(ts::Ranks ranks, ts::Device device) {
  const Network network(1);
  ts::Program step = network.compile({.device = device, .sharding = {std::exchange(ranks, nullptr), 3}});
  step(network.x = Floats(18 * Network::rows / 2, 1));
  require(std::isfinite(step.read(*network.loss)), "D5");
  step();
  throw std::runtime_error("thrown on purpose");
}

#if TSCHED_HAS_NCCL
/// A communicator that the user has made, and that stays theirs.
void own_communicator(const ts::Ranks& ranks) {
  ncclUniqueId id{};
  require(ncclGetUniqueId(&id) == ncclSuccess, "NCCL's id");
  std::memcpy(&id, ranks->exchange(std::as_bytes(std::span(&id, 1))).data(), sizeof id);
  ncclComm_t comm = nullptr;
  require(ncclCommInitRank(&comm, ranks->size(), id, ranks->rank()) == ncclSuccess, "NCCL's start");
  for (int use = 0; use < 2; ++use) d1_two_uses_of_one_weight(ts::nccl_ranks(comm), ts::Device::cuda);
  require(ncclCommDestroy(comm) == ncclSuccess, "NCCL's end");
}
#endif

}  // namespace

int main(int argc, char** argv) try {
  const std::string which = argc > 1 ? argv[1] : "";
  const ts::Device device = argc > 2 && std::string(argv[2]) == "cuda" ? ts::Device::cuda : ts::Device::host;
  if (device == ts::Device::cuda && !ts::has_gpu()) {
    std::cout << "there is no GPU\n";
    return 0;
  }
  if (which == "stops") a_rank_stops(ts::mpi_ranks({.device = device, .timeout = 10s}), device);
  if (which == "dropped") dropped_early(ts::mpi_ranks({.device = device}), device);
  require(which == "cases", "the cases are: cases, stops, dropped");

  const ts::Ranks ranks = ts::mpi_ranks({.device = device});
  d1_two_uses_of_one_weight(ranks, device);
  d2_different_costs(ranks, device);
  d3_different_graphs(ranks, device);
  d4_every_stage_equals_one_rank(ranks, device);
  parts_of_whole_values(ranks, device);
#if TSCHED_HAS_NCCL
  if (device == ts::Device::cuda) own_communicator(ranks);
#endif
  const std::string path = std::filesystem::temp_directory_path() / ("tsched-ranks-" + std::to_string(::getppid()));
  checkpoints_change_ranks(ranks, device, path);
  if (ranks->rank() == 0) std::filesystem::remove(path);
  std::cout << "all cases hold\n";
} catch (const std::exception& error) {
  std::cerr << "tsched-ranks: " << error.what() << '\n';
  return 1;
}
