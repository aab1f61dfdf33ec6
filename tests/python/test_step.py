"""compile_step against the eager loop that it stands for."""

import contextlib
import copy
import gc
import io
import json
import warnings
import weakref
from functools import partial

import pytest
import torch
import tsched
from torch import nn, optim
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
pytestmark = pytest.mark.filterwarnings(
    "error::tsched.FallbackWarning", "error:.*lr_scheduler"
)


def eager_step(function, optimizer, accumulate=1, clip_norm=None, scaler=None, **_):
    scaler = scaler or torch.GradScaler(enabled=False)
    calls = 0

    def step(*args, **kwargs):
        nonlocal calls
        result = function(*args, **kwargs)
        loss = result["loss"] if isinstance(result, dict) else tree_leaves(result)[0]
        scaler.scale(loss / accumulate).backward()
        calls += 1
        if calls % accumulate == 0:
            scaler.unscale_(optimizer)
            if clip_norm:
                parameters = [
                    p for group in optimizer.param_groups for p in group["params"]
                ]
                step.gradient_norm = nn.utils.clip_grad_norm_(parameters, clip_norm)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        return tree_map_only(torch.Tensor, torch.detach, result)

    return step


def compare(scenario, device, tolerance=2e-5, **options):
    """`scenario` takes a maker of steps and returns tensors. This gives the compiled steps."""
    steps = []

    def compiled(*args, **kwargs):
        steps.append(tsched.compile_step(*args, **{"strict": True} | options | kwargs))
        return steps[-1]

    results = []
    for make in (eager_step, compiled):
        torch.manual_seed(0)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            results.append(scenario(make, device))
    torch.testing.assert_close(results[1], results[0], rtol=tolerance, atol=tolerance)
    return steps


def as_eager(scenario):
    def test(device):
        assert all(tsched.report(step).plans for step in compare(scenario, device))

    return test


def mlp(device):
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).to(device)


def batch(device, rows=5):
    return torch.randn(rows, 6).to(device), torch.randint(3, (rows,)).to(device)


def loss_of(model):
    return lambda x, y: F.cross_entropy(model(x), y)


def everything(model, optimizer):
    return copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])


def test_a_profiled_call_trains_the_same_and_times_each_kernel(device):
    def scenario(make, device):
        model = mlp(device)
        optimizer = optim.Adam(model.parameters(), 0.1)
        step = make(loss_of(model), optimizer)
        calls = [step, getattr(step, "profile", step)] * 3
        return [call(*batch(device)) for call in calls], everything(model, optimizer)

    (step,) = compare(scenario, device)
    (plan,) = tsched.report(step).plans
    assert "measured one step at a time" in str(plan)
    events = json.loads(plan.trace())["traceEvents"]
    times = [
        each["args"]["microseconds measured"] for each in events if each["ph"] == "X"
    ]
    assert times and all(time > 0 for time in times)


OPTIMIZERS = {
    "plain SGD": partial(optim.SGD, lr=0.1),
    "nesterov": partial(
        optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1, fused=True
    ),
    "dampening": partial(optim.SGD, lr=0.1, momentum=0.8, dampening=0.3, maximize=True),
    "amsgrad": partial(
        optim.Adam,
        lr=0.1,
        betas=(0.0, 0.5),
        weight_decay=0.1,
        amsgrad=True,
        maximize=True,
    ),
    "AdamW": partial(optim.AdamW, lr=0.05, eps=1e-3),
    "fused AdamW": partial(optim.AdamW, lr=0.05, weight_decay=0.3, fused=True),
}


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_each_optimizer_updates_as_in_pytorch(kind, device):
    def scenario(make, device):
        model = mlp(device)
        groups = [
            {"params": model[0].parameters()},
            {"params": model[2].parameters(), "lr": 0.01},
        ]
        optimizer = OPTIMIZERS[kind](groups)
        step = make(loss_of(model), optimizer)
        return [step(*batch(device)) for _ in range(4)], everything(model, optimizer)

    compare(scenario, device)


