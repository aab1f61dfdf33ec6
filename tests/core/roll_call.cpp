#include "tsched/core/roll_call.hpp"

#include <doctest/doctest.h>

#include <cstring>
#include <deque>
#include <functional>

#include "tsched/core/definitions.ipp"

namespace roll_call_tests {

namespace ts = tsched;
using ts::detail::Memory;

/// Like a GPU's queue, it does its work later.
class LateQueue final : public ts::detail::Queue {
 public:
  std::deque<std::function<void()>> work;
  int waits = 0;

  void catch_up() {
    for (; !work.empty(); work.pop_front()) work.front()();
  }

  [[nodiscard]] Memory allocate(std::int64_t bytes) override {
    const auto block = std::make_shared<std::vector<std::byte>>(bytes);
    return {block, block->data()};
  }
  [[nodiscard]] Memory allocate_on_host(std::int64_t bytes) override { return allocate(bytes); }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    work.emplace_back([=] { std::memcpy(to, from, bytes); });
  }
  void wait() override {
    ++waits;
    catch_up();
  }
  [[nodiscard]] std::optional<ts::CudaStream> cuda_stream() override { return ts::CudaStream{}; }
  [[nodiscard]] std::unique_ptr<ts::detail::Stopwatch> make_stopwatch() override {
    return std::make_unique<Watch>(*this);
  }

  // A roll call needs none of the rest.
  [[nodiscard]] std::string name() const override { return "late"; }
  [[nodiscard]] std::int64_t available_bytes() const override { return 0; }
  void upload(std::byte* /*to*/, std::span<const std::byte> /*data*/) override { FAIL("it may wait"); }
  void download(std::span<std::byte> /*to*/, const std::byte* /*from*/) override { FAIL("it waits"); }
  void upload_together(std::span<const ts::detail::Upload> /*uploads*/) override { FAIL("it may wait"); }
  void watch(ts::Ranks /*ranks*/) override {}
  [[nodiscard]] bool stages(std::int64_t /*bytes*/) const override { return false; }
  [[nodiscard]] Memory keep(const std::byte* /*from*/, std::size_t /*bytes*/) override { return nullptr; }
  [[nodiscard]] bool holds(const std::byte* /*pointer*/) const override { return true; }
  void enter(ts::CudaStream /*stream*/) override {}
  void leave() noexcept override {}
  [[nodiscard]] bool is_recording() const override { return false; }

 private:
  struct Watch final : ts::detail::Stopwatch {
    explicit Watch(LateQueue& owner) : queue(&owner) {}
    void start() override { time.reset(); }
    void stop() override {
      queue->work.emplace_back([this] { time = 1; });
    }
    [[nodiscard]] std::optional<double> microseconds() const override { return time; }

    LateQueue* queue;
    std::optional<double> time;
  };
};

/// Rank 0 of two. Rank 1 repeats what this one sent in the round that `echoes` gives, or else in the same round.
struct Echo final : ts::Communicator {
  explicit Echo(LateQueue& late) : queue(&late) {}

  [[nodiscard]] int rank() const override { return 0; }
  [[nodiscard]] int size() const override { return 2; }
  [[nodiscard]] std::vector<std::byte> exchange(std::span<const std::byte> /*mine*/) override { return {}; }

  void run(ts::Collective /*kind*/, std::span<const Message> messages, std::optional<ts::CudaStream>) override {
    queue->work.emplace_back([this, message = messages[0], round = echoes] {
      sent.emplace_back(message.from.begin(), message.from.end());
      std::ranges::copy(round ? sent.at(*round) : sent.back(), std::ranges::copy(sent.back(), message.to.begin()).out);
    });
  }

  void check(std::chrono::steady_clock::duration waited) override {
    was_ended = waited > default_timeout;
    if (was_ended) throw ts::Error("they did not answer");
  }

  LateQueue* queue;
  std::vector<std::vector<std::byte>> sent;
  std::optional<std::size_t> echoes;
  bool was_ended = false;
};

struct Rank {
  LateQueue queue;
  std::shared_ptr<Echo> ranks = std::make_shared<Echo>(queue);
  ts::detail::RollCall roll_call{ranks, queue};
};

std::vector<ts::Size> rows(int count) { return {{"batch", count}}; }

const char* const two_and_three =
    "the ranks disagree: rank 1 and rank 0 have different sizes, {batch = 2} and {batch = 3}";

TEST_CASE_FIXTURE(Rank, "runs that keep within two of the device never wait for a roll call") {
  for (int run = 0; run < 20; ++run) {
    roll_call.before_run(rows(run));
    if (run % 3 == 2) queue.catch_up();
  }
  CHECK(queue.waits == 0);
  roll_call.settle();
  CHECK(ranks->sent.size() == 20);
}

TEST_CASE_FIXTURE(Rank, "a run that was queued at other sizes ends at the next wait, and loses the ranks") {
  roll_call.before_plan(rows(2));
  ranks->echoes = 0;
  roll_call.before_run(rows(3));
  roll_call.check({});
  queue.catch_up();
  CHECK_THROWS_WITH_AS(roll_call.check({}), two_and_three, ts::Error);
  CHECK(ranks->was_ended);
  CHECK_THROWS_WITH_AS(roll_call.before_run(rows(2)), two_and_three, ts::Error);
}

TEST_CASE_FIXTURE(Rank, "ranks that all plan for different sizes can go on") {
  roll_call.before_plan(rows(2));
  ranks->echoes = 0;
  CHECK_THROWS_WITH_AS(roll_call.before_plan(rows(3)), two_and_three, ts::Error);
  CHECK_FALSE(ranks->was_ended);
  CHECK_NOTHROW(roll_call.before_plan(rows(2)));
}

TEST_CASE_FIXTURE(Rank, "the sizes of a run without collectives are compared at the next that has some") {
  roll_call.defer(rows(2));
  roll_call.before_run(rows(2));
  ranks->echoes = 0;
  roll_call.defer(rows(3));
  roll_call.before_run(rows(2));
  CHECK_THROWS_WITH(roll_call.settle(),
                    "the ranks disagree: rank 1 and rank 0 have different sizes in an earlier call");
}

}  // namespace roll_call_tests
