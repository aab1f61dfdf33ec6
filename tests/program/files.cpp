#include "io/scratch.hpp"
#include "support/testing.hpp"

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

TEST_ON_DEVICES("F1, F2: state loads from unaligned data, 16-bit reals, counters and any names") {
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

TEST_CASE("F3: a file that is refused leaves state unchanged") {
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

}  // namespace file_tests
