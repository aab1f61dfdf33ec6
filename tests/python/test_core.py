"""The extension module, fed with PyTorch's own serialization."""

import threading

import pytest
import torch
import tsched
from torch._export.serde import serialize
from tsched import _core

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_devices = pytest.mark.parametrize(
    "where", ["cpu", pytest.param("cuda", marks=needs_gpu)]
)


class Compiled:
    def __init__(self, function, inputs, wanted=(), differentiable=(0,), **options):
        class Traced(torch.nn.Module):
            def forward(self, *given):
                return function(*given)

        text = serialize.serialize(
            torch.export.export(Traced(), tuple(inputs))
        ).exported_program.decode()
        self.device = inputs[0].device
        index = self.device.index if self.device.type == "cuda" else -1
        self.core = _core.Function(
            _core.Model(text), wanted, differentiable, index, _core.Options(**options)
        )

    def empty(self, port):
        return torch.empty_strided(
            port.shape, port.strides, dtype=port.dtype, device=self.device
        )

    def block(self, size):
        return torch.full((size,), 255, dtype=torch.uint8, device=self.device)

    def stream(self):
        return (
            torch.cuda.current_stream().cuda_stream if self.device.type == "cuda" else 0
        )

    def forward(self, *inputs):
        results, saved = (
            [self.empty(port) for port in self.core.results],
            self.block(self.core.saved_bytes),
        )
        assert (
            self.core.forward(
                inputs,
                results,
                saved,
                self.block(self.core.forward_bytes),
                self.stream(),
            )
            == []
        )
        return results, saved

    def backward(self, inputs, saved, *given):
        kept = [
            x if port.is_saved else None for x, port in zip(inputs, self.core.inputs)
        ]
        grads = [
            self.empty(port) if port.has_gradient else None for port in self.core.inputs
        ]
        assert (
            self.core.backward(
                kept,
                given,
                grads,
                saved,
                self.block(self.core.backward_bytes),
                self.stream(),
            )
            == []
        )
        return grads


def mlp(x, w, v):
    return torch.tanh(x @ w) @ v


def mlp_inputs(where):
    return [
        torch.randn(*shape, device=where).div(4).requires_grad_()
        for shape in [(6, 8), (8, 16), (16, 4)]
    ]


@on_devices
def test_several_forwards_await_their_backward_in_any_order(where):
    calls = [mlp_inputs(where) for _ in range(3)]
    compiled = Compiled(mlp, calls[0], wanted=[0, 1, 2])
    pending = [(inputs, *compiled.forward(*inputs)) for inputs in calls]
    for inputs, (result,), saved in [pending[1], pending[0], pending[2]]:
        expected, dy = mlp(*inputs), torch.randn(6, 4, device=where)
        torch.testing.assert_close(result, expected)
        result.fill_(torch.nan)
        grads = compiled.backward(inputs, saved.clone(), dy)
        torch.testing.assert_close(
            grads, list(torch.autograd.grad(expected, inputs, dy))
        )


@on_devices
def test_tensors_and_gradients_keep_their_strides(where):
    x = (
        torch.randn(2, 4, 5, 5, device=where)
        .to(memory_format=torch.channels_last)
        .requires_grad_()
    )
    w = torch.randn(4, 6, 1, 1, device=where).transpose(0, 1).requires_grad_()
    compiled = Compiled(torch.conv2d, [x, w], wanted=[0, 1])
    (y,), saved = compiled.forward(x, w)
    dy = torch.randn_like(y)
    dx, dw = compiled.backward([x, w], saved, dy)
    expected = torch.conv2d(x.double(), w.double())
    torch.testing.assert_close(y, expected.float())
    torch.testing.assert_close(
        (dx, dw), torch.autograd.grad(expected, [x, w], dy.double())
    )
    assert dx.stride() == x.stride() and dw.stride()[:2] == w.stride()[:2]


@on_devices
def test_a_written_input_changes_in_place_and_backward_has_its_old_value(where):
    def function(x, count):
        y = x * count
        count.add_(1)
        return y

    x, count = (
        torch.randn(3, 2, device=where),
        torch.full((2, 3), 2.0, device=where).t(),
    )
    compiled = Compiled(function, [x, count], wanted=[0])
    assert [port.is_written for port in compiled.core.inputs] == [False, True]
    assert not compiled.core.inputs[1].is_saved
    (y,), saved = compiled.forward(x, count)
    assert torch.equal(y, 2 * x) and count.eq(3).all()
    assert compiled.backward([x, count], saved, torch.ones_like(y))[0].eq(2).all()


