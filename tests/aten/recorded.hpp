#pragma once

// Calls of ATen ops with PyTorch's answers, as make_cases.py writes them.

#include <cmath>
#include <fstream>

#include "support/testing.hpp"
#include "tsched/aten/table.hpp"
#include "tsched/io/json.hpp"

#ifndef TSCHED_PRECOMPILED
#include "tsched/aten/definitions.ipp"
#endif

namespace aten_tests {

using namespace testing;
using ts::detail::Json;

inline const Json* member(const Json& object, std::string_view key) {
  const auto found = std::ranges::find(object.children, key, &Json::key);
  return found == object.children.end() ? nullptr : &*found;
}

inline std::vector<double> numbers_in(const Json& list) {
  std::vector<double> numbers;
  for (const Json& each : list.children) numbers.push_back(each.text.empty() ? each.real : std::stod(each.text));
  return numbers;
}

inline ts::TensorType type_of(const Json& tensor) {
  ts::TensorType type{DType::f32};
  while (to_string(type.dtype) != member(tensor, "type")->text) type.dtype = DType(static_cast<int>(type.dtype) + 1);
  for (const Json& extent : member(tensor, "shape")->children) type.shape.emplace_back(extent.count);
  return type;
}

inline std::vector<Json> read_cases(const std::string& path) {
  std::ifstream file(path);
  std::vector<Json> cases;
  for (std::string line; std::getline(file, line);)
    cases.push_back(ts::detail::parse_json(line, {.depth = 8, .values = line.size()}));
  return cases;
}

/// A graph of some recorded calls.
class Replay {
 public:
  /// With `names_sizes`, every extent above 1 has a name until the graph is compiled.
  explicit Replay(bool names_sizes = false) : names_sizes_(names_sizes) {}

  void add(const Json& recorded, const std::string& label) {
    differentiated_.clear();
    ts::aten::Arguments arguments;
    for (const Json& each : member(recorded, "arguments")->children) arguments[each.key] = argument(each);
    const std::vector<Json>& wanted = member(recorded, "results")->children;
    std::vector<ts::TensorType> types;
    for (const Json& each : wanted) types.push_back(declared(type_of(each)));

    ts::aten::Call call(graph_, arguments, types);
    const ts::Values results = ts::aten::standard_table().apply(member(recorded, "op")->text, call);
    Value loss = full(graph_, {DType::f32}, 0);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (types[i].count() == 0 || member(wanted[i], "values") == nullptr) continue;
      expect(results[i], *member(wanted[i], "values"), label + ", result " + std::to_string(i));
      const Value flat = reshape(cast(results[i], DType::f32), {types[i].count()});
      loss = loss + sum(flat * cos(iota(graph_, flat.type(), 0) + (1 + i)), {});
    }
    for (const Json& each : member(recorded, "written")->children)
      expect(call.updates().at(each.key), *member(each, "values"), label + ", new " + each.key);
    for (const auto& [x, tensor] : differentiated_)
      expect(gradient(loss, x), *member(*tensor, "gradient"), label + ", gradient of " + tensor->key);
  }

  void check(Device device) const {
    if (expected_.empty()) return;
    ts::Program program = ts::compile(graph_, {.sizes = sizes_, .device = device});
    program(bindings_);
    for (const Expected& each : expected_) {
      const std::vector<double> got = program.read_output(each.output).values<double>();
      const auto is_close = [&](double a, double b) {
        return a == b || (std::isnan(a) && std::isnan(b)) ||
               (std::isfinite(b) && std::abs(a - b) <= each.tolerance * (1 + std::abs(b)));
      };
      const auto [mine, theirs] = std::ranges::mismatch(got, each.values, is_close);
      if (mine != got.end()) FAIL_CHECK(each.label, ": element ", mine - got.begin(), " is ", *mine, ", not ", *theirs);
      CHECK(got.size() == each.values.size());
    }
  }

 private:
  struct Expected {
    std::string output;
    std::vector<double> values;
    double tolerance;
    std::string label;
  };

  ts::TensorType declared(ts::TensorType type) {
    for (ts::Extent& extent : type.shape) {
      if (!names_sizes_ || extent.value() < 2) continue;
      const ts::Size size{"n" + std::to_string(extent.value()), extent.value()};
      if (std::ranges::count(sizes_, size.name, &ts::Size::name) == 0) sizes_.push_back(size);
      extent = ts::Extent::named(size.name);
    }
    return type;
  }

  void expect(Value x, const Json& values, const std::string& label) {
    // A GPU's products may round their operands to TF32.
    expected_.push_back({output(x), numbers_in(values), ts::detail::is_real(x.dtype()) ? 2e-3 : 0, label});
  }

  Value tensor(const Json& recorded) {
    if (recorded.kind == Json::Kind::null) return {};
    const ts::TensorType type = type_of(recorded);
    if (type.count() == 0) {
      ts::aten::Call empty(graph_, {}, {type});
      return ts::aten::standard_table().apply("aten.empty.memory_format", empty)[0];
    }
    auto x = graph_.input("x" + std::to_string(bindings_.size()), declared(type));
    bindings_.push_back(x = ts::Array(numbers_in(*member(recorded, "values")), type.sizes()).cast(type.dtype));
    if (member(recorded, "gradient") != nullptr) differentiated_.emplace_back(x, &recorded);
    return x;
  }

  static ts::Extent integer(const Json& number) {
    return number.kind == Json::Kind::count ? number.count : static_cast<std::int64_t>(number.real);
  }

  ts::aten::Argument argument(const Json& recorded) {
    const auto is_tensor = [](const Json& each) { return member(each, "shape") != nullptr; };
    const auto real = [](const Json& each) { return std::stod(member(each, "real")->text); };
    const auto each_as = [&]<class List>(List list, const auto& convert) {
      for (const Json& each : recorded.children) list.push_back(convert(each));
      return ts::aten::Argument(list);
    };
    switch (recorded.kind) {
      case Json::Kind::null: return {};
      case Json::Kind::string: return recorded.text;
      case Json::Kind::object: return is_tensor(recorded) ? ts::aten::Argument(tensor(recorded)) : real(recorded);
      case Json::Kind::array: break;
      default: return integer(recorded);
    }
    if (std::ranges::any_of(recorded.children, is_tensor))
      return each_as(ts::Values{}, [&](const Json& each) { return tensor(each); });
    if (!recorded.children.empty() && recorded.children[0].kind == Json::Kind::object)
      return each_as(std::vector<double>{}, real);
    return each_as(ts::Dims{}, integer);
  }

  bool names_sizes_;
  std::vector<ts::Size> sizes_;
  ts::Graph graph_;
  std::vector<ts::Binding> bindings_;
  std::vector<std::pair<Value, const Json*>> differentiated_;
  std::vector<Expected> expected_;
};

}  // namespace aten_tests
