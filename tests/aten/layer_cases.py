"""The calls of products, layers and losses that make_cases.py records."""

from collections.abc import Iterator
from typing import Any

import torch
from recording import case, positive, real, truth
from torch import Tensor, tensor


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


def sampling() -> Iterator[dict[str, Any]]:
    for blend, outside in ((0, 0), (1, 1), (2, 2)):
        grid = real(1, 2, 2, 2)
        yield case("grid_sampler", real(1, 1, 3, 4), grid, blend, outside, blend == 1)
    yield case("affine_grid_generator", real(1, 2, 3), [1, 1, 2, 3], False)
    yield case(
        "max_unpool2d",
        tensor([[[3.0, 3]]], requires_grad=True),
        tensor([[[1, 1]]]),
        [2, 2],
    )


def distances() -> Iterator[dict[str, Any]]:
    signs = tensor([1.0, -1])
    yield case("cdist", real(2, 3), real(3, 3), 3.0)
    yield case("cosine_embedding_loss", real(2, 3), real(2, 3), signs, -0.9)
    yield case(
        "triplet_margin_loss", real(2, 3), real(2, 3), real(2, 3), 2.0, swap=True
    )
    yield case("multi_margin_loss", real(2, 3), tensor([2, 0]), 2)
    yield case(
        "binary_cross_entropy",
        tensor([0.0, 1], requires_grad=True),
        tensor([0.0, 1]),
        None,
        0,
    )


def rarer_layers() -> Iterator[dict[str, Any]]:
    yield case("bilinear", real(2, 2), real(2, 3), real(2, 2, 3), real(2))
    yield case("kron", real(2, 2), real(3))
    yield case("linalg_cross", real(2, 3), real(1, 3))
    yield case(
        "lstm_cell",
        real(2, 1),
        [real(2, 2), real(2, 2)],
        real(8, 1),
        real(8, 2),
        real(8),
    )
    yield case("native_group_norm", real(1, 4, 2), None, None, 1, 4, 2, 2, 1e-3)
    yield case("embedding", real(3, 2), tensor([1, 1, 2]), -1, True)
    bags = case(
        "embedding_bag.padding_idx",
        real(4, 2),
        tensor([1, 3, 0, 1]),
        tensor([0, 3, 3]),
        False,
        1,
        False,
        None,
        False,
        -1,
    )
    for note in bags["results"][1:]:
        del note["values"]
    yield bags