@pytest.mark.parametrize("kind", ["nesterov", "AdamW"])
def test_a_scheduler_changes_rates_and_momenta_with_no_new_plan(kind, device):
    def scenario(make, device):
        model = mlp(device)
        optimizer = OPTIMIZERS[kind](model.parameters())
        scheduler = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=8)
        step = make(loss_of(model), optimizer)
        for _ in range(6):
            step(*batch(device))
            scheduler.step()
        return everything(model, optimizer)

    assert len(tsched.report(*compare(scenario, device)).plans) == 1


@as_eager
def test_a_batch_may_stay_in_place_or_be_a_view_of_a_weight(make, device):
    model, (x, y) = mlp(device), batch(device, 8)
    step = make(loss_of(model), optim.SGD(model.parameters(), 0.1))
    losses = [step(x.add_(0.1), y).item() for _ in range(5)]
    losses += [step(model[0].weight.detach(), y).item() for _ in range(5)]
    return torch.tensor(losses), model.state_dict()


@as_eager
def test_a_rate_may_be_a_tensor(make, device):
    model, rate = mlp(device), torch.tensor(0.05, device=device)
    optimizer = optim.Adam(model.parameters(), rate, capturable=device == "cuda")
    step = make(loss_of(model), optimizer)
    for _ in range(3):
        step(*batch(device))
        rate.mul_(0.5)
    return everything(model, optimizer)


@as_eager
def test_parameters_may_be_tied_frozen_unused_or_added_later(make, device):
    model = nn.ModuleList(nn.Linear(6, 6) for _ in range(4)).to(device)
    model[1].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    optimizer = optim.AdamW([*model[:2].parameters(), *model[3].parameters()], 0.05)
    step = make(
        lambda x, y: F.cross_entropy(model[2](model[1](model[0](x).tanh())), y),
        optimizer,
    )
    step(*batch(device))
    first = everything(model, optimizer)
    model[2].zero_grad()
    optimizer.add_param_group({"params": model[2].parameters(), "lr": 0.1})
    step(*batch(device))
    model[0].bias.requires_grad_(True)
    step(*batch(device))
    return first, everything(model, optimizer)


@as_eager
def test_accumulation_and_clipping_span_calls_that_pytorch_runs(make, device):
    model = mlp(device)
    optimizer = OPTIMIZERS["dampening"](model.parameters())
    step = make(loss_of(model), optimizer, accumulate=2, clip_norm=0.3)
    losses = [step(*batch(device, rows)) for rows in (5, 4, 3, 2, 2, 5, 5, 5)]
    return losses, step.gradient_norm, everything(model, optimizer)


@as_eager
def test_an_accumulation_may_reach_other_parameters_at_each_call(make, device):
    models = nn.ModuleList([mlp(device), mlp(device)])
    optimizer = optim.AdamW(models.parameters(), 0.05)
    step = make(
        lambda x, y, first: F.cross_entropy(models[0 if first else 1](x), y),
        optimizer,
        accumulate=2,
    )
    for first in (True, False, False, False, True, True):
        step(*batch(device), first)
    return everything(models, optimizer)


@as_eager
def test_a_scaler_skips_the_update_that_overflows(make, device):
    model, scaler = mlp(device), torch.GradScaler(device, 1024.0, growth_interval=2)
    optimizer = optim.AdamW(model.parameters(), 0.05)
    step = make(
        lambda x, k: model(x).square().mean() * k,
        optimizer,
        scaler=scaler,
        clip_norm=0.5,
    )
    scales = []
    for factor in (1.0, 1e38, 1.0, 1.0, 1.0):
        step(batch(device)[0], torch.tensor(factor, device=device))
        scales.append(scaler.get_scale())
    return scales, everything(model, optimizer)


@as_eager
def test_the_next_step_sees_whatever_was_written(make, device):
    model = mlp(device)
    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
    step, weight = make(loss_of(model), optimizer), model[0].weight
    changes = [
        lambda: weight.data.mul_(0.5),
        lambda: setattr(weight, "data", weight.data + 1),
        lambda: setattr(weight, "data", weight.data.t().contiguous().t()),
        lambda: optimizer.state[weight]["momentum_buffer"].zero_(),
        optimizer.state.clear,
    ]
    losses = [step(*batch(device))]
    for change in changes:
        change()
        losses.append(step(*batch(device)))
    return losses, everything(model, optimizer)


