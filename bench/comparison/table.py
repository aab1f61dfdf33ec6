"""The results as a table in Markdown."""

from .catalog import Workload
from .results import MODES, OURS, Failure, Results, Row, Timing, mean_of

HEADINGS = [
    "Workload",
    "tsched, ms",
    "PyTorch, ms",
    "Faster by",
    "tsched, MiB",
    "PyTorch, MiB",
    "Compile, s",
    "PyTorch, s",
    "Mode",
]


def figures(timing: Timing | None) -> tuple[str, str, str]:
    if not timing:
        return "-", "-", "-"
    return (
        f"{timing.ms:.2f}",
        "-" if timing.mib is None else f"{timing.mib:,.0f}",
        f"{timing.compile_s:.1f}{' warm' if timing.is_warm else ''}",
    )


def cells(row: Row) -> list[str]:
    times, memory, compiling = zip(figures(row.ours), figures(row.peer), strict=True)
    ratio = f"{row.ratio:.2f}×" if row.ratio else "-"
    mode = (row.mode or "-").removesuffix("-no-cudagraphs")
    only = " only" if 0 < len(row.peers) < len(MODES) else ""
    return [str(row.workload), *times, ratio, *memory, *compiling, mode + only]


def table(results: Results, workloads: list[Workload]) -> str:
    """With the mean and the failures of these workloads below it."""
    rows = [results.row(workload) for workload in workloads]
    grid = [HEADINGS, *map(cells, rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    grid.insert(1, ["-" * width for width in widths])
    aligners = [str.ljust, *[str.rjust] * (len(HEADINGS) - 2), str.ljust]
    lines = []
    for texts in grid:
        columns = zip(aligners, texts, widths, strict=True)
        padded = (align(text, width) for align, text, width in columns)
        lines.append(f"| {' | '.join(padded)} |")

    lines += ["", f"{mean_of(rows)}, on {results.device or 'any device'}."]
    peers = [workload.peer for workload in workloads]
    for trial, outcome in results.outcomes.items():
        is_shown = trial.workload in (workloads if trial.side == OURS else peers)
        if is_shown and isinstance(outcome, Failure):
            lines.append(f"{trial} failed: {outcome.error}")
    return "\n".join(lines)
