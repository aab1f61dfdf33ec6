"""tsched for PyTorch: `torch.compile(model, backend="tsched")`."""

from tsched._core import VERSION as __version__
from tsched._core import Error, FaultError

__all__ = ["Error", "FaultError", "__version__"]
