"""Runs a scenario in eager PyTorch and through the backend, and compares what it gives."""

import functools

import pytest
import torch
import tsched
from torch import nn
from torch.utils._pytree import tree_leaves

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def compiled(function, dynamic=None, **options):
    return torch.compile(
        function, backend="tsched", dynamic=dynamic, options={"strict": True} | options
    )


def compare(scenario, device, tolerance=1e-4, **options):
    """`scenario` takes a function that compiles, and returns tensors. This gives the report of each that it compiled."""
    made = []

    def compile(function):
        made.append(compiled(function, **options))
        return made[-1]

    torch.compiler.reset()
    results = []
    for way in (lambda function: function, compile):
        torch.manual_seed(0)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            results.append(tree_leaves(scenario(way, device)))
    want, got = results
    torch.testing.assert_close(
        got, want, rtol=tolerance, atol=tolerance, check_stride=True
    )
    for ours, theirs in zip(got, want, strict=True):
        assert getattr(ours, "requires_grad", None) == getattr(
            theirs, "requires_grad", None
        )
    reports = [tsched.report(function) for function in made]
    assert reports and all(report.plans for report in reports)
    return reports


def as_eager(scenario=None, **options):
    """Makes a test of a scenario."""
    if scenario is None:
        return functools.partial(as_eager, **options)

    def test(device):
        compare(scenario, device, **options)

    return test


def mlp(device, dropout=0.0):
    return nn.Sequential(
        nn.Linear(8, 16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 4)
    ).to(device)


def convnet(device):
    layers = [
        nn.Conv2d(3, 8, 3, bias=False),
        nn.BatchNorm2d(8),
        nn.SiLU(),
        nn.Conv2d(8, 4, 1),
    ]
    return nn.Sequential(*layers).to(device)


def randn(device, *shape, grad=False):
    return torch.randn(shape).to(device).requires_grad_(grad)


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]
