#include <set>

#include "support/compile_on.hpp"
#include "support/transformer_block.hpp"
#include "tsched/backend/epilogues.hpp"
#include "tsched/backend/row_products.hpp"
#include "tsched/extend/rules.hpp"

namespace epilogue_tests {

using namespace testing;
using ts::detail::FusedProduct;
using ts::detail::Kernel;

/// Fuses epilogues as a GPU's backend would, notes them, and writes them out again for the host to run.
struct Rehearsal : ts::detail::host::HostBackend {
  ts::LibraryFusions allowed;
  /// What an epilogue adds to a product's time, or nothing if it is refused.
  std::optional<double> cost;
  std::set<std::string>* seen;

  Rehearsal(ts::LibraryFusions fusions, std::optional<double> microseconds, std::set<std::string>* kinds)
      : allowed(std::move(fusions)), cost(microseconds), seen(kinds) {}

  [[nodiscard]] ts::Graph specialize(ts::Graph graph) override {
    const auto time = [&](const Kernel& kernel) { return kernel.op->as<FusedProduct>() != nullptr ? cost : 0; };
    ts::Graph fused = ts::detail::fuse_epilogues(graph, allowed, time, 1);
    for (const ts::detail::Node& node : ts::detail::data_of(fused).nodes) {
      const auto* op = node.op.as<FusedProduct>();
      if (op == nullptr) continue;
      constexpr std::array steps{"", "+add", "+gelu", "+slope"};
      constexpr std::array extras{"", "+input", "+columns", "+rows"};
      seen->insert(ts::detail::cat(op->bias ? "+bias" : "", steps[static_cast<int>(op->step)],
                                   extras[static_cast<int>(op->extra)]));
    }
    ts::detail::Matches matches;
    return ts::detail::apply_rules(
        std::move(fused), {}, [](const ts::detail::Op&, const ts::Call&) { return true; }, matches);
  }
};

/// The kinds of epilogue that a block gets. Its results must be those of the plain graph.
std::string epilogues(const ts::LibraryFusions& allowed, std::optional<double> cost, bool recomputes = false) {
  const TransformerBlock block(5, 2, 4, recomputes);
  std::set<std::string> seen;
  ts::Program fused = compile_on(Rehearsal(allowed, cost, &seen), block.graph);
  ts::Program plain = ts::compile(block.graph, {.device = Device::host});
  CHECK(largest_error(block.run(fused), block.run(plain)) < 1e-6);
  return ts::detail::join(seen, " ");
}

TEST_CASE("bias, GELU and their gradients move into epilogues, and no result changes") {
  CHECK(epilogues({}, 0) == "+bias+gelu+input +rows +slope+columns");
  CHECK(epilogues({}, 0, true) == "+bias+gelu+input +rows +slope+columns");
  CHECK(epilogues(ts::LibraryFusions().remove("bias gradient epilogue"), 0) == "+bias+gelu+input +slope");
  CHECK(epilogues(ts::LibraryFusions().remove("gelu epilogue"), 0) == "+rows");
}

TEST_CASE("an epilogue that is refused or slow is left out") {
  CHECK(epilogues({}, std::nullopt) == "");
  CHECK(epilogues({}, 1000) == "");
  CHECK_REFUSED(ts::LibraryFusions().remove("relu epilogue"), "no library fusion 'relu epilogue'", "gelu epilogue");
}

TEST_CASE("a bias or a residual moves only if a library reads the sum, and nothing else reads the product") {
  const auto fused = [](const std::function<Value(Value, Value, Value)>& after) {
    const auto run = [&](std::set<std::string>* seen) {
      ts::Graph g;
      const Value x = parameter(g, "x", {8, 8}, ts::nn::uniform(-1, 1), DType::bf16);
      const std::string name =
          output(after(matmul(x, x), parameter(g, "bias", {8}, ts::nn::uniform(-1, 1), DType::bf16), x));
      ts::Program program = compile_on(Rehearsal({}, seen->empty() ? 0 : 1000, seen), g);
      program();
      return read(program, name);
    };
    std::set<std::string> seen;
    std::set<std::string> declined{"all"};
    CHECK(run(&seen) == run(&declined));
    return ts::detail::join(seen, " ");
  };
  CHECK(fused([](Value y, Value bias, Value x) { return matmul(y + bias, x); }) == "+bias");
  CHECK(fused([](Value y, Value bias, Value x) { return matmul(x + (y + bias), x); }) == "+bias+add");
  CHECK(fused([](Value y, Value, Value) { return gelu_tanh(y); }) == "+gelu");
  CHECK(fused([](Value y, Value bias, Value) { return sin(y + bias); }) == "");
  CHECK(fused([](Value y, Value bias, Value) { return matmul(y + bias, y); }) == "");
  CHECK(fused([](Value y, Value, Value x) { return matmul(y + y, x); }) == "");
  CHECK(fused([](Value y, Value bias, Value x) { return matmul(y + reshape(bias, {8, 1}), x); }) == "");
  CHECK(fused([](Value y, Value, Value x) { return matmul(y + transpose(x, {1, 0}), x); }) == "");
}

struct RowProducts : ts::detail::host::HostBackend {
  [[nodiscard]] ts::Graph specialize(ts::Graph graph) override { return ts::detail::expand_row_products(graph); }
};

TEST_CASE("a gated layer on one row is two kernels, with the plain graph's result") {
  const auto project = [](const std::string& name, Value x, int outputs) {
    return ts::nn::linear(name, x, outputs, {.bias = false});
  };
  ts::Graph g;
  const Value x = parameter(g, "x", {1, 1, 24}, ts::nn::uniform(-1, 1));
  const std::string y = output(x + project("down", silu(project("gate", x, 40)) * project("up", x, 40), 24));
  ts::Program fused = compile_on(RowProducts(), g);
  ts::Program plain = ts::compile(g, {.device = Device::host});
  fused();
  plain();
  CHECK(fused.report().steps.size() == 2);
  CHECK(largest_error({read(fused, y)}, {read(plain, y)}) < 1e-5);
}

}  // namespace epilogue_tests
