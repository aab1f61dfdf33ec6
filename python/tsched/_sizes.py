"""Which sizes get a plan, and which run in PyTorch."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tsched._options import Options

Plan = TypeVar("Plan")

_MOST_WAITING = 4096


@dataclass
class _Planned(Generic[Plan]):
    plan: Plan
    last_call: int


@dataclass
class _Waiting:
    first_call: int
    seconds: float = 0.0


class Plans(Generic[Plan]):
    """One graph's plans, by sizes.

    Planning takes seconds and saves milliseconds a call, so this is the ski rental problem. After the first few, a size
    is planned once it has spent as long in PyTorch as the latest plan took to make. The whole time is then at most
    about twice eager's, whatever sizes come.
    """

    def __init__(self, options: Options) -> None:
        self._free = options.planned_sizes
        self._most = options.cached_plans
        self._planned: OrderedDict[Hashable, _Planned[Plan]] = OrderedDict()
        self._waiting: OrderedDict[Hashable, _Waiting] = OrderedDict()
        self._calls = 0
        self._planning_seconds = 0.0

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
        """Whether sizes that have no plan should get one now."""
        if self._free > 0:
            return True
        waiting = self._waiting.get(sizes)
        if waiting is None or waiting.seconds < self._planning_seconds:
            return False
        # With more sizes in use than there is room for, each new plan would push out one that is as useful.
        if len(self._planned) >= self._most and next(iter(self._planned.values())).last_call > waiting.first_call:
            del self._waiting[sizes]
            return False
        return True

    def add(self, sizes: Hashable, make: Callable[[], Plan]) -> Plan:
        """Makes the plan, and drops the least recently used one if there are then too many."""
        start = time.perf_counter()
        plan = make()
        self._planning_seconds = time.perf_counter() - start
        self._free -= 1
        self._waiting.pop(sizes, None)
        self._planned[sizes] = _Planned(plan, self._calls)
        if len(self._planned) > self._most:
            self._planned.popitem(last=False)
        return plan

    def charge(self, sizes: Hashable, seconds: float) -> None:
        """Notes a call that ran in PyTorch. Leave out those on the CPU, where a plan is no faster and so never pays."""
        self._waiting.setdefault(sizes, _Waiting(self._calls)).seconds += seconds
        self._waiting.move_to_end(sizes)
        if len(self._waiting) > _MOST_WAITING:
            self._waiting.popitem(last=False)
