#include <memory>

#include "support/device_buffer.hpp"
#include "support/testing.hpp"

namespace adoption_tests {

using namespace testing;

/// One step takes w[i][j][k] to `0.5 * w - (100 * i + 10 * j + k)`.
ts::Graph shrinking(const std::vector<int>& file_axes = {0, 1, 2}) {
  Floats places;
  for (int i = 0; i < 12; ++i) {
    const int place = i / 6 * 100 + i / 2 % 3 * 10 + i % 2;
    places.push_back(static_cast<float>(place));
  }
  const ts::Array factors = ts::Array(places, {2, 3, 2}).transpose(ts::detail::inverse(file_axes));
  ts::Graph g;
  const Value w = g.parameter("w", {DType::f32, dims(factors.shape())}, {.file_axes = file_axes});
  ts::minimize(sum(w * ts::constant(g, factors), {}), ts::Sgd{.rate = 1, .weight_decay = 0.5});
  return g;
}

TEST_ON_DEVICES("adopted memory is updated where it lies, whatever its strides and the declared layout") {
  for (const Sizes& strides : {Sizes{6, 2, 1}, Sizes{6, 1, 3}, Sizes{1, 4, 2}}) {
    for (const std::vector<int>& declared : {std::vector{0, 1, 2}, std::vector{2, 0, 1}}) {
      const DeviceBuffer memory(device, Floats(12, 8));
      ts::State state(device);
      state.adopt("w", {.data = memory.data(), .shape = {2, 3, 2}, .strides = strides});
      ts::Program step = ts::compile(shrinking(declared), {.state = state});
      step();
      step.wait();
      const Floats lying = memory.get();
      const Floats read = state.get("w").values<float>();
      for (int i = 0; i < 12; ++i) {
        const int place = i / 6 * 100 + i / 2 % 3 * 10 + i % 2;
        CHECK(read[i] == 4 - place);
        CHECK(lying[i / 6 * strides[0] + i / 2 % 3 * strides[1] + i % 2 * strides[2]] == 4 - place);
      }
    }
  }
}

TEST_ON_DEVICES("a program sees writes to adopted memory, and follows it when it moves") {
  auto first = std::make_shared<DeviceBuffer>(device, Floats(12, 8));
  const std::weak_ptr<DeviceBuffer> watched = first;
  ts::State state(device);
  state.adopt("w", {.data = first->data(), .shape = {2, 3, 2}, .owner = first});
  ts::Program step = ts::compile(shrinking(), {.state = state});
  CHECK(step.report().state_bytes == ts::compile(shrinking(), {.device = device}).report().state_bytes - 256);
  first->set(Floats(12, 20));
  first.reset();
  step();
  CHECK(state.get("w").values<float>()[0] == 10);

  const DeviceBuffer second(device, Floats(12, 6));
  state.adopt("w", {.data = second.data(), .shape = {2, 3, 2}});
  CHECK(watched.expired());
  step();
  step.wait();
  CHECK(second.get()[0] == 3);
}

TEST_ON_DEVICES("an input that borrows adopted memory has the values from before the update") {
  const DeviceBuffer memory(device, {1, 2, 3, 4});
  ts::State state(device);
  state.adopt("w", {.data = memory.data(), .shape = {4}});
  ts::Graph g;
  const auto x = g.input<float, Shape<4>>("x");
  const Value w = g.variable("w", {DType::f32, {4}});
  assign(w, w + flip(Value(x), 0));
  ts::Program step = ts::compile(g, {.state = state});
  step(x = memory.borrowed());
  step.wait();
  CHECK(memory.get() == Floats(4, 5));
  check_says(step.report().fallbacks.at(0).reason, {"overlaps"});
}

TEST_CASE("memory that does not suit its tensor is refused, and nothing changes") {
  Floats memory(24, 8);
  ts::State state(Device::host);
  const auto adopt = [&](const Sizes& shape, const Sizes& strides) {
    state.adopt("w", {.data = memory.data(), .shape = shape, .strides = strides});
  };
  CHECK_REFUSED(state.adopt("w", {}), "'w'", "not to memory");
  CHECK_REFUSED(adopt({2, 3, 2}, {12, 4, 2}), "[12, 4, 2] are not dense");
  CHECK_REFUSED(adopt({2, 3, 2}, {0, 2, 1}), "not dense");
  CHECK_REFUSED(adopt({2, 0}, {}), "no elements");
  adopt({3, 4}, {});
  CHECK_REFUSED(ts::compile(shrinking(), {.state = state}), "'w' is f32[2, 3, 2]", "adopted memory is f32[3, 4]");
  adopt({2, 3, 2}, {});
  ts::Program step = ts::compile(shrinking(), {.state = state});
  CHECK_REFUSED(adopt({2, 3, 2}, {6, 1, 3}), "adopt it before compiling");
  step();
  CHECK(memory[1] == 3);
}

TEST_CASE("adopted tensors may overlap only while neither is written") {
  Floats memory(6, 1);
  ts::State state(Device::host);
  state.adopt("a", {.data = memory.data(), .shape = {4}});
  state.adopt("b", {.data = memory.data() + 2, .shape = {4}});
  ts::Graph g;
  const Value a = g.variable("a", {DType::f32, {4}});
  const Value both = a + g.variable("b", {DType::f32, {4}});
  const auto total = g.output(sum(both, {}));
  CHECK(ts::compile(g, {.state = state})().read(total).values<float>()[0] == 8);
  assign(a, both);
  CHECK_REFUSED(ts::compile(g, {.state = state}), "'a' and 'b' share memory");
}

TEST_ON_DEVICES("programs that share an arena follow it as it grows and is freed") {
  const ts::State state(device);
  const auto summing = [&](std::int64_t count) {
    ts::Graph g;
    const Value ones = stored(broadcast(g.variable("one", {DType::f32}, {.initial = 1}), {count}) + 0.5);
    const auto total = g.output(sum(ones, {}));
    return std::pair(ts::compile(g, {.state = state, .share_arena = true}), total);
  };
  auto [small, of_small] = summing(64);
  const std::int64_t alone = small.report().arena_bytes;
  auto [large, of_large] = summing(4096);
  CHECK(small.report().arena_bytes > alone);
  CHECK(small.report().arena_bytes == large.report().arena_bytes);
  for (int round = 0; round < 2; ++round) {
    CHECK(small().read(of_small).values<float>()[0] == 96);
    CHECK(large().read(of_large).values<float>()[0] == 6144);
    large.reset();
  }
}

}  // namespace adoption_tests
