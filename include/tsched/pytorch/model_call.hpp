#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tsched/graph/no_elements.hpp"
#include "tsched/graph/size_check.hpp"
#include "tsched/ops/api/layout.hpp"
#include "tsched/ops/api/overwrite.hpp"
#include "tsched/ops/control/reassign.hpp"
#include "tsched/ops/gradient.hpp"
#include "tsched/pytorch/interpreter.hpp"
#include "tsched/pytorch/loaded_model.hpp"

namespace tsched::detail::pt2 {

/// One value for each of the model's inputs, in their order.
[[nodiscard]] inline Values match_arguments(const LoadedModel& model, const std::vector<pytorch::Argument>& arguments) {
  const std::vector<pytorch::Input>& inputs = model.inputs;
  const auto refuse = [&](const std::string& cause) {
    std::vector<std::string> all;
    for (const pytorch::Input& each : inputs) all.push_back(cat(legible(each.name), ": ", each.type));
    fail(cause, ". The model takes (", join(all), ")");
  };
  Values values(inputs.size());
  std::size_t next = 0;
  for (const auto& argument : arguments) {
    const std::size_t i = argument.keyword.empty()
                              ? next++
                              : std::ranges::find(inputs, argument.keyword, &pytorch::Input::name) - inputs.begin();
    if (i >= inputs.size())
      refuse(argument.keyword.empty() ? "there are too many inputs"
                                      : cat("there is no input '", argument.keyword, "'"));
    if (values[i]) refuse(cat("the input '", legible(inputs[i].name), "' is given twice"));
    values[i] = argument.value;
  }
  if (values.empty()) fail("a model without tensor inputs cannot be called");
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string title = cat("the input '", legible(inputs[i].name), "'");
    if (!values[i]) refuse(title + " is missing");
    if (&values[i].graph() != &values[0].graph()) fail("the inputs belong to different graphs");
    const DType given = values[i].dtype();
    const DType wanted = inputs[i].type.dtype;
    const bool is_narrow = wanted == DType::f32 && given == DType::bf16;
    const bool suits =
        given == wanted || (wanted == DType::i64 && is_integer(given)) || (is_narrow && model.options.bf16);
    if (!suits || values[i].rank() != inputs[i].type.rank())
      refuse(cat(title, " is ", values[i].type(), is_narrow && !suits ? ", which needs the option bf16" : ""));
  }
  return values;
}

/// The first values of a model's state. Another model can tell by this type that a name is taken.
struct ExportedValues {
  std::shared_ptr<const StoredTensor> stored;
  Array operator()() const { return stored->read(); }
};

/// One call of a model: it declares the state, runs the program, and passes on what that wrote.
class ModelCall {
 public:
  ModelCall(const LoadedModel& model, Values inputs, Site site)
      : model_(&model),
        program_(model.program.get()),
        inputs_(std::move(inputs)),
        graph_(&inputs_[0].graph()),
        site_(site),
        interpreter_(*program_, model.options.ops, *graph_, bind_symbols(*program_, shapes_of(inputs_)),
                     model.options.bf16) {}

  /// Empty values stand for results that are no tensors.
  Values run() {
    check_sizes();
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Value x =
          is_integer(inputs_[i].dtype()) ? cast(inputs_[i], model_->inputs[i].type.dtype, site_) : inputs_[i];
      interpreter_.give(program_->inputs[i].tensor, x, {.input = true});
    }
    Values state;
    for (const Holding& holding : model_->holdings) state.push_back(declare(holding));
    interpreter_.run(site_);

