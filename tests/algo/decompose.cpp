#include "tsched/algo/decompose.hpp"

#include <doctest/doctest.h>

namespace decompose_tests {

/// Gates on two bits, which are gates 0 and 1. The last gate is the answer.
struct Circuit {
  struct Gate {
    std::string kind;
    std::vector<int> wires;
  };

  std::vector<Gate> gates;

  [[nodiscard]] std::size_t size() const { return gates.size(); }
  [[nodiscard]] const std::vector<int>& inputs(std::size_t gate) const { return gates[gate].wires; }
  [[nodiscard]] std::string name(std::size_t gate) const { return gates[gate].kind; }
};

class Wiring {
 public:
  explicit Wiring(const Circuit& old) : old_(&old) {}

  int add(const std::string& kind, const std::vector<int>& wires) {
    new_.gates.push_back({kind, wires});
    return static_cast<int>(new_.size()) - 1;
  }

  [[nodiscard]] std::vector<int> wires(std::size_t gate) const {
    std::vector<int> mapped;
    for (const int wire : old_->inputs(gate)) mapped.push_back(places_[wire]);
    return mapped;
  }

  void replace(int by) { places_.push_back(by); }
  void keep(std::size_t gate) { replace(add(old_->name(gate), wires(gate))); }
  Circuit finish() && { return std::move(new_); }

 private:
  const Circuit* old_;
  Circuit new_;
  std::vector<int> places_;
};

bool towards_nand(const Circuit& circuit, std::size_t gate, Wiring& to) {
  const std::string kind = circuit.name(gate);
  const std::vector<int> in = to.wires(gate);
  if (kind == "xor") to.replace(to.add("and", {to.add("or", in), to.add("nand", in)}));
  if (kind == "or") to.replace(to.add("nand", {to.add("not", {in[0]}), to.add("not", {in[1]})}));
  if (kind == "and") to.replace(to.add("not", {to.add("nand", in)}));
  if (kind == "not") to.replace(to.add("nand", {in[0], in[0]}));
  if (kind == "loop") to.replace(to.add("loop", in));
  if (kind == "fork") to.replace(to.add("fork", {to.add("fork", in)}));
  return kind != "bit" && kind != "nand";
}

Circuit of_one(const std::string& kind) { return {{{"bit", {}}, {"bit", {}}, {kind, {0, 1}}}}; }

TEST_CASE("decompose applies rules to their own results, until none applies") {
  const Circuit circuit = tsched::algo::decompose<Wiring>(of_one("xor"), towards_nand);
  CHECK(circuit.size() == 8);
  // Each bit of a value is one row of the truth table.
  std::vector<unsigned> values{0b1100, 0b1010};
  for (std::size_t gate = 2; gate < circuit.size(); ++gate) {
    REQUIRE(circuit.name(gate) == "nand");
    values.push_back(~(values[circuit.inputs(gate)[0]] & values[circuit.inputs(gate)[1]]) & 0b1111U);
  }
  CHECK(values.back() == 0b0110);
  CHECK(tsched::algo::decompose<Wiring>(Circuit{}, towards_nand).gates.empty());
}

TEST_CASE("decompose stops rules that never end, and names the node") {
  for (const std::string kind : {"loop", "fork"}) {
    const std::string message = "the rules for " + kind + " never end";
    CHECK_THROWS_WITH_AS(static_cast<void>(tsched::algo::decompose<Wiring>(of_one(kind), towards_nand)),
                         message.c_str(), tsched::Error);
  }
}

}  // namespace decompose_tests
