#pragma once

// What the host and the kernels both know. NVRTC reads it, so it includes nothing.

namespace prototype {

inline constexpr int tile_depth = 64;  // one 128-byte swizzle span of bf16
inline constexpr int consumer_warps = 8;
inline constexpr int block_threads = 384;
inline constexpr int shared_bytes = 227 * 1024;
inline constexpr int barrier_bytes = 256;
inline constexpr int streaming_threads = 256;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// An operand's contiguous axis.
enum class Major { k, mn };

// Cooperative consumers take half of each tile's rows. Ping-pong consumers take every other tile.
enum class Schedule { cooperative, ping_pong };

struct Tiling {
  int rows;
  int columns;
  Schedule schedule;
  int stages;
  int cluster;  // Its blocks take tiles one below the other, and share their loads of B.

  constexpr int consumers_per_tile() const { return schedule == Schedule::cooperative ? 2 : 1; }
  constexpr int consumer_rows() const { return rows / consumers_per_tile(); }
  constexpr int stage_bytes() const { return (rows + columns) * tile_depth * 2; }
  constexpr int staging_bytes() const { return shared_bytes - barrier_bytes - stages * stage_bytes(); }
  constexpr int row_tiles(int m) const { return ceil_div(m, rows * cluster); }
  constexpr int column_tiles(int n) const { return ceil_div(n, columns); }
};

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

// What an epilogue reads and writes. Matrices are dense, m by n, in rows. A mask has a bit for each element.
struct Buffers {
  void* result;
  unsigned char* result_mask;
  float* partials;
  const void* matrices[2];
  const float* vectors[2];
  const unsigned char* mask;
};

struct Arguments {
  TensorMap a, b, result;
  Buffers buffers;
  int m, n, k;
  int splits;
  bool rows_first;  // Whether consecutive tiles go down a column.
};

}  // namespace prototype
