"""Random programs of views, writes, grad modes and ops that tsched lacks, against
eager.
"""

import os
import random

import pytest
import torch
from torch import fx
from tsched._backend import backend
from tsched._ledger import Ledger
from tsched._split import split

pytestmark = pytest.mark.filterwarnings("ignore::tsched.FallbackWarning")


@torch.library.custom_op("tsched_test::shift", mutates_args=())
def shift(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@torch.library.custom_op("tsched_test::bump", mutates_args=("x",))
def bump(x: torch.Tensor) -> None:
    x.add_(1)


shift.register_fake(torch.empty_like)
shift.register_autograd(lambda ctx, grad: grad * 3)

# Each keeps the shape [4, 4], or changes a part of it.
STATEMENTS = [
    "{new} = {a} + {b}",
    "{new} = {a} * {b}.detach()",
    "{new} = {a}.sin()",
    "{new} = {a}.clone()",
    "{new} = {a}.t()",
    "{new} = {a}.detach()",
    "{new} = {a}.contiguous()",
    "{new} = {a}.reshape(16).reshape(4, 4)",
    "{new} = {a}[None].unbind()[0]",
    "{new} = torch.zeros_like({a})",
    "{new} = torch.tensor([[1.0, 2, 3, 4]] * 4, device={a}.device)",
    "{new} = torch.ops.tsched_test.shift({a})",
    "{new} = {a}.mul_(0.5)",
    "{a}.add_({b} * 2)",
    "{a}[1:3] = {b}[:2] - 1",
    "{a}[:, 0].zero_()",
    "torch.ops.tsched_test.bump({a}.detach()[0])",
    "with torch.no_grad(): {new} = {a} - {b}",
    "with torch.no_grad(): {a}[0].neg_()",
]


def source_of(seed):
    draw, names, lines = random.Random(seed), ["x", "y", "z"], []
    for _ in range(draw.randint(3, 12)):
        statement, new = draw.choice(STATEMENTS), f"t{len(names)}"
        a, b = draw.choice(names[-4:]), draw.choice(names)
        lines.append(statement.format(new=new, a=a, b=b))
        names += [new] * ("{new}" in statement)
    lines.append(f"return {', '.join(draw.sample(names, 3))}")
    return "def function(x, y, z):\n" + "".join(f"    {line}\n" for line in lines)


def observe(function, seed, device):
    torch.manual_seed(seed)
    leaves = [torch.randn(4, 4, device=device, requires_grad=True) for _ in range(2)]
    z = torch.randn(4, 4, device=device)
    y = z.t() if seed % 4 == 0 else leaves[1] * 1
    tensors = [leaves[0] * 1, y, z]
    tensors += function(*tensors)
    places = [each.untyped_storage()._cdata for each in tensors]
    terms = [
        (t * torch.rand(4, 4, device=device)).sum() for t in tensors if t.requires_grad
    ]
    gradients = torch.autograd.grad(sum(terms), leaves, materialize_grads=True)
    needs = [each.requires_grad for each in tensors]
    return tensors, gradients, needs, list(map(places.index, places))


def in_pytorch(graph: fx.GraphModule, examples):
    return lambda *given: split(graph, given, lambda piece: piece.eager, Ledger(False))(
        *given
    )


@pytest.mark.parametrize("device", ["cpu"])
def test_random_programs_give_eagers_values_aliases_and_gradients(device):
    first = int(os.environ.get("TSCHED_TEST_FIRST_SEED", "0"))
    count = int(os.environ.get("TSCHED_TEST_SEEDS", "30"))
    compared, failures = 0, []
    for seed in range(first, first + count):
        scope = {"torch": torch}
        exec(source_of(seed), scope)  # noqa: S102
        try:
            wanted = observe(scope["function"], seed, device)
        except RuntimeError:  # Such as a write to a tensor that backward needs.
            continue
        compared += 1
        for each in (in_pytorch, backend):
            torch.compiler.reset()
            compiled = torch.compile(scope["function"], backend=each, fullgraph=True)
            try:
                torch.testing.assert_close(observe(compiled, seed, device), wanted)
            except (AssertionError, RuntimeError) as error:
                failures.append(
                    f"seed {seed}, {each.__name__}: {error}\n{source_of(seed)}"
                )
    assert not failures, "\n".join(failures)
    assert compared > count / 2
