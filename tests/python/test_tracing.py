"""Each function is compared with eager twice: with its pieces run by PyTorch, which
tests the cuts alone, and by tsched.
"""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
import tsched
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint
from tsched._ledger import Ledger
from tsched._split import split, whole

pytestmark = pytest.mark.filterwarnings("ignore::tsched.FallbackWarning")
# For what is the same on every device, as each kernel takes long to compile.
on_cpu = pytest.mark.parametrize("device", ["cpu"])


class Cuts:
    """A backend that keeps the pieces, and lets PyTorch run them."""

    def __init__(self):
        self.pieces, self.ledger = [], Ledger(strict=False)

    def __call__(self, graph, examples):
        made = []

        def make(piece):
            self.pieces.append(piece)
            return piece.eager

        def call(*inputs):
            if not made:
                made.append(split(graph, inputs, make, self.ledger))
            return made[0](*inputs)

        return call

    def reasons(self):
        return "\n".join(map(str, self.ledger.reasons))


def observe(function, make_inputs):
    """The results, which of all tensors share memory, the inputs afterwards, and the
    gradients.
    """
    torch.manual_seed(0)
    function = copy.deepcopy(function)
    leaves = []

    def leaf(*shape, **options):
        leaves.append(torch.randn(*shape, requires_grad=True, **options))
        return leaves[-1]

    inputs = make_inputs(leaf)
    results = tree_leaves(function(*inputs))
    tensors = [each for each in (*results, *inputs) if isinstance(each, torch.Tensor)]
    places = [each.untyped_storage()._cdata for each in tensors]
    terms = [
        (each * torch.rand_like(each)).sum() for each in tensors if each.requires_grad
    ]
    gradients = (
        torch.autograd.grad(sum(terms), leaves, allow_unused=True) if terms else []
    )
    facts = [
        (places.index(place), t.requires_grad, t.stride())
        for place, t in zip(places, tensors, strict=True)
    ]
    return results, facts, inputs, gradients


def check(function, make_inputs, device, tolerance=1e-4, **options):
    cuts = Cuts()

    def observed(backend):
        torch.compiler.reset()
        compiled = (
            torch.compile(function, backend=backend, fullgraph=True, **options)
            if backend
            else function
        )
        return observe(
            compiled,
            lambda leaf: make_inputs(lambda *shape: leaf(*shape, device=device)),
        )

    wanted = observed(None)
    for backend in (cuts, "tsched"):
        torch.testing.assert_close(
            observed(backend), wanted, rtol=tolerance, atol=tolerance
        )
    return cuts


def one(leaf):
    return (leaf(4, 6),)


def two(leaf):
    return leaf(4, 6), leaf(4, 6)


def regions(x, y):
    with torch.no_grad():
        a = x.exp()
        with torch.enable_grad():
            b = x * a
    return a * x + b + y.detach() * y.data, a


def aliases(x, y):
    z = x.sin()
    return z, z.t(), z[1:, ::2], z, x[0], y, z.detach(), *z.split(2), z.view_as(y.cos())


def writes_through_views(x, y):
    z = x * 1
    row = z[1]
    z[:, :2] *= y[:, 2:4]
    with torch.no_grad():
        z[0].clamp_(-0.5, 0.5)
    w = z * 1
    w.unsqueeze_(0).transpose_(1, 2)
    return row, w.cos()


def undeclared_views(x, y):
    z = x[:, :4] * 1
    torch.einsum("ii->i", z).mul_(2)
    return z, *torch.meshgrid(z[0], y[0], indexing="ij")


def writes_inputs(x, state):
    x.relu_()
    state.mul_(0.5).add_(x.detach()[0])
    return x * state.clone(), x[1]


def constants(x):
    z = (
        x * torch.tensor([1.0, 2, 3, 4, 5, 6], device=x.device)
        + torch.tensor(2.0).sqrt()
    )
    z[0] = 1.5
    return (
        z[[0, 2]],
        torch.cat([x.new_zeros(0, 6), x]),
        torch.tensor([7, 8]),
        torch.ones(2, device=x.device) + 1,
    )


def checkpointed(x, y):
    return (
        checkpoint(
            lambda a: checkpoint(torch.sin, a * y, use_reentrant=False).exp(),
            x,
            use_reentrant=False,
        )
        + x
    )