@as_eager
def test_state_dicts_resume_from_and_to_an_eager_run(make, device):
    def start():
        model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Tanh(), nn.BatchNorm2d(4)).to(
            device
        )
        return model, optim.AdamW(model.parameters(), 0.05, eps=1e-3)

    def resume(source, target):
        file = io.BytesIO()
        torch.save([each.state_dict() for each in source], file)
        file.seek(0)
        for each, saved in zip(target, torch.load(file), strict=True):
            each.load_state_dict(saved)

    plain, other = start(), start()
    other[0].to(memory_format=torch.channels_last)
    eager = eager_step(lambda x: plain[0](x).sin().mean(), plain[1])
    step = make(lambda x: other[0](x).sin().mean(), other[1])
    for _ in range(2):
        eager(torch.randn(3, 2, 5, 5).to(device))
        resume(plain, other)
        step(torch.randn(3, 2, 5, 5).to(device))
        resume(other, plain)
    return everything(*plain)


@as_eager
def test_the_loss_function_takes_and_returns_structures(make, device):
    model = mlp(device)

    def function(batch, *, weight):
        logits = model(batch["x"])
        batch["seen"] += 1
        return {
            "logits": logits,
            "loss": weight * F.cross_entropy(logits, batch["y"]),
            "rows": len(logits),
        }

    step = make(function, optim.SGD(model.parameters(), 0.1))
    wide, seen = torch.randn(5, 12).to(device), torch.zeros(4, device=device)
    given = {"x": wide[:, ::2], "y": batch(device)[1], "seen": seen[::2]}
    return [step(given, weight=weight) for weight in (1.5, 2.5, 3.5, 4.5)], seen


@as_eager
def test_python_state_is_guarded(make, device):
    model = nn.Sequential(nn.BatchNorm1d(6), mlp(device)).to(device)
    optimizer, settings = optim.SGD(model.parameters(), 0.1), {"smooth": False}
    step = make(
        lambda x, y: F.cross_entropy(
            model(x), y, label_smoothing=0.2 if settings["smooth"] else 0
        ),
        optimizer,
    )
    losses = [step(*batch(device))]
    model.eval()
    losses.append(step(*batch(device)))
    settings["smooth"] = True
    return losses, step(*batch(device)), everything(model, optimizer)


@as_eager
def test_a_buffer_may_be_replaced_at_every_call(make, device):
    model = mlp(device)
    model.register_buffer("mean", torch.zeros(6, device=device))

    def function(x, y):
        model.mean = 0.5 * model.mean + x.mean(0)
        return F.cross_entropy(model(x - model.mean), y)

    step = make(function, optim.SGD(model.parameters(), 0.1))
    return [step(*batch(device)) for _ in range(5)], model.state_dict()


def test_sizes_are_planned_as_the_backend_plans_them(device):
    def scenario(make, device):
        model = mlp(device)
        optimizer = optim.AdamW(model.parameters(), 0.05)
        step = make(loss_of(model), optimizer)
        return [
            step(*batch(device, rows)) for rows in (5, 4, 9, 7, 40, 40, 40, 5, 4)
        ], everything(model, optimizer)

    assert len(tsched.report(*compare(scenario, device, plan_after=2)).plans) == 3


def test_a_short_batch_and_a_count_of_calls_leave_the_first_plan_in_use(device):
    def scenario(make, device):
        model, seen = mlp(device), {"calls": 0, "rows": 0}

        def function(x, y):
            seen["calls"] += 1
            seen["rows"] += len(x)
            return loss_of(model)(x, y)

        step = make(function, optim.SGD(model.parameters(), 0.1))
        return [step(*batch(device, rows)) for rows in (5, 5, 5, 3, 5, 5, 3)], seen

    report = tsched.report(*compare(scenario, device))
    assert len(report.plans) == 2 and not report.fallbacks


@pytest.mark.parametrize("dtype", ["autocast", torch.bfloat16, torch.float64])
def test_other_precisions_follow_pytorch(dtype, device):
    def scenario(make, device):
        held = torch.float32 if dtype == "autocast" else dtype
        model = mlp(device).to(held)
        optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
        step, losses = make(loss_of(model), optimizer), []
        for x, y in (batch(device) for _ in range(3)):
            with torch.autocast(device, torch.bfloat16, enabled=dtype == "autocast"):
                losses.append(step(x.to(held), y))
        return losses, everything(model, optimizer)

    compare(scenario, device, 1e-12 if dtype == torch.float64 else 2e-2)


