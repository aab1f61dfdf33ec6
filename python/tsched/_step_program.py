"""Forward, backward and update as one program, on PyTorch's own tensors."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import _core
from ._capture import compiling_for, free_outside_captures, is_capturing
from ._ledger import Reason
from ._shards import on_any_rank
from ._slots import Slot, Slots
from ._store import SCALER_NAMES, Store, has_strides
from ._update import Form, Number, Update, settings_of

_FIRST_SETTINGS = 4
_GROUP_SETTINGS = 5
_HOOKS = operator.attrgetter("_backward_hooks")
_LATE_HOOKS = operator.attrgetter("_post_accumulate_grad_hooks")
_BRANCHED = Reason(
    "the update", "earlier calls of the accumulation reached other parameters"
)


class NotWhole(Exception):
    """The call cannot be one program. Nothing has run."""

    def __init__(self, *reasons: Reason) -> None:
        self.reasons = reasons


@dataclass(frozen=True)
class Roles:
    """What each of a piece's inputs is to the step. Equal roles share a program."""

    names: tuple[str | None, ...]
    """In the state. An input with none is given at each call."""
    parameters: frozenset[int]
    written: frozenset[int]
    trained: tuple[tuple[int, int], ...]
    """The input, and its parameter group."""
    forms: tuple[Form, ...]
    """Of each group."""


