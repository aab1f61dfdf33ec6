#!/usr/bin/env python3
"""Export one of timm's pretrained models for fine-tune-exported, with a new head for Fashion-MNIST.

usage: export_timm.py NAME MODEL.pt2 [SIDE]

NAME is such as resnet18.a1_in1k. Images are enlarged to SIDE pixels, or to the size that the model was trained on.
"""

import sys

import timm
import torch
from torch import nn


class Classifier(nn.Module):
    """Takes grey images from 0 to 1, and shows them to the network as it was taught to see photographs."""

    def __init__(self, name: str, side: int | None) -> None:
        super().__init__()
        self.network = timm.create_model(name, pretrained=True, num_classes=10)
        config = timm.data.resolve_model_data_config(self.network)
        self.side = side or config["input_size"][-1]
        self.mean, self.deviation = (
            torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std")
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        large = nn.functional.interpolate(images, self.side, mode="bilinear")
        logits: torch.Tensor = self.network((large - self.mean) / self.deviation)
        return logits


def main(name: str, path: str, side: str | None = None) -> None:
    model = Classifier(name, int(side) if side else None).train()
    example = torch.rand(2, 1, 28, 28)
    torch.export.save(
        torch.export.export(
            model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
        ),
        path,
    )


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