def test_manual_seed_repeats_dropout(device):
    weight = nn.Parameter(torch.ones(256, device=device))

    def function():
        kept = F.dropout(weight)
        return kept.sum(), kept

    step = tsched.compile_step(function, optim.SGD([weight], 0), strict=True)
    masks = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        masks += [step()[1], step()[1]]
    assert [[a.equal(b) for b in masks].count(True) for a in masks] == [
        2,
        2,
        1,
        1,
        2,
        2,
    ]


def test_an_update_raises_versions_and_moves_nothing(device):
    model = mlp(device)
    step = tsched.compile_step(
        loss_of(model), optim.SGD(model.parameters(), 0.1), strict=True
    )
    address, pending = model[2].weight.data_ptr(), loss_of(model)(*batch(device))
    assert not step(*batch(device)).requires_grad
    assert model[2].weight.data_ptr() == address
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pending.backward()


class Tripled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return 3 * gradient


def broken(x):
    torch._dynamo.graph_break()
    return x


@pytest.mark.parametrize(
    "cause",
    ["one graph", "backward of its own", "only torch.optim", "hook", "share memory"],
)
def test_what_cannot_be_whole_runs_in_parts_and_says_so_once(cause, device):
    def scenario(make, device):
        model = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6)).to(device)
        change = {"one graph": broken, "backward of its own": Tripled.apply}.get(
            cause, torch.sin
        )
        optimizer = (optim.RMSprop if cause == "only torch.optim" else optim.SGD)(
            model.parameters(), 0.01
        )
        if cause == "hook":
            model[0].weight.register_hook(lambda gradient: 2 * gradient)
        if cause == "share memory":
            model[2].bias.data = model[0].bias.data
            optimizer.param_groups[0]["foreach"] = False
        step = make(
            lambda x, y: F.cross_entropy(change(model(x)), y),
            optimizer,
            accumulate=2,
            clip_norm=0.5,
        )
        return [step(*batch(device)) for _ in range(4)], everything(model, optimizer)

    torch.compiler.reset()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        (step,) = compare(scenario, device, strict=False)
    assert [
        cause in str(each.message)
        for each in said
        if each.category is tsched.FallbackWarning
    ] == [True]
    assert cause in str(tsched.report(step))
    with pytest.raises(tsched.Unsupported, match=cause):
        compare(scenario, device)


def test_pytorch_updates_on_a_device_that_tsched_cannot_use(monkeypatch):
    def refuse(*_):
        raise tsched.Error("there is no CUDA device to run on")

    monkeypatch.setattr(tsched._core, "StepState", refuse)
    weight = nn.Parameter(torch.ones(3))
    step = tsched.compile_step(lambda: weight.sum(), optim.SGD([weight], 0.25))
    with pytest.warns(tsched.FallbackWarning, match="no CUDA device"):
        assert step() == 3
    assert weight.eq(0.75).all()


def test_an_optimizer_that_searches_gets_a_closure():
    weight = nn.Parameter(torch.zeros(3))
    step = tsched.compile_step(
        lambda goal: (weight - goal).square().sum(), optim.LBFGS([weight])
    )
    with pytest.warns(tsched.FallbackWarning, match="LBFGS"):
        assert step(torch.arange(3.0)) == 5
    torch.testing.assert_close(weight.data, torch.arange(3.0))


def test_a_faulty_call_changes_nothing_and_the_next_is_whole():
    model = mlp("cpu")
    optimizer = optim.AdamW(model.parameters())
    step = tsched.compile_step(loss_of(model), optimizer)
    x, y = batch("cpu")
    step(x, y)
    before = everything(model, optimizer)
    with pytest.raises(tsched.FaultError):
        step(x, y + 3)
    with pytest.raises(RuntimeError, match="reduction dim|cannot be multiplied"):
        step(x[:, :4], y)
    with torch.no_grad(), pytest.raises(RuntimeError, match="no_grad"):
        step(x, y)
    torch.testing.assert_close(everything(model, optimizer), before, rtol=0, atol=0)
    step(x, y)
    assert not tsched.report(step).fallbacks
    with pytest.raises(TypeError, match="one element"):
        tsched.compile_step(model, optimizer)(x)


