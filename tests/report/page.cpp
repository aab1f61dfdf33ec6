// The plan's page, run in headless Chromium between page_spy.js and page_user.js.

#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "io/scratch.hpp"
#include "support/testing.hpp"

namespace page_tests {

using namespace testing;
using Json = nlohmann::json;
using ts::detail::cat;

const std::string hostile = "</script><img src=x onerror=\"injected=1\"><!--<i>&lt;${injected=1}`\\'\xc3\xa9";

bool has_chromium() {
  static const bool found = std::system("command -v chromium >/dev/null") == 0;
  return found;
}

std::string script(const std::string& name) {
  return cat("<script>", io_test::contents_of(std::filesystem::path(__FILE__).replace_filename(name)), "</script>");
}

/// What a user of the page saw.
Json visit(std::string page) {
  page.insert(page.rfind("</body>"), script("page_user.js"));
  page.insert(page.find("</head>"), script("page_spy.js"));
  io_test::Scratch scratch;
  scratch.write("plan.html", page);
  // Its sandbox does not start for root, or in most containers. It can resolve no name, so it reaches no network.
  const int status = std::system(
      cat("cd '", scratch.folder(), "' && HOME=$PWD timeout 200 chromium --headless --no-sandbox --disable-gpu ",
          "--disable-dev-shm-usage --disable-background-networking --disable-component-update --no-proxy-server ",
          "--host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=profile --window-size=1600,1200 ",
          "--dump-dom \"file://$PWD/plan.html\" >dom 2>log")
          .c_str());
  const std::string dom = io_test::contents_of(scratch.path("dom"));
  const std::string opening = "id=\"seen\">";
  const std::size_t at = dom.rfind(opening);
  REQUIRE_MESSAGE((status == 0 && at != std::string::npos), io_test::contents_of(scratch.path("log")));
  return Json::parse(dom.substr(at + opening.size(), dom.find('<', at) - at - opening.size()));
}

/// Two towers that run side by side, a loop, and a task on the host.
ts::Report hostile_report() {
  ts::Graph g;
  const Value x = input(g, "x" + hostile, {512, 16});
  const auto layer = [&](Value h, const std::string& name) { return sin(matmul(h, parameter(g, name, {16, 16}))); };
  const Value looped = ts::scan(layer(x, "w" + hostile), ts::Steps<2>{}, [](Value h) { return tanh(h); });
  const Value loss = sum(looped * layer(layer(x, "__proto__"), "v\n\xff"), {});
  minimize(loss, ts::Sgd{});
  ts::task(hostile, ts::reads(g.input<float, Shape<4>>("y")), [](const float*) {});
  return ts::compile(g, {.streams = 3, .device = Device::host}).report();
}

TEST_CASE("in a browser the page draws its plan, answers the user, and keeps names as text" *
          doctest::skip(!has_chromium())) {
  const ts::Report report = hostile_report();
  REQUIRE((report.streams > 1 && report.waits > 0));
  const Json seen = visit(to_html(report));
  REQUIRE(seen.at("errors") == Json::array());
  CHECK(seen.at("foreignElements") == 0);
  CHECK(seen.at("wasInjected") == false);

  // A step on the critical path is drawn there too.
  const auto critical = std::ranges::count(report.steps, true, &ts::Report::Step::critical);
  const auto in_arena = std::ranges::count_if(report.buffers, &ts::Report::Buffer::in_arena);
  CHECK(seen.at("boxes") == std::ssize(report.steps) + critical + in_arena);
  CHECK(seen.at("isPainted") == true);
  const auto labels = seen.at("labels").get<std::set<std::string>>();
  for (int stream = 0; stream <= report.streams; ++stream)
    CHECK(labels.contains(cat("stream ", stream)) == (stream < report.streams));
  CHECK(seen.at("heading") == "host");
  CHECK(seen.at("tiles").at("Steps") == cat(report.steps.size()));
  CHECK(std::ssize(seen.at("tables").at("Critical path")) == critical);
  check_says(seen.at("tables").at("Fallbacks").at(0), {hostile});

  const auto first = std::ranges::find(report.steps, true, &ts::Report::Step::critical);
  const std::string about_first = cat("Step", first - report.steps.begin(), ", forward, on stream ", first->stream);
  check_says(seen.at("pointedAt"), {about_first});
  check_says(seen.at("clicked"), {about_first});
  CHECK(seen.at("escaped").is_null());
  const auto widths = seen.at("widths").get<std::vector<double>>();
  CHECK((widths[1] > 1.2 * widths[0] && widths[2] == widths[0]));
  check_says(seen.at("largest"), {"Buffer", "Written by"});
  CHECK(seen.at("backgrounds").at(0) != seen.at("backgrounds").at(1));

  const auto walk = seen.at("walk").get<std::vector<std::string>>();
  REQUIRE(walk.size() == report.steps.size());
  int named = 0;
  for (std::size_t i = 0; i < walk.size(); ++i) {
    check_says(walk[i], {cat("Step", i, ", ")});
    if (report.steps[i].name != hostile && report.steps[i].parameter != "w" + hostile) continue;
    check_says(walk[i], {hostile});
    ++named;
  }
  CHECK(named > 1);
  CHECK(seen.at("found").at(0).get<std::string>().starts_with(cat(named, " steps, ")));
  CHECK(seen.at("found").at(1) == "0 steps, 0 buffers");
}

TEST_CASE("in a browser the page's test finds a script that is broken, though only a key reaches the fault" *
          doctest::skip(!has_chromium())) {
  std::string page = to_html(hostile_report());
  const std::string sound = "Escape: () => choose(null)";
  REQUIRE(page.find(sound) != std::string::npos);
  page.replace(page.find(sound), sound.size(), "Escape: () => chose(null)");
  check_says(visit(page).at("errors").dump(), {"chose is not defined"});
}

}  // namespace page_tests
