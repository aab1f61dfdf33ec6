#include "support/sheet.hpp"
#include "tsched/cuda/tuning/definition.hpp"

namespace convolution_tests {

using namespace testing;

/// How a filter moves along one axis.
struct Along {
  int stride = 1;
  int padding = 0;
  int dilation = 1;
  int output_padding = 0;
};

struct Case {
  const char* label;
  Sizes input;
  Sizes filter;
  std::vector<Along> axes;
  int groups = 1;
  bool bias = false;
};

/// Each input element meets each weight of its group once, and their product goes to one output or to none.
Ref reference(const Case& c, bool transposed, const Ref& x, const Ref& filter) {
  const std::int64_t channels = c.input.back();
  const std::int64_t outputs = transposed ? c.filter.back() * c.groups : c.filter[0];
  Sizes shape{c.input[0]};
  // With one channel, and for as many axes as have been looked at.
  std::vector<plain::Product> pixels;
  for (std::int64_t sample = 0; sample < c.input[0]; ++sample) pixels.push_back({sample, sample, 0});
  for (std::size_t axis = 1; axis <= c.axes.size(); ++axis) {
    const Along& a = c.axes[axis - 1];
    const plain::Slide slide{c.filter[axis], a.stride, a.padding, a.dilation};
    const std::int64_t from = c.input[axis];
    const std::int64_t to =
        transposed ? slide.at(from - 1, slide.size - 1) + 1 - a.padding + a.output_padding : slide.windows(from);
    shape.push_back(to);
    for (const plain::Product& p : std::exchange(pixels, {})) {
      for (std::int64_t i = 0; i < (transposed ? from : to) * slide.size; ++i) {
        const std::int64_t window = i / slide.size;
        const std::int64_t under = slide.at(window, i % slide.size);
        if (under < 0 || under >= (transposed ? to : from)) continue;
        pixels.push_back({p.to * to + (transposed ? under : window), p.left * from + (transposed ? window : under),
                          p.right * slide.size + i % slide.size});
      }
    }
  }
  shape.push_back(outputs);

  const std::int64_t last = c.filter.back();
  const std::int64_t taps = plain::count(c.filter) / c.filter[0] / last;
  std::vector<plain::Product> products;
  for (const plain::Product& p : pixels) {
    for (std::int64_t i = 0; i < c.filter[0] * last; ++i) {
      const std::int64_t first = i / last;
      const std::int64_t other = first / (c.filter[0] / c.groups) * last + i % last;
      products.push_back({p.to * outputs + (transposed ? other : first),
                          p.left * channels + (transposed ? first : other),
                          (first * taps + p.right) * last + i % last});
    }
  }
  return contract(x, filter, shape, std::move(products));
}

Value convolve(const Case& c, bool transposed, Value x, Value w, Value bias) {
  const auto call = [&](auto forward, auto backward, auto each) {
    const auto stride = each(&Along::stride);
    const auto padding = each(&Along::padding);
    const auto dilation = each(&Along::dilation);
    if (!transposed) return forward(x, w, bias, {stride, padding, dilation, c.groups}, {});
    return backward(x, w, bias, {stride, padding, each(&Along::output_padding), dilation, c.groups}, {});
  };
  const auto erased = []<class Options>(Value (*function)(Value, Value, Value, const Options&, ts::Site), Options) {
    return function;
  };
  const std::vector<Along>& a = c.axes;
  if (a.size() == 1) {
    return call(erased(ts::conv1d, ts::Conv1dOptions{}), erased(ts::conv_transpose1d, ts::ConvTranspose1dOptions{}),
                [&](auto field) { return a[0].*field; });
  }
  if (a.size() == 2) {
    return call(erased(ts::conv2d, ts::Conv2dOptions{}), erased(ts::conv_transpose2d, ts::ConvTranspose2dOptions{}),
                [&](auto field) { return ts::Pair(a[0].*field, a[1].*field); });
  }
  return call(erased(ts::conv3d, ts::Conv3dOptions{}), erased(ts::conv_transpose3d, ts::ConvTranspose3dOptions{}),
              [&](auto field) { return ts::Triple(a[0].*field, a[1].*field, a[2].*field); });
}

void add_case(Sheet& s, const Case& c, bool transposed, DType dtype) {
  Twins operands{s.input(c.input, dtype), s.input(c.filter, dtype)};
  Ref want = reference(c, transposed, operands[0].ref, operands[1].ref);
  Value bias;
  if (c.bias) {
    bias = operands.emplace_back(s.input({want->shape.back()}, dtype)).value;
    want = want + operands[2].ref;
  }
  const Value y = convolve(c, transposed, operands[0].value, operands[1].value, bias);
  s.differentiate(c.label, operands[0].then(y, want), operands);
}

/// Every case in f32 and bf16, and the first two in fp16 and under the other scheme.
void check_cases(Device device, bool transposed, const std::vector<Case>& cases) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    check_script(device, differences_in(dtype), [&](Sheet& s) {
      for (const Case& c : cases) add_case(s, c, transposed, dtype);
    });
  }
  Sheet sheet;
  for (const int i : {0, 1}) add_case(sheet, cases[i], transposed, DType::fp16);
  ts::Program program = ts::compile(sheet.graph, {.scheme = "wbd", .device = device});
  CHECK(sheet.compare(sheet.run(program, sheet)) == "");
}

