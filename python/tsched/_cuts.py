"""Rebuilds Dynamo's graph around pieces.

What is left to PyTorch stays the very node that Dynamo made. A piece gives only new
tensors. PyTorch takes the views of them again, so that autograd and later writes see
the same aliases as without tsched.
"""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from ._aten import Op, Value, leaves, mapped, tensors_in, values_in
from ._partition import reads_of, reasons_of
from ._piece import Draft, Piece
from ._trace import Kind, Step, Trace

Make = Callable[[Piece], Callable[..., Sequence[torch.Tensor]]]


def title_of(node: fx.Node) -> str:
    """Such as "layer1.0.conv.weight" for Dynamo's
    "L_self_modules_layer1_modules_0_modules_conv_parameters_weight_".
    """
    name = re.sub(r"_(modules|parameters|buffers)_", ".", str(node.target))
    return re.sub(r"^[LG]_(self\.)?|_$", "", name)


def _in_grad_mode(function: Callable[..., Any], enabled: bool) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() == enabled:
            return function(*args, **kwargs)
        with torch.set_grad_enabled(enabled):
            return function(*args, **kwargs)

    return call


def _constant(tensor: torch.Tensor) -> Callable[[], torch.Tensor]:
    def constant() -> torch.Tensor:
        return tensor

    return constant


