#pragma once

// What a library op must give on the operands of a trial, one element at a time.

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <vector>

#include "tsched/backend/attention_problem.hpp"
#include "tsched/cuda/tuning/definition.hpp"
#include "tsched/ops/indexing/kernels.hpp"
#include "tsched/ops/norm/norm.hpp"

namespace tsched::detail::cuda {

/// An element of one result, by its offset. Nothing if only the library knows it.
using Expectation = std::function<std::optional<double>(std::int64_t)>;

/// A power of two for a trial's reals that keeps the scores as small as the usual scale does. Backward is given log
/// totals that are not its scores', so large ones would overflow fp16.
[[nodiscard]] inline float probe_amplitude(const AttentionProblem& problem) {
  const double excess = std::abs(problem.form.scale) * std::sqrt(static_cast<double>(problem.keys()[3]));
  return static_cast<float>(std::exp2(-std::round(std::log2(std::max(excess, 1.0)) / 2)));
}

class DefinedAttention {
 public:
  explicit DefinedAttention(AttentionProblem problem) : p_(std::move(problem)), amplitude_(probe_amplitude(p_)) {}

  [[nodiscard]] double log_total(std::int64_t offset) const { return log_total(query_at(offset)); }

  [[nodiscard]] double score_gradient(std::int64_t offset) const {
    return score_gradient(query_at(offset / p_.keys()[2]), offset % p_.keys()[2]);
  }

  [[nodiscard]] double result(std::int64_t offset) const {
    const auto [query, column] = locate(p_.result.layout.sizes, offset);
    const double level = log_total(query);
    double sum = 0;
    for (std::int64_t j = 0; j < seen_by(query); ++j)
      sum += std::exp(score(query, j) - level) * at(p_.sources[2], key(query, j), column);
    return sum;
  }

  /// Of q, k or v; or of all three, if they are packed.
  [[nodiscard]] double gradient(std::size_t which, std::int64_t offset) const {
    Sizes sizes = p_.grads[which].layout.sizes;
    if (p_.form.packed_queries != 0) sizes[1] += 2 * p_.keys()[1];
    auto [row, column] = locate(sizes, offset);
    while (row.head >= p_.grads[which].layout.sizes[1]) row.head -= p_.grads[which++].layout.sizes[1];
    double sum = 0;
    if (which == 0) {
      for (std::int64_t j = 0; j < seen_by(row); ++j)
        sum += p_.form.scale * score_gradient(row, j) * at(p_.sources[1], key(row, j), column);
      return sum;
    }
    for (std::int64_t head = row.head * group(); head < (row.head + 1) * group(); ++head) {
      for (Row query{row.batch, head, p_.form.causal ? row.position : 0}; query.position < p_.queries()[2];
           ++query.position) {
        sum += which == 1 ? p_.form.scale * score_gradient(query, row.position) * at(p_.sources[0], query, column)
                          : weight(query, row.position) * at(p_.result_grad, query, column);
      }
    }
    return sum;
  }

 private:
  struct Row {
    std::int64_t batch, head, position;
  };

  /// Results lie as [batch, length, heads, size].
  static std::pair<Row, std::int64_t> locate(const Sizes& n, std::int64_t offset) {
    const std::int64_t row = offset / n[3];
    return {{row / n[1] / n[2], row % n[1], row / n[1] % n[2]}, offset % n[3]};
  }

  [[nodiscard]] Row query_at(std::int64_t offset) const {
    const Sizes& q = p_.queries();
    return {offset / q[2] / q[1], offset / q[2] % q[1], offset % q[2]};
  }

  [[nodiscard]] double at(const KernelOperand& x, const Row& row, std::int64_t column) const {
    const auto along = [&](std::size_t axis, std::int64_t i) {
      return x.layout.sizes[axis] == 1 ? 0 : i * x.layout.strides[axis];
    };
    return amplitude_ * probe_value(x, along(0, row.batch) + along(1, row.head) + along(2, row.position) + column);
  }

  [[nodiscard]] double dot(const KernelOperand& a, const Row& left, const KernelOperand& b, const Row& right) const {
    double sum = 0;
    for (std::int64_t i = 0; i < a.layout.sizes[3]; ++i) sum += at(a, left, i) * at(b, right, i);
    return sum;
  }

