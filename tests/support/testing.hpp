#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <string>
#include <vector>

#include "tsched/graph/graph.hpp"
#include "tsched/tsched.hpp"

// NOLINTNEXTLINE(bugprone-macro-parentheses): doctest wants the name bare
#define TEST_ON_GPU(name) TEST_CASE(name* doctest::test_suite("gpu") * doctest::skip(!tsched::has_gpu()))

// doctest takes two cases of one name on one line for the same case, so the names must differ.
#define TEST_ON_DEVICES_AS(function, name)                        \
  static void function(tsched::Device device);                    \
  TEST_CASE(name) { function(tsched::Device::host); }             \
  TEST_ON_GPU(name " (CUDA)") { function(tsched::Device::cuda); } \
  static void function(tsched::Device device)

/// Defines a case twice, for the host and in the suite "gpu". Its body has `device`.
#define TEST_ON_DEVICES(name) TEST_ON_DEVICES_AS(DOCTEST_ANONYMOUS(on_device_), name)

/// Checks that the expression throws a `tsched::Error` that says each of the parts.
#define CHECK_REFUSED(expression, ...) \
  testing::check_says(testing::error_of([&] { static_cast<void>(expression); }), {__VA_ARGS__})

namespace testing {

namespace ts = tsched;
using ts::Device;
using ts::DType;
using ts::Shape;
using ts::Value;
using Sizes = std::vector<std::int64_t>;
using Floats = std::vector<float>;

/// Sanitizers slow the planner's searches tenfold, so the longest ones are cut down under them.
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

inline constexpr std::array reals{DType::f32, DType::bf16, DType::fp16};

/// A line of the caller's file, as errors name it.
inline std::string here(int lines_down = 0, ts::Site site = ts::Site::current()) {
  return std::string(site.file_name()) + ":" + std::to_string(static_cast<int>(site.line()) + lines_down);
}

inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const ts::Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

inline void check_says(const std::string& text, const std::vector<std::string>& parts,
                       ts::Site site = ts::Site::current()) {
  for (const std::string& part : parts) {
    CHECK_MESSAGE(text.find(part) != std::string::npos, here(0, site), ": \"", text, "\" lacks \"", part, "\"");
  }
}

inline std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

inline ts::Dims dims(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }

// Short forms for sweeps over shapes.

inline Value input(ts::Graph& graph, const std::string& name, const Sizes& shape, DType dtype = DType::f32,
                   ts::Site site = ts::Site::current()) {
  return graph.input(name, {dtype, dims(shape)}, site);
}

inline Value parameter(ts::Graph& graph, const std::string& name, const Sizes& shape,
                       const ts::Initializer& initial = ts::nn::uniform(-0.1, 0.1), DType dtype = DType::f32,
                       ts::Site site = ts::Site::current()) {
  return graph.parameter(name, {dtype, dims(shape)}, {initial}, site);
}

/// Returns the name that `read` takes.
inline std::string output(Value x, ts::Site site = ts::Site::current()) { return x.graph().output(x, site).name(); }

template <ts::Element T = float>
std::vector<T> read(const ts::Program& program, const std::string& name) {
  return program.read_output(name).values<T>();
}

/// The least memory budget that compiles.
inline std::int64_t least_budget(const ts::Graph& graph, ts::Options options) {
  options.memory_budget = 0;
  try {
    static_cast<void>(ts::compile(graph, options));
  } catch (const ts::BudgetError& error) {
    return error.least();
  }
  FAIL("a budget of no bytes was accepted");
  return 0;
}

inline int steps_named(const ts::Program& program, std::string_view name) {
  int count = 0;
  for (const ts::Report::Step& step : program.report().steps) count += step.name == name ? 1 : 0;
  return count;
}

}  // namespace testing
