#include <chrono>
#include <locale>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "support/random_program.hpp"

namespace report_tests {

using namespace testing;
using Json = nlohmann::json;
using Kind = ts::Report::Buffer::Kind;

ts::Report planned(const ts::Graph& graph, ts::Options options = {}) {
  options.device = Device::host;
  return ts::compile(graph, options).report();
}

/// Two towers of products, which run side by side.
ts::Graph towers(int depth, const std::string& name = "w") {
  ts::Graph g;
  const Value x = input(g, "x" + name, {512, 16});
  std::array heads{x, x};
  for (int i = 0; i < 2 * depth; ++i)
    heads[i % 2] = sin(matmul(heads[i % 2], parameter(g, name + std::to_string(i), {16, 16})));
  minimize(sum(heads[0] * heads[1], {}), ts::Sgd{});
  return g;
}

ts::Graph recurrent() {
  ts::Graph g;
  const auto last = ts::scan(ts::zeros<float, Shape<2, 64>>(g), g.input<float, Shape<5, 2, 64>>("xs"),
                             [](auto h, auto x) { return tanh(ts::nn::linear<64>("cell", h) + x); });
  ts::minimize(sum(last), ts::Sgd{});
  return g;
}

Json data_of_page(const std::string& page) {
  const std::string opening = "id=\"plan\">";
  const std::size_t begin = page.find(opening) + opening.size();
  return Json::parse(page.substr(begin, page.find('<', begin) - begin));
}

void check_timeline(const ts::Report& report) {
  double last_end = 0;
  double critical_until = 0;
  int waits = 0;
  std::vector<const ts::Report::Step*> around;
  for (const ts::Report::Step& step : report.steps) {
    around.resize(step.depth);
    double ready = around.empty() ? 0 : around.back()->start;
    for (const std::size_t earlier : step.after) {
      ready = std::max(ready, report.steps[earlier].end);
      waits += report.steps[earlier].stream != step.stream ? 1 : 0;
    }
    if (around.empty()) {
      CHECK(step.start == ready);
      CHECK(step.end - step.start >= 0.999 * step.microseconds);
    } else {
      CHECK((step.start >= ready && step.end <= around.back()->end));
    }
    if (step.critical) CHECK(step.start == std::exchange(critical_until, step.end));
    last_end = std::max(last_end, step.end);
    around.push_back(&step);
  }
  CHECK(last_end == doctest::Approx(report.predicted_microseconds));
  CHECK(critical_until == last_end);
  CHECK(waits == report.waits);
}

void check_arena(const ts::Report& report) {
  std::int64_t at_peak = 0;
  std::int64_t most = 0;
  for (const ts::Report::Buffer& buffer : report.buffers) {
    if (!buffer.in_arena()) continue;
    CHECK(buffer.offset + buffer.bytes <= report.arena_bytes);
    CHECK(buffer.reason.empty() == (buffer.kind == Kind::workspace));
    std::int64_t in_use = 0;
    int holders = 0;
    for (const ts::Report::Buffer& other : report.buffers) {
      if (!other.in_arena() || buffer.start < other.start || other.end <= buffer.start) continue;
      in_use += other.bytes;
      holders += buffer.offset < other.offset + other.bytes && other.offset < buffer.offset + buffer.bytes ? 1 : 0;
    }
    CHECK(holders == 1);
    for (const std::size_t reader : buffer.readers) CHECK(report.steps[reader].start <= buffer.end);
    most = std::max(most, in_use);
    at_peak += buffer.at_peak ? buffer.bytes : 0;
  }
  CHECK(at_peak == most);
}

void check_trace(const ts::Report& report) {
  std::map<std::string, std::size_t> phases;
  std::map<int, double> flow_starts;
  std::int64_t bytes = 0;
  const Json trace = Json::parse(to_trace(report));
  for (const Json& event : trace.at("traceEvents")) {
    const auto phase = event.at("ph").get<std::string>();
    ++phases[phase];
    if (phase == "s") flow_starts[event.at("id").get<int>()] = event.at("ts").get<double>();
    if (phase == "f") CHECK(flow_starts.at(event.at("id").get<int>()) <= event.at("ts").get<double>());
    if (phase == "C") bytes = event.at("args").at("bytes").get<std::int64_t>();
  }
  CHECK(phases["X"] == report.steps.size() + std::ranges::count(report.steps, true, &ts::Report::Step::critical));
  CHECK(phases["M"] == report.streams + 2U);
  CHECK((phases["s"] == phases["f"] && phases["f"] == static_cast<std::size_t>(report.waits)));
  CHECK(bytes == 0);
}

void check_adds_up(const ts::Report& report) {
  check_timeline(report);
  check_arena(report);
  check_trace(report);
  CHECK(data_of_page(to_html(report)).at("steps").size() == report.steps.size());
  const std::string dot = to_dot(report);
  CHECK(occurrences(dot, ", stream ") == report.steps.size());
  CHECK(occurrences(dot, "{") == occurrences(dot, "}"));
  CHECK(occurrences(to_string(report), "\n") <= 36);
}

TEST_CASE("a report's timeline, critical path, arena and exports agree with its plan") {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Sheet sheet({seed});
    RandomProgram(sheet, seed, seed % 2 == 0).write();
    check_adds_up(planned(sheet.graph));
  }
  const ts::Report looping = planned(recurrent());
  CHECK(std::ranges::count(looping.steps, 1, &ts::Report::Step::depth) > 2);
  check_adds_up(looping);
  const ts::Report simulated = ts::simulate(towers(2), {}, 2);
  CHECK(std::ranges::count(simulated.steps, "collectives", &ts::Report::Step::channel) > 0);
  CHECK(simulated.waits > 0);
  check_adds_up(simulated);
  check_adds_up(planned(ts::Graph{}));
}

