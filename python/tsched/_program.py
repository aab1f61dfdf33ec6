"""Writes ops as the JSON of an exported program, which is what the C++ library reads."""

import json
import math
from collections.abc import Sequence
from typing import Any

import torch

from ._aten import TYPE_CODES, Op, Value

_STRIDED = 7


def is_writable(argument: Any) -> bool:
    if isinstance(argument, list | tuple):
        tensors = all(
            each is None or (isinstance(each, Value) and each.number is None)
            for each in argument
        )
        return tensors or all(isinstance(each, int | float) for each in argument)
    if isinstance(argument, torch.dtype):
        return argument in TYPE_CODES
    return isinstance(
        argument,
        Value
        | int
        | float
        | str
        | torch.device
        | torch.layout
        | torch.memory_format
        | None,
    )


def _real(number: float) -> float | str:
    return float(number) if math.isfinite(number) else json.dumps(number)


def _pytree(children: list[Any]) -> dict[str, Any]:
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}


class _Writer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}
        self.descriptions: dict[str, Any] = {}

    def define(self, value: Value, name: str = "") -> dict[str, Any]:
        name = name or f"%{len(self.descriptions)}"
        self.names.setdefault(value, name)
        self.descriptions[name] = {
            "dtype": TYPE_CODES[value.dtype],
            "sizes": [{"as_int": size} for size in value.shape],
            "strides": [{"as_int": stride} for stride in value.strides],
            "storage_offset": {"as_int": 0},
            "layout": _STRIDED,
        }
        return {"as_tensor": {"name": name}}

    def argument(self, given: Any) -> dict[str, Any]:
        match given:
            case Value():
                return {"as_tensor": {"name": self.names[given]}}
            case bool():
                return {"as_bool": given}
            case int():
                return {"as_int": given}
            case float():
                return {"as_float": _real(given)}
            case str():
                return {"as_string": given}
            case torch.dtype():
                return {"as_scalar_type": TYPE_CODES[given]}
            case [*items] if all(isinstance(each, int) for each in items):
                return {"as_ints": [int(each) for each in items]}
            case [*items] if all(isinstance(each, int | float) for each in items):
                return {"as_floats": [_real(each) for each in items]}
            case [*items]:
                return {"as_optional_tensors": [self.argument(each) for each in items]}
        return {
            "as_none": True
        }  # also for devices, layouts and memory formats, which the results' types show

    def node(self, op: Op) -> dict[str, Any]:
        metadata: dict[str, Any] = {"checkpoint": op.checkpoint}
        if op.line.file:
            metadata["stack_trace"] = (
                f'File "{op.line.file}", line {op.line.number}, in forward\n{op.line.code}'
            )
        if not op.has_gradient:
            metadata["no_grad"] = True
        return {
            "target": f"torch.ops.{op.overload}",
            "inputs": [
                {"name": name, "arg": self.argument(given)}
                for name, given in op.arguments.items()
            ],
            "outputs": [self.define(result) for result in op.results],
            "metadata": metadata,
        }


def program_of(
    inputs: dict[Value, str], ops: Sequence[Op], outputs: Sequence[Value]
) -> str:
    """The inputs' names must differ."""
    writer = _Writer()
    formals = [writer.define(value, name) for value, name in inputs.items()]
    nodes = [writer.node(op) for op in ops]
    leaf = {"type": None}
    call = {
        "in_spec": json.dumps(
            [1, _pytree([_pytree([leaf] * len(inputs)), _pytree([])])]
        ),
        "out_spec": json.dumps([1, _pytree([leaf] * len(outputs))]),
        "forward_arg_names": list(inputs.values()),
    }
    module = {
        "graph": {"nodes": nodes, "tensor_values": writer.descriptions},
        "signature": {
            "input_specs": [{"user_input": {"arg": formal}} for formal in formals],
            "output_specs": [
                {"user_output": {"arg": writer.argument(output)}} for output in outputs
            ],
        },
        "module_call_graph": [{"signature": call}],
    }
    return json.dumps({"schema_version": {"major": 8}, "graph_module": module})
