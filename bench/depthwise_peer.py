"""Times cuDNN, through PyTorch, on the layers of tsched-depthwise. These are the convolutions alone, with no norms."""

from collections.abc import Callable

import torch

BATCH = 64
# Side, channels, size and stride.
LAYERS = [
    (112, 32, 3, 1),
    (112, 96, 3, 2),
    (56, 144, 3, 1),
    (14, 576, 3, 1),
    (56, 144, 5, 2),
    (28, 240, 5, 1),
    (14, 672, 5, 1),
    (56, 96, 7, 1),
    (56, 96, 7, 2),
    (14, 384, 7, 1),
]


def microseconds(action: Callable[[], object]) -> float:
    """The best of three replays of a graph of eight calls."""
    action()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(8):
            action()
    start = torch.Event("cuda", enable_timing=True)
    stop = torch.Event("cuda", enable_timing=True)
    times = []
    for _ in range(3):
        graph.replay()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) * 1000 / 8)
    return min(times)


def random(*shape: int) -> torch.Tensor:
    values = torch.randn(shape, dtype=torch.bfloat16, device="cuda")
    return values.to(memory_format=torch.channels_last)


def measure(side: int, channels: int, size: int, stride: int) -> None:
    x = random(BATCH, channels, side, side)
    weight = random(channels, 1, size, size)
    form = ([stride] * 2, [size // 2] * 2, [1, 1], False, [0, 0], channels)
    aten = torch.ops.aten
    grad = random(*aten.convolution(x, weight, None, *form).shape)
    wanted = [True, True, False]
    forward = microseconds(lambda: aten.convolution(x, weight, None, *form))
    backward = microseconds(
        lambda: aten.convolution_backward(grad, x, weight, None, *form, wanted)
    )
    print(f"{side:4} {channels:8} {size:4} {stride:6} {forward:10.1f} {backward:11.1f}")


def main() -> None:
    torch.backends.cudnn.benchmark = True
    print("side channels size stride forward,us backward,us")
    for layer in LAYERS:
        measure(*layer)


if __name__ == "__main__":
    main()