TEST_CASE("a report shows what a budget recomputes") {
  const ts::Graph g = towers(2);
  const std::int64_t budget = planned(g, {.streams = 1}).peak_bytes() - (64 << 10);
  const ts::Report report = planned(g, {.memory_budget = budget});
  REQUIRE(report.recomputed > 0);
  CHECK(report.memory_budget == budget);
  CHECK(std::ranges::count(report.steps, true, &ts::Report::Step::recomputed) == report.recomputed);
  CHECK(std::ranges::count(report.buffers, Kind::recomputed, &ts::Report::Buffer::kind) >= report.recomputed);
  check_says(to_string(report), {"budget", "recomputed in"});
  check_adds_up(report);
}

TEST_CASE("a report says what is fused and stored, by op, line and parameter") {
  ts::Graph g;
  const Value product = matmul(input(g, "x", {64, 16}), parameter(g, "first", {16, 16}));
  const Value bent = cos(sin(product));
  const int line = __LINE__ - 1;
  const Value loss = sum(matmul(bent, parameter(g, "second", {16, 8})), {});
  output(loss);
  minimize(loss, ts::Sgd{});
  const ts::Report report = planned(g);

  const auto fused = std::ranges::find(report.steps, "cos", &ts::Report::Step::name);
  REQUIRE(fused != report.steps.end());
  REQUIRE(fused->ops.size() == 2);
  CHECK((fused->ops[0].name == "sin" && fused->ops[0].site.line() == line && fused->ops[1].name == "cos"));
  CHECK(fused->fused_bytes == 64 * 16 * 4);
  std::multiset<std::string> products;
  for (const ts::Report::Step& step : report.steps) {
    if (!step.fused) products.insert(step.parameter + (step.backward ? "'" : ""));
  }
  CHECK(ts::detail::join(products) == "first, first', second, second', second'");
  CHECK(std::ranges::count(report.buffers, Kind::parameter, &ts::Report::Buffer::kind) == 2);
  check_says(
      to_string(report),
      {"sin + cos (forward)", "4.00 KiB    1 x f32[64, 16] of cos at report.cpp:" + std::to_string(line) + " (saved)"});
  check_says(to_string(planned(g, {.capture = false})), {"0 CUDA graphs", "since capture is off"});
}

TEST_CASE("a report says why each value is saved or recomputed") {
  const auto reasons = [](const std::function<Value(Value)>& model, const ts::Options& options = {}) {
    ts::Graph g;
    const Value x = input(g, "x", {64, 64});
    const Value loss = sum(model(x), {});
    output(loss);
    output(gradient(loss, x));
    const ts::Report report = planned(g, options);
    std::string text;
    for (const ts::Report::Saved& value : report.saved) text += "saves " + value.name + ": " + value.reason + "; ";
    for (const ts::Report::Saved& value : report.unsaved) text += "repeats " + value.name + ": " + value.reason + "; ";
    return text;
  };
  const auto waves = [](Value x) { return cos(sin(x)); };
  const auto square = [](Value x) { return sin(matmul(x, x)); };
  CHECK(reasons(waves) == "saves x: it is an input; repeats sin: saving it would not move fewer bytes; ");
  check_says(reasons(waves, {.partitioner = ts::save_all}), {"saves sin: the partitioner chose so"});
  check_says(reasons([](Value x) { return x * tag(exp(x), ts::Policy::must_save); }),
             {"saves exp: it is tagged must_save"});
  check_says(reasons(square), {"saves matmul: it is costly to compute again"});
  check_says(reasons([&](Value x) { return ts::checkpoint(square, x); }),
             {"repeats matmul: it is inside a checkpoint"});
  check_says(reasons([](Value x) { return sin(matmul(relu(matmul(x, x)), x)); }), {"it is a mask"});
}

