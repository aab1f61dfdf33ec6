#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/scratch.hpp"
#include "pytorch/archives.hpp"
#include "tsched/pytorch/evaluate.hpp"
#include "tsched/pytorch/schema.hpp"

namespace pytorch_test::reader {

using namespace testing;
namespace pt2 = ts::detail::pt2;
using Contents = std::map<std::string, std::string>;

const std::string graph = "archive/models/model.json";
const std::string config = "archive/data/weights/model_weights_config.json";

Contents contents_of(const std::string& name) {
  const pt2::Files files = pt2::Zip::open(path_of(name + ".pt2"));
  Contents contents;
  for (const auto& [file, size] : files.sizes) {
    contents[file].resize(size);
    files.read(file, std::as_writable_bytes(std::span(contents[file])));
  }
  return contents;
}

/// Stored without compression, as PyTorch does.
std::string zipped(const io_test::Scratch& scratch, const Contents& contents) {
  std::string path = scratch.path("model.pt2");
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : contents) {
    const auto index =
        zip_file_add(archive, name.c_str(), zip_source_buffer(archive, bytes.data(), bytes.size(), 0), 0);
    zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
  }
  REQUIRE(zip_close(archive) == 0);
  return path;
}

Contents edited(Contents contents, const std::string& file, const std::string& old, const std::string& now) {
  const std::size_t at = contents.at(file).find(old);
  REQUIRE(at != std::string::npos);
  contents[file].replace(at, old.size(), now);
  return contents;
}

TEST_CASE("a file that is no exported model is told what it is, and what to do") {
  io_test::Scratch scratch;
  const auto open = [&](const std::string& bytes) { return ts::pytorch::load(scratch.write("x.pt2", bytes)); };
  CHECK_REFUSED(ts::pytorch::load(scratch.path("none.pt2")), "none.pt2: cannot open");
  CHECK_REFUSED(ts::pytorch::load(scratch.folder()), "not a regular file");
  CHECK_REFUSED(open(""), "x.pt2: the file is empty");
  CHECK_REFUSED(open("\x80\x02}"), "pickle", "torch.export.save");
  CHECK_REFUSED(open("version https://git-lfs.github.com/spec/v1"), "git lfs pull");
  CHECK_REFUSED(ts::pytorch::load(path_of("text.safetensors")), "not a .pt2 archive");
  const std::string whole = io_test::contents_of(path_of("convnet.pt2"));
  for (const std::size_t length : {std::size_t{4}, whole.size() / 2, whole.size() - 30})
    CHECK_REFUSED(open(whole.substr(0, length)), "cut short", "again");

  const auto open_zip = [&](const Contents& contents) { return ts::pytorch::load(zipped(scratch, contents)); };
  CHECK_REFUSED(open_zip({{"serialized_exported_program.json", "{}"}}), "torch 2.8 or earlier", "2.9 or later");
  CHECK_REFUSED(open_zip({{graph, "{}"}, {"archive/data/weights/model.pt", "PK"}}), "torch 2.8 or earlier");
  CHECK_REFUSED(open_zip({{"model/data.pkl", "\x80"}}), "torch.save", "never reads");
  CHECK_REFUSED(open_zip({{"notes.txt", "a"}}), "no exported model");
}

