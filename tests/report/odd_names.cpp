// Whatever a user's names hold, they stay text in kernels, dumps and the cache.

#include "io/scratch.hpp"
#include "support/device_buffer.hpp"
#include "support/setting.hpp"

namespace odd_name_tests {

using namespace testing;

inline constexpr ts::Symbol<"MARK\"\n#error */ <n>\\"> odd_size;

struct Triple {
  std::string name;
  ts::Scalar operator()(ts::Scalar x) const { return x * 3; }
};

ts::Site odd_site();

/// Every name in the program has the text, and its ops come from a file with such a name.
void run_with_names(const std::string& text, const ts::Options& options) {
  ts::Graph g;
  const auto x = g.input<float, Shape<odd_size>>(text, odd_site());
  const auto total = g.variable<float, Shape<>>(text, {}, odd_site());
  const auto y = ts::apply({Triple{text}, odd_site()}, ts::apply({Rotate{text}, odd_site()}, x));
  assign(total, total + sum(y, odd_site()));
  ts::fail_if(total > 20, text, odd_site());
  const auto out = g.output(y);
  ts::Program step = ts::compile(g, options);
  CHECK(step(x = Floats{1, 2, 4}).read(out) == Floats{6, 12, 3});
  CHECK(step.state().get(text).values<float>() == Floats{21});
  CHECK_REFUSED(step().read(out), text);
}

TEST_ON_DEVICES("names stay text in kernels, dumps and the cache") {
  const io_test::Scratch kernels;
  const io_test::Scratch cache;
  const Setting dump("TSCHED_DUMP", kernels.folder());
  const Setting cache_folder("TSCHED_CACHE_DIR", cache.folder());
  const std::array texts{"MARK\n#error out", "MARK\r#error out", "MARK */ \"<b>'%s\xff\x01 /*", "../MARK\\\n\\"};
  std::ptrdiff_t entries = 0;
  for (const char* text : texts) {
    // Steps on plain streams give their names to NVTX.
    run_with_names(text, {.sizes = {odd_size = 3}, .capture = text == texts[0], .device = device});
    if (text == texts[0]) entries = cache.files();
    CHECK(cache.files() == entries);

    int titles = 0;
    for (const auto& file : std::filesystem::directory_iterator(kernels.folder())) {
      const std::string source = io_test::contents_of(file.path());
      const std::size_t end = source.find_first_of("\r\n");
      titles += source.starts_with("// ") && source.find("MARK") < end ? 1 : 0;
      CHECK(source[end - 1] != '\\');
      CHECK(source.find("MARK", end) == std::string::npos);
#if TSCHED_HAS_CUDA
      if (text == texts[0]) CHECK(ts::detail::cuda::compile_source(source, 90).error == "");
#endif
    }
    CHECK(titles > 0);
  }
}

TEST_CASE("an input that is named like an output's number is still an input") {
  ts::Graph g;
  const auto y = g.output(ts::full<float, Shape<1>>(g, 1));
  const auto x = g.input<float, Shape<1>>("#" + y.name().substr(y.name().find_first_of("0123456789")));
  const auto z = g.output(x + 1);
  CHECK(ts::compile(g, {.device = Device::host})(x = Floats{4}).read(z) == Floats{5});
}

#line 1 "MARK \"*/ <a>\n#error in a file's name\\"
ts::Site odd_site() { return ts::Site::current(); }

}  // namespace odd_name_tests
