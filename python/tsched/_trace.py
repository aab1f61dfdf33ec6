"""Runs Dynamo's graph on fake tensors, and finds each node's ATen ops and whether
tsched can take them.
"""

import enum
import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._C._functorch import _vmap_decrement_nesting, is_batchedtensor
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.source import ConstantSource
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch.fx.experimental.symbolic_shapes import DimDynamic

from . import _core, _dynamo
from ._aten import CPU, Line, Op, Value, mapped, tensors_in, values_in
from ._fakes import Fakes, Untraceable
from ._ledger import Reason
from ._recorder import Recorder
from ._refusals import is_on_cpu_scalars, refuse


class Kind(enum.Enum):
    OPS = enum.auto()
    """It is its ATen ops, if any."""
    MODE = enum.auto()
    HOST = enum.auto()
    """It fetches an attribute, or works out a number on the CPU.

    That is no fallback.
    """
    EAGER = enum.auto()
    OUTPUT = enum.auto()


@dataclass(eq=False)
class Step:
    """A node of Dynamo's graph."""

    node: fx.Node
    arguments: dict[fx.Node, Any]
    """What each node that it reads stood for: Values and constants, or that node
    itself.
    """
    kind: Kind = Kind.OPS
    ops: list[Op] = field(default_factory=list)
    result: Any = None
    reasons: list[Reason] = field(default_factory=list)
    hooked: Value | None = None

    def leave(self, reason: Reason) -> None:
        self.kind = Kind.EAGER
        self.reasons.append(reason)


