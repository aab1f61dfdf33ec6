#pragma once

#include <cstdint>
#include <numeric>
#include <string_view>
#include <utility>

#include "tsched/cuda/indexing/specialization.hpp"
#include "tsched/ops/indexing/kernels.hpp"

namespace tsched::detail::cuda {

/// A maximum of integers is the same in any order.
inline constexpr std::string_view last_place_source = R"cuda(
static __device__ void forget_places(int* places) {
  if (thread_number() < table_rows) places[thread_number()] = -1;
}

static __device__ void find_places(const Index* indices, int* places) {
  const i64 place = thread_number();
  if (place >= count) return;
  const i64 target = indices[place];
  // Sorted indices repeat in long runs, and only the end of one can be last.
  const bool is_repeated = place + 1 < count && indices[place + 1] == target;
  if (target >= 0 && target < table_rows && !is_repeated) atomicMax(places + target, int(place));
}
)cuda";

[[nodiscard]] inline Generated generate_last_place(const Kernel& kernel) {
  const std::int64_t count = kernel.operands[0].layout.sizes[0];
  const std::int64_t table_rows = kernel.operands[1].layout.sizes[0];
  Specialization code(kernel, last_place_source);
  code.type("Index", number_type(kernel.operands[0].dtype));
  code.constant("count", count);
  code.constant("table_rows", table_rows);
  code.launch("forget_places", cat("forget_places(", code.pointer("int", 1), ")"), table_rows);
  code.launch("find_places", cat("find_places(", code.pointer("Index", 0), ", ", code.pointer("int", 1), ")"), count);
  return std::move(code).finish("by maximum");
}

/// A thread moves one word of the part. The result must hold the old contents already.
inline constexpr std::string_view update_slice_source = R"cuda(
static __device__ void update_slice(const Word* part, const Offset* offsets, Word* displaced, Word* whole) {
  const i64 word = thread_number(), row = word / (length * step);
  if (row >= rows) return;
  const i64 offset = offsets[row / rows_per_offset];
  if (offset < 0 || offset > extent - length) return;
  Word* target = whole + (row * extent + offset) * step + word % (length * step);
  if (displaced != nullptr) displaced[word] = *target;
  *target = part[word];
}
)cuda";

[[nodiscard]] inline Generated generate_update_slice(const UpdateSlice& op, const Kernel& kernel) {
  const auto [rows, extent, inner] = AroundAxis(kernel.operands[0].layout.sizes, op.axis);
  const std::int64_t length = kernel.operands[1].layout.sizes[op.axis];
  const std::int64_t step_bytes = inner * bytes_of(kernel.operands[0].dtype);
  const std::int64_t word_bytes = std::gcd(step_bytes, 16);
  const std::size_t result = kernel.operands.size() - 1;

  Specialization code(kernel, update_slice_source);
  code.type("Word", word_type(word_bytes));
  code.type("Offset", number_type(kernel.operands[2].dtype));
  code.constant("rows", rows);
  code.constant("rows_per_offset", rows / product(kernel.operands[2].layout.sizes));
  code.constant("extent", extent);
  code.constant("length", length);
  code.constant("step", step_bytes / word_bytes);
  code.launch("update_slice",
              cat("update_slice(", code.pointer("Word", 1), ", ", code.pointer("Offset", 2), ", ",
                  result == 4 ? code.pointer("Word", 3) : "nullptr", ", ", code.pointer("Word", result), ")"),
              rows * length * (step_bytes / word_bytes));
  return std::move(code).finish("in place");
}

}  // namespace tsched::detail::cuda
