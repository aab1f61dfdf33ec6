#include "support/idx.hpp"

#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const auto read = [](std::string_view contents) {
    return fuzz::unless_refused<std::runtime_error>([&] { return idx::read(fuzz::file_of(contents)); });
  };
  const std::string_view contents = fuzz::text_of(data, size);
  const std::optional<idx::Bytes> bytes = read(contents);
  if (!bytes) return 0;
  std::int64_t count = 1;
  for (const std::int64_t extent : bytes->shape) count *= extent;
  fuzz::require(count == std::ssize(bytes->values), "the values fill the shape");
  if (contents[0] == 0) fuzz::require(!read(contents.substr(0, size - 1)), "a plain file that is cut is refused");
  return 0;
}
