"""The library's state for one step on one device: PyTorch's tensors under names, and the optimizer's settings."""

from collections.abc import Hashable, Sequence

import torch

from . import _core
from ._capture import compiling_for, free_outside_captures, is_capturing
from ._shards import Shards, ranks_on
from ._update import Number

SCALER_NAMES = ["scale", "growth_tracker"]


def has_strides(tensor: torch.Tensor, strides: Sequence[int]) -> bool:
    return all(
        size == 1 or a == b
        for size, a, b in zip(tensor.shape, tensor.stride(), strides, strict=True)
    )


def is_adoptable(tensor: torch.Tensor) -> bool:
    """Whether it is dense, and aligned as `State::adopt` asks."""
    step = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != step:
            return False
        step *= size
    return tensor.data_ptr() % (256 if tensor.is_cuda else tensor.element_size()) == 0


class Settings:
    """Numbers that programs read from the device, so that changing them compiles nothing."""

    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        self.name, self.tensor = name, tensor
        self._sent: list[float] | None = None
        self._is_captured = False

    def send(self, numbers: Sequence[Number]) -> None:
        on_gpu = {
            i: x
            for i, x in enumerate(numbers)
            if isinstance(x, torch.Tensor) and x.is_cuda
        }
        values = [0.0 if i in on_gpu else float(x) for i, x in enumerate(numbers)]
        if is_capturing():
            # As in eager PyTorch, the caller's graph keeps these values. Each replay writes them again.
            self._is_captured = True
            torch._foreach_add_(self.tensor.zero_().unbind(), values)
        elif values != self._sent or self._is_captured:
            self.tensor.copy_(
                torch.tensor(values, dtype=self.tensor.dtype, device="cpu"),
                non_blocking=True,
            )
            self._sent = values
        for i, number in on_gpu.items():
            self.tensor[i].copy_(number.detach().reshape(()))


class Store:
    def __init__(self, device: torch.device, stage: int | None) -> None:
        """`stage` is None for one rank."""
        self.device, self.stage = device, stage
        number = device.index if device.type == "cuda" else -1
        with compiling_for(device):
            ranks = None if stage is None else ranks_on(number)
            self.state = _core.StepState(number, ranks, stage or 0)
        free_outside_captures(self, self.state)
        self.shards = Shards(self.state)
        self.random = torch.zeros(2, 32, dtype=torch.int64, device=device)
        """The seed and the count of steps of random ops, each aligned. PyTorch's generator draws both at each call."""
        self.state.adopt("random.seed", self.random[0, 0])
        self.state.adopt("random.step", self.random[1, 0])
        self.synchronized: set[torch.Tensor] = set()
        """What has been given the first rank's values."""
        self._names: dict[Hashable, str] = {}
        self._taken = {*SCALER_NAMES, "random.seed", "random.step"}
        self._settings: dict[tuple[int, torch.dtype], Settings] = {}
        self._addresses: dict[str, int] = {}
        self._latest: tuple[list[str], list[int]] = ([], [])

    def stream(self) -> int:
        on_gpu = self.device.type == "cuda"
        return torch._C._cuda_getCurrentRawStream(self.device.index) if on_gpu else 0

    def name(self, identity: Hashable, title: str, tensor: torch.Tensor) -> str:
        """A state's tensor keeps its type and layout, so one that has changed those gets another name."""
        key = (identity, tensor.dtype, tensor.shape, tensor.stride())
        if key not in self._names:
            self._names[key] = (
                f"{title} #{len(self._names)}" if title in self._taken else title
            )
            self._taken.add(self._names[key])
        return self._names[key]

    def settings(self, count: int, dtype: torch.dtype) -> Settings:
        if (count, dtype) not in self._settings:
            tensor = torch.zeros(count, dtype=dtype, device=self.device)
            self._settings[count, dtype] = Settings(
                self.name("settings", "settings", tensor), tensor
            )
        return self._settings[count, dtype]

    def adopt(self, names: list[str], tensors: Sequence[torch.Tensor]) -> bool:
        """Makes the state use these tensors where they now lie, and says whether any had moved."""
        addresses = list(map(torch.Tensor.data_ptr, tensors))
        if (names, addresses) == self._latest:
            return False
        self._latest, has_moved = ([], []), False
        for name, tensor, address in zip(names, tensors, addresses, strict=True):
            if self._addresses.get(name) != address:
                self.state.adopt(name, tensor)
                self._addresses[name], has_moved = address, True
        self._latest = (names, addresses)
        return has_moved
