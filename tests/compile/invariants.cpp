#include "tsched/compile/invariants.hpp"

#include "support/compile_on.hpp"
#include "support/testing.hpp"

namespace invariant_tests {

using namespace testing;
namespace invariant = ts::detail::invariant;
using ts::detail::data_of;

struct Logging {
  static constexpr std::string_view name = "logging";
  static constexpr ts::Traits traits{.side_effect = true};
  void launch(const ts::HostLaunch& /*at*/) const {}
};

TEST_CASE("a graph that reads ahead, or whose values have lost their producers, is not well formed") {
  ts::Graph g;
  const Value y = sin(input(g, "x", {4}));
  invariant::well_formed(data_of(g));
  data_of(g).entries[y.id()].node = 0;
  CHECK_REFUSED(invariant::well_formed(data_of(g)), "not the producer");
  data_of(g).nodes.back().inputs = {y.id()};
  CHECK_REFUSED(invariant::well_formed(data_of(g)), "no earlier node");
  data_of(g).nodes.pop_back();
  CHECK_REFUSED(invariant::well_formed(data_of(g)), "no producer");
}

TEST_CASE("a graph as written breaks each invariant that a stage establishes") {
  ts::Graph named;
  named.input("x", {DType::f32, {ts::Extent::named("rows")}});
  CHECK_REFUSED(invariant::constant_extents(data_of(named)), "named extent", "rows");

  ts::Graph g;
  const Value x = input(g, "x", {4, 4});
  output(transpose(x, {1, 0}));
  CHECK_REFUSED(invariant::no_stored_view(data_of(g)), "no kernel writes");
  static_cast<void>(stop_gradient(x));
  CHECK_REFUSED(invariant::only_primitive_ops(data_of(g)), "stop_gradient");
  static_cast<void>(gradient(sum(x, {}), x));
  CHECK_REFUSED(invariant::no_gradient_placeholder(data_of(g)), "placeholder");

  ts::Graph effects;
  const Value turned = transpose(input(effects, "x", {4, 4}), {1, 0});
  data_of(effects).add(Logging{}, {turned}, {{DType::u8}}, {});
  CHECK_REFUSED(invariant::operands_placed(data_of(effects)), "logging", "view");
  data_of(effects).add(Logging{}, {turned}, {{DType::u8}}, {});
  CHECK_REFUSED(invariant::effects_chained(data_of(effects)), "does not follow");
}

TEST_CASE("forward may not read backward, nor backward what must be recomputed") {
  ts::Graph g;
  static_cast<void>(cos(sin(input(g, "x", {4}))));
  ts::detail::Origin& first = data_of(g).nodes[1].origin;
  ts::detail::Origin& second = data_of(g).nodes[2].origin;
  second.phase = ts::detail::Phase::backward;
  invariant::reads_only_saved(data_of(g));
  first.policy = ts::Policy::must_recompute;
  CHECK_REFUSED(invariant::reads_only_saved(data_of(g)), "may not be saved");
  std::swap(first.phase, second.phase);
  CHECK_REFUSED(invariant::reads_only_saved(data_of(g)), "a value of backward");
}

TEST_CASE("a stage that breaks an earlier one's invariant is named") {
  struct Careless : ts::detail::host::HostBackend {
    [[nodiscard]] ts::Graph specialize(ts::Graph graph) override {
      static_cast<void>(stop_gradient(data_of(graph).value(0)));
      return graph;
    }
  };
  ts::Graph g;
  output(sin(input(g, "x", {4})));
  CHECK_REFUSED(compile_on(Careless(), g), "after the stage specialize", "stop_gradient");
}

}  // namespace invariant_tests
