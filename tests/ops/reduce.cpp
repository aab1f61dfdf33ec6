#include "support/sheet.hpp"

namespace reduce_tests {

using namespace testing;

TEST_ON_DEVICES("reductions are right over every set of axes") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const Twin x = s.input({3, 7, 2, 5});
    for (unsigned set = 0; set < 16; ++set) {
      Axes axes;
      for (int axis = 0; axis < 4; ++axis) {
        if ((set >> axis & 1U) != 0) axes.push_back(axis);
      }
      const std::string label = "over " + ts::detail::join(axes);
      s.differentiate("sum " + label, sum(x, axes), {x});
      s.differentiate("extreme " + label, set % 2 == 0 ? max(x, axes) : min(x, axes), {x});
    }
    const Twin thin = s.input({1, 6, 1});
    s.differentiate("axes of one element", sum(thin, {0, 2}) * mean(thin, {0, 1}), {thin});
    const Twin scalar = s.input({});
    s.differentiate("a scalar", mean(scalar, {}) * max(scalar, {}), {scalar});
  });
}

TEST_ON_DEVICES("reductions are right for every element type") {
  check_script(device, Differences::yes, [](Sheet& s) {
    for (const Axes& axes : {Axes{0}, Axes{1}, Axes{}}) {
      for (const DType dtype : reals) {
        const Twin x = s.input({301, 24}, dtype, -1, 2);
        s.differentiate("mean", mean(x, axes), {x});
        s.expect("sum", sum(x, axes));
        s.expect("max", max(x, axes), 0);
        if (!axes.empty()) s.expect("argmax", argmax(x, axes[0]));
      }
      for (const DType dtype : {DType::i64, DType::i32, DType::i8, DType::u8}) {
        const double reach = dtype == DType::i32 ? 4e6 : 1e12;
        const Twin x = s.input({37, 12}, dtype, -reach, reach);
        s.expect("sum", sum(x, axes));
        s.expect("max", max(x, axes));
        s.expect("min", min(x, axes));
        if (!axes.empty()) s.expect("argmax", argmax(x, axes[0]));
      }
      const Twin flags = s.input({9, 3}) > 0.5;
      s.expect("any", max(flags, axes));
      s.expect("all", min(flags, axes));
    }
  });
}

/// Sizes at which the CUDA generator splits a reduction between blocks.
void reduce_many(Sheet& s, std::int64_t elements, std::int64_t channels, DType dtype) {
  const Twin x = s.input({elements / channels + 3, channels}, dtype, -1, 1.1);
  s.expect("columns", mean(x, {0}));
  s.expect("rows", sum(x, {1}));
  s.expect("all", mean(x, {}));
  s.expect("peaks", max(x, {0}), 0);
  s.expect("long rows", mean(reshape(x, {channels, x.shape()[0]}), {1}));
  const Twin weight = s.input({channels}, DType::f32, 0.5, 2);
  const Twin bias = s.input({channels});
  s.differentiate("batch norm", s.batch_norm(x, weight, bias), {x, weight, bias}, 2);
}

TEST_ON_DEVICES("reductions of more than 2^16 elements are right") {
  check_script(device, Differences::no, [](Sheet& s) {
    reduce_many(s, 1 << 16, 3, DType::f32);
    reduce_many(s, 1 << 16, 24, DType::bf16);
    reduce_many(s, 1 << 16, 64, DType::fp16);
    reduce_many(s, 1 << 16, 200, DType::f32);
  });
}

TEST_ON_GPU("reductions of more than 2^21 elements are right") {
  check_script(Device::cuda, Differences::no, [](Sheet& s) { reduce_many(s, 1 << 21, 3, DType::f32); });
  check_script(Device::cuda, Differences::no, [](Sheet& s) { reduce_many(s, 1 << 21, 24, DType::f32); });
  check_script(Device::cuda, Differences::no, [](Sheet& s) { reduce_many(s, 1 << 21, 64, DType::bf16); });
  check_script(Device::cuda, Differences::no, [](Sheet& s) { reduce_many(s, 1 << 21, 200, DType::bf16); });
}

TEST_ON_DEVICES("softmax and cross-entropy match the reference") {
  check_script(device, Differences::yes, [](Sheet& s) {
    for (const DType dtype : reals) {
      const Twin x = s.input({5, 7, 11}, dtype, -3, 3);
      for (const int axis : {1, 2}) {
        s.differentiate("softmax", softmax(x, axis), {x});
        s.differentiate("log_softmax", log_softmax(x, axis), {x}, 2);
      }
      const DType label = dtype == DType::f32 ? DType::i64 : dtype == DType::bf16 ? DType::i32 : DType::u8;
      s.differentiate("cross_entropy", cross_entropy(x, s.input({5, 7}, label, 0, 10.9)), {x});
    }
    const Twin large = s.input({6, 1000}, DType::f32, 990, 1000);
    s.differentiate("large logits", cross_entropy(large, s.input({6}, DType::i32, 0, 999)), {large});
  });
}

TEST_ON_DEVICES("batch norm matches the reference in training and in evaluation") {
  check_script(device, Differences::yes, [](Sheet& s) {
    const auto check = [&](const char* label, const Twin& x, const ts::BatchNormOptions& options, double slack) {
      const Twin weight = s.input({x.shape().back()}, DType::f32, 0.5, 2);
      const Twin bias = s.input({x.shape().back()});
      s.differentiate(label, s.batch_norm(x, weight, bias, options), {x, weight, bias}, slack);
    };
    for (const DType dtype : reals) {
      check("images", s.input({3, 5, 7, 8}, dtype), {}, 1);
      check("rows", s.input({13, 3}, dtype), {.momentum = 0.3, .epsilon = 0.01}, 1);
      check("evaluation", s.input({2, 3, 3, 5}, dtype), {.mode = ts::Mode::evaluation}, 1);
    }
    check("one channel", s.input({9, 1}), {}, 1);
    // F32 holds these to 1e-4 of their deviation. Moments about zero would lose it all.
    check("large mean", s.input({64, 4}, DType::f32, 999, 1001), {}, 30);
  });
}

}  // namespace reduce_tests
