#include "handles.hpp"

// clang-format off
void mistake1(F<2, 3> x, I<2> at) { ts::gather<1>(x, at); }  // error: with as many axes as the tensor
void mistake2(F<2, 3> x, I<2, 2> at, F<3> y) { ts::scatter<1>(x, at, y); }  // error: broadcast to what the indices pick
void mistake3(F<4> x, I<2> at) { ts::index(x, std::tuple(at, at)); }  // error: index: the tensor has too few axes
void mistake4(F<4, 4> x, I<2> i, I<3> j) { ts::index(x, std::tuple(i, j)); }  // error: the indices do not broadcast
void mistake5(F<5> x) { ts::topk<6>(x); }  // error: the axis has fewer than k elements
void mistake6(F<batch> x) { ts::slice<0, -1, -2>(x); }  // error: the range must be inside the axis
void mistake7(F<8, 3> x, I<> at, F<1, 2> y) { ts::dynamic_update_slice<0>(x, at, y); }  // error: the part must be like the tensor
// clang-format on
