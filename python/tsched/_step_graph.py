"""A graph of Dynamo's that ends in a loss, and the programs that train by it."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx

from . import _core
from ._dynamo import runnable
from ._ledger import Ledger, Reason
from ._options import Options
from ._shards import take_from_first_rank
from ._sizes import Plans
from ._split import Whole, whole
from ._step_program import NotWhole, Roles, StepProgram
from ._store import Store, is_adoptable, is_capturing
from ._update import Update, form_of

_MOST_VARIANTS = 8
_MOST_PROGRAMS = 4


@torch.compiler.allow_in_graph
def marked(loss: torch.Tensor) -> torch.Tensor:
    """Its node shows which of a graph's outputs is the loss."""
    return loss.reshape(()).clone()


@dataclass
class Shared:
    """What all graphs of a step have in common."""

    update: Update
    options: Options
    ledger: Ledger
    stage: int | None
    stores: dict[torch.device, Store] = field(default_factory=dict)

    def store(self, device: torch.device) -> Store:
        if device not in self.stores:
            self.stores[device] = Store(device, self.stage)
        return self.stores[device]


class _Plan:
    """The graph at one set of sizes. It is compiled again if the optimizer's groups or their options change."""

    def __init__(
        self, traced: Whole, loss: int, placeholders: list[fx.Node], shared: Shared
    ) -> None:
        self.whole, self._loss, self._shared = traced, loss, shared
        self._nodes = [None if i is None else placeholders[i] for i in traced.sources]
        self._model = _core.Model(traced.piece.program)
        self._programs: dict[Roles, StepProgram] = {}
        self._program: StepProgram | None = None
        self._kept: dict[int, torch.Tensor] = {}
        self._groups: object = None
        self._replacements: Counter[int] = Counter()

    def program(self, tensors: Sequence[torch.Tensor]) -> StepProgram:
        optimizer = self._shared.update.optimizer
        groups = [
            (form_of(group), *map(id, group["params"]))
            for group in optimizer.param_groups
        ]
        is_same = all(
            map(operator.is_, map(tensors.__getitem__, self._kept), self._kept.values())
        )
        if self._program is None or not is_same or groups != self._groups:
            self._replacements.update(
                i for i, tensor in self._kept.items() if tensors[i] is not tensor
            )
            roles = self._roles(tensors)
            self._program = self._programs.pop(roles, None) or self._compile(
                roles, tensors
            )
            self._programs[roles] = self._program
            if len(self._programs) > _MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._kept = {
                i: tensors[i] for i, name in enumerate(roles.names) if name is not None
            }
            self._groups = groups
        return self._program

    def _roles(self, tensors: Sequence[torch.Tensor]) -> Roles:
        piece, groups = self.whole.piece, self._shared.update.optimizer.param_groups
        store = self._shared.store(piece.device)
        group_of = {
            p: number for number, group in enumerate(groups) for p in group["params"]
        }
        if len(group_of) < sum(len(group["params"]) for group in groups):
            raise NotWhole(Reason("the update", "the optimizer has a parameter twice"))
        names: list[str | None] = []
        parameters, trained = set(), []
        for i, (slot, node, tensor) in enumerate(
            zip(piece.inputs, self._nodes, tensors, strict=True)
        ):
            is_parameter = node is not None and (
                isinstance(tensor, torch.nn.Parameter) or tensor in group_of
            )
            if i in piece.depends[self._loss] and not is_parameter:
                raise NotWhole(
                    Reason(
                        "backward",
                        f"{slot.name} requires a gradient, and is no parameter",
                    )
                )
            is_trained = i in piece.depends[self._loss] and tensor in group_of
            if is_trained and not is_adoptable(tensor):
                raise NotWhole(
                    Reason(
                        "the update", f"{slot.name} is not dense and aligned in memory"
                    )
                )
            if is_trained:
                trained.append((i, group_of[tensor]))
            # Each new address of state costs a capture, so a buffer that keeps being replaced is better copied.
            is_buffer = (
                node is not None and _is_static(node) and self._replacements[i] < 2
            )
            if (
                node is None
                or not (is_parameter or is_buffer)
                or not is_adoptable(tensor)
            ):
                names.append(None)
                continue
            if is_parameter and tensor.is_floating_point():
                parameters.add(i)
            names.append(
                store.name(tensor if is_parameter else node.name, slot.name, tensor)
            )
            if store.stage is not None and (is_parameter or "_buffers_" in node.name):
                self._synchronize(tensor, store)
        if not trained:
            raise NotWhole(
                Reason(
                    "the update",
                    "the loss depends on none of the optimizer's parameters",
                )
            )
        forms = tuple(map(form_of, groups))
        return Roles(
            tuple(names),
            frozenset(parameters),
            frozenset(piece.written),
            tuple(trained),
            forms,
        )

    def _synchronize(self, tensor: torch.Tensor, store: Store) -> None:
        if tensor not in store.synchronized:
            take_from_first_rank(tensor)
            store.synchronized.add(tensor)

    def _compile(self, roles: Roles, tensors: Sequence[torch.Tensor]) -> StepProgram:
        shared, device = self._shared, self.whole.piece.device
        if is_capturing(device):
            raise RuntimeError(
                "tsched cannot compile during a CUDA graph's capture: call the step once before it"
            )
        options = shared.options
        program = StepProgram(roles, tensors, shared.update, shared.store(device))
        native = _core.Options(
            memory_budget=options.memory_budget,
            streams=options.streams,
            scheme=options.scheme,
            deterministic=options.deterministic
            or torch.are_deterministic_algorithms_enabled(),
        )
        try:
            program.compile(self._model, self._loss, tensors, native)
        except _core.Error as error:
            if "budget" in str(error) or shared.stage is not None:
                raise
            raise NotWhole(Reason("the update", str(error))) from None
        shared.ledger.add_plan(program)
        return program