TEST_CASE("an archive that is pickled, damaged or past a limit is refused when it is loaded") {
  const io_test::Scratch scratch;
  const Contents good = contents_of("convnet");
  const auto open = [&](const std::string& file, const std::string& old, const std::string& now) {
    return ts::pytorch::load(zipped(scratch, edited(good, file, old, now)));
  };
  const std::string weight = "archive/data/weights/weight_0";
  CHECK_REFUSED(open(config, R"("use_pickle": false)", R"("use_pickle": true)"), "\"unused\" is pickled");
  CHECK_REFUSED(open(config, R"("dtype": 7)", R"("dtype": 10)"), "\"unused\" has complex");
  CHECK_REFUSED(open(config, R"("dtype": 7)", R"("dtype": 6)"), "stored as fp16[2], but used as f32[2]");
  CHECK_REFUSED(open(config, R"(offset": {"as_int": 0)", R"(offset": {"as_int": 1)"), "needs 12 bytes", "has 8");
  CHECK_REFUSED(open(config, R"(offset": {"as_int": 0)", R"(offset": {"as_int": -1)"), "impossible strides");
  CHECK_REFUSED(open(config, "weight_0", "weight_99"), "lacks archive/data/weights/weight_99");
  CHECK_REFUSED(open(weight, good.at(weight), ""), "meta device");
  CHECK_REFUSED(open("archive/byteorder", "little", "big"), "big-endian");
  CHECK_REFUSED(open(graph, R"("major": 8)", R"("major": 9)"), "schema has version 9");
  CHECK_REFUSED(open(graph, R"("nodes")", "nodes"), "invalid JSON");
  CHECK_REFUSED(open(graph, "{", std::string(200, '[')), "nested more than 100");
  CHECK_REFUSED(open(graph, "Symbol(", std::string(600, '(')), "cannot read the size");
  CHECK_REFUSED(open(graph, "Symbol(", "Pow(Pow(Symbol('s'), 60), 60) * Symbol("), "too complicated");
  CHECK_REFUSED(
      open(graph, R"("self", "arg": {"as_tensor": {"name": ")", R"("self", "arg": {"as_tensor": {"name": "_)"),
      "is used before it is made");

  const auto claiming_more = [](const std::string& path) {
    pt2::Files files = pt2::Zip::open(path);
    files.sizes[graph] = std::int64_t{1} << 40;
    return files;
  };
  CHECK_REFUSED(pt2::load_archive(path_of("convnet.pt2"), claiming_more, {}), "the limit is 256.00 MiB");
}

TEST_CASE("a weight whose bytes have changed is an error, and not a value") {
  io_test::Scratch scratch;
  const Contents contents = contents_of("convnet");
  std::string bytes = io_test::contents_of(zipped(scratch, contents));
  bytes[bytes.find(contents.at("archive/data/weights/weight_1"))] ^= 1;
  const ts::pytorch::Model model = ts::pytorch::load(scratch.write("changed.pt2", bytes));
  ts::Graph g;
  output(model(input(g, "x", {2, 3, 4, 4})));
  CHECK_REFUSED(ts::compile(g, {.device = Device::host}).state().weights(), "changed.pt2", "conv.weight", "damaged");
}

TEST_CASE("two models in a graph share a name only if their values agree") {
  const io_test::Scratch scratch;
  Contents other = contents_of("convnet");
  other["archive/data/weights/weight_1"][0] ^= 1;
  ts::Graph g;
  const Value x = input(g, "x", {2, 3, 4, 4});
  exported("convnet")(x);
  CHECK_NOTHROW(exported("evaluation")(x));
  CHECK_REFUSED(ts::pytorch::load(zipped(scratch, other))(x), "other values for 'conv.weight'", "prefix");
}

TEST_CASE("sizes in SymPy's and Python's spelling have Python's values") {
  const ts::Extent n = ts::Extent::named("n");
  const pt2::Symbols symbols{{"s0", n}, {"s1", 7}, {pt2::axis_symbol("x.a.0", 1), 10}};
  const auto value_of = [&](const char* text) { return evaluate(pt2::ExpressionParser::parse(text), symbols); };
  const std::vector<std::pair<const char*, pt2::Number>> cases{
      {"Mul(Integer(4), Symbol('s0', positive=True, integer=True))", n * 4},
      {"Add(Pow(Symbol('s0'), Integer(2)), Integer(-1))", n * n - 1},
      {"FloorDiv(Add(Mul(Integer(2), Symbol('s0')), Integer(3)), Integer(2))", n + 1},
      {"Max(Integer(1), Min(Symbol('s1'), Integer(5), Integer(6)))", ts::Extent(5)},
      {"TruncToInt(Mul(Float('1.5', precision=53), ToFloat(Symbol('s1'))))", ts::Extent(10)},
      {"FloatTrueDiv(Float('1.0', precision=53), OpaqueUnaryFn_sqrt(Float('4.0')))", 0.5},
      {"(-7) // 2 + 2 ** 3 * 2 - 1 - 1", ts::Extent(10)},
      {"-7 % 3", ts::Extent(2)},
      {"L['x']['a'][0].size()[1] >= 10 and not 1 != 1 or False", ts::Extent(1)},
      {"math.floor(7 / 2) if 1e3 < 5 else min(3, 2)", ts::Extent(2)}};
  for (const auto& each : cases) CHECK_MESSAGE((value_of(each.first) == each.second), std::string(each.first));
  CHECK_REFUSED(value_of("Symbol('u0', integer=True)"), "u0", "a tensor's values");
  CHECK_REFUSED(value_of("ToFloat(Symbol('s0'))"), "the value of n", "constant size");
  CHECK_REFUSED(value_of("__import__('os')"), "tsched lacks");
}

TEST_CASE("an op's line is the model's innermost, also in an environment that is named torch") {
  const auto frame = [](const std::string& file, const std::string& code) {
    return "File \"/envs/torch/lib/site-packages/" + file + "\", line 7, in forward\n    " + code + "\n";
  };
  const auto [place, code] = pt2::own_frame(frame("net.py", "x = self.block(x)") + frame("block.py", "x = self.fc(x)") +
                                            frame("torch/nn/modules/linear.py", "return F.linear(x, w)"));
  CHECK(place == "/envs/torch/lib/site-packages/block.py:7");
  CHECK(code == "x = self.fc(x)");
}

}  // namespace pytorch_test::reader
