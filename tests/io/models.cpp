#include <doctest/doctest.h>

#include "scratch.hpp"
#include "tsched/core/definitions.ipp"
#include "tsched/io/definitions.ipp"
#include "tsched/io/safetensors.hpp"

namespace io_test::models {
namespace {

namespace fs = std::filesystem;
using tsched::Array;
using tsched::Arrays;
using tsched::read_safetensors;
using tsched::write_safetensors;

constexpr const char* index_name = "model.safetensors.index.json";
constexpr const char* first_shard = "model-00001-of-00002.safetensors";
constexpr const char* second_shard = "model-00002-of-00002.safetensors";

Array scalar(float value) { return {std::vector{value}, {}}; }

Arrays whole() { return {{"a", scalar(1)}, {"b", scalar(2)}}; }

std::string index_of(const std::string& shard_of_b, const std::string& newline = "\n") {
  return tsched::detail::cat("{", newline, R"("metadata": {"total_size": 8},)", newline, R"("weight_map": {"a": ")",
                             first_shard, R"(", "b": ")", shard_of_b, "\"}}", newline);
}

/// The first shard also has a stale "b".
struct Sharded : Scratch {
  Sharded() {
    write_safetensors(path(first_shard), {{"a", scalar(1)}, {"b", scalar(-1)}});
    write_safetensors(path(second_shard), {{"b", scalar(2)}});
    write(index_name, index_of(second_shard));
  }
};

void check_unreadable(const std::string& path, const std::string& why) {
  check_refused<tsched::Error>([&] { return read_safetensors(path); }, path, why);
}

}  // namespace

TEST_SUITE("io") {
  TEST_CASE("a sharded model is read from its index or its folder, also after Windows has saved the index") {
    Sharded model;
    CHECK(read_safetensors(model.path(index_name)) == whole());
    model.write(index_name, "\xef\xbb\xbf\r\n" + index_of(second_shard, "\r\n"));
    CHECK(read_safetensors(model.folder()) == whole());
  }

  TEST_CASE("a model is read from the hub's cache, where its files are links") {
    Sharded cache;
    const std::string commit(40, 'c');
    const std::string snapshot = cache.path("snapshots/" + commit + "/");
    for (const std::string& folder : {snapshot, cache.path("blobs"), cache.path("refs")})
      fs::create_directories(folder);
    cache.write("refs/main", commit);
    for (std::string blob = "blobs/"; const char* name : {index_name, first_shard, second_shard}) {
      fs::rename(cache.path(name), cache.path(blob += 'b'));
      fs::create_symlink("../../" + blob, snapshot + name);
    }
    for (const std::string& path : {snapshot + index_name, snapshot, cache.folder()})
      CHECK(read_safetensors(path) == whole());
  }

  TEST_CASE("an index that does not agree with its folder is refused") {
    Sharded model;
    const auto check = [&](const std::string& index, const std::string& why) {
      check_unreadable(model.write(index_name, index), why);
    };
    check(index_of("gone"), R"(shard "gone": cannot open the file: No such file)");
    for (const std::string& outside : {std::string("../x"), std::string("a/../../x"), model.path(second_shard)})
      check(index_of(outside), "is outside the index's folder");
    write_safetensors(model.path("other"), {{"c", scalar(3)}});
    check(index_of("other"), R"(shard "other": it lacks tensor "b")");
    model.write("other", "version https://git-lfs.github.com/spec/v1\n");
    check(index_of("other"), R"(shard "other": this is a Git LFS pointer)");
    check(index_of(index_name), "not safetensors");
    check(R"({"weight_map": {"a": "x", "a": "y"}})", "is listed twice");
    check(R"({"weight_map": {"a": 1}})", "must be a file's name");
    check(R"({"weight_map": {}})", "lists no tensor");
    check(R"({"weight_map": {"a")", "invalid JSON");
  }

  TEST_CASE("a folder stands for its one model") {
    Scratch scratch;
    check_unreadable(scratch.folder(), "no model.safetensors");
    scratch.write("pytorch_model.bin", "PK\3\4 and so on");
    check_unreadable(scratch.folder(), "pytorch_model.bin: this is a zip archive");
    write_safetensors(scratch.path(first_shard), {});
    check_unreadable(scratch.folder(), "but no model.safetensors.index.json");
    write_safetensors(scratch.path("unet.safetensors"), whole());
    scratch.write("._unet.safetensors", "from macOS");
    CHECK(read_safetensors(scratch.folder()) == whole());
    write_safetensors(scratch.path("vae.safetensors"), {});
    check_unreadable(scratch.folder(), "name one: unet.safetensors, vae.safetensors");
    write_safetensors(scratch.path("model.safetensors"), {{"c", scalar(3)}});
    CHECK(read_safetensors(scratch.folder()) == Arrays{{"c", scalar(3)}});
  }
}

}  // namespace io_test::models
