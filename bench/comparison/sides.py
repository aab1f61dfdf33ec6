"""Compiles and times a training step, with tsched.compile_step or with Inductor.

A compiler takes a turn on the GPU only to autotune and to run. Neither has a hook for
that, so those of their functions are wrapped while they compile.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import torch
from timing import Action, captured, median_ms

from .results import OURS, Timing, Trial
from .training import Loss, Training
from .turns import Turns

Decorator = Callable[[Callable[..., object]], Callable[..., object]]


@contextmanager
def wrapped(*places: tuple[object, str, Decorator]) -> Iterator[None]:
    with ExitStack() as stack:
        for owner, name, decorator in places:
            function = decorator(getattr(owner, name))
            stack.enter_context(mock.patch.object(owner, name, function))
        yield


def seconds_of(action: Action, turns: Turns) -> float:
    """Without the waits for a turn."""
    start = time.perf_counter() - turns.waited
    action()
    return time.perf_counter() - turns.waited - start


def compile_ours(
    training: Training, budget_mib: int | None, turns: Turns
) -> tuple[Action, float]:
    import tsched
    from tsched._step_program import StepProgram

    budget = budget_mib << 20 if budget_mib else None
    whole = tsched.compile_step(
        training.loss, training.optimizer, strict=True, memory_budget=budget
    )
    step = partial(whole, *training.batch)
    with wrapped(
        (StepProgram, "compile", turns.taken()), (StepProgram, "run", turns.taken())
    ):
        return step, seconds_of(step, turns)


def compile_peer(training: Training, mode: str, turns: Turns) -> tuple[Action, float]:
    from torch._inductor.output_code import CompiledFxGraph
    from torch._inductor.runtime.benchmarking import benchmarker
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from torch._inductor.select_algorithm import AlgorithmSelectorCache

    def step(loss: Loss) -> None:
        training.optimizer.zero_grad()
        loss(*training.batch).backward()
        training.optimizer.step()

    with turns.taken():
        step(training.loss)  # cuDNN chooses its engines here
        training.optimizer.zero_grad()
        torch.cuda.empty_cache()
    compiled = torch.compile(training.loss, dynamic=False, mode=mode)
    with wrapped(
        (benchmarker, "benchmark_gpu", turns.taken()),
        # One turn for all of an op's templates, or each would wait for others' long turns.
        (AlgorithmSelectorCache, "benchmark_choices", turns.taken()),
        (CompiledFxGraph, "__call__", turns.taken()),
        # A graph's first run builds more variants of its kernels.
        (CachingAutotuner, "_precompile_config", turns.lent()),
    ):
        seconds = seconds_of(lambda: compiled(*training.batch).backward(), turns)
    return partial(step, compiled), seconds


def peak_mib(step: Action) -> float:
    step()
    torch.cuda.reset_peak_memory_stats()
    step()
    return round(torch.cuda.max_memory_allocated() / (1 << 20), 1)


def time_trial(trial: Trial, training: Training, turns: Turns, is_warm: bool) -> Timing:
    versions = f"torch {torch.__version__}"
    if trial.side == OURS:
        step, seconds = compile_ours(training, trial.workload.budget_mib, turns)
    else:
        step, seconds = compile_peer(training, trial.side, turns)
    torch.cuda.empty_cache()  # for the others, while this one waits
    with turns.taken():
        if training.device == "cuda":
            versions += f", cuDNN {torch.backends.cudnn.version()}"
            mib = peak_mib(step)
            # Our step is one CUDA graph already, and is called as a user would.
            ms = median_ms(step if trial.side == OURS else captured(step))
        else:
            mib, ms = None, median_ms(step, rounds=3, calls=1, device="cpu")
    return Timing(round(ms, 3), mib, round(seconds, 1), is_warm, versions)
