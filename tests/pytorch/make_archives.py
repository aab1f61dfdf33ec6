#!/usr/bin/env python3
"""Export the small models that the tests load, into archives/. Needs torch 2.9 or later, and safetensors.

NAME.safetensors has what PyTorch computes from the loaded archive, on inputs of other sizes than the export's:
`input.N`, `result.N`, and as `after.KEY` the state_dict after one SGD step at rate 1 on the results' mean squares.
"""

import copy
import io
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.nn import functional
from torch.utils._pytree import tree_leaves

FOLDER = Path(__file__).parent / "archives"


class Convnet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1, bias=False).to(
            memory_format=torch.channels_last
        )  # type: ignore
        self.norm = nn.BatchNorm2d(4)
        self.head = nn.Linear(4, 5)
        self.head.bias.requires_grad_(False)
        self.unused = nn.Parameter(torch.randn(2))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.norm(self.conv(images)).relu_().mean((2, 3)))
        return logits


class Text(nn.Module):
    rates: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(7, 4)
        self.head = nn.Linear(4, 7, bias=False)
        self.head.weight = self.tokens.weight
        self.register_buffer("rates", torch.rand(4), persistent=False)
        self.offset = torch.randn(4)

    def forward(self, ids: Tensor, *, mask: Tensor, doubled: bool) -> dict[str, Any]:
        with torch.no_grad():
            angles = torch.arange(ids.shape[1]).float()[:, None] @ self.rates[None]
        hidden = (
            (self.tokens(ids) * angles.cos() + self.offset)
            * mask[..., None]
            * (2 if doubled else 1)
        )
        return {
            "logits": self.head(hidden).flatten(0, 1),
            "hidden": (hidden, hidden.sum(1) / ids.shape[1]),
        }


class Writes(nn.Module):
    total: Tensor
    recent: Tensor

    def __init__(self) -> None:
        super().__init__()
        storage = torch.randn(3, 8)
        self.left, self.right = (
            nn.Parameter(storage[:, :4]),
            nn.Parameter(storage[:, 4:]),
        )
        self.register_buffer("total", torch.ones(()))
        self.register_buffer("recent", torch.zeros(2, 4))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        y = x @ self.left
        before, early_view = y.clone(), y.t()
        y[:, 1:3] += x[:, :2]
        y.view(-1, 2, 2)[:, 0].mul_(3)
        y.t().reshape(-1).zero_()  # a copy
        y.narrow(1, 2, 2).add_(1)
        y.float().sub_(self.total)
        z = x @ self.right + 1
        z.detach()[:, 0].mul_(2)
        with torch.no_grad():
            z[:, 1] = 5
            frozen = y * z
        self.total = self.total + y.detach().mean()
        self.recent[1] = z.detach().mean(0)
        return before, early_view, z + frozen + y.detach()