  [[nodiscard]] std::int64_t group() const { return p_.queries()[1] / p_.keys()[1]; }
  [[nodiscard]] Row key(const Row& query, std::int64_t j) const { return {query.batch, query.head / group(), j}; }
  [[nodiscard]] std::int64_t seen_by(const Row& query) const {
    return p_.form.causal ? std::min(query.position + 1, p_.keys()[2]) : p_.keys()[2];
  }
  [[nodiscard]] double score(const Row& query, std::int64_t j) const {
    if (j >= seen_by(query) || (p_.form.window != 0 && query.position - j >= p_.form.window)) return -HUGE_VAL;
    return p_.form.scale * dot(p_.sources[0], query, p_.sources[1], key(query, j)) +
           (p_.bias ? at(*p_.bias, query, j) : 0);
  }
  [[nodiscard]] double log_total(const Row& query) const {
    double sum = 0;
    for (std::int64_t j = 0; j < seen_by(query); ++j) sum += std::exp(score(query, j));
    return std::log(sum);
  }
  [[nodiscard]] double weight(const Row& query, std::int64_t j) const {
    return std::exp(score(query, j) - at(p_.log_totals, query, 0));
  }
  [[nodiscard]] double score_gradient(const Row& query, std::int64_t j) const {
    return weight(query, j) *
           (dot(p_.result_grad, query, p_.sources[2], key(query, j)) - dot(p_.result_grad, query, p_.result, query));
  }

  AttentionProblem p_;
  double amplitude_;
};

[[nodiscard]] inline std::vector<Expectation> attention_expectations(const AttentionProblem& problem) {
  const DefinedAttention defined(problem);
  std::vector<Expectation> results;
  const std::size_t gradients = problem.form.sources() + (problem.score_grad ? 1 : 0);
  for (std::size_t i = 0; i < (problem.backward ? gradients : 1); ++i) {
    results.emplace_back([=](std::int64_t offset) -> std::optional<double> {
      if (problem.form.dropout > 0) return std::nullopt;
      if (i == problem.form.sources()) return defined.score_gradient(offset);
      return problem.backward ? defined.gradient(i, offset) : defined.result(offset);
    });
  }
  if (!problem.backward) results.emplace_back([=](std::int64_t offset) { return defined.log_total(offset); });
  return results;
}

[[nodiscard]] inline std::vector<Expectation> norm_expectations(const op::Norm& op, const Kernel& kernel) {
  const KernelOperand& x = kernel.operands[0];
  const std::int64_t columns = x.layout.sizes.back();
  const std::size_t inputs = kernel.input_count;
  const auto moment = [=](std::int64_t row, int power) {
    double sum = 0;
    for (std::int64_t i = 0; i < columns; ++i) sum += std::pow(probe_value(x, row * columns + i), power);
    return sum / static_cast<double>(columns);
  };
  const auto mean = [=](std::int64_t row) { return op.centered ? moment(row, 1) : 0; };
  const auto inverse = [=](std::int64_t row) {
    return 1 / std::sqrt(moment(row, 2) - mean(row) * mean(row) + op.epsilon);
  };
  const auto y = [=, &kernel](std::int64_t offset) {
    const auto parameter = [&](std::size_t i, double absent) {
      return i < inputs ? probe_value(kernel.operands[i], offset % columns) : absent;
    };
    return (probe_value(x, offset) - mean(offset / columns)) * inverse(offset / columns) * parameter(1, 1) +
           parameter(2, 0);
  };
  std::vector<Expectation> results{y, inverse};
  if (op.centered) results.emplace_back(mean);
  return results;
}

[[nodiscard]] inline std::vector<Expectation> sum_by_index_expectations(const Kernel& kernel) {
  const std::int64_t count = kernel.operands[0].layout.sizes[0];
  const std::int64_t width = kernel.operands[0].layout.sizes[1];
  const auto index_at = [&kernel](std::int64_t place) {
    return static_cast<std::int64_t>(mix(probe_key(kernel.operands[1].argument), place) & 3U);
  };
  const auto first = [=](std::int64_t index) {
    std::int64_t place = 0;
    while (place < count && index_at(place) != index) ++place;
    return place < count ? place : -1;
  };
  const auto sums = [=, &kernel](std::int64_t offset) {
    const std::int64_t index = index_at(offset / width);
    double sum = 0;
    if (index >= kernel.operands[3].layout.sizes[0] || first(index) != offset / width) return sum;
    for (std::int64_t place = 0; place < count; ++place) {
      if (index_at(place) == index) sum += probe_value(kernel.operands[0], place * width + offset % width);
    }
    return sum;
  };
  return {sums, [=](std::int64_t index) { return static_cast<double>(first(index)); }};
}

/// One for each result of a library op. They refer to the kernel.
[[nodiscard]] inline std::vector<Expectation> expectations_of(const Kernel& kernel) {
  if (const std::optional<AttentionProblem> problem = AttentionProblem::of(kernel))
    return attention_expectations(*problem);
  if (const auto* normalizing = kernel.op->as<op::Norm>()) return norm_expectations(*normalizing, kernel);
  if (kernel.op->as<SumByIndex>() != nullptr) return sum_by_index_expectations(kernel);
  // These kernels are our own, and have no rivals.
  if (is_indexing_kernel(*kernel.op)) return {};
  return {[&kernel](std::int64_t offset) { return defined_result(kernel, offset); }};
}

}  // namespace tsched::detail::cuda
