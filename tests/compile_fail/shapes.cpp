// Mistakes that show while a result's type is deduced.

#include "handles.hpp"

// clang-format off
void mistake1(ts::Graph& g) { g.input<float, Shape<0>>("x"); }  // error: an extent must be positive
void mistake2(F<2, 3> a, F<2> b) { a + b; }  // error: the operands do not broadcast
void mistake3(F<batch> a, F<steps> b) { a * b; }  // error: the operands do not broadcast
void mistake4(F<4> a, H<4> b) { a - b; }  // error: the operands differ in element type
void mistake5(I<2> a) { a / a; }  // error: divide: the operands must be real
void mistake6(F<5> a) { where(a, a, 0); }  // error: the condition must have bool elements
void mistake7(F<2, 3> x) { ts::transpose<0, 0>(x); }  // error: name every axis once
void mistake8(F<2, 3> x) { ts::slice<1, 2, 4>(x); }  // error: the range must be inside the axis
void mistake9(F<2, 3> x) { ts::pad<2, 1, 1>(x); }  // error: pad: the tensor has no such axis
void mistake10(F<2, 3> a, F<2, 4> b) { ts::concat<0>(a, b); }  // error: the parts must agree on every other axis
void mistake11(F<2, 3> a, H<2, 3> b) { ts::concat<0>(a, b); }  // error: the parts differ in element type
void mistake12(F<2, 3> x) { ts::sum<2>(x); }  // error: a reduction's axes must exist
void mistake13(I<2, 3> x) { ts::mean(x); }  // error: mean: the elements must be real
void mistake14(F<2, 3> a, F<4, 5> b) { matmul(a, b); }  // error: the first operand's columns must equal the second's rows
void mistake15(F<2, 3> a, H<3, 5> b) { matmul(a, b); }  // error: the operands must have the same real element type
void mistake16(F<2, 3, 4> a, F<3, 4, 5> b) { matmul(a, b); }  // error: batches must have the same leading extents
void mistake17(F<2, 7> x, F<7, 5> w) { linear(x, w); }  // error: the weight must be [outputs, inputs]
void mistake18(F<2, 7> x, F<5, 7> w, F<1> b) { linear(x, w, b); }  // error: the bias must have one element per output
void mistake19(F<2, batch> x) { ts::nn::linear<3>("fc", x); }  // error: its last extent a constant
void mistake20(F<1, 8, 8, 3> x, F<4, 3, 3, 5> w) { conv2d(x, w); }  // error: the image's channels must equal the filter's
void mistake21(F<1, 8, 8, 3> x, F<4, 3, 3, 3> w, F<3> b) { conv2d(x, w, b); }  // error: one element per output channel
void mistake22(F<1, 8, 8, 4> x) { ts::nn::conv2d<3, 1, ts::nn::Conv2dOptions{.groups = 2}>("c", x); }  // error: a layer's groups must divide
void mistake23(F<8, 8, 3> x) { ts::max_pool2d<2>(x); }  // error: an image must be [batch, height, width, channels]
void mistake24(F<1, 2, 2, 3> x) { ts::avg_pool2d<3>(x); }  // error: the window is larger than the padded image
void mistake25(F<1, 8, 8, 3> x) { ts::max_pool2d<2, ts::PoolOptions{.padding = 2}>(x); }  // error: padding must be at most half its size
// clang-format on
