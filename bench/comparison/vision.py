"""The image models, with no dropout and no stochastic depth, and their batches."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .catalog import MODELS, UsageError, Workload, hint

TORCHVISION: dict[str, tuple[str, dict[str, object]]] = {
    "resnet18-32px": ("resnet18", {}),
    "resnet50": ("resnet50", {}),
    "googlenet": (
        "googlenet",
        {"aux_logits": False, "init_weights": False, "dropout": 0.0},
    ),
    "mobilenetv2": ("mobilenet_v2", {"dropout": 0.0}),
    "densenet121": ("densenet121", {}),
    "convnext_tiny": ("convnext_tiny", {"stochastic_depth_prob": 0.0}),
    "efficientnet_b0": (
        "efficientnet_b0",
        {"dropout": 0.0, "stochastic_depth_prob": 0.0},
    ),
}
HEADLESS_CLASSES = 1000
"""For a model of timm's that comes with no classifier."""


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        layers.append(nn.Conv2d(width, outputs, 3, padding=1, bias=False))
        layers += [nn.GroupNorm(8, outputs), nn.SiLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, classes: int, base: int = 32, levels: int = 4) -> None:
        super().__init__()
        widths = [base << level for level in range(levels)]
        self.encode = nn.ModuleList(map(double_conv, [3, *widths], widths))
        self.middle = double_conv(widths[-1], 2 * widths[-1])
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths)
        self.decode = nn.ModuleList(double_conv(2 * w, w) for w in widths)
        self.head = nn.Conv2d(base, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encode in self.encode:
            skips.append(encode(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.middle(x)
        for level in reversed(range(len(skips))):
            x = self.decode[level](torch.cat([skips[level], self.up[level](x)], 1))
        return self.head(x)


def timm_config(name: str) -> Any:
    """Only for the models that timm itself has, so nothing is downloaded."""
    import timm

    if not timm.is_model(name):
        raise UsageError(f"timm has no model {name!r}{hint(name, timm.list_models())}")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:  # an unknown tag
        raise UsageError(f"timm: {error}") from None


def timm_model(name: str) -> nn.Module:
    import timm

    classes = timm_config(name).num_classes or HEADLESS_CLASSES
    model: nn.Module = timm.create_model(name, num_classes=classes)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        for rate in {"drop_prob", "drop_rate"} & vars(module).keys():
            setattr(module, rate, 0.0)
    return model


def model_of(workload: Workload) -> nn.Module:
    if workload.timm_name:
        return timm_model(workload.timm_name)
    if workload.model == "vit_b16":
        return timm_model("vit_base_patch16_224")
    facts = MODELS[workload.model]
    if workload.model == "unet":
        return UNet(facts.classes)
    import torchvision

    name, options = TORCHVISION[workload.model]
    model = torchvision.models.get_model(name, num_classes=facts.classes, **options)
    if workload.model == "resnet18-32px":  # the usual stem for CIFAR
        model.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        model.maxpool = nn.Identity()
    return model


def batch_of(workload: Workload) -> tuple[Tensor, Tensor]:
    if workload.timm_name:
        config = timm_config(workload.timm_name)
        image, classes = config.input_size, config.num_classes or HEADLESS_CLASSES
    else:
        facts = MODELS[workload.model]
        image, classes = (3, facts.size, facts.size), facts.classes
    pixels = image[1:] if workload.model == "unet" else ()
    labels = torch.randint(classes, (workload.batch, *pixels))
    return torch.randn(workload.batch, *image), labels
