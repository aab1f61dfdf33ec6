// Group norm and upsampling, and a network that needs them.

#include "support/sheet.hpp"

namespace unet_tests {

using namespace testing;

Twin group_norm(const Twin& x, int groups, const Twin& weight, const Twin& bias, double epsilon = 1e-5) {
  const Sizes& shape = x.shape();
  const Ref grouped =
      reshape(x.ref, {shape[0], plain::count(shape) / shape[0] / shape.back(), groups, shape.back() / groups});
  const Ref deviation = grouped - mean(grouped, {1, 3});
  const Ref normal = deviation / sqrt(mean(deviation * deviation, {1, 3}) + plain::number(epsilon));
  return x.then(ts::group_norm(x.value, groups, weight.value, bias.value, {epsilon}),
                reshape(normal, shape) * weight.ref + bias.ref);
}

TEST_ON_DEVICES("group norm and its gradients match the reference") {
  const std::vector<std::pair<Sizes, int>> cases{
      {{2, 8, 9, 16}, 4}, {{3, 5, 3, 15}, 3}, {{2, 7, 6}, 1}, {{2, 3, 2, 3, 5}, 5}, {{3, 12}, 2}, {{1, 9, 9, 8}, 2},
  };
  check_script(device, Differences::yes, [&](Sheet& s) {
    for (const DType dtype : reals) {
      for (std::size_t i = 0; i < (dtype == DType::f32 ? cases.size() : dtype == DType::bf16 ? 2 : 1); ++i) {
        const auto& [shape, groups] = cases[i];
        const Twins operands{s.input(shape, dtype), s.input({shape.back()}), s.input({shape.back()})};
        s.differentiate("group norm", group_norm(operands[0], groups, operands[1], operands[2], i == 1 ? 0.1 : 1e-5),
                        operands);
      }
    }
  });
}

TEST_ON_DEVICES("group norm keeps its digits when the mean dwarfs the deviation, or there is no deviation") {
  check_script(device, Differences::no, [](Sheet& s) {
    const Twin weight = s.input({8});
    const Twin bias = s.input({8});
    // A plain sum of squares would get no digit of this variance right.
    const Twin far = s.input({2, 9, 9, 8}, DType::f32, 4095, 4097);
    s.differentiate("far from zero", group_norm(far, 2, weight, bias), {far, weight, bias}, 200);
    s.expect("constant", group_norm(s.input({2, 3, 3, 8}, DType::f32, 0.25, 0.25), 2, weight, bias));
  });
}

/// PyTorch's rule, for one axis.
Ref stretched(const Ref& x, int axis, int factor, bool blends) {
  Sizes shape = x->shape;
  const std::int64_t extent = std::exchange(shape[axis], shape[axis] * factor);
  const std::int64_t inner = plain::strides_of(shape)[axis];
  std::vector<plain::Product> products;
  Numbers weights;
  for (std::int64_t i = 0; i < plain::count(shape); ++i) {
    const std::int64_t position = i / inner % shape[axis];
    const double source = std::max((static_cast<double>(position) + 0.5) / factor - 0.5, 0.0);
    const std::int64_t before = blends ? static_cast<std::int64_t>(source) : position / factor;
    const double past = blends ? source - static_cast<double>(before) : 0;
    for (const int next : {0, 1}) {
      const std::int64_t from = i / inner / shape[axis] * extent + std::min(before + next, extent - 1);
      products.push_back({i, from * inner + i % inner, std::ssize(weights)});
      weights.push_back(next == 0 ? 1 - past : past);
    }
  }
  return contract(x, plain::make({{std::ssize(weights)}, weights}), shape, std::move(products));
}

Twin upsample(const Twin& x, ts::Pair factor, bool blends) {
  return x.then(blends ? ts::upsample_bilinear2d(x.value, factor) : ts::upsample_nearest2d(x.value, factor),
                stretched(stretched(x.ref, 1, factor.height, blends), 2, factor.width, blends));
}

TEST_ON_DEVICES("nearest and bilinear upsampling match the reference") {
  const std::vector<std::pair<Sizes, ts::Pair>> cases{
      {{2, 4, 5, 8}, 2}, {{1, 3, 2, 4}, {4, 7}}, {{2, 3, 5, 3}, 3}, {{1, 2, 3, 5}, {1, 4}}, {{2, 1, 1, 2}, 2},
  };
  check_script(device, Differences::yes, [&](Sheet& s) {
    for (const DType dtype : reals) {
      for (std::size_t i = 0; i < (dtype == DType::f32 ? cases.size() : dtype == DType::bf16 ? 2 : 1); ++i) {
        const Twin x = s.input(cases[i].first, dtype);
        s.differentiate("nearest", upsample(x, cases[i].second, false), {x}, 0);
        s.differentiate("bilinear", upsample(x, cases[i].second, true), {x});
      }
    }
  });
}

/// The traffic of a forward and a backward pass, in units of the result's size.
double passes(const Sizes& shape, const std::function<Value(Value)>& layer) {
  ts::Graph g;
  const Value x = input(g, "x", shape, DType::bf16);
  const Value y = layer(x);
  output(y);
  output(gradient(sum(y * input(g, "grad", y.type().sizes(), DType::bf16), {}), x));
  const ts::Program program = ts::compile(g, {.device = Device::host});
  std::int64_t bytes = 0;
  for (const ts::Report::Step& step : program.report().steps) bytes += step.bytes;
  return static_cast<double>(bytes) / static_cast<double>(y.type().bytes());
}

TEST_CASE("group norm and upsampling take few passes over memory") {
  const auto normalized = [](Value x) {
    return relu(group_norm(x, 8, parameter(x.graph(), "weight", {64}), parameter(x.graph(), "bias", {64})));
  };
  // Forward reads x twice and writes once. Backward has two kernels, which each read two tensors and write one.
  CHECK(passes({4, 32, 32, 64}, normalized) < 9.1);
  CHECK(passes({4, 16, 16, 64}, [](Value x) { return upsample_nearest2d(x, 2); }) < 2.6);
  CHECK(passes({4, 16, 16, 64}, [](Value x) { return upsample_bilinear2d(x, 2); }) < 2.6);
}

TEST_CASE("group norm and upsampling of Values refuse what does not fit") {
  ts::Graph g;
  const Value x = input(g, "x", {2, 5, 6});
  const Value six = input(g, "six", {6});
  CHECK_REFUSED(group_norm(x, 4, six, six), here(), "4 groups do not divide");
  CHECK_REFUSED(group_norm(six, 1, six, six), here(), "no batch");
  CHECK_REFUSED(group_norm(x, 2, six, x), here(), "needs f32[6]");
  CHECK_REFUSED(upsample_nearest2d(x, 2), here(), "[batch, height, width, channels]");
  CHECK_REFUSED(upsample_bilinear2d(reshape(x, {1, 2, 5, 6}), {2, 0}), here(), "positive");
}

template <int Channels, ts::TypedTensor X>
auto block(const std::string& name, const X& x) {
  return silu(ts::nn::group_norm<2>(name + ".norm", ts::nn::conv2d<Channels, 3>(name + ".conv", x)));
}

TEST_CASE("a second derivative through a norm's statistics is refused, not left out") {
  for (const std::string norm : {"group_norm", "batch_norm"}) {
    ts::Graph g;
    const auto x = g.input<float, Shape<2, 3, 4>>("x");
    const auto y = norm == "group_norm" ? ts::nn::group_norm<2>("n", x) : ts::nn::batch_norm("n", x);
    const auto slope = gradient(sum(y * y * y), x);
    g.output(gradient(sum(slope * slope), x));
    CHECK_REFUSED(ts::compile(g, {.device = Device::host}), norm + " at", "no second derivative");
  }
}

TEST_ON_DEVICES("a small U-Net learns to take the noise off stripes") {
  namespace nn = ts::nn;
  using Images = Shape<2, 8, 8, 1>;
  ts::Graph g;
  const auto noisy = g.input<float, Images>("noisy");
  const auto clean = g.input<float, Images>("clean");
  const auto fine = block<8>("down1", ts::cast<ts::bf16>(noisy));
  const auto middle = block<8>("down2", ts::max_pool2d<2>(fine));
  const auto coarse = block<8>("bottom", ts::avg_pool2d<2>(middle));
  const auto up = block<8>("up2", ts::concat<3>(middle, ts::upsample_bilinear2d<2>(coarse)));
  const auto doubled = nn::conv_transpose2d<8, 2, nn::ConvTranspose2dOptions{.stride = 2, .bias = true}>("double", up);
  const auto last = block<8>("up1", ts::concat<3>(fine, doubled + ts::upsample_nearest2d<2>(up)));
  const auto error = ts::cast<float>(nn::conv2d<1, 1>("head", last)) - clean;
  const auto loss = mean(error * error);
  const auto reported = g.output(loss);
  minimize(loss, ts::AdamW{.rate = 0.02F});

  Floats stripes;
  Floats seen;
  for (int i = 0; i < 2 * 8 * 8; ++i) {
    stripes.push_back((i < 64 ? i / 8 : i) % 4 < 2 ? 1 : -1);
    seen.push_back(stripes.back() + ts::detail::unit_interval(ts::detail::mix(7, i)) - 0.5F);
  }
  ts::Program step = ts::compile(g, {.device = device});
  CHECK(step.state().get("up1.norm.weight").values<float>() == Floats(8, 1));
  CHECK(step.state().get("up1.norm.bias").values<float>() == Floats(8, 0));
  Floats losses;
  for (int i = 0; i < 25; ++i) {
    step(noisy = seen, clean = stripes);
    losses.push_back(step.read(reported));
  }
  CHECK(losses.back() < 0.1 * losses.front());
}

}  // namespace unet_tests
