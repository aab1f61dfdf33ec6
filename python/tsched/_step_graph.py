"""A graph of Dynamo's that ends in a loss, and which of its calls have a plan."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from ._capture import is_capturing
from ._dynamo import runnable
from ._ledger import Reason
from ._sizes import Plans
from ._split import whole
from ._step_plan import Shared, StepPlan
from ._step_program import NotWhole

_MOST_VARIANTS = 8
_VARIES = Reason(
    "the update",
    "too many calls differ in which inputs overlap, or in a float that an op needs",
)
_CAPTURED = Reason("a captured call", "its sizes have no plan yet")


@torch.compiler.allow_in_graph
def marked(loss: torch.Tensor) -> torch.Tensor:
    """Its node shows which of a graph's outputs is the loss."""
    return loss.reshape(()).clone()


class StepGraph:
    def __init__(self, graph: fx.GraphModule, shared: Shared) -> None:
        self.graph, self._shared = runnable(graph), shared
        self._loss = _unmark(graph)
        self._placeholders = list(graph.graph.find_nodes(op="placeholder"))
        counters = _counters(graph.graph)
        self._recount = _recounting(graph.graph, counters)
        self._varying = [
            i
            for i, node in enumerate(self._placeholders)
            if node not in counters and _varies(node)
        ]
        options = shared.options
        if shared.stage is not None:  # PyTorch cannot stand in while sizes wait.
            options = replace(options, plan_after=0)
        self._plans: Plans[StepPlan] = Plans(options)
        self._inherited: set[Hashable] = set()
        self._waiting = Reason(
            "calls at new sizes",
            f"a size gets a plan after {options.plan_after} calls (plan_after)",
        )

    def train(self, inputs: Sequence[Any]) -> Sequence[Any] | None:
        """The outputs, after a whole step. Or None, if these sizes have no plan yet."""
        plan = self._plan_for(inputs)
        if plan is None:
            return None
        tensors = plan.whole.arguments(*inputs)
        results = plan.program(tensors).run(tensors, self._shared.profiles)
        outputs = list(plan.whole.results(inputs, results))
        for place, number in self._recount(*inputs).items():
            outputs[place] = number
        return tuple(outputs)

    def _plan_for(self, inputs: Sequence[Any]) -> StepPlan | None:
        sizes = tuple(
            (x.shape, x.stride()) if isinstance(x := inputs[i], torch.Tensor) else x
            for i in self._varying
        )
        for variant in range(_MOST_VARIANTS):
            plan = self._plans.find((sizes, variant))
            if plan is None:
                return self._add_if_due((sizes, variant), inputs)
            if plan.whole.holds(inputs):
                return plan
        raise NotWhole(_VARIES)

    def _add_if_due(self, key: Hashable, inputs: Sequence[Any]) -> StepPlan | None:
        shared = self._shared
        if is_capturing():
            shared.ledger.leave(_CAPTURED)
            return None
        shapes = tuple(
            x.shape for x in inputs if isinstance(x, torch.Tensor) and x.dim()
        )
        inherits = shapes in shared.planned_shapes and shapes not in self._inherited
        if not inherits and not self._plans.is_due(key):
            shared.ledger.reasons[self._waiting] += 1
            return None
        plan = self._plans.add(key, lambda: self._trace(inputs))
        shared.planned_shapes.add(shapes)
        self._inherited.add(shapes)
        return plan

    def _trace(self, inputs: Sequence[Any]) -> StepPlan:
        traced = whole(self.graph, inputs, self._shared.ledger)
        if traced is None:
            raise NotWhole
        loss = traced.outputs[self._loss]
        if loss is None:
            raise NotWhole(Reason("the loss", "it is not on the model's device"))
        return StepPlan(traced, loss, self._placeholders, self._shared)


def _unmark(module: fx.GraphModule) -> int:
    """Replaces the mark by what it computes, and gives its place among the outputs."""
    graph = module.graph
    (mark,) = graph.find_nodes(op="call_function", target=marked)
    (source,) = mark.all_input_nodes
    with graph.inserting_before(mark):
        scalar = graph.call_method("reshape", (source, ()))
        loss = graph.call_method("clone", (scalar,))
    scalar.meta, loss.meta = dict(mark.meta), dict(mark.meta)
    mark.replace_all_uses_with(loss)
    graph.erase_node(mark)
    place = _outputs_of(graph).index(loss)
    # With several ranks, the user then gets the loss of the whole batch.
    if source.meta["example_value"].dim() == 0:
        graph.output_node().replace_input_with(source, loss)
    module.recompile()
    return place


def _outputs_of(graph: fx.Graph) -> list[Any]:
    outputs: Any = graph.output_node().args[0]
    return list(outputs)


def _is_number(node: fx.Node) -> bool:
    example = node.meta.get("example_value")
    return isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool)


def _varies(node: fx.Node) -> bool:
    example = node.meta.get("example_value")
    return _is_number(node) or (
        isinstance(example, torch.Tensor) and has_free_symbols(example)
    )


def _counters(graph: fx.Graph) -> set[fx.Node]:
    """The numbers that no tensor depends on, such as a count of calls.

    They change at every call, and would keep it from ever having a plan.
    """
    cheap: set[fx.Node] = set()  # what follows from the inputs with no kernel
    for node in graph.nodes:
        is_tensor = isinstance(node.meta.get("example_value"), torch.Tensor)
        if node.op == "placeholder" or (
            not is_tensor and cheap.issuperset(node.all_input_nodes)
        ):
            cheap.add(node)
    found: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        readers = [user for user in node.users if user.op != "output"]
        if node in cheap and _is_number(node) and found.issuperset(readers):
            found.add(node)
    return found


def _recounting(
    graph: fx.Graph, counters: set[fx.Node]
) -> Callable[..., dict[int, Any]]:
    """From the graph's inputs to those of its outputs that are counters, by place."""
    wanted = {i: x for i, x in enumerate(_outputs_of(graph)) if x in counters}
    if not wanted:
        return lambda *_: {}
    part = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    needed = set(wanted.values())
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    for node in graph.nodes:
        if node in needed or node.op == "placeholder":
            copies[node] = part.node_copy(node, copies.__getitem__)
    part.output({i: copies[node] for i, node in wanted.items()})
    return fx.GraphModule({}, part).forward
