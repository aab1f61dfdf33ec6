#include "tsched/io/safetensors.hpp"

#include <doctest/doctest.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <random>

#include "scratch.hpp"

#include "tsched/core/definitions.ipp"
#include "tsched/io/definitions.ipp"

namespace io_test::safetensors {
namespace {

namespace fs = std::filesystem;
using tsched::Array;
using tsched::Arrays;
using tsched::DType;
using tsched::read_safetensors;
using tsched::write_safetensors;

template <class T>
std::string raw(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return raw<std::uint64_t>({header.size()}) + header + data;
}

/// A file of four bytes of data, whose one tensor "w" has these fields.
std::string file_with(const std::string& fields) { return file_of(R"({"w":{)" + fields + "}}", "1234"); }

Arrays load(const std::string& contents) { return read_safetensors(Scratch().write("model.safetensors", contents)); }

void check_unreadable(const std::string& contents, const std::string& why) {
  Scratch scratch;
  const std::string path = scratch.write("model.safetensors", contents);
  check_refused<tsched::Error>([&] { return read_safetensors(path); }, path, why);
}

void check_unwritable(const std::string& path, const Arrays& arrays, const std::string& why) {
  check_refused<tsched::Error>([&] { write_safetensors(path, arrays); }, path, why);
}

Arrays one_of_each_type() {
  const Array values(std::vector<float>{0, 1, 2, 3, 100, 5, 6, 7, 8}, {3, 1, 3});
  Arrays arrays;
  for (const auto& encoding : tsched::detail::safetensors::encodings) {
    arrays[to_string(encoding.dtype)] = values.cast(encoding.dtype);
  }
  return arrays;
}

/// Runs the action in a process that is killed when a file of its reaches 1,000 bytes.
void kill_while_writing(const std::function<void()>& action) {
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const FileSizeLimit limit(1000);
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    try {
      action();
    } catch (...) {
      std::_Exit(1);
    }
    std::_Exit(0);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
}

}  // namespace

TEST_SUITE("io") {
  TEST_CASE("safetensors data need not be aligned") {
    std::string header = R"({"f":{"dtype":"F32","shape":[2],"data_offsets":[3,11]},)"
                         R"("u":{"dtype":"U8","shape":[3],"data_offsets":[0,3]}})";
    header.resize(header.size() | 1U, ' ');
    const Arrays arrays = load(file_of(header, "\1\2\3" + raw({1.5F, -2.0F})));
    CHECK(arrays.at("u") == Array(std::vector<std::uint8_t>{1, 2, 3}, {3}));
    CHECK(arrays.at("f") == Array(std::vector{1.5F, -2.0F}, {2}));
  }

  TEST_CASE("safetensors may hold metadata, scalars, empty tensors, counters, any names and 16-bit reals") {
    const std::int64_t steps = (std::int64_t{1} << 53) + 1;
    const Arrays arrays = load(file_of(R"({"__metadata__": {"format": "pt"},
        "steps": {"dtype": "I64", "shape": [], "data_offsets": [0, 8]},
        "größe": {"data_offsets": [8, 12], "shape": [2], "dtype": "F16", "unknown": [1.5, true, null]},
        "empty": {"dtype": "F32", "shape": [3, 0], "data_offsets": [8, 8]},
        "\u91cd\ud83d\ude00": {"dtype": "BF16", "shape": [1, 1], "data_offsets": [12, 14]}})",
                                       raw({steps}) + raw<std::uint16_t>({0x3e00, 0xc000, 0x3fc0})));
    CHECK(arrays == Arrays{{"steps", Array(std::vector{steps}, {})},
                           {"größe", Array(std::vector{1.5F, -2.0F}, {2}).cast(DType::fp16)},
                           {"empty", Array(DType::f32, {3, 0})},
                           {"重😀", Array(std::vector{1.5F}, {1, 1}).cast(DType::bf16)}});
  }

  TEST_CASE("F64 tensors keep their bits, and booleans load as 0 or 1") {
    const Arrays arrays = load(file_of(R"({"d":{"dtype":"F64","shape":[2],"data_offsets":[0,16]},)"
                                       R"("b":{"dtype":"BOOL","shape":[2],"data_offsets":[16,18]}})",
                                       raw({0.1, -3.0}) + raw<std::uint8_t>({0, 7})));
    CHECK(arrays.at("d") == Array(std::vector{0.1, -3.0}, {2}));
    CHECK(arrays.at("b") == Array(std::vector{false, true}, {2}));
  }

  TEST_CASE("safetensors data must be covered exactly once") {
    const std::string a = R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},)";
    const auto then = [&](const std::string& name, const std::string& offsets) {
      return a + '"' + name + R"(":{"dtype":"U8","shape":[2],"data_offsets":)" + offsets + "}}";
    };
    check_unreadable(file_of(then("b", "[2,4]"), "123"), R"(tensor "b": truncated)");
    check_unreadable(file_of(then("b", "[1,3]"), "123"), R"(tensor "b": overlaps tensor "a")");
    check_unreadable(file_of(then("b", "[0,2]"), "12"), R"(tensor "b": overlaps tensor "a")");
    check_unreadable(file_of(then("b", "[4,6]"), "123456"), R"(tensor "b": follows a gap of 2 bytes)");
    check_unreadable(file_of(then("b", "[2,4]"), "123456"), "the last 2 bytes belong to no tensor");
    check_unreadable(file_of(then("a", "[2,4]"), "1234"), R"(tensor "a": is listed twice)");
  }

  TEST_CASE("a wrong safetensors entry is named") {
    const auto check = [](const std::string& shape, const std::string& offsets, const std::string& why) {
      check_unreadable(file_with(R"("dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets),
                       R"(tensor "w": )" + why);
    };
    check("[2]", "[0,4]", "the shape [2] needs 8 bytes, but its offsets span 4");
    check("1", "[0,4]", R"("shape" has the wrong type)");
    for (const char* shape : {"[-1]", "[1.0]", "[\"1\"]", "[[1]]", "[9223372036854775808]"}) {
      check(shape, "[0,4]", R"("shape" must hold integers)");
    }
    check("[4611686018427387905]", "[0,4]", "the size 4 * 4611686018427387905 overflows");
    check("[0,4294967296,4294967296]", "[0,0]", "the size 17179869184 * 4294967296 overflows");
    check("[1000000000000]", "[0,4000000000000]", "truncated");
    check("[1]", "[4,0]", "the offsets [4, 0] are not a range");
    check("[1]", "[4]", "the offsets [4] are not a range");
    check("[1]", R"([0,4],"shape":[1])", R"("shape" is given twice)");
    check_unreadable(file_with(R"("dtype":"F32","shape":[1])"), R"(tensor "w": "data_offsets" is missing)");
    check_unreadable(file_with(R"("dtype":"U32","shape":[1],"data_offsets":[0,4])"),
                     R"(tensor "w": tsched lacks its type "U32")");
    check_unreadable(file_of(R"({"w":3})"), R"(tensor "w": "dtype" is missing)");
  }

  TEST_CASE("a wrong safetensors header is refused") {
    check_unreadable("", "is empty");
    check_unreadable(std::string(100, '\0'), "starts with zeros");
    check_unreadable(raw<std::uint64_t>({3}) + "{}", "beyond the file");
    check_unreadable(raw({~std::uint64_t{0}}) + "{}", "not a safetensors file");
    check_unreadable(file_of("[]"), "not a JSON object");
    for (const char* header : {" ", "{", "{}{}", "{\"\xff\":1}", "{\"a\":1e999}"}) {
      check_unreadable(file_of(header), "invalid JSON");
    }
    check_unreadable(file_of(std::string("{}\0x", 4)), "invalid JSON at byte 3");
  }

  TEST_CASE("safetensors headers have limits") {
    check_unreadable(file_of(std::string(100'000, '[')), "nested more than 16 deep");
    CHECK_THROWS_WITH(std::ignore = tsched::detail::parse_json("[1,2,3]", {.depth = 1, .values = 3}),
                      "JSON with more than 3 values");

    Scratch scratch;
    const std::string path = scratch.write("huge", raw<std::uint64_t>({100'000'001}));
    std::filesystem::resize_file(path, 100'000'009);
    check_refused<tsched::Error>([&] { return read_safetensors(path); }, path, "over the limit of 100000000");

    const std::string axes = tsched::detail::join(std::vector(65, 1));
    check_unreadable(file_with(R"("dtype":"F32","shape":[)" + axes + "]"), "65 axes are over the limit of 64");
    check_unwritable(path, {{"w", Array(DType::f32, std::vector<std::int64_t>(65, 1))}}, "65 axes");
  }

  TEST_CASE("a safetensors file that is larger than memory is refused before any of it is read") {
    Scratch scratch;
    const std::int64_t bytes = std::int64_t{::sysconf(_SC_PHYS_PAGES)} * ::sysconf(_SC_PAGESIZE) + 1;
    const std::string header =
        file_of(tsched::detail::cat(R"({"w":{"dtype":"U8","shape":[)", bytes, R"(],"data_offsets":[0,)", bytes, "]}}"));
    const std::string path = scratch.write("sparse", header);
    std::filesystem::resize_file(path, header.size() + bytes);
    check_refused<tsched::Error>([&] { return read_safetensors(path); }, path, "the host has no room");
  }

  TEST_CASE("only a regular file is read as safetensors, or replaced") {
    const Scratch scratch;
    const std::string missing = scratch.path("missing/model");
    check_refused<tsched::Error>([&] { return read_safetensors(missing); }, missing, "No such file");
    check_unwritable(missing, {}, "No such file");
    REQUIRE(::mkfifo(scratch.path("pipe").c_str(), 0600) == 0);
    const std::string pipe = scratch.path("pipe");
    check_refused<tsched::Error>([&] { return read_safetensors(pipe); }, pipe, "not a regular file");
    for (const std::string& path : {scratch.folder(), pipe}) check_unwritable(path, {}, "not a regular file");
  }

  TEST_CASE("safetensors files read back as they were written") {
    const Scratch scratch;
    const std::string path = scratch.path("model");
    Arrays odd = one_of_each_type();
    odd[std::string("\"\\\n\0é", 6)] = Array(std::vector{2.5F}, {});
    odd[""] = Array(DType::i8, {0, 2});
    for (const Arrays& arrays : {odd, Arrays{}}) {
      write_safetensors(path, arrays);
      CHECK(read_safetensors(path) == arrays);
      CHECK(scratch.files() == 1);
    }
  }

  TEST_CASE("written safetensors are aligned") {
    const Scratch scratch;
    write_safetensors(scratch.path("model"), {{"a", Array(DType::u8, {3})}, {"b", Array(std::vector{1.5F}, {})}});
    CHECK(contents_of(scratch.path("model")) ==
          file_of(R"({"b":{"dtype":"F32","shape":[],"data_offsets":[0,4]},)"
                  R"("a":{"dtype":"U8","shape":[3],"data_offsets":[4,7]}}       )",
                  raw({1.5F}) + std::string(3, '\0')));
  }

  TEST_CASE("a failed safetensors write leaves the old file and nothing else") {
    Scratch scratch;
    const std::string path = scratch.write("model", "old");
    check_unwritable(path, {{"__metadata__", Array()}}, "reserves this name");
    check_unwritable(path, {{"\xc3", Array()}}, "must be UTF-8");
    check_unwritable(path, {{"mask", Array(DType::bit, {8})}}, R"(tensor "mask": the format has no dtype for bit)");
    const auto write_to_full_disk = [&] {
      const FileSizeLimit limit(1000);
      write_safetensors(path, {{"w", Array(DType::f32, {1000})}});
    };
    check_refused<tsched::Error>(write_to_full_disk, path, "cannot write the file");
    CHECK(contents_of(path) == "old");
    CHECK(scratch.files() == 1);
  }

  TEST_CASE("a writer that is killed leaves the last checkpoint whole") {
    const Scratch scratch;
    const std::string path = scratch.path("run");
    write_safetensors(path, one_of_each_type());
    kill_while_writing([&] { write_safetensors(path, {{"w", Array(DType::f32, {1000})}}); });
    CHECK(read_safetensors(path) == one_of_each_type());
    const tsched::detail::Descriptor nameless(::open(scratch.folder().c_str(), O_WRONLY | O_TMPFILE, 0600));
    CHECK(scratch.files() == (nameless.is_open() ? 1 : 2));
  }

  TEST_CASE("where temporary files need names, a write removes those of dead writers and no others") {
    using tsched::detail::AtomicFile;
    const auto start = [](const std::string& path) {
      auto file = std::make_unique<AtomicFile>(path, tsched::detail::Durable::yes, tsched::detail::Draft::named);
      file->write(std::vector(2000, std::byte{'x'}));
      return file;
    };
    Scratch scratch;
    const std::string path = scratch.write("run", "old");
    const auto living = start(path);
    for (int i = 0; i < 2; ++i) kill_while_writing([&] { start(path); });
    CHECK(contents_of(path) == "old");
    CHECK(scratch.files() == 3);
    write_safetensors(path, {});
    CHECK(scratch.files() == 2);
    living->commit();
    CHECK(contents_of(path) == std::string(2000, 'x'));
    CHECK(scratch.files() == 1);
  }

  TEST_CASE("a file that is replaced keeps its mode, and a new one follows the umask") {
    const Scratch scratch;
    const std::string path = scratch.path("model");
    const mode_t umask = ::umask(027);
    write_safetensors(path, {});
    CHECK(fs::status(path).permissions() == fs::perms{0640});
    for (const fs::perms mode : {fs::perms{0600}, fs::perms{0664}, fs::perms{0777}}) {
      fs::permissions(path, mode);
      write_safetensors(path, {});
      CHECK(fs::status(path).permissions() == mode);
    }
    ::umask(umask);
  }

  TEST_CASE("a read-only file is not replaced, even through a link") {
    Scratch scratch;
    const std::string path = scratch.write("model", "old");
    fs::permissions(path, fs::perms{0444});
    fs::create_symlink("model", scratch.path("latest"));
    for (const std::string& name : {path, scratch.path("latest")}) check_unwritable(name, {}, "read-only");
    CHECK(contents_of(path) == "old");
    CHECK(scratch.files() == 2);
  }

  TEST_CASE("a write goes through symbolic links, whether their target exists or not") {
    const Scratch scratch;
    fs::create_directory(scratch.path("runs"));
    fs::create_symlink("runs/newest", scratch.path("latest"));
    fs::create_symlink("../model", scratch.path("runs/newest"));
    for (const Arrays& arrays : {Arrays{}, one_of_each_type()}) {
      write_safetensors(scratch.path("latest"), arrays);
      CHECK(read_safetensors(scratch.path("model")) == arrays);
      CHECK((fs::is_symlink(scratch.path("latest")) && fs::is_symlink(scratch.path("runs/newest"))));
    }
    fs::create_symlink("loop", scratch.path("loop"));
    check_unwritable(scratch.path("loop"), {}, "symbolic links");
  }

  TEST_CASE("a file of another format is named, with what to do about it") {
    using namespace std::string_literals;
    check_unreadable("PK\3\4\0\0\x08\x08\0\0archive/data.pkl"s, "torch.load");
    check_unreadable("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", "pickle");
    check_unreadable("version https://git-lfs.github.com/spec/v1\r\noid sha256:4d7a\r\nsize 12\r\n", "git lfs pull");
    check_unreadable("GGUF\3\0\0\0\1\0\0\0"s, "a GGUF model");
    check_unreadable("\n<!DOCTYPE html><html>", "HTML");
    check_unreadable("Entry not found", R"(this is text, not safetensors: "Entry not found")");
    check_unreadable(R"({"error":"Invalid credentials"})", "Invalid credentials");
    check_unreadable("\xff\xfe{\0\"\0w\0e\0"s, "UTF-16");

    // A header's size may start as any of these do.
    for (const std::size_t size : std::array<std::size_t, 4>{'<', '{', 0x280, 0x8b1f})
      CHECK(load(file_of("{}" + std::string(size - 2, ' '))).empty());
  }

  TEST_CASE("a cut safetensors file is refused, and a mutated one loads or is refused") {
    Scratch scratch;
    const std::string path = scratch.path("model");
    write_safetensors(path, one_of_each_type());
    const std::string whole = contents_of(path);
    std::mt19937 random(1);
    for (std::size_t at = 0; at < whole.size(); ++at) {
      CHECK_THROWS_AS(std::ignore = read_safetensors(scratch.write("model", whole.substr(0, at))), tsched::Error);
      std::string mutated = whole;
      mutated[at] = whole[random() % whole.size()];
      try {
        CHECK(read_safetensors(scratch.write("model", mutated)).size() == 10);
      } catch (const tsched::Error& error) {
        CHECK(std::string_view(error.what()).starts_with(path));
      }
    }
  }
}

}  // namespace io_test::safetensors
