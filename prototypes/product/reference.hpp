#pragma once

// Small problems computed on the host, with no code in common with the kernels.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "route.hpp"

namespace prototype {

inline std::vector<Bf16> multiply_on_host(const Problem& problem, const Operands& operands) {
  const auto& [form, m, n, k] = problem;
  const auto a = download<Bf16>(operands.a, problem.a_size()), b = download<Bf16>(operands.b, problem.b_size());
  const bool a_by_k = form.a() == Major::k, b_by_k = form.b() == Major::k;
  std::vector<Bf16> product;
  for (int row = 0; row < m; ++row) {
    for (int column = 0; column < n; ++column) {
      double sum = 0;
      for (int i = 0; i < k; ++i)
        sum += widen(a[a_by_k ? row * k + i : i * m + row]) * widen(b[b_by_k ? column * k + i : i * n + column]);
      product.push_back(round_to_bf16(static_cast<float>(sum)));
    }
  }
  return product;
}

inline void compute_on_host(const Problem& problem, const Operands& operands) {
  const Buffers& buffers = operands.buffers;
  const std::size_t size = problem.result_size(), n = problem.n;
  const Formula formula = problem.form.formula;
  const auto added = download<Bf16>(buffers.matrices[0], size), x = download<Bf16>(buffers.matrices[1], size);
  const auto first = download<float>(buffers.vectors[0], n), second = download<float>(buffers.vectors[1], n);
  const auto mask = download<std::uint8_t>(buffers.mask, size / 8);

  std::vector<Bf16> result = multiply_on_host(problem, operands);
  std::vector<std::uint8_t> result_mask(formula == Formula::residual ? size / 8 : 0);
  std::vector<double> sums(problem.sums_size());
  for (std::size_t i = 0; i < size; ++i) {
    const std::size_t column = i % n;
    const float product = widen(result[i]);
    if (formula == Formula::statistics) {
      sums[column] += product;
      sums[n + column] += product * product;
    } else if (formula == Formula::residual) {
      const float sum = std::fma(product, first[column], second[column]) + widen(added[i]);
      result[i] = round_to_bf16(sum > 0 ? sum : 0);
      result_mask[i / 8] |= (sum > 0) << i % 8;
    } else if (formula == Formula::shortcut) {
      result[i] = round_to_bf16(mask[i / 8] >> i % 8 & 1 ? product + widen(added[i]) : 0);
      sums[column] += widen(result[i]);
      sums[n + column] += widen(result[i]) * (widen(x[i]) - first[column]);
    }
  }
  upload(buffers.result, result);
  upload(buffers.result_mask, result_mask);
  upload(operands.sums, std::vector<float>(sums.begin(), sums.end()));
}

inline Route host_route(const Problem& problem) {
  return {"the host", [=](const Operands& operands) { compute_on_host(problem, operands); }};
}

}  // namespace prototype
