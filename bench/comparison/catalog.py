"""The workloads and their names."""

import difflib
import re
from dataclasses import dataclass, replace


class UsageError(Exception):
    """The user can correct it, and needs no traceback."""


@dataclass(frozen=True)
class Model:
    batch: int
    size: int
    """An image's side, or a sequence's length."""
    classes: int
    package: str | None = None
    """Where it comes from, unless it is written here."""
    is_text: bool = False
    typed: str | None = None
    """Its workload in tsched-step."""
    is_large: bool = False
    """It leaves too little of a GPU's memory for other jobs."""


MODELS = {
    "resnet18-32px": Model(128, 32, 10, "torchvision", typed="resnet18-32px-b128"),
    "resnet50": Model(32, 224, 1000, "torchvision", typed="resnet50-b32"),
    "googlenet": Model(32, 224, 1000, "torchvision", typed="googlenet-b32"),
    "mobilenetv2": Model(64, 224, 1000, "torchvision", typed="mobilenetv2-b64"),
    "densenet121": Model(64, 224, 1000, "torchvision"),
    "convnext_tiny": Model(64, 224, 1000, "torchvision"),
    "efficientnet_b0": Model(64, 224, 1000, "torchvision"),
    "unet": Model(16, 256, 21),
    "vit_b16": Model(64, 224, 1000, "timm"),
    "gpt2": Model(8, 1024, 50304, is_text=True, typed="gpt2-b8"),
    "smollm2": Model(8, 1024, 49152, is_text=True),
    "llama1b": Model(4, 2048, 128256, is_text=True, is_large=True),
    "bert": Model(32, 512, 30522, is_text=True),
    "hf_smollm2": Model(8, 1024, 49152, "transformers", is_text=True),
}
GROUPS = {
    "convnets": (
        "cpp/resnet18-32px-b128",
        "cpp/resnet50-b32",
        "cpp/resnet50-b256",
        "cpp/googlenet-b32",
        "cpp/mobilenetv2-b64",
    ),
    "budget": ("cpp/resnet50-b256@3560MiB",),
    "imported": ("densenet121", "convnext_tiny", "efficientnet_b0", "unet"),
    "transformers": ("gpt2", "smollm2", "bert", "vit_b16", "hf_smollm2", "llama1b"),
    "timm": (
        "timm/convnext_tiny",
        "timm/efficientnet_b0",
        "timm/mobilenetv3_large_100",
        "timm/regnety_016",
        "timm/resnext50_32x4d",
        "timm/densenet121",
        "timm/inception_v3",
        "timm/res2net50_26w_4s",
        "timm/dm_nfnet_f0",
        "timm/ghostnet_100",
        "timm/vit_base_patch16_224",
        "timm/swin_tiny_patch4_window7_224",
        "timm/beit_base_patch16_224",
        "timm/mixer_b16_224",
        "timm/poolformer_s12",
        "timm/mobilevit_s",
    ),
}
TIMM_BATCH = 64
NAME = re.compile(r"(cpp/)?([^@]+?)(?:-b([1-9]\d*))?(?:@([1-9]\d*)MiB)?")


@dataclass(frozen=True)
class Workload:
    model: str
    batch: int
    is_typed: bool = False
    budget_mib: int | None = None

    @classmethod
    def named(cls, name: str) -> "Workload":
        """timm's names are not checked here, since importing it takes seconds."""
        if not (match := NAME.fullmatch(name)):
            raise UsageError(f"{name!r} is not [cpp/]MODEL[-bBATCH][@BUDGETMiB]")
        prefix, model, batch, budget = match.groups()
        known = MODELS.get(model)
        if not known and not re.fullmatch("timm/.+", model):
            raise UsageError(
                f"there is no model or group {model!r}{hint(model, [*MODELS, *GROUPS])}; --help lists them"
            )
        if prefix and not (known and known.typed):
            typed = ", ".join(key for key, each in MODELS.items() if each.typed)
            raise UsageError(f"{model} is not written in C++; these are: {typed}")
        usual = known.batch if known else TIMM_BATCH
        return cls(
            model, int(batch or usual), bool(prefix), int(budget) if budget else None
        )

    def __str__(self) -> str:
        budget = f"@{self.budget_mib}MiB" if self.budget_mib else ""
        return f"{'cpp/' if self.is_typed else ''}{self.model}-b{self.batch}{budget}"

    @property
    def peer(self) -> "Workload":
        """What PyTorch runs beside it, which has no budget."""
        return replace(self, is_typed=False, budget_mib=None)

    @property
    def timm_name(self) -> str | None:
        return None if self.model in MODELS else self.model.removeprefix("timm/")

    @property
    def package(self) -> str | None:
        return "timm" if self.timm_name else MODELS[self.model].package

    @property
    def is_large(self) -> bool:
        return not self.timm_name and MODELS[self.model].is_large


def hint(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known)
    return f" (did you mean {' or '.join(close)}?)" if close else ""


def workloads_in(names: list[str]) -> list[Workload]:
    """Each once, with groups replaced by their members."""
    members = (member for name in names for member in GROUPS.get(name, (name,)))
    return list(dict.fromkeys(map(Workload.named, members)))
