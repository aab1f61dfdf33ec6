#!/usr/bin/env python3
"""Time whole training steps in tsched and in PyTorch, and print them side by side.

A name is a group, or [cpp/]MODEL[-bBATCH][@BUDGETMiB]. Our side is tsched.compile_step,
or after cpp/ the same model in typed C++. docs/performance.md has the method.

    bench/compare.py transformers
    bench/compare.py timm/convnext_tiny timm/resnet18-b256 --modes default
    bench/compare.py cpp/resnet50-b256@3560MiB
    bench/compare.py --show --chart speed.svg
"""

import argparse
import importlib.util
import math
import os
import shutil
import signal
import sys
import textwrap
from pathlib import Path

from comparison.catalog import GROUPS, MODELS, UsageError, Workload, workloads_in
from comparison.chart import chart
from comparison.results import MODES, OURS, Results, Trial
from comparison.runner import Runner
from comparison.table import table
from comparison.worker import Setup

BUILD = Path(os.environ.get("TSCHED_BUILD_DIR") or Path(__file__).parents[1] / "build")
PEERS = {"both": MODES, "default": MODES[:1], "max-autotune": MODES[1:], "none": ()}
BYTES_FOR_A_JOB = 10 << 30


def parse(arguments: list[str] | None) -> argparse.Namespace:
    lists = (
        f"groups: {', '.join(GROUPS)}",
        f"models: {', '.join(MODELS)}, and timm/NAME for any of timm's",
    )
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(map(textwrap.fill, lists)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="default: all groups, or with --show all in the file")
    add(
        "--modes",
        choices=PEERS,
        default="both",
        help="Inductor's modes to measure (default: both)",
    )
    add(
        "--results",
        type=Path,
        default=BUILD / "comparison.json",
        metavar="FILE",
        help="keeps what is measured, which no later run repeats (default: %(default)s)",
    )
    add("--again", action="store_true", help="measures our side again")
    add("--show", action="store_true", help="measures nothing")
    add(
        "--list", action="store_true", help="only checks the names, and spells them out"
    )
    add("--chart", type=Path, metavar="FILE", help="draws all results, as SVG")
    add("--warm", action="store_true", help="lets the compilers use their disk caches")
    add("--jobs", type=int, help="processes at once (default: by cores and GPU memory)")
    add(
        "--deadline",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="stops what has not ended by then",
    )
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu is for testing")
    add(
        "--tsched-step",
        default=str(BUILD / "bench/tsched-step"),
        metavar="PROGRAM",
        help="runs the cpp/ models (default: %(default)s)",
    )
    options = parser.parse_intermixed_args(arguments)
    if options.jobs is not None and options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not options.deadline > 0:
        parser.error("--deadline must be positive")
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {options.chart.parent}")
    return options


def require_package(name: str, workload: Workload) -> None:
    if not importlib.util.find_spec(name):
        raise UsageError(f"{workload} needs the Python package {name}")


def require_tools(trial: Trial, program: str) -> None:
    workload = trial.workload
    if workload.is_typed:
        if not shutil.which(program):
            raise UsageError(
                f"{workload} needs the program {program}; scripts/benchmark --compare builds it"
            )
        return
    for package in ("torch", workload.package, trial.side == OURS and "tsched"):
        if package:
            require_package(package, workload)


def check_names(workloads: list[Workload]) -> None:
    for workload in workloads:
        if workload.timm_name:
            require_package("timm", workload)
            from comparison.vision import timm_config

            timm_config(workload.timm_name)


def describe(device: str) -> tuple[str, int]:
    """Its name, and how many jobs suit it."""
    if device == "cpu":
        return "CPU", 1
    if not importlib.util.find_spec("torch"):
        raise UsageError("it needs the Python package torch")
    import torch

    if not torch.cuda.is_available():
        raise UsageError("PyTorch finds no GPU; --device cpu tries the command without")
    card = torch.cuda.get_device_properties(0)
    jobs = min(len(os.sched_getaffinity(0)) // 2, card.total_memory // BYTES_FOR_A_JOB)
    return card.name, max(jobs, 1)


def measure(
    workloads: list[Workload], results: Results, options: argparse.Namespace
) -> bool:
    """Whether all that was asked for is now measured."""
    trials: dict[Trial, None] = {}
    for workload in workloads:
        for mode in PEERS[options.modes]:
            if not results.timing(peer := Trial(workload.peer, mode)):
                trials[peer] = None
        if options.again or not results.timing(Trial(workload, OURS)):
            trials[Trial(workload, OURS)] = None
    if not trials:
        return True
    check_names([trial.workload for trial in trials])
    for trial in trials:
        require_tools(trial, options.tsched_step)
    name, jobs = describe(options.device)
    results.claim(name)
    setup = Setup(options.device, options.tsched_step, options.warm)
    runner = Runner(results, setup, options.jobs or jobs)
    return runner.run(list(trials), options.deadline)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    try:
        results = Results(options.results)
        workloads = workloads_in(options.names or list(GROUPS))
        if options.list:
            check_names(workloads)
            print(*workloads, sep="\n")
            return 0
        if options.show and not options.names:
            workloads = results.workloads()
        if not workloads:
            raise UsageError(f"{options.results} has no results of tsched's")
        is_complete = options.show or measure(workloads, results, options)
        print(table(results, workloads))
        if options.chart:
            options.chart.write_text(chart(results), encoding="utf-8")
    except (UsageError, OSError) as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 2
    return 0 if is_complete else 1


if __name__ == "__main__":
    # As after Ctrl-C, the workers are stopped and the table is printed.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    sys.exit(main())
