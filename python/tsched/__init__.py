"""tsched for PyTorch: `torch.compile(model, backend="tsched")`."""

import _tsched_accelerate

from tsched._core import VERSION as __version__
from tsched._core import Error, FaultError
from tsched._export import export
from tsched._ledger import FallbackWarning, Unsupported
from tsched._report import Report, report
from tsched._step import Step, compile_step

__all__ = [
    "Error",
    "FallbackWarning",
    "FaultError",
    "Report",
    "Step",
    "Unsupported",
    "__version__",
    "compile_step",
    "export",
    "report",
]

_tsched_accelerate.install()  # PyTorch has done so, unless its autoloading is off.
