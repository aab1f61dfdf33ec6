#include "support/sheet.hpp"

namespace conv_norm_tests {

using namespace testing;

TEST_ON_DEVICES("statistics from a convolution's input give batch norm's results and gradients") {
  // The standard rule takes only large 16-bit tensors. In f32, a mistake in the algebra cannot hide in the rounding.
  ts::Options options{.device = device};
  options.rewrites.add<ts::op::BatchNorm>("at any size", [](const ts::op::BatchNorm& norm, const ts::Call& call) {
    const ts::Values operands = ts::detail::data_of(call.graph).values(ts::detail::producer_of(call.inputs[0]).inputs);
    return ts::detail::conv_norm(norm, operands[0], operands[1], call);
  });

  Sheet s;
  for (const auto& [dtype, inputs, outputs] : {std::tuple{DType::f32, 5, 13}, std::tuple{DType::bf16, 8, 24}}) {
    const Twin x = s.input({3, 5, 7, inputs}, dtype, 0, 2);
    const Twin filter = s.input({outputs, 1, 1, inputs}, dtype);
    const Twin weight = s.input({outputs}, DType::f32, 0.5, 2);
    const Twin bias = s.input({outputs});
    const Twin y = s.batch_norm(conv2d(x, filter, {}, {}), weight, bias);
    s.differentiate("normalized", y, {x, filter, weight, bias}, 3);
  }
  ts::Program program = ts::compile(s.graph, options);
  CHECK(program.report().rules.at("at any size") == 2);
  CHECK(s.compare(s.run(program, s)) == "");
}

}  // namespace conv_norm_tests
