#include "../../bench/buffer_csv.hpp"

#include <sstream>

#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace bench = tsched::bench;
  const auto table =
      fuzz::unless_refused<tsched::Error>([&] { return bench::parse_buffers(fuzz::text_of(data, size), "input"); });
  if (!table) return 0;
  std::ostringstream out;
  bench::write_buffers(out, *table, {std::vector<std::int64_t>(table->ids.size()), 0});
  const bench::BufferTable again = bench::parse_buffers(out.str(), "output");
  fuzz::require(again.ids == table->ids && again.lifetimes == table->lifetimes, "what is written reads the same");
  return 0;
}
