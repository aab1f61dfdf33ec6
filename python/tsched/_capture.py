"""What may not happen during the user's capture of a CUDA graph."""

import contextlib
import weakref
from collections.abc import Iterator

import torch

from . import _core

_dropped: list[object] = []


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _drop(native: object) -> None:
    _dropped.append(native)
    if not is_capturing():
        _dropped.clear()


def free_outside_captures(owner: object, native: object) -> None:
    """Freeing the library's objects waits for the GPU, which would spoil a capture.

    The garbage collector may take the owner during one. `native` then stays until
    another is made or freed.
    """
    weakref.finalize(owner, _drop, native).atexit = False


@contextlib.contextmanager
def compiling_for(device: torch.device) -> Iterator[None]:
    """Makes a GPU current, and ready for autotuning: idle, and with its memory free."""
    if device.type != "cuda":
        yield
        return
    with torch.cuda.device(device):
        if is_capturing():
            raise _core.Error(
                "tsched cannot compile during a CUDA graph's capture: "
                "make the same calls once before it"
            )
        _dropped.clear()
        torch.cuda.current_stream().synchronize()
        torch.cuda.empty_cache()
        yield