class Autocast(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(3, 4)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", torch.bfloat16):
            narrow = self.layer(x)
            with torch.autocast("cpu", enabled=False):
                wide = self.layer(x)
        return narrow, wide


class Numbers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(3, 4)
        self.layer.weight.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layer(x)
        return y / x.shape[0] ** 0.5 * (y.max().item() + 1)


class Branches(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.nothing = nn.Parameter(torch.zeros(0, 3))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        y = torch.cond(x.abs().sum() > 0, self.scaled, torch.cos, (x,))
        y = torch.cond(y.abs().sum() < 0, self.scaled, torch.sin, (y,))
        return torch.cond(
            x.shape[0] > 4, lambda y: (y * 2, y + 1), lambda y: (y * 3, y - 1), (y,)
        )

    def scaled(self, x: Tensor) -> Tensor:
        return self.layer(x) / x.shape[0]


class Images(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.Conv2d(1, 2, 3, stride=2, padding=1)
        self.norm = nn.BatchNorm2d(2)
        self.up = nn.ConvTranspose2d(2, 1, 2, stride=2)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y = functional.max_pool2d(self.norm(self.down(x)), 2, ceil_mode=True)
        z = functional.interpolate(self.up(y), x.shape[2:], mode="bilinear")
        return functional.adaptive_avg_pool2d(y, 2), x + z


class Random(nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        kept = x.new_empty(x.shape[0], 1).bernoulli_(0.8).div_(0.8)
        return functional.dropout(x, 0.25), x * kept


class WritesInput(nn.Module):
    def forward(self, x: Tensor, cache: Tensor) -> Tensor:
        old = cache.clone()
        cache[1:] += x
        return old


class Guarded(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * 2 if x.shape[0] <= 8 and x.shape[1] % 3 == 1 else x


@torch.library.custom_op("tests::shift", mutates_args=())
def shift(x: Tensor, by: float) -> Tensor:
    return x + by


shift.register_fake(lambda x, by: torch.empty_like(x))


class Unknown(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = shift(shift(x, 1.0), 2.0)
        return y + torch.special.bessel_j0(x)


def save(name: str, program: ExportedProgram) -> io.BytesIO:
    """Compresses the archive, and takes this machine's folders out of its stack traces."""
    saved = io.BytesIO()
    torch.export.save(program, saved)
    with (
        zipfile.ZipFile(saved) as source,
        zipfile.ZipFile(FOLDER / f"{name}.pt2", "w") as target,
    ):
        for entry in source.namelist():
            data = source.read(entry)
            if entry.endswith("model.json"):
                data = re.sub(
                    rb'(?<=File \\")[^"]*?(?=/torch/|/make_archives)', b"", data
                )
            target.writestr(zipfile.ZipInfo(entry), data, zipfile.ZIP_DEFLATED)
    saved.seek(0)
    return saved


def record(name: str, model: nn.Module, *args: Tensor, **keywords: Any) -> None:
    inputs = [x.clone() for x in tree_leaves((args, keywords)) if isinstance(x, Tensor)]
    results = tree_leaves(model(*args, **keywords))
    torch.stack([y.float().square().mean() for y in results]).sum().backward()
    torch.optim.SGD(model.parameters(), 1).step()
    tensors = {f"input.{i}": x for i, x in enumerate(inputs)} | {
        f"result.{i}": y for i, y in enumerate(results)
    }
    tensors |= {f"after.{key}": x for key, x in model.state_dict().items()}
    save_file(
        {key: x.detach().contiguous().clone() for key, x in tensors.items()},
        FOLDER / f"{name}.safetensors",
    )


def export(model: nn.Module, *shape: int, free: int = 1) -> ExportedProgram:
    axes = dict.fromkeys(range(free), Dim.DYNAMIC)
    return torch.export.export(model, (torch.randn(shape),), dynamic_shapes=(axes,))


def main() -> None:
    torch.manual_seed(0)
    convnet, images = Convnet(), torch.randn(3, 3, 4, 4)
    save("convnet", export(convnet, 2, 3, 4, 4))
    save("functional", export(convnet, 2, 3, 4, 4).run_decompositions({}))
    save("evaluation", export(copy.deepcopy(convnet).eval(), 2, 3, 4, 4))
    record("convnet", convnet, images)
    record("evaluation", convnet.eval(), images)

    text, axes = Text(), {0: Dim("batch"), 1: Dim("length", max=16)}
    keywords = {"mask": torch.ones(2, 3), "doubled": True}
    shapes = {"ids": axes, "mask": axes, "doubled": None}
    save(
        "text",
        torch.export.export(
            text, (torch.randint(7, (2, 3)),), keywords, dynamic_shapes=shapes
        ),
    )
    record("text", text, torch.randint(7, (3, 5)), mask=torch.rand(3, 5), doubled=True)

    for name, model in {"writes": Writes(), "autocast": Autocast()}.items():
        record(
            name,
            torch.export.load(save(name, export(model, 2, 3))).module(),
            torch.randn(5, 3),
        )

    numbers = Numbers()
    save("numbers", export(numbers, 2, 3))
    record("numbers", numbers, torch.randn(5, 3))

    save("random", export(Random(), 2, 8))
    save(
        "writes_input",
        torch.export.export(WritesInput(), (torch.ones(2), torch.ones(3))),
    )
    save("guarded", export(Guarded(), 2, 4, free=2))
    save("unknown", export(Unknown(), 2, 3))

    branches = Branches()
    save("branches", export(branches, 2, 3))
    record("branches", branches, torch.randn(5, 3))

    free = dict.fromkeys((0, 2, 3), Dim.DYNAMIC)
    network = Images()
    save(
        "images",
        torch.export.export(
            network, (torch.randn(2, 1, 16, 12),), dynamic_shapes=(free,)
        ),
    )
    record("images", network, torch.randn(3, 1, 9, 14))


if __name__ == "__main__":
    main()