@pytest.mark.parametrize("name", ["AdamW", "dampened SGD"])
def test_faulty_calls_count_as_no_update(device, name):
    def scenario(make, device):
        model, (x, y) = mlp(device), batch(device)
        optimizer = (
            optim.AdamW(model.parameters(), 0.1)
            if name == "AdamW"
            else optim.SGD(model.parameters(), 0.1, momentum=0.9, dampening=0.5)
        )
        step = make(loss_of(model), optimizer)

        def fault():
            for _ in range(100):  # A GPU's error comes from a later call.
                step(x, y + 3)

        for _ in range(3):
            if make is not eager_step:
                pytest.raises(tsched.FaultError, fault)
                if device == "cuda":  # Calls that were under way may raise another.
                    torch.cuda.synchronize()
                with contextlib.suppress(tsched.FaultError):
                    step(x, y)
                    continue
            step(x, y)
        return everything(model, optimizer)

    compare(scenario, device)


def test_a_faulty_call_is_no_part_of_an_accumulation(device):
    def scenario(make, device):
        model = mlp(device)
        optimizer = optim.SGD(model.parameters(), 0.1)
        step = make(loss_of(model), optimizer, accumulate=3)
        for _ in range(6):
            x, y = batch(device)
            if make is not eager_step:
                with pytest.raises(tsched.FaultError):
                    step(x, y + 3)
            step(x, y)
        return everything(model, optimizer)

    compare(scenario, device)


@pytest.mark.parametrize(
    "option",
    [
        {"accumulate": 0},
        {"clip_norm": -1},
        {"shard": 4},
        {"shard": 0},
        {"scaler": 2},
        {"stream": 1},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises((ValueError, RuntimeError), match=next(iter(option))):
        tsched.compile_step(torch.sum, optim.SGD(mlp("cpu").parameters()), **option)


def test_a_step_that_is_dropped_frees_its_model():
    model = mlp("cpu")
    weight = weakref.ref(model[0].weight)
    step = tsched.compile_step(
        loss_of(model), optim.SGD(model.parameters()), strict=True
    )
    step(*batch("cpu"))
    del step, model
    gc.collect()
    assert weight() is None


@needs_gpu
def test_a_step_follows_the_current_stream():
    def scenario(make, device):
        model, (x, y) = mlp(device), batch(device)
        step, side = (
            make(loss_of(model), optim.SGD(model.parameters(), 0.1)),
            torch.cuda.Stream(),
        )
        step(x, y)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**8)
            model[0].weight.data.mul_(2)
            doubled = 2 * step(x + 1, y)
        side.synchronize()
        return doubled, model.state_dict()

    compare(scenario, "cuda")


@needs_gpu
def test_the_users_own_graph_replays_a_step():
    def scenario(make, device):
        model, (x, y) = mlp(device), batch(device)
        rate = torch.tensor(0.05, device=device)
        can_capture = make is eager_step  # A compiled step needs no such option.
        optimizer = optim.AdamW(
            model.parameters(), rate, fused=True, capturable=can_capture
        )
        step, graph, side = (
            make(loss_of(model), optimizer),
            torch.cuda.CUDAGraph(),
            torch.cuda.Stream(),
        )
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step(x, y)
        with torch.cuda.graph(graph, stream=side):
            loss = step(x, y)
        losses = []
        for _ in range(3):
            x.add_(0.1), rate.mul_(0.5)
            graph.replay()
            losses.append(loss.clone())
        return losses, step(x, y), everything(model, optimizer)

    compare(scenario, "cuda")


@needs_gpu
def test_the_arena_comes_from_pytorchs_allocator():
    model = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256)).cuda()
    x = torch.randn(8192, 256, device="cuda")
    step = tsched.compile_step(
        lambda x: model(x).sin().mean(), optim.SGD(model.parameters()), strict=True
    )
    gc.collect()
    before = torch.cuda.memory_allocated()
    step(x)
    assert (
        torch.cuda.memory_allocated() - before
        >= tsched.report(step).plans[0].peak_bytes
        > 2 * x.nbytes
    )
