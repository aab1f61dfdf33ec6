"""A compiled graph as autograd sees it."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
import tsched
from against_eager import (
    as_eager,
    compare,
    compiled,
    convnet,
    gradients,
    mlp,
    randn,
)
from torch import nn
from torch.autograd import forward_ad, grad
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::tsched.FallbackWarning")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


@as_eager
def test_several_forwards_await_their_backward_in_any_order(compile, device):
    model = convnet(device)
    run = compile(model)
    losses = [run(randn(device, 2, 3, 5, 5)).square().mean() for _ in range(4)]
    for i in (1, 3, 0):
        losses[i].backward()
    return losses, gradients(model), model.state_dict()


@as_eager
def test_a_retained_graph_runs_again_and_a_freed_one_does_not(compile, device):
    model = mlp(device)
    y = compile(model)(randn(device, 3, 8))
    y.sum().backward(retain_graph=True)
    y.square().sum().backward(retain_graph=True)
    y.mean().backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.sum().backward()
    return gradients(model)


@as_eager(strict=False)
def test_a_gradient_penalty_has_its_second_derivative(compile, device):
    model, x = convnet(device), randn(device, 2, 3, 5, 5, grad=True)
    model[3] = nn.utils.spectral_norm(model[3])  # Its forward overwrites what it reads.
    (slope,) = grad(compile(model)(x * 2).square().mean(), x, create_graph=True)
    slope.square().sum().backward()
    return slope, x.grad, gradients(model), model.state_dict()


@as_eager(strict=False)
def test_second_derivatives_count_an_input_once_if_another_is_made_from_it(
    compile, device
):
    x = randn(device, 4, grad=True)
    (slope,) = grad(
        compile(lambda a, b: (a * b).sin())(x, x.exp()).sum(), x, create_graph=True
    )
    return slope, grad(slope.sum(), x)


@as_eager(strict=False)
def test_an_output_retains_the_gradient_that_comes_through_another(compile, device):
    x = randn(device, 4, grad=True)
    h, y = compile(lambda x: (h := x.sin(), h.exp()))(x)
    h.retain_grad()
    y.sum().backward(retain_graph=True)
    (h * y).sum().backward()
    return h.grad, x.grad


def test_create_graph_is_an_error_under_strict_or_after_dropout():
    x = randn("cpu", 4, grad=True)
    with pytest.raises(tsched.Unsupported, match="create_graph"):
        grad(compiled(lambda x: x.sin())(x).sum(), x, create_graph=True)
    with pytest.raises(tsched.Unsupported, match="force_eager"):
        grad(
            compiled(lambda x: F.dropout(x).sin(), strict=False)(x).sum(),
            x,
            create_graph=True,
        )


@as_eager
def test_what_only_an_unused_output_reads_gets_no_gradient(compile, device):
    heads, spare = (
        nn.ModuleList([mlp(device), mlp(device)]),
        randn(device, 2, grad=True),
    )
    outputs = compile(lambda x, _: (heads[0](x), heads[1](x), x.argmax()))(
        randn(device, 3, 8), spare
    )
    outputs[1].sum().backward()
    return outputs, gradients(heads), spare.grad


def test_an_unused_output_of_infinite_slope_spoils_nothing(device):
    def function(x):
        h = x * x
        return h.sin(), h.sqrt()

    def scenario(compile, device):
        run, seen = compile(function), []
        for start, used in ((0, 0), (0, 0), (1, 1), (0, 0)):
            x = torch.arange(start, start + 4.0, device=device, requires_grad=True)
            seen += grad(run(x)[used].sum(), x)
        return seen

    compare(scenario, device)


def test_logits_beside_their_loss_need_no_second_plan(device):
    def scenario(compile, device):
        model, labels = mlp(device), torch.arange(3, device=device)
        loss, _ = compile(lambda x: (F.cross_entropy(y := model(x), labels), y))(
            randn(device, 3, 8)
        )
        loss.backward()
        return gradients(model)

    assert len(compare(scenario, device)[0].plans) == 1


@pytest.mark.parametrize("rows", [3, 40_000], ids=["staged", "direct"])
def test_an_incoming_gradient_may_lie_in_any_way(device, rows):
    def scenario(compile, device):
        x, dense = randn(device, rows, 8, grad=True), randn(device, rows * 8 + 1)
        y = compile(lambda x: x.sin())(x)
        whole = dense[:-1].view(rows, 8)
        ways = (
            dense[0].expand(rows, 8),
            dense[:-1].view(8, rows).t(),
            dense[1:].view(rows, 8),
            whole._neg_view(),
            whole,
        )
        return [
            grad(y, x, way, retain_graph=True)[0].contiguous() for way in ways
        ], dense

    compare(scenario, device)


@as_eager(strict=False)
def test_batched_gradients_and_transforms_are_left_to_pytorch(compile, device):
    run, x = compile(lambda x: x.sin() * x.sum()), randn(device, 4, grad=True)
    rows = grad(run(x), x, torch.eye(4, device=device), is_grads_batched=True)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(
            run(forward_ad.make_dual(x, torch.ones_like(x)))
        ).tangent
    return rows, tangent


@as_eager
def test_an_output_may_be_changed_in_place(compile, device):
    model = mlp(device)
    y = compile(model)(randn(device, 3, 8))
    y.mul_(3).relu_().sum().backward()
    return y, gradients(model)


@as_eager
def test_hooks_see_and_change_gradients(compile, device):
    model, seen = mlp(device), []
    model[0].weight.register_hook(lambda gradient: gradient * 2)
    model[3].bias.register_post_accumulate_grad_hook(
        lambda bias: seen.append(bias.grad.clone())
    )
    model[0].register_forward_hook(lambda _module, _inputs, output: output + 1)
    y = compile(model)(randn(device, 3, 8))
    y.register_hook(lambda gradient: gradient + 1)
    y.retain_grad()
    y.square().sum().backward()
    return seen, y.grad, gradients(model)


def test_a_weight_or_a_saved_input_changed_before_backward_is_an_error(device):
    model, x = mlp(device), randn(device, 3, 8)
    run = compiled(model)
    for tensor, name in ((model[3].weight, r"3\.weight"), (x, "")):
        y = run(x)
        with torch.no_grad():
            tensor.add_(1)
        with pytest.raises(
            RuntimeError,
            match=f"modified by an inplace operation: .*{name} has changed",
        ):
            y.sum().backward()
    assert gradients(model) == [None] * 4


@as_eager
def test_an_input_that_eager_does_not_save_may_change_before_backward(compile, device):
    x = randn(device, 5, grad=True)
    h = x * 2
    h += compile(lambda h: (h + 1).sin())(h)
    return grad(h.sum(), x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_work_inside_and_around_a_compiled_function(device, reentrant):
    def scenario(compile, device):
        model, x = mlp(device), randn(device, 3, 8, grad=True)
        inside = compile(lambda x: checkpoint(model, x, use_reentrant=reentrant))(x)
        around = checkpoint(compile(model), x, use_reentrant=reentrant)
        (inside * around).sum().backward()
        return inside, around, x.grad, gradients(model)

    compare(scenario, device)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_its_dropout_while_sizes_earn_plans(device, reentrant):
    run = compiled(lambda x: F.dropout(x) * x.detach().sign(), plan_after=2)
    inputs = [
        torch.ones(size, device=device, requires_grad=True)
        for size in (40, 50, 60, 60, 60, 60, 40, 70)
    ]
    outputs = [checkpoint(run, x, use_reentrant=reentrant) for x in inputs]
    torch.cat(outputs).sum().backward()
    assert all(torch.equal(x.grad, y) for x, y in zip(inputs, outputs, strict=True))


@as_eager
def test_saved_values_may_be_moved_by_hooks(compile, device):
    model, losses = mlp(device), []
    run = compile(model)
    for hooks in (
        torch.autograd.graph.save_on_cpu(pin_memory=True),
        contextlib.nullcontext(),
    ):
        with hooks:
            losses.append(run(randn(device, 3, 8)).square().sum())
    sum(losses).backward()
    return gradients(model)


def test_a_compiled_function_may_call_backward(device):
    def scenario(compile, device):
        model = mlp(device)
        compile(lambda x: model(x).square().mean().backward())(randn(device, 3, 8))
        return gradients(model)

    assert len(compare(scenario, device)[0].plans) == 1


@as_eager
def test_a_step_functions_gradient_is_zeros(compile, device):
    x, y = randn(device, 4, grad=True), randn(device, 4, grad=True)
    return grad(compile(lambda x, y: x.floor() * y)(x, y).sum(), (x, y))
