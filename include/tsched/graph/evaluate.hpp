#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tsched/graph/graph.hpp"
#include "tsched/graph/rebuild.hpp"

namespace tsched::detail {

/// Turns "this value at these coordinates" into scalar code, by substituting each op's formula into its readers'.
/// That substitution is all that fusion is. A subclass says at which values it stops.
class Evaluator {
 public:
  Evaluator(const GraphData& data, DType index_type) : data_(&data), algebra_(code_, index_type) {}
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  virtual ~Evaluator() = default;

 protected:
  /// The value, if it is not to be computed from its formula.
  virtual std::optional<Scalar> fetch(ValueId id, const Coordinates& at) = 0;

  /// A stencil's source, or 0 outside it, if the kernel has that at hand.
  virtual std::optional<Scalar> fetch_tap(ValueId /*source*/, const Coordinates& /*at*/) { return std::nullopt; }

  Scalar value_at(ValueId id, const Coordinates& at) {
    for (const auto& [place, known] : known_[id]) {
      if (place == at) return known;
    }
    const std::optional<Scalar> fetched = fetch(id, at);
    const Scalar value = fetched ? *fetched : formula(id, at);
    known_[id].emplace_back(at, value);
    return value;
  }

  /// Every node's result is rounded to its type, so what is fused never changes what is computed.
  Scalar formula(ValueId id, const Coordinates& at) {
    const Node& node = data_->producer(id);
    const Origin* outer = std::exchange(current_, &node.origin);
    const Scalar value = node.op.element(NodeCursor(*this, node, at));
    current_ = outer;
    const bool is_literal =
        instruction_of(value).opcode == Opcode::constant && (node.inputs.empty() || node.op.is_view());
    return is_literal ? value : value.to(data_->type(id).dtype);
  }

  /// Runs an evaluation, and blames an error on the node whose formula threw it.
  template <std::invocable Action>
  void blaming(Action&& action) {
    try {
      action();
    } catch (const std::exception&) {
      if (current_ == nullptr) throw;
      on_behalf_of(*current_, [] { throw; });
    }
  }

  /// A load that cannot leave its tensor, wherever the coordinates are.
  Scalar load(int slot, DType type, const Layout& layout, const Coordinates& at) {
    const std::optional<Scalar> guard = inside(at, layout.sizes);
    const int offset = id_of(offset_in(layout, at).scalar());
    return record(
        code_,
        {Opcode::load, type == DType::bit ? DType::boolean : type, {offset, guard ? id_of(*guard) : -1, -1}, slot});
  }

  Index offset_in(const Layout& layout, const Coordinates& at) {
    return offset_of(algebra_, at, layout.strides) + layout.offset;
  }
  Index variable(int number, std::int64_t extent) { return {algebra_, algebra_.variable(number, extent)}; }
  void forget_values() { known_.clear(); }

  [[nodiscard]] const GraphData& data() const { return *data_; }
  [[nodiscard]] ScalarCode& code() { return code_; }
  [[nodiscard]] IndexAlgebra& algebra() { return algebra_; }

 private:
  class NodeCursor final : public Cursor {
   public:
    NodeCursor(Evaluator& evaluator, const Node& node, const Coordinates& at)
        : Cursor(evaluator.algebra_, evaluator.data_->type(node.results[0]), at),
          evaluator_(&evaluator),
          node_(&node) {}

    [[nodiscard]] std::size_t input_count() const override { return node_->inputs.size(); }
    [[nodiscard]] const TensorType& input(std::size_t which) const override {
      return evaluator_->data_->type(node_->inputs.at(which));
    }
    [[nodiscard]] Scalar load(std::size_t which, const Coordinates& at) const override {
      return evaluator_->value_at(node_->inputs.at(which), at);
    }
    [[nodiscard]] Scalar load_or(std::size_t which, const Coordinates& at, double outside,
                                 std::optional<Scalar> only_if) const override {
      if (node_->op.is_stencil() && which == 0 && outside == 0 && !only_if) {
        if (const std::optional<Scalar> tap = evaluator_->fetch_tap(node_->inputs[0], at)) return *tap;
      }
      const Scalar value = load(which, at);
      const std::optional<Scalar> test = both(inside(at, input(which).sizes()), only_if);
      if (!test) return value;
      Instruction guarded = instruction_of(value);
      if (guarded.opcode != Opcode::load || outside != 0) return where(*test, value, constant(outside, value.dtype()));
      const int own = guarded.args[1];
      const bool implied = own < 0 || own == id_of(*test) || own == instruction_of(*test).args[0];
      guarded.args[1] = implied ? id_of(*test) : id_of(compute(Opcode::logical_and, DType::boolean, *test, own));
      return record(code_of(value), guarded);
    }

