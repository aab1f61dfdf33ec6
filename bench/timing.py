"""How the benchmarks time PyTorch. time_step.hpp does the same for C++."""

import statistics
import time
from collections.abc import Callable

import torch

Action = Callable[[], object]


def median_ms(
    action: Action, rounds: int = 7, calls: int = 10, device: str = "cuda"
) -> float:
    """A call's time: the median of the rounds, after one more to warm up."""
    wait = torch.get_device_module(device).synchronize
    times = []
    for _ in range(rounds + 1):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            action()
        wait()
        times.append((time.perf_counter() - start) * 1e3 / calls)
    return statistics.median(times[1:])


def captured(action: Action) -> Action:
    """Replays it as one CUDA graph. It must have run on the current stream, which must not be the default one."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        action()
    return graph.replay
