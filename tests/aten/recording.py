"""A call of an ATen op with what PyTorch gives for it, and operands for such calls.

A record has the op, its arguments by name, its results, and the arguments that it wrote. A real tensor also has the
gradient of the sum of cos(1 + i + k) times element k of result i.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

DTYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "bool",
}


def numbers(x: Tensor) -> list[float | str]:
    values = x.detach().double().flatten().tolist()
    return [
        str(v)
        if not math.isfinite(v)
        else int(v)
        if v.is_integer() and abs(v) < 2**53
        else float(f"{v:.6g}")
        for v in values
    ]


def encoded(x: Any) -> Any:
    if isinstance(x, Tensor):
        return {"type": DTYPES[x.dtype], "shape": list(x.shape), "values": numbers(x)}
    if isinstance(x, (list, tuple)):
        return [encoded(each) for each in x]
    if isinstance(x, float):
        return {"real": str(x)}
    return int(x) if isinstance(x, int) else x and str(x)


def case(name: str, *args: Any, **keywords: Any) -> dict[str, Any]:
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.aten, packet), overload or "default")
    named = dict(zip((each.name for each in op._schema.arguments), args)) | keywords
    given = tree_map_only(
        Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), named
    )
    used = tree_map_only(Tensor, torch.clone, given)
    results = tree_leaves(
        op(*list(used.values())[: len(args)], **{key: used[key] for key in keywords})
    )
    terms = [
        (y.flatten() * torch.arange(1.0 + i, 1 + i + y.numel()).cos()).sum()
        for i, y in enumerate(results)
        if y.requires_grad
    ]
    wanted = (
        [x for x in tree_leaves(given) if isinstance(x, Tensor) and x.requires_grad]
        if terms
        else []
    )
    gradients = (
        torch.autograd.grad(terms, wanted, materialize_grads=True) if terms else []
    )
    arguments = {key: encoded(value) for key, value in given.items()}
    for key, value in given.items():
        for x, record in zip(
            *(
                (value, arguments[key])
                if isinstance(value, (list, tuple))
                else ([value], [arguments[key]])
            )
        ):
            for each, gradient in zip(wanted, gradients):
                if each is x:
                    record["gradient"] = numbers(gradient)
    written = {
        key: encoded(x)
        for key, x in used.items()
        if isinstance(x, Tensor) and numbers(x) != numbers(given[key])
    }
    return {
        "op": f"aten.{packet}.{overload or 'default'}",
        "arguments": arguments,
        "results": encoded(results),
        "written": written,
    }


def real(*shape: int, low: float = -2, high: float = 2) -> Tensor:
    """Distinct multiples of 1/64 while there are enough, so that no maximum is tied."""
    pool = torch.arange(low + 1 / 64, high, 1 / 32)
    return (
        pool[
            torch.randperm(max(len(pool), math.prod(shape)))[: math.prod(shape)]
            % len(pool)
        ]
        .reshape(shape)
        .requires_grad_()
    )


def positive(*shape: int) -> Tensor:
    return real(*shape, low=0, high=1)


def whole(*shape: int, low: int = -9, high: int = 9) -> Tensor:
    return torch.randint(low, high, shape)


def truth(*shape: int) -> Tensor:
    return torch.rand(shape) < 0.6