class StepProgram:
    def __init__(
        self,
        roles: Roles,
        tensors: Sequence[torch.Tensor],
        update: Update,
        store: Store,
    ) -> None:
        self._roles, self._update, self._store = roles, update, store
        stage = store.stage or 0
        named = [i for i, name in enumerate(roles.names) if name is not None]
        self._fed = [i for i, name in enumerate(roles.names) if name is None]
        self._sharded = [i for i in named if stage == 3 and i in roles.parameters]
        self._adopted = [i for i in named if stage < 3 or i not in roles.parameters]
        self._trained = [i for i, _ in roles.trained]
        self._dampened = [
            (i, group) for i, group in roles.trained if roles.forms[group].dampens
        ]

        self._slots = Slots([], update)
        self._sharded_slots = Slots([], update)
        moments = self._sharded_slots if stage > 0 else self._slots
        sums = ["grad"] if update.accumulate > 1 else []
        for i, group in roles.trained:
            form = roles.forms[group]
            for key in (*form.slots, *sums):
                name = f"optimizer.{key}.{roles.names[i]}"
                slot = Slot(i, key, name, form.dampens and key != "grad")
                (self._slots if key == "step" else moments).slots.append(slot)

        owners = [i for i, _ in self._dampened]
        first = _FIRST_SETTINGS + _GROUP_SETTINGS * len(roles.forms)
        self._undampened = {i: first + place for place, i in enumerate(owners)}
        is_wide = any(tensors[i].dtype == torch.float64 for i in self._trained)
        dtype = torch.float64 if is_wide else torch.float32
        self._settings = store.settings(first + len(owners), dtype)
        self._names = [
            *(str(roles.names[i]) for i in self._adopted),
            *(slot.name for slot in self._slots.slots),
            *(SCALER_NAMES if update.scaler else []),
            self._settings.name,
        ]

    def compile(
        self,
        model: _core.Model,
        loss: int,
        tensors: Sequence[torch.Tensor],
        options: _core.Options,
    ) -> None:
        roles, update, store = self._roles, self._update, self._store
        recipe = _core.StepRecipe(
            roles.names,
            set(roles.parameters),
            loss,
            [self._rule(i, group) for i, group in roles.trained],
            self._settings.name,
            self._settings.tensor,
            update.accumulate,
            update.clip_norm,
            update.scaler is not None,
        )
        store.adopt(self._names, self._state(tensors))
        with compiling_for(store.device):
            self._native = _core.StepProgram(store.state, model, recipe, options)
        free_outside_captures(self, self._native)
        self._strides = [tuple(port.strides) for port in self._native.inputs]
        self._results = [
            (port.shape, port.strides, port.dtype) for port in self._native.results
        ]

    def report(self) -> _core.Report:
        return self._native.report()

    def run(
        self, tensors: Sequence[torch.Tensor], profiles: bool
    ) -> list[torch.Tensor]:
        """Takes the piece's inputs, and gives its outputs."""
        update = self._update
        trained = list(map(tensors.__getitem__, self._trained))
        # Another branch of the loss function may have left sums for other parameters.
        updates = update.is_due and (
            not update.pending or update.pending.issubset(trained)
        )
        self._check(trained, updates)
        state = self._state(tensors)
        unstarted = update.unstarted.keys() & trained if update.unstarted else ()
        # The host keeps track of these, so it must know at once whether the call counts.
        waits = (update.accumulate > 1 or bool(unstarted)) and not is_capturing()
        asks_ranks = waits and self._store.stage is not None
        try:
            numbers = self._numbers(tensors, updates)
            results = self._launch(tensors, state, numbers, profiles)
            if waits:
                self._native.wait()
        except _core.FaultError:
            if asks_ranks:
                on_any_rank(True, self._store.device)
            raise

        is_finite = results.pop() if update.scaler else None
        norm = results.pop() if update.clip_norm is not None else None
        if asks_ranks and on_any_rank(False, self._store.device):
            return results
        written = [tensors[i] for i in self._roles.written]
        if updates:
            update.gradient_norm = norm
            written += [*trained, *state[len(self._adopted) : -1]]
            if unstarted and (is_finite is None or is_finite.item()):
                for parameter in unstarted:
                    del update.unstarted[parameter]
        else:
            update.pending.update(trained)
        torch.autograd.graph.increment_version(written)
        if update.is_due and not updates:
            update.apply()
        update.end_call()
        return results

    def _rule(self, i: int, group: int) -> _core.UpdateRule:
        form, first = (
            self._roles.forms[group],
            _FIRST_SETTINGS + _GROUP_SETTINGS * group,
        )
        flags = (form.maximize, form.nesterov, form.decoupled)
        undampened = self._undampened.get(i)
        return _core.UpdateRule(i, set(form.slots), first, undampened, *flags)

    def _check(self, trained: list[torch.Tensor], updates: bool) -> None:
        if any(map(_HOOKS, trained)) or any(map(_LATE_HOOKS, trained)):
            raise NotWhole(Reason("backward", "a parameter has a hook"))
        if self._update.is_due and not updates and self._store.stage is not None:
            raise NotWhole(_BRANCHED)

    def _state(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """A tensor for each of the names."""
        found = [*map(tensors.__getitem__, self._adopted), *self._slots.find(tensors)]
        scaler: Any = self._update.scaler
        if scaler:
            if scaler._scale is None:
                scaler._lazy_init_scale_growth_tracker(self._store.device)
            found += [scaler._scale, scaler._growth_tracker]
        return [*found, self._settings.tensor]

    def _numbers(self, tensors: Sequence[torch.Tensor], updates: bool) -> list[Number]:
        """The settings, in the order of ../src/step_graph.hpp."""
        update, scaler = self._update, self._update.scaler
        groups = update.optimizer.param_groups
        numbers: list[Number] = [updates, 0.0, 0.0, 0.0]
        if scaler:
            factors = scaler.get_growth_factor(), scaler.get_backoff_factor()
            numbers[1:] = *factors, scaler.get_growth_interval()
        for group in groups:
            numbers += settings_of(group)
        for i, place in self._dampened:
            buffer = update.optimizer.state[tensors[i]].get("momentum_buffer")
            is_first = buffer is None or buffer is update.unstarted.get(tensors[i])
            numbers.append(1.0 if is_first else 1 - groups[place]["dampening"])
        return numbers

    def _launch(
        self,
        tensors: Sequence[torch.Tensor],
        state: list[torch.Tensor],
        numbers: list[Number],
        profiles: bool,
    ) -> list[torch.Tensor]:
        store, device = self._store, self._store.device
        try:
            has_moved = store.adopt(self._names, state)
        except _core.Error as error:
            raise NotWhole(Reason("the update", str(error))) from None
        self._hand_over(tensors)
        self._settings.send(numbers)
        if self._native.is_random:
            store.random.random_()
        given = [tensors[i] for i in self._fed]
        fed = list(map(_dense, given, self._strides))
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device=device)
            for shape, strides, dtype in self._results
        ]
        try:
            self._native.run([*fed, *results], store.stream())
        except _core.Error as error:
            if has_moved and "share memory" in str(error):
                raise NotWhole(Reason("the update", str(error))) from None
            raise
        if profiles:
            self._native.profile()
        for i, tensor, copy in zip(self._fed, given, fed, strict=True):
            if copy is not tensor and i in self._roles.written:
                tensor.detach().copy_(copy)
        return results

    def _hand_over(self, tensors: Sequence[torch.Tensor]) -> None:
        """Takes from PyTorch what this stage shards."""
        shards = self._store.shards
        self._sharded_slots.hand_over(tensors, shards)
        for i in self._sharded:
            if not shards.holds(name := str(self._roles.names[i]), tensors[i]):
                shards.take(name, tensors[i], tensors[i])


def _dense(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    if tensor.stride() == strides or has_strides(tensor, strides):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor.detach())