def test_what_no_gradient_reaches_has_none():
    inputs = [torch.randn(3) for _ in range(3)]
    compiled = Compiled(
        lambda a, b, c: (a * b.detach(), b > c, c.detach() + 1),
        inputs,
        [0, 1, 2],
        [0, 1, 2],
    )
    assert [port.has_gradient for port in compiled.core.inputs] == [True, False, False]
    assert [port.has_gradient for port in compiled.core.results] == [True, False, False]


def test_a_gradient_that_is_always_zero_is_left_out():
    a, b = torch.randn(3), torch.randn(3)
    for wanted in ([0], [0, 1]):
        compiled = Compiled(lambda a, b: a.floor() * b, [a, b], wanted)
        da, db = compiled.backward([a, b], compiled.forward(a, b)[1], torch.ones(3))
        assert da is None
        assert torch.equal(db, a.floor()) if 1 in wanted else db is None


@on_devices
def test_the_seed_decides_the_random_numbers_of_both_halves(where):
    x = torch.ones(999, device=where)
    compiled = Compiled(lambda x: torch.dropout(x, 0.5, True), [x], wanted=[0])
    assert compiled.core.is_random
    seeds = [torch.tensor(seed, device=where) for seed in (1, 2, 1)]
    (a, saved), (b, _), (c, _) = (compiled.forward(x, seed) for seed in seeds)
    assert torch.equal(a[0], c[0]) and not torch.equal(a[0], b[0])
    assert torch.equal(compiled.backward([x, seeds[0]], saved, x)[0], a[0])


def test_a_call_that_does_not_suit_changes_nothing():
    x = torch.randn(4, 4)
    core, y = Compiled(torch.add, [x, x + 1]).core, torch.zeros(4, 4)
    assert core.forward([x, x.t()], [y], None, None, 0) == [1]
    for inputs, result, cause in [
        ([x], y, "must have 2 tensors"),
        ([x, x.double()], y, r"must be f32\[4, 4\], but is f64"),
        ([x, x[:2]], y, r"but is f32\[2, 4\]"),
        ([x, y], y, "overlap"),
    ]:
        with pytest.raises(tsched.Error, match=cause):
            core.forward(inputs, [result], None, None, 0)
    assert not y.any()


@on_devices
def test_an_index_out_of_range_is_a_fault_that_names_the_line(where):
    table, ids = torch.randn(5, 3, device=where), torch.tensor([1, 5], device=where)
    compiled = Compiled(torch.embedding, [table, ids])
    with pytest.raises(tsched.FaultError, match=r"test_core\.py:\d+"):
        compiled.forward(table, ids)
        compiled.core.wait()
    assert torch.equal(compiled.forward(table, ids - 1)[0][0], table[ids - 1])


def test_the_report_has_python_lines_and_added_text_stays_text():
    report = Compiled(mlp, mlp_inputs("cpu"), wanted=[1]).core.report()
    report.add_fallback("<script>x", "a reason")
    assert "test_core.py:" in report.html() and "<script>x" not in report.html()
    assert "a reason" in str(report)


def test_bad_programs_and_options_are_errors_with_a_cause():
    with pytest.raises(tsched.Error, match="schema_version"):
        _core.Model("{}")
    with pytest.raises(tsched.Error, match="does not fit in 16 bytes"):
        Compiled(mlp, mlp_inputs("cpu"), memory_budget=16)


@on_devices
def test_threads_share_a_function(where):
    calls, results = [mlp_inputs(where) for _ in range(4)], {}
    compiled = Compiled(mlp, calls[0])

    def work(i):
        results[i] = [compiled.forward(*calls[i])[0][0] for _ in range(20)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for i, inputs in enumerate(calls):
        torch.testing.assert_close(results[i], [mlp(*inputs)] * 20)


@needs_gpu
def test_a_capture_records_both_halves_and_outlives_the_function():
    inputs, dy = mlp_inputs("cuda"), torch.randn(6, 4, device="cuda")
    compiled, graph = Compiled(mlp, inputs, wanted=[0, 1, 2]), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        grads = compiled.backward(inputs, compiled.forward(*inputs)[1], dy)
    del compiled
    inputs[0].data.normal_()
    graph.replay()
    torch.testing.assert_close(
        grads, list(torch.autograd.grad(mlp(*inputs), inputs, dy))
    )


@needs_gpu
def test_a_steady_loop_replays_both_halves_though_it_keeps_its_losses():
    model = torch.nn.Linear(1024, 1024, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    loss_of = torch.compile(lambda x: model(x).square().mean(), backend="tsched")
    losses = []

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            loss = loss_of(torch.randn(512, 1024, device="cuda"))
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())

    train(12)
    with torch.profiler.profile() as profile:
        train(5)
    assert [event.name for event in profile.events()].count("cudaGraphLaunch") == 10
