#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "tsched/algo/check_graph.hpp"
#include "tsched/algo/dag.hpp"
#include "tsched/algo/plan/timeline.hpp"

namespace tsched::algo {

/// Nodes on streams. Each stream runs its own in launch order.
struct Coloring {
  /// The nodes in launch order.
  std::vector<std::size_t> order{};
  /// For each node, its stream.
  std::vector<int> streams{};
  /// For each node, the nodes on other streams that it waits for. None is implied by the rest, or by stream order.
  std::vector<std::vector<std::size_t>> waits{};
  /// Predicted, in the unit of the costs.
  double makespan = 0;
};

}  // namespace tsched::algo

namespace tsched::detail::planning {

/// Stream coloring: assigns jobs to streams in the order they start, without delaying any. Vector clocks tell which
/// waits are already implied.
class StreamColorer {
 public:
  StreamColorer(const Timeline& timeline, std::size_t streams)
      : timeline_(timeline),
        width_(streams),
        clocks_(timeline.order.size() * streams),
        stream_(timeline.order.size()),
        waits_(timeline.order.size()),
        predecessors_(timeline.order.size()) {}

  /// Every one of `inputs` has ended, on the timeline, when `job` starts.
  void assign(std::size_t job, const Indices& inputs) {
    Indices latest(tails_.size(), none);
    for (const std::size_t input : inputs) {
      std::size_t& kept = latest[stream_[input]];
      if (kept == none || timeline_.begin[kept] < timeline_.begin[input]) kept = input;
    }
    for (const std::size_t input : latest) {
      if (input != none) follow(job, input);
    }

    const std::size_t stream = stream_[job] = choose_stream(job, latest);
    if (stream < tails_.size()) {
      follow(job, latest[stream] = std::exchange(tails_[stream], job));
    } else {
      tails_.push_back(job);
    }

    std::erase(latest, none);
    for (const std::size_t input : latest) {
      const auto implies = [&](std::size_t other) { return precedes(input, other); };
      if (std::any_of(latest.begin(), latest.end(), implies)) continue;
      predecessors_[job].push_back(input);
      if (stream_[input] != stream) waits_[job].push_back(input);
    }
  }

  [[nodiscard]] algo::Coloring finish(const std::vector<Timing>& timings) && {
    algo::Coloring coloring{.order = sort_topologically(predecessors_, {}),
                            .waits = std::move(waits_),
                            .makespan = simulate(predecessors_, timings)};
    for (const std::size_t stream : stream_) coloring.streams.push_back(static_cast<int>(stream));
    return coloring;
  }

 private:
  [[nodiscard]] bool precedes(std::size_t early, std::size_t late) const {
    return clocks_[late * width_ + stream_[early]] > timeline_.begin[early];
  }

  void follow(std::size_t job, std::size_t input) {
    std::size_t* clock = &clocks_[job * width_];
    for (const std::size_t s : indices_of(tails_)) clock[s] = std::max(clock[s], clocks_[input * width_ + s]);
    clock[stream_[input]] = std::max(clock[stream_[input]], timeline_.begin[input] + 1);
  }

  /// A job must follow its stream's last job, which may add a false dependency. So prefer a stream whose last job is a
  /// direct input, then one where it is an indirect input, then a new stream, and then the one idle for longest.
  [[nodiscard]] std::size_t choose_stream(std::size_t job, const Indices& latest) const {
    enum Match : std::uint8_t { direct, implied, fresh, idle, busy };
    std::pair<Match, std::size_t> best{tails_.size() < width_ ? fresh : busy, 0};
    std::size_t choice = tails_.size();
    for (const std::size_t stream : indices_of(tails_)) {
      const std::size_t tail = tails_[stream];
      if (timeline_.end[tail] > timeline_.begin[job]) continue;
      const Match match = latest[stream] == tail ? direct : precedes(tail, job) ? implied : idle;
      const std::pair rank{match, match == idle ? timeline_.end[tail] : stream};
      if (rank < best) std::tie(best, choice) = std::pair{rank, stream};
    }
    return choice;
  }

