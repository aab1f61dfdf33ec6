#!/usr/bin/env python3
"""Record what PyTorch gives for calls of ATen ops, in cases.jsonl. Needs torch.

A line has the op, its arguments by name, its results, and the arguments that it wrote. A real tensor also has the
gradient of the sum of cos(1 + i + k) times element k of result i.
"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, tensor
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


def elements() -> Iterator[dict[str, Any]]:
    for name in ("acos", "asin"):
        yield case(name, real(5, low=-1, high=1))
    for name in ("atan", "sinh", "mish", "selu", "hardswish", "log_sigmoid", "sign"):
        yield case(name, real(5, low=-4, high=4))
    yield case("log2", tensor([1, 2, 8, 4096, 5]))
    yield case("add.Tensor", whole(3), real(2, 1), alpha=2)
    yield case("add_.Tensor", real(2, 3), whole(3))
    yield case("add.Tensor", truth(4), truth(4))
    yield case("rsub.Scalar", truth(3).long(), 1.5, 2)
    yield case("mul.Tensor", real(3).detach().bfloat16(), 0.3)
    yield case("div.Tensor", whole(4), 4)
    yield case("div.Tensor_mode", whole(6), -4, rounding_mode="floor")
    yield case("div.Tensor_mode", whole(6), 4, rounding_mode="trunc")
    yield case("remainder.Scalar", real(4), -0.75)
    yield case("pow.Tensor_Scalar", real(4), 3.0)
    yield case("pow.Scalar", 2, whole(4, low=0))
    yield case("pow.Scalar", 100.0, real(4))
    yield case("abs", whole(4))
    yield case("clamp", tensor([-1.0, 0.0, 0.5, 1.0, 2.0], requires_grad=True), 0, 1)
    yield case("hardtanh", tensor([-2.0, -1.0, 0.5, 1.0, 2.0], requires_grad=True))
    yield case("lerp.Tensor", real(4), real(4), positive(4))
    yield case("nan_to_num", tensor([math.nan, math.inf, -math.inf, 1]), None, 7.0)
    yield case("lt.Tensor", tensor([0, 1, 2]), tensor(1.5))
    yield case("eq.Scalar", truth(4), 0)
    yield case("__and__.Tensor", whole(6), whole(6))
    yield case("__ior__.Tensor", truth(2, 3), truth(3))
    yield case("bitwise_not", whole(3))
    yield case("masked_fill.Scalar", real(2, 3), truth(3), -math.inf)
    yield case("where.ScalarOther", truth(2, 3), whole(3), 0.5)
    yield case("elu", real(5), 0.7, 1.5, 2)
    yield case("prelu", real(2, 3, 2), real(3))
    yield case("glu", real(4, 2), 0)
    yield case("gelu", real(4), approximate="tanh")
    yield case(
        "_safe_softmax",
        tensor([[1, -math.inf], [-math.inf, -math.inf]], requires_grad=True),
        1,
    )
    yield case("arange.start_step", 7, -2, -3)
    yield case("linspace", -1, 2.5, 6)
    yield case("one_hot", tensor([2, 0]), 3)
    yield case("full", [2], 2**40 + 1)
    yield case("copy_", real(2, 3), real(3))


def layouts() -> Iterator[dict[str, Any]]:
    yield case("slice.Tensor", real(2, 7), -1, -6, 2**63 - 1, 2)
    yield case("slice.Tensor", real(3), 0, 3)
    yield case("select.int", real(2, 3), 1, -1)
    yield case("split_with_sizes", real(5, 2), [2, 0, 3])
    yield case("unbind.int", real(2, 3), 1)
    yield case("movedim.intlist", real(2, 3, 2), [0, -1], [1, 0])
    yield case("unfold", real(7, 2), 0, 3, 2)
    yield case("unfold", real(13), 0, 10, 3)
    yield case("diagonal", real(3, 2, 4), -1, 2, 0)
    yield case("slice_scatter", real(7), real(3), 0, 1, 6, 2)
    yield case("cat", [tensor([]), real(2, 1), whole(2, 2)], -1)
    yield case("stack", [real(2), real(2)], -1)
    yield case("repeat", real(2, 2), [2, 1, 2])
    yield case("repeat_interleave.self_int", real(2, 2), 3, 0)
    yield case("roll", real(3, 4), [-1, 6], [0, 1])
    yield case("flip", real(2, 3), [0, 1])
    for mode in ("constant", "reflect", "replicate", "circular"):
        yield case("pad", real(1, 3, 3), [2, 1, 0, 1], mode)
    yield case("constant_pad_nd", real(2, 4), [-1, 2], 1.5)
    yield case("triu", real(2, 3, 3), 1)
    yield case("tril", truth(3, 4), -1)
    yield case("pixel_shuffle", real(4, 2, 2), 2)
    yield case("pixel_unshuffle", real(1, 2, 2, 4), 2)
    yield case("im2col", real(1, 2, 3, 4), [2, 2], [1, 2], [1, 0], [2, 1])
    yield case("col2im", real(1, 8, 4), [3, 4], [2, 2], [1, 2], [1, 0], [2, 1])
    yield case("meshgrid.indexing", [real(2), real(3)], indexing="xy")
    yield case("diff", whole(2, 4), 1, -1, whole(2, 1))


def indexing() -> Iterator[dict[str, Any]]:
    yield case(
        "index.Tensor", real(3, 2, 3), [tensor([[-1], [0]]), None, tensor([1, 1, -3])]
    )
    yield case("index.Tensor", truth(2, 3), [None, tensor([2, 0])])
    yield case("index_put", real(3, 2), [tensor([0, -1, 0])], real(2), True)
    yield case("index_put_", real(3, 2), [truth(3)], tensor(5.0))
    yield case("index_add", real(2, 3), 1, tensor([2, 2]), real(2, 2), alpha=3)
    yield case("gather", real(3, 3), 1, tensor([[2, 2], [0, 1]]))
    yield case("scatter.src", real(2, 3), 1, tensor([[2], [0]]), real(2, 1))
    yield case(
        "scatter_reduce.two",
        real(3),
        0,
        tensor([0, 0, 2]),
        real(3),
        "mean",
        include_self=False,
    )
    yield case("masked_scatter", real(2, 3), truth(3), real(6))
    yield case("embedding", real(3, 2), tensor([[0, 1, 1, 2]]), 1)
    yield case("topk", real(2, 5), 2)
    yield case("sort", real(4, 2), 0, True)
    yield case("histc", tensor([0.0, 3, 3, 1, 4]), 4, 0, 3)
    yield case("bucketize.Tensor", tensor([[1, 3, 6]]), tensor([1, 3, 5]), right=True)


def reductions() -> Iterator[dict[str, Any]]:
    tied = tensor([[1.0, 3, 3], [2, 2, 0]], requires_grad=True)
    yield case("sum.dim_IntList", truth(2, 3), [-1], True)
    yield case("amax", tied, [1])
    yield case("max.dim", tied, 1)
    yield case("argmin", whole(2, 3))
    yield case("any.dim", whole(2, 3, low=0, high=2), 0)
    yield case("var_mean.correction", real(2, 3, 2), [0, 2], correction=0)
    yield case("std.dim", real(2, 3), [1])
    yield case(
        "linalg_vector_norm", tensor([[0.0, 0], [3, -4]], requires_grad=True), 2, [1]
    )
    yield case("norm.ScalarOpt_dim", real(2, 3), 3, [0], True)
    yield case("logsumexp", real(2, 3), [1])
    yield case("prod.dim_int", real(2, 5), 1)
    yield case("cumsum", truth(2, 4), 1)


def products() -> Iterator[dict[str, Any]]:
    yield case("linear", real(2, 1, 3), real(2, 3), real(2))
    yield case("matmul", real(2, 1, 2, 3), real(2, 3, 1))
    yield case("matmul", real(3), real(2, 3, 2))
    yield case("baddbmm", real(2), real(2, 1, 3), real(2, 3, 2), beta=0.5, alpha=2)
    yield case(
        "einsum", "b...i,ihj,bj->h...b", [real(2, 2, 3), real(3, 2, 2), real(1, 2)]
    )
    yield case("einsum", "jii", [real(2, 3, 3)])
    yield case("tensordot", real(2, 3, 2), real(2, 2, 3), [1, 0], [2, 0])
    yield case(
        "_grouped_mm", real(7, 4), real(3, 4, 4), tensor([5, 5, 7], dtype=torch.int32)
    )
    yield case(
        "linalg_solve_triangular",
        positive(5, 5),
        real(5, 2),
        upper=False,
        unitriangular=True,
    )
    attention = "scaled_dot_product_attention"
    yield case(
        attention,
        real(2, 2, 2, 2),
        real(2, 1, 3, 2),
        real(2, 1, 3, 2),
        truth(2, 1, 2, 3),
        enable_gqa=True,
    )
    yield case(
        attention, real(2, 3, 2), real(2, 3, 2), real(2, 3, 2), real(3, 3), scale=0.3
    )


def recurrent() -> Iterator[dict[str, Any]]:
    def parameters(layer: torch.nn.Module) -> list[Tensor]:
        return [real(*each.shape, low=-1, high=1) for each in layer.parameters()]

    lstm = parameters(torch.nn.LSTM(1, 2, bidirectional=True, proj_size=1))
    yield case(
        "lstm.input",
        real(1, 3, 1),
        [real(2, 1, 1), real(2, 1, 2)],
        lstm,
        True,
        1,
        0.0,
        True,
        True,
        True,
    )
    gru = parameters(torch.nn.GRU(2, 1, 2))
    yield case(
        "gru.input", real(2, 2, 2), real(2, 2, 1), gru, True, 2, 0.0, True, False, False
    )


def windows() -> Iterator[dict[str, Any]]:
    yield case(
        "conv2d", real(1, 4, 3, 4), real(2, 2, 2, 3), real(2), [2, 1], [1], [1, 1], 2
    )
    yield case("conv1d.padding", real(2, 5), real(1, 2, 4), None, [1], "same")
    yield case(
        "conv_transpose2d.input",
        real(1, 2, 2, 2),
        real(2, 1, 2, 3),
        None,
        [2, 2],
        [0, 1],
        [1, 0],
    )
    yield case("avg_pool2d", real(1, 1, 4, 5), [3, 3], [2, 2], [1, 1], True, False)
    yield case("avg_pool2d", real(1, 3, 4), [2, 2], [], [1, 0], False, True, 3)
    yield case("max_pool1d", real(1, 2, 5), [2], [2], [0], [1], True)
    yield case(
        "max_pool2d_with_indices", real(1, 1, 4, 5), [2, 2], [1, 2], [1, 0], [2, 1]
    )
    yield case("adaptive_avg_pool2d", real(1, 1, 4, 5), [2, 3])
    yield case("adaptive_avg_pool2d", real(1, 2, 4, 2), [2, 1])
    yield case("adaptive_max_pool2d", real(1, 1, 3, 5), [2, 2])
    yield case("upsample_nearest2d.vec", real(1, 1, 3, 3), None, [1.7, 0.7])
    yield case("upsample_bilinear2d.vec", real(1, 1, 2, 2), [4, 4], False, None)
    yield case("upsample_bilinear2d.vec", real(1, 1, 3, 2), [2, 5], True, None)
    yield case("upsample_bicubic2d.vec", real(1, 1, 3, 4), [4, 3], False, None)
    yield case("_upsample_bicubic2d_aa.vec", real(1, 1, 5, 2), [2, 3], False, None)


def norms_and_losses() -> Iterator[dict[str, Any]]:
    def statistics() -> tuple[Tensor, Tensor]:
        return real(2).detach(), positive(2).detach()

    yield case(
        "batch_norm",
        real(2, 2, 3),
        real(2),
        real(2),
        *statistics(),
        True,
        0.2,
        1e-3,
        True,
    )
    yield case(
        "batch_norm",
        real(2, 2, 3),
        real(2),
        None,
        *statistics(),
        False,
        0.2,
        1e-3,
        True,
    )
    yield case(
        "_native_batch_norm_legit.no_stats",
        real(1, 2, 4),
        real(2),
        None,
        True,
        0.0,
        1e-3,
    )
    yield case(
        "instance_norm", real(2, 2, 3), None, None, *statistics(), True, 0.2, 1e-3, True
    )
    yield case("group_norm", real(2, 4, 2), 2, real(4), real(4))
    yield case("native_layer_norm", real(2, 2, 3), [2, 3], real(2, 3), None, 1e-3)
    yield case("rms_norm", real(2, 3), [3])
    labels = tensor([[2, -100], [0, 1]])
    yield case("cross_entropy_loss", real(2, 3, 2), labels)
    yield case(
        "cross_entropy_loss", real(2, 3, 2), labels, positive(3).detach(), 0, -100, 0.2
    )
    yield case("nll_loss_nd", real(2, 3, 2), labels, positive(3).detach())
    yield case("smooth_l1_loss", real(4), real(4), 2, 0.7)
    yield case("binary_cross_entropy", positive(4), positive(4).detach())


if __name__ == "__main__":
    torch.manual_seed(0)
    families = (
        elements,
        layouts,
        indexing,
        reductions,
        products,
        windows,
        norms_and_losses,
        recurrent,
    )
    lines = [
        json.dumps(each, separators=(",", ":")) + "\n"
        for family in families
        for each in family()
    ]
    Path(__file__).with_name("cases.jsonl").write_text("".join(lines))
