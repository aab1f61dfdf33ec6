#include "signature.hpp"

#include <string>
#include <utility>

#include "tsched/compile/compile.hpp"
#include "tsched/graph/graph.hpp"
#include "tsched/ops/api/arithmetic.hpp"
#include "tsched/ops/api/gradient.hpp"
#include "tsched/ops/api/overwrite.hpp"
#include "tsched/ops/api/random.hpp"

namespace tsched::python {
namespace {

/// A function's ports are in the order of their declaration, which this counts.
class GraphBuilder {
 public:
  explicit GraphBuilder(const Model& model) {
    Values logical;
    for (std::size_t i = 0; i < model.inputs.size(); ++i) {
      inputs_.push_back(graph_.input(model.names[i], model.inputs[i].stored_type(), {}));
      logical.push_back(model.inputs[i].logical(inputs_[i]));
      signature_.inputs.push_back({model.inputs[i], ports_++});
    }
    seed_input(graph_, {});
    const Port seed{Layout(DType::i64, {}, {}), ports_++};

    const ModelRun run = run_model(model, graph_, logical);
    signature_.is_random = detail::data_of(graph_).random_ops > 0;
    if (signature_.is_random) signature_.inputs.push_back(seed);
    for (std::size_t i = 0; i < run.results.size(); ++i) {
      results_.push_back(model.results[i].stored(run.results[i]));
      signature_.results.push_back({model.results[i], output(results_[i])});
    }
    for (std::size_t i = 0; i < run.written.size(); ++i)
      written_.push_back(run.written[i] ? model.inputs[i].stored(run.written[i]) : Value{});
  }

  void differentiate(const std::vector<std::size_t>& wanted, const std::vector<std::size_t>& differentiable) {
    const std::vector<bool> on_path = gradient_paths(graph_, pick(inputs_, wanted), pick(results_, differentiable));
    Value loss;
    for (const std::size_t i : differentiable) {
      if (!on_path[results_[i].id()]) continue;
      const Site site = detail::line_of(results_[i]);
      const Value given = graph_.input(detail::cat("gradient of result ", i), results_[i].type(), site);
      signature_.results[i].gradient = ports_++;
      const Value term = outside_loss(results_[i], given, site);
      loss = loss ? add(loss, term, site) : term;
    }
    for (const std::size_t i : wanted) {
      if (on_path[inputs_[i].id()])
        signature_.inputs[i].gradient = output(gradient(loss, inputs_[i], detail::line_of(loss)));
    }
  }

  [[nodiscard]] CompiledModel compile(const Options& options) && {
    for (std::size_t i = 0; i < written_.size(); ++i) {
      if (written_[i]) overwrite(inputs_[i], written_[i], detail::line_of(written_[i]));
    }
    Function function = compile_function(graph_, options);
    for (std::vector<Port>* ports : {&signature_.inputs, &signature_.results}) {
      for (Port& port : *ports) {
        port.is_written = function.ports()[port.value].is_written;
        port.is_saved = function.ports()[port.value].in_backward;
      }
    }
    return {std::move(signature_), std::move(function)};
  }

 private:
  [[nodiscard]] static Values pick(const Values& all, const std::vector<std::size_t>& places) {
    Values picked;
    for (const std::size_t i : places) picked.push_back(all.at(i));
    return picked;
  }

  std::size_t output(Value x) {
    graph_.output(x, detail::line_of(x));
    return ports_++;
  }

  Graph graph_;
  Signature signature_;
  std::size_t ports_ = 0;
  // In their memory's order of axes.
  Values inputs_;
  Values results_;
  Values written_;
};

}  // namespace

CompiledModel compile_model(const Model& model, const std::vector<std::size_t>& wanted,
                            const std::vector<std::size_t>& differentiable, const Options& options) {
  GraphBuilder builder(model);
  builder.differentiate(wanted, differentiable);
  CompiledModel compiled = std::move(builder).compile(options);

  // A gradient such as floor's is zero whatever comes in, so forward would write it. Those are left out.
  std::vector<std::size_t> varying = wanted;
  std::erase_if(varying, [&](std::size_t i) {
    const std::optional<std::size_t> port = compiled.signature.inputs[i].gradient;
    return port && compiled.function.ports()[*port].in_forward;
  });
  return varying == wanted ? std::move(compiled) : compile_model(model, varying, differentiable, options);
}

}  // namespace tsched::python
