"""What autograd needs to know about a piece's ops."""

from collections.abc import Collection

from ._aten import Op
from ._piece import Piece

_LINEAR = frozenset(
    {"_to_copy", "add", "cat", "clone", "mean", "neg", "stack", "sub", "sum", "type_as"}
)


def _is_norm(op: Op) -> bool:
    return "batch_norm" in op.overload._opname or "instance_norm" in op.overload._opname


def _users(piece: Piece) -> dict[int, list[Op]]:
    """The ops that take each written input."""
    places = {piece._inputs[i]: i for i in piece.written}
    users: dict[int, list[Op]] = {i: [] for i in piece.written}
    for op in piece._ops:
        for value in places.keys() & op.operands:
            users[places[value]].append(op)
    return users


def versioned_writes(piece: Piece) -> list[int]:
    """The written inputs whose version PyTorch raises: all but running statistics."""
    return [i for i, ops in _users(piece).items() if not all(map(_is_norm, ops))]


def overwritten_operands(piece: Piece) -> list[int]:
    """The written inputs whose old values may matter: no statistics or counters."""
    return [
        i
        for i, ops in _users(piece).items()
        if not all(
            op.written == [piece._inputs[i]]
            or (_is_norm(op) and piece._inputs[i] in op.written)
            for op in ops
        )
    ]


def reach_of(piece: Piece, outputs: Collection[int]) -> frozenset[int]:
    """The inputs that get a gradient from these outputs."""
    return frozenset().union(*(piece.depends[i] for i in outputs))


def feeds(piece: Piece, output: int, others: Collection[int]) -> bool:
    """Whether the output gets a gradient from any of the others."""
    live = {piece._outputs[i] for i in others if i != output}
    for op in reversed(piece._ops):
        if op.has_gradient and any(r in live and not r.is_detached for r in op.results):
            live |= op.tracked
    return piece._outputs[output] in live


def zeros_are_exact(piece: Piece, used: Collection[int]) -> bool:
    """Whether zeros can stand for the other outputs' gradients, as 0 * inf is NaN."""
    reached = reach_of(piece, used)
    live = {piece._outputs[i] for i in used}
    idle = {
        value.memory
        for i, value in enumerate(piece._outputs)
        if i not in used and piece.depends[i] & reached
    }
    for op in reversed(piece._ops):
        if not op.has_gradient or not op.tracked:
            continue
        if any(result in live and not result.is_detached for result in op.results):
            live |= op.tracked
        elif any(result.memory in idle for result in op.results):
            if not op.overload.is_view and op.overload._opname not in _LINEAR:
                return False
            idle |= {value.memory for value in op.tracked}
    return True
