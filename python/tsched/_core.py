"""Loads the extension module that suits this PyTorch, and stands for it. Its types are in _core.pyi."""

import importlib
import importlib.util
import sys

# PyTorch loads its CUDA libraries here, and those then serve the extension module too.
import torch


def _variant() -> str:
    built = [
        name
        for name in ("_host", "_cuda")
        if importlib.util.find_spec(f"{__package__}.{name}")
    ]
    if not built:
        raise ImportError(
            "tsched's extension module is not built: run `pip install .` in its repository"
        )
    return built[-1] if (torch.version.cuda or "").startswith("13.") else built[0]


sys.modules[__name__] = importlib.import_module(f"{__package__}.{_variant()}._native")
