"""How the workers take turns on the GPU."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

RESERVED_CORES = 2
FEWEST_CORES_TO_RESERVE = 8


class Turns:
    """A lock on a file, which a worker that crashes gives up. Its contexts also serve as decorators."""

    def __init__(self, path: Path) -> None:
        self.waited = 0.0
        """Seconds, which are no part of compiling."""
        self.finish: Callable[[], object] = lambda: None
        """Waits for this process's kernels, before a turn ends."""
        self._path = path
        self._thread = threading.local()
        # The others' compiling must not delay the launches of whoever is timed.
        self._all_cores = self._shared_cores = sorted(os.sched_getaffinity(0))
        if len(self._all_cores) >= FEWEST_CORES_TO_RESERVE:
            self._shared_cores = self._all_cores[:-RESERVED_CORES]
        os.sched_setaffinity(0, self._shared_cores)

    @property
    def is_mine(self) -> bool:
        return hasattr(self._thread, "file")

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Has the GPU to itself."""
        if self.is_mine:
            yield
            return
        self._take()
        try:
            yield
        finally:
            self._give()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """For long work on the CPU, which may be inside a turn."""
        if not self.is_mine:
            yield
            return
        self._give()
        try:
            yield
        finally:
            self._take()

    def _take(self) -> None:
        start = time.perf_counter()
        self._thread.file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(self._thread.file, fcntl.LOCK_EX)
        self.waited += time.perf_counter() - start
        os.sched_setaffinity(0, self._all_cores)

    def _give(self) -> None:
        if not self.is_mine:  # `lent` has failed to finish
            return
        try:
            self.finish()
        finally:
            os.sched_setaffinity(0, self._shared_cores)
            # Closing would not do, if a child that was forked meanwhile has the file.
            fcntl.flock(self._thread.file, fcntl.LOCK_UN)
            os.close(self._thread.file)
            del self._thread.file
