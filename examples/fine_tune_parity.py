#!/usr/bin/env python3
"""Compare the logits that `fine-tune --logits` wrote with torchvision's."""

import argparse
import sys

import torch
import torchvision
from safetensors.torch import load_file
from torch import Tensor
from torchvision.transforms.functional import normalize

TOLERANCE = 1e-3


def reference_logits(weights: dict[str, Tensor], images: Tensor) -> Tensor:
    """`images` are grey bytes, [batch, 28, 28]."""
    name = "resnet50" if "layer1.0.conv3.weight" in weights else "resnet18"
    model = torchvision.models.get_model(name).eval()
    model.load_state_dict(weights)
    grey = torch.nn.functional.interpolate(
        images[:, None] / 255, size=224, mode="bilinear"
    )
    photos = normalize(
        grey.repeat(1, 3, 1, 1), mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]
    )
    with torch.no_grad():
        return model(photos)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the safetensors file that fine-tune was given")
    parser.add_argument("logits", help="the file that it wrote")
    arguments = parser.parse_args()

    written = load_file(arguments.logits)
    wanted = reference_logits(load_file(arguments.model), written["images"])
    difference = float((written["logits"] - wanted).abs().max())
    print(
        f"largest difference {difference:.2g}, "
        f"in {wanted.numel()} logits of up to {wanted.abs().max():.3g}"
    )
    return 0 if difference <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