def _is_static(node: fx.Node) -> bool:
    """Whether it is a module's buffer or attribute."""
    return bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def _varies(node: fx.Node) -> bool:
    example = node.meta.get("example_value")
    if isinstance(example, torch.Tensor):
        return any(
            isinstance(size, torch.SymInt)
            for size in (*example.shape, *example.stride())
        )
    return isinstance(example, torch.SymInt)


class StepGraph:
    def __init__(self, graph: fx.GraphModule, shared: Shared) -> None:
        self.graph, self._shared = runnable(graph), shared
        self._placeholders = list(graph.graph.find_nodes(op="placeholder"))
        self._varying = [
            i for i, node in enumerate(self._placeholders) if _varies(node)
        ]
        self._loss = _unmark(graph)
        # PyTorch cannot stand in for a sharded step while its sizes wait for a plan.
        options = (
            shared.options
            if shared.stage is None
            else replace(shared.options, plan_after=0)
        )
        self._plans: Plans[_Plan] = Plans(options)
        self._waiting = Reason(
            "calls at new sizes",
            f"a size gets a plan after {options.plan_after} calls (plan_after)",
        )

    def train(self, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
        """The graph's outputs, after a whole step. Or None, if these sizes do not deserve a plan yet."""
        sizes = tuple(
            (x.shape, x.stride()) if isinstance(x := inputs[i], torch.Tensor) else x
            for i in self._varying
        )
        for variant in range(_MOST_VARIANTS):
            key = (sizes, variant)
            plan = self._plans.find(key)
            if plan is None or plan.whole.holds(inputs):
                break
        else:
            cause = "too many calls differ in which inputs overlap, or in a float that an op needs to know"
            raise NotWhole(Reason("the update", cause))
        if plan is None:
            captures = (
                torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
            )
            if captures and self._shared.stage is None:
                self._shared.ledger.leave(
                    Reason("a captured call", "its sizes have no plan yet")
                )
                return None
            if not self._plans.is_due(key):
                self._shared.ledger.reasons[self._waiting] += 1
                return None
            plan = self._plans.add(key, lambda: self._plan(inputs))
        tensors = plan.whole.arguments(*inputs)
        return plan.whole.results(inputs, plan.program(tensors).run(tensors))

    def _plan(self, inputs: Sequence[Any]) -> _Plan:
        traced = whole(self.graph, inputs, self._shared.ledger)
        if traced is None:
            raise NotWhole
        loss = traced.outputs[self._loss]
        if loss is None:
            raise NotWhole(
                Reason("the loss", "it is not computed on the model's device")
            )
        plan = _Plan(traced, loss, self._placeholders, self._shared)
        plan.program(traced.arguments(*inputs))
        return plan


def _unmark(module: fx.GraphModule) -> int:
    """Replaces the mark by what it computes, and gives its place among the outputs."""
    graph = module.graph
    (mark,) = graph.find_nodes(op="call_function", target=marked)
    (source,) = mark.all_input_nodes
    with graph.inserting_before(mark):
        scalar = graph.call_method("reshape", (source, ()))
        loss = graph.call_method("clone", (scalar,))
    scalar.meta, loss.meta = dict(source.meta), dict(source.meta)
    mark.replace_all_uses_with(loss)
    graph.erase_node(mark)
    output = graph.output_node()
    place: int = list(output.args[0]).index(loss)  # type: ignore[arg-type]
    if source.meta["example_value"].dim() == 0:
        output.replace_input_with(
            source, loss
        )  # With several ranks, that is the loss of the whole batch.
    module.recompile()
    return place
