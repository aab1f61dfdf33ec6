#include "support/progress.hpp"

#include <doctest/doctest.h>

#include "scratch.hpp"

TEST_SUITE("io") {
  TEST_CASE("off a terminal, progress is four plain lines") {
    const io_test::Scratch scratch;
    std::FILE* log = std::fopen(scratch.path("log").c_str(), "w");
    int notes = 0;
    {
      Progress progress("epoch 1", 1001, log);
      for (int step = 0; step < 2000; ++step) progress.advance([&] { return "note " + std::to_string(++notes); });
    }
    std::fclose(log);
    const std::string text = io_test::contents_of(scratch.path("log"));
    CHECK(std::count(text.begin(), text.end(), '\n') == 4);
    CHECK(text.starts_with("epoch 1 [######..................]  25%"));
    CHECK(text.ends_with("note 4\n"));
    CHECK(text.find_first_of("\r\033") == std::string::npos);
  }
}
