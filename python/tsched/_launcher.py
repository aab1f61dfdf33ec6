"""Launches a piece's halves on PyTorch's tensors and its current stream."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._blocks import (
    SMALL_INPUT,
    SMALL_RESULT,
    Block,
    Blocks,
    Layout,
    Results,
    scratch_block,
)
from ._capture import compiling_for, free_outside_captures, is_capturing
from ._effects import reach_of
from ._options import Options
from ._piece import Piece, Slot


class IndexFault(_core.FaultError, IndexError):
    """For a bad index, some of PyTorch's ops raise IndexError and some RuntimeError."""


def _is_lazy(tensor: Tensor) -> bool:
    """Its values are not those in its memory."""
    return tensor.is_neg() or tensor._is_zerotensor()


def _compile(
    piece: Piece, outputs: Collection[int], options: Options
) -> _core.Function:
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    chosen = _core.Options(
        memory_budget=options.memory_budget,
        streams=options.streams,
        scheme=options.scheme,
        deterministic=options.deterministic or is_deterministic,
        strict=options.strict,
    )
    wanted = sorted(reach_of(piece, outputs))
    device = piece.device.index if piece.device.type == "cuda" else -1
    with compiling_for(piece.device):
        return _core.Function(
            _core.Model(piece.program), wanted, sorted(outputs), device, chosen
        )


class Launcher:
    """A piece's plan, with a backward from `outputs`. Call it with grad mode off.

    It reads `weights` where they lie, in both halves. Backward sees every other input
    as forward did.
    """

    def __init__(
        self,
        piece: Piece,
        outputs: Collection[int],
        weights: Collection[int],
        options: Options,
    ) -> None:
        self._function = function = _compile(piece, outputs, options)
        free_outside_captures(self, function)
        self._device = piece.device
        self._written = piece.written
        self._has_run = False
        self.is_random = function.is_random
        ports, result_ports = function.inputs, function.results
        slots = [
            *piece.inputs,
            *[Slot("seed", torch.int64, (), (), False)] * function.is_random,
            *piece.outputs,
        ]
        # Forward's list has the inputs and the results. Backward's goes on with the
        # inputs' gradients.
        self._layouts = [
            Layout.of(port, slot)
            for port, slot in zip(ports + result_ports, slots, strict=True)
        ]
        self._inputs, self._results = len(ports), len(result_ports)
        layouts = dict(enumerate(self._layouts))

        free = [
            i
            for i in range(self._inputs)
            if i not in weights and not ports[i].is_written
        ]
        saved = {i: layouts[i] for i in free if ports[i].is_saved}
        staged = {
            i: layouts[i]
            for i in free
            if i not in saved and layouts[i].bytes <= SMALL_INPUT
        }
        self.saved_weights = [i for i in weights if ports[i].is_saved]
        self._copied = [*saved, *staged]
        self._outputs = Results(
            {i: layouts[i] for i in range(self._inputs, len(slots))}
        )
        self._saved = Block(function.saved_bytes, saved)
        self._forward = scratch_block(
            function.forward_bytes, staged | self._outputs.staged
        )

        self._incoming = [
            i for i, port in enumerate(result_ports, self._inputs) if port.has_gradient
        ]
        staged = {
            i: layouts[i] for i in self._incoming if layouts[i].bytes <= SMALL_RESULT
        }
        self._gradients = Results(
            {
                len(slots) + i: layouts[i]
                for i, port in enumerate(ports)
                if port.has_gradient
            }
        )
        self._backward = scratch_block(
            function.backward_bytes, staged | self._gradients.staged
        )

    def report(self) -> _core.Report:
        return self._function.report()

    def forward(
        self, inputs: Sequence[Tensor], seed: Tensor | None
    ) -> tuple[list[Tensor], Tensor]:
        """The outputs, and what backward needs."""
        given: list[Any] = [*inputs, seed] if self.is_random else [*inputs]
        split, tensors = self._inputs, given + [None] * self._results
        with contextlib.closing(Blocks(self._device)) as blocks:
            saved, scratch = blocks.take(self._saved), blocks.take(self._forward)
            self._saved.place(saved, tensors)
            self._forward.place(scratch, tensors)
            self._outputs.allocate(tensors, self._device)
            for i in self._copied:
                tensors[i].copy_(given[i])

            def run(stream: int) -> list[int]:
                lists = tensors[:split], tensors[split:]
                return self._function.forward(*lists, saved, scratch, stream)

            for i in self._launch(run, tensors):
                if i in self._written:
                    given[i].copy_(tensors[i])
            self._outputs.copy_out(tensors, self._device)
        return tensors[split:], saved

    def backward(
        self,
        inputs: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        saved: Tensor,
    ) -> list[Tensor | None]:
        """The inputs' gradients. It reads only the weights, and overwrites `saved`."""
        split, end = self._inputs, self._inputs + self._results
        tensors: list[Any] = [None] * (end + split)
        with contextlib.closing(Blocks(self._device)) as blocks:
            blocks.use(self._saved)
            scratch = blocks.take(self._backward)
            self._saved.place(saved, tensors)
            self._backward.place(scratch, tensors)
            self._gradients.allocate(tensors, self._device)
            for i in self.saved_weights:
                tensors[i] = inputs[i]
            for i in self._incoming:
                tensors[i] = self._take(i, gradients[i - split], tensors[i])

            def run(stream: int) -> list[int]:
                lists = tensors[:split], tensors[split:end], tensors[end:]
                return self._function.backward(*lists, saved, scratch, stream)

            self._launch(run, tensors)
            self._gradients.copy_out(tensors, self._device)
        return tensors[end:]

    def zeros(self, index: int) -> Tensor:
        return self._layouts[index].empty(self._device).zero_()

    def _take(
        self, index: int, gradient: Tensor | None, staged: Tensor | None
    ) -> Tensor:
        if staged is None:
            if gradient is not None and not _is_lazy(gradient):
                return gradient
            staged = self._layouts[index].empty(self._device)
        return staged.zero_() if gradient is None else staged.copy_(gradient)

    def _launch(self, run: Callable[[int], list[int]], tensors: list[Any]) -> list[int]:
        """Replaces tensors of unfit strides or address by copies, and says which."""
        index = self._device.index if self._device.type == "cuda" else None
        stream = 0 if index is None else torch._C._cuda_getCurrentRawStream(index)
        try:
            misfits = run(stream)
            for i in misfits:
                tensors[i] = self._layouts[i].empty(self._device).copy_(tensors[i])
            if misfits and run(stream):
                raise _core.Error("PyTorch's allocator gave misaligned memory")
            # On a GPU a later call raises a fault, and there may be no second.
            if not self._has_run and not is_capturing():
                self._has_run = True
                self._function.wait()
        except _core.FaultError as fault:
            raise IndexFault(*fault.args) from None
        return misfits