def half_unused(x, y):
    return x.type_as(y) + torch.zeros_like(y) + y.argmax()


def composite(x):
    return torch.hstack([x, x.fliplr()])


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (regions, two),
        (aliases, two),
        (writes_through_views, two),
        (undeclared_views, two),
        (writes_inputs, lambda leaf: (leaf(4, 6) * 1, leaf(6).detach())),
        (constants, one),
        (checkpointed, two),
        (half_unused, two),
        (composite, one),
    ],
)
@on_cpu
def test_one_piece_means_what_eager_does(function, inputs, device):
    cuts = check(function, inputs, device)
    assert not cuts.reasons(), cuts.reasons()
    assert len(cuts.pieces) == 1


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_literal_tensors_and_cpu_scalars_are_brought_to_the_gpu(device):
    cuts = check(constants, one, device)
    assert not cuts.reasons(), cuts.reasons()


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        return grad.clamp(-0.1, 0.1)


def custom_backward(x):
    y = Clipped.apply(x.sin())
    y.mul_(3)
    return y.cos()


def missing_op(x):
    z = x.sin()
    row = z[0]
    with torch.no_grad():
        other = torch.special.zeta(z.abs() + 2, 2)
    z += other
    return row * 2, z


def complex_numbers(x):
    return torch.fft.rfft(x.sin()).abs().cos()


def data_dependent(x):
    y = x.sin()
    return y[y > 0].sum() * x


def item(x):
    return x.sin() * (x.detach().sum().item() + 1)


def refused_argument(x):
    return torch.linalg.matrix_norm(x.sin(), 2).cos()


def storage_offset(x):
    return x.sin()[1:].as_strided((2, 2), (1, 2), 3).cos()


def hidden_write(x):
    y = x.sin().detach()
    x.data.clamp_(-1, 1)
    return x * y


def mapped(x):
    return torch.vmap(lambda a, b: a.dot(b) + x[0])(x, x.sin()).cos()


def branch(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.exp(),)) * 2


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (custom_backward, "a backward of its own"),
        (missing_op, "lacks this op"),
        (complex_numbers, "complex64"),
        (data_dependent, "a size depends on data"),
        (item, "reads a tensor's value"),
        (refused_argument, "singular values"),
        (storage_offset, "the start of a storage"),
        (hidden_write, "unseen by autograd"),
        (mapped, "vmap"),
        (branch, "higher-order op"),
    ],
)
@on_cpu
def test_pytorch_runs_what_lies_between_two_pieces(function, words, device):
    cuts = check(function, one, device)
    assert len(cuts.pieces) >= 2
    assert words in cuts.reasons() and "test_tracing.py:" in cuts.reasons()


@pytest.mark.skipif(
    torch.__version__ < "2.13", reason="Dynamo breaks the graph at a hook"
)
@on_cpu
def test_a_hook_sees_the_gradient_of_uses_before_it(device):
    def function(x):
        y = x.sin()
        z = y.exp()
        y.register_hook(lambda grad: grad * 5)
        return z + y

    assert "hook" in check(function, one, device).reasons()


@pytest.mark.parametrize("way", ["hook", "retain_grad", "autograd.grad"])
def test_a_break_for_an_inner_gradient_sees_the_uses_before_it(way):
    def function(x, seen):
        y = x.sin()
        z = y.exp().sum()
        if way == "hook":
            y.register_hook(seen.append)
        elif way == "retain_grad":
            y.retain_grad()
        else:
            seen += torch.autograd.grad(z, y, retain_graph=True)
        return y, z

    torch.compiler.reset()
    seen, x = [], torch.randn(3, requires_grad=True)
    y, z = torch.compile(function, backend="tsched")(x, seen)
    z.backward()
    torch.testing.assert_close(seen[0] if seen else y.grad, x.sin().exp())


def test_a_default_device_is_no_obstacle(device):
    def function(x):
        with torch.autocast(device, enabled=False):
            return x.sin() + torch.ones(6) * torch.tensor(2.0)

    with torch.device(device):
        cuts = check(function, one, device)
    assert len(cuts.pieces) == 1 and not cuts.reasons()