    Values results;
    for (const Result& result : program_->results) results.push_back(result.tensor ? finish(*result.tensor) : Value{});
    for (std::size_t i = 0; i < state.size(); ++i) update(*model_->holdings[i].members[0], state[i]);
    write_inputs(results);
    return results;
  }

 private:
  void check_sizes() const {
    const auto is_fixed = [](Value x) { return std::ranges::all_of(x.shape(), &Extent::is_constant); };
    const SizeCheck op{
        [program = model_->program](const Values& given) { check_assumptions(*program, shapes_of(given)); }};
    if (std::ranges::all_of(inputs_, is_fixed)) return op.check(inputs_);
    static_cast<void>(emit(op, inputs_, {DType::boolean}, site_));
  }

  Value declare(const Holding& holding) {
    const Member& first = *holding.members[0];
    const bool is_parameter = first.kind == Member::Kind::parameter;
    const bool is_trained = is_parameter && holding.stored->requires_grad;
    const Value value = state_for(holding);
    const Value now = transpose(assigned_so_far(value), order_of(value), site_);
    const bool is_frozen = is_parameter && !is_trained && value.type().count() != 0;
    interpreter_.give(first.tensor, is_frozen ? without_gradient(now) : now,
                      {.parameter = is_parameter, .buffer = !is_parameter && first.kind != Member::Kind::constant});
    for (const Member* member : holding.members) interpreter_.tie(member->tensor, first.tensor);
    if (is_trained || first.kind == Member::Kind::constant) {
      interpreter_.protect(first.tensor, cat("it writes '", legible(first.name), "', which is ",
                                             is_trained ? "trained" : "a plain attribute", ". Make that a buffer"));
    }
    return value;
  }

  [[nodiscard]] Value state_for(const Holding& holding) const {
    const Member& first = *holding.members[0];
    const StoredTensor& stored = *holding.stored;
    const std::string& prefix = model_->options.prefix;
    std::vector<std::string> saved_names;
    for (const Member* member : holding.members) {
      if (member->kind == Member::Kind::parameter || member->kind == Member::Kind::buffer)
        saved_names.push_back(prefix + member->name);
    }
    if (stored.type.count() == 0) return emit(*graph_, NoElements{saved_names}, stored.type);
    if (first.kind == Member::Kind::constant) return constant(*graph_, stored.read(), site_);

    refuse_other_values(prefix + first.name, holding);
    VariableOptions options{Initializer(std::function<Array()>(ExportedValues{holding.stored})), holding.file_axes};
    TensorType type = stored.type;
    for (std::size_t i = 0; i < holding.file_axes.size(); ++i) type.shape[holding.file_axes[i]] = stored.type.shape[i];
    options.persistent = first.kind != Member::Kind::transient_buffer;
    options.aliases = std::move(saved_names);
    std::erase(options.aliases, prefix + first.name);
    const bool is_parameter = first.kind == Member::Kind::parameter && is_real(stored.type.dtype);
    const Role role = is_parameter ? Role::parameter : counts_batches(first) ? Role::counter : Role::buffer;
    return data_of(*graph_).state(prefix + first.name, type, role, std::move(options), site_);
  }

  /// The transpose that gives a tensor PyTorch's order.
  [[nodiscard]] static Axes order_of(Value state) {
    const auto* read = producer_of(state).op.as<ReadState>();
    return read != nullptr && !read->options.file_axes.empty() ? read->options.file_axes : first_axes(state.rank());
  }

  /// Two exports of one model share its state. Two models would, too, and the second would lose its weights.
  void refuse_other_values(const std::string& name, const Holding& holding) const {
    const GraphData& data = data_of(*graph_);
    const auto known = data.named.find(title_of(ReadState{name}));
    if (known == data.named.end()) return;
    const detail::Node& node = data.nodes[known->second];
    const auto* other = first_values_of(node.op.as<ReadState>()->options.initial).make.target<ExportedValues>();
    if (other == nullptr || other->stored == holding.stored || (*other)() == holding.stored->read()) return;
    fail("the model called at ", node.origin.site, " has other values for '", legible(name),
         "'. Give one of the two a pytorch::Options::prefix");
  }

  [[nodiscard]] static bool counts_batches(const Member& member) {
    return member.name.ends_with("num_batches_tracked");
  }

  void update(const Member& member, Value variable) {
    if (!interpreter_.is_written(member.tensor) || variable.type().count() == 0) return;
    if (graph_->mode() == Mode::evaluation && counts_batches(member)) return;
    reassign(variable, transpose(interpreter_.read(member.tensor), inverse(order_of(variable)), site_), site_);
  }

  [[nodiscard]] Value finish(TensorId id) {
    const Value x = interpreter_.read(id);
    if (!model_->options.bf16 || program_->tensors[id].dtype != DType::f32) return x;
    return cast(x, x.rank() == 0 ? DType::f32 : DType::bf16, site_);
  }

  /// As in PyTorch, the caller's tensor changes. What was computed from its old value must not follow it.
  void write_inputs(Values& results) {
    std::vector<std::pair<Value, Value>> writes;
    const auto copy_of = [&](Value x) { return emit(Watched{}, {x}, x.type(), site_); };
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const TensorId id = program_->inputs[i].tensor;
      if (interpreter_.is_written(id))
        writes.emplace_back(inputs_[i], copy_of(cast(interpreter_.read(id), inputs_[i].dtype(), site_)));
    }
    if (writes.empty()) return;
    for (Value& result : results) result = result ? copy_of(result) : result;
    for (const auto& [input, next] : writes) overwrite(input, next, site_);
  }

  const LoadedModel* model_;
  const Program* program_;
  Values inputs_;
  Graph* graph_;
  Site site_;
  Interpreter interpreter_;
};

}  // namespace tsched::detail::pt2
