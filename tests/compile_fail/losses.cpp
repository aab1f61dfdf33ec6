// Mistakes that show in a result type. nvcc would not reach those in operands.cpp after one of these.

#include "handles.hpp"

// clang-format off
void mistake1(F<batch, 10> x, I<8> y) { cross_entropy(x, y); }  // error: one label for each row of logits
void mistake2(F<8, 10> x, F<8> y) { cross_entropy(x, y); }  // error: the logits must be real, and the labels integers
// clang-format on
