#include "handles.hpp"

// clang-format off
void mistake4(F<9> x) { ts::task("t", ts::reads(x), [](float*) {}); }  // error: task: a lambda takes a pointer or a Strided for each tensor
void mistake5(F<10> x, H<10> y) { ts::overwrite(x, y); }  // error: overwrite: the new value must have
void mistake6(const ts::Output<float, Shape<2>>& y, const std::vector<float>& data) { static_cast<void>(y = data); }  // error: an output cannot be written to const data
// clang-format on
