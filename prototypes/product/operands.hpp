#pragma once

// Random inputs, and room for results.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "problems.hpp"
#include "runtime.hpp"

namespace prototype {

using Bf16 = std::uint16_t;

inline float widen(Bf16 x) { return std::bit_cast<float>(std::uint32_t{x} << 16); }

inline Bf16 round_to_bf16(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

struct Operands {
  const void* a;
  const void* b;
  Buffers buffers;
  void* sums;
};

// Products of quarters add up exactly in any order, so their results can be compared bit for bit. Normal values draw as
// much power as real data, so they are timed.
enum class Data { quarters, normal };

// A problem's operands can lie in several places, so that timings do not find them in the cache.
class Arena {
 public:
  static constexpr std::size_t partials_bytes = 128 << 20;

  // `bytes` must hold the inputs of all the places in use, and likewise the outputs.
  explicit Arena(std::size_t bytes)
      : quarters_(random(
            bytes,
            [](std::mt19937& bits) { return round_to_bf16(std::uniform_int_distribution(-4, 4)(bits) / 4.0F); })),
        normal_(
            random(bytes, [](std::mt19937& bits) { return round_to_bf16(std::normal_distribution<float>()(bits)); })),
        masks_(random(bytes / 16, [](std::mt19937& bits) { return static_cast<std::uint8_t>(bits()); })),
        vectors_(random(1 << 20, [](std::mt19937& bits) { return std::normal_distribution<float>()(bits); })),
        outputs_(bytes),
        partials_(partials_bytes) {}

  static std::size_t input_bytes(const Problem& problem) {
    return padded(2 * problem.a_size()) + padded(2 * problem.b_size()) + problem.form.matrices * result_bytes(problem);
  }

  // The result and its mask, each followed by a margin that must stay as it is.
  static std::size_t exact_output_bytes(const Problem& problem) {
    return result_bytes(problem) + padded(problem.form.formula == Formula::residual ? problem.result_size() / 8 : 0);
  }

  static std::size_t output_bytes(const Problem& problem) {
    return exact_output_bytes(problem) + padded(4 * problem.sums_size());
  }

  Operands operands(const Problem& problem, Data data, int place = 0) const {
    const std::size_t offset = place * input_bytes(problem);
    const std::byte* a = (data == Data::quarters ? quarters_ : normal_).data() + offset;
    const std::byte* b = a + padded(2 * problem.a_size());
    const std::byte* matrices = b + padded(2 * problem.b_size());
    const auto* vectors = reinterpret_cast<const float*>(vectors_.data());
    std::byte* result = outputs_.data() + place * output_bytes(problem);
    return {.a = a,
            .b = b,
            .buffers = {.result = result,
                        .result_mask = reinterpret_cast<unsigned char*>(result + result_bytes(problem)),
                        .partials = reinterpret_cast<float*>(partials_.data()),
                        .matrices = {matrices, matrices + result_bytes(problem)},
                        .vectors = {vectors, vectors + problem.n},
                        .mask = reinterpret_cast<const unsigned char*>(masks_.data() + offset / 16)},
            .sums = result + exact_output_bytes(problem)};
  }

  // Fills the first place's outputs, and the partials, with NaNs.
  void poison(const Problem& problem) const {
    check(cudaMemsetAsync(outputs_.data(), 0xff, output_bytes(problem), stream()));
    check(cudaMemsetAsync(partials_.data(), 0xff, partials_.size(), stream()));
  }

 private:
  static std::size_t padded(std::size_t bytes) { return (bytes / 4096 + 2) * 4096; }
  static std::size_t result_bytes(const Problem& problem) { return padded(2 * problem.result_size()); }

  // Repeats a prime number of draws, so that no two rows or tiles are alike.
  static DeviceMemory random(std::size_t bytes, auto draw) {
    std::mt19937 bits;
    std::vector<decltype(draw(bits))> values(1'000'003);
    for (auto& value : values) value = draw(bits);
    DeviceMemory memory(bytes);
    std::size_t filled = std::min(bytes, values.size() * sizeof(values[0]));
    copy_bytes(memory.data(), values.data(), filled);
    for (; filled < bytes; filled *= 2)
      copy_bytes(memory.data() + filled, memory.data(), std::min(filled, bytes - filled));
    return memory;
  }

  DeviceMemory quarters_, normal_, masks_, vectors_, outputs_, partials_;
};

}  // namespace prototype
