"""The ranks of a step, and the tensors whose values it holds in parts."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from . import _core


class Group:
    """The default process group, for ../src/ranks.cpp."""

    def __init__(self) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    def of_first_rank(self, message: bytes) -> bytes:
        box = [message]
        dist.broadcast_object_list(box)
        return box[0]

    def all_gather(self, source: memoryview, target: memoryview) -> None:
        parts = torch.frombuffer(target, dtype=torch.uint8).chunk(self.size)
        dist.all_gather(
            list(parts), torch.frombuffer(source, dtype=torch.uint8).clone()
        )

    def all_reduce(self, source: memoryview, target: memoryview) -> None:
        torch.frombuffer(target, dtype=torch.float32).copy_(self._total(source))

    def reduce_scatter(self, source: memoryview, target: memoryview) -> None:
        torch.frombuffer(target, dtype=torch.float32).copy_(
            self._total(source).chunk(self.size)[self.rank]
        )

    def _total(self, source: memoryview) -> torch.Tensor:
        total = torch.frombuffer(source, dtype=torch.float32).clone()
        dist.all_reduce(total)
        return total


_connections: weakref.WeakKeyDictionary[object, dict[int, _core.Ranks]] = (
    weakref.WeakKeyDictionary()
)


def ranks_on(device: int) -> _core.Ranks:
    """All steps share these, for as long as the default group lasts.

    Ending a communicator may wait for the other ranks, so it must not happen whenever
    one rank's garbage collector takes a step.
    """
    known = _connections.setdefault(dist.group.WORLD, {})
    if device not in known:
        known[device] = _core.connect(Group(), device)
    return known[device]


def take_from_first_rank(tensor: torch.Tensor) -> None:
    values = tensor.detach().contiguous()
    dist.broadcast(values, 0)
    tensor.detach().copy_(values)


def on_any_rank(holds: bool, device: torch.device) -> bool:
    count = torch.tensor(int(holds), device=device)
    dist.all_reduce(count)
    return bool(count.item())


def refuse_sharded(*_: object) -> NoReturn:
    raise RuntimeError(
        "this tensor is sharded, and the step holds its values. Call step.gather() on every rank to use it, or "
        "step.state_dicts(model) to save it"
    )


_ATTRIBUTES = "shape ndim dtype device layout is_cuda is_cpu is_meta is_sparse is_leaf requires_grad grad grad_fn"
_METHODS = "size dim numel nelement stride element_size is_floating_point is_complex is_contiguous requires_grad_"
_METADATA = {
    *(
        getattr(getattr(torch.Tensor, name), way)
        for name in _ATTRIBUTES.split()
        for way in ("__get__", "__set__")
    ),
    *(getattr(torch.Tensor, name) for name in _METHODS.split()),
}


class Sharded(torch.nn.Parameter):
    """The class of a tensor that has given up its memory, so that using its values is an error and no crash."""

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: Any = None,
    ) -> Any:
        if function not in _METADATA:
            refuse_sharded()
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Sharded(shape={tuple(self.shape)}, dtype={self.dtype})"


@dataclass(frozen=True)
class _Held:
    tensor: torch.Tensor
    kind: type[torch.Tensor]
    strides: tuple[int, ...]
    device: torch.device


class Shards:
    def __init__(self, state: _core.StepState) -> None:
        self._state = state
        self._held: dict[str, _Held] = {}

    def holds(self, name: str, tensor: torch.Tensor | None) -> bool:
        return name in self._held and self._held[name].tensor is tensor

    def take(self, name: str, tensor: torch.Tensor, like: torch.Tensor) -> None:
        """Keeps this rank's part, and leaves the tensor without memory. Its aliases keep theirs."""
        self._state.write(name, tensor.detach().cpu().contiguous())
        self._held[name] = held = _Held(
            tensor, type(tensor), like.stride(), like.device
        )
        _hollow(held)

    def gather(self) -> None:
        for name in sorted(self._held):
            held = self._held[name]
            self._fill(name, held, held.device)
            del self._held[name]

    @contextlib.contextmanager
    def on_cpu(self) -> Iterator[None]:
        """Makes the tensors whole for a while, with no memory on the device."""
        try:
            for name in sorted(self._held):
                self._fill(name, self._held[name], torch.device("cpu"))
            yield
        finally:
            for held in self._held.values():
                held.tensor.__class__ = held.kind
                _hollow(held)
            self.close()

    def open(self) -> None:
        """Gives the tensors their own classes back for one call, since Dynamo's guards check those."""
        for held in self._held.values():
            held.tensor.__class__ = held.kind

    def close(self) -> None:
        for held in self._held.values():
            held.tensor.__class__ = Sharded

    def _fill(self, name: str, held: _Held, device: torch.device) -> None:
        shape, dtype = held.tensor.shape, held.tensor.dtype
        values = torch.empty(shape, dtype=dtype, device="cpu")
        self._state.read(name, values)
        whole = torch.empty_strided(
            shape, held.strides, dtype=dtype, device=device
        ).copy_(values)
        held.tensor.__class__ = held.kind
        held.tensor.data = whole


def _hollow(held: _Held) -> None:
    empty = torch.empty_strided(
        held.tensor.shape, held.strides, dtype=held.tensor.dtype, device=held.device
    )
    empty.untyped_storage().resize_(0)
    held.tensor.data = empty
