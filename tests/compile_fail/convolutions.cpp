// Mistakes in the convolutions other than conv2d, in group norm and in upsampling.

#include "handles.hpp"
#include "tsched/model.hpp"

// clang-format off
void mistake1(F<1, 8, 8, 3> x, F<4, 3, 3> w) { conv1d(x, w); }  // error: the image must be [batch, a constant extent for each dimension, channels]
void mistake2(F<1, 4, steps, 4, 3> x, F<4, 1, 1, 1, 3> w) { conv3d(x, w); }  // error: a constant extent for each dimension
void mistake3(F<1, 4, 4, 4, 3> x, F<4, 3, 3, 3> w) { conv3d(x, w); }  // error: the filter must be [out, a size for each dimension, in / groups]
void mistake4(F<1, 8, 3> x, H<4, 3, 3> w) { conv1d(x, w); }  // error: the image and the filter must have the same real element type
void mistake5(F<1, 8, 8, 3> x, F<4, 2, 2, 3> w) { conv_transpose2d(x, w); }  // error: transposed, its first extent
void mistake6(F<1, 8, 4> x, F<4, 2, 3> w, F<4> b) { conv_transpose1d(x, w, b); }  // error: one element per output channel
void mistake7(F<1, 2, 3> x, F<4, 3, 3> w) { ts::conv1d<ts::Conv1dOptions{.padding = 0}>(x, w); }  // error: the window is larger than the padded image
void mistake8(F<1, 2, 4> x, F<4, 3, 3> w) { ts::conv_transpose1d<ts::ConvTranspose1dOptions{.padding = 2}>(x, w); }  // error: the padding leaves nothing of the result
void mistake9(F<1, 2, 2, 2, 4> x) { ts::nn::conv_transpose3d<4, 3, ts::nn::ConvTranspose3dOptions{.output_padding = 1}>("c", x); }  // error: the output padding must be less than the stride or the dilation
void mistake10(F<1, 9, 4> x) { ts::nn::conv1d<4, 3, ts::nn::Conv1dOptions{.stride = 0}>("c", x); }  // error: stride and dilation must be positive
void mistake11(F<1, 4, 4, 4> x) { ts::nn::conv_transpose2d<5, 2, ts::nn::ConvTranspose2dOptions{.groups = 2}>("c", x); }  // error: a layer's groups must divide its input channels and its output channels
void mistake12(F<2, 4, 6> x) { ts::nn::group_norm<4>("n", x); }  // error: group_norm: the groups must divide the channels
void mistake13(F<2, 4, 6> x, F<6> w, F<3> b) { ts::group_norm<3>(x, w, b); }  // error: weight and bias must have one element per channel
void mistake14(F<6> x) { ts::group_norm<3>(x, x, x); }  // error: the input must be a batch of real elements
void mistake15(F<4, 4, 3> x) { ts::upsample_nearest2d<2>(x); }  // error: upsampling needs [batch, height, width, channels]
void mistake16(F<1, 4, 4, 3> x) { ts::upsample_bilinear2d<0>(x); }  // error: upsampling needs positive factors
void mistake17(I<1, 4, 4, 3> x) { ts::upsample_bilinear2d<2>(x); }  // error: upsampling needs f32, bf16 or fp16 elements
// clang-format on
