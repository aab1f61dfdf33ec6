"""A piece as one node of autograd's graph."""

import functools
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._effects import (
    feeds,
    overwritten_operands,
    reach_of,
    versioned_writes,
    zeros_are_exact,
)
from ._launcher import Launcher
from ._ledger import Ledger, Reason, Unsupported
from ._options import Options
from ._piece import Piece
from ._replay import backward_in_pytorch, saved_by_pytorch


def saves_through_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def _versions(tensors: Sequence[Tensor]) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _alias(tensor: Tensor) -> Tensor:
    """Has the tensor's memory and history, but not its version."""
    if tensor.is_inference():
        return tensor.clone()
    alias: Tensor = (
        torch.ops.aten._unsafe_view.default(tensor, tensor.shape)
        if tensor.requires_grad
        else tensor.data
    )
    return alias


def _witness(tensor: Tensor) -> Tensor:
    """Has the tensor's version, and keeps neither its memory nor its history alive."""
    if tensor.is_inference():
        return tensor
    witness = tensor.detach()
    witness.data = tensor.new_empty(0)
    return witness


def _need_of_pytorch(given: dict[int, Tensor], retaining: dict[int, Tensor]) -> str:
    if torch.is_grad_enabled():
        return "create_graph asks for its own gradient"
    if not all(map(torch._C._has_storage, given.values())):
        return "a gradient is sparse or batched"
    return "retain_grad asks for a gradient between outputs" if retaining else ""


@dataclass
class _Pending:
    """A forward that awaits its backward. Its memory is among the saved tensors."""

    launcher: Launcher
    inputs: list[Tensor]
    """With witnesses for those that are no weights."""
    versions: list[int]
    outputs: dict[int, weakref.ref[Tensor]]


