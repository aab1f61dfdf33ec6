"""The backend's options, its choice of plans, and its memory."""

import copy
import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor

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
    needs_gpu,
    randn,
)
from torch import nn
from tsched._options import Options
from tsched._sizes import Plans


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


@as_eager
def test_training_and_evaluation_follow_eager(compile, device):
    model = convnet(device).to(memory_format=torch.channels_last)
    run, optimizer, seen = (
        compile(model),
        torch.optim.SGD(model.parameters(), 0.1, momentum=0.9),
        [],
    )
    for _ in range(4):
        optimizer.zero_grad()
        seen.append(run(randn(device, 4, 3, 6, 6)))
        seen[-1].square().mean().backward()
        optimizer.step()
    model.eval()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            seen.append(run(randn(device, 4, 3, 6, 6)))
    return seen, gradients(model), model.state_dict()


@pytest.mark.parametrize("rows", [4, 20_000], ids=["staged", "direct"])
def test_outputs_and_gradients_that_are_kept_never_change(device, rows):
    def scenario(compile, device):
        run, weight, kept = (
            compile(lambda x, w: (x * w).sin()),
            randn(device, rows, 16, grad=True),
            [],
        )
        for _ in range(4):
            x = randn(device, rows, 16)
            kept.append(run(x, weight))
            kept.append(torch.autograd.grad(kept[-1], weight, x)[0])
        kept[-1].zero_()
        return kept, [tensor.untyped_storage().nbytes() for tensor in kept]

    compare(scenario, device)


@as_eager
def test_a_second_instance_and_moved_parameters_use_their_own_weights(compile, device):
    first, second, x = mlp(device), mlp(device), randn(device, 3, 8)
    runs = compile(first), compile(second)
    seen = [run(x) for run in runs]
    first[0].weight.data = first[0].weight.data * 2
    second[0].weight.data.add_(1)
    first[3].weight.data = randn(device, 65)[1:].view(4, 16)  # It is not aligned.
    seen += [run(x) for run in runs]
    (seen[2].square() + seen[3].square()).sum().backward()
    return seen, gradients(first), gradients(second)


@as_eager
def test_parameters_may_be_thawed_or_converted_between_calls(compile, device):
    model, x = mlp(device), randn(device, 3, 8)
    model[0].requires_grad_(False)
    run = compile(lambda x: model(x.to(model[0].bias)))
    run(x).sum().backward()
    model[0].requires_grad_(True)
    run(x).sum().backward()
    model.double()
    return run(x), gradients(model)


@as_eager(plan_after=0)
def test_strided_inputs_give_eagers_values_and_strides(compile, device):
    run, base = compile(lambda x: x.sin() * 2), randn(device, 6, 6, grad=True)
    views = base[:, :4].t(), base[1:5], base[:1].expand(4, 6), base[::2, 1::2]
    outputs = [run(view) for view in views]
    sum(output.square().sum() for output in outputs).backward()
    return outputs, base.grad


@as_eager(strict=False)
@pytest.mark.filterwarnings("ignore::tsched.FallbackWarning")
def test_aliased_and_mutated_inputs_change_as_in_eager(compile, device):
    def function(a, b):
        a.mul_(2)
        return a + b

    run, memory = compile(function), randn(device, 40)
    pairs = (
        (memory[:4], randn(device, 4)),
        (memory[5:9], memory[6:10]),
        (memory[11:15], memory[21:25]),
    )
    return [run(a, b) for a, b in pairs], memory, memory._version > 0


@as_eager
def test_an_input_that_needs_a_gradient_may_be_written(compile, device):
    x = randn(device, 5, grad=True)
    h = x * 2
    y = compile(lambda h: h.relu_().sin())(h)
    (y + h).sum().backward()
    return y, h, x.grad


@as_eager(tolerance=4e-2)
def test_autocast_around_the_call_gives_eagers_types(compile, device):
    model, x = mlp(device), randn(device, 3, 8)
    run = compile(model)
    with torch.autocast(device, torch.bfloat16):
        low = run(x)
    full = run(x)
    (low + full).sum().backward()
    return low, full, gradients(model)


@as_eager(tolerance=2e-2)
def test_a_gradient_scaler_skips_the_steps_that_overflow(compile, device):
    model, scaler = (
        mlp(device),
        torch.amp.GradScaler(device, init_scale=2.0**40, backoff_factor=2.0**-16),
    )
    run, optimizer = compile(model), torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(4):
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = run(randn(device, 3, 8)).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2.0**8
    return model.state_dict()


@as_eager
def test_a_graph_break_gives_a_plan_for_each_side(compile, device):
    model = mlp(device)

    def function(x):
        h = model[:2](x)
        return model[3](h) if h.abs().sum() > 0 else h

    y = compile(function)(randn(device, 3, 8))
    y.sum().backward()
    return y, gradients(model)