@on_cpu
def test_a_scalar_tensor_is_a_number_of_the_piece_unless_it_is_written(device):
    def function(x):
        changed = torch.tensor(3.0, device=x.device)
        changed += x.detach().sum()
        return torch.where(x > 0, torch.tensor(0.5, device=x.device), x) * changed

    (piece,) = check(function, one, device).pieces
    assert len(piece.inputs) == 2


@on_cpu
def test_symbolic_sizes_are_constants_of_a_trace(device):
    def function(x):
        torch._check(x.shape[0] > 1)
        return x.view(x.size()[:-1] + (2, -1)) * x.shape[1] ** -0.5, x.shape[0] * 2

    assert not check(function, one, device, dynamic=True).reasons()


@on_cpu
def test_a_sparse_gradient_stays_sparse(device):
    table = nn.Embedding(5, 2, sparse=True, device=device)
    compiled = torch.compile(lambda ids: table(ids).sin(), backend="tsched")
    compiled(torch.tensor([1, 3], device=device)).sum().backward()
    assert table.weight.grad.is_sparse


@on_cpu  # CUDA's kernels disagree on a row that is all masked.
def test_attention_under_autocast_rounds_its_mask_as_eager_does(device):
    def function(x, mask):
        with torch.autocast(x.device.type, torch.bfloat16):
            return F.scaled_dot_product_attention(x, x, x, mask)

    def inputs(leaf):
        mask = leaf(4, 4).detach().zero_()
        mask[0] = mask[1, 2] = torch.finfo(torch.float32).min
        return leaf(1, 1, 4, 8), mask

    check(function, inputs, device, tolerance=0.05)


@on_cpu
def test_a_transform_leaves_the_whole_graph_to_pytorch(device):
    cuts = check(lambda x: torch.func.grad(lambda a: a.sin().sum())(x), one, device)
    assert not cuts.pieces and "the whole graph" in cuts.reasons()


def test_only_the_ops_on_a_subclass_are_left_to_pytorch():
    cuts, x = Cuts(), torch.randn(3)
    result = torch.compile(lambda x, t: x.sin() * t, backend=cuts)(
        x, TwoTensor(x, x + 1)
    )
    torch.testing.assert_close(result.b, x.sin() * (x + 1))
    assert len(cuts.pieces) == 1 and "TwoTensor is a tensor subclass" in cuts.reasons()


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_cpu_tensors_in_a_cuda_graph_are_left_to_pytorch(device):
    cuts = check(
        lambda x: x.sin() * torch.arange(6).to(x.device) + x.exp().cpu().sum().cuda(),
        one,
        device,
    )
    assert "has a tensor on cpu" in cuts.reasons()


def test_a_checkpoint_left_to_pytorch_draws_the_same_mask_in_backward(device):
    def function(x):
        return checkpoint(
            lambda a: Clipped.apply(F.dropout(a, 0.5)), x, use_reentrant=False
        )

    x = torch.ones(1000, device=device, requires_grad=True)
    y = torch.compile(function, backend="tsched", fullgraph=True)(x)
    y.sum().backward()
    assert torch.equal(x.grad != 0, y != 0)


@on_cpu
def test_a_checkpoint_saves_less(device):
    def block(x):
        return (x @ x).tanh() @ x

    peaks = []
    for call in (block, lambda x: checkpoint(block, x, use_reentrant=False)):
        torch.compiler.reset()
        compiled = torch.compile(
            lambda x, call=call: call(call(call(x))), backend="tsched"
        )
        compiled(torch.randn(64, 64, device=device, requires_grad=True))
        peaks.append(tsched.report(compiled).plans[0].peak_bytes)
    assert peaks[1] < peaks[0]


@on_cpu
def test_inputs_may_overlap_in_some_calls(device):
    def function(a, b):
        before = b * 1
        a.add_(1)
        return before + b

    compiled = torch.compile(function, backend="tsched", options={"strict": True})
    for begin in (4, 2, 4, 0):
        ours, theirs = (
            torch.arange(8.0, device=device),
            torch.arange(8.0, device=device),
        )
        torch.testing.assert_close(
            compiled(ours[:4], ours[begin:][:4]),
            function(theirs[:4], theirs[begin:][:4]),
        )
        torch.testing.assert_close(ours, theirs)