   private:
    Evaluator* evaluator_;
    const Node* node_;
  };

  const GraphData* data_;
  ScalarCode code_;
  IndexAlgebra algebra_;
  std::map<ValueId, std::vector<std::pair<Coordinates, Scalar>>> known_;
  const Origin* current_ = nullptr;
};

/// One way in which a formula reads a tensor in memory.
struct Access {
  ValueId value = 0;
  /// The offset read for each point of the reader's domain, if that is affine. Axes of extent 1 have stride 0.
  std::optional<Layout> layout{};

  [[nodiscard]] bool same_as(const Access& other) const {
    return value == other.value && layout.has_value() == other.layout.has_value() &&
           (!layout || (layout->strides == other.layout->strides && layout->offset == other.layout->offset));
  }
};

/// Finds what the formula of one value reads, down to the values that `stops` holds.
template <std::predicate<ValueId> Stops>
class AccessFinder final : public Evaluator {
 public:
  AccessFinder(const GraphData& graph, Stops stops) : Evaluator(graph, DType::i64), stops_(stops) {}

  /// For a reduction, the domain is its input's.
  [[nodiscard]] std::vector<Access> find(ValueId root) && {
    const Node& node = data().producer(root);
    const ValueId first = node.op.is_reduction() ? node.inputs[0] : root;
    span(data().type(first).sizes());
    blaming([&] { first == root ? formula(root, point_) : value_at(first, point_); });
    return std::move(accesses_);
  }

  /// The domain is that of `places`, which picks elements of the root as if it were packed.
  [[nodiscard]] std::vector<Access> find(ValueId root, const Layout& places) && {
    span(places.sizes);
    blaming([&] { value_at(root, coordinates_of(offset_in(places, point_), data().type(root).sizes())); });
    return std::move(accesses_);
  }

 private:
  void span(const Sizes& domain) {
    domain_ = domain;
    for (std::size_t axis = 0; axis < domain_.size(); ++axis)
      point_.push_back(variable(static_cast<int>(axis), domain_[axis]));
  }

  std::optional<Scalar> fetch(ValueId id, const Coordinates& at) override {
    if (!stops_(id)) return std::nullopt;
    const LinearForm offset = offset_in(Layout::packed(data().type(id).sizes()), at).form();
    Layout layout{domain_, Sizes(domain_.size()), offset.constant};
    std::size_t explained = 0;
    for (const LinearForm::Term term : offset.terms) {
      for (std::size_t axis = 0; axis < point_.size(); ++axis) {
        if (domain_[axis] == 1 || point_[axis].form().terms[0].atom != term.atom) continue;
        layout.strides[axis] = term.factor;
        ++explained;
      }
    }
    accesses_.push_back({id, explained == offset.terms.size() ? std::optional(layout) : std::nullopt});
    const DType type = data().type(id).dtype;
    return record(code(),
                  {.opcode = Opcode::variable, .type = type == DType::bit ? DType::boolean : type, .immediate = -1});
  }

  Stops stops_;
  Sizes domain_;
  Coordinates point_;
  std::vector<Access> accesses_;
};

/// Substitution recurses through views, so `place_operands` breaks longer chains of them.
inline constexpr int most_views = 32;

/// The value under a chain of views, and where the view's elements lie in it. A chain far beyond `most_views` is given
/// no layout.
[[nodiscard]] inline Access viewed(const GraphData& data, ValueId id) {
  ValueId base = id;
  for (int views = 0; data.producer(base).op.is_view(); ++views) {
    if (views == 4 * most_views) return {data.base_of(base)};
    base = data.producer(base).inputs[0];
  }
  if (base == id) return {id, Layout::packed(data.type(id).sizes())};
  return AccessFinder(data, [base](ValueId value) { return value == base; }).find(id).at(0);
}

}  // namespace tsched::detail
