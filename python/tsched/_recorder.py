"""Records the ATen ops that Python calls on fake tensors, before autocast, autograd or a decomposition sees them.

That is the level of `torch.export`. Autocast shows only in the results' types, which the table computes in.
"""

import contextlib
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._subclasses import FakeTensor
from torch._subclasses.schema_check_mode import SchemaCheckMode
from torch.utils._python_dispatch import TorchDispatchMode

from . import _core
from ._aten import TYPE_CODES, Line, Op, Value, arguments_of, leaves, mapped
from ._program import is_writable

aten = torch.ops.aten
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_VALUE = "_tsched_value"
_VIEWS_IN_PLACE = {
    aten.squeeze_.default: aten.squeeze.default,
    aten.squeeze_.dim: aten.squeeze.dim,
    aten.squeeze_.dims: aten.squeeze.dims,
    aten.unsqueeze_.default: aten.unsqueeze.default,
    aten.t_.default: aten.t.default,
    aten.transpose_.default: aten.transpose.int,
    aten.detach_.default: aten.detach.default,
}


class Untraceable(Exception):
    """The graph does something that reaches beyond one node, so PyTorch must run all of it."""


def obstacle_in(tensor: torch.Tensor) -> str:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter, FakeTensor):
        return f"{type(tensor).__name__} is a tensor subclass"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "tsched has only dense tensors"
    if tensor.dtype not in TYPE_CODES or tensor.is_neg():
        return f"tsched lacks {'negated views' if tensor.is_neg() else tensor.dtype}"
    if not all(isinstance(size, int) for size in (*tensor.shape, *tensor.stride())):
        return "a size depends on data"
    return ""


def _written_by(overload: torch._ops.OpOverload, arguments: dict[str, Any]) -> list[torch.Tensor]:
    names = [each.name for each in overload._schema.arguments if each.alias_info and each.alias_info.is_write]
    # The norms' schemas do not admit to this.
    if (arguments.get("training") or arguments.get("use_input_stats")) and "functional" not in overload.name():
        names += ["running_mean", "running_var"]
    written = leaves([arguments.get(name) for name in dict.fromkeys(names)])
    return [each for each in written if isinstance(each, torch.Tensor)]


def _autocast_of(tensors: list[Any]) -> torch.dtype | None:
    kind = "cuda" if any(isinstance(each, torch.Tensor) and each.is_cuda for each in tensors) else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def _should_decompose(overload: torch._ops.OpOverload, autocast: torch.dtype | None) -> bool:
    """Whether the table lacks an op that PyTorch itself writes in others, which then give its values and gradient."""
    keys = torch._C.DispatchKey
    if _core.has_op(str(overload)) or not overload._can_decompose() or overload is aten.item.default:
        return False
    return autocast is None or not any(map(overload.has_kernel_for_dispatch_key, (keys.AutocastCPU, keys.AutocastCUDA)))


