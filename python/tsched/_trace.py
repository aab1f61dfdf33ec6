"""Runs Dynamo's graph on fake tensors, and finds each node's ATen ops and whether tsched can take them."""

import enum
import math
import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.utils.checkpoint
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.source import ConstantSource
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from . import _core
from ._aten import CPU, Line, Op, Value, leaves, mapped, values_in
from ._ledger import Reason
from ._program import program_of
from ._recorder import SYMBOLIC, Recorder, Untraceable, obstacle_in

# Calls that change a mode. Those that matter to a trace run in it, and each maps to the call that undoes it.
_TRACED_MODES: dict[Any, Callable[[Any], None] | None] = {
    torch._C._set_grad_enabled: None,
    torch.amp._enter_autocast: torch.amp._exit_autocast,  # type: ignore[attr-defined]
    torch.amp._exit_autocast: None,  # type: ignore[attr-defined]
    torch.autograd.grad_mode._enter_inference_mode: torch.autograd.grad_mode._exit_inference_mode,
    torch.autograd.grad_mode._exit_inference_mode: None,
}
_OTHER_MODES = re.compile(r"_sdpa_kernel|_backend_from_string|_record_function_|_log_api_usage_once")
_NUMERIC = re.compile(r"(_?operator|math|builtins)\.|.*\.(_?sym_|_check|_assert|_constrain|guard_)")
_HIGHER_ORDER = {
    "autograd_function_apply": ("an autograd.Function", "it has a backward of its own"),
    "register_hook": ("a tensor's hook", "it runs during backward"),
}


class Kind(enum.Enum):
    OPS = enum.auto()
    """It is its ATen ops, if any."""
    MODE = enum.auto()
    HOST = enum.auto()
    """It fetches an attribute, or works out a number on the CPU. That is no fallback."""
    EAGER = enum.auto()
    OUTPUT = enum.auto()


@dataclass(eq=False)
class Step:
    """A node of Dynamo's graph."""

    node: fx.Node
    arguments: dict[fx.Node, Any]
    """What each node that it reads stood for: Values and constants, or that node itself."""
    kind: Kind = Kind.OPS
    ops: list[Op] = field(default_factory=list)
    result: Any = None
    reasons: list[Reason] = field(default_factory=list)
    hooked: Value | None = None

    def leave(self, reason: Reason) -> None:
        self.kind = Kind.EAGER
        self.reasons.append(reason)


