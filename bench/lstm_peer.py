#!/usr/bin/env python3
"""Time one training step of an LSTM in PyTorch, or check another LSTM against it.

The step has fp32 weights under autocast, a zero first state, the mean square of the
outputs as its loss, and fused SGD with momentum. It is replayed as one CUDA graph.
"""

import argparse
import gc
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from timing import captured, median_ms
from torch import Tensor, nn

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
TOLERANCES = {"f32": 1e-3, "bf16": 5e-2}

Forward = Callable[[nn.LSTM, Tensor], Tensor]


def mean_square(outputs: Tensor) -> Tensor:
    return outputs.float().square().mean()


def cell(inflow: Tensor, h: Tensor, c: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = (inflow + h @ weight.T).float().chunk(4, dim=1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return (o.sigmoid() * c.tanh()).to(h.dtype), c


def looped() -> Forward:
    """The compiled cell in a Python loop, with all that does not recur done once."""
    step = torch.compile(cell, dynamic=False, fullgraph=True)

    def forward(lstm: nn.LSTM, x: Tensor) -> Tensor:
        w_ih, w_hh, b_ih, b_hh = lstm.parameters()
        inflows = nn.functional.linear(x, w_ih, b_ih + b_hh)
        weight = w_hh.to(inflows.dtype)
        # Like every later state, the first needs a gradient, so the cell compiles once.
        h = inflows.new_zeros(x.shape[1], lstm.hidden_size, requires_grad=True)
        c = torch.zeros_like(h, dtype=torch.float32, requires_grad=True)
        outputs = []
        for inflow in inflows.unbind():
            h, c = step(inflow, h, c, weight)
            outputs.append(h)
        return torch.stack(outputs)

    return forward


def whole(lstm: nn.LSTM, x: Tensor) -> Tensor:
    return lstm(x)[0]


def measure(forward: Forward, x: Tensor) -> dict[str, object]:
    lstm = nn.LSTM(x.shape[2], x.shape[2]).to(x.device)
    optimizer = torch.optim.SGD(lstm.parameters(), lr=1e-3, momentum=0.9, fused=True)
    loss_of = torch.compile(mean_square, dynamic=False, fullgraph=True)
    narrows = x.dtype != torch.float32
    row: dict[str, object] = {}

    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast("cuda", torch.bfloat16, narrows, cache_enabled=False):
            outputs = forward(lstm, x)
        # Autocast may hand cuDNN fp16, whichever type it was asked for.
        row["dtype"] = str(outputs.dtype)
        loss_of(outputs).backward()
        optimizer.step()

    # The first step compiles, and makes the momentum buffers.
    step()
    torch.cuda.reset_peak_memory_stats()
    step()
    row["peak_mib"] = torch.cuda.max_memory_allocated() >> 20
    row["graph_ms"] = round(median_ms(captured(step)), 3)
    return row


def benchmark(args: argparse.Namespace) -> bool:
    if not torch.cuda.is_available():
        sys.exit("timing needs a GPU; only --check works without one")
    torch.backends.cudnn.allow_tf32 = False
    torch.cuda.set_stream(torch.cuda.Stream())
    shape = (args.steps, args.batch, args.width)
    x = torch.randn(shape, dtype=DTYPES[args.dtype], device="cuda")
    row: dict[str, object] = {"workload": "lstm", "shape": shape}
    for label, forward in (("compiled", looped()), ("cudnn", whole)):
        try:
            row |= {f"{label}_{k}": v for k, v in measure(forward, x).items()}
        except RuntimeError as error:  # the other's figures are still worth printing
            row[f"{label}_error"] = repr(error)[:500]
        gc.collect()
    row |= {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    print(json.dumps(row | {"cudnn": torch.backends.cudnn.version()}))
    return not any(key.endswith("_error") for key in row)


def run_other(args: argparse.Namespace, given: dict[str, Tensor]) -> dict[str, Tensor]:
    from safetensors.torch import load, save_file  # timing does not need it

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        save_file(given, source)
        command = list(args.check)
        for option in ("steps", "batch", "width", "dtype"):
            command += [f"--{option}", str(getattr(args, option))]
        command += ["--load", str(source), "--save", str(result)]
        try:
            subprocess.run(command, check=True)
            return load(result.read_bytes())
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"no result from {command[0]}: {error}")


def check(args: argparse.Namespace) -> bool:
    lstm = nn.LSTM(args.width, args.width)
    # The file holds f32, at values that the other's type represents exactly.
    x = torch.randn(args.steps, args.batch, args.width).to(DTYPES[args.dtype]).float()
    got = run_other(args, {**lstm.state_dict(), "input.x": x})

    output = whole(lstm.double(), x.double())
    loss = output.square().mean()
    names, parameters = zip(*lstm.named_parameters(), strict=True)
    grads = torch.autograd.grad(loss, parameters)
    wanted = {"output": output.detach(), "loss": loss.detach()}
    wanted |= {f"grad.{name}": grad for name, grad in zip(names, grads, strict=True)}

    agrees = True
    for name, want in wanted.items():
        error = math.nan
        if name not in got:
            verdict = "is missing"
        elif got[name].squeeze().shape != want.squeeze().shape:
            verdict = f"is {list(got[name].shape)}, not {list(want.shape)}"
        else:
            error = float((got[name].reshape_as(want) - want).norm() / want.norm())
            verdict = f"{error:.2e}"
        close = error <= TOLERANCES[args.dtype]
        print(f"{name:18} {verdict}{'' if close else '  FAILED'}")
        agrees &= close
    return agrees


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=positive, default=256)
    parser.add_argument("--batch", type=positive, default=64)
    parser.add_argument("--width", type=positive, default=512)
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument(
        "--check",
        nargs=argparse.REMAINDER,
        help="the rest is a command, which is given the options above and "
        "--load IN --save OUT; OUT is compared with torch.nn.LSTM in float64",
    )
    args = parser.parse_args()
    if args.check == []:
        parser.error("--check needs a command")
    torch.manual_seed(0)
    return 0 if (check if args.check else benchmark)(args) else 1


if __name__ == "__main__":
    sys.exit(main())
