#pragma once

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tsched/aten/named_sizes.hpp"
#include "tsched/aten/table.hpp"
#include "tsched/graph/no_elements.hpp"
#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/api/broadcast.hpp"
#include "tsched/ops/api/indexing/gather.hpp"

namespace tsched {
namespace detail {

/// "aten.add.Tensor" to "aten.add".
[[nodiscard]] inline std::string_view without_overload(std::string_view op) {
  return op.substr(0, op.find('.', op.find('.') + 1));
}

[[nodiscard]] inline const aten::Entry& entry_for(const aten::Table& table, std::string_view op) {
  const aten::Entry* entry = table.find(op);
  if (entry == nullptr) fail("the table has no entry for ", op);
  return *entry;
}

/// Results of exactly the recorded types.
[[nodiscard]] inline Values translated(const aten::Entry& entry, aten::Call& call) try {
  const std::vector<TensorType>& types = call.results();
  Values results = entry.translate(call);
  if (results.size() != types.size())
    fail("its entry gives ", results.size(), " results, but PyTorch recorded ", types.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].shape() != types[i].shape)
      fail("its entry gives ", results[i].type(), ", but PyTorch recorded ", types[i]);
    results[i] = cast(results[i], types[i].dtype);
  }
  return results;
} catch (const std::out_of_range&) {
  fail("its arguments and its recorded results do not suit each other");
}

inline void require_all_read(aten::Call& call) {
  call.ignore({"dtype", "device", "layout", "memory_format", "non_blocking", "pin_memory"});
  if (const auto unread = call.unread(); !unread.empty()) fail("the argument '", unread[0], "' is not supported");
}

/// A call that cannot be translated with its sizes as names is translated for each plan.
[[nodiscard]] inline Values now_or_later(const aten::Entry& entry, aten::Call& call) {
  Values results;
  try {
    results = translated(entry, call);
  } catch (const Error&) {
    if (!has_named_sizes(call)) throw;
    return defer(call, call.results(), [entry](aten::Call& bound) { return now_or_later(entry, bound); });
  }
  require_all_read(call);
  return results;
}

/// The base of a view, with the view's elements replaced.
[[nodiscard]] inline Value written_back(const aten::Entry& entry, aten::Call& call, std::size_t i, Value written) {
  if (entry.write_back) return entry.write_back(call, i, written);
  const Value base = call.tensor(entry.base);
  if (entry.aliasing != aten::Aliasing::view) return reshape(written, base.shape());
  // The same view of the elements' positions says where each goes.
  const Dims flat{base.type().count()};
  const Dims part{written.type().count()};
  aten::Call traced = call.with(entry.base, reshape(iota(call.graph(), {DType::i64, flat}, 0), base.shape()));
  const Value positions = reshape(entry.translate(traced).at(i), part);
  return reshape(scatter(reshape(base, flat), 0, positions, reshape(written, part)), base.shape());
}

}  // namespace detail

namespace aten {

TSCHED_API void Table::add(const std::string& op, const std::function<Value(Call&)>& translate) {
  const auto listed = [translate](Call& call) { return Values{translate(call)}; };
  add(op, Entry{listed});
  derived_.insert_or_assign(std::string(op).insert(detail::without_overload(op).size(), "_"),
                            Entry{listed, Aliasing::in_place});
}

TSCHED_API void Table::add(const std::string& op, std::function<Values(Call&)> translate) {
  add(op, Entry{std::move(translate)});
}

TSCHED_API void Table::add(const std::string& op, Entry entry) {
  if (op.find('.') == std::string::npos) detail::fail("'", op, "' lacks a namespace, as in 'aten.relu'");
  if (!entry.translate) detail::fail("the entry for ", op, " has no function");
  entries_.insert_or_assign(op, std::move(entry));
}

TSCHED_API const Entry* Table::find(std::string_view op) const {
  for (const std::string_view name : {op, detail::without_overload(op)}) {
    for (const auto* entries : {&entries_, &derived_}) {
      if (const auto found = entries->find(name); found != entries->end()) return &found->second;
    }
  }
  return nullptr;
}

TSCHED_API Values Table::apply(std::string_view op, Call& call) const {
  const Entry& entry = detail::entry_for(*this, op);
  const std::vector<TensorType>& types = call.results();
  Values results;
  // No op takes an empty tensor. One that is only joined to others is never read, so a placeholder will do.
  if (!types.empty() && std::ranges::all_of(types, [](const TensorType& type) { return type.count() == 0; })) {
    for (const TensorType& type : types) results.push_back(detail::no_elements(call.graph(), type));
    return results;
  }
  results = detail::now_or_later(entry, call);
  if (entry.aliasing == Aliasing::in_place) call.update(entry.base, results.at(0));
  return results;
}

TSCHED_API Value Table::write_back(std::string_view op, Call& call, std::size_t i, Value written) const {
  const Entry& entry = detail::entry_for(*this, op);
  if (entry.aliasing == Aliasing::none) detail::fail(op, " is no view");
  const Value base = call.tensor(entry.base);
  if (written.type().count() == 0) return base;
  written = cast(written, base.dtype());
  try {
    return detail::written_back(entry, call, i, written);
  } catch (const Error&) {
    if (!detail::has_named_sizes(call)) throw;
    return detail::defer(call.with("written", written), {base.type()}, [entry, i](Call& bound) {
      return Values{detail::written_back(entry, bound, i, bound.tensor("written"))};
    })[0];
  }
}

TSCHED_API std::vector<std::string> Table::names() const {
  std::vector<std::string> all;
  for (const auto& [name, entry] : entries_) all.push_back(name);
  return all;
}

}  // namespace aten
}  // namespace tsched
