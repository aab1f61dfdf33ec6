import sys

import pytest
import torch
import tsched
from torch import nn
from torch.utils.checkpoint import checkpoint


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


reverse = Reverse.apply


class Around(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(3, 3), function

    def forward(self, x, scale=1.0):
        return self.function(self.linear(x)) * scale


def hooked(x):
    x.register_hook(lambda grad: grad.clamp(-1, 1))
    return x


def hooked_node(x):
    x.grad_fn.register_prehook(lambda grads: grads)
    return x


def inferred(x):
    with torch.inference_mode():
        y = x * 2
    return x * y.clone()


def assigned(x):
    x.data = torch.ones(2, 3)
    return x


def partly_frozen(x):
    with torch.no_grad():
        y = reverse(x).exp()
    return checkpoint(torch.sin, x, use_reentrant=False) * y


def test_the_archive_has_the_models_values_and_gradients_at_another_batch(tmp_path):
    model, x = Around(partly_frozen), torch.randn(5, 3)
    shapes = {"x": {0: torch.export.Dim.DYNAMIC}, "scale": None}
    with torch.no_grad():
        tsched.export(
            model,
            (x[:2],),
            tmp_path / "model.pt2",
            kwargs={"scale": 3.0},
            dynamic_shapes=shapes,
        )
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    for each in (model, loaded):
        each(x, scale=3.0).square().sum().backward()
    torch.testing.assert_close(loaded.linear.weight.grad, model.linear.weight.grad)
    assert (
        not model._forward_hooks
        and not model._forward_pre_hooks
        and sys.getprofile() is None
    )


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (
            lambda x: reverse(x),
            r"autograd.Function Reverse at .*test_export.py:\d+: export drops its backward",
        ),
        (hooked, "a tensor's hook"),
        (hooked_node, "a grad_fn's hook"),
        (inferred, "inference_mode"),
        (assigned, r"assignment to \.data"),
        (lambda x: checkpoint(torch.sin, x, use_reentrant=True), "use_reentrant=False"),
    ],
)
def test_what_export_would_erase_is_refused_and_nothing_is_written(
    tmp_path, function, words
):
    with pytest.raises(tsched.Unsupported, match=words):
        tsched.export(Around(function), (torch.randn(2, 3),), tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())


def test_a_frozen_model_is_refused_since_its_input_may_have_a_gradient(tmp_path):
    with pytest.raises(tsched.Unsupported, match="Reverse"):
        tsched.export(
            Around(reverse).requires_grad_(False),
            (torch.randn(2, 3),),
            tmp_path / "model.pt2",
        )


def test_hooks_on_modules_and_parameters_are_refused_by_name(tmp_path):
    model = Around(torch.relu)
    model.linear.register_full_backward_hook(lambda module, inputs, outputs: None)
    model.linear.bias.register_hook(lambda grad: grad * 2)
    with pytest.raises(
        tsched.Unsupported, match=r"(?s)backward hook of linear.*hook of linear\.bias"
    ):
        tsched.export(
            torch.compile(model), (torch.randn(2, 3),), tmp_path / "model.pt2"
        )
