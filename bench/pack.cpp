// tsched-pack: gives every buffer of a CSV file an offset in as small an arena as it can find.

#include "tsched/algo/pack/pack.hpp"

#include <cstddef>
#include <exception>
#include <iostream>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "buffer_csv.hpp"

namespace {

using tsched::algo::Effort;
using tsched::detail::fail;

constexpr std::string_view usage = "usage: tsched-pack BUFFERS.csv [--effort normal|high]";
constexpr std::string_view description = R"(
Reads the columns id, lower, upper and size, where a buffer is live on [lower, upper).
Prints the same rows with an offset added. The effort is high unless given.
A file may hold 1,000,000 buffers and 256 MiB.
)";

struct Arguments {
  std::optional<std::string> path;
  Effort effort = Effort::high;
  bool help = false;
};

Effort parse_effort(std::string_view word) {
  if (word != "normal" && word != "high") fail("--effort takes normal or high, not '", word, "'");
  return word == "normal" ? Effort::normal : Effort::high;
}

Arguments parse_arguments(std::span<char*> words) {
  Arguments arguments;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "--help" || word == "-h") {
      arguments.help = true;
    } else if (word == "--effort") {
      arguments.effort = parse_effort(++i < words.size() ? words[i] : "");
    } else if (word.starts_with("--effort=")) {
      arguments.effort = parse_effort(word.substr(word.find('=') + 1));
    } else if (word.starts_with('-') || arguments.path) {
      fail("unexpected argument '", word, "'\n", usage);
    } else {
      arguments.path = word;
    }
  }
  return arguments;
}

}  // namespace

int main(int argc, char** argv) try {
  const Arguments arguments = parse_arguments({argv, static_cast<std::size_t>(argc)});
  if (arguments.help) {
    std::cout << usage << '\n' << description;
    return 0;
  }
  if (!arguments.path) fail("no file given\n", usage);
  const tsched::bench::BufferTable table = tsched::bench::read_buffers(*arguments.path);
  tsched::bench::write_buffers(std::cout, table, tsched::algo::pack(table.lifetimes, {.effort = arguments.effort}));
  if (!std::cout.flush()) fail("the output cannot be written");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "tsched-pack: " << error.what() << '\n';
  return 1;
}
