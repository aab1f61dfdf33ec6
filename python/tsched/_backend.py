"""The backend of torch.compile. It picks a plan, or PyTorch, for each call."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import CompileContext
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from . import _core
from ._capture import is_capturing
from ._cuts import title_of
from ._dynamo import guard_parameters, runnable
from ._function import CompiledPiece, saves_through_hooks
from ._ledger import Ledger, Reason
from ._options import Options
from ._piece import Piece
from ._sizes import MOST_REMEMBERED, Plans
from ._split import split

Plan = Callable[..., Any]

_TRANSFORMED = Reason("some calls", "they are under torch.func or forward-mode AD")
_CAPTURED = Reason(
    "a captured call", "it has no plan yet, and a capture allows no tuning"
)

# Dynamo makes several graphs of one frame, and may send the same call to another of
# them next time. So whether a frame's shapes have a plan is noted here, if it is their
# graph's first, or if a checkpoint may repeat the call.
_choices: dict[Hashable, bool] = {}
_planning = threading.RLock()


def _may_be_repeated() -> bool:
    """Under a checkpoint, reentrant or not, or in the backward that repeats it."""
    if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
        return True  # In an autograd.Function.
    return saves_through_hooks() or torch._C._current_graph_task_id() != -1


def _is_transformed() -> bool:
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    return has_tangents or torch._C._are_functorch_transforms_active()


def _is_static(node: fx.Node) -> bool:
    """A parameter or a buffer."""
    is_marked = "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
    return is_marked or isinstance(node.meta.get("example_value"), torch.nn.Parameter)


def _is_strided(example: object) -> bool:
    return (
        isinstance(example, torch.Tensor)
        and example.layout == torch.strided
        and not example.is_nested
    )


class _Graph:
    def __init__(
        self, graph: fx.GraphModule, examples: Sequence[Any], options: Options
    ) -> None:
        self._graph = runnable(graph)
        self._options = options
        self._ledger = Ledger(options.strict)
        self._plans: Plans[Plan] = Plans(options)
        self._lock = threading.RLock()
        self._frame = getattr(CompileContext.current_compile_id(), "frame_id", None)
        self._inherited: set[Hashable] = set()
        self._waiting = Reason(
            "calls at new sizes",
            f"a size gets a plan after {options.plan_after} calls (plan_after)",
        )

        nodes = graph.graph.find_nodes(op="placeholder")
        numbers = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
        self._numbers = [
            i
            for i, example in enumerate(examples)
            if isinstance(example, numbers) and nodes[i].users
        ]
        self._tensors = [
            i for i, example in enumerate(examples) if _is_strided(example)
        ]
        static = {i for i in self._tensors if _is_static(nodes[i])}
        self._sized = [
            i
            for i in self._tensors
            if i not in static or has_free_symbols(nodes[i].meta["example_value"])
        ]
        weights = static | {
            i
            for i in self._tensors
            if examples[i].is_leaf and examples[i].requires_grad
        }
        self._weights = {
            name for i in weights for name in (title_of(nodes[i]), nodes[i].name)
        }

    def __call__(self, *inputs: Any) -> Any:
        self._ledger.attach()
        if _is_transformed():
            self._ledger.leave(_TRANSFORMED)
            return self._graph(*inputs)
        sizes = (
            *[inputs[i] for i in self._numbers],
            *[(inputs[i].shape, inputs[i].stride()) for i in self._sized],
        )
        with self._lock:
            plan = self._plans.find(sizes)
            is_repeated = _may_be_repeated()
            if plan is None or is_repeated:
                plan = self._choose(plan, sizes, inputs, is_repeated)
        return plan(*inputs)

    def _choose(
        self,
        plan: Plan | None,
        sizes: Hashable,
        inputs: Sequence[Any],
        is_repeated: bool,
    ) -> Plan:
        shapes = (self._frame, *[inputs[i].shape for i in self._tensors])
        choice = _choices.get(shapes)
        if choice is None or not is_repeated:
            is_inherited = choice is True and shapes not in self._inherited
            choice = plan is not None or is_inherited or self._plans.is_due(sizes)
            if is_repeated or not self._plans:
                _remember(shapes, choice)
        if not choice:
            # tsched could do it, so there is no warning or error.
            self._ledger.reasons[self._waiting] += 1
            return self._graph
        if plan is not None:
            return plan
        if is_capturing():
            self._ledger.leave(_CAPTURED)
            return self._graph
        if shapes in _choices:
            self._inherited.add(shapes)
        with _planning:
            return self._plans.add(
                sizes, lambda: split(self._graph, inputs, self._compile, self._ledger)
            )

    def _compile(self, piece: Piece) -> Callable[..., Sequence[torch.Tensor]]:
        try:
            return CompiledPiece(piece, self._weights, self._options, self._ledger)
        except _core.Error as error:
            if self._options.memory_budget and "program does not fit" in str(error):
                raise  # Nor would PyTorch keep to it.
            self._ledger.leave(Reason("a part of the graph", str(error)))
            return piece.eager


def _remember(shapes: Hashable, is_planned: bool) -> None:
    with _planning:
        _choices.setdefault(shapes, is_planned)
        if len(_choices) > MOST_REMEMBERED:
            del _choices[next(iter(_choices))]


def backend(
    graph: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What "tsched" names in torch.compile. It plans nothing before the first call."""
    if mode is not None:
        raise ValueError(
            f"mode={mode!r} is Inductor's: leave it out, "
            "as tsched always autotunes and uses CUDA graphs"
        )
    guard_parameters()
    return _Graph(graph, examples, Options.parse(options or {}))


# torch.compiler.reset() calls it, and numbers frames anew.
backend.reset = _choices.clear  # type: ignore[attr-defined]
