"""The C++ library, as the package sees it. python/src has the code. Compiling and running release the GIL."""

from collections.abc import Sequence

import torch

HAS_CUDA: bool
VERSION: str

class Error(RuntimeError):
    """Every failure that tsched reports."""

class FaultError(Error):
    """An error that only the data shows, such as an index out of range."""

def has_op(op: str) -> bool:
    """Whether the table has an entry for an op such as "aten.add.Tensor"."""

def refusals(program: str) -> list[tuple[int, str]]:
    """The nodes of a program with constant sizes that the table cannot translate, each with the reason."""

class Model:
    """The JSON of an exported program, read once. All its tensors are inputs, parameters and buffers too."""

    def __init__(self, program: str) -> None: ...

class Options:
    def __init__(
        self,
        *,
        memory_budget: int | None = None,
        streams: int | None = None,
        scheme: str | None = None,
        deterministic: bool = False,
        strict: bool = False,
    ) -> None: ...

class Report:
    """A copy of a plan's report. `str` gives the summary."""

    def html(self) -> str: ...
    def trace(self) -> str:
        """The timeline, as JSON for Perfetto."""
    def add_fallback(self, subject: str, reason: str, count: int = 1) -> None: ...
    @property
    def fallbacks(self) -> list[tuple[str, str]]:
        """The subject and the reason of each."""
    @property
    def steps(self) -> int: ...
    @property
    def captures(self) -> int: ...
    @property
    def peak_bytes(self) -> int: ...

class Port:
    """An input or a result of a function. Its gradient has the same type and layout."""

    @property
    def dtype(self) -> torch.dtype: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def strides(self) -> list[int]:
        """Dense, with the axes in the order of the traced tensor's."""
    @property
    def is_written(self) -> bool:
        """Forward writes it."""
    @property
    def is_saved(self) -> bool:
        """Backward reads it where it lies. That is never so for a result, or for an input that is written."""
    @property
    def has_gradient(self) -> bool:
        """Backward gives this input's gradient, or takes this result's."""

class Function:
    """A model of fixed sizes, compiled. It holds no memory: each call is given all that it works on.

    Any thread may call it. Addresses that are new are launched kernel by kernel, and those that come again as one
    CUDA graph. A stream that is being captured records the call, and its graph keeps the code alive.
    """

    def __init__(
        self,
        model: Model,
        wanted: Sequence[int],
        differentiable: Sequence[int],
        device: int,
        options: Options,
    ) -> None:
        """Backward gives the gradients of the inputs `wanted`, from those of the results `differentiable`.

        Of both, it leaves out those that no gradient flows between, or only zeros. `device` is -1 for the host, or else the
        thread's current GPU.
        """
    @property
    def inputs(self) -> list[Port]:
        """The model's tensor inputs and then, if it `is_random`, the seed: an int64 scalar on the device."""
    @property
    def results(self) -> list[Port]: ...
    @property
    def is_random(self) -> bool: ...
    @property
    def alignment(self) -> int:
        """What the address of a tensor must be a multiple of, as well as of its element's size."""
    @property
    def saved_bytes(self) -> int:
        """Of what forward leaves for backward. It may be moved in between, and backward overwrites it."""
    @property
    def forward_bytes(self) -> int:
        """Of the scratch memory that forward needs while it runs."""
    @property
    def backward_bytes(self) -> int: ...
    def forward(
        self,
        inputs: Sequence[torch.Tensor],
        results: Sequence[torch.Tensor],
        saved: torch.Tensor | None,
        scratch: torch.Tensor | None,
        stream: int,
    ) -> list[int]:
        """Runs, and returns nothing. Or it returns, without running, the inputs whose strides or address do not suit.

        `saved` and `scratch` are contiguous and at least as large as asked, or None where that is 0. A written tensor
        may overlap no other. On the host a fault is raised by this call, and on a GPU by a later one.
        """
    def backward(
        self,
        inputs: Sequence[torch.Tensor | None],
        result_gradients: Sequence[torch.Tensor | None],
        input_gradients: Sequence[torch.Tensor | None],
        saved: torch.Tensor | None,
        scratch: torch.Tensor | None,
        stream: int,
    ) -> list[int]:
        """Each list has a place for every input or result, which is None unless it `is_saved` or `has_gradient`.

        It returns as `forward` does, with places in `inputs + result_gradients`.
        """
    def wait(self) -> None:
        """Returns when every call so far has ended, and raises any fault of theirs."""
    def report(self) -> Report: ...

class Ranks:
    """The ranks that train one model."""

def connect(group: object, device: int) -> Ranks:
    """All ranks call it, with a `_shards.Group`. On the host that moves the data, and on a GPU it only starts NCCL."""

class StepState:
    """The named tensors of a step's programs."""

    def __init__(self, device: int, ranks: Ranks | None, stage: int) -> None: ...
    def adopt(self, name: str, tensor: torch.Tensor) -> None:
        """The state works on the tensor's memory, and does not keep it alive."""
    def write(self, name: str, tensor: torch.Tensor) -> None:
        """Takes a whole, contiguous tensor on the CPU, and keeps this rank's part."""
    def read(self, name: str, tensor: torch.Tensor) -> None:
        """Fills such a tensor. All ranks call it."""

class UpdateRule:
    """See ../src/step_graph.hpp for this and the next."""

    def __init__(
        self,
        input: int,
        slots: set[str],
        group: int,
        undampened: int | None,
        maximize: bool,
        nesterov: bool,
        decoupled: bool,
    ) -> None: ...

class StepRecipe:
    def __init__(
        self,
        names: Sequence[str | None],
        parameters: set[int],
        loss: int,
        rules: Sequence[UpdateRule],
        settings_name: str,
        settings: torch.Tensor,
        accumulate: int,
        clip_norm: float | None,
        scales_loss: bool,
    ) -> None: ...

class StepPort:
    @property
    def dtype(self) -> torch.dtype: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def strides(self) -> list[int]: ...

class StepProgram:
    """Forward, backward and update. The programs of one state share an arena."""

    def __init__(
        self, state: StepState, model: Model, recipe: StepRecipe, options: Options
    ) -> None: ...
    @property
    def inputs(self) -> list[StepPort]:
        """The model's inputs that are not in the state."""
    @property
    def is_random(self) -> bool: ...
    @property
    def results(self) -> list[StepPort]:
        """The model's, then the gradients' norm if they are clipped, then whether they are finite if scaled."""
    def run(self, tensors: Sequence[torch.Tensor], stream: int) -> None:
        """Takes a tensor for each input and each result."""
    def wait(self) -> None:
        """Until every run has ended. It raises their faults."""
    def profile(self) -> None:
        """Times each step, for the report. The last run's inputs must still be there."""
    def report(self) -> Report: ...
