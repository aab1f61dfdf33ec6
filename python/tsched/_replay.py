"""Runs a piece again in PyTorch, for what its plan cannot tell."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ._piece import Piece


def saved_by_pytorch(piece: Piece, inputs: Sequence[Tensor]) -> frozenset[int]:
    """The inputs that PyTorch's own backward would read."""
    for tensor, slot in zip(inputs, piece.inputs, strict=True):
        tensor.requires_grad_(slot.requires_grad)
    address = torch._C._storage_address  # type: ignore[attr-defined]
    saved: set[int] = set()

    def note(tensor: Tensor) -> None:
        saved.add(address(tensor))

    with (
        torch.random.fork_rng([piece.device] if piece.device.type == "cuda" else []),
        torch.autograd.graph.saved_tensors_hooks(note, lambda packed: packed),
        torch.enable_grad(),
    ):
        piece.eager(*inputs)
    return frozenset(i for i, tensor in enumerate(inputs) if address(tensor) in saved)


def backward_in_pytorch(
    piece: Piece,
    inputs: Sequence[Tensor],
    given: Mapping[int, Tensor],
    retaining: Mapping[int, Tensor],
) -> list[Tensor | None]:
    """The gradients of the inputs that require one, from those `given` for outputs.

    The outputs in `retaining` are given the part of their `grad` that comes through
    other outputs.
    """
    with torch.enable_grad():
        # One input may be another, or be computed from it.
        own = [x.view_as(x) for x in inputs]
        outputs = piece.eager(*own)
    wanted = [
        x for x, slot in zip(own, piece.inputs, strict=True) if slot.requires_grad
    ]
    found = torch.autograd.grad(
        [outputs[i] for i in given],
        wanted + [outputs[i] for i in retaining],
        list(given.values()),
        create_graph=torch.is_grad_enabled(),
        allow_unused=True,
    )
    for (i, output), total in zip(retaining.items(), found[len(wanted) :], strict=True):
        if total is not None:
            rest = total - given.get(i, 0)
            output.grad = rest if output.grad is None else output.grad + rest
    return list(found[: len(wanted)])
