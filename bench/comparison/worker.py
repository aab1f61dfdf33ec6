"""The process that makes one trial, and leaves the outcome in a file."""

import importlib.util
import json
import os
import subprocess
import sys
import traceback
from dataclasses import asdict, dataclass
from pathlib import Path

from .catalog import MODELS, Workload
from .results import Failure, Outcome, Timing, Trial
from .turns import Turns

OUTCOME = "outcome.json"


@dataclass(frozen=True)
class Setup:
    device: str
    program: str
    """tsched-step."""
    is_warm: bool


def command(trial: Trial, setup: Setup, folder: Path) -> list[str]:
    """The workers whose folders have one parent take turns."""
    job = [str(trial.workload), trial.side, json.dumps(asdict(setup)), str(folder)]
    return [sys.executable, "-m", __name__, *job]


def prepend_path(environment: dict[str, str], name: str, folder: Path) -> None:
    paths = filter(None, (str(folder), environment.get(name)))
    environment[name] = os.pathsep.join(paths)


def with_pytorchs_cudnn() -> dict[str, str]:
    """An environment in which both sides have the same convolutions to choose from."""
    environment = dict(os.environ)
    wheels = importlib.util.find_spec("nvidia")
    for place in (wheels and wheels.submodule_search_locations) or ():
        prepend_path(environment, "LD_LIBRARY_PATH", Path(place, "cudnn", "lib"))
    return environment


def time_typed(workload: Workload, setup: Setup, turns: Turns) -> Outcome:
    line = [setup.program, str(MODELS[workload.model].typed), "--json"]
    line += ["--batch", str(workload.batch)]
    if workload.budget_mib:
        line += ["--budget", f"{workload.budget_mib}MiB"]
    if setup.device == "cuda":
        line += ["--device", "cuda"]
    else:
        line += ["--device", "host", "--steps", "2"]
    with turns.taken():
        run = subprocess.run(
            line, capture_output=True, text=True, env=with_pytorchs_cudnn(), check=False
        )
    if run.returncode:
        return Failure(run.stderr or f"tsched-step ended with status {run.returncode}")
    said = json.loads(run.stdout)
    figures = said["step_ms"], said["peak_mib"], said["compile_s"]
    return Timing(*figures, setup.is_warm, "tsched-step")


def attempt(trial: Trial, setup: Setup, turns: Turns) -> Outcome:
    if trial.workload.is_typed:
        return time_typed(trial.workload, setup, turns)
    from .sides import time_trial
    from .training import training_of

    training = training_of(trial.workload, setup.device, turns)
    return time_trial(trial, training, turns, setup.is_warm)


def main() -> None:
    os.setpgrp()  # so that the compilers' own processes can be stopped with it
    name, side, setup, folder = sys.argv[1:]
    trial = Trial(Workload.named(name), side)
    turns = Turns(Path(folder).with_name("turn"))
    try:
        outcome = attempt(trial, Setup(**json.loads(setup)), turns)
    except Exception as error:  # noqa: BLE001 (whatever a model raises is its outcome)
        outcome = Failure("".join(traceback.format_exception_only(error)))
    Path(folder, OUTCOME).write_text(json.dumps(asdict(outcome)), encoding="utf-8")


if __name__ == "__main__":
    main()
