#pragma once

// What the manual's blocks may use without declaring it. They are never linked, so nothing here is defined.

#include <cstdint>
#include <fstream>
#include <iostream>
#include <string>
#include <tsched/tsched.hpp>
#include <vector>

// Without nvcc, a kernel is a function and its launch a call.
#ifdef __CUDACC__
#define LAUNCHED_WITH(...) <<<__VA_ARGS__>>>
#else
#define LAUNCHED_WITH(...)
#endif
#ifndef __global__
#define __global__
#endif

namespace manual {

namespace ts = tsched;
namespace nn = tsched::nn;
using namespace ts::literals;
using cudaStream_t = ts::CudaStream;

template <auto... Extents>
using Floats = ts::Tensor<float, ts::Shape<Extents...>>;

// The README's model, and a batch of data for it.
inline constexpr ts::Symbol<"batch"> batch;
extern ts::Graph g;
extern ts::Input<ts::bf16, ts::Shape<batch, 28, 28, 1>> images;
extern ts::Input<std::int32_t, ts::Shape<batch>> labels;
extern ts::Output<float, ts::Shape<>> loss;
extern ts::Program step;
extern std::vector<ts::bf16> x;
extern std::vector<std::int32_t> y;

}  // namespace manual
