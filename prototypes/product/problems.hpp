#pragma once

// The products that are checked and timed.

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "device/arguments.hpp"

namespace prototype {

// Which of a layer's three products.
enum class Pass { forward, data_gradient, weight_gradient };

enum class Formula { none, statistics, residual, shortcut };

struct Form {
  const char* name;
  Pass pass;
  Formula formula = Formula::none;
  const char* formula_type = "";  // in device/formulas.cuh
  int matrices = 0;
  int sums = 0;

  Major a() const { return pass == Pass::weight_gradient ? Major::mn : Major::k; }
  Major b() const { return pass == Pass::forward ? Major::k : Major::mn; }
};

inline constexpr std::array forms{
    Form{"forward", Pass::forward},
    Form{"data-gradient", Pass::data_gradient},
    Form{"weight-gradient", Pass::weight_gradient},
    Form{"statistics", Pass::forward, Formula::statistics, "Statistics", 0, 2},
    Form{"residual", Pass::forward, Formula::residual, "Residual", 1, 0},
    Form{"shortcut", Pass::data_gradient, Formula::shortcut, "Shortcut", 2, 2},
};

// Each matrix's contiguous axis must be a multiple of 8 long.
struct Problem {
  Form form;
  int m, n, k;

  std::size_t a_size() const { return std::size_t{1} * m * k; }
  std::size_t b_size() const { return std::size_t{1} * n * k; }
  std::size_t result_size() const { return std::size_t{1} * m * n; }
  std::size_t sums_size() const { return std::size_t{1} * form.sums * n; }

  std::string name() const {
    return std::string(form.name) + " " + std::to_string(m) + "x" + std::to_string(n) + "x" + std::to_string(k);
  }
};

struct Layer {
  int rows, inputs, outputs;
  int count;  // in the network

  Problem problem(const Form& form) const {
    if (form.pass == Pass::forward) return {form, rows, outputs, inputs};
    if (form.pass == Pass::data_gradient) return {form, rows, inputs, outputs};
    return {form, outputs, inputs, rows};
  }
};

struct Workload {
  std::string name;
  std::vector<Layer> layers;
  bool has_batch_norm;

  // A bottleneck block ends by widening fourfold, and starts by narrowing.
  bool uses(const Form& form, const Layer& layer) const {
    if (form.formula == Formula::none) return true;
    if (form.formula == Formula::residual) return has_batch_norm && layer.outputs == 4 * layer.inputs;
    if (form.formula == Formula::shortcut) return has_batch_norm && layer.outputs < layer.inputs;
    return has_batch_norm;
  }
};

// Its 36 1x1 convolutions. The three with a stride count as products over the pixels that they read.
inline Workload resnet50(int batch) {
  std::vector<Layer> layers{{56 * 56, 64, 64, 1},    {56 * 56, 64, 256, 4},   {56 * 56, 256, 64, 2},
                            {56 * 56, 256, 128, 1},  {28 * 28, 128, 512, 4},  {28 * 28, 256, 512, 1},
                            {28 * 28, 512, 128, 3},  {28 * 28, 512, 256, 1},  {14 * 14, 256, 1024, 6},
                            {14 * 14, 512, 1024, 1}, {14 * 14, 1024, 256, 5}, {14 * 14, 1024, 512, 1},
                            {7 * 7, 512, 2048, 3},   {7 * 7, 1024, 2048, 1},  {7 * 7, 2048, 512, 2}};
  for (Layer& layer : layers) layer.rows *= batch;
  return {"resnet50-b" + std::to_string(batch), layers, true};
}

inline Workload gpt2() {
  return {"gpt2-b8",
          {{8192, 768, 2304, 12},
           {8192, 768, 768, 12},
           {8192, 768, 3072, 12},
           {8192, 3072, 768, 12},
           {8192, 768, 50304, 1}},
          false};
}

// Smaller than any tile; ragged on every axis; with more columns than rows; and with a sum longer than any ring.
inline constexpr std::array ragged_layers{Layer{3, 8, 8, 1}, Layer{1301, 200, 328, 1}, Layer{77, 584, 840, 1},
                                          Layer{515, 1096, 72, 1}};

}  // namespace prototype
