#pragma once

#include <string>

#include "tsched/aten/entries/common.hpp"
#include "tsched/aten/entries/views.hpp"
#include "tsched/ops/api/matmul.hpp"

namespace tsched::detail::entries {

/// `matmul`, for integers too. Those are exact below 2^53.
[[nodiscard]] inline Value multiplied(Value a, Value b) {
  return is_real(a.dtype()) ? matmul(a, b) : cast(matmul(cast(a, DType::f64), cast(b, DType::f64)), a.dtype());
}

/// The labels that `other` has too, or those that it lacks.
[[nodiscard]] inline std::string labels_in(std::string labels, const std::string& other, bool has = true) {
  std::erase_if(labels, [&](char label) { return (other.find(label) != std::string::npos) != has; });
  return labels;
}

/// A tensor with a character for each axis.
struct Labelled {
  Value x;
  std::string labels;

  /// Drops the axes of extent 1, which broadcast, and takes the diagonal where a label repeats.
  [[nodiscard]] Labelled simplified() const {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const std::string others = std::string(labels).erase(axis, 1);
      if (x.shape()[axis] == 1) return Labelled{regrouped(x, axis, {}), others}.simplified();
      const int first = static_cast<int>(labels.find(labels[axis]));
      if (first == axis) continue;
      const Value diagonal = diagonal_of(x, first, axis, 0, x.shape()[axis]);
      return Labelled{diagonal, std::string(others).erase(first, 1) + labels[axis]}.simplified();
    }
    return *this;
  }

  [[nodiscard]] std::vector<int> axes(const std::string& which) const {
    std::vector<int> found;
    for (const char label : which) found.push_back(static_cast<int>(labels.find(label)));
    return found;
  }

  [[nodiscard]] Dims extents(const std::string& which) const {
    Dims found;
    for (const int axis : axes(which)) found.push_back(x.shape().at(axis));
    return found;
  }

  [[nodiscard]] Labelled summed_except(const std::string& needed) const {
    const std::string gone = labels_in(labels, needed, false);
    return gone.empty() ? *this : Labelled{cast(sum(x, axes(gone)), x.dtype()), labels_in(labels, needed)};
  }

  /// Three axes, each of which merges some labels.
  [[nodiscard]] Value as_matrices(const std::string& batch, const std::string& rows, const std::string& columns) const {
    return reshape(transpose(x, axes(batch + rows + columns)),
                   {count_of(extents(batch)), count_of(extents(rows)), count_of(extents(columns))});
  }
};

/// The product, summed over the labels that are not needed later.
[[nodiscard]] inline Labelled contracted(const Labelled& first, const Labelled& second, const std::string& needed) {
  const Labelled a = first.summed_except(needed + second.labels);
  const Labelled b = second.summed_except(needed + a.labels);
  const std::string batch = labels_in(labels_in(a.labels, b.labels), needed);
  const std::string inner = labels_in(labels_in(a.labels, b.labels), needed, false);
  const std::string rows = labels_in(a.labels, b.labels, false);
  const std::string columns = labels_in(b.labels, a.labels, false);
  const Value left = a.as_matrices(batch, rows, inner);
  const Value right = b.as_matrices(batch, inner, columns);
  const Value product =
      inner.empty() ? left * right : multiplied(left, batch.empty() ? regrouped(right, 0, {}) : right);
  return {reshape(product, chained({a.extents(batch + rows), b.extents(columns)})), batch + rows + columns};
}

/// Replaces "..." by a label for each axis that it stands for. They are no letters, and count from the last.
[[nodiscard]] inline std::string spelled_out(std::string term, int rank) {
  if (const std::size_t dots = term.find("..."); dots != std::string::npos) {
    std::string labels;
    for (int i = std::min<int>(rank - std::ssize(term) + 3, 'A' - 1); i > 0; --i) labels += static_cast<char>(i);
    term.replace(dots, 3, labels);
  }
  if (std::ssize(term) != rank) fail("the equation does not suit a tensor of rank ", rank);
  return term;
}

inline Value einsum_entry(Call& c) {
  c.ignore({"path"});
  std::string equation = c.text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::vector<std::string> terms = split_at(equation.substr(0, arrow), ',');
  const Values tensors = c.tensors("tensors");
  if (terms.size() != tensors.size())
    fail("the equation has ", terms.size(), " terms for ", tensors.size(), " tensors");

  std::string output = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(equation, letter) == 1) output += letter;
  }
  output = spelled_out(output, c.result().rank());

  std::vector<Labelled> operands;
  for (std::size_t i = 0; i < terms.size(); ++i)
    operands.push_back(
        Labelled{cast(tensors[i], c.result().dtype), spelled_out(terms[i], tensors[i].rank())}.simplified());
  Labelled total = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) {
    std::string needed = output;
    for (std::size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].labels;
    total = contracted(total, operands[i], needed);
  }
  total = total.summed_except(output);
  return as_result(c, transpose(total.x, total.axes(labels_in(output, total.labels))));
}

}  // namespace tsched::detail::entries
