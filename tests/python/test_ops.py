"""Ops whose meaning goes beyond their operands' values."""

import pytest
import torch


@pytest.mark.filterwarnings("ignore:tsched leaves")
@pytest.mark.parametrize("offset", [None, 0, 3])
@pytest.mark.parametrize(
    "base", [lambda x: x * 2, lambda x: (x * 2)[2:], lambda x: (x * 2).view(3, 4).t()]
)
def test_as_strided_reads_the_storage_as_pytorch_does(base, offset):
    def function(x):
        return base(x).as_strided((2, 2), (3, 1), offset) + 1

    torch.compiler.reset()
    x = torch.arange(12.0)
    assert torch.equal(torch.compile(function, backend="tsched")(x), function(x))


def test_a_diagonal_can_be_filled_in_strict_mode():
    def function(x):
        return (x @ x.T).fill_diagonal_(-9).logsumexp(1).sum()

    x = torch.randn(3, 2, requires_grad=True)
    compiled = torch.compile(function, backend="tsched", options={"strict": True})
    torch.testing.assert_close(
        torch.autograd.grad(compiled(x), x), torch.autograd.grad(function(x), x)
    )


@pytest.mark.filterwarnings("ignore:tsched leaves")
def test_a_result_with_no_elements_has_a_gradient():
    x = torch.randn(2, requires_grad=True)
    torch.compile(lambda x: x.repeat(0, 2), backend="tsched")(x).sum().backward()
    assert torch.equal(x.grad, torch.zeros(2))


def test_an_empty_slice_can_be_joined_in_strict_mode():
    def function(x):
        y = x.sin()
        return torch.cat([y[:, :4] * 2, y[:, 4:]], 1).sum()

    x = torch.randn(3, 4, requires_grad=True)
    torch.compile(function, backend="tsched", options={"strict": True})(x).backward()
    torch.testing.assert_close(x.grad, 2 * x.cos())


def test_views_of_several_operands_can_be_results():
    def function(x, y):
        return *torch.meshgrid(x.sin(), y, indexing="xy"), *torch.broadcast_tensors(
            x[:, None], y.cos()
        )

    x, y = torch.randn(2), torch.randn(3)
    compiled = torch.compile(function, backend="tsched", options={"strict": True})
    torch.testing.assert_close(compiled(x, y), function(x, y))


def test_addcmul_in_place_needs_no_pytorch():
    def function(x, y):
        return x.sin().addcmul_(x, y, value=0.5)

    x, y = torch.randn(2, 3)
    compiled = torch.compile(function, backend="tsched", options={"strict": True})
    torch.testing.assert_close(compiled(x, y), function(x, y))