  const Timeline& timeline_;
  std::size_t width_;
  /// For each job and stream, one more than the `begin` of the last job there that is known to precede it.
  Indices clocks_;
  Indices stream_, tails_;
  Adjacency waits_, predecessors_;
};

/// The most jobs that run at once.
[[nodiscard]] inline std::size_t width_of(const Timeline& timeline) {
  Indices ending(timeline.order.size() + 1);
  for (const std::size_t end : timeline.end) ++ending[end];
  std::size_t running = 0;
  std::size_t width = 1;
  for (const std::size_t tick : indices_of(timeline.order)) width = std::max(width, running += 1 - ending[tick]);
  return width;
}

/// Streams for a timeline that honours `inputs` and runs at most `streams` jobs at once.
[[nodiscard]] inline algo::Coloring color(const Adjacency& inputs, const std::vector<Timing>& timings,
                                          const Timeline& timeline, std::size_t streams) {
  // Having more streams than concurrent jobs avoids false dependencies. Many more would only widen the clocks.
  StreamColorer colorer(timeline, std::min(streams, 4 * width_of(timeline)));
  for (const std::size_t job : timeline.order) colorer.assign(job, inputs[job]);
  return std::move(colorer).finish(timings);
}

/// Makespans closer than this differ by rounding, or by less than any cost model knows.
inline constexpr double negligible_gain = 1e-4;

/// Bounds the memory of the vector clocks, which have an entry for each job and stream.
inline constexpr std::size_t most_streams = 128;

/// Above this many jobs, fewer alternatives are tried.
inline constexpr std::size_t large_graph = 5000;

/// The numbers of streams to try, rising. More streams can mislead a list scheduler, so fewer are tried too.
[[nodiscard]] inline Indices stream_counts(const Jobs& jobs, int streams) {
  constexpr std::size_t all_up_to = 8;
  const std::size_t most = std::min({static_cast<std::size_t>(streams), jobs.size(), most_streams});
  Indices counts;
  for (std::size_t count = 2; count < most && jobs.size() <= large_graph; count += count < all_up_to ? 1 : count) {
    counts.push_back(count);
  }
  if (most > 1) counts.push_back(most);
  return counts;
}

[[nodiscard]] inline algo::Coloring color_fastest(const Jobs& jobs, int streams) {
  algo::Coloring best = color(jobs.inputs, jobs.timings, Timeline::serial(jobs), 1);
  for (const std::size_t count : stream_counts(jobs, streams)) {
    if (least_makespan(jobs, count) >= best.makespan * (1 - negligible_gain)) continue;
    algo::Coloring next = color(jobs.inputs, jobs.timings, list_schedule(jobs, count, bottom_levels(jobs)), count);
    if (next.makespan < best.makespan * (1 - negligible_gain)) best = std::move(next);
  }
  return best;
}

/// `color_fastest` for nodes that are numbered in any order.
[[nodiscard]] inline algo::Coloring color_nodes(const Jobs& nodes, int streams, const NodeNames& name) {
  check_streams(streams);
  const Indices node_of = sort_topologically(nodes.inputs, name);
  const Indices job_of = positions_in(node_of, nodes.size());
  const auto renamed = [](Indices items, const Indices& names) {
    for (std::size_t& item : items) item = names[item];
    return items;
  };
  Jobs jobs;
  for (const std::size_t node : node_of) {
    check_timing(name, node, nodes.timings[node].cost, nodes.timings[node].share);
    jobs.inputs.push_back(renamed(nodes.inputs[node], job_of));
    jobs.timings.push_back(nodes.timings[node]);
  }
  const algo::Coloring colored = color_fastest(jobs, streams);
  algo::Coloring result{.order = renamed(colored.order, node_of), .makespan = colored.makespan};
  for (const std::size_t job : job_of) {
    result.streams.push_back(colored.streams[job]);
    result.waits.push_back(renamed(colored.waits[job], node_of));
  }
  return result;
}

}  // namespace tsched::detail::planning

namespace tsched::algo {

/// Puts the nodes on at most `streams` streams, by costs and the critical path, ignoring memory.
template <CostedDag G>
[[nodiscard]] Coloring color_streams(const G& dag, int streams) {
  namespace planning = detail::planning;
  planning::Jobs nodes{.inputs = planning::inputs_in(dag), .timings = {}};
  for (const std::size_t node : detail::indices_of(dag)) {
    nodes.timings.push_back({static_cast<double>(dag.cost(node)), planning::share_in(dag, node)});
  }
  return planning::color_nodes(nodes, streams, [&](std::size_t node) { return planning::name_in(dag, node); });
}

}  // namespace tsched::algo