const std::vector<Case> sequences{
    {"padded", {2, 9, 8}, {16, 3, 8}, {{1, 1}}, 1, true},
    {"few channels with stride", {3, 17, 3}, {5, 5, 3}, {{2, 2}}},
    {"dilation and groups", {2, 11, 6}, {4, 3, 3}, {{1, 0, 3}}, 2, true},
    {"depthwise", {2, 10, 5}, {5, 4, 1}, {{3, 2}}, 5},
    {"one tap", {2, 7, 8}, {8, 1, 8}, {{2}}},
};

const std::vector<Case> volumes{
    {"3x3x3", {2, 3, 4, 4, 8}, {8, 3, 3, 3, 8}, {{1, 1}, {1, 1}, {1, 1}}},
    {"odd", {2, 5, 4, 7, 3}, {5, 3, 2, 4, 3}, {{2, 1}, {1, 0}, {3, 2}}, 1, true},
    {"dilation", {1, 7, 5, 6, 2}, {3, 2, 3, 2, 2}, {{1, 0, 3}, {1, 2, 2}, {2, 1}}},
    {"groups", {2, 4, 3, 3, 6}, {4, 2, 2, 3, 3}, {{}, {}, {1, 1}}, 2, true},
    {"depthwise", {1, 4, 4, 3, 4}, {4, 3, 1, 3, 1}, {{1, 1}, {}, {1, 1}}, 4},
    {"along the depth alone", {2, 5, 2, 3, 8}, {8, 3, 1, 1, 8}, {{1, 1}, {}, {}}},
    {"one tap with stride", {1, 5, 2, 3, 8}, {8, 1, 1, 1, 8}, {{2}, {}, {}}},
    {"plane by plane", {2, 3, 5, 4, 4}, {6, 1, 3, 3, 4}, {{}, {2, 1}, {1, 1}}, 1, true},
};

const std::vector<Case> transposes{
    {"doubling", {2, 3, 4, 16}, {16, 2, 2, 8}, {{2}, {2}}, 1, true},
    {"3-D doubling", {2, 2, 3, 2, 8}, {8, 2, 2, 2, 8}, {{2}, {2}, {2}}, 1, true},
    {"1-D", {2, 7, 3}, {3, 5, 4}, {{3, 1, 1, 2}}, 1, true},
    {"output padding", {2, 3, 5, 5}, {5, 3, 3, 3}, {{2, 1, 1, 1}, {2, 1}}},
    {"output padding beyond the stride", {1, 4, 3, 2}, {2, 3, 2, 3}, {{1, 1, 2, 1}, {2, 0, 4, 3}}},
    {"groups", {2, 4, 3, 6}, {6, 3, 2, 2}, {{1, 1}, {2}}, 3, true},
    {"depthwise", {2, 4, 5, 8}, {8, 3, 3, 1}, {{2, 1, 1, 1}, {2, 1, 1, 1}}, 8},
    {"1x1", {2, 3, 3, 8}, {8, 1, 1, 16}, {{}, {}}},
    {"with gaps", {1, 3, 4, 4}, {4, 1, 2, 4}, {{2}, {3}}},
    {"3-D, odd", {1, 3, 2, 3, 4}, {4, 3, 2, 3, 3}, {{2, 1, 1, 1}, {1, 0, 2}, {3, 2, 1, 2}}, 2, true},
};

