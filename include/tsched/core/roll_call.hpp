#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tsched/core/error.hpp"
#include "tsched/core/extent.hpp"
#include "tsched/core/hash.hpp"
#include "tsched/core/queue.hpp"

namespace tsched::detail {

/// Finds ranks that call with different sizes. Whether a rank goes on to run or to plan, its first collective is the
/// same small all-gather of its sizes. On a GPU that is queued like the run, and the host reads the answers once they
/// have come. The queue watches this in place of the ranks, so that they are read during any wait.
class RollCall final : public Communicator {
 public:
  RollCall(Ranks ranks, Queue& queue)
      : ranks_(std::move(ranks)),
        queue_(&queue),
        on_device_(queue.allocate(round_bytes())),
        on_host_(queue.allocate_on_host(round_bytes() * std::ssize(arrivals_))) {
    for (std::unique_ptr<Stopwatch>& arrival : arrivals_) arrival = queue.make_stopwatch();
  }

  [[nodiscard]] const Ranks& ranks() const { return ranks_; }

  /// Before planning, which waits for the other ranks anyway.
  void before_plan(std::span<const Size> sizes) {
    answer(sizes, true);
    settle();
  }

  /// Before a run that has collectives.
  void before_run(std::span<const Size> sizes) { answer(sizes, false); }

  /// For a run that only accumulates, and so has no collectives. Its sizes are compared with the next run's.
  void defer(std::span<const Size> sizes) { deferred_ = hash_text(text_of(sizes), deferred_); }

  /// Waits for the answers that are still to come.
  void settle() {
    if (read_ < asked_) queue_->wait();
    read_answers();
  }

  [[nodiscard]] int rank() const override { return ranks_->rank(); }
  [[nodiscard]] int size() const override { return ranks_->size(); }
  [[nodiscard]] std::vector<std::byte> exchange(std::span<const std::byte> mine) override {
    return ranks_->exchange(mine);
  }
  void run(Collective kind, std::span<const Message> messages, std::optional<CudaStream> stream) override {
    ranks_->run(kind, messages, stream);
  }
  void check(std::chrono::steady_clock::duration waited) override {
    read_answers();
    ranks_->check(waited);
  }

 private:
  struct Answer {
    std::uint64_t fingerprint = 0;
    bool plans = false;
    /// For the message, which may cut them short.
    std::array<char, 119> sizes{};
  };

  [[nodiscard]] static std::string text_of(std::span<const Size> sizes) {
    std::vector<std::string> each;
    for (const Size& size : sizes) each.push_back(cat(size.name, " = ", size.value));
    return cat("{", join(each), "}");
  }

  /// A round is each rank's answer, and then this rank's again, which is what it sends.
  [[nodiscard]] std::int64_t round_bytes() const { return (size() + 1) * static_cast<std::int64_t>(sizeof(Answer)); }
  [[nodiscard]] Stopwatch& arrival(std::size_t number) const { return *arrivals_[number % arrivals_.size()]; }
  [[nodiscard]] std::span<Answer> round(std::size_t number) const {
    const auto count = static_cast<std::size_t>(size()) + 1;
    return {reinterpret_cast<Answer*>(on_host_.get()) + number % arrivals_.size() * count, count};
  }

  void answer(std::span<const Size> sizes, bool plans) {
    read_answers();
    if (asked_ - read_ == arrivals_.size()) settle();
    const std::string text = text_of(sizes);
    Answer mine{mix(hash_text(text, std::exchange(deferred_, 0)), plans ? 1 : 0), plans};
    text.copy(mine.sizes.data(), mine.sizes.size() - 1);
    std::ranges::fill(round(asked_), mine);

    const std::span<std::byte> here = std::as_writable_bytes(round(asked_));
    const std::span<std::byte> there(on_device_.get(), here.size());
    const Message message{there.last(sizeof mine), there.first(there.size() - sizeof mine)};
    arrival(asked_).start();
    queue_->copy(there.data(), here.data(), here.size());
    ranks_->run(Collective::all_gather, {&message, 1}, queue_->cuda_stream());
    queue_->copy(here.data(), there.data(), here.size());
    arrival(asked_++).stop();
    if (!queue_->cuda_stream()) read_answers();
  }

  /// Compares the answers that have arrived, and throws if they differ.
  void read_answers() {
    if (!loss_.empty()) fail(loss_);
    while (read_ < asked_ && arrival(read_).microseconds()) {
      const std::span<const Answer> all = round(read_++);
      const auto odd =
          std::ranges::find_if(all, [&](const Answer& each) { return each.fingerprint != all[0].fingerprint; });
      if (odd == all.end()) continue;
      const std::string why =
          cat("the ranks disagree: rank ", odd - all.begin(), " and rank 0 have different sizes",
              odd->sizes == all[0].sizes ? " in an earlier call"
                                         : cat(", ", odd->sizes.data(), " and ", all[0].sizes.data()));
      if (queue_->cuda_stream() && !std::ranges::all_of(all, &Answer::plans)) give_up(why);
      fail(why);
    }
  }

  /// Aborts the collectives: some rank has already queued a run that would wait for ever.
  void give_up(const std::string& why) {
    loss_ = why;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));  // This rank's answer may still be on its way out.
    try {
      ranks_->check(std::chrono::steady_clock::duration::max());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has ended the collectives, as was wanted
    }
  }

  Ranks ranks_;
  Queue* queue_;
  /// The host stays within two runs of the device, so it never waits for one of these.
  std::array<std::unique_ptr<Stopwatch>, 4> arrivals_;
  Memory on_device_;
  Memory on_host_;
  /// Counts of rounds.
  std::size_t asked_ = 0;
  std::size_t read_ = 0;
  std::uint64_t deferred_ = 0;
  /// Why the ranks cannot be used again.
  std::string loss_;
};

}  // namespace tsched::detail
