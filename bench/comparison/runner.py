"""Runs trials side by side, each in a process of its own."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from .results import Failure, Outcome, Results, Trial, outcome_from
from .worker import OUTCOME, Setup, command, prepend_path

OUT_OF_MEMORY = re.compile("out.of.memory|alloc", re.IGNORECASE)
LONGEST_ERROR = 600


class Job:
    def __init__(self, trial: Trial, setup: Setup, parent: Path) -> None:
        self.trial, self.had_company = trial, False
        self._folder = Path(tempfile.mkdtemp(dir=parent))
        environment = dict(os.environ)
        prepend_path(environment, "PYTHONPATH", Path(__file__).resolve().parents[1])
        for cache in () if setup.is_warm else ("TORCHINDUCTOR", "TRITON", "TSCHED"):
            environment[f"{cache}_CACHE_DIR"] = str(self._folder / cache)
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                command(trial, setup, self._folder),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
            )

    def outcome(self) -> Outcome | None:
        """None until it has ended."""
        if (status := self._process.poll()) is None:
            return None
        try:
            outcome = outcome_from(json.loads((self._folder / OUTCOME).read_bytes()))
        except (OSError, ValueError):
            log = (self._folder / "log").read_text(encoding="utf-8", errors="replace")
            last = " ".join(log.splitlines()[-3:])
            outcome = Failure(f"its process ended with status {status}. {last}")
        if isinstance(outcome, Failure):
            return Failure(textwrap.shorten(outcome.error, LONGEST_ERROR))
        return outcome

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)


class Runner:
    def __init__(self, results: Results, setup: Setup, jobs: int) -> None:
        self._results, self._setup, self._jobs = results, setup, jobs
        self._waiting: list[Trial] = []
        self._running: list[Job] = []
        self._alone: set[Trial] = set()
        self._has_failed = False
        self._start = time.monotonic()

    def run(self, trials: list[Trial], seconds: float) -> bool:
        """Whether all succeeded. Each outcome is saved as it comes, and Ctrl-C ends the rest."""
        self._alone = {trial for trial in trials if trial.workload.is_large}
        self._waiting = sorted(trials, key=self._alone.__contains__)
        self._say(f"{len(trials)} to measure, {self._jobs} at a time")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            try:
                while self._waiting or self._running:
                    if time.monotonic() - self._start > seconds:
                        break
                    self._launch(Path(folder))
                    time.sleep(0.05)
                    self._collect()
            except KeyboardInterrupt:
                self._say("interrupted")
            finally:
                for job in self._running:
                    job.close()
        if left := len(self._waiting) + len(self._running):
            self._say(f"{left} left for another run")
        return not left and not self._has_failed

    def _launch(self, folder: Path) -> None:
        while self._waiting and len(self._running) < self._jobs:
            together = {self._waiting[0], *(job.trial for job in self._running)}
            if self._running and together & self._alone:
                return
            self._running.append(Job(self._waiting.pop(0), self._setup, folder))
            for job in self._running:
                job.had_company |= len(together) > 1

    def _collect(self) -> None:
        for job in list(self._running):
            if (outcome := job.outcome()) is None:
                continue
            if not isinstance(outcome, Failure):
                self._results.add(job.trial, outcome)
                self._say(f"{job.trial}: {outcome.ms:.2f} ms")
            elif job.had_company and OUT_OF_MEMORY.search(outcome.error):
                self._alone.add(job.trial)
                self._waiting.append(job.trial)
                self._say(f"{job.trial} ran out of memory, and will run alone")
            else:
                self._has_failed = True
                self._results.add(job.trial, outcome)
                self._say(f"{job.trial} failed: {outcome.error}")
            self._running.remove(job)
            job.close()

    def _say(self, news: str) -> None:
        print(f"[{time.monotonic() - self._start:4.0f} s] {news}", file=sys.stderr)
