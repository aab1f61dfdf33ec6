"""A workload as a training step in PyTorch, which both sides are given."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from . import text, vision
from .catalog import MODELS, Workload
from .turns import Turns

Batch = tuple[Tensor, Tensor]
Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Training:
    loss: Loss
    optimizer: torch.optim.Optimizer
    batch: Batch
    device: str


def keep_activations_in_bf16(model: nn.Module) -> None:
    """Autocast alone leaves residual streams in f32, which would slow PyTorch."""
    for name, module in model.named_modules():
        widens = isinstance(module, nn.Embedding | nn.LayerNorm | nn.GroupNorm)
        # torchvision's ConvNeXt block ends by multiplying with an f32 parameter.
        if widens or type(module).__name__ == "CNBlock":
            module.register_forward_hook(lambda _module, _inputs, y: y.bfloat16())
        elif name == "blocks":
            module.register_forward_pre_hook(
                lambda _module, inputs: (inputs[0].bfloat16(), *inputs[1:])
            )


def on_device(model: nn.Module, batch: Batch, device: str) -> Training:
    """Images take SGD with momentum, and text AdamW."""
    model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    keep_activations_in_bf16(model)
    x, y = (tensor.to(device) for tensor in batch)
    optimizer: torch.optim.Optimizer
    if x.is_floating_point():
        x = x.to(torch.bfloat16, memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(
            model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4, fused=True
        )
    else:
        optimizer = torch.optim.AdamW(
            model.parameters(), lr=1e-4, fused=True, capturable=device == "cuda"
        )

    def loss(x: Tensor, y: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):
            return nn.functional.cross_entropy(model(x), y)

    return Training(loss, optimizer, (x, y), device)


def training_of(workload: Workload, device: str, turns: Turns) -> Training:
    """With seeded weights and a seeded batch, so that both sides have the same padding."""
    torch.manual_seed(0)
    is_text = not workload.timm_name and MODELS[workload.model].is_text
    batch = (text.batch_of if is_text else vision.batch_of)(workload)
    model = (text.model_of if is_text else vision.model_of)(workload)
    with turns.taken():
        if device == "cuda":
            torch.backends.cudnn.benchmark = True
            torch.cuda.set_stream(torch.cuda.Stream())  # the default cannot be captured
            turns.finish = torch.cuda.synchronize
        return on_device(model, batch, device)
