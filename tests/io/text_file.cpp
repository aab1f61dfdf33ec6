#include "../../bench/text_file.hpp"

#include <doctest/doctest.h>

#include <chrono>
#include <thread>

#include "scratch.hpp"

namespace io_test::text_file {

using tsched::bench::read_text;

TEST_SUITE("io") {
  TEST_CASE("text comes from a pipe, however slow its writer") {
    std::array<int, 2> ends{};
    REQUIRE(::pipe(ends.data()) == 0);
    const tsched::detail::Descriptor reading(ends[0]);
    const std::jthread writer([writing = ends[1]] {
      const tsched::detail::Descriptor closed_after(writing);
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      CHECK(::write(writing, "late", 4) == 4);
    });
    CHECK(read_text("/dev/fd/" + std::to_string(ends[0])) == "late");
  }

  TEST_CASE("a folder, a pipe with no writer and a huge file are refused as text") {
    Scratch scratch;
    REQUIRE(::mkfifo(scratch.path("pipe").c_str(), 0600) == 0);
    std::filesystem::resize_file(scratch.write("huge", ""), tsched::bench::max_text_bytes + 1);
    CHECK_THROWS_WITH(std::ignore = read_text(scratch.folder()), "cannot read the file: Is a directory");
    CHECK_THROWS_WITH(std::ignore = read_text(scratch.path("pipe")), "is empty");
    CHECK_THROWS_WITH(std::ignore = read_text(scratch.path("huge")), "is larger than 256 MiB");
  }
}

}  // namespace io_test::text_file
