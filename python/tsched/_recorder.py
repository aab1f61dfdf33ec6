"""Records the ATen ops that Python calls, before autocast or autograd sees them.

That is the level of `torch.export`, where no op has been taken apart yet. Autocast
shows only in the results' types, which the table computes in.
"""

import contextlib
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._dispatch.python import no_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch._subclasses.schema_check_mode import SchemaCheckMode
from torch.utils._python_dispatch import TorchDispatchMode

from . import _core
from ._aten import SYMBOLIC, Line, Op, Value, leaves, mapped, tensors_in, values_in
from ._fakes import Fakes, Untraceable, bind, known
from ._refusals import obstacle_to

aten = torch.ops.aten
_AUTOCAST_KEYS = (DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA)
_VIEWS_IN_PLACE = {
    aten.squeeze_.default: aten.squeeze.default,
    aten.squeeze_.dim: aten.squeeze.dim,
    aten.squeeze_.dims: aten.squeeze.dims,
    aten.unsqueeze_.default: aten.unsqueeze.default,
    aten.t_.default: aten.t.default,
    aten.transpose_.default: aten.transpose.int,
    aten.detach_.default: aten.detach.default,
}


def _written_by(op: Op) -> list[Value]:
    formals, given = op.overload._schema.arguments, op.arguments
    names = [each.name for each in formals if each.is_write]
    # The norms' schemas do not admit to this.
    measures = given.get("training") or given.get("use_input_stats")
    if measures and "functional" not in op.overload.name():
        names += ["running_mean", "running_var"]
    return values_in([given.get(name) for name in dict.fromkeys(names)])


def _autocast_of(tensors: list[Tensor]) -> torch.dtype | None:
    kind = "cuda" if any(tensor.is_cuda for tensor in tensors) else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def _should_decompose(func: OpOverload, autocast: torch.dtype | None) -> bool:
    """The table lacks it, and its values and gradient are those of other ops."""
    if _core.has_op(str(func)) or func is aten.item.default:
        return False
    is_cast = autocast and any(map(func.has_kernel_for_dispatch_key, _AUTOCAST_KEYS))
    return func._can_decompose() and not is_cast


def _has_symbols(result: Any) -> bool:
    return any(
        isinstance(x, SYMBOLIC) and x.node.expr.free_symbols for x in leaves(result)
    )


class Recorder(SchemaCheckMode):
    """PyTorch has slots for three classes of mode here. It inherits only the slot."""

    def __init__(self, fakes: Fakes) -> None:
        TorchDispatchMode.__init__(self, DispatchKey.PreDispatch)
        self.recorded: list[Op] = []
        self.line = Line()
        self.checkpoint = 0
        self._fakes = fakes
        self._subject = ""
        self._requiring_grad: set[Value] = set()

    def data_of(self, fake: Tensor) -> Tensor:
        """`x.data` reaches no op. It is `detach`, but counts its own versions."""
        with self:
            result = fake.detach()
        self.recorded[-1].function = lambda tensor: tensor.data
        return result

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is aten.lift_fresh.default and not isinstance(args[0], FakeTensor):
            result = func(*args)
            self._fakes.define(result).constant = args[0]
            return result
        if torch.Tag.inplace_view in func.tags:
            return self._view_in_place(func, args, kwargs)
        autocast = _autocast_of(tensors_in((args, kwargs)))
        if func is aten.scaled_dot_product_attention.default and autocast and args[3:]:
            args = (*args[:3], self._narrowed(args[3], autocast), *args[4:])
        if _should_decompose(func, autocast):
            return self._decompose(func, args, kwargs)
        return self._record(func, args, kwargs, autocast)

    def _decompose(self, func: Any, args: Any, kwargs: Any) -> Any:
        outer, self._subject = self._subject, self._subject or str(func)
        with self:
            result = func.decompose(*args, **kwargs)
        self._subject = outer
        return result

    def _narrowed(self, mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
        """No result's type shows this cast, which makes the least f32 infinite."""
        if mask is None or mask.dtype in (torch.bool, torch.float64):
            return mask
        with self:
            return mask.to(dtype)

    def _view_in_place(self, func: Any, args: Any, kwargs: Any) -> Tensor:
        """Records the plain view, which the Python object stands for from here on."""
        fake, value = args[0], self._fakes.describe(args[0])
        if func is aten.detach_.default and not fake.requires_grad:
            return fake
        if func not in _VIEWS_IN_PLACE or value in self._fakes.inputs_beside(value):
            raise Untraceable(f"{func} changes what a tensor is a view of")
        view = self._record(_VIEWS_IN_PLACE[func], args, kwargs, None)
        bind(fake, self._fakes.describe(view))
        return func(*args, **kwargs)

    def _record(
        self, func: Any, args: Any, kwargs: Any, cast: torch.dtype | None
    ) -> Any:
        describe = self._fakes.describe
        given = {describe(fake): fake for fake in tensors_in((args, kwargs))}
        op = Op(
            func,
            mapped(tuple(args), describe),
            dict(mapped(kwargs, describe)),
            func,
            subject=self._subject or str(func),
            tracked=frozenset(v for v, fake in given.items() if fake.requires_grad),
            has_gradient=torch.is_grad_enabled(),
            autocast=cast,
            checkpoint=self.checkpoint,
            line=self.line,
        )
        op.written = _written_by(op)
        self._requiring_grad |= op.tracked
        # Eager's own composites are in C++. Only those in Python take symbols.
        is_plain = not any(v.obstacle or v.number is not None for v in op.operands)
        with no_python_dispatcher() if is_plain else contextlib.nullcontext():
            result = func(*args, **kwargs)

        op.results = [known(x) or self._fakes.define(x) for x in tensors_in(result)]
        has_effect = result is None and (op.operands or "_print" in op.subject)
        if not (op.made or op.written or has_effect or _has_symbols(result)):
            return result  # It had nothing to do, or it was about constant sizes.
        self._note_views(op)
        if any(v.base for v in op.made) and not func.is_view and func._can_decompose():
            # Like `einsum("ii->i")` or `meshgrid`, which to the table give new tensors.
            return self._decompose(func, args, kwargs)
        op.obstacle = obstacle_to(op) or self._check_memory(op, given)
        if _has_symbols(result):
            op.obstacle = "it reads a tensor's value into Python"
        self.recorded.append(op)
        return result

    def _note_views(self, op: Op) -> None:
        detaches = op.overload is aten.detach.default or not op.has_gradient
        for value in op.made:
            bases = [each for each in op.operands if each.memory is value.memory]
            if bases:
                value.base, value.is_detached = bases[0], detaches
            elif op.name == "to" and "copy" not in op.arguments:
                # The table knows no devices, and might give the same tensor back.
                op.kwargs["copy"] = True

    def _check_memory(self, op: Op, given: dict[Value, Tensor]) -> str:
        if op.arguments.get("storage_offset") is not None:
            value = op.operands[0]
            if value.base or self._fakes.inputs_beside(value):
                return "it counts from the start of a storage"
        for value in op.written:
            *views, root = value.chain()
            is_detached = any(view.is_detached for view in views)
            if op.has_gradient and given[value].requires_grad:
                others = self._fakes.inputs_beside(value)
                if not all(each is root or each.requires_grad for each in others):
                    raise Untraceable("it gives a gradient to inputs that overlap")
                if is_detached:
                    return "it gives a gradient to a detached view"
            elif is_detached or not op.has_gradient:
                op.hides_write |= not self._requiring_grad.isdisjoint([*views, root])
        return ""
