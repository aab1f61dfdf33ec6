// Mistakes that show in a function's body. nvcc would not reach these after one of those in shapes.cpp.

#include "handles.hpp"

// clang-format off
void mistake1(const ts::Input<float, Shape<2>>& x) { static_cast<void>(x = std::array{1, 2}); }  // error: the data must have the tensor's element type
void mistake2(V<2> v, F<3> x) { assign(v, x); }  // error: the new value must have the variable's element type and shape
void mistake3(I<3> a) { relu(a); }  // error: this function needs f64, f32, bf16 or fp16 elements
void mistake4(I<4> a) { dropout(a, 0.5); }  // error: dropout: the elements must be real
void mistake5(F<batch, 6> x) { ts::reshape<Shape<batch, 5>>(x); }  // error: the number of elements must stay the same
void mistake6(F<2> x) { ts::broadcast<Shape<4>>(x); }  // error: each extent must be 1 or equal the new one
void mistake7(ts::Graph& g) { ts::iota<float, Shape<2>, 1>(g); }  // error: iota: the shape has no such axis
void mistake8(F<2, 3> x) { ts::softmax<2>(x); }  // error: softmax: the tensor must be real, and have that axis
void mistake9(F<8, 3> x, V<8> v) { batch_norm(x, v, v, v, v); }  // error: one element per channel
void mistake10(F<6> x) { gradient(x, x); }  // error: gradient: the loss must be a scalar
void mistake11(F<7> x) { minimize(x, ts::Sgd{}); }  // error: minimize: the loss must be a scalar
// clang-format on
