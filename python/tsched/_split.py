"""From a graph of Dynamo's and the inputs of one call, to pieces for tsched and the
rest for PyTorch.

The result holds for inputs of the same sizes, strides and integers, under the same grad
mode and autocast.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from ._aten import Value, leaves, values_in
from ._cuts import Builder, Make, rebuild, results_of
from ._dynamo import runnable
from ._fakes import Untraceable, obstacle_in
from ._ledger import Ledger, Reason
from ._partition import partition, reasons_of
from ._piece import Draft, Piece
from ._trace import Kind, Step, Trace

_MOST_VARIANTS = 8
_MOST_VERDICTS = 16


def _overlaps(inputs: Sequence[Any], tensors: Sequence[int]) -> list[list[int]]:
    """Groups of the inputs whose ranges of addresses meet."""
    address = torch._C._storage_address  # type: ignore[attr-defined]
    if len({*map(address, map(inputs.__getitem__, tensors))}) == len(tensors):
        return []
    groups: list[list[int]] = []
    reached = (0, 0)
    for storage, begin, i in sorted(
        (address(inputs[i]), inputs[i].data_ptr(), i) for i in tensors
    ):
        if (storage, begin) >= reached:
            groups.append([])
        groups[-1].append(i)
        span = 1 + sum(
            (size - 1) * stride
            for size, stride in zip(inputs[i].shape, inputs[i].stride(), strict=True)
        )
        reached = max(reached, (storage, begin + span * inputs[i].element_size()))
    return sorted(sorted(group) for group in groups if len(group) > 1)


class _Assumptions:
    """What a trace takes for granted, and Dynamo does not guard."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        dense = (
            i
            for i, x in enumerate(inputs)
            if isinstance(x, torch.Tensor) and not obstacle_in(x)
        )
        self.tensors = [i for i in dense if inputs[i].numel() > 0]
        self.overlaps = _overlaps(inputs, self.tensors)
        self.written: set[int] = set()
        self.floats: dict[int, str] = {}
        self._verdicts: dict[tuple[int, ...], bool] = {}
        """By the tensors' addresses, which are far quicker to read than their storages."""

    def _that_matter(self, overlaps: list[list[int]]) -> list[list[int]]:
        return [group for group in overlaps if self.written.intersection(group)]

    def hold(self, inputs: Sequence[Any]) -> bool:
        if any(inputs[i].item().hex() != number for i, number in self.floats.items()):
            return False
        if not self.written:
            return True
        key = tuple(map(torch.Tensor.data_ptr, map(inputs.__getitem__, self.tensors)))
        verdict = self._verdicts.get(key)
        if verdict is None:
            if len(self._verdicts) >= _MOST_VERDICTS:
                self._verdicts.clear()
            found = self._that_matter(_overlaps(inputs, self.tensors))
            verdict = self._verdicts[key] = found == self._that_matter(self.overlaps)
        return verdict


def _trace(
    graph: fx.GraphModule, inputs: Sequence[Any]
) -> tuple[Trace | Reason, _Assumptions]:
    assumptions = _Assumptions(inputs)
    memories = {
        i: group for group in map(frozenset, assumptions.overlaps) for i in group
    }
    while True:
        trace = Trace(runnable(graph))
        try:
            trace.run(inputs, memories, assumptions.floats)
        except Untraceable as error:
            return trace.line.reason("the whole graph", str(error)), assumptions
        # If the model is at fault, PyTorch raises its own error when it runs it.
        except Exception as error:  # noqa: BLE001
            words = str(error).strip().partition("\n")[0]
            cause = f"it cannot be traced ({type(error).__name__}: {words})"
            return trace.line.reason("the whole graph", cause), assumptions
        if not (pinned := trace.floats_to_pin()):
            break
        assumptions.floats |= {i: inputs[i].item().hex() for i in pinned}
    written = {
        value.memory for step in trace.steps for op in step.ops for value in op.written
    }
    meanings = enumerate(trace.inputs.values())
    assumptions.written = {
        i
        for i, value in meanings
        if isinstance(value, Value) and value.memory in written
    }
    return trace, assumptions


