#pragma once

#include <initializer_list>
#include <string_view>
#include <tuple>
#include <utility>

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/rearranging.hpp"
#include "tsched/ops/api/activations.hpp"
#include "tsched/ops/api/control/control_flow.hpp"
#include "tsched/ops/api/matmul.hpp"
#include "tsched/ops/api/random.hpp"

namespace tsched::detail::entries {

/// The hidden state and the cell state. Only an LSTM changes the second.
using Recurrence = std::tuple<Value, Value>;

/// Takes the state, and what the input and the hidden state each add to the gates.
using Cell = Recurrence (*)(const Recurrence&, Value, Value);

/// One of the gates, each of which is as wide as the state.
[[nodiscard]] inline Value gate(Value gates, int which, Value state) {
  return narrowed(gates, 1, state.shape()[1] * which, state.shape()[1]);
}

inline Recurrence lstm_cell(const Recurrence& before, Value from_input, Value from_hidden) {
  const Value gates = from_input + from_hidden;
  const Value old = std::get<1>(before);
  const Value cell = sigmoid(gate(gates, 1, old)) * old + sigmoid(gate(gates, 0, old)) * tanh(gate(gates, 2, old));
  return {sigmoid(gate(gates, 3, old)) * tanh(cell), cell};
}

inline Recurrence gru_cell(const Recurrence& before, Value from_input, Value from_hidden) {
  const auto& [old, unused] = before;
  const Value reset = sigmoid(gate(from_input, 0, old) + gate(from_hidden, 0, old));
  const Value keep = sigmoid(gate(from_input, 1, old) + gate(from_hidden, 1, old));
  const Value fresh = tanh(gate(from_input, 2, old) + reset * gate(from_hidden, 2, old));
  return {fresh + keep * (old - fresh), unused};
}

inline Recurrence tanh_cell(const Recurrence& before, Value from_input, Value from_hidden) {
  return {tanh(from_input + from_hidden), std::get<1>(before)};
}

inline Recurrence relu_cell(const Recurrence& before, Value from_input, Value from_hidden) {
  return {relu(from_input + from_hidden), std::get<1>(before)};
}

[[nodiscard]] inline Values one_step(Call& c, Cell cell) {
  const Values state = c.results().size() == 2 ? given_list(c, "hx") : Values{given(c, "hx")};
  const auto [hidden, memory] =
      cell({state.at(0), state.back()}, linear(given(c, "input"), given(c, "w_ih"), optional(c, "b_ih")),
           linear(state[0], given(c, "w_hh"), optional(c, "b_hh")));
  return state.size() == 2 ? Values{hidden, memory} : Values{hidden};
}

/// One direction of one layer, over [steps, batch, inputs]. The parameters are two weights, then any two biases, and
/// then any projection.
[[nodiscard]] inline std::pair<Recurrence, Value> swept(Cell cell, Value x, const Recurrence& first,
                                                        const Values& own) {
  const bool has_biases = own.size() >= 4;
  const Value from_inputs = linear(x, own.at(0), has_biases ? own[2] : Value{});
  const auto [last, all] = scan(first, from_inputs, [=](const Recurrence& before, Value from_input) {
    Recurrence after = cell(before, from_input, linear(std::get<0>(before), own.at(1), has_biases ? own[3] : Value{}));
    if (own.size() % 2 == 1) std::get<0>(after) = linear(std::get<0>(after), own.back());
    return std::pair(after, std::get<0>(after));
  });
  return {last, all};
}

[[nodiscard]] inline Values recurrent(Call& c, Cell cell) {
  c.ignore({"has_biases"});
  const Values initial = c.results().size() == 3 ? given_list(c, "hx") : Values{given(c, "hx")};
  const Values parameters = given_list(c, "params");
  const std::int64_t directions = c.flag("bidirectional") ? 2 : 1;
  const std::int64_t layers = c.integer("num_layers");
  if (layers < 1 || layers > std::ssize(parameters)) fail("its parameters do not suit ", layers, " layers");
  const std::int64_t each = std::ssize(parameters) / (layers * directions);
  const double chance = c.number("dropout") * c.number("train");
  const int time = c.flag("batch_first") ? 1 : 0;

  Value x = moved(given(c, "input"), time, 0);
  Values hidden;
  Values cells;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0) x = dropout(x, chance);
    Values outputs;
    for (std::int64_t i = layer * directions; i < (layer + 1) * directions; ++i) {
      const auto ordered = [&](Value steps) { return i % directions == 1 ? flip(steps, 0) : steps; };
      const auto start = [&](Value all) { return regrouped(narrowed(all, 0, i, 1), 0, {}); };
      const auto [last, all] = swept(cell, ordered(x), {start(initial.at(0)), start(initial.back())},
                                     Values(parameters.begin() + i * each, parameters.begin() + (i + 1) * each));
      outputs.push_back(ordered(all));
      hidden.push_back(unsqueezed(std::get<0>(last), 0));
      cells.push_back(unsqueezed(std::get<1>(last), 0));
    }
    x = concat(outputs, 2);
  }
  Values results{moved(x, 0, time), concat(hidden, 0), concat(cells, 0)};
  results.resize(c.results().size());
  return results;
}

inline void add_recurrent(Table& table) {
  const std::initializer_list<std::pair<std::string_view, Cell>> cells{
      {"lstm", lstm_cell}, {"gru", gru_cell}, {"rnn_tanh", tanh_cell}, {"rnn_relu", relu_cell}};
  for (const auto& [name, each] : cells) {
    table.add(cat("aten.", name, ".input"), [cell = each](Call& c) { return recurrent(c, cell); });
    table.add(cat("aten.", name, "_cell"), [cell = each](Call& c) { return one_step(c, cell); });
  }
}

}  // namespace tsched::detail::entries