TEST_CASE("names stay text in the printed report, DOT, the trace and the page") {
  const std::string valid = "\"];\\N</script><!--&lt;\n\t\x01\xc3\xa9\xf0\x9f\x98\x80";
  const std::string invalid = "\xff\xed\xa0\x80\xc0\xaf\xe2\x82";
  ts::Graph g = towers(1, valid + invalid);
  ts::task(valid + invalid, ts::reads(g.input<float, Shape<4>>("y")), [](const float*) {});
  const ts::Report report = planned(g);

  std::string replaced;
  for (std::size_t i = 0; i < invalid.size(); ++i) replaced += "\xef\xbf\xbd";
  const auto is_the_task = [&](const char* key) {
    return [&, key](const Json& each) { return each.at(key).get<std::string>() == valid + replaced; };
  };
  const Json trace = Json::parse(to_trace(report));
  CHECK(std::ranges::any_of(trace.at("traceEvents"), is_the_task("name")));
  CHECK(occurrences(to_trace(report), R"(\\)") == 0);
  const std::string page = to_html(report);
  const Json data = data_of_page(page);
  CHECK(std::ranges::any_of(data.at("steps"), is_the_task("title")));
  CHECK((occurrences(page, "</script>") == 2 && occurrences(page, "<!--") == 0 && occurrences(page, "://") == 0));

  const std::string tail = "\xe2\x90\x8a\xe2\x90\x89\xe2\x90\x81\xc3\xa9\xf0\x9f\x98\x80" + replaced;
  check_says(to_dot(report), {R"(label="\"];\\N</script><!--&amp;lt;)" + tail + "\\n"});
  check_says(to_string(report), {"fallback   \"];\\N</script><!--&lt;" + tail + " at "});
  for (const std::string& text : {to_dot(report), to_string(report)}) {
    CHECK(std::ranges::none_of(text, [](unsigned char byte) { return (byte < ' ' && byte != '\n') || byte == 0xff; }));
  }
}

TEST_CASE("a report does not depend on the global locale") {
  struct Commas : std::numpunct<char> {
    [[nodiscard]] char do_decimal_point() const override { return ','; }
    [[nodiscard]] std::string do_grouping() const override { return "\1"; }
  };
  const ts::Report report = planned(towers(1));
  const auto all = [&] { return to_string(report) + to_dot(report) + to_trace(report) + to_html(report); };
  const std::string plain = all();
  const std::locale before = std::locale::global(std::locale(std::locale(), new Commas));
  const bool is_same = all() == plain;
  std::locale::global(before);
  CHECK(is_same);
}

TEST_ON_DEVICES("the measured time is that of the user's own runs") {
  std::chrono::milliseconds pause(3);
  ts::Graph g;
  const auto runs = g.variable<std::int32_t, Shape<>>("runs");
  assign(runs, runs + 1);
  ts::task("pause", ts::reads(runs), [&](const std::int32_t*) { std::this_thread::sleep_for(pause); });
  ts::Program step = ts::compile(g, {.device = device});
  CHECK_FALSE(step.report().measured_microseconds);
  step();
  step.wait();
  CHECK(step.report().measured_microseconds.value_or(0) >= 2900);
  check_says(to_string(step.report()), {"ms measured", "predicted"});
  pause *= 3;
  for (int run = 2; run <= 4; ++run) step();
  step.wait();
  CHECK(step.report().measured_microseconds.value_or(0) >= 8900);
  CHECK(step.read(runs) == 4);
}

TEST_ON_DEVICES("a split step's measured time is that of both halves, without the time between them") {
  ts::Graph g;
  const auto x = g.input<float, Shape<4>>("x");
  const auto dy = g.input<float, Shape<4>>("dy");
  const auto y = g.output(sin(x));
  const auto dx = g.output(gradient(outside_loss(y, dy), x));
  const auto pause = [](const float*) { std::this_thread::sleep_for(std::chrono::milliseconds(2)); };
  ts::task("in forward", ts::reads(y), pause);
  ts::task("in backward", ts::reads(dx), pause);
  ts::SplitProgram step = ts::compile_split(g, {.device = device});
  double inside = 0;
  const auto timed = [&](const std::function<void()>& call) {
    const auto start = std::chrono::steady_clock::now();
    call();
    step.wait();
    inside += std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  };
  ts::Saved saved;
  timed([&] { saved = step.forward(x = Floats(4)).saved; });
  CHECK_FALSE(step.report().measured_microseconds);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  timed([&] { step.backward(saved, dy = Floats(4)); });
  CHECK(step.report().measured_microseconds.value_or(0) >= 3900);
  CHECK(step.report().measured_microseconds.value_or(0) <= inside + 100);
}

TEST_ON_DEVICES("runs that nobody waits for are timed, for no longer than they take") {
  ts::Graph g;
  const Value w = parameter(g, "w", {64, 64});
  minimize(sum(tanh(matmul(w, w)), {}), ts::Sgd{});
  ts::Program step = ts::compile(g, {.device = device});
  const auto start = std::chrono::steady_clock::now();
  for (int run = 0; run < 40; ++run) {
    step();
    CHECK(step.report().measured_microseconds.value_or(1) > 0);
  }
  step.wait();
  const std::chrono::duration<double, std::micro> all = std::chrono::steady_clock::now() - start;
  REQUIRE(step.report().measured_microseconds);
  CHECK(*step.report().measured_microseconds < all.count() / 3);
}

}  // namespace report_tests
