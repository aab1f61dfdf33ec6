"""The fake tensors of a trace, and the Value that each stands for."""

from typing import Any

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ._aten import SYMBOLIC, TYPE_CODES, Value

_REAL = (torch.Tensor, torch.nn.Parameter)
_NUMBER_TYPES = {int: torch.int64, float: torch.float64, bool: torch.bool}
# Not a table: a factory function returns another tensor if anything holds its result.
_VALUE = "_tsched_value"


class Untraceable(Exception):
    """Something reaches beyond one node, so PyTorch must run the whole graph."""


def obstacle_in(tensor: torch.Tensor) -> str:
    if type(tensor) not in (*_REAL, FakeTensor):
        return f"{type(tensor).__name__} is a tensor subclass"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "tsched has only dense tensors"
    if tensor.dtype not in TYPE_CODES or tensor.is_neg():
        return f"tsched lacks {'negated views' if tensor.is_neg() else tensor.dtype}"
    if not all(isinstance(size, int) for size in (*tensor.shape, *tensor.stride())):
        return "a size depends on data"
    return ""


def known(fake: torch.Tensor) -> Value | None:
    return getattr(fake, _VALUE, None)


def bind(fake: torch.Tensor, value: Value) -> None:
    setattr(fake, _VALUE, value)


class Fakes:
    def __init__(self) -> None:
        self.shapes = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self.shapes, static_shapes=True)
        self.unseen = 0
        """Counts the tensors and numbers that were described before an op made them."""
        self._inputs: dict[object, list[Value]] = {}
        self._numbers: dict[Any, Value] = {}
        self._memories: dict[torch.UntypedStorage, object] = {}

    def add_input(self, real: torch.Tensor, memory: object = None) -> torch.Tensor:
        """Inputs that overlap are given the same `memory`."""
        fake = self._like(real)
        value = self.define(fake, memory)
        self._inputs.setdefault(value.memory, []).append(value)
        return fake

    def inputs_beside(self, value: Value) -> list[Value]:
        """Those that it may share elements with."""
        return self._inputs.get(value.memory, [])

    def _like(self, real: torch.Tensor) -> torch.Tensor:
        if obstacle := obstacle_in(real):
            if type(real) not in _REAL and not is_traceable_wrapper_subclass(real):
                raise Untraceable(obstacle)
            return self.mode.from_tensor(real, static_shapes=True)
        with self.mode, torch.enable_grad():
            layout = real.shape, real.stride()
            fake = torch.empty_strided(*layout, dtype=real.dtype, device=real.device)
            if real.is_leaf or 0 in real.stride():
                return fake.requires_grad_(real.requires_grad)
            return fake.copy_(fake.new_empty((), requires_grad=True))

    def define(self, fake: torch.Tensor, memory: object = None) -> Value:
        value = Value(fake.dtype, device=fake.device, obstacle=obstacle_in(fake))
        value.requires_grad = fake.requires_grad
        if not value.obstacle:
            value.shape, value.strides = tuple(fake.shape), fake.stride()
        if isinstance(fake, FakeTensor) and fake.layout == torch.strided:
            storage = fake.untyped_storage()
            value.memory = self._memories.setdefault(storage, memory or value.memory)
        bind(fake, value)
        return value

    def describe(self, leaf: Any) -> Any:
        """A Value for a tensor or a changing number. Anything else is itself."""
        if type(leaf) in _REAL:
            raise Untraceable("it uses a tensor that is none of its inputs")
        if isinstance(leaf, torch.Tensor):
            self.unseen += known(leaf) is None
            return known(leaf) or self.define(leaf)
        if not isinstance(leaf, SYMBOLIC):
            return leaf
        number, kind = leaf.node.expr, leaf.node.pytype
        if not number.free_symbols:
            return kind(number)
        if number not in self._numbers:
            self.unseen += 1
            self._numbers[number] = Value(_NUMBER_TYPES[kind], number=number)
        return self._numbers[number]