class Recorder(SchemaCheckMode):
    """PyTorch admits only three classes of mode at this level. This one is chosen for its slot, and nothing else."""

    def __init__(self) -> None:
        TorchDispatchMode.__init__(self, torch._C.DispatchKey.PreDispatch)
        self.recorded: list[Op] = []
        self.unseen = 0
        """Counts the tensors and numbers that no recorded op made."""
        self.line = Line()
        self.checkpoint = 0
        self.inputs: set[Value] = set()
        self._subject = ""
        self._requiring_grad: set[Value] = set()
        self._numbers: dict[Any, Value] = {}
        self._memories: dict[torch.UntypedStorage, object] = {}

    def define(self, fake: torch.Tensor, memory: object = None) -> Value:
        value = Value(fake.dtype, device=fake.device, requires_grad=fake.requires_grad, obstacle=obstacle_in(fake))
        if not value.obstacle:
            value.shape, value.strides = tuple(fake.shape), fake.stride()
        if isinstance(fake, FakeTensor) and fake.layout == torch.strided:
            value.memory = self._memories.setdefault(fake.untyped_storage(), memory or value.memory)
        # On the tensor itself: a factory function returns another tensor if anything else holds its result.
        setattr(fake, _VALUE, value)
        return value

    def describe(self, leaf: Any) -> Any:
        """A Value for a tensor or a changing number. Anything else is itself."""
        if isinstance(leaf, torch.Tensor):
            if type(leaf) in (torch.Tensor, torch.nn.Parameter):
                raise Untraceable("it uses a tensor that is none of its inputs")
            self.unseen += _known(leaf) is None
            return _known(leaf) or self.define(leaf)
        if not isinstance(leaf, SYMBOLIC):
            return leaf
        number = leaf.node.expr
        if not number.free_symbols:
            return leaf.node.pytype(number)
        if number not in self._numbers:
            self.unseen += 1
            dtype = {int: torch.int64, float: torch.float64, bool: torch.bool}[leaf.node.pytype]
            self._numbers[number] = Value(dtype, number=number)
        return self._numbers[number]

    def data_of(self, fake: torch.Tensor) -> torch.Tensor:
        """`x.data`, which reaches no op. It is `detach`, but for its own count of versions."""
        with self:
            result = fake.detach()
        self.recorded[-1].function = torch._C._autograd._get_data_attr  # type: ignore[attr-defined]
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is aten.lift_fresh.default and not isinstance(args[0], FakeTensor):
            result = func(*args)
            self.define(result).constant = args[0]
            return result
        autocast = _autocast_of(leaves((args, kwargs)))
        if func is aten.scaled_dot_product_attention.default and autocast and len(args) > 3:
            args = (*args[:3], self._narrowed(args[3], autocast), *args[4:])
        if torch.Tag.inplace_view in func.tags:
            return self._view_in_place(func, args, kwargs)
        if _should_decompose(func, autocast):
            outer, self._subject = self._subject, self._subject or str(func)
            with self:
                result = func.decompose(*args, **kwargs)
            self._subject = outer
            return result
        return self._record(func, args, kwargs, autocast)

    def _narrowed(self, mask: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor | None:
        """The one cast of autocast's that no result's type shows, and that matters: the least f32 becomes -inf."""
        if mask is None or mask.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            return mask
        with self:
            return mask.to(dtype)

    def _view_in_place(self, func: Any, args: Any, kwargs: Any) -> torch.Tensor:
        """Records the plain view, which the Python object stands for from here on."""
        fake = args[0]
        if func is aten.detach_.default and not fake.requires_grad:
            return fake
        if func not in _VIEWS_IN_PLACE or self.describe(fake) in self.inputs:
            raise Untraceable(f"{func} changes what a tensor is a view of")
        view = self._record(_VIEWS_IN_PLACE[func], args, kwargs, None)
        setattr(fake, _VALUE, self.describe(view))
        return func(*args, **kwargs)

    def _record(self, func: Any, args: Any, kwargs: Any, autocast: torch.dtype | None) -> Any:
        given = [each for each in leaves((args, kwargs)) if isinstance(each, (torch.Tensor, *SYMBOLIC))]
        operands = [self.describe(each) for each in given]
        tracked = frozenset(value for each, value in zip(given, operands, strict=True) if _requires_grad(each))
        self._requiring_grad |= tracked
        written = _written_by(func, arguments_of(func, args, kwargs))
        # Eager's own composites are in C++. Only those in Python take symbols.
        is_plain = not any(isinstance(each, Value) and (each.obstacle or each.number is not None) for each in operands)
        with no_python_dispatcher() if is_plain else contextlib.nullcontext():
            result = func(*args, **kwargs)

        fakes = [each for each in leaves(result) if isinstance(each, torch.Tensor)]
        is_symbolic = any(isinstance(each, SYMBOLIC) and each.node.expr.free_symbols for each in leaves(result))
        if result is not None and not written and not is_symbolic and all(map(_known, fakes)):
            return result  # It had nothing to do, or it asked about metadata.
        op = Op(
            func,
            mapped(tuple(args), self.describe),
            dict(mapped(kwargs, self.describe)),
            [_known(each) or self.define(each) for each in fakes],
            func,
            subject=self._subject or str(func),
            written=[self.describe(each) for each in written],
            tracked=tracked,
            has_gradient=torch.is_grad_enabled(),
            autocast=autocast,
            checkpoint=self.checkpoint,
            line=self.line,
        )
        for value in op.made:
            value.base = next((each for each in op.operands if each.memory is value.memory), None)
            value.is_detached = value.base is not None and (func is aten.detach.default or not op.has_gradient)
            if func._opname == "to" and value.device != op.operands[0].device and "copy" not in op.arguments:
                op.kwargs["copy"] = True  # The table knows no devices, and would give the same tensor back.
        op.obstacle = "it reads a tensor's value into Python" if is_symbolic else self._obstacle_in(op, written)
        self.recorded.append(op)
        return result

    def _obstacle_in(self, op: Op, written: list[torch.Tensor]) -> str:
        for value in (*op.operands, *op.results):
            if value.obstacle:
                return value.obstacle
        for name, argument in op.arguments.items():
            if not is_writable(argument):
                return f"the argument '{name}' is not supported"
        empty = {value for value in op.operands if value.is_empty}
        joins = op.overload._opname in ("cat", "concat", "concatenate")
        gives_nothing = all(value.is_empty for value in op.results)
        if empty & op.tracked or (empty and (op.tracked if gives_nothing else not joins)):
            return "it reads a tensor with no elements"
        for value, fake in zip(op.written, written, strict=True):
            chain = value.chain()
            is_detached = any(view.is_detached for view in chain[:-1])
            if is_detached and op.has_gradient and fake.requires_grad:
                return "it gives a gradient to a detached view"
            op.hides_write |= (is_detached or not op.has_gradient) and not self._requiring_grad.isdisjoint(chain)
        return ""


def _known(fake: torch.Tensor) -> Value | None:
    return getattr(fake, _VALUE, None)


def _requires_grad(operand: object) -> bool:
    return isinstance(operand, torch.Tensor) and operand.requires_grad
