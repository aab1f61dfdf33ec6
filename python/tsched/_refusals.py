"""Which ops tsched cannot take, and why."""

from collections.abc import Sequence

import torch

from . import _core
from ._aten import CPU, Op
from ._program import is_writable, program_of


def obstacle_to(op: Op) -> str:
    """What keeps it from being put to the table at all."""
    for value in (*op.operands, *op.results):
        if value.obstacle:
            return value.obstacle
    for name, argument in op.arguments.items():
        if not is_writable(argument):
            return f"the argument '{name}' is not supported"
        if name in ("sparse", "sparse_grad") and argument and op.tracked:
            return "its gradient is sparse"
    return _obstacle_of_empties(op)


def _obstacle_of_empties(op: Op) -> str:
    """tsched leaves out tensors with no elements, so autograd would miss them."""
    empty = {value for value in op.operands if value.is_empty}
    joins = op.name in ("cat", "concat", "concatenate")
    gives_nothing = all(value.is_empty for value in op.results)
    ignores_them = not op.tracked if gives_nothing else joins
    # An empty slice, as of a rotary embedding's rest, has no gradient of its own.
    needs_gradient = any(value.chain()[-1].is_empty for value in empty & op.tracked)
    if needs_gradient or (empty and not ignores_them):
        return "it reads a tensor with no elements"
    if any(v.is_empty and v.requires_grad and v.base is None for v in op.made):
        return "it gives a tensor with no elements, which needs a gradient"
    return ""


def is_on_cpu_scalars(op: Op) -> bool:
    values = (*op.operands, *op.results)
    are_scalars = all(
        v.device == CPU and not v.shape and not v.obstacle for v in values
    )
    return are_scalars and not op.written and not op.tracked


def _device_obstacle(op: Op, device: torch.device) -> str:
    only_read = set(op.operands).difference(op.written, op.tracked)
    for value in (*op.operands, *op.results):
        is_small = value.constant is not None or not value.shape
        can_be_brought = value in only_read and value.device == CPU and is_small
        if value.device != device and not can_be_brought:
            return f"it has a tensor on {value.device}, and the graph runs on {device}"
    return ""


def refuse(ops: Sequence[Op], device: torch.device) -> None:
    """Gives each such op its obstacle."""
    for op in ops:
        op.obstacle = op.obstacle or _device_obstacle(op, device)
    ops = [op for op in ops if not op.obstacle]
    made = {value for op in ops for value in op.made}
    inputs = dict.fromkeys(v for op in ops for v in op.operands if v not in made)
    names = {value: str(i) for i, value in enumerate(inputs)}
    for i, cause in _core.refusals(program_of(names, ops, [])):
        ops[i].obstacle = cause