def test_manual_seed_repeats_dropout_and_backward_has_its_mask(device):
    run, x = (
        compiled(lambda x: F.dropout(x, 0.5)),
        torch.ones(1000, device=device, requires_grad=True),
    )
    torch.manual_seed(1)
    first, second = run(x), run(x)
    torch.manual_seed(1)
    assert torch.equal(run(x), first) and not torch.equal(first, second)
    assert 400 < first.count_nonzero() < 600
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


@as_eager
def test_a_compiled_module_can_be_copied_and_pickled(compile, device):
    run, x, file = compile(mlp(device)), randn(device, 3, 8), io.BytesIO()
    y = run(x)
    torch.save(run, file)
    file.seek(0)
    twins = copy.deepcopy(run), torch.load(file, weights_only=False)
    nn.init.zeros_(next(run.parameters()))
    return y, run(x), [twin(x) for twin in twins]


@as_eager
def test_threads_share_a_plan(compile, device):
    model, batches = mlp(device), [randn(device, 3, 8) for _ in range(24)]
    run = compile(model)

    def work(x):
        return torch.autograd.grad(run(x).square().sum(), list(model.parameters()))

    work(batches[0])
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, batches))


@as_eager(strict=False)
@pytest.mark.filterwarnings("ignore::tsched.FallbackWarning")
def test_an_empty_batch_works(compile, device):
    model = mlp(device)
    run = compile(model)
    outputs = [run(randn(device, rows, 8)) for rows in (3, 0)]
    outputs[1].sum().backward()
    return outputs, gradients(model)


def test_an_index_out_of_range_is_an_error_after_which_calls_work(device):
    table = nn.Embedding(5, 4).to(device)
    run, good = compiled(table), torch.tensor([1, 2], device=device)
    with pytest.raises(IndexError):
        run(good + 3)
    with pytest.raises(tsched.FaultError):
        run(good + 3).cpu()
        run(good)  # After the first, a GPU's fault is raised by the next call.
    assert torch.equal(run(good), table(good))


def test_nothing_is_held_once_the_outputs_are_dropped(device):
    model = mlp(device)
    run, x = compiled(model), randn(device, 3, 8, grad=True) * 2
    x[:, :4] += run(x.clone())
    x += compiled(lambda x: x.exp())(
        x
    )  # A strong reference to the input would now close a cycle.
    held = [weakref.ref(x), weakref.ref(model[0].weight)]
    del x, model, run
    gc.collect()
    assert [each() for each in held] == [None, None]


def test_a_new_size_runs_in_pytorch_until_it_has_recurred(device):
    def scenario(compile, device):
        model = convnet(device)
        run = compile(model)
        outputs = [
            run(randn(device, rows, 3, 4, 4)) for rows in (4, 3, 4, 5, 6, 5, 5, 5, 7)
        ]
        sum(output.square().mean() for output in outputs).backward()
        return outputs, gradients(model), model.state_dict()

    (report,) = compare(scenario, device, plan_after=2)
    assert len(report.plans) == 4  # For 4, and in Dynamo's second graph for 3, 4 and 5.
    assert [(reason.subject, count) for reason, count in report.fallbacks.items()] == [
        ("calls at new sizes", 4)
    ]


def test_past_the_recompile_limit_pytorch_runs_the_rest():
    def scenario(compile, device):
        run = compile(lambda x: x.sin())
        with torch._dynamo.config.patch(recompile_limit=2):
            return [run(randn(device, rows)) for rows in range(2, 7)]

    assert len(compare(scenario, "cpu", dynamic=False)[0].plans) == 2


def made_by(plans, calls):
    made = []
    for sizes in calls:
        if plans.find(sizes) is None and plans.is_due(sizes):
            made.append(plans.add(sizes, lambda sizes=sizes: str(sizes)))
    return made


def test_a_hundred_lengths_in_two_thousand_calls_get_one_plan():
    assert made_by(Plans(Options()), [*range(100)] * 20) == ["0"]


def test_plans_are_bounded_and_give_way_only_when_idle():
    plans = Plans(Options(plan_after=3, cached_plans=2))
    assert made_by(plans, [1, 2, 3, 4] * 50) == ["1", "2"]
    assert made_by(plans, [2, 5] * 10) == ["5"]
    assert len(plans) == 2 and plans.find(1) is None