class CompiledPiece:
    """Does what `piece.eager` does. `weights` names the inputs that seldom move."""

    def __init__(
        self, piece: Piece, weights: Collection[str], options: Options, ledger: Ledger
    ) -> None:
        self._piece, self._options, self._ledger = piece, options, ledger
        unwritten = [i for i in range(len(piece.inputs)) if i not in piece.written]
        self._weights = frozenset(
            i for i in unwritten if piece.inputs[i].name in weights
        )
        self._activations = [i for i in unwritten if i not in self._weights]
        self._overwritten = overwritten_operands(piece)
        self._versioned = versioned_writes(piece)
        self._wanted = [i for i, slot in enumerate(piece.inputs) if slot.requires_grad]
        self._constant = [
            i for i, slot in enumerate(piece.outputs) if not slot.requires_grad
        ]
        self._differentiable = frozenset(range(len(piece.outputs))).difference(
            self._constant
        )
        self._whole = self._expected = self._compile(self._differentiable)
        # By the outputs that backward gets a gradient for: a plan, and the inputs that
        # they reach.
        self._launchers = {self._differentiable: (self._whole, frozenset(self._wanted))}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        if not self._wanted:
            return self._run(self._whole, inputs, self._seed())[0]
        kept = [_alias(inputs[i]) for i in self._activations]
        kept += [inputs[i].clone() for i in self._overwritten]
        outputs: Sequence[Tensor] = TschedFunction.apply(
            self, inputs, kept, *[inputs[i] for i in self._wanted]
        )
        return outputs

    def forward(
        self, ctx: Any, inputs: Sequence[Tensor], kept: list[Tensor]
    ) -> tuple[Tensor, ...]:
        # A checkpoint repeats this call during backward, and must then be given as much
        # to save.
        launcher = self._whole if saves_through_hooks() else self._expected
        seed = self._seed()
        outputs, saved = self._run(launcher, inputs, seed)
        held = list(inputs)
        for i in self._activations:
            held[i] = _witness(held[i])
        watched = {i: weakref.ref(outputs[i]) for i in self._differentiable}
        ctx.pending = _Pending(launcher, held, _versions(held), watched)
        ctx.save_for_backward(saved, seed, *kept)
        ctx.mark_non_differentiable(*[outputs[i] for i in self._constant])
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    def backward(
        self, ctx: Any, gradients: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        saved, seed, *kept = ctx.saved_tensors
        pending: _Pending = ctx.pending
        changed = self._changed_inputs(pending)
        is_retained = torch._C._autograd._get_current_graph_task_keep_graph()
        if not is_retained:
            del ctx.pending
        given = {
            i: gradient
            for i in self._differentiable
            if (gradient := gradients[i]) is not None
        }
        if not given:
            return [None] * len(self._wanted)
        retaining = self._retaining(ctx, pending, given)
        if cause := _need_of_pytorch(given, retaining):
            self._refuse(changed)
            self._leave_backward(cause)
            inputs = self._inputs_again(pending, kept)
            return backward_in_pytorch(self._piece, inputs, given, retaining)

        launcher, reached = self._launcher_for(frozenset(given))
        if changed and pending.launcher is self._whole:
            launcher = self._whole
        self._expected = launcher
        if launcher is not pending.launcher:
            self._refuse(changed)
            saved = launcher.forward(self._inputs_again(pending, kept), seed)[1]
        elif is_retained:
            saved = saved.clone()
        found = launcher.backward(pending.inputs, gradients, saved)
        for i in reached:
            if found[i] is None:
                found[i] = launcher.zeros(i)
        return [found[i] if i in reached else None for i in self._wanted]

    def _compile(self, outputs: frozenset[int]) -> Launcher:
        launcher = Launcher(self._piece, outputs, self._weights, self._options)
        self._ledger.add_plan(launcher)
        return launcher

    def _launcher_for(self, used: frozenset[int]) -> tuple[Launcher, frozenset[int]]:
        if used not in self._launchers:
            is_served = zeros_are_exact(self._piece, used)
            launcher = self._whole if is_served else self._compile(used)
            self._launchers[used] = launcher, reach_of(self._piece, used)
        return self._launchers[used]

    def _seed(self) -> Tensor | None:
        """From PyTorch's generator, which seeds, checkpoints and captures all know."""
        if not self._whole.is_random:
            return None
        return torch.empty((), dtype=torch.int64, device=self._piece.device).random_()

    def _run(
        self, launcher: Launcher, inputs: Sequence[Tensor], seed: Tensor | None
    ) -> tuple[list[Tensor], Tensor]:
        results = launcher.forward(inputs, seed)
        if self._versioned:
            torch.autograd.graph.increment_version([inputs[i] for i in self._versioned])
        return results

    def _inputs_again(self, pending: _Pending, kept: list[Tensor]) -> list[Tensor]:
        """For a second forward, which must write nothing of the user's."""
        inputs = pending.inputs.copy()
        for i, tensor in zip(self._activations + self._overwritten, kept, strict=True):
            inputs[i] = tensor
        for i in self._piece.written:
            inputs[i] = inputs[i].detach().clone()
        return inputs

    def _changed_inputs(self, pending: _Pending) -> list[int]:
        """Those written since forward. Raises for weights, and where PyTorch would."""
        versions = _versions(pending.inputs)
        if versions == pending.versions:
            return []
        pairs = enumerate(zip(versions, pending.versions, strict=True))
        changed = [
            i
            for i, (now, then) in pairs
            if now != then and i not in self._piece.written
        ]
        needed = {*self._wanted, *pending.launcher.saved_weights} & self._weights
        self._refuse(needed.intersection(changed))
        if changed:
            self._refuse(self._saved_by_pytorch.intersection(changed))
        return changed

    def _refuse(self, changed: Collection[int]) -> None:
        if changed:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been "
                "modified by an inplace operation: "
                f"{self._piece.inputs[min(changed)].name} has changed since forward"
            )

    @functools.cached_property
    def _saved_by_pytorch(self) -> frozenset[int]:
        examples = [self._whole.zeros(i) for i in range(len(self._piece.inputs))]
        return saved_by_pytorch(self._piece, examples)

    def _retaining(
        self, ctx: Any, pending: _Pending, given: Collection[int]
    ) -> dict[int, Tensor]:
        """The outputs that retain a gradient which flows to them inside the piece."""
        return {
            i: output
            for i, reference in pending.outputs.items()
            if (output := reference()) is not None
            and output.retains_grad
            and output.grad_fn is ctx
            and feeds(self._piece, i, given)
        }

    def _leave_backward(self, cause: str) -> None:
        if self._whole.is_random:
            raise Unsupported(
                f"PyTorch must run this backward, as {cause}, but it cannot repeat "
                "tsched's random numbers: make the forward call under "
                'torch.compiler.set_stance("force_eager")'
            )
        self._ledger.leave(Reason("backward", cause))


class TschedFunction(torch.autograd.Function):
    """Its name is what users see in `grad_fn`."""

    @staticmethod
    def forward(
        ctx: Any,
        piece: CompiledPiece,
        inputs: Sequence[Tensor],
        kept: list[Tensor],
        *_: Tensor,
    ) -> Any:
        ctx.piece = piece
        return piece.forward(ctx, inputs, kept)

    @staticmethod
    @torch.compiler.disable  # A compiled function may call `backward` itself.
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        return None, None, None, *ctx.piece.backward(ctx, gradients)
