"""Which sizes get a plan, and which run in PyTorch."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tsched._options import Options

Plan = TypeVar("Plan")

MOST_REMEMBERED = 4096


@dataclass
class _Planned(Generic[Plan]):
    plan: Plan
    last_call: int


@dataclass
class _Waiting:
    first_call: int
    calls: int = 0


class Plans(Generic[Plan]):
    """One graph's plans, by sizes.

    Planning takes seconds and saves milliseconds a call, so this is the ski rental
    problem: after the first, a size is planned once it has spent about as long in
    PyTorch as planning takes. Both times grow with the graph, so that is a number of
    calls. A clock would make a seeded run switch at another step each time, and draw
    other random numbers.
    """

    def __init__(self, options: Options) -> None:
        self._patience = options.plan_after
        self._most = options.cached_plans
        self._planned: OrderedDict[Hashable, _Planned[Plan]] = OrderedDict()
        self._waiting: OrderedDict[Hashable, _Waiting] = OrderedDict()
        self._calls = 0

    def __len__(self) -> int:
        return len(self._planned)

    def find(self, sizes: Hashable) -> Plan | None:
        """Call this once for each call of the graph."""
        self._calls += 1
        planned = self._planned.get(sizes)
        if planned is None:
            return None
        planned.last_call = self._calls
        self._planned.move_to_end(sizes)
        return planned.plan

    def is_due(self, sizes: Hashable) -> bool:
        """Whether unplanned sizes get a plan now. If not, this counts as a call."""
        if not self._planned or self._patience == 0:
            return True
        waiting = self._waiting.pop(sizes, None) or _Waiting(self._calls)
        if waiting.calls >= self._patience:
            # With more sizes in use than there is room for, each new plan would push
            # out one that is as useful.
            return (
                len(self._planned) < self._most
                or next(iter(self._planned.values())).last_call < waiting.first_call
            )
        waiting.calls += 1
        self._waiting[sizes] = waiting
        if len(self._waiting) > MOST_REMEMBERED:
            self._waiting.popitem(last=False)
        return False

    def add(self, sizes: Hashable, make: Callable[[], Plan]) -> Plan:
        """Makes the plan, and drops the least recently used if there are too many."""
        plan = make()
        self._planned[sizes] = _Planned(plan, self._calls)
        if len(self._planned) > self._most:
            self._planned.popitem(last=False)
        return plan