def test_the_options_reach_the_plan_and_leave_deterministic_bits_alone(device):
    model, x = (
        nn.Sequential(
            *[nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(4)]
        ).to(device),
        randn(device, 1024, 16),
    )

    def run_with(**options):
        run = compiled(model, deterministic=True, **options)
        return torch.autograd.grad(
            run(x).sum(), list(model.parameters())
        ), tsched.report(run).plans[0].peak_bytes

    want, peak = run_with()
    got, lower = run_with(memory_budget=peak * 9 // 10, streams=1, scheme="wbd")
    assert lower <= peak * 9 // 10 and all(map(torch.equal, got, want))
    with pytest.raises(tsched.Error, match="does not fit in 1000 bytes"):
        run_with(memory_budget=1000, strict=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"options": {"stream": 2}},
            "no option 'stream'; it has memory_budget, streams",
        ),
        ({"options": {"memory_budget": "2 GiB"}}, "memory_budget must be an integer"),
        ({"options": {"streams": 0}}, "streams must be an integer of at least 1"),
        ({"options": {"strict": "no"}}, "strict must be True or False"),
        ({"options": {"scheme": "bdw"}}, "scheme must be 'dwb' or 'wbd'"),
        ({"mode": "max-autotune"}, "is Inductor's"),
    ],
)
def test_a_wrong_option_is_named(arguments, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(lambda x: x + 1, backend="tsched", **arguments)(torch.ones(2))


@needs_gpu
def test_work_is_ordered_on_the_current_stream():
    def scenario(compile, device):
        model, seen = mlp(device), []
        run, batches = compile(model), [randn(device, 3, 8) for _ in range(8)]
        streams = [torch.cuda.Stream(), torch.cuda.Stream()]
        torch.cuda.synchronize()
        for i, x in enumerate(batches):
            with torch.cuda.stream(streams[i % 2]):
                torch.cuda._sleep(2_000_000)
                y = run(x.mul_(2))
                seen += [
                    y * 2,
                    *torch.autograd.grad(y.square().sum(), list(model.parameters())),
                ]
                del y
        torch.cuda.synchronize()
        return seen

    compare(scenario, "cuda")


@needs_gpu
def test_a_whole_step_replays_in_the_users_capture():
    def scenario(compile, device):
        model, x, graph = (
            convnet(device),
            randn(device, 4, 3, 6, 6),
            torch.cuda.CUDAGraph(),
        )
        run, optimizer = compile(model), torch.optim.SGD(model.parameters(), 0.1)

        def step():
            optimizer.zero_grad()
            loss = run(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            losses = [step()]
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                loss = step()
            for _ in range(3):
                x.copy_(randn(device, 4, 3, 6, 6))
                graph.replay()
                losses += [loss.clone(), step()]
        torch.cuda.synchronize()
        return losses, model.state_dict()

    compare(scenario, "cuda")


@needs_gpu
def test_each_replay_of_a_capture_drops_other_elements():
    run, x, graph = (
        compiled(lambda x: F.dropout(x)),
        torch.ones(1000, device="cuda"),
        torch.cuda.CUDAGraph(),
    )
    run(x)
    with torch.cuda.graph(graph):
        y = run(x)
    del run
    torch.compiler.reset()
    gc.collect()
    graph.replay()
    first = y.clone()
    graph.replay()
    assert 400 < first.count_nonzero() < 600 and not torch.equal(first, y)


@needs_gpu
def test_a_step_that_is_collected_during_a_capture_does_not_spoil_it():
    weight = nn.Parameter(torch.ones(8, device="cuda"))
    step = tsched.compile_step(lambda: weight.sum(), torch.optim.SGD([weight], 0.25))
    step()
    graph, watched = torch.cuda.CUDAGraph(), weakref.ref(step)
    with torch.cuda.graph(graph):
        del step
        gc.collect()
        doubled = weight.detach() * 2
    graph.replay()
    assert watched() is None and doubled.eq(1.5).all()


@needs_gpu
def test_memory_is_pytorchs_and_a_parameter_is_not_copied():
    layer, x = nn.Linear(4096, 4096, device="cuda"), randn("cuda", 8, 4096, grad=True)
    layer.register_buffer("other", layer.weight.detach().clone())
    layer.requires_grad_(False)
    run = compiled(lambda x: layer(x) @ layer.other)
    run(x).sum().backward()
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(3):
        run(x).sum().backward()
    assert torch.cuda.memory_allocated() == before
    assert before < torch.cuda.max_memory_allocated() < before + layer.weight.nbytes


@needs_gpu
def test_a_tensor_made_between_steps_does_not_split_a_plans_block():
    weight, x = randn("cuda", 64, 64, grad=True), randn("cuda", 1 << 19, 64)
    run = compiled(lambda x: (((x @ weight).sin() @ weight).sin() @ weight).sum())
    run(x).backward()
    before = torch.cuda.memory_reserved()
    kept = torch.empty(200 << 20, dtype=torch.uint8, device="cuda")
    run(x).backward()
    assert torch.cuda.memory_reserved() <= before + kept.nbytes + (24 << 20)
