"""The optimizer's tensors and the sums of gradients, as one program needs them."""

import itertools
import operator
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ._capture import is_capturing
from ._shards import Shards
from ._store import has_strides, is_adoptable
from ._update import Update


class Slot(NamedTuple):
    input: int
    """Which of the piece's inputs its parameter is."""
    key: str
    name: str
    is_dampened: bool


class Slots:
    """Users may load, clear or replace these at any time, so each call looks them up."""

    def __init__(self, slots: list[Slot], update: Update) -> None:
        self.slots, self._update = slots, update
        self._checked: list[weakref.ref[torch.Tensor]] | None = None
        self._inputs: list[int] = []
        self._keys: list[str] = []
        self._places: list[int] = []
        """Of each slot's parameter, among the keys of the optimizer's state and then of the sums."""

    def find(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Makes those that are missing, and replaces those in another layout."""
        found = self._unchanged(tensors)
        if found is not None:
            return found
        found = [self._fitted(slot, tensors[slot.input]) for slot in self.slots]
        state, sums = self._update.optimizer.state, self._update.sums
        in_state = {x: i for i, x in enumerate(state)}
        in_sums = {x: i for i, x in enumerate(sums, len(state))}
        self._inputs = [slot.input for slot in self.slots]
        self._keys = [slot.key for slot in self.slots]
        self._places = [
            (in_sums if key == "grad" else in_state)[tensors[i]]
            for i, key, _, _ in self.slots
        ]
        self._checked = [weakref.ref(tensor) for tensor in found]
        return found

    def _unchanged(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor] | None:
        """Those of the last call, if they are still there. It goes by places, since hashing a tensor runs Python."""
        state, sums = self._update.optimizer.state, self._update.sums
        owners, entries = [*state, *sums], [*state.values(), *sums.values()]
        if self._checked is None or max(self._places, default=-1) >= len(owners):
            return None
        parameters = map(tensors.__getitem__, self._inputs)
        if not all(
            map(operator.is_, map(owners.__getitem__, self._places), parameters)
        ):
            return None
        found: list[Any] = list(
            map(dict.get, map(entries.__getitem__, self._places), self._keys)
        )
        is_same = all(
            map(operator.is_, found, map(weakref.ref.__call__, self._checked))
        ) and not any(map(operator.is_, found, itertools.repeat(None)))
        return found if is_same else None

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
            like = like.new_empty((), dtype=torch.float32)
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