def _bring(given: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A scalar goes as a kernel's argument, which unlike a copy neither waits nor
    spoils a capture.
    """
    if isinstance(given, torch.Tensor) and given.dim() > 0:
        return given.to(device)
    return torch.full(
        (),
        given.item() if isinstance(given, torch.Tensor) else given,
        dtype=dtype,
        device=device,
    )


class Builder:
    def __init__(self, trace: Trace) -> None:
        self.graph = fx.Graph()
        self.names: dict[Value, str] = {}
        self._trace = trace
        self._nodes: dict[Value | fx.Node, fx.Node] = {}
        self._modes: list[fx.Node] = []
        self._last_read = {
            value: i for i, step in enumerate(trace.steps) for value in reads_of(step)
        }
        self.last_write = {
            v.memory: i
            for i, step in enumerate(trace.steps)
            for op in step.ops
            for v in op.written
        }
        titles = [title_of(node) for node in trace.inputs]
        for (node, meaning), title in zip(trace.inputs.items(), titles, strict=True):
            self._nodes[node] = self.graph.placeholder(node.name)
            if isinstance(meaning, Value):
                self._nodes[meaning] = self._nodes[node]
                self.names[meaning] = (
                    title if len(set(titles)) == len(titles) else node.name
                )

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        return self.graph.call_function(function, args, kwargs)

    def fetch(self, meaning: Any) -> Any:
        def fetch_one(leaf: Any) -> Any:
            if (
                isinstance(leaf, Value)
                and leaf.constant is not None
                and leaf not in self._nodes
            ):
                self._nodes[leaf] = self.call(
                    torch.clone, self.call(_constant(leaf.constant))
                )
            return self._nodes[leaf] if isinstance(leaf, Value | fx.Node) else leaf

        return mapped(meaning, fetch_one)

    def argument(self, value: Value) -> fx.Node:
        """As a piece takes it."""
        device = self._trace.device
        if value.constant is not None and value.memory not in self.last_write:
            return self.call(_constant(value.constant.to(device)))
        node: fx.Node = self.fetch(value)
        return (
            node
            if value.device == device and value.number is None
            else self.call(_bring, node, value.dtype, device)
        )

    def add_step(self, step: Step) -> None:
        node = self._nodes[step.node] = self.graph.node_copy(
            step.node, lambda each: self.fetch(step.arguments[each])
        )
        node.meta = {}
        if step.kind is Kind.MODE:
            self._modes.append(node)
        results = leaves(step.result)
        every = (
            None
            if isinstance(step.result, Value) or not values_in(results)
            else self.call(leaves, node)
        )
        for i, value in enumerate(results):
            if isinstance(value, Value) and value not in self._nodes:
                self._nodes[value] = (
                    self.call(operator.getitem, every, i) if every else node
                )

    def add_piece(self, draft: Draft, end: int, make: Make) -> None:
        live = [
            value for value in draft.makers if self._last_read.get(value, -1) >= end
        ]
        # Autograd must learn of a write that has a gradient, so that one is an output,
        # which PyTorch copies.
        copied = [
            value
            for value in draft.written
            if draft.reach(value) and not value.is_empty
        ]
        outputs = dict.fromkeys(copied, True)
        for value in live:
            root = draft.root(value)
            if root in draft.makers and root.is_empty:
                self._nodes[root] = self.call(
                    torch.empty, root.shape, dtype=root.dtype, device=root.device
                )
            elif root in draft.makers:
                outputs[root] = outputs.get(root, False) or bool(draft.reach(value))
        if outputs or draft.written or any(not op.results for op in draft.ops):
            self._call_piece(
                *draft.finish(outputs, self._trace.device, self.names, self.last_write),
                list(outputs),
                end,
                make,
            )
        for value in live:
            self._take_view(value, draft)

    def _call_piece(
        self,
        piece: Piece,
        sources: list[Value],
        outputs: list[Value],
        end: int,
        make: Make,
    ) -> None:
        has_gradient = any(piece.depends)
        arguments = []
        for i, value in enumerate(sources):
            # Backward may read an input where PyTorch's would not have, so it needs one
            # that stays as it is.
            changes = value in outputs or (
                self.last_write.get(value.memory, -1) >= end and i not in piece.written
            )
            node = self.argument(value)
            arguments.append(
                self.call(_in_grad_mode(torch.clone, True), node)
                if has_gradient and changes
                else node
            )
        results = self.call(_in_grad_mode(make(piece), has_gradient), *arguments)
        for i, value in enumerate(outputs):
            result = self.call(operator.getitem, results, i)
            if value in sources:
                self.call(
                    _in_grad_mode(torch.Tensor.copy_, True), self.fetch(value), result
                )
            else:
                self._nodes[value] = result

    def _take_view(self, value: Value, draft: Draft) -> None:
        missing: list[Op] = []
        while (
            value in draft.makers
            and value not in self._nodes
            and value.base is not None
        ):
            missing.append(draft.makers[value])
            value = value.base
        for op in reversed(missing):
            args, kwargs = op.args, op.kwargs
            function = op.function
            if (
                len(op.operands) > 1
            ):  # Such as `view_as`, whose other tensor may no longer exist.
                function, args, kwargs = (
                    _by_shape(op),
                    (op.operands[0], op.results[0].shape),
                    {},
                )
            node = self.call(
                _in_grad_mode(function, op.has_gradient),
                *self.fetch(args),
                **self.fetch(kwargs),
            )
            if (
                op.overload._schema.returns[0].type.kind() == "TensorType"
                and len(op.results) == 1
            ):
                self._nodes[op.results[0]] = node
            else:
                every = self.call(tensors_in, node)
                self._nodes.update(
                    {
                        v: self.call(operator.getitem, every, i)
                        for i, v in enumerate(op.results)
                    }
                )

    def finish(self, result: Any) -> Callable[..., Any]:
        if not reasons_of(self._trace):  # Nothing is left that a mode would affect.
            for node in reversed(self._modes):
                self.graph.erase_node(node)
            if self._trace.final_grad_mode is not None:
                self.call(torch._C._set_grad_enabled, self._trace.final_grad_mode)
        self.graph.output(result)
        return fx.GraphModule(self._trace.graph, self.graph).forward


def _by_shape(op: Op) -> Callable[..., torch.Tensor]:
    function: Callable[..., torch.Tensor] = getattr(
        torch.Tensor, op.name.removesuffix("_as")
    )
    return function


def results_of(trace: Trace) -> Any:
    output = trace.steps[-1]
    return fx.node.map_arg(output.node.args[0], output.arguments.__getitem__)


def rebuild(
    trace: Trace, order: list[Step | tuple[Draft, int]], make: Make
) -> Callable[..., Any]:
    builder = Builder(trace)
    for each in order:
        if isinstance(each, Step):
            builder.add_step(each)
        else:
            builder.add_piece(*each, make)
    return builder.finish(builder.fetch(results_of(trace)))
