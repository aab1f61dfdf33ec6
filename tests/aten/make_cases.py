#!/usr/bin/env python3
"""Record what PyTorch gives for calls of ATen ops, in cases.jsonl. Needs torch."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import layer_cases
import torch
from recording import case, positive, real, truth, whole
from torch import tensor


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


def rarer_elements() -> Iterator[dict[str, Any]]:
    for name in ("asinh", "lgamma", "softshrink"):
        yield case(name, real(4, low=-4, high=4))
    yield case("erfc", tensor([-1.0, 0.5, 4.5], requires_grad=True))
    y, x = tensor([[0.0, 1, -2, 0, 0], [0, -1, -1, -3, 2]], requires_grad=True)
    yield case("atan2", y, x)
    yield case("xlogy.Tensor", tensor([0.0, 2]), tensor([0.0, 3]))
    yield case("fmax", tensor([math.nan, 1, 2]), tensor([0, math.nan, 3]))
    yield case("pow.Tensor_Tensor", tensor([3, -1, 2, 0]), tensor([7, -3, -1, -2]))
    yield case("__rshift__.Scalar", whole(4), 2)
    yield case("digamma", tensor([-2.3, 0.125, 7], requires_grad=True))
    yield case("erfinv", tensor([-0.96875, 0, 0.25], requires_grad=True))
    yield case("tril_indices", 3, 4, -1)
    yield case("triu_indices", 3, 2, -1)


def rarer_layouts() -> Iterator[dict[str, Any]]:
    yield case("as_strided", real(2, 4), [3, 2], [2, 1], 1)
    yield case("narrow.Tensor", real(2, 4), 1, tensor(-3), 2)
    yield case("diag_embed", real(2, 2), -1, 2, 0)
    yield case("dstack", [real(2), real(1, 2)])
    yield case("rot90", real(2, 3), -1)
    yield case(
        "repeat_interleave.self_Tensor", real(3), tensor([2, 0, 1]), output_size=3
    )


def rarer_reductions() -> Iterator[dict[str, Any]]:
    tied = tensor([1.0, 3, 3, 2, 0], requires_grad=True)
    for how in ("amax", "amin"):
        yield case(
            "scatter_reduce.two",
            real(3),
            0,
            tensor([0, 1, 1, 0, 1]),
            tied,
            how,
            include_self=how == "amin",
        )
    yield case("cummax", tied, 0)
    yield case("median", tied[:3])
    yield case("median.dim", real(2, 4), 1)
    yield case("logcumsumexp", real(5), 0)
    yield case("nanmean", tensor([[1, math.nan, 2]]), [1])
    yield case("linalg_matrix_norm", real(2, 3), -math.inf)


if __name__ == "__main__":
    torch.manual_seed(0)
    families = (
        elements,
        layouts,
        indexing,
        reductions,
        layer_cases.products,
        layer_cases.windows,
        layer_cases.norms_and_losses,
        layer_cases.recurrent,
        rarer_elements,
        rarer_layouts,
        rarer_reductions,
        layer_cases.sampling,
        layer_cases.distances,
        layer_cases.rarer_layers,
    )
    lines = [
        json.dumps(each, separators=(",", ":")) + "\n"
        for family in families
        for each in family()
    ]
    Path(__file__).with_name("cases.jsonl").write_text("".join(lines))
