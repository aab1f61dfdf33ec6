#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/cuda/codegen/generate.hpp"

namespace tsched::detail::cuda {

/// The C++ type of integers, f32 or f64 in device memory.
[[nodiscard]] inline const char* number_type(DType type) {
  if (is_real(type)) return type == DType::f32 ? "float" : "double";
  constexpr std::array names{"signed char", "short", "int", "long long"};
  return type == DType::u8 ? "unsigned char" : names[std::countr_zero(static_cast<unsigned>(bytes_of(type)))];
}

/// A type of 1, 2, 4, 8 or 16 bytes, for moving them.
[[nodiscard]] inline const char* word_type(std::int64_t bytes) {
  constexpr std::array names{"unsigned char", "unsigned short", "unsigned", "unsigned long long", "uint4"};
  return names[std::countr_zero(static_cast<std::uint64_t>(bytes))];
}

/// Makes hand-written device code into a candidate for one kernel: its types and sizes go before the code, and an entry
/// point for each launch after it.
class Specialization {
 public:
  Specialization(const Kernel& kernel, std::string_view code) : kernel_(&kernel), code_(code) {}

  void type(std::string_view name, std::string_view meaning) { head_ += cat("using ", name, " = ", meaning, ";\n"); }
  void constant(std::string_view name, std::int64_t value) {
    head_ += cat("constexpr i64 ", name, " = ", value, ";\n");
  }

  /// An operand as an argument of a call in `launch`.
  [[nodiscard]] std::string pointer(std::string_view element, std::size_t operand) const {
    return cat("(", element, "*)arg", kernel_->operands[operand].argument);
  }

  /// Runs a call of a device function in at least `threads` threads, after the launches so far.
  void launch(std::string_view name, const std::string& call, std::int64_t threads, int block = 256) {
    const Generated::Launch next{cat(name, "_", launches_.size()), ceil_div(threads, block), block};
    entries_ += cat(entry_point(*kernel_, next), "  ", call, ";\n}\n");
    launches_.push_back(next);
  }

  [[nodiscard]] Generated finish(std::string method, std::int64_t workspace = 0) && {
    return {std::move(method), cat(prelude, head_, code_, entries_), std::move(launches_), workspace};
  }

 private:
  const Kernel* kernel_;
  std::string_view code_;
  std::string head_ = R"cuda(
static __device__ i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
static __device__ constexpr i64 least(i64 a, i64 b) { return a < b ? a : b; }
)cuda";
  std::string entries_;
  std::vector<Generated::Launch> launches_;
};

}  // namespace tsched::detail::cuda
