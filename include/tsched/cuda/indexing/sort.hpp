#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "tsched/cuda/indexing/specialization.hpp"
#include "tsched/ops/indexing/kernels.hpp"

namespace tsched::detail::cuda {

/// A merge sort whose runs keep only their first `kept` items, so a small top-k reads each row once and merges little.
/// An item's place breaks ties, which makes the order total and the sort stable.
inline constexpr std::string_view sort_source = R"cuda(
struct Item {
  Key key;
  unsigned place;
};

static __device__ bool precedes(Item a, Item b) { return a.key < b.key || (a.key == b.key && a.place < b.place); }

// Keys compare as their elements do. Both zeros get one key, and so do all NaNs.
static __device__ Key key_of(Bits bits) {
  constexpr Key sign = Key(1) << (8 * sizeof(Bits) - 1);
  Key key = bits;
  if (infinity != 0) {
    const Key magnitude = key & (sign - 1);
    key = magnitude > Key(infinity) ? sign + Key(infinity) + 1 : (key & sign) != 0 ? sign - magnitude : sign + magnitude;
  } else if (is_signed) {
    key ^= sign;
  }
  return descending ? ~key : key;
}

// The last launch writes only places.
static __device__ void put(Item* to, Item item) { *to = item; }
static __device__ void put(int* to, Item item) { *to = item.place; }

// Sorts each `span` elements of a row with a bitonic network. A thread has two items, so short rows share a block.
template <class Out>
static __device__ void sort_runs(const Bits* x, Out* out) {
  constexpr i64 runs = (length + span - 1) / span;
  __shared__ Item items[2 * threads];
  const i64 first = blockIdx.x * 2 * threads;
  for (int i = threadIdx.x; i < 2 * threads; i += threads) {
    const i64 run = (first + i) / span;
    const i64 row = run / runs, place = run % runs * span + i % span;
    const bool exists = row < rows && place < length;
    items[i] = {exists ? key_of(x[row * length + place]) : ~Key(0), unsigned(place)};
  }
  __syncthreads();

  for (int size = 2; size <= span; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
      const int high = distance == size / 2 ? low ^ (size - 1) : low + distance;
      const Item a = items[low], b = items[high];
      if (precedes(b, a)) {
        items[low] = b;
        items[high] = a;
      }
      __syncthreads();
    }
  }

  constexpr i64 stride = least(kept, span);
  for (int i = threadIdx.x; i < 2 * threads; i += threads) {
    const i64 run = (first + i) / span, rank = i % span;
    if (run < rows * runs && rank < least(stride, length - run % runs * span)) put(out + run * stride + rank, items[i]);
  }
}

static __device__ i64 count_before(const Item* run, i64 size, Item item) {
  i64 low = 0;
  for (i64 high = size; low < high;) {
    const i64 middle = (low + high) / 2;
    if (precedes(run[middle], item)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Merges `ways` runs at a time, each from `width` elements. An item's new rank is how many of theirs precede it.
template <i64 width, i64 ways, class Out>
static __device__ void merge_runs(const Item* in, Out* out) {
  constexpr i64 runs = (length + width - 1) / width, stride = least(kept, width);
  constexpr i64 merged_runs = (runs + ways - 1) / ways, merged_stride = least(kept, width * ways);
  const i64 row = thread_number() / (runs * stride), run = thread_number() / stride % runs;
  i64 rank = thread_number() % stride;
  if (row >= rows || rank >= length - run * width) return;
  const Item item = in[thread_number()];
  const i64 merged = run / ways;
  for (i64 other = merged * ways; other < least(runs, (merged + 1) * ways) && rank < kept; ++other) {
    if (other == run) continue;
    rank += count_before(in + (row * runs + other) * stride, least(stride, length - other * width), item);
  }
  if (rank < kept) put(out + (row * merged_runs + merged) * merged_stride + rank, item);
}
)cuda";

/// The bits of a real type's infinity, or 0.
[[nodiscard]] inline std::int64_t infinity_bits(DType type) {
  if (!is_real(type)) return 0;
  const int exponent = type == DType::fp16 ? 5 : bits_of(type) == 64 ? 11 : 8;
  return ((std::int64_t{1} << exponent) - 1) << (bits_of(type) - 1 - exponent);
}

[[nodiscard]] inline Generated generate_sort(const ArgSort& op, const Kernel& kernel) {
  const DType type = kernel.operands[0].dtype;
  const std::int64_t rows = kernel.operands[0].layout.sizes[0];
  const std::int64_t length = kernel.operands[0].layout.sizes[1];
  const std::int64_t kept = kernel.operands[1].layout.sizes[1];
  const auto span = static_cast<std::int64_t>(std::bit_ceil(std::min<std::uint64_t>(length, 2048)));
  const int threads = std::max(128, static_cast<int>(span / 2));
  const int key_bytes = std::max(4, bytes_of(type));

  Specialization code(kernel, sort_source);
  code.type("Bits", word_type(bytes_of(type)));
  code.type("Key", word_type(key_bytes));
  code.constant("infinity", infinity_bits(type));
  code.constant("is_signed", is_integer(type) && type != DType::u8 ? 1 : 0);
  code.constant("descending", op.descending ? 1 : 0);
  code.constant("rows", rows);
  code.constant("length", length);
  code.constant("kept", kept);
  code.constant("span", span);
  code.constant("threads", threads);

  // Short runs are cheap to search, so more of them are merged at once.
  const std::int64_t ways = kept <= 128 ? 32 : 4;
  const auto items_in_runs_of = [&](std::int64_t width) {
    return rows * ceil_div(length, width) * std::min(kept, width);
  };
  std::int64_t half = 0;
  for (std::int64_t width = span; width < length; width *= ways) half = std::max(half, items_in_runs_of(width));

  // The runs go back and forth between two halves of the workspace.
  int passes = 0;
  const auto runs_of = [&](std::int64_t width) {
    return width >= length ? code.pointer("int", 1) : cat("(Item*)workspace + ", passes++ % 2 * half);
  };
  std::string runs = runs_of(span);
  code.launch("sort_runs", cat("sort_runs(", code.pointer("Bits", 0), ", ", runs, ")"),
              ceil_div(rows * round_up(length, span), 2), threads);
  for (std::int64_t width = span; width < length; width *= ways) {
    const std::string from = std::exchange(runs, runs_of(width * ways));
    code.launch("merge_runs", cat("merge_runs<", width, ", ", ways, ">(", from, ", ", runs, ")"),
                items_in_runs_of(width));
  }
  return std::move(code).finish("merge sort", std::min(passes, 2) * half * 2 * key_bytes);
}

}  // namespace tsched::detail::cuda
