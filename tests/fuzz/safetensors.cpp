#include "tsched/io/safetensors.hpp"

#include "fuzz.hpp"

#include "tsched/core/definitions.ipp"
#include "tsched/io/definitions.ipp"

/// The input is a whole file, or a header and data with a line break between, which spares the fuzzer the length.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace format = tsched::detail::safetensors;
  const auto joined = [](std::string_view header, std::string_view rest) {
    const std::uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(rest);
  };
  const std::string_view text = fuzz::text_of(data, size);
  const std::size_t end = text.starts_with('{') ? text.find('\n') : std::string_view::npos;
  const std::string path = fuzz::file_of(
      end == std::string_view::npos ? std::string(text) : joined(text.substr(0, end), text.substr(end + 1)));
  const auto arrays = fuzz::unless_refused<tsched::Error>([&] {
    static_cast<void>(tsched::detail::open_checkpoint(path));
    return tsched::read_safetensors(path);
  });
  if (!arrays) return 0;

  const std::vector<format::Entry> entries = format::lay_out(format::types_of(*arrays));
  std::string values;
  for (const format::Entry& entry : entries) {
    const auto bytes = arrays->at(entry.name).bytes();
    values.append(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  }
  const std::string again = fuzz::file_of(joined(format::print_header(entries, format::Contents::checkpoint), values));
  fuzz::require(tsched::read_safetensors(again) == *arrays, "what was read can be written and read again");
  return 0;
}
