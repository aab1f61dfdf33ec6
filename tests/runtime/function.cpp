#include <cmath>
#include <deque>

#include "support/device_buffer.hpp"

namespace function_tests {

using namespace testing;

Floats wave(std::int64_t count, float phase) {
  Floats values(count);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = std::sin(phase + 0.7F * static_cast<float>(i)) / 4;
  return values;
}

/// Memory for a call: a wave in each port, and blocks of NaNs.
struct Memory {
  Memory(const ts::Function& function, Device device, float phase) {
    for (const ts::Function::Port& port : function.ports())
      addresses.push_back(ports.emplace_back(device, wave(port.type.bytes() / 4, phase++)).data());
    const ts::Function::Bytes bytes = function.bytes();
    for (const std::int64_t size : {bytes.saved, bytes.forward_scratch, bytes.backward_scratch})
      blocks.emplace_back(device, Floats(size / 4 + 1, NAN));
  }

  [[nodiscard]] ts::Function::Frame forward() const { return {addresses, blocks[0].data(), blocks[1].data()}; }
  [[nodiscard]] ts::Function::Frame backward() const { return {addresses, blocks[0].data(), blocks[2].data()}; }

  std::deque<DeviceBuffer> ports;
  std::deque<DeviceBuffer> blocks;
  std::vector<void*> addresses;
};

/// Its ports are x, w, dy, y, dx and dw. Backward needs little of what forward computes.
ts::Graph network() {
  ts::Graph g;
  const Value x = input(g, "x", {16, 32});
  const Value w = input(g, "w", {32, 32});
  const Value dy = input(g, "dy", {16, 32});
  const Value wide = stop_gradient(matmul(tanh(matmul(x, ts::concat({w, w, w, w}, 1))), ts::concat({w, w, w, w}, 0)));
  const Value y = matmul(tanh(matmul(x, w)) + wide, w);
  output(y);
  const Value loss = outside_loss(y * y, dy);
  for (const Value by : {x, w}) output(gradient(loss, by));
  return g;
}

TEST_ON_DEVICES("a function's pending forwards each give a split program's gradients") {
  const ts::Graph g = network();
  for (const bool is_tight : {false, true}) {
    ts::Options options{.device = device};
    if (is_tight) options.memory_budget = ts::compile_function(g, options).report().peak_bytes() - 1;
    if (is_tight && device == Device::cuda) continue;  // A library's workspace may leave nothing to give up.
    ts::Function function = ts::compile_function(g, options);
    CHECK(function.report().peak_bytes() <= options.memory_budget.value_or(INT64_MAX));
    CHECK_FALSE(function.ports()[3].in_backward);

    std::deque<Memory> calls;
    for (const float phase : {0.F, 9.F}) function.forward(calls.emplace_back(function, device, phase).forward());
    function.wait();
    ts::SplitProgram reference = ts::compile_split(g, {.device = device});
    for (const Memory& call : calls) {
      const Floats y = call.ports[3].get();
      call.ports[3].set(Floats(y.size(), NAN));
      function.backward(call.backward());
      function.wait();

      const std::vector<Floats> given{call.ports[0].get(), call.ports[1].get(), call.ports[2].get()};
      const auto bind = [&](std::size_t i) {
        return ts::Binding{function.ports()[i].name, DType::f32, std::as_bytes(std::span(given[i]))};
      };
      reference.backward(reference.forward(bind(0), bind(1)).saved, bind(2));
      for (const std::size_t port : {3, 4, 5}) {
        const Floats expected = reference.read_output(function.ports()[port].name).values<float>();
        const Floats found = port == 3 ? y : call.ports[port].get();
        CHECK(std::ranges::equal(found, expected, [](float a, float b) { return std::abs(a - b) < 1e-4F; }));
      }
    }
  }
}

TEST_CASE("a function keeps for backward less than its arena") {
  const ts::Function::Bytes bytes = ts::compile_function(network(), {.device = Device::host}).bytes();
  CHECK(bytes.saved > 0);
  CHECK(bytes.forward_scratch > 0);
}

TEST_ON_DEVICES("a function captures only addresses that come again") {
  ts::Graph g;
  output(input(g, "x", {64}) * 2);
  ts::Function function = ts::compile_function(g, {.device = device});
  const DeviceBuffer x(device, Floats(64, 1));
  const DeviceBuffer y(device, Floats(64 * 200));
  const auto run = [&](int row) { function.forward({std::array<void*, 2>{x.data(), y.data() + 64 * row}}); };
  for (int row = 0; row < 200; ++row) run(row);
  run(0);
  CHECK(function.report().captures == 0);
  for (const int row : {0, 199, 0, 199}) run(row);
  CHECK(function.report().captures == 2);
  function.wait();
  CHECK(y.get() == Floats(64 * 200, 2));
}

TEST_ON_DEVICES("a function refuses memory that it cannot use") {
  ts::Function function = ts::compile_function(network(), {.device = device});
  Memory memory(function, device, 0);
  CHECK_REFUSED(function.forward({}), "6 ports", "0 addresses");
  CHECK_REFUSED(function.forward({memory.addresses}), "the saved block is missing");
  memory.addresses[3] = memory.addresses[1];
  CHECK_REFUSED(function.forward(memory.forward()), "input 'w'", "port 3", "overlap");
  memory.addresses[0] = reinterpret_cast<std::byte*>(memory.ports[0].data()) + 2;
  CHECK_REFUSED(function.forward(memory.forward()), "input 'x' is not aligned");
}

TEST_CASE("a function has no state") {
  ts::Graph weighted;
  output(parameter(weighted, "w", {4}));
  CHECK_REFUSED(ts::compile_function(weighted), "'w'", here(-1), "must be an input");
  ts::Graph random;
  output(ts::random_uniform(random, {4}));
  CHECK_REFUSED(ts::compile_function(random), "seed_input");
  CHECK_REFUSED(ts::seed_input(random), "before the graph's first random op");
}

TEST_ON_DEVICES("equal seeds from the caller give equal numbers") {
  ts::Graph g;
  const ts::InputValue seed = ts::seed_input(g);
  const std::string first = output(ts::random_uniform(g, {8}));
  const std::string second = output(ts::random_uniform(g, {8}));
  ts::Program program = ts::compile(g, {.device = device});
  const auto draw = [&](std::int64_t number) {
    program(seed = ts::Array(std::vector{number}, {}));
    return read(program, first);
  };
  const Floats once = draw(1);
  CHECK(once != read(program, second));
  CHECK(once != draw(2));
  CHECK(once == draw(1));
}

TEST_ON_DEVICES("a state and its programs take their memory from its allocator, and give it back") {
  const std::shared_ptr<ts::detail::Queue> source = ts::detail::open_queue(device);
  std::int64_t held = 0;
  const ts::Allocator allocator = [&](std::int64_t bytes) {
    const std::shared_ptr<std::byte> block = source->allocate(bytes + 4);
    held += bytes;
    return std::shared_ptr<std::byte>(block.get() + 4, [&held, bytes, block](std::byte*) { held -= bytes; });
  };
  {
    ts::Graph g;
    const Value w = parameter(g, "w", {64, 64}, 0.5);
    const std::string y = output(sum(matmul(w, w), {0, 1}));
    ts::Program program = ts::compile(g, {.state = ts::State(device, allocator)});
    program();
    CHECK(read(program, y) == Floats{65536});
    CHECK(held >= program.report().peak_bytes());
  }
  CHECK(held == 0);
}

TEST_CASE("a site may be a line of another language") {
  ts::Graph g;
  output(tanh(input(g, "x", {4}), ts::Site("model.py", 12)), ts::Site("model.py", 12));
  check_says(to_html(ts::compile(g, {.device = Device::host}).report()), {"model.py:12"});
}

}  // namespace function_tests
