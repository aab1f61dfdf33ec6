// tsched-ranks CASE [host|cuda], under mpirun: what takes two real processes.

#include <cstring>
#include <filesystem>
#include <future>
#include <iostream>
#include <thread>
#include <tsched/mpi.hpp>

#include "ranks/graph_order.hpp"
#include "support/ranks_cases.hpp"

namespace {

using namespace ranks_cases;
using namespace std::chrono_literals;

/// Rank 1 stops taking part. The others must get an error in time, and all must then be able to exit.
void a_rank_stops(const ts::Ranks& ranks, ts::Device device) {
  const Network network(1);
  ts::Program step = network.compile({.device = device, .sharding = {ranks, 3}});
  static_cast<void>(network.train(step, ranks, 0, 1));
  if (ranks->rank() == 1) std::this_thread::sleep_for(120s);
  const auto start = std::chrono::steady_clock::now();
  try {
    static_cast<void>(network.train(step, ranks, 1, 10));
  } catch (const ts::Error& error) {
    require(std::chrono::steady_clock::now() - start < 20s, "the error came late");
    std::cout << error.what() << '\n' << std::flush;
    throw;
  }
}

/// The caller's handle to the ranks is dropped before the program, which an exception then destroys in mid-run.
void dropped_early(ts::Ranks ranks, ts::Device device) {
  const Network network(1);
  ts::Program step = network.compile({.device = device, .sharding = {std::exchange(ranks, nullptr), 3}});
  step(network.x = Floats(18 * Network::rows / 2, 1));
  require(std::isfinite(step.read(*network.loss)), "the loss after the ranks' handle is dropped");
  step();
  throw std::runtime_error("thrown on purpose");
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const ts::Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

/// Parts go in pieces, which keeps every count and stride within 32 bits. It runs on a thread that has chosen no GPU.
void large_parts(const ts::Ranks& ranks) {
  const std::size_t count = (std::getenv("TSCHED_TEST_FULL") != nullptr ? 513 << 20 : 3 << 20) + 5;
  std::vector<std::uint32_t> mine(count);
  for (std::size_t i = 0; i < count; ++i) mine[i] = static_cast<std::uint32_t>(ranks->rank() * count + i);
  const std::vector<std::byte> all =
      std::async(std::launch::async, [&] { return ranks->exchange(std::as_bytes(std::span(mine))); }).get();
  const auto* words = reinterpret_cast<const std::uint32_t*>(all.data());
  std::size_t right = 0;
  while (right < all.size() / 4 && words[right] == right) ++right;
  require(right == count * ranks->size(), "a large exchange is wrong at " + std::to_string(right));
}

void large_sums(const ts::Ranks& ranks) {
  constexpr std::size_t part = (2 << 20) + 5;
  Floats terms(2 * part);
  for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = static_cast<float>(i + ranks->rank());
  for (const ts::Collective kind : {ts::Collective::all_reduce, ts::Collective::reduce_scatter}) {
    const bool is_whole = kind == ts::Collective::all_reduce;
    Floats sums(is_whole ? terms.size() : part);
    const ts::Communicator::Message message{std::as_bytes(std::span(terms)), std::as_writable_bytes(std::span(sums))};
    ranks->run(kind, {&message, 1}, std::nullopt);
    const std::size_t first = is_whole ? 0 : ranks->rank() * part;
    std::size_t right = 0;
    while (right < sums.size() && sums[right] == static_cast<float>(2 * (first + right) + 1)) ++right;
    require(right == sums.size(), "a large sum is wrong at " + std::to_string(right));
  }
}

/// Rank 1 joins a collective that rank 0 has given up, and whose memory has another use by then.
void a_rank_is_late() {
  const ts::Ranks ranks = ts::mpi_ranks({.device = ts::Device::host, .timeout = 2s});
  const Floats mine(8, 1);
  Floats all(16);
  const ts::Communicator::Message message{std::as_bytes(std::span(mine)), std::as_writable_bytes(std::span(all))};
  const auto gather = [&] { ranks->run(ts::Collective::all_gather, {&message, 1}, std::nullopt); };
  if (ranks->rank() == 0) {
    require(error_of(gather).ends_with("they did not answer in 2000 ms"), "the wait must end");
    require(error_of(gather) == "the other ranks were lost", "the ranks must stay lost");
    std::ranges::fill(all, 7.0F);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (ranks->rank() == 1) gather();
  MPI_Barrier(MPI_COMM_WORLD);
  require(all == Floats(16, ranks->rank() == 0 ? 7 : 1), "MPI wrote to memory that was no longer its own");
}

/// The program has called MPI_Init, which allows no other thread.
void plain_start(ts::Device device) {
  const ts::Ranks ranks = ts::mpi_ranks({.device = device});
  const Network network(1);
  ts::Program alone = network.compile({.device = ts::Device::host});
  ts::Program step = network.compile({.device = device, .sharding = {ranks, 3}});
  require_close(network.train(step, ranks, 0, 3), network.train(alone, nullptr, 0, 3), "after MPI_Init");
  if (device != ts::Device::host) return;
  const auto exchange = [&] { static_cast<void>(ranks->exchange(std::array<std::byte, 1>{})); };
  require(std::async(std::launch::async, error_of, exchange).get().starts_with("only the thread that started MPI"),
          "another thread must be refused");
}

/// Both ranks have plans for 2 and 3 rows. Rank 0 calls with `first` rows and rank 1 with `second`.
void different_sizes(ts::Device device, int first, int second, int accumulate) {
  const ts::Ranks ranks = ts::mpi_ranks({.device = device});
  ts::Graph g;
  const auto x = g.input<float, Shape<batch>>("x");
  ts::minimize(mean(x * g.parameter<float, Shape<>>("w")), ts::Sgd{.rate = 1}, {.accumulate = accumulate});
  ts::Program step = ts::compile(g, {.sizes = {batch = 2}, .device = device, .sharding = {ranks}});
  const auto update = [&](int rows, int last_rows) {
    for (int run = 1; run <= accumulate; ++run) step(x = Floats(run < accumulate ? rows : last_rows, 1));
    step.wait();
  };
  for (const int rows : {2, 3}) update(rows, rows);

  const int mine = ranks->rank() == 0 ? first : second;
  const std::string error = error_of([&] { update(mine, accumulate == 1 ? mine : 2); });
  require(error.find("rank 1 and rank 0 have different sizes") != std::string::npos, error);
  if (accumulate > 1) return;
  const std::string sizes = ", {batch = " + std::to_string(second) + "} and {batch = " + std::to_string(first) + "}";
  require(error.ends_with(sizes), error);
  if (device == ts::Device::cuda && std::min(first, second) <= 3) {
    require(error_of([&] { update(2, 2); }).ends_with(sizes), "a run that was queued loses the ranks");
  } else {
    update(2, 2);
    require(step.state().get("w").values<float>() == Floats{-3}, "the refused call must change nothing");
  }
}

#if TSCHED_HAS_NCCL
/// A communicator that the user has made, and that stays theirs.
void own_communicator(const ts::Ranks& ranks, bool blocks) {
  ncclUniqueId id{};
  require(ncclGetUniqueId(&id) == ncclSuccess, "NCCL's id");
  std::memcpy(&id, ranks->exchange(std::as_bytes(std::span(&id, 1))).data(), sizeof id);
  ncclComm_t comm = nullptr;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocks ? 1 : 0;
  ts::detail::nccl::require(ncclCommInitRankConfig(&comm, ranks->size(), id, ranks->rank(), &config));
  for (int use = 0; use < 2; ++use) weight_used_twice_is_averaged(ts::nccl_ranks(comm), ts::Device::cuda);
  ts::detail::nccl::require(ncclCommDestroy(comm));
}
#endif

void shared_cases(ts::Device device) {
  const ts::Ranks ranks = ts::mpi_ranks({.device = device});
  weight_used_twice_is_averaged(ranks, device);
  different_costs_keep_one_order(ranks, device);
  different_graphs_are_refused(ranks, device);
  every_stage_equals_one_rank(ranks, device);
  parts_of_whole_values(ranks, device);
  ranks_count_by_their_labelled_rows(ranks, device);
  a_fault_on_one_rank_changes_no_rank(ranks, device);
  const std::string path = std::filesystem::temp_directory_path() / ("tsched-ranks-" + std::to_string(::getppid()));
  checkpoints_change_ranks(ranks, device, path);
  if (ranks->rank() == 0) std::filesystem::remove(path);
}

void after_mpi_init(const std::function<void()>& work) {
  MPI_Init(nullptr, nullptr);
  work();
  MPI_Finalize();
}

void run_case(const std::string& which, ts::Device device) {
  const auto ranks = [&] { return ts::mpi_ranks({.device = device}); };
  const std::map<std::string, std::function<void()>> cases{
      {"cases", [&] { shared_cases(device); }},
      {"stops", [&] { a_rank_stops(ts::mpi_ranks({.device = device, .timeout = 10s}), device); }},
      {"dropped", [&] { dropped_early(ranks(), device); }},
      {"large", [&] { large_parts(ranks()); }},
      {"sums", [&] { large_sums(ranks()); }},
      {"late", [&] { after_mpi_init(a_rank_is_late); }},
      {"plain", [&] { after_mpi_init([&] { plain_start(device); }); }},
      {"both-new", [&] { different_sizes(device, 4, 5, 1); }},
      {"one-cached", [&] { different_sizes(device, 2, 5, 1); }},
      {"both-cached", [&] { different_sizes(device, 2, 3, 1); }},
      {"accumulated", [&] { different_sizes(device, 2, 3, 2); }},
#if TSCHED_HAS_NCCL
      {"own", [&] { own_communicator(ranks(), true); }},
      {"nonblocking", [&] { own_communicator(ranks(), false); }},
      {"order", [&] { collectives_lie_on_one_path(ranks()); }},
#endif
  };
  require(cases.contains(which), "there is no case '" + which + "'");
  cases.at(which)();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string which = argc > 1 ? argv[1] : "";
  const ts::Device device = argc > 2 && std::string(argv[2]) == "cuda" ? ts::Device::cuda : ts::Device::host;
  if (device == ts::Device::cuda && !(TSCHED_HAS_NCCL && ts::has_gpu())) {
    std::cout << "there is no GPU, or no NCCL\n";
    return 0;
  }
  run_case(which, device);
  std::cout << "the case holds\n";
} catch (const std::exception& error) {
  std::cerr << "tsched-ranks: " << error.what() << '\n';
  return 1;
}
