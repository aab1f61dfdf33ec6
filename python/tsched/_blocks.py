"""The memory of a call, which all comes from PyTorch's allocator and is the call's own.

A CUDA graph has its addresses built in. The allocator gives a loop the same large
blocks step after step, but small tensors land anywhere. So those are staged in the
call's block, and copied in or out.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from . import _core
from ._capture import is_capturing
from ._piece import Slot

# Up to here, PyTorch's allocator draws on the pool that every kept loss shifts.
SMALL_RESULT = 1 << 20
# A batch may be a slice of a data set, at a new address each time. Copying this much
# takes some 20 µs.
SMALL_INPUT = 32 << 20
_LARGE_BLOCK = 256 << 20
_ALIGNMENT = 256


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, port: _core.Port, slot: Slot) -> "Layout":
        """An axis of one element keeps its stride, which shows the memory format."""
        axes = zip(slot.shape, slot.strides, port.strides, strict=True)
        return cls(
            slot.dtype,
            slot.shape,
            tuple(
                given if size == 1 and given else dense for size, given, dense in axes
            ),
        )

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def empty(self, device: torch.device) -> torch.Tensor:
        return torch.empty_strided(
            self.shape, self.strides, dtype=self.dtype, device=device
        )


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Block:
    """One allocation: the plan's bytes, then staged tensors by their place in a list."""

    def __init__(self, size: int, staged: Mapping[int, Layout]) -> None:
        self.size = _aligned(size)
        self._staged: dict[
            torch.dtype, list[tuple[int, tuple[int, ...], tuple[int, ...], int]]
        ] = {}
        for i, layout in staged.items():
            offset = self.size // layout.dtype.itemsize
            self._staged.setdefault(layout.dtype, []).append(
                (i, layout.shape, layout.strides, offset)
            )
            self.size += _aligned(layout.bytes)

    def empty(self, device: torch.device) -> torch.Tensor:
        return torch.empty(max(self.size, _ALIGNMENT), dtype=torch.uint8, device=device)

    def place(self, block: torch.Tensor, tensors: list[Any]) -> None:
        for dtype, staged in self._staged.items():
            typed = block.view(dtype)
            start = int(typed.storage_offset())
            for i, shape, strides, offset in staged:
                tensors[i] = typed.as_strided(shape, strides, start + offset)


def scratch_block(size: int, staged: Mapping[int, Layout]) -> Block:
    """A block that lasts for one call. It is never small, so that its address recurs."""
    return Block(max(size, SMALL_RESULT + 1), staged)


class Results:
    """What a half gives. Each has its own memory, so that keeping one keeps no other."""

    def __init__(self, layouts: Mapping[int, Layout]) -> None:
        self.staged = {
            i: layout for i, layout in layouts.items() if layout.bytes <= SMALL_RESULT
        }
        self._direct = {
            i: layout for i, layout in layouts.items() if i not in self.staged
        }
        dtypes = dict.fromkeys(layout.dtype for layout in self.staged.values())
        self._groups = [
            {i: each for i, each in self.staged.items() if each.dtype == dtype}
            for dtype in dtypes
        ]

    def allocate(self, tensors: list[Any], device: torch.device) -> None:
        for i, layout in self._direct.items():
            tensors[i] = layout.empty(device)

    def copy_out(self, tensors: list[Any], device: torch.device) -> None:
        for group in self._groups:
            copies = [layout.empty(device) for layout in group.values()]
            torch._foreach_copy_(copies, [tensors[i] for i in group])
            for i, copy in zip(group, copies, strict=True):
                tensors[i] = copy


@functools.cache
def _pool_of(stream: torch.cuda.Stream) -> torch.cuda.Stream:
    """The allocator has a pool for each stream. This one exists only for that."""
    return torch.cuda.Stream(stream.device, priority=-1)


class Blocks:
    """Allocates a half's blocks, for work that is launched before `close`.

    Large ones have a pool to themselves. Otherwise a batch or an optimizer's state
    would be carved out of a free one, and the next step would need a second.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: torch.cuda.Stream | None = None

    def close(self) -> None:
        if self._stream is not None:
            _pool_of(self._stream).wait_stream(self._stream)

    def take(self, block: Block) -> torch.Tensor:
        if not self.use(block):
            return block.empty(self._device)
        assert self._stream is not None
        with torch.cuda.stream(pool := _pool_of(self._stream)):
            memory = block.empty(self._device)
        self._stream.wait_stream(pool)
        return memory

    def use(self, block: Block) -> bool:
        """Notes that the half works on the block, and says if that is in the pool."""
        if block.size < _LARGE_BLOCK or self._device.type != "cuda" or is_capturing():
            return False
        self._stream = torch.cuda.current_stream(self._device)
        return True
