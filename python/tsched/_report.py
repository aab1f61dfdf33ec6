"""`tsched.report`."""

import html
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from . import _core
from ._ledger import Reason, ledgers_of
from ._step import Step


@dataclass(frozen=True)
class Report:
    """Print it for a summary. A notebook shows its page."""

    plans: list[_core.Report]
    """One for each piece of each graph, and for each size that has a plan."""
    fallbacks: dict[Reason, int]
    """What was left to PyTorch, with the number of its uses."""

    def _titles(self) -> list[str]:
        return [f"Plan {i + 1} of {len(self.plans)}" for i in range(len(self.plans))]

    def _fallbacks(self) -> list[str]:
        return [
            f"{count} x {reason}" if count > 1 else str(reason)
            for reason, count in self.fallbacks.items()
        ]

    def _verdict(self) -> str:
        if self.fallbacks:
            return "Left to PyTorch:"
        return (
            "Nothing was left to PyTorch."
            if self.plans
            else "Nothing has been compiled: call it first."
        )

    def __str__(self) -> str:
        plans = [
            f"{title}\n{plan}".rstrip()
            for title, plan in zip(self._titles(), self.plans, strict=True)
        ]
        return "\n\n".join([*plans, "\n  ".join([self._verdict(), *self._fallbacks()])])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """Each plan's page has a frame, which keeps its scripts and styles apart from
        the notebook's.
        """
        parts = [
            f"<p>{self._verdict()}</p>",
            *(f"<pre>{html.escape(line)}</pre>" for line in self._fallbacks()),
        ]
        for i, (title, plan) in enumerate(zip(self._titles(), self.plans, strict=True)):
            frame = (
                f'<iframe title="{title}" sandbox="allow-scripts" style="width: 100%; height: 800px; border: 0" '
                f'srcdoc="{html.escape(plan.html())}"></iframe>'
            )
            parts.append(
                f"<details{'' if i else ' open'}><summary>{title}</summary>{frame}</details>"
            )
        return "\n".join(parts)

    def html(self) -> str:
        """The same page, as one file that loads nothing."""
        return f'<!doctype html>\n<meta charset="utf-8">\n<title>tsched</title>\n{self._repr_html_()}\n'


def _functions_in(compiled: object) -> Iterator[object]:
    """All that torch.compile may have made: it replaces a module's `forward`, and
    `Module.compile` its call.
    """
    if not isinstance(compiled, torch.nn.Module):
        yield compiled
        return
    for module in compiled.modules():
        yield module.forward
        yield module._compiled_call_impl


def report(compiled: object) -> Report:
    """The plans of a step, or of a function or module that torch.compile gave, and what
    was left to PyTorch and why.

    It covers all that has been called so far. For a module, that includes its compiled
    submodules.
    """
    if isinstance(compiled, Step):
        found = [[compiled._ledger], ledgers_of(compiled._in_parts)]
    else:
        found = [ledgers_of(each) for each in _functions_in(compiled)]
    if all(each is None for each in found):
        raise TypeError(
            f"tsched.report takes what torch.compile or tsched.compile_step returned, not a {type(compiled).__name__}"
        )
    ledgers = dict.fromkeys(ledger for each in found for ledger in each or ())
    fallbacks: Counter[Reason] = Counter()
    for ledger in ledgers:
        fallbacks |= ledger.reasons
    return Report(
        [plan.report() for ledger in ledgers for plan in ledger.plans], dict(fallbacks)
    )
