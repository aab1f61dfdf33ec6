"""Forward, backward and update as one program, which works on PyTorch's own tensors."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import _core
from ._ledger import Reason
from ._store import SCALER_NAMES, Store, has_strides, is_adoptable, is_capturing
from ._update import Form, Number, Update, settings_of

_FIRST_SETTINGS = 4
_GROUP_SETTINGS = 5


class NotWhole(Exception):
    """The call cannot be one program. Nothing has run."""

    def __init__(self, *reasons: Reason) -> None:
        self.reasons = reasons


@dataclass(frozen=True)
class Roles:
    """What each of a piece's inputs is to the step. Calls that agree on it share a program."""

    names: tuple[str | None, ...]
    """In the state. An input with none is copied at each call."""
    parameters: frozenset[int]
    written: frozenset[int]
    trained: tuple[tuple[int, int], ...]
    """The input, and its parameter group."""
    forms: tuple[Form, ...]
    """Of each group."""


@dataclass
class _Slot:
    """One of the optimizer's tensors, or a sum of gradients."""

    input: int
    key: str
    name: str
    checked: weakref.ref[torch.Tensor] | None = None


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
        self._slots: list[_Slot] = []
        self._sharded_slots: list[_Slot] = []
        self._counts: list[_Slot] = []
        """Adam's, where it keeps them on the CPU. They go to the device as settings."""
        self._dampened = [
            (i, group) for i, group in roles.trained if roles.forms[group].dampens
        ]
        for i, group in roles.trained:
            for key in (
                *roles.forms[group].slots,
                *(["grad"] if update.accumulate > 1 else []),
            ):
                slot = _Slot(i, key, f"optimizer.{key}.{roles.names[i]}")
                if key == "step":
                    (
                        self._counts
                        if roles.forms[group].counts_on_host
                        else self._slots
                    ).append(slot)
                else:
                    (self._sharded_slots if stage > 0 else self._slots).append(slot)
        count = (
            _FIRST_SETTINGS
            + _GROUP_SETTINGS * len(roles.forms)
            + len(self._counts)
            + len(self._dampened)
        )
        is_wide = any(tensors[i].dtype == torch.float64 for i in self._trained)
        self._settings = store.settings(
            count, torch.float64 if is_wide else torch.float32
        )
        self._names = [str(roles.names[i]) for i in self._adopted] + [
            slot.name for slot in self._slots
        ]
        self._names += [*(SCALER_NAMES if update.scaler else []), self._settings.name]

    def compile(
        self,
        model: _core.Model,
        loss: int,
        tensors: Sequence[torch.Tensor],
        options: _core.Options,
    ) -> None:
        roles, update = self._roles, self._update
        first_own = _FIRST_SETTINGS + _GROUP_SETTINGS * len(roles.forms)
        owners = [slot.input for slot in self._counts] + [i for i, _ in self._dampened]
        own = {i: first_own + place for place, i in enumerate(owners)}
        rules = []
        for i, group in roles.trained:
            form, first = roles.forms[group], _FIRST_SETTINGS + _GROUP_SETTINGS * group
            flags = (form.maximize, form.nesterov, form.decoupled)
            rules.append(
                _core.UpdateRule(i, set(form.slots), first, own.get(i), *flags)
            )
        recipe = _core.StepRecipe(
            roles.names,
            set(roles.parameters),
            loss,
            rules,
            self._settings.name,
            self._settings.tensor,
            update.accumulate,
            update.clip_norm,
            update.scaler is not None,
        )
        self._store.adopt(self._names, self._state_tensors(tensors))
        with self._store.as_current():
            if self._store.device.type == "cuda":
                torch.cuda.empty_cache()  # The planner counts on the memory that the driver has free.
            self._native = _core.StepProgram(self._store.state, model, recipe, options)
        self._strides = [tuple(port.strides) for port in self._native.inputs]
        self._results = [
            (port.shape, port.strides, port.dtype) for port in self._native.results
        ]

    def report(self) -> _core.Report:
        return self._native.report()

    def run(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Takes the piece's inputs, and gives its outputs."""
        update, device = self._update, self._store.device
        trained = [tensors[i] for i in self._trained]
        if any(p._backward_hooks or p._post_accumulate_grad_hooks for p in trained):
            raise NotWhole(Reason("backward", "a parameter has a hook"))
        # After another branch of the loss function, there may be sums for parameters that this program does not know.
        updates = update.is_due and (
            not update.pending or update.pending.issubset(trained)
        )
        if update.is_due and not updates and self._store.stage is not None:
            raise NotWhole(
                Reason(
                    "the update",
                    "earlier calls of this accumulation reached other parameters",
                )
            )
        if self._counts and is_capturing(device):
            raise RuntimeError(
                "a CUDA graph can capture the step only if its optimizer is capturable or fused"
            )

        state = self._state_tensors(tensors)
        counts = [self._current(slot, tensors, on_host=True) for slot in self._counts]
        try:
            has_moved = self._store.adopt(self._names, state)
        except _core.Error as error:
            raise NotWhole(Reason("the update", str(error))) from None
        self._hand_over(tensors)
        self._settings.send(self._numbers(tensors, counts, updates))
        try:
            results = self._launch(tensors)
        except _core.Error as error:
            if has_moved and "share memory" in str(error):
                raise NotWhole(Reason("the update", str(error))) from None
            raise

        is_finite = results.pop() if update.scaler else None
        norm = results.pop() if update.clip_norm is not None else None
        written = [tensors[i] for i in self._roles.written]
        if updates:
            update.gradient_norm = norm
            written += [*trained, *state[len(self._adopted) : -1]]
            if (counts or update.unstarted) and (is_finite is None or is_finite.item()):
                self._count_update(trained, counts)
        else:
            update.pending.update(trained)
        torch.autograd.graph.increment_version(written)
        if update.is_due and not updates:
            update.apply()
        update.end_call()
        return results

    def _launch(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        device = self._store.device
        fed = [
            _dense(tensors[i], strides)
            for i, strides in zip(self._fed, self._strides, strict=True)
        ]
        if self._native.is_random:
            self._store.random.random_()
        results = [
            torch.empty_strided(*layout, dtype=dtype, device=device)
            for *layout, dtype in self._results
        ]
        stream = (
            torch.cuda.current_stream(device).cuda_stream
            if device.type == "cuda"
            else 0
        )
        self._native.run([*fed, *results], stream)
        for i, given in zip(self._fed, fed, strict=True):
            if i in self._roles.written and given is not tensors[i]:
                tensors[i].detach().copy_(given)
        return results

    def _count_update(
        self, trained: list[torch.Tensor], counts: list[torch.Tensor]
    ) -> None:
        if counts:
            torch._foreach_add_(counts, torch.ones((), device="cpu"), alpha=1)
        for parameter in self._update.unstarted.keys() & trained:
            del self._update.unstarted[parameter]

    def _numbers(
        self, tensors: Sequence[torch.Tensor], counts: list[torch.Tensor], updates: bool
    ) -> list[Number]:
        """The settings, in the order of ../src/step_graph.hpp."""
        update, scaler = self._update, self._update.scaler
        groups = update.optimizer.param_groups
        numbers: list[Number] = [updates, 0.0, 0.0, 0.0]
        if scaler:
            numbers[1:] = (
                scaler.get_growth_factor(),
                scaler.get_backoff_factor(),
                scaler.get_growth_interval(),
            )
        for group in groups:
            numbers += settings_of(group)
        numbers += map(torch.Tensor.item, counts)
        for i, group_number in self._dampened:
            is_first = (
                update.unstarted.get(tensors[i])
                is update.optimizer.state[tensors[i]]["momentum_buffer"]
            )
            numbers.append(1.0 if is_first else 1 - groups[group_number]["dampening"])
        return numbers

    def _state_tensors(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """One for each of the names."""
        found = [tensors[i] for i in self._adopted]
        found += [self._current(slot, tensors) for slot in self._slots]
        scaler: Any = self._update.scaler
        if scaler:
            if scaler._scale is None:
                scaler._lazy_init_scale_growth_tracker(self._store.device)
            found += [scaler._scale, scaler._growth_tracker]
        return [*found, self._settings.tensor]

    def _entry(self, slot: _Slot, parameter: torch.Tensor) -> dict[str, Any]:
        return (
            self._update.sums if slot.key == "grad" else self._update.optimizer.state
        )[parameter]

    def _current(
        self, slot: _Slot, tensors: Sequence[torch.Tensor], on_host: bool = False
    ) -> torch.Tensor:
        """Makes the slot's tensor if it is missing, and replaces one that was loaded in another layout."""
        parameter = tensors[slot.input]
        entry = self._entry(slot, parameter)
        found: torch.Tensor | None = entry.get(slot.key)
        if found is not None and slot.checked is not None and slot.checked() is found:
            return found
        like = parameter
        if slot.key == "step":
            like = torch.empty(
                (), dtype=torch.float32, device="cpu" if on_host else parameter.device
            )
        if found is None:
            found = self._started(
                slot, parameter, torch.zeros_like(like, requires_grad=False)
            )
        _check_shape(slot, found, like)
        is_alike = (
            found.dtype == like.dtype
            and found.device == like.device
            and has_strides(found, like.stride())
        )
        if not (is_alike and is_adoptable(found)):
            found = torch.empty_like(like, requires_grad=False).copy_(found)
        entry[slot.key], slot.checked = found, weakref.ref(found)
        return found

    def _started(
        self, slot: _Slot, parameter: torch.Tensor, zeros: torch.Tensor
    ) -> torch.Tensor:
        if is_capturing(parameter.device):
            raise RuntimeError(
                "the optimizer has no state yet: call the step once before capturing it"
            )
        if slot.key == "momentum_buffer" and self._dampened:
            self._update.unstarted[parameter] = zeros
        return zeros

    def _hand_over(self, tensors: Sequence[torch.Tensor]) -> None:
        """Takes what this stage shards from PyTorch, where it is new, gathered or loaded."""
        shards = self._store.shards
        for slot in self._sharded_slots:
            parameter = tensors[slot.input]
            entry = self._entry(slot, parameter)
            found = entry.get(slot.key)
            if shards.holds(slot.name, found):
                continue
            if found is None:
                values = self._started(
                    slot, parameter, parameter.new_zeros(()).expand(parameter.shape)
                )
            else:
                _check_shape(slot, found, parameter)
                values = found.detach().to(parameter)  # The user may hold `found`.
            shards.take(slot.name, values, parameter)
            entry[slot.key] = values
        for i in self._sharded:
            if not shards.holds(name := str(self._roles.names[i]), tensors[i]):
                shards.take(name, tensors[i], tensors[i])


def _check_shape(slot: _Slot, found: torch.Tensor, like: torch.Tensor) -> None:
    if found.shape != like.shape:
        raise RuntimeError(
            f"{slot.name} has the shape {tuple(found.shape)}, but must have {tuple(like.shape)}"
        )


def _dense(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    if tensor.stride() == strides or has_strides(tensor, strides):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor.detach())
