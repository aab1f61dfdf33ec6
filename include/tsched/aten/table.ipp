#pragma once

#include <algorithm>
#include <stdexcept>
#include <utility>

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
  try {
    results = entry.translate(call);
  } catch (const std::out_of_range&) {
    detail::fail("its arguments and its recorded results do not suit each other");
  }
  call.ignore({"dtype", "device", "layout", "memory_format", "non_blocking", "pin_memory"});
  if (const auto unread = call.unread(); !unread.empty())
    detail::fail("the argument '", unread[0], "' is not supported");
  if (results.size() != types.size())
    detail::fail("its entry gives ", results.size(), " results, but PyTorch recorded ", types.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].shape() != types[i].shape)
      detail::fail("its entry gives ", results[i].type(), ", but PyTorch recorded ", types[i]);
    results[i] = cast(results[i], types[i].dtype);
  }
  if (entry.aliasing == Aliasing::in_place) call.update(entry.base, results.at(0));
  return results;
}

TSCHED_API Value Table::write_back(std::string_view op, Call& call, std::size_t i, Value written) const {
  const Entry& entry = detail::entry_for(*this, op);
  if (entry.aliasing == Aliasing::none) detail::fail(op, " is no view");
  const Value base = call.tensor(entry.base);
  written = cast(written, base.dtype());
  if (written.type().count() == 0) return base;
  if (entry.write_back) return entry.write_back(call, i, written);
  if (entry.aliasing != Aliasing::view) return reshape(written, base.shape());
  // The same view of the elements' positions says where each goes.
  const Dims flat{base.type().count()};
  const Dims part{written.type().count()};
  Call traced = call.with(entry.base, reshape(iota(call.graph(), {DType::i64, flat}, 0), base.shape()));
  const Value positions = reshape(entry.translate(traced).at(i), part);
  return reshape(scatter(reshape(base, flat), 0, positions, reshape(written, part)), base.shape());
}

TSCHED_API std::vector<std::string> Table::names() const {
  std::vector<std::string> all;
  for (const auto& [name, entry] : entries_) all.push_back(name);
  return all;
}

}  // namespace aten
}  // namespace tsched
