// Mistakes that show in a function's body. nvcc would not reach these after one of those in transformer.cpp.

#include "handles.hpp"

// clang-format off
void mistake1(H<batch, 8> x, F<4> w) { layer_norm(x, w, w); }  // error: the weight and the bias must be as long as the input's last axis
void mistake2(F<batch, 8> x, F<1, 8> w) { rms_norm(x, w); }  // error: the weight must be as long as the input's last axis
// clang-format on
