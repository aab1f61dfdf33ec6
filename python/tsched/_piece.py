"""A run of ATen ops that tsched compiles as one function."""

import functools
import itertools
import operator
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ._aten import Op, Value, mapped, tensors_in
from ._program import program_of

aten = torch.ops.aten


@dataclass(frozen=True)
class Slot:
    """An input or an output of a piece.

    The strides are those that it has in PyTorch, and an output's are dense.
    """

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool
    """A gradient flows from this output, or to this input."""


@dataclass(frozen=True, eq=False)
class Piece:
    """All its tensors are on its device and have elements.

    Its outputs share memory with nothing.
    """

    program: str
    device: torch.device
    inputs: list[Slot]
    outputs: list[Slot]
    written: list[int]
    """The inputs that it changes.

    They require no gradient, and overlap no other input.
    """
    depends: list[frozenset[int]]
    """For each output, the inputs that its gradient reaches."""
    is_random: bool
    _ops: list[Op]
    _inputs: list[Value]
    _outputs: list[Value]

    def eager(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """Does the same in PyTorch."""
        held: dict[Value, Any] = {
            v: t if v.number is None else t.item()
            for v, t in zip(self._inputs, tensors, strict=True)
        }
        last_use = {value: op for op in self._ops for value in op.operands}
        last_use.update(dict.fromkeys(self._outputs))  # type: ignore[arg-type]
        records = torch.is_grad_enabled()
        for (has_gradient, dtype), ops in itertools.groupby(
            self._ops, lambda op: (op.has_gradient, op.autocast)
        ):
            with (
                torch.set_grad_enabled(records and has_gradient),
                torch.autocast(
                    self.device.type,
                    dtype,
                    enabled=dtype is not None,
                    cache_enabled=False,
                ),
            ):
                for op in ops:
                    args, kwargs = mapped(
                        (op.args, op.kwargs),
                        lambda x: held[x] if isinstance(x, Value) else x,
                    )
                    held.update(
                        zip(
                            op.results,
                            tensors_in(op.function(*args, **kwargs)),
                            strict=True,
                        )
                    )
                    for value in op.operands:
                        if last_use[value] is op:
                            held.pop(value, None)
        return [
            _fitted(held[value], slot)
            for value, slot in zip(self._outputs, self.outputs, strict=True)
        ]


def _fitted(tensor: torch.Tensor, slot: Slot) -> torch.Tensor:
    tensor = tensor if slot.requires_grad else tensor.detach()
    return (
        tensor
        if tensor.stride() == slot.strides
        else tensor.new_empty_strided(slot.shape, slot.strides).copy_(tensor)
    )


def _dense(value: Value) -> tuple[int, ...]:
    """The nearest strides without gaps or overlaps.

    An axis of one element keeps its own, as PyTorch reads meaning there.
    """
    strides, step = list(value.strides), 1
    for axis in sorted(
        range(len(strides)), key=lambda axis: (value.strides[axis], -axis)
    ):
        if value.shape[axis] > 1:
            strides[axis], step = step, step * value.shape[axis]
    return tuple(strides)


def _is_random(op: Op) -> bool:
    return torch.Tag.nondeterministic_seeded in op.overload.tags and (
        op.overload is not aten.scaled_dot_product_attention.default
        or bool(op.arguments.get("dropout_p"))
    )


class Draft:
    """Gathers the ops of a piece.

    A value that none of them makes comes from outside.
    """

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.makers: dict[Value, Op] = {}
        self.written: dict[Value, None] = {}
        """Those from outside."""
        self._outside: dict[Value, int] = {}
        self._readers: dict[object, set[Value]] = {}
        self._changed: set[object] = set()
        self._reaches: dict[Value, int] = {}
        """The values from outside that a gradient would flow to, as bits."""

    def admits(self, ops: Sequence[Op]) -> bool:
        """A piece's inputs are unrelated to it, so memory that it writes must come in
        as one tensor.
        """
        made = {value for op in ops for value in op.made}
        new = {
            value
            for op in ops
            for value in op.operands
            if value not in made and value not in self.makers
        }
        changed = {value.memory for op in ops for value in op.written}
        changed.update(value.memory for value in new if value.memory in self._changed)
        return all(
            len(
                self._readers.get(memory, set())
                | {value for value in new if value.memory is memory}
            )
            < 2
            for memory in changed
        )

    def add(self, op: Op) -> None:
        for value in op.operands:
            if value not in self.makers and value not in self._outside:
                self._outside[value] = len(self._outside)
                self._readers.setdefault(value.memory, set()).add(value)
                self._reaches[value] = (value in op.tracked) << self._outside[value]
        # Of `type_as` and the like, only the first operand's values count.
        borrows = op.name.endswith("_as") or op.overload is aten.to.other
        sources = op.operands[: 1 if borrows else None] if op.has_gradient else []
        reach = functools.reduce(operator.or_, map(self.reach, sources), 0)
        self.ops.append(op)
        for value in op.made:
            self.makers[value] = op
            self._reaches[value] = (
                reach if value.requires_grad and not value.is_detached else 0
            )
        for value in op.written:
            self._changed.add(value.memory)
            if self.root(value) in self._outside:
                self.written[self.root(value)] = None
            if value in op.results and value.dtype.is_floating_point:
                self._reaches[self._carrier(value)] |= reach

    def root(self, value: Value) -> Value:
        """What it is a view of, as far as these ops show."""
        while value in self.makers and value.base is not None:
            value = value.base
        return value

    def _carrier(self, value: Value) -> Value:
        while value in self.makers and value.base is not None and not value.is_detached:
            value = value.base
        return value

    def reach(self, value: Value) -> int:
        return self._reaches[self._carrier(value)]

    def finish(
        self,
        outputs: Mapping[Value, bool],
        device: torch.device,
        names: Mapping[Value, str],
        changing: Container[object],
    ) -> tuple[Piece, list[Value]]:
        """The piece, and the value for each input.

        `outputs` says of each whether its gradient is wanted. An output from outside is
        one that the ops write. The piece then writes a copy, and leaves its input
        alone. `changing` has the memories that any op of the trace writes.
        """
        ops = _needed(self.ops, outputs)
        used = {value for op in ops for value in op.operands}
        outside = [value for value in self._outside if value in used]
        # Rewrites must see the numbers, such as the 0 of an additive mask.
        numbers = {
            value: value.constant.item()
            for value in outside
            if value.constant is not None
            and not value.shape
            and value.dtype.is_floating_point
            and value.memory not in changing
            and not self._reaches[value]
        }
        sources = [v for v in outside if not v.is_empty and v not in numbers]
        sources = sources or [
            Value(torch.bool, constant=torch.tensor(False))
        ]  # A model must have an input.
        inputs = [replace(value) if value in outputs else value for value in sources]
        copies = [
            _op(aten.clone.default, (a,), {}, b)
            for a, b in zip(inputs, sources, strict=True)
            if a is not b
        ]
        empties = [value for value in outside if value.is_empty]
        ops = [
            *copies,
            *(
                _op(aten.empty.memory_format, (v.shape,), _like(v, device), v)
                for v in empties
            ),
            *(
                _op(aten.full.default, ((), number), _like(v, device), v)
                for v, number in numbers.items()
            ),
            *ops,
        ]

        bits = [1 << self._outside.get(value, len(self._outside)) for value in sources]
        reaches = [
            self.reach(value) if is_wanted else 0
            for value, is_wanted in outputs.items()
        ]
        depends = [
            frozenset(i for i, bit in enumerate(bits) if reach & bit)
            for reach in reaches
        ]
        wanted = frozenset().union(*depends)
        titles = [names.get(value, f"input {i}") for i, value in enumerate(sources)]
        piece = Piece(
            program_of(dict(zip(inputs, titles, strict=True)), ops, list(outputs)),
            device,
            [
                Slot(titles[i], v.dtype, v.shape, v.strides, i in wanted)
                for i, v in enumerate(inputs)
            ],
            [
                Slot(str(i), v.dtype, v.shape, _dense(v), bool(depends[i]))
                for i, v in enumerate(outputs)
            ],
            [i for i, value in enumerate(inputs) if value in self.written],
            depends,
            any(map(_is_random, ops)),
            ops,
            inputs,
            list(outputs),
        )
        return piece, sources


def _like(value: Value, device: torch.device) -> dict[str, Any]:
    return {"dtype": value.dtype, "device": device}


def _op(
    overload: torch._ops.OpOverload,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    result: Value,
) -> Op:
    return Op(overload, args, kwargs, overload, [result])


def _needed(ops: Sequence[Op], outputs: Iterable[Value]) -> list[Op]:
    live, kept = set(outputs), []
    for op in reversed(ops):
        if op.written or not op.results or live.intersection(op.results):
            kept.append(op)
            live.update(op.operands)
    return kept[::-1]