def checkpoint(body: fx.GraphModule, *args: Any, **options: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(body, *args, use_reentrant=False)


def runnable(graph: fx.GraphModule) -> fx.GraphModule:
    """Mends Dynamo's graph for running as it is: its own checkpoint would draw other random numbers in backward."""
    for module in graph.modules():
        if not isinstance(module, fx.GraphModule):
            continue
        tagged = [node for node in module.graph.nodes if _name_of(node) == "tag_activation_checkpoint"]
        for node in tagged:
            node.target = checkpoint
        if tagged:
            module.recompile()
    return graph


def _name_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def line_of(node: fx.Node) -> Line:
    """The innermost frame that is not in PyTorch itself."""
    frames = re.findall(r'File "(.*)", line (\d+).*(?:\n(?!\s*File ")(.*))?', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(f"{torch.__path__[0]}/")] or frames[:1]
    return Line(own[-1][0], int(own[-1][1]), own[-1][2].strip()) if own else Line()


def _is_float_input(node: fx.Node, given: Any) -> bool:
    """Dynamo passes a float that changes as a tensor, and reads it at once."""
    is_scalar = isinstance(given, torch.Tensor) and given.is_cpu and given.dtype == torch.float64 and given.dim() == 0
    return is_scalar and all(user.target == "item" for user in node.users)


def _has_tensors(tree: Any) -> bool:
    return any(isinstance(leaf, torch.Tensor) for leaf in leaves(tree))


class Trace:
    def __init__(self, graph: fx.GraphModule) -> None:
        self.graph = graph
        self.steps: list[Step] = []
        self.inputs: dict[fx.Node, Any] = {}
        self.line = Line()
        self._recorder = Recorder()
        self._shapes = ShapeEnv()
        self._mode = FakeTensorMode(shape_env=self._shapes, static_shapes=True)
        self._fakes: dict[fx.Node, Any] = {}
        self._opaque: set[fx.Node] = set()
        self._floats: dict[fx.Node, Any] = {}
        self._symbols: dict[Any, int] = {}
        self._open: dict[Any, Callable[[Any], None]] = {}

    def run(self, inputs: Sequence[Any], memories: Mapping[int, object], pinned: Container[int]) -> None:
        """`memories` says which inputs overlap, and `pinned` which of the float inputs to take as constants."""
        had_gradient = torch.is_grad_enabled()
        with (
            compile_lock,  # PyTorch has one stack of these modes for all threads.
            torch.set_grad_enabled(had_gradient),
            _disable_saved_tensors_hooks_during_tracing(),
            self._shapes.ignore_fresh_unbacked_symbols(),
            enable_python_dispatcher(),
        ):
            placeholders = self.graph.graph.find_nodes(op="placeholder")
            for i, (node, given) in enumerate(zip(placeholders, inputs, strict=True)):
                if _is_float_input(node, given):
                    self._floats[node] = self._number(i, given.item(), i in pinned)
                self._add_input(node, given, memories.get(i))
                self.inputs[node] = self._meaning(node)
            try:
                for node in self.graph.graph.nodes:
                    if node.op != "placeholder":
                        self._add_step(node)
            finally:
                for mode, leave in reversed(self._open.items()):
                    leave(mode)
            self.final_grad_mode = None if torch.is_grad_enabled() == had_gradient else not had_gradient
        values = [*values_in(list(self.inputs.values())), *(v for s in self.steps for v in values_in(s.result))]
        self.device = next((value.device for value in values if value.device.type == "cuda"), CPU)
        self._refuse()

    def floats_to_pin(self) -> frozenset[int]:
        """The inputs whose values PyTorch has looked at, or an op that tsched refuses is given."""
        numbers = [guard.expr for guard in self._shapes.guards] + list(self._shapes.replacements)
        refused = [op for step in self.steps for op in step.ops if op.obstacle and _core.has_op(str(op.overload))]
        numbers += [value.number for op in refused for value in op.operands if value.number is not None]
        return frozenset(self._symbols[s] for number in numbers for s in number.free_symbols if s in self._symbols)

    def _number(self, index: int, example: float, is_pinned: bool) -> Any:
        if is_pinned:
            return example
        example, source = example if math.isfinite(example) else 1.0, ConstantSource(f"float{index}")
        symbol = self._shapes.create_unspecified_symbol(example, source, DimDynamic.DYNAMIC)
        self._symbols[symbol] = index
        return self._shapes.create_symfloatnode(symbol, hint=example, source=source)

    def _add_input(self, node: fx.Node, given: Any, memory: object = None) -> None:
        if not isinstance(given, torch.Tensor):
            self._fakes[node] = given
            if not isinstance(given, int | float | None):
                self._opaque.add(node)
            return
        if obstacle := obstacle_in(given):
            if type(given) not in (torch.Tensor, torch.nn.Parameter) and not is_traceable_wrapper_subclass(given):
                raise Untraceable(obstacle)
            fake = self._mode.from_tensor(given, static_shapes=True)
        else:
            with self._mode, torch.enable_grad():
                fake = torch.empty_strided(given.shape, given.stride(), dtype=given.dtype, device=given.device)
                if given.is_leaf or 0 in given.stride():
                    fake.requires_grad_(given.requires_grad)
                else:
                    fake.copy_(fake.new_empty((), requires_grad=True))
        self._fakes[node] = fake
        self._recorder.inputs.add(self._recorder.define(fake, memory))

    def _meaning(self, node: fx.Node) -> Any:
        return node if node in self._opaque else mapped(self._fakes[node], self._recorder.describe)

    def _add_step(self, node: fx.Node) -> None:
        step = Step(node, {each: self._meaning(each) for each in node.all_input_nodes})
        self.steps.append(step)
        if node.op == "output":
            step.kind = Kind.OUTPUT
            return
        if node.op == "get_attr":
            self._add_input(node, _attribute(self.graph, node))
            step.kind, step.result = Kind.HOST, self._meaning(node)
            return
        recorder = self._recorder
        recorder.recorded = step.ops
        source = node.args[0] if node.target == "item" else None
        is_float = isinstance(source, fx.Node) and source in self._floats
        with self._mode:
            result = self._floats[source] if is_float else self._call(node, self._fakes, step)  # type: ignore[index]
        self._fakes[node] = result
        if step.kind is Kind.MODE:
            self._opaque.add(node)
            return
        unseen = recorder.unseen
        step.result = mapped(result, recorder.describe)
        if _has_tensors(result):
            if recorder.unseen > unseen and not step.reasons:
                step.leave(self.line.reason(_name_of(node), "it is no ATen op"))
            return
        if values_in(step.result):
            self._opaque.add(node)
        takes_tensors = any(value.number is None for value in values_in(list(step.arguments.values())))
        takes_numbers = any(each in self._opaque for each in node.all_input_nodes)
        if not step.reasons and (node in self._opaque or takes_numbers) and not (takes_tensors and step.ops):
            step.kind, step.ops = Kind.HOST, []

    def _call(self, node: fx.Node, fakes: dict[fx.Node, Any], step: Step) -> Any:
        """Runs a node of the graph, or of a checkpoint's body, for that step."""
        recorder, target, name = self._recorder, node.target, _name_of(node)
        args, kwargs = fx.node.map_arg(node.args, fakes.__getitem__), fx.node.map_arg(node.kwargs, fakes.__getitem__)
        self.line = recorder.line = line_of(node)
        if node.op == "call_method":
            function = getattr(args[0], name)
            args = args[1:]
        elif callable(target):
            function = target
        else:
            raise Untraceable(f"Dynamo has not inlined the module {name}")

        if target in _TRACED_MODES or _OTHER_MODES.search(name):
            step.kind = Kind.MODE if node is step.node else step.kind
            return self._switch(function, args) if target in _TRACED_MODES else None
        if target is checkpoint:
            return self._inline(args[0], args[1:], step)
        if target is torch._C._autograd._get_data_attr:  # type: ignore[attr-defined]
            return recorder.data_of(args[0])
        if isinstance(target, torch._ops.HigherOrderOperator):
            step.leave(self.line.reason(*_HIGHER_ORDER.get(name, (name, "tsched lacks this higher-order op"))))
            step.hooked = recorder.describe(args[0]) if name == "register_hook" else None
            return function(*args, **kwargs)

        is_op = isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
        is_numeric = is_op or _NUMERIC.match(f"{getattr(target, '__module__', '')}.{name}")
        makes_sense = is_numeric or node.op == "call_method" or _has_tensors(node.meta.get("example_value"))
        if name in ("requires_grad_", "grad", "backward") or not (makes_sense or _has_tensors((args, kwargs))):
            raise Untraceable(f"{name} changes PyTorch's own state")
        before, unseen = len(step.ops), recorder.unseen
        with recorder:
            result = function(*args, **kwargs)
        if recorder.unseen > unseen:
            step.leave(self.line.reason(name, "it is not made of ATen ops"))
        is_plain = all(isinstance(leaf, _PLAIN) for leaf in leaves(result))
        is_check = name.startswith(("_check", "_assert", "_constrain"))
        if not is_plain or (result is None and len(step.ops) == before and not is_check and name != "getitem"):
            raise Untraceable(f"{name} changes PyTorch's own state")
        return result

    def _switch(self, function: Callable[..., Any], args: Any) -> Any:
        mode = function(*args)
        self._open.pop(args[0], None)
        if leave := _TRACED_MODES[function]:
            self._open[mode] = leave
        return mode

    def _inline(self, body: fx.GraphModule, args: Sequence[Any], step: Step) -> Any:
        fakes = dict(zip(body.graph.find_nodes(op="placeholder"), args, strict=True))
        outer, self._recorder.checkpoint = self._recorder.checkpoint, len(self.steps)
        for node in body.graph.nodes:
            if node.op == "get_attr":
                fakes[node] = _attribute(body, node)
            elif node.op not in ("placeholder", "output"):
                fakes[node] = self._call(node, fakes, step)
        self._recorder.checkpoint = outer
        return fx.node.map_arg(body.graph.output_node().args[0], fakes.__getitem__)

    def _refuse(self) -> None:
        """Leaves to PyTorch each step with an op on another device, or one that the table refuses."""
        for step in self.steps:
            if step.kind is Kind.OPS and step.ops and self.device != CPU and all(map(_is_on_cpu_scalars, step.ops)):
                step.kind, step.ops = Kind.HOST, []
        ops = [op for step in self.steps for op in step.ops]
        for op in ops:
            op.obstacle = op.obstacle or _device_obstacle(op, self.device)
        ops = [op for op in ops if not op.obstacle]
        made = {value for op in ops for value in op.made}
        operands = dict.fromkeys(value for op in ops for value in op.operands if value not in made)
        for i, cause in _core.refusals(program_of({value: str(i) for i, value in enumerate(operands)}, ops, [])):
            ops[i].obstacle = cause
        for step in self.steps:
            if op := next((op for op in step.ops if op.obstacle), None):
                step.leave(op.line.reason(op.subject, op.obstacle))


_PLAIN = (torch.Tensor, *SYMBOLIC, int, float, complex, str, torch.dtype, torch.device, torch.layout, type(None))


def _attribute(graph: fx.GraphModule, node: fx.Node) -> Any:
    found: Any = graph
    for name in str(node.target).split("."):
        found = getattr(found, name)
    return found


def _is_on_cpu_scalars(op: Op) -> bool:
    values = (*op.operands, *op.results)
    return not op.written and not op.tracked and all(v.device == CPU and not v.shape and not v.obstacle for v in values)


def _device_obstacle(op: Op, device: torch.device) -> str:
    """A scalar or a constant on the CPU is brought over."""
    for value in (*op.results, *op.written, *op.tracked, *(v for v in op.operands if v.constant is None)):
        is_read = value in op.operands and value not in op.written and value not in op.tracked
        if value.device != device and not (is_read and value.device == CPU and not value.shape):
            return f"it has a tensor on {value.device}, and the graph runs on {device}"
    return ""
