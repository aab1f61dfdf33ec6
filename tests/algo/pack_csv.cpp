#include <doctest/doctest.h>

#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "../../bench/buffer_csv.hpp"

namespace pack_csv_test {

using namespace tsched::bench;

TEST_CASE("a buffer CSV reads alike however it was saved") {
  for (const std::string_view text : {
           "id,lower,upper,size\na,0,3,8\nb,-1,2,16\n",
           "\xEF\xBB\xBFid,lower,upper,size\r\na,0,3,8\r\nb,-1,2,16",
           "id,lower,upper,size\ra,0,3,8\rb,-1,2,16\r",
           "sep=;\nID;Lower;UPPER;Size\n;;;\na;0;3;8,0\n\nb;-1;2;16;\n",
           "Buffers, by size\n\nsize\tnote\tupper\tlower\tid\n8\t\t3\t0\ta\n16.0\tx\t2\t-1\tb\n",
           "\"id\", \"lower\", upper , size\n\"a\",\"0\", 3 ,+8\nb,-1,2,\"16\"\n",
           "id;lower;upper;size;note\na;0;3;8;\"wide,\"\nb;-1;2;16\n",
       }) {
    CAPTURE(std::string(text));
    const BufferTable table = parse_buffers(text, "x.csv");
    CHECK(table.ids == std::vector<std::string>{"a", "b"});
    CHECK(table.lifetimes == std::vector<tsched::algo::Lifetime>{{0, 3, 8}, {-1, 2, 16}});
  }
}

TEST_CASE("a buffer CSV's ids come back as they were given") {
  const BufferTable table = parse_buffers("id,lower,upper,size\n\"a,\"\"b\"\"\",0,1,2\n007,0,1,3\n", "x.csv");
  std::ostringstream out;
  write_buffers(out, table, {{3, 0}, 5});
  CHECK(out.str() == "id,lower,upper,size,offset\n\"a,\"\"b\"\"\",0,1,2,3\n007,0,1,3,0\n");

  const BufferTable odd{{"<b>\r\n'x'", "\"", "a;b|c"}, {{0, 1, 1}, {0, 1, 1}, {0, 1, 1}}};
  out.str("");
  write_buffers(out, odd, {{0, 1, 2}, 3});
  CHECK(parse_buffers(out.str(), "x.csv").ids == odd.ids);
}

TEST_CASE("an error in a buffer CSV names the file and the line") {
  const auto refused = [](const std::string& text, const char* message) {
    CHECK_THROWS_WITH_AS((void)parse_buffers(text, "x.csv"), doctest::Contains(message), tsched::Error);
  };
  const std::string header = "id,lower,upper,size\n";
  refused("", "x.csv:1: expected the header");
  refused(std::string("i\0d\0", 4), "x.csv: is UTF-16 or binary");
  refused("id,lower,upper\n", "x.csv:1: the header has no column 'size'");
  refused("id,lower,upper,size,size\n", "more than one column 'size'");
  refused(header + "\na,0,1\n", "x.csv:3: the header has 4 fields, but this row has 3");
  refused(header + "a,0,1,1,024\n", "but this row has 5");
  refused(header + "a,0,1,1.000\n", "x.csv:2: size must be a whole number in plain digits, not '1.000'");
  refused(header + "a,0,99999999999999999999,1\n", "does not fit in 64 bits");
  refused(header + "a,0,1,9223372036854775807\nb,0,1,1\n", "x.csv:3: the sum of the sizes overflows");
  refused(header + "\"a\nb\",0,1,1\nc,0,1,-1\n", "x.csv:4: the size -1 is negative");
  refused(header + "a,0,1,1\nb,0,1,2\nTotal,0,2,3\n", "x.csv:4: this row is the sum of those above");
  refused(header + "a,2,1,1\n", "x.csv:2: upper 1 is before lower 2");
  refused(header + "a,0,1,1\na,0,1,1\n", "x.csv:3: the id 'a' is already used on line 2");
  refused(header + "\"a,0,1,1\n", "x.csv:2: a quote is never closed");
  refused("\"id,lower,upper,size\n", "x.csv:1: a quote is never closed");
  refused(header + '"' + std::string(BufferTable::max_lines, '\n') + "a\",0,1,1\n\n", "more than 4000000 lines");
  refused(header + std::string(BufferTable::max_columns, ','), "x.csv:2: more than 16384 columns");
  CHECK_THROWS_WITH((void)read_buffers("no/such.csv"), "no/such.csv: cannot open the file: No such file or directory");
}

}  // namespace pack_csv_test