TEST_ON_DEVICES("1-D convolutions match the reference") { check_cases(device, false, sequences); }
TEST_ON_DEVICES("3-D convolutions match the reference") { check_cases(device, false, volumes); }
TEST_ON_DEVICES("transposed convolutions match the reference") { check_cases(device, true, transposes); }

/// The backward steps on one stream that the convolution asks for, by the first letters of their gradients.
std::string launches(const Case& c, bool transposed, const std::string& scheme, std::string_view wanted) {
  ts::Graph g;
  const Value x = input(g, "x", c.input);
  const Value filter = input(g, "filter", c.filter);
  const Value loss = sum(sin(convolve(c, transposed, x, filter, {})), {});
  for (const char part : wanted) output(gradient(loss, part == 'd' ? x : filter));
  const ts::Program program = ts::compile(g, {.streams = 1, .scheme = scheme, .device = Device::host});
  std::string parts;
  for (const ts::Report::Step& step : program.report().steps) {
    if (step.backward && !step.fused) parts += step.name.ends_with("weight gradient") ? 'w' : 'd';
  }
  return parts;
}

TEST_CASE("schemes order the gradients of every convolution, and only those that are wanted") {
  for (const auto& [c, transposed] :
       {std::pair{sequences[0], false}, {volumes[0], false}, {transposes[0], true}, {transposes[1], true}}) {
    CHECK(launches(c, transposed, "dwb", "dw") == "dw");
    CHECK(launches(c, transposed, "wbd", "dw") == "wd");
    CHECK(launches(c, transposed, "dwb", "w") == "w");
    CHECK(launches(c, transposed, "wbd", "d") == "d");
  }
}

/// The largest difference between the host's result and what tuning takes for the op's definition.
double definition_error(const ts::detail::Op& op, const std::array<Sizes, 3>& shapes) {
  namespace detail = ts::detail;
  detail::Kernel kernel{.op = op};
  std::array<Floats, 3> data;
  detail::Arguments arguments;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    kernel.operands.push_back({i, DType::f32, detail::Layout::packed(shapes[i])});
    for (std::int64_t k = 0; k < plain::count(shapes[i]); ++k)
      data[i].push_back(static_cast<float>(detail::cuda::probe_value(kernel.operands[i], k)));
    arguments.buffers.push_back(reinterpret_cast<std::byte*>(data[i].data()));
  }
  const detail::host::LibraryCall call(kernel);
  Floats workspace(call.workspace() / sizeof(float));
  arguments.workspace = reinterpret_cast<std::byte*>(workspace.data());
  call.run(arguments);
  double error = 0;
  for (std::int64_t k = 0; k < std::ssize(data[2]); ++k)
    error = std::max(error, std::abs(data[2][k] - detail::cuda::defined_result(kernel, k)));
  return error;
}

template <int N>
void check_definitions(const Case& c) {
  using Forward = ts::detail::ConvOp<N, false>;
  ts::Graph g;
  const Value y = convolve(c, false, input(g, "x", c.input), input(g, "filter", c.filter), {});
  const auto* forward = ts::detail::producer_of(y).op.as<Forward>();
  REQUIRE(forward != nullptr);
  const Sizes out = y.type().sizes();
  CHECK(definition_error(*forward, {c.input, c.filter, out}) < 1e-4);
  CHECK(definition_error(ts::detail::ConvDataGradOp<N>{forward->conv}, {out, c.filter, c.input}) < 1e-4);
  CHECK(definition_error(ts::detail::ConvWeightGradOp<N>{forward->conv}, {out, c.input, c.filter}) < 1e-4);
}

TEST_CASE("the definition that autotuning checks against gives the host's convolutions") {
  check_definitions<2>({"2-D", {2, 8, 7, 6}, {4, 3, 2, 3}, {{2, 1}, {1, 2, 3}}, 2});
  for (const int i : {1, 2, 3, 6}) check_definitions<3>(volumes[i]);
  check_definitions<3>(
      {"more windows than the host takes at once", {2, 7, 7, 7, 8}, {1, 4, 4, 4, 8}, {{1, 2}, {1, 1}, {1, 1}}});
}