class Trace:
    def __init__(self, graph: fx.GraphModule) -> None:
        self.graph = graph
        self.steps: list[Step] = []
        self.inputs: dict[fx.Node, Any] = {}
        self.device = CPU
        self.final_grad_mode: bool | None = None
        """If the graph leaves another than it found."""
        self._fakes = Fakes()
        self._recorder = Recorder(self._fakes)
        self._results: dict[fx.Node, Any] = {}
        self._opaque: set[fx.Node] = set()
        """Those whose results only PyTorch can pass on."""
        self._floats: dict[Any, Any] = {}
        self._symbols: dict[Any, int] = {}
        self._open_modes: dict[Any, Callable[[Any], None]] = {}
        self._vmap_depth = 0

    @property
    def line(self) -> Line:
        """The one that is being traced."""
        return self._recorder.line

    def run(
        self,
        inputs: Sequence[Any],
        memories: Mapping[int, object],
        pinned: Container[int],
    ) -> None:
        """`memories` says which inputs overlap, and `pinned` floats are constants."""
        had_gradient = torch.is_grad_enabled()
        with (
            compile_lock,  # PyTorch has one stack of these modes for all threads.
            torch.set_grad_enabled(had_gradient),
            _disable_saved_tensors_hooks_during_tracing(),
            self._fakes.shapes.ignore_fresh_unbacked_symbols(),
            enable_python_dispatcher(),
        ):
            placeholders = self.graph.graph.find_nodes(op="placeholder")
            for i, (node, given) in enumerate(zip(placeholders, inputs, strict=True)):
                if _dynamo.is_float_input(node, given):
                    number = given.item()
                    self._floats[node] = (
                        number if i in pinned else self._symbol(i, number)
                    )
                self.inputs[node] = self._add_input(node, given, memories.get(i))
            try:
                for node in self.graph.graph.nodes:
                    if node.op != "placeholder":
                        self._add_step(node)
            finally:
                for _ in range(self._vmap_depth):
                    _vmap_decrement_nesting()
                for mode, leave in reversed(self._open_modes.items()):
                    leave(mode)
            if torch.is_grad_enabled() != had_gradient:
                self.final_grad_mode = not had_gradient
        values = values_in([*self.inputs.values(), *(s.result for s in self.steps)])
        self.device = next((v.device for v in values if v.device.type == "cuda"), CPU)
        self._refuse()

    def floats_to_pin(self) -> set[int]:
        """The inputs that PyTorch looked at, or that may have got an op refused."""
        shapes = self._fakes.shapes
        numbers = [*(guard.expr for guard in shapes.guards), *shapes.replacements]
        for op in (op for step in self.steps if step.reasons for op in step.ops):
            if _core.has_op(str(op.overload)):
                numbers += [v.number for v in op.operands if v.number is not None]
        symbols = {symbol for number in numbers for symbol in number.free_symbols}
        return {i for symbol, i in self._symbols.items() if symbol in symbols}

    def _symbol(self, index: int, example: float) -> Any:
        hint = example if math.isfinite(example) else 1.0
        shapes, source = self._fakes.shapes, ConstantSource(f"float{index}")
        symbol = shapes.create_unspecified_symbol(hint, source, DimDynamic.DYNAMIC)
        self._symbols[symbol] = index
        return shapes.create_symfloatnode(symbol, hint=hint, source=source)

    def _add_input(self, node: fx.Node, given: Any, memory: object = None) -> Any:
        if isinstance(given, torch.Tensor):
            given = self._fakes.add_input(given, memory)
        elif not isinstance(given, int | float | None):
            self._opaque.add(node)
        self._results[node] = given
        return self._meaning(node)

    def _meaning(self, node: fx.Node) -> Any:
        if node in self._opaque:
            return node
        return mapped(self._results[node], self._fakes.describe)

    def _add_step(self, node: fx.Node) -> None:
        step = Step(node, {each: self._meaning(each) for each in node.all_input_nodes})
        self.steps.append(step)
        self._recorder.recorded = step.ops
        if node.op == "output":
            step.kind = Kind.OUTPUT
        elif node.op == "get_attr":
            step.kind = Kind.HOST
            step.result = self._add_input(node, _dynamo.attribute_of(self.graph, node))
        elif node.target == "item" and node.args[0] in self._floats:
            self._set_result(step, self._floats[node.args[0]])
        else:
            with self._fakes.mode:
                result = self._call(node, self._results, step)
            self._set_result(step, result)

    def _set_result(self, step: Step, result: Any) -> None:
        node, tensors, unseen = step.node, tensors_in(result), self._fakes.unseen
        self._results[node] = result
        is_batched = not tensors or any(map(is_batchedtensor, tensors))
        if step.kind is Kind.MODE or (self._vmap_depth and is_batched):
            self._opaque.add(node)
            return
        step.result = mapped(result, self._fakes.describe)
        if not tensors and values_in(step.result):
            self._opaque.add(node)
        if step.kind is not Kind.OPS:
            return
        if tensors and self._fakes.unseen > unseen:
            step.leave(self.line.reason(_dynamo.name_of(node), "it is no ATen op"))
        has_numbers = not self._opaque.isdisjoint([node, *node.all_input_nodes])
        reads_tensors = any(v.number is None for op in step.ops for v in op.operands)
        if has_numbers and not tensors and not reads_tensors:
            step.kind, step.ops = Kind.HOST, []

    def _call(self, node: fx.Node, results: dict[fx.Node, Any], step: Step) -> Any:
        """Runs a node of the graph, or of a checkpoint's body, for that step."""
        args, kwargs = _resolved((node.args, node.kwargs), results)
        self._recorder.line = _dynamo.line_of(node)
        function: Any = node.target
        name = _dynamo.name_of(node)
        if node.op == "call_module":
            raise Untraceable(f"Dynamo has not inlined the module {name}")
        if node.target in _dynamo.MODES or _dynamo.OTHER_MODES.search(name):
            step.kind = Kind.MODE if node is step.node else step.kind
            return self._switch(function, args) if function in _dynamo.MODES else None
        if node.op == "call_method":
            function, args = getattr(args[0], name), args[1:]

        change = _dynamo.VMAP_DEPTHS.get(name, 0)
        if not change and not _dynamo.may_compute(node, (args, kwargs)):
            raise Untraceable(f"{name} changes PyTorch's own state")
        if change or self._vmap_depth:
            if not self._vmap_depth:
                step.leave(self.line.reason("vmap", "tsched lacks this transform"))
            step.kind, result = Kind.EAGER, function(*args, **kwargs)
            self._vmap_depth += change
            return result
        if function is _dynamo.checkpoint:
            return self._inline(args[0], args[1:], step)
        if name == "_get_data_attr":
            return self._recorder.data_of(args[0])
        if isinstance(function, torch._ops.HigherOrderOperator):
            usual = name, "tsched lacks this higher-order op"
            step.leave(self.line.reason(*_dynamo.HIGHER_ORDER.get(name, usual)))
            if name == "register_hook":
                step.hooked = self._fakes.describe(args[0])
            return function(*args, **kwargs)

        before, unseen = len(step.ops), self._fakes.unseen
        with self._recorder:
            result = function(*args, **kwargs)
        if self._fakes.unseen > unseen:
            step.leave(self.line.reason(name, "it is not made of ATen ops"))
        if not _dynamo.has_computed(node, result, len(step.ops) > before):
            raise Untraceable(f"{name} changes PyTorch's own state")
        return result

    def _switch(self, function: Callable[..., Any], args: Any) -> Any:
        mode = function(*args)
        self._open_modes.pop(args[0], None)
        if leave := _dynamo.MODES[function]:
            self._open_modes[mode] = leave
        return mode

    def _inline(self, body: fx.GraphModule, args: Sequence[Any], step: Step) -> Any:
        results = dict(zip(body.graph.find_nodes(op="placeholder"), args, strict=True))
        outer, self._recorder.checkpoint = self._recorder.checkpoint, len(self.steps)
        for node in body.graph.nodes:
            if node.op == "get_attr":
                results[node] = _dynamo.attribute_of(body, node)
            elif node.op not in ("placeholder", "output"):
                results[node] = self._call(node, results, step)
        self._recorder.checkpoint = outer
        return _resolved(body.graph.output_node().args[0], results)

    def _refuse(self) -> None:
        """Leaves to PyTorch each step with an op that tsched cannot take."""
        for step in self.steps:
            is_scalar = step.ops and all(map(is_on_cpu_scalars, step.ops))
            if step.kind is Kind.OPS and is_scalar and self.device != CPU:
                step.kind, step.ops = Kind.HOST, []
        refuse([op for step in self.steps for op in step.ops], self.device)
        for step in self.steps:
            if op := next((op for op in step.ops if op.obstacle), None):
                step.leave(op.line.reason(op.subject, op.obstacle))


def _resolved(arguments: Any, results: dict[fx.Node, Any]) -> Any:
    return fx.node.map_arg(arguments, results.__getitem__)
