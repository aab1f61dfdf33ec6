#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iomanip>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text_file.hpp"
#include "tsched/algo/pack/problem.hpp"
#include "tsched/core/error.hpp"

namespace tsched::bench {

/// The rows of a file with the columns id, lower, upper and size.
struct BufferTable {
  static constexpr std::size_t max_rows = 1'000'000;
  static constexpr std::size_t max_lines = 4'000'000;
  static constexpr std::size_t max_columns = 16'384;

  std::vector<std::string> ids;
  std::vector<algo::Lifetime> lifetimes;
};

namespace csv {

using Row = std::vector<std::string>;

[[nodiscard]] inline std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

/// Splits text into rows, and knows the line that each began on.
class Reader {
 public:
  Reader(std::string_view text, std::string_view file, char delimiter)
      : rest_(text), file_(file), delimiter_(delimiter) {}

  /// The next row that is not blank.
  std::optional<Row> next() {
    while (!rest_.empty()) {
      row_line_ = line_;
      if (line_ > BufferTable::max_lines) fail("more than ", BufferTable::max_lines, " lines");
      Row row;
      do {
        if (row.size() == BufferTable::max_columns) fail("more than ", BufferTable::max_columns, " columns");
        row.push_back(field());
      } while (skip(delimiter_));
      skip('\r');
      skip('\n');
      ++line_;
      if (std::ranges::any_of(row, [](const std::string& text) { return !text.empty(); })) return row;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::size_t line() const { return row_line_; }

  template <detail::Printable... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    detail::fail(file_, ":", row_line_, ": ", parts...);
  }

 private:
  bool skip(char c) {
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string field() {
    std::string text;
    take(rest_.find_first_not_of(' '));
    for (bool again = false; skip('"'); again = true) {
      if (again) text += '"';
      const std::string_view quoted = take(rest_.find('"'));
      if (!skip('"')) fail("a quote is never closed");
      text += quoted;
      line_ += static_cast<std::size_t>(std::ranges::count(quoted, '\n'));
    }
    const std::array ends{delimiter_, '\r', '\n'};
    text += take(rest_.find_first_of({ends.data(), ends.size()}));
    return std::string(trim(text));
  }

  std::string_view rest_, file_;
  char delimiter_;
  std::size_t line_ = 1, row_line_ = 1;
};

inline constexpr std::array<std::string_view, 4> column_names{"id", "lower", "upper", "size"};

/// The names of the columns in lower case, and a reader that stands just after them.
struct Header {
  Reader reader;
  Row names;

  [[nodiscard]] std::size_t known() const {
    return static_cast<std::size_t>(std::ranges::count_if(
        column_names, [&](std::string_view name) { return std::ranges::find(names, name) != names.end(); }));
  }

  [[nodiscard]] std::size_t column(std::string_view name) const {
    const auto count = std::ranges::count(names, name);
    if (count != 1) reader.fail("the header has ", count == 0 ? "no" : "more than one", " column '", name, "'");
    return static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
  }
};

/// Titles may come first, so the header is the early row, under any delimiter, that names most of the columns.
[[nodiscard]] inline Header find_header(std::string_view text, std::string_view file) {
  Header best{{text, file, ','}, {}};
  std::exception_ptr unreadable;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    Reader reader(text, file, delimiter);
    try {
      for (int tried = 0; tried < 20; ++tried) {
        std::optional<Row> row = reader.next();
        if (!row) break;
        for (std::string& name : *row) name = lower_case(name);
        if (Header header{reader, std::move(*row)}; header.known() > best.known()) best = std::move(header);
        if (best.known() == column_names.size()) return best;
      }
    } catch (const Error&) {  // Quotes need not pair up under the wrong delimiter.
      if (!unreadable) unreadable = std::current_exception();
    }
  }
  if (best.known() > 0) return best;
  if (unreadable) std::rethrow_exception(unreadable);
  best.reader.fail("expected the header id,lower,upper,size");
}

[[nodiscard]] inline std::int64_t integer(const Reader& reader, std::string_view column, const std::string& field) {
  std::string_view digits = field;
  // Spreadsheets write 12 as 12.0 or 12.00. Three zeros could be a thousand, and are refused.
  for (const std::string_view zeros : {".0", ".00", ",0", ",00"}) {
    if (field.ends_with(zeros)) digits.remove_suffix(zeros.size());
  }
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.remove_prefix(1);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error == std::errc::result_out_of_range) reader.fail(column, " ", excerpt(field), " does not fit in 64 bits");
  if (error != std::errc{} || end != digits.data() + digits.size()) {
    reader.fail(column, " must be a whole number in plain digits, not ", excerpt(field));
  }
  return value;
}

}  // namespace csv

/// `file` is the name that errors give.
[[nodiscard]] inline BufferTable parse_buffers(std::string_view text, std::string_view file) {
  csv::Header header = csv::find_header(naming(file, [&] { return as_utf8(text); }), file);
  csv::Reader& reader = header.reader;
  const std::size_t id = header.column("id"), lower = header.column("lower"), upper = header.column("upper"),
                    size = header.column("size");

  BufferTable table;
  std::unordered_map<std::string, std::size_t> lines;
  std::int64_t total = 0;
  while (std::optional<csv::Row> row = reader.next()) {
    if (table.ids.size() == BufferTable::max_rows) reader.fail("more than ", BufferTable::max_rows, " buffers");
    while (row->size() > header.names.size() && row->back().empty()) row->pop_back();
    if (row->size() <= std::max({id, lower, upper, size}) || row->size() > header.names.size()) {
      reader.fail("the header has ", header.names.size(), " fields, but this row has ", row->size());
    }
    const auto number = [&](std::size_t column) { return csv::integer(reader, header.names[column], (*row)[column]); };
    const algo::Lifetime lifetime{number(lower), number(upper), number(size)};
    if (lifetime.size < 0) reader.fail("the size ", lifetime.size, " is negative");
    if (lifetime.upper < lifetime.lower) reader.fail("upper ", lifetime.upper, " is before lower ", lifetime.lower);
    if (!table.ids.empty() && lifetime.size == total && lower_case((*row)[id]) == "total") {
      reader.fail("this row is the sum of those above; remove it, or give the buffer another id");
    }
    if (__builtin_add_overflow(total, lifetime.size, &total)) reader.fail("the sum of the sizes overflows 64 bits");
    if ((*row)[id].empty()) reader.fail("the id is empty");
    if (const auto [first, fresh] = lines.emplace((*row)[id], reader.line()); !fresh) {
      reader.fail("the id ", excerpt((*row)[id]), " is already used on line ", first->second);
    }
    table.ids.push_back(std::move((*row)[id]));
    table.lifetimes.push_back(lifetime);
  }
  return table;
}

[[nodiscard]] inline BufferTable read_buffers(const std::string& path) {
  return parse_buffers(naming(path, [&] { return read_text(path); }), path);
}

/// The table's rows, each with its offset.
inline void write_buffers(std::ostream& out, const BufferTable& table, const algo::Packing& packing) {
  out << "id,lower,upper,size,offset\n";
  for (std::size_t i = 0; i < table.ids.size(); ++i) {
    if (table.ids[i].find_first_of(",\"\r\n") == std::string::npos) {
      out << table.ids[i];
    } else {
      out << std::quoted(table.ids[i], '"', '"');
    }
    const auto [lower, upper, size] = table.lifetimes[i];
    out << ',' << lower << ',' << upper << ',' << size << ',' << packing.offsets[i] << '\n';
  }
}

}  // namespace tsched::bench