def test_a_changing_float_is_an_input_unless_an_op_must_know_it(device):
    x = torch.randn(5, device=device)
    for function, count in (
        (lambda x, t: x * (1 - t) + t, 1),
        (lambda x, t: F.softplus(x, t), 3),
    ):
        cuts = Cuts()
        for backend in (cuts, "tsched"):
            torch.compiler.reset()
            compiled = torch.compile(function, backend=backend, dynamic=True)
            for t in (0.25, 0.5, 3.0, 0.5):
                torch.testing.assert_close(compiled(x, t), function(x, t))
        assert len(cuts.pieces) <= count and not cuts.reasons()


@pytest.mark.parametrize("is_inside", [False, True])
def test_autocast_gives_eagers_types(is_inside, device):
    kind = torch.device(device).type

    def model(x, w):
        y = F.layer_norm(F.linear(x, w), (4,))
        with torch.autocast(kind, enabled=False):
            exact = x @ w.t()
        return (
            y,
            y.softmax(-1),
            exact,
            y + exact,
            F.cross_entropy(y, exact.argmax(-1)),
            y.pow(2),
        )

    def function(x, w):
        with torch.autocast(kind, torch.bfloat16):
            return model(x, w)

    with torch.autocast(kind, torch.bfloat16, enabled=not is_inside):
        cuts = check(function if is_inside else model, two, device, tolerance=0.05)
    assert not cuts.reasons(), cuts.reasons()
    assert len(cuts.pieces) == 1


def test_a_lasting_change_of_grad_mode_lasts():
    def function(x):
        y = x.sin()
        torch.set_grad_enabled(False)
        return y

    with torch.enable_grad():
        assert torch.compile(function, backend="tsched")(
            torch.randn(3, requires_grad=True)
        ).requires_grad
        assert not torch.is_grad_enabled()


def test_a_whole_graph_maps_its_inputs_and_outputs():
    found = []

    def backend(graph, inputs):
        one_piece = whole(graph, inputs, Ledger(strict=True))
        found.append(one_piece)
        return lambda *given: one_piece.results(
            given, one_piece.piece.eager(*one_piece.arguments(*given))
        )

    norm, x = nn.BatchNorm1d(3), torch.randn(4, 3)
    twin = copy.deepcopy(norm)
    result = torch.compile(
        lambda x: (norm(x) * torch.tensor([2.0])).sum(0)[1], backend=backend
    )(x)
    torch.testing.assert_close(
        (result, norm.state_dict()), ((twin(x) * 2).sum(0)[1], twin.state_dict())
    )
    assert (
        len(found[0].piece.written) == 3
        and found[0].sources.count(None) == 1
        and found[0].outputs == [0]
    )


def test_a_reason_is_given_once_and_is_in_the_report():
    class Model(nn.Module):
        def forward(self, x):
            y = x.sin()
            for _ in range(3):
                y = Clipped.apply(y).tanh()  # <b>
            return y

    model, other = (torch.compile(Model(), backend="tsched") for _ in range(2))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for shape in ((2,), (2,), (2, 2)):
            model(torch.randn(shape, requires_grad=True))
    assert [each.category for each in caught].count(tsched.FallbackWarning) == 1

    report = tsched.report(model)
    assert len(report.plans) == 8 and list(report.fallbacks.values()) == [3]
    assert "3 x an autograd.Function at" in str(report) and "Clipped.apply(y)" in str(
        report
    )
    assert "test_tracing.py" in report.plans[0].html()
    assert "&lt;b&gt;" in report._repr_html_() and "<b>" not in report._repr_html_()

    assert "call it first" in str(tsched.report(other))
    other(torch.randn(2, requires_grad=True))
    assert len(tsched.report(other).plans) == 4
    with pytest.raises(TypeError, match="not a Model"):
        tsched.report(Model())


def test_strict_makes_a_reason_an_error_before_anything_changes():
    def function(x, count):
        count += 1
        return Clipped.apply(x)

    count = torch.zeros(())
    with pytest.raises(tsched.Unsupported, match="a backward of its own"):
        torch.compile(function, backend="tsched", options={"strict": True})(
            torch.randn(2, requires_grad=True), count
        )
    assert count == 0
