#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tsched/aten/call.hpp"

namespace tsched::aten {

/// Whether an op's results share memory with its first argument, so that a write to one changes the other.
enum class Aliasing : std::uint8_t {
  none,
  /// Always, like `transpose` and `split`.
  view,
  /// If the strides allow it, like `reshape` and `flatten`.
  reshape,
  /// If it has nothing to do, like `to` and `contiguous`: the same Value and strides come back, and no `copy` is asked.
  unchanged,
  /// It writes the argument and returns it, like `add_`. The new value is both the result and an update.
  in_place,
};

struct Entry {
  std::function<Values(Call&)> translate;
  Aliasing aliasing = Aliasing::none;
  /// The argument that `aliasing` is about.
  std::string base = "self";
  /// The base after result i has been replaced. If this is empty, the table works it out, with a scatter for a view.
  std::function<Value(Call&, std::size_t i, Value written)> write_back{};
};

/// From ATen's ops to tsched's. An op is named as under `torch.ops`: "aten.add.Tensor", or "aten.relu.default". A name
/// with no overload, "aten.add", stands for those that have no entry of their own.
class Table {
 public:
  /// These add an entry, or replace one. An op with one result also gets its form in place: "aten.add_".
  TSCHED_API void add(const std::string& op, const std::function<Value(Call&)>& translate);
  TSCHED_API void add(const std::string& op, std::function<Values(Call&)> translate);
  TSCHED_API void add(const std::string& op, Entry entry);

  /// Null if there is none.
  [[nodiscard]] TSCHED_API const Entry* find(std::string_view op) const;

  /// The op's results, of exactly the recorded types. What it wrote is then in `call.updates()`.
  [[nodiscard]] TSCHED_API Values apply(std::string_view op, Call& call) const;

  /// For an op that aliases: its base, as the call gives it, after result i has been replaced by `written`.
  [[nodiscard]] TSCHED_API Value write_back(std::string_view op, Call& call, std::size_t i, Value written) const;

  [[nodiscard]] TSCHED_API std::vector<std::string> names() const;

 private:
  std::map<std::string, Entry, std::less<>> entries_;
  /// The forms in place, most of which PyTorch does not have.
  std::map<std::string, Entry, std::less<>> derived_;
};

/// The ops that tsched knows. Copy it to add your own.
[[nodiscard]] TSCHED_API const Table& standard_table();

}  // namespace tsched::aten
