#include "support/sheet.hpp"

namespace layout_tests {

using namespace testing;

TEST_ON_DEVICES("reshape, transpose, slice, pad and broadcast move elements exactly") {
  check_script(device, Differences::yes, [](Sheet& s) {
    for (const DType dtype : {DType::f32, DType::bf16, DType::i64, DType::u8, DType::boolean}) {
      const Twin x = s.input({3, 5, 8}, dtype, -100, 100);
      const auto check = [&](const char* label, const Twin& y) {
        ts::detail::is_real(dtype) ? s.differentiate(label, y, {x}, 0) : s.expect(label, y);
      };
      check("itself", x);
      check("reshape", reshape(x, {4, 1, 30}));
      check("transpose", transpose(x, {2, 0, 1}));
      check("transpose of a reshape", transpose(reshape(transpose(x, {1, 0, 2}), {6, 20}), {1, 0}));
      check("slice of rows", slice(x, 1, 1, 4));
      check("slice that starts at element 1", slice(x, 2, 1, 5));
      check("pad", pad(pad(x, 2, 1, 3), 0, 2, 0));
      check("slice of the padding", slice(pad(x, 1, 3, 0), 1, 1, 4));
      check("pad of a slice", pad(slice(x, 2, 2, 6), 2, 2, 2));
      check("broadcast", broadcast(slice(x, 1, 2, 3), {2, 3, 4, 8}));
    }
  });
}

TEST_ON_DEVICES("small concatenations are read through, and large ones are assembled in place") {
  check_script(device, Differences::yes, [](Sheet& s) {
    for (const std::int64_t rows : {3, 701}) {
      for (const DType dtype : {DType::f32, DType::bf16}) {
        const Twin a = s.input({rows, 24}, dtype);
        const Twin b = s.input({rows, dtype == DType::f32 ? 5 : 16}, dtype);
        s.differentiate("columns", concat({a, b, a}, 1), {a, b}, 0);
        s.differentiate("rows", concat({a, relu(a), slice(a, 0, 1, 2)}, 0), {a}, 0);
        s.differentiate("nested", tanh(concat({concat({b, a * 2}, 1), b + 1}, 1)), {a, b});
      }
      const Twin labels = s.input({rows, 51}, DType::u8, 0, 255);
      s.expect("bytes", concat({labels, labels + 1}, 1));
    }
  });
}

}  // namespace layout_tests
