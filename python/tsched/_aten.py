"""ATen ops and their tensors, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.node import map_aggregate

from ._ledger import Reason

# The element types that tsched has, with their numbers in PyTorch's JSON.
TYPE_CODES = {
    torch.uint8: 1,
    torch.int8: 2,
    torch.int16: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.bool: 12,
    torch.bfloat16: 13,
}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
CPU = torch.device("cpu")


def mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    return map_aggregate(tree, function)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_aggregate(tree, found.append)
    return found


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


@dataclass(eq=False)
class Value:
    """A tensor as Python has it: an op in place gives the same one back.

    Or a number that differs between calls.
    """

    dtype: torch.dtype
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    device: torch.device = CPU
    memory: object = field(default_factory=object)
    """Equal for those that may share elements."""
    requires_grad: bool = False
    """When it was made."""
    obstacle: str = ""
    """Why no op of tsched's can take it."""
    base: "Value | None" = None
    """What it is a view of."""
    is_detached: bool = False
    """It is a view through which no gradient flows."""
    constant: torch.Tensor | None = None
    number: Any = None
    """The SymPy expression of a number."""

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    def chain(self) -> list["Value"]:
        """It, its base, and so on."""
        views = [self]
        while views[-1].base is not None:
            views.append(views[-1].base)
        return views


def values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Value)]


@dataclass(frozen=True)
class Line:
    """One of the model's own."""

    file: str = ""
    number: int = 0
    code: str = ""

    def reason(self, subject: str, cause: str) -> Reason:
        return Reason(
            subject, cause, f"{self.file}:{self.number}" if self.file else "", self.code
        )


@dataclass(eq=False)
class Op:
    overload: torch._ops.OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    function: Callable[..., Any]
    """Does it in PyTorch."""
    results: list[Value] = field(default_factory=list)
    subject: str = ""
    """What the user would call it."""
    written: list[Value] = field(default_factory=list)
    tracked: frozenset[Value] = frozenset()
    """The operands that required a gradient."""
    has_gradient: bool = True
    hides_write: bool = False
    """It writes a tensor that requires a gradient, and autograd does not see that."""
    autocast: torch.dtype | None = None
    checkpoint: int = 0
    line: Line = Line()
    obstacle: str = ""

    def __post_init__(self) -> None:
        self.operands = values_in((self.args, self.kwargs))

    @property
    def name(self) -> str:
        """Such as "add_"."""
        return self.overload._opname

    @property
    def made(self) -> list[Value]:
        return [result for result in self.results if result not in self.operands]

    @property
    def arguments(self) -> dict[str, Any]:
        """By their names in the schema."""
        names = (formal.name for formal in self.overload._schema.arguments)
        return dict(zip(names, self.args, strict=False)) | self.kwargs
