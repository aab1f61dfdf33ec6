"""A graph at one set of sizes, and the program that suits the optimizer as it is."""

import operator
import weakref
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import torch
from torch import fx

from . import _core
from ._capture import is_capturing
from ._ledger import Ledger, Reason
from ._options import Options
from ._shards import take_from_first_rank
from ._split import Whole
from ._step_program import NotWhole, Roles, StepProgram
from ._store import Store, is_adoptable
from ._update import Update, form_of

_MOST_PROGRAMS = 4


@dataclass
class Shared:
    """What all graphs of a step have in common."""

    update: Update
    options: Options
    ledger: Ledger
    stage: int | None
    profiles: bool = False
    """The call also times each kernel."""
    stores: dict[torch.device, Store] = field(default_factory=dict)
    # Once sizes have changed, Dynamo sends the first ones to its new graph too. These
    # two let them keep their program there.
    planned_shapes: set[Hashable] = field(default_factory=set)
    programs: weakref.WeakValueDictionary[Hashable, StepProgram] = field(
        default_factory=weakref.WeakValueDictionary
    )

    def store(self, device: torch.device) -> Store:
        if device not in self.stores:
            try:
                self.stores[device] = Store(device, self.stage)
            except _core.Error as error:  # As for a GPU that tsched cannot use.
                if self.stage is not None:
                    raise
                raise NotWhole(Reason("the update", str(error))) from None
        return self.stores[device]


class StepPlan:
    """The graph at one set of sizes. It is compiled again if the optimizer's groups or their options change."""

    def __init__(
        self, traced: Whole, loss: int, placeholders: list[fx.Node], shared: Shared
    ) -> None:
        self.whole, self._loss, self._shared = traced, loss, shared
        self._nodes = [None if i is None else placeholders[i] for i in traced.sources]
        self._model = _core.Model(traced.piece.program)
        self._programs: dict[Roles, StepProgram] = {}
        self._program: StepProgram | None = None
        self._kept: dict[int, torch.Tensor] = {}
        self._groups: object = None
        self._replacements: Counter[int] = Counter()

    def program(self, tensors: Sequence[torch.Tensor]) -> StepProgram:
        optimizer = self._shared.update.optimizer
        groups = [
            (form_of(group), *map(id, group["params"]))
            for group in optimizer.param_groups
        ]
        is_same = all(
            map(operator.is_, map(tensors.__getitem__, self._kept), self._kept.values())
        )
        if self._program is None or not is_same or groups != self._groups:
            self._replacements.update(
                i for i, tensor in self._kept.items() if tensors[i] is not tensor
            )
            roles = self._roles(tensors)
            self._program = self._programs.pop(roles, None) or self._compile(
                roles, tensors
            )
            self._programs[roles] = self._program
            if len(self._programs) > _MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._kept = {
                i: tensors[i] for i, name in enumerate(roles.names) if name is not None
            }
            self._groups = groups
        return self._program

    def _roles(self, tensors: Sequence[torch.Tensor]) -> Roles:
        piece, groups = self.whole.piece, self._shared.update.optimizer.param_groups
        store = self._shared.store(piece.device)
        group_of = {
            p: number for number, group in enumerate(groups) for p in group["params"]
        }
        if len(group_of) < sum(len(group["params"]) for group in groups):
            raise NotWhole(Reason("the update", "the optimizer has a parameter twice"))
        names: list[str | None] = []
        parameters, trained = set(), []
        for i, (slot, node, tensor) in enumerate(
            zip(piece.inputs, self._nodes, tensors, strict=True)
        ):
            is_parameter = node is not None and (
                isinstance(tensor, torch.nn.Parameter) or tensor in group_of
            )
            if i in piece.depends[self._loss] and not is_parameter:
                raise NotWhole(
                    Reason(
                        "backward",
                        f"{slot.name} requires a gradient, and is no parameter",
                    )
                )
            is_trained = i in piece.depends[self._loss] and tensor in group_of
            if is_trained and not is_adoptable(tensor):
                raise NotWhole(
                    Reason(
                        "the update", f"{slot.name} is not dense and aligned in memory"
                    )
                )
            if is_trained:
                trained.append((i, group_of[tensor]))
            # Each new address of state costs a capture, so a buffer that keeps being replaced is better copied.
            is_buffer = (
                node is not None and _is_static(node) and self._replacements[i] < 2
            )
            if (
                node is None
                or not (is_parameter or is_buffer)
                or not is_adoptable(tensor)
            ):
                names.append(None)
                continue
            if is_parameter and tensor.is_floating_point():
                parameters.add(i)
            # What is sharded has its values under its name, which every graph must find.
            identity = tensor if is_parameter and store.stage else node.name
            names.append(store.name(identity, slot.name, tensor))
            if store.stage is not None and (is_parameter or "_buffers_" in node.name):
                self._synchronize(tensor, store)
        if not trained:
            raise NotWhole(
                Reason(
                    "the update",
                    "the loss depends on none of the optimizer's parameters",
                )
            )
        forms = tuple(map(form_of, groups))
        return Roles(
            tuple(names),
            frozenset(parameters),
            frozenset(piece.written),
            tuple(trained),
            forms,
        )

    def _synchronize(self, tensor: torch.Tensor, store: Store) -> None:
        if tensor not in store.synchronized:
            take_from_first_rank(tensor)
            store.synchronized.add(tensor)

    def _compile(self, roles: Roles, tensors: Sequence[torch.Tensor]) -> StepProgram:
        shared, device = self._shared, self.whole.piece.device
        key = (self.whole.piece.program, device, self._loss, roles)
        if (known := shared.programs.get(key)) is not None:
            return known
        if is_capturing():
            raise RuntimeError(
                "tsched cannot compile during a CUDA graph's capture: call the step once before it"
            )
        options = shared.options
        program = StepProgram(roles, tensors, shared.update, shared.store(device))
        native = _core.Options(
            memory_budget=options.memory_budget,
            streams=options.streams,
            scheme=options.scheme,
            deterministic=options.deterministic
            or torch.are_deterministic_algorithms_enabled(),
        )
        try:
            program.compile(self._model, self._loss, tensors, native)
        except _core.Error as error:
            if options.memory_budget is not None or shared.stage is not None:
                raise
            raise NotWhole(Reason("the update", str(error))) from None
        shared.programs[key] = program
        shared.ledger.add_plan(program)
        return program


def _is_static(node: fx.Node) -> bool:
    """Whether it is a module's buffer or attribute."""
    return bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))