TEST_CASE("convolution layers have PyTorch's names, layouts and initial values") {
  namespace nn = ts::nn;
  constexpr ts::Symbol<"batch"> batch;
  ts::Graph g;
  const auto sequence = g.input<float, Shape<batch, 9, 6>>("sequence");
  const auto image = g.input<ts::bf16, Shape<batch, 5, 4, 6>>("image");
  const auto volume = g.input<float, Shape<batch, 3, 5, 4, 6>>("volume");
  const auto shape = [&](const auto& y) {
    g.output(y);
    return to_string(y.type());
  };
  CHECK(shape(nn::conv1d<8, 3, nn::Conv1dOptions{.stride = 2, .bias = true}>("a", sequence)) == "f32[batch, 5, 8]");
  CHECK(shape(nn::conv3d<4, ts::Triple{1, 3, 5}, nn::Conv3dOptions{.groups = 2}>("b", volume)) ==
        "f32[batch, 3, 5, 4, 4]");
  CHECK(shape(nn::conv_transpose1d<5, 4, nn::ConvTranspose1dOptions{.stride = 2}>("c", sequence)) ==
        "f32[batch, 18, 5]");
  constexpr nn::ConvTranspose2dOptions grouped{.stride = 2, .output_padding = 1, .groups = 2, .bias = true};
  CHECK(shape(nn::conv_transpose2d<20, ts::Pair{3, 5}, grouped>("d", image)) == "bf16[batch, 10, 8, 20]");
  CHECK(shape(nn::conv_transpose3d<7, 2, nn::ConvTranspose3dOptions{.stride = 2}>("e", volume)) ==
        "f32[batch, 6, 10, 8, 7]");

  const ts::Arrays weights = ts::compile(g, {.sizes = {batch = 1}, .device = Device::host}).state().weights();
  std::map<std::string, Sizes> shapes;
  for (const auto& [name, array] : weights) shapes[name] = array.shape();
  CHECK(shapes == std::map<std::string, Sizes>{{"a.weight", {8, 6, 3}},
                                               {"a.bias", {8}},
                                               {"b.weight", {4, 3, 1, 3, 5}},
                                               {"c.weight", {6, 5, 4}},
                                               {"d.weight", {6, 10, 3, 5}},
                                               {"d.bias", {20}},
                                               {"e.weight", {6, 7, 2, 2, 2}}});
  for (const auto& [name, fan_in] : {std::pair{"a.weight", 18}, {"b.weight", 45}, {"d.weight", 150}}) {
    const double largest = std::ranges::max(weights.at(name).values<float>()) * std::sqrt(fan_in);
    CHECK((0.9 < largest && largest <= 1));
  }
}

TEST_CASE("a typed transposed convolution gives back the shape that the convolution took") {
  ts::Graph g;
  const auto x = g.input<float, Shape<2, 7, 6, 5, 4>>("x");
  const auto filter = g.input<float, Shape<6, 3, 2, 3, 2>>("filter");
  const auto y = ts::conv3d<ts::Conv3dOptions{.stride = 2, .groups = 2}>(x, filter, g.input<float, Shape<6>>("bias"));
  const auto back = ts::conv_transpose3d<ts::ConvTranspose3dOptions{.stride = 2, .groups = 2}>(y, filter);
  CHECK(to_string(y.type()) == "f32[2, 4, 3, 3, 6]");
  CHECK(back.type() == x.type());
  const auto image = g.input<float, Shape<1, 5, 4, 2>>("image");
  CHECK(conv2d(image, g.input<float, Shape<2, 3, 3, 2>>("square"), {}, ts::Site::current()).type() == image.type());
}

TEST_CASE("convolutions of Values refuse what does not fit") {
  ts::Graph g;
  const Value x = input(g, "x", {2, 5, 4});
  const Value w = input(g, "w", {4, 3, 4});
  CHECK_REFUSED(conv3d(x, w, {}, {}), here(), "conv3d", "f32[2, 5, 4]");
  CHECK_REFUSED(conv1d(x, w, {}, {.groups = 2}), here(), "conv1d", "2 groups");
  CHECK_REFUSED(conv1d(x, w, {}, {.padding = 0, .dilation = 3}), here(), "does not fit");
  CHECK_REFUSED(conv_transpose1d(x, w, x, {}), here(), "conv_transpose1d", "bias");
  CHECK_REFUSED(conv_transpose1d(x, w, {}, {.stride = 2, .output_padding = 2}), here(), "output padding");
  CHECK_REFUSED(conv_transpose1d(x, w, {}, {.padding = 4}), here(), "leaves nothing");
}

}  // namespace convolution_tests
