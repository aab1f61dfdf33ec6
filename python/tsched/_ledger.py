"""What became of a graph: its plans, and what was left to PyTorch and why."""

import inspect
import sys
import warnings
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Protocol

from . import _core


class Unsupported(RuntimeError):
    """tsched cannot do something, and may not leave it to PyTorch."""


class FallbackWarning(UserWarning):
    """PyTorch runs something in tsched's place."""


@dataclass(frozen=True)
class Reason:
    """Why something is left to PyTorch."""

    subject: str
    cause: str
    place: str = ""
    """The model's own line, as "file:line"."""
    code: str = ""

    def __str__(self) -> str:
        place = f" at {self.place}" if self.place else ""
        code = f"\n    {self.code}" if self.code else ""
        return f"{self.subject}{place}: {self.cause}{code}"


class Planned(Protocol):
    def report(self) -> _core.Report: ...


def listed(reasons: list[Reason], most: int = 8) -> str:
    lines = [str(reason) for reason in reasons[:most]]
    if len(reasons) > most:
        lines.append(f"and {len(reasons) - most} more")
    return "".join(f"\n  {line}" for line in lines)


class Ledger:
    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.reasons: Counter[Reason] = Counter()
        self._plans: list[weakref.ref[Planned]] = []

    def leave(self, *reasons: Reason) -> None:
        """Notes that PyTorch runs these, and warns of those that are news.

        A reason counts as often as it is listed.
        """
        counts = Counter(reasons)
        if counts and self.strict:
            raise Unsupported(
                f"tsched is strict, and would have to leave this to PyTorch:{listed(list(counts))}"
            )
        # Dynamo compiles one function many times over, and each graph has a ledger.
        peers = [
            self,
            *(ledger for caller in _callers() for ledger in _ledgers.get(caller, ())),
        ]
        news = [
            reason
            for reason in counts
            if not any(reason in peer.reasons for peer in peers)
        ]
        self.reasons |= counts
        if news:
            warnings.warn(
                f"tsched leaves this to PyTorch:{listed(news)}",
                FallbackWarning,
                stacklevel=2,
            )

    def add_plan(self, plan: Planned) -> None:
        """It is in the report for as long as it lives."""
        self._plans = [
            *(each for each in self._plans if each() is not None),
            weakref.ref(plan),
        ]

    @property
    def plans(self) -> list[Planned]:
        return [plan for each in self._plans if (plan := each()) is not None]

    def attach(self, function: object = None) -> None:
        """Puts it in the report of a compiled function, or of each that is running."""
        for caller in _callers() if function is None else _contexts_of(function):
            if caller not in _ledgers:
                _ledgers[caller] = weakref.WeakKeyDictionary()
            _ledgers[caller][self] = None


# Dynamo shares graphs between all that have the same code, and tells a backend nothing
# of who calls. What one use of torch.compile has to itself is the context object in its
# wrapper's closure, so that stands for it here.
_WRAPPER = "compile_wrapper"
_ledgers: weakref.WeakKeyDictionary[object, weakref.WeakKeyDictionary[Ledger, None]] = (
    weakref.WeakKeyDictionary()
)


def _callers() -> Iterator[object]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == _WRAPPER and "self" in frame.f_code.co_freevars:
            yield frame.f_locals["self"]
        frame = frame.f_back


def _contexts_of(function: object) -> Iterator[object]:
    while function is not None:
        function = getattr(function, "__func__", function)
        if inspect.isfunction(function) and function.__code__.co_name == _WRAPPER:
            cells = dict(
                zip(
                    function.__code__.co_freevars,
                    function.__closure__ or (),
                    strict=True,
                )
            )
            if "self" in cells:
                yield cells["self"].cell_contents
        function = getattr(function, "__wrapped__", None)


def ledgers_of(function: object) -> list[Ledger] | None:
    """Those of the graphs that it has run, or None if it is not from torch.compile."""
    context = next(_contexts_of(function), None)
    return None if context is None else list(_ledgers.get(context, ()))
