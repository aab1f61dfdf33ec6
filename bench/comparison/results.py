"""What has been measured on one kind of device, and the JSON file that keeps it."""

import json
import math
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .catalog import UsageError, Workload

OURS = "tsched"
MODES = ("default", "max-autotune-no-cudagraphs")


@dataclass(frozen=True)
class Trial:
    workload: Workload
    side: str
    """Ours, or one of Inductor's modes."""

    def __str__(self) -> str:
        side = OURS if self.side == OURS else f"PyTorch ({self.side})"
        return f"{self.workload} in {side}"


@dataclass(frozen=True)
class Timing:
    ms: float
    mib: float | None
    """PyTorch does not count it on the CPU."""
    compile_s: float
    is_warm: bool
    """The compiler could use its disk cache."""
    versions: str

    def __post_init__(self) -> None:
        figures = (self.ms, self.mib or 0, self.compile_s)
        if self.ms == 0 or not all(0 <= each < math.inf for each in figures):
            raise ValueError(f"{self} is no measurement")


@dataclass(frozen=True)
class Failure:
    error: str


Outcome = Timing | Failure


def outcome_from(fields: dict[str, Any]) -> Outcome:
    return Failure(**fields) if "error" in fields else Timing(**fields)


@dataclass(frozen=True)
class Row:
    workload: Workload
    ours: Timing | None
    peers: dict[str, Timing]
    """By mode."""

    @property
    def mode(self) -> str | None:
        """The faster one."""
        return min(self.peers, key=lambda mode: self.peers[mode].ms, default=None)

    @property
    def peer(self) -> Timing | None:
        return self.peers[self.mode] if self.mode else None

    @property
    def ratio(self) -> float | None:
        return self.peer.ms / self.ours.ms if self.ours and self.peer else None


def mean_of(rows: list[Row]) -> str:
    ratios = [row.ratio for row in rows if row.ratio]
    if not ratios:
        return "No workload is measured on both sides"
    mean = statistics.geometric_mean(ratios)
    count = len(ratios) if len(ratios) == len(rows) else f"{len(ratios)} of {len(rows)}"
    return f"Geometric mean of {count}: {mean:.2f}×"


class Results:
    def __init__(self, path: Path) -> None:
        self.path, self.device = path, ""
        self.outcomes: dict[Trial, Outcome] = {}
        if not path.exists():
            return
        try:
            saved = json.loads(path.read_text(encoding="utf-8"))
            self.device = str(saved["device"])
            for side in (OURS, *MODES):
                for name, fields in saved[side].items():
                    trial = Trial(Workload.named(name), side)
                    self.outcomes[trial] = outcome_from(fields)
        except (UsageError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise UsageError(f"{path} is not a file of results: {error!r}") from None

    def claim(self, device: str) -> None:
        """Comes before measuring, so that a file that cannot be written costs no time."""
        if self.outcomes and self.device != device:
            raise UsageError(
                f"{self.path} has results from {self.device}, and this is {device}; give another file to --results"
            )
        self.device = device
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._save()

    def add(self, trial: Trial, outcome: Outcome) -> None:
        self.outcomes[trial] = outcome
        self._save()

    def timing(self, trial: Trial) -> Timing | None:
        outcome = self.outcomes.get(trial)
        return outcome if isinstance(outcome, Timing) else None

    def workloads(self) -> list[Workload]:
        return [trial.workload for trial in self.outcomes if trial.side == OURS]

    def row(self, workload: Workload) -> Row:
        peers = {mode: self.timing(Trial(workload.peer, mode)) for mode in MODES}
        return Row(
            workload,
            self.timing(Trial(workload, OURS)),
            {mode: timing for mode, timing in peers.items() if timing},
        )

    def _save(self) -> None:
        sides: dict[str, dict[str, object]] = {side: {} for side in (OURS, *MODES)}
        for trial, outcome in self.outcomes.items():
            sides[trial.side][str(trial.workload)] = asdict(outcome)
        text = json.dumps({"device": self.device, **sides}, indent=1)
        target = self.path.resolve()
        draft = target.with_name(f"{target.name}.part")
        draft.write_text(f"{text}\n", encoding="utf-8")
        draft.replace(target)
