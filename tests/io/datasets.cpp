#include <doctest/doctest.h>

#include <numeric>

#include "scratch.hpp"
#include "support/fashion_mnist.hpp"
#include "support/idx.hpp"

namespace io_test::datasets {
namespace {

std::string idx_file(std::initializer_list<std::uint32_t> shape, const std::string& values) {
  std::string file{0, 0, 8, static_cast<char>(shape.size())};
  for (const std::uint32_t extent : shape) {
    for (const unsigned shift : {24U, 16U, 8U, 0U}) file += static_cast<char>(extent >> shift);
  }
  return file + values;
}

std::string gzipped(const std::string& contents) {
  const Scratch scratch;
  gzFile file = gzopen(scratch.path("packed").c_str(), "wb");
  gzfwrite(contents.data(), 1, contents.size(), file);
  gzclose(file);
  return contents_of(scratch.path("packed"));
}

void check_unreadable(const std::string& contents, const std::string& why) {
  Scratch scratch;
  const std::string path = scratch.write("data", contents);
  check_refused<std::runtime_error>([&] { return idx::read(path); }, path, why);
}

/// Ten examples. Every pixel of an image equals its label.
void write_digits(Scratch& scratch) {
  std::string images;
  std::string labels;
  for (char label = 0; label < 10; ++label) {
    images.append(fashion_mnist::pixels, label);
    labels += label;
  }
  scratch.write("train-images-idx3-ubyte.gz", gzipped(idx_file({10, 28, 28}, images)));
  scratch.write("train-labels-idx1-ubyte", idx_file({10}, labels));
}

}  // namespace

TEST_SUITE("io") {
  TEST_CASE("IDX files are read plain or gzipped") {
    std::vector<std::uint8_t> values(300 * 1001);
    std::iota(values.begin(), values.end(), std::uint8_t{0});
    const std::string plain = idx_file({300, 1001}, {values.begin(), values.end()});
    for (const std::string& contents : {plain, gzipped(plain)}) {
      const idx::Bytes bytes = idx::read(Scratch().write("data", contents));
      CHECK(bytes.shape == std::vector<std::int64_t>{300, 1001});
      CHECK(bytes.values == values);
    }
  }

  TEST_CASE("a missing or damaged IDX file is named") {
    const Scratch scratch;
    REQUIRE(::mkfifo(scratch.path("pipe").c_str(), 0600) == 0);
    for (const std::string& path : {scratch.path("missing"), scratch.folder(), scratch.path("pipe")}) {
      check_refused<std::runtime_error>([&] { return idx::read(path); }, path, "cannot read the file");
    }
    check_unreadable("<html>", "not an IDX file");
    check_unreadable(idx_file({}, ""), "not an IDX file");
    check_unreadable({0, 0, 13, 1}, "not unsigned bytes");
    check_unreadable(idx_file({3}, "1234"), "more values than its header says");
    check_unreadable(idx_file({1U << 30U}, "1234"), "ends too early");
    check_unreadable(idx_file({1U << 30U, ~0U, ~0U}, ""), "more than the limit");
    check_unreadable(idx_file({0, ~0U, ~0U, ~0U}, ""), "more than the limit");
    check_unreadable(gzipped(idx_file({(1U << 30U) + 1}, "")), "more than the limit");
    check_unreadable(gzipped(idx_file({3}, std::string(1'000'000, '\0'))), "more values than its header says");

    const std::string plain = idx_file({2, 3}, "123456");
    std::string packed = gzipped(plain);
    for (const std::string& whole : {plain, packed}) {
      for (std::size_t size = 0; size < whole.size(); ++size) check_unreadable(whole.substr(0, size), "ends too early");
    }
    ++packed[packed.size() - 8];  // the checksum
    check_unreadable(packed, "the compressed data is damaged");
  }

  TEST_CASE("Fashion-MNIST comes in full batches, and shuffling keeps images with their labels") {
    Scratch scratch;
    write_digits(scratch);
    const fashion_mnist::Dataset sorted = fashion_mnist::load(scratch.folder(), "train");
    const auto shuffled = [&](std::uint64_t seed) {
      fashion_mnist::Dataset copy = sorted;
      copy.shuffle(seed);
      return copy;
    };
    const fashion_mnist::Dataset data = shuffled(1);
    CHECK(data.labels == shuffled(1).labels);
    CHECK(data.labels != shuffled(2).labels);
    CHECK(std::is_permutation(data.labels.begin(), data.labels.end(), sorted.labels.begin()));

    CHECK(data.batches(3).size() == 3);
    CHECK(data.batches(11).empty());
    CHECK_THROWS_AS(std::ignore = data.batches(0), std::invalid_argument);
    std::vector<std::int32_t> seen;
    for (const auto& [images, labels] : data.batches(5)) {
      REQUIRE(images.size() == 5 * fashion_mnist::pixels);
      for (std::size_t i = 0; i < images.size(); ++i) REQUIRE(images[i] == labels[i / fashion_mnist::pixels]);
      seen.insert(seen.end(), labels.begin(), labels.end());
    }
    CHECK(seen == data.labels);
  }

  TEST_CASE("a Fashion-MNIST file that does not fit is named") {
    const auto check = [](const std::string& name, const std::string& contents, const std::string& why) {
      Scratch scratch;
      write_digits(scratch);
      const std::string path = scratch.write(name, contents);
      check_refused<std::runtime_error>([&] { return fashion_mnist::load(scratch.folder(), "train"); }, path, why);
    };
    check("train-images-idx3-ubyte.gz", idx_file({1, 2, 2}, "1234"), "28 by 28");
    check("train-images-idx3-ubyte.gz", idx_file({0, 28, 28}, ""), "28 by 28");
    check("train-labels-idx1-ubyte", idx_file({2}, "\1\2"), "expected 10 labels");
    check("train-labels-idx1-ubyte", idx_file({10}, std::string(10, 10)), "the label 10 is not from 0 to 9");

    const Scratch empty;
    check_refused<std::runtime_error>([&] { return fashion_mnist::load(empty.folder(), "t10k"); },
                                      empty.path("t10k-images-idx3-ubyte.gz"), "No such file");
  }
}

}  // namespace io_test::datasets
