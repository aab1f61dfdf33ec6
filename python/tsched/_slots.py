"""The optimizer's tensors and the sums of gradients, as one program needs them."""

import operator
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ._capture import is_capturing
from ._shards import Shards
from ._store import has_strides, is_adoptable
from ._update import Update

_MISSING: Any = object()


class Slot(NamedTuple):
    input: int
    """Which of the piece's inputs its parameter is."""
    key: str
    name: str
    is_dampened: bool


class Slots:
    """Users may load, clear or replace these at any time, so each call looks them up."""

    def __init__(self, slots: list[Slot], update: Update, on_cpu: bool = False) -> None:
        self.slots, self._update, self._on_cpu = slots, update, on_cpu
        self._checked: list[weakref.ref[torch.Tensor]] | None = None

    def find(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Makes those that are missing, and replaces those in another layout."""
        sums, state = self._update.sums, self._update.optimizer.state
        found = [
            (sums if key == "grad" else state)[tensors[i]].get(key, _MISSING)
            for i, key, _, _ in self.slots
        ]
        checked = self._checked
        if checked is None or not all(
            map(operator.is_, found, map(weakref.ref.__call__, checked))
        ):
            found = [self._fitted(slot, tensors[slot.input]) for slot in self.slots]
            self._checked = [weakref.ref(tensor) for tensor in found]
        return found

    def hand_over(self, tensors: Sequence[torch.Tensor], shards: Shards) -> None:
        """Shards those that are new, gathered or loaded."""
        for slot in self.slots:
            parameter = tensors[slot.input]
            entry = self._entry(slot, parameter)
            found = entry.get(slot.key)
            if shards.holds(slot.name, found):
                continue
            if found is None:
                values = parameter.new_zeros(()).expand(parameter.shape)
                self._start(slot, parameter, values)
            else:
                _check_shape(slot, found, parameter)
                values = found.detach().to(parameter)  # The user may hold `found`.
            shards.take(slot.name, values, parameter)
            entry[slot.key] = values

    def _entry(self, slot: Slot, parameter: torch.Tensor) -> dict[str, Any]:
        table = (
            self._update.sums if slot.key == "grad" else self._update.optimizer.state
        )
        return table[parameter]

    def _fitted(self, slot: Slot, parameter: torch.Tensor) -> torch.Tensor:
        like = parameter.detach()
        if slot.key == "step":
            device = "cpu" if self._on_cpu else parameter.device
            like = torch.empty((), dtype=torch.float32, device=device)
        entry = self._entry(slot, parameter)
        found: torch.Tensor | None = entry.get(slot.key)
        if found is None:
            found = torch.zeros_like(like)
            self._start(slot, parameter, found)
        _check_shape(slot, found, like)
        is_alike = found.dtype == like.dtype and found.device == like.device
        if not (is_alike and has_strides(found, like.stride()) and is_adoptable(found)):
            found = torch.empty_like(like).copy_(found)
        entry[slot.key] = found
        return found

    def _start(self, slot: Slot, parameter: torch.Tensor, zeros: torch.Tensor) -> None:
        if is_capturing():
            raise RuntimeError(
                "the optimizer has no state: call the step before capturing it"
            )
        if slot.is_dampened:
            self._update.unstarted[parameter] = zeros


def _check_shape(slot: Slot, found: torch.Tensor, like: torch.Tensor) -> None:
    if found.shape != like.shape:
        raise RuntimeError(
            f"{slot.name} has the shape {tuple(found.shape)}, not {tuple(like.shape)}"
        )