def split(
    graph: fx.GraphModule, inputs: Sequence[Any], make: Make, ledger: Ledger
) -> Callable[..., Any]:
    """A function that does what the graph does, and calls what `make` gives for each
    piece.

    It runs nothing yet.
    """
    variants: list[tuple[_Assumptions, Callable[..., Any]]] = []

    def add_variant(inputs: Sequence[Any]) -> Callable[..., Any]:
        trace, assumptions = _trace(graph, inputs)
        if isinstance(trace, Reason):
            ledger.leave(trace)
            variants.append((assumptions, graph))
        else:
            order = partition(trace)
            ledger.leave(*reasons_of(trace))
            variants.append((assumptions, rebuild(trace, order, make)))
        return variants[-1][1]

    def call(*inputs: Any) -> Any:
        for assumptions, function in variants:
            if assumptions.hold(inputs):
                return function(*inputs)
        if len(variants) < _MOST_VARIANTS:
            return add_variant(inputs)(*inputs)
        cause = (
            f"over {_MOST_VARIANTS} calls differ in which inputs overlap, "
            "or in a float that an op needs to know"
        )
        ledger.leave(Reason("some calls", cause))
        return graph(*inputs)

    first = add_variant(inputs)
    return call if variants[0][0].written or variants[0][0].floats else first


@dataclass(frozen=True)
class Whole:
    """A graph that is one piece.

    Here the piece gives views too, as tensors of their own.
    """

    piece: Piece
    sources: list[int | None]
    """For each of the piece's inputs, the graph's input that it is, if any."""
    outputs: list[int | None]
    """For each of the graph's outputs, the piece's output that it is, if any."""
    arguments: Callable[..., Sequence[torch.Tensor]]
    """From the graph's inputs to the piece's."""
    holds: Callable[[Sequence[Any]], bool]
    """Whether it is right for other inputs of the same sizes."""
    _others: Callable[..., Sequence[Any]]

    def results(
        self, inputs: Sequence[Any], outputs: Sequence[torch.Tensor]
    ) -> tuple[Any, ...]:
        """From the piece's outputs to the graph's."""
        others = iter(self._others(*inputs) if None in self.outputs else ())
        return tuple(next(others) if i is None else outputs[i] for i in self.outputs)


def whole(graph: fx.GraphModule, inputs: Sequence[Any], ledger: Ledger) -> Whole | None:
    """None if PyTorch would have to run a part. The ledger then says why."""
    trace, assumptions = _trace(graph, inputs)
    if isinstance(trace, Reason):
        ledger.leave(trace)
        return None
    order = partition(trace)
    if reasons := reasons_of(trace):
        ledger.leave(*reasons)
        return None
    drafts = [each[0] for each in order if not isinstance(each, Step)]
    results = leaves(results_of(trace))
    if cause := _obstacle_to_one_piece(drafts, results):
        ledger.leave(Reason("the whole graph", cause))
        return None

    def prologue() -> Builder:
        builder = Builder(trace)
        for step in trace.steps:
            if step.kind is Kind.HOST:
                builder.add_step(step)
        return builder

    draft, before, after = drafts[0], prologue(), prologue()
    outputs = {value: True for value in values_in(results) if value in draft.makers}
    piece, sources = draft.finish(
        outputs, trace.device, before.names, before.last_write
    )
    places = {
        value: i
        for i, value in enumerate(trace.inputs.values())
        if isinstance(value, Value)
    }
    positions = [
        list(outputs).index(x) if isinstance(x, Value) and x in outputs else None
        for x in results
    ]
    return Whole(
        piece,
        [
            places.get(value) if value.device == trace.device else None
            for value in sources
        ],
        positions,
        before.finish([before.argument(value) for value in sources]),
        assumptions.hold,
        after.finish(
            [
                after.fetch(x)
                for x, i in zip(results, positions, strict=True)
                if i is None
            ]
        ),
    )


def _obstacle_to_one_piece(drafts: list[Draft], results: list[Any]) -> str:
    if len(drafts) != 1:
        return (
            "it writes an input that overlaps another"
            if drafts
            else "it computes nothing"
        )
    if any(drafts[0].reach(value) for value in drafts[0].written):
        return "it writes an input with values that require a gradient"
    if any(
        value.is_empty and value in drafts[0].makers for value in values_in(results)
    ):
        return "it returns a tensor with no elements"
    return ""
