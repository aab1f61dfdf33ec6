#include <sys/resource.h>

#include "io/scratch.hpp"
#include "support/testing.hpp"
#include "support/usage.hpp"

namespace file_tests {

using namespace testing;

struct Net {
  Net(Device device, ts::Mode mode, std::uint64_t seed) : graph(mode) {
    if (mode == ts::Mode::training) minimize(mean(y * y), ts::Sgd{.rate = 0.1, .momentum = 0.9});
    program = ts::compile(graph, {.deterministic = true, .device = device, .seed = seed});
  }

  void step() {
    Floats data(2 * 3 * 4 * 2);
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = std::sin(static_cast<float>(i));
    (*program)(x = data);
  }

  [[nodiscard]] ts::State state() const { return program->state(); }

  ts::Graph graph;
  ts::Input<float, Shape<2, 3, 4, 2>> x = graph.input<float, Shape<2, 3, 4, 2>>("x");
  ts::Output<float, Shape<2, 2, 2, 5>> features =
      graph.output(ts::nn::conv2d<5, ts::Pair{2, 3}, ts::nn::Conv2dOptions{.padding = 0, .bias = true}>("conv", x));
  ts::Tensor<float, Shape<2, 7>> y =
      ts::nn::linear<7>("fc", ts::mean<1, 2>(dropout(ts::nn::batch_norm("bn", features), 0.5)));
  std::optional<ts::Program> program;
};

TEST_CASE("state has PyTorch's names and layouts") {
  Net net(Device::host, ts::Mode::training, 0);
  std::string listing;
  for (const auto& [name, array] : net.state().weights()) {
    listing += ts::detail::cat(name, " ", array.dtype(), "[", ts::detail::join(array.shape()), "] ");
  }
  CHECK(listing ==
        "bn.bias f32[5] bn.num_batches_tracked i64[] bn.running_mean f32[5] bn.running_var f32[5] bn.weight f32[5] "
        "conv.bias f32[5] conv.weight f32[5, 2, 2, 3] fc.bias f32[7] fc.weight f32[7, 5] ");
  CHECK(net.state().get("optimizer.momentum_buffer.conv.weight").shape() == Sizes{5, 2, 2, 3});

  // Output channel 0 takes input channel 1 from row 0 and column 2 of its window.
  Floats filter(60);
  filter[1 * 6 + 0 * 3 + 2] = 1;
  net.state().set("conv.weight", {filter, {5, 2, 2, 3}});
  net.state().set("conv.bias", {DType::f32, {5}});
  net.step();
  CHECK(net.program->read(net.features)[0] == std::sin(2 * 2 + 1.0F));
}

TEST_ON_DEVICES("a saved run resumes bit for bit, and loads into a program that only evaluates") {
  const io_test::Scratch scratch;
  const std::string path = scratch.path("run.safetensors");
  Net original(device, ts::Mode::training, 1);
  original.step();
  original.state().save(path);
  Net evaluation(Device::host, ts::Mode::evaluation, 3);
  evaluation.state().load(path);
  CHECK(evaluation.state().weights() == original.state().weights());

  Net resumed(device, ts::Mode::training, 2);
  resumed.state().load(path);
  original.step();
  resumed.step();
  CHECK(resumed.state().weights() == original.state().weights());
}

std::string file_of(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

TEST_ON_DEVICES("state loads from unaligned data, 16-bit reals, counters and any names") {
  ts::Graph g;
  const auto bytes = g.variable<std::uint8_t, Shape<3>>("bytes");
  const auto pair = g.variable<float, Shape<2>>("pair");
  const auto weight = g.parameter<float, Shape<1>>("größe");
  const auto half = g.parameter<ts::bf16, Shape<>>("half");
  const auto count = g.variable<std::int64_t, Shape<>>("count");
  const ts::Program program = ts::compile(g, {.device = device});

  std::string header = R"({"__metadata__":{"format":"pt"},"bytes":{"dtype":"U8","shape":[3],"data_offsets":[0,3]},)"
                       R"("pair":{"dtype":"F32","shape":[2],"data_offsets":[3,11]},)"
                       R"("größe":{"dtype":"BF16","shape":[1],"data_offsets":[11,13]},)"
                       R"("half":{"dtype":"F16","shape":[],"data_offsets":[13,15]},)"
                       R"("count":{"dtype":"I64","shape":[],"data_offsets":[15,23]}})";
  if (header.size() % 2 == 0) header += ' ';
  const std::string data(
      "\1\2\xff"
      "\0\0\xc0\x3f\0\0\0\xc0"
      "\x40\x40"
      "\0\x38"
      "\1\0\0\0\0\0\0\x40",
      23);
  io_test::Scratch scratch;
  program.state().load(scratch.write("model.safetensors", file_of(header, data)));
  CHECK(program.read(bytes) == std::vector<std::uint8_t>{1, 2, 255});
  CHECK(program.read(pair) == Floats{1.5, -2});
  CHECK(program.read(weight) == Floats{3});
  CHECK(float{program.read(half)} == 0.5F);
  CHECK(program.read(count) == (std::int64_t{1} << 62) + 1);
}

TEST_CASE("a file that is refused leaves state unchanged") {
  io_test::Scratch scratch;
  const Net net(Device::host, ts::Mode::training, 1);
  const ts::Arrays before = net.state().weights();
  const ts::Arrays good = Net(Device::host, ts::Mode::training, 2).state().weights();
  const std::string path = scratch.path("model.safetensors");
  const auto check_refused = [&](const char* why) {
    CHECK_REFUSED(net.state().load(path), path, why);
    CHECK(net.state().weights() == before);
  };
  const auto with = [&](const char* name, const std::optional<ts::Array>& array) {
    ts::Arrays arrays = good;
    arrays.erase(name);
    if (array) arrays[name] = *array;
    ts::write_safetensors(path, arrays);
  };

  check_refused("");
  with("fc.weight", ts::Array(DType::f32, {5, 7}));
  check_refused("\"fc.weight\" is f32[5, 7], not f32[7, 5]");
  with("fc.weight", ts::Array(DType::i32, {7, 5}));
  check_refused("\"fc.weight\" is i32");
  with("fc.weight", {});
  check_refused("1 missing: \"fc.weight\"");
  with("head.weight", ts::Array(DType::f32, {1}));
  check_refused("1 unexpected: \"head.weight\"");

  with("bn.num_batches_tracked", {});
  const std::string whole = io_test::contents_of(path);
  scratch.write("model.safetensors", whole.substr(0, whole.size() - 1));
  check_refused("fc.weight");
  scratch.write("model.safetensors", whole.substr(0, 40));
  check_refused("header");
  scratch.write("model.safetensors", file_of(R"({"fc.bias":{"dtype":"F32","shape":[7],"data_offsets":[0,28]},)"
                                             R"("bn.bias":{"dtype":"F32","shape":[5],"data_offsets":[8,28]}})",
                                             std::string(28, '\0')));
  check_refused("bn.bias");

  // Older files of weights lack the counter.
  net.state().load(scratch.write("model.safetensors", whole));
  CHECK(net.state().weights() == good);
}

TEST_CASE("a new head is skipped, and otherwise all that does not match is listed together") {
  const Net net(Device::host, ts::Mode::training, 1);
  const ts::Arrays before = net.state().weights();
  ts::Arrays given = Net(Device::host, ts::Mode::training, 2).state().weights();
  ts::Arrays wanted = given;
  for (const char* name : {"fc.weight", "fc.bias"}) wanted[name] = before.at(name);
  given.erase("fc.bias");
  given["fc.weight"] = {DType::f32, {1000, 5}};
  given["fc2.bias"] = given["fc2.weight"] = {DType::f32, {1}};

  CHECK(error_of([&] { net.state().load(given); }) == R"(the tensors do not match the state, so none was loaded
  1 missing: "fc.bias"
  2 unexpected: "fc2.bias", "fc2.weight"
  1 of the wrong shape or type: "fc.weight" is f32[1000, 5], not f32[7, 5])");
  CHECK_REFUSED(net.state().load(given, {.skip = {"fc"}}), "2 unexpected");
  CHECK_REFUSED(net.state().load(given, {.skip = {"fc", "fc2", "con"}}), "no tensor \"con\" to skip");
  CHECK(net.state().weights() == before);
  net.state().load(given, {.skip = {"fc", "fc2.", "optimizer", "random"}});
  CHECK(net.state().weights() == wanted);
}

TEST_CASE("an integer is refused where it would lose its value") {
  ts::Graph g;
  const auto small = g.variable<std::uint8_t, Shape<2>>("small");
  const ts::Program program = ts::compile(g, {.device = Device::host});
  program.state().set("small", {Sizes{0, 255}, {2}});
  for (const std::int64_t value : {-1, 256})
    CHECK_REFUSED(program.state().set("small", {Sizes{1, value}, {2}}), "\"small\"", "does not fit in u8");
  CHECK(program.read(small) == std::vector<std::uint8_t>{0, 255});
}

/// A state of scalars that all start at `value`.
ts::State scalars(const std::vector<std::string>& names, double value = 0) {
  ts::Graph g;
  for (const std::string& name : names) parameter(g, name, {}, value);
  return ts::compile(g, {.device = Device::host}).state();
}

ts::Array scalar(float value) { return {Floats{value}, {}}; }

TEST_CASE("names load with PyTorch's wrappers before them or inside them, and skip takes either spelling") {
  ts::State state = scalars({"body.w", "fc.w"});
  float value = 0;
  for (const std::string wrapper : {"module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module.module."}) {
    CAPTURE(wrapper);
    ++value;
    state.load({{wrapper + "body." + wrapper + "w", scalar(value)}, {wrapper + "fc.w", scalar(-value)}});
    for (const std::string& head : {std::string("fc"), wrapper + "fc"}) {
      state.load({{"body." + wrapper + "w", scalar(value)}, {wrapper + "fc.w", {}}, {wrapper + "aux.w", {}}},
                 {.skip = {head, "aux"}});
    }
    CHECK(state.weights() == ts::Arrays{{"body.w", scalar(value)}, {"fc.w", scalar(-value)}});
  }
  CHECK_REFUSED(state.load({{"body.w", scalar(1)}, {"fc.w", scalar(1)}, {"module.fc.w", scalar(2)}}),
                "1 unexpected: \"module.fc.w\"");
  CHECK_REFUSED(state.load({{"body.w", scalar(1)}, {"_orig_mod.fc.w", scalar(1)}, {"module.fc.w", scalar(2)}}),
                "2 unexpected");
  CHECK_REFUSED(state.load({{"module.body.w", scalar(1)}, {"submodule.fc.w", scalar(1)}}), "1 missing: \"fc.w\"");
}

TEST_CASE("a model keeps those parts of its own names that look like wrappers") {
  ts::State state = scalars({"w", "module.w", "a.module.b"});
  float value = 0;
  for (const std::string wrapper : {"", "module.", "_orig_mod.module."}) {
    ts::Arrays wanted;
    ts::Arrays given;
    for (const char* name : {"w", "module.w", "a.module.b"}) wanted[name] = given[wrapper + name] = scalar(++value);
    state.load(given);
    CHECK(state.weights() == wanted);
  }
  CHECK_REFUSED(state.load({{"w", scalar(1)}, {"module.w", scalar(1)}, {"a.b", scalar(1)}}), "1 missing");
}

TEST_CASE("a tensor of a type that tsched lacks is an obstacle only if it is wanted") {
  io_test::Scratch scratch;
  for (const std::string type : {"F8_E4M3", "U16", "U64", "C64", "F4"}) {
    const std::string odd = R"({"dtype":")" + type + R"(","shape":[],"data_offsets":)";
    const std::string path = scratch.write(
        "model.safetensors", file_of(R"({"q":)" + odd + R"([0,1]},"optimizer.exp_avg.w":)" + odd +
                                         R"([1,2]},"w":{"dtype":"BF16","shape":[],"data_offsets":[2,4]}})",
                                     "..@@"));
    ts::State state = scalars({"q", "w"});
    CHECK_REFUSED(state.load(path), "\"q\" is " + type + ", which tsched lacks");
    state.load(scratch.folder(), {.skip = {"q"}});
    CHECK(state.weights() == ts::Arrays{{"q", scalar(0)}, {"w", scalar(3)}});
  }
}

TEST_CASE("a counter loads from a real that is a whole number") {
  const Net net(Device::host, ts::Mode::training, 1);
  const auto loaded = [&](float count, DType dtype) {
    ts::Arrays arrays = net.state().weights();
    arrays["bn.num_batches_tracked"] = scalar(count).cast(dtype);
    net.state().load(arrays);
    return net.state().get("bn.num_batches_tracked").values<std::int64_t>()[0];
  };
  for (const DType dtype : reals) {
    CHECK(loaded(96, dtype) == 96);
    for (const float count : {2.5F, NAN, -INFINITY})
      CHECK_REFUSED(loaded(count, dtype), "bn.num_batches_tracked", "does not fit in i64");
  }
  CHECK(loaded(450'000, DType::fp16) == 65504);
  CHECK_REFUSED(loaded(1e30F, DType::f32), "1e+30 does not fit in i64");
}

TEST_CASE("a finite value that would become infinite is refused, and nothing changes") {
  ts::Graph g;
  g.variable<std::int64_t, Shape<>>("count");
  g.parameter<float, Shape<>>("full");
  g.parameter<ts::fp16, Shape<>>("half");
  ts::State state = ts::compile(g, {.device = Device::host}).state();
  io_test::Scratch scratch;
  const auto load = [&](std::array<double, 3> values) {
    state.load(scratch.write("model", file_of(R"({"count":{"dtype":"F64","shape":[],"data_offsets":[0,8]},)"
                                              R"("full":{"dtype":"F64","shape":[],"data_offsets":[8,16]},)"
                                              R"("half":{"dtype":"F64","shape":[],"data_offsets":[16,24]}})",
                                              {reinterpret_cast<const char*>(values.data()), sizeof values})));
  };
  const ts::Arrays before = state.weights();
  CHECK_REFUSED(load({1, 1e300, 1}), "\"full\"", "1e+300 does not fit in f32");
  CHECK_REFUSED(load({1, 1, -70000}), "\"half\"", "-70000 does not fit in fp16");
  CHECK_REFUSED(state.set("half", scalar(65520)), "\"half\"", "65520 does not fit in fp16");
  CHECK(state.weights() == before);

  load({16'777'217, -HUGE_VAL, 65519});
  CHECK(state.get("count").values<std::int64_t>()[0] == 16'777'217);
  CHECK(state.get("full") == scalar(-INFINITY));
  CHECK(state.get("half").values<float>()[0] == 65504);
}

TEST_CASE("a run resumes with a layer more or fewer, and with its first dropout") {
  const auto train = [](bool grown) {
    ts::Graph g;
    const Value body = parameter(g, "body.w", {}, 1);
    minimize(grown ? body + dropout(parameter(g, "extra.w", {}, 5), 0.5) : body, ts::Sgd{.rate = 1, .momentum = 0.5});
    return ts::compile(g, {.device = Device::host, .seed = 7});
  };
  const io_test::Scratch scratch;
  const std::string path = scratch.path("run");
  ts::Program small = train(false);
  small();
  small.state().save(path);

  ts::Program grown = train(true);
  CHECK_REFUSED(grown.state().load(path), "missing: \"extra.w\"");
  grown.state().load(path, {.skip = {"extra"}});
  CHECK(grown.state().get("extra.w") == scalar(5));
  CHECK(grown.state().get("random.seed").values<std::int64_t>()[0] == 7);
  grown();
  CHECK(grown.state().get("body.w") == scalar(-1.5));

  grown.state().save(path);
  small.state().load(path, {.skip = {"extra.w"}});
  small();
  CHECK(small.state().get("body.w") == scalar(-3.25));
}

/// Runs the action while the process may map only so many more bytes.
std::string error_within(std::int64_t bytes, const std::function<void()>& action) {
  rlimit before{};
  REQUIRE(::getrlimit(RLIMIT_AS, &before) == 0);
  const rlimit limit{static_cast<rlim_t>(Usage::now(Device::host).mapped_bytes + bytes), before.rlim_max};
  REQUIRE(::setrlimit(RLIMIT_AS, &limit) == 0);
  const std::shared_ptr<void> restore(nullptr, [&](void*) { ::setrlimit(RLIMIT_AS, &before); });
  return error_of(action);
}

// A sanitizer's allocator ends the process when it finds no memory.
TEST_CASE("saving and loading need memory for one tensor, and report a lack of it" * doctest::skip(is_sanitized)) {
  // More than malloc keeps in reserve for a thread, so each copy is mapped anew.
  constexpr std::int64_t bytes = 65 << 20;
  ts::Graph g;
  parameter(g, "a", {}, 1);
  for (const char* name : {"b", "c"}) g.variable(name, {DType::i64, {bytes / 8}});
  ts::State state = ts::compile(g, {.device = Device::host}).state();
  const io_test::Scratch scratch;
  const std::string path = scratch.path("run");

  CHECK(error_within(bytes * 3 / 2, [&] { state.save(path); }) == "nothing was thrown");
  state.set("a", scalar(2));
  check_says(error_within(bytes / 2, [&] { state.save(path); }), {"not enough memory to save"});
  check_says(error_within(bytes / 2, [&] { state.load(path); }), {path, "not enough memory to load"});
  check_says(error_within(bytes / 2, [&] { static_cast<void>(state.weights()); }), {"not enough memory"});
  check_says(error_within(bytes / 2, [&] { static_cast<void>(ts::read_safetensors(path)); }), {"not enough memory"});
  CHECK(state.get("a") == scalar(2));
  CHECK(error_within(bytes * 3 / 2, [&] { state.load(path); }) == "nothing was thrown");
  CHECK(state.get("a") == scalar(1));
}

#ifdef OPENBLAS_VERSION
TEST_CASE("a host program leaves the threads of OpenBLAS to the application") {
  const int before = openblas_get_num_threads();
  openblas_set_num_threads(2);
  const int chosen = openblas_get_num_threads();
  Net(Device::host, ts::Mode::training, 1).step();
  CHECK(openblas_get_num_threads() == chosen);
  openblas_set_num_threads(before);
}
#endif

}  // namespace file_tests
