"""`tsched.compile_step`."""

import contextlib
import copy
import itertools
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import torch
import torch._dynamo.exc
import torch.distributed as dist
from torch import fx
from torch.utils._pytree import tree_map_only

from ._dynamo import guard_parameters
from ._ledger import Ledger, Reason
from ._options import Options
from ._shards import Sharded, refuse_sharded
from ._step_graph import StepGraph, marked
from ._step_plan import Shared
from ._step_program import NotWhole
from ._update import Update, obstacle_in, save_counts_as_eager

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_CAPTURE_ERRORS = (
    torch._dynamo.exc.TorchDynamoException,
    torch._dynamo.exc.FailOnRecompileLimitHit,
)
_numbers = itertools.count()


def _loss_in(result: Any) -> torch.Tensor:
    loss: Any
    if isinstance(result, torch.Tensor):
        loss = result
    elif isinstance(result, Mapping):
        loss = result.get("loss")
    elif hasattr(result, "loss"):
        loss = result.loss
    else:
        loss = result[0] if isinstance(result, tuple | list) and result else None
    if (
        not isinstance(loss, torch.Tensor)
        or loss.numel() != 1
        or not loss.is_floating_point()
    ):
        raise TypeError(
            "the loss function must return a real tensor of one element: alone, first in a tuple, or as 'loss'"
        )
    return loss


def _with_mark(function: Callable[..., Any]) -> types.FunctionType:
    def step(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return marked(_loss_in(result)), result

    # Dynamo keeps its graphs, their limit and its notes on changing sizes by the code, so each step needs its own.
    code = step.__code__.replace(co_name=f"step{next(_numbers)}")
    return types.FunctionType(code, step.__globals__, closure=step.__closure__)


def _detached(result: Result) -> Result:
    detached: Result = tree_map_only(
        torch.Tensor, lambda x: x.detach() if x.grad_fn else x, result
    )
    return detached


class Step(Generic[Arguments, Result]):
    """What `compile_step` returns. A call is forward, backward and the update, and gives the loss function's result."""

    def __init__(
        self,
        loss_function: Callable[Arguments, Result],
        update: Update,
        options: Options,
        stage: int | None,
    ) -> None:
        self._function, self._update = loss_function, update
        self._ledger = Ledger(options.strict or stage is not None)
        self._shared = Shared(update, options, self._ledger, stage)
        self._graphs: list[StepGraph] = []
        self._has_trained = False
        self._in_parts: Callable[..., Any] | None = None
        """The loss function through the backend, once the step has met something that it cannot take whole."""
        traced = _with_mark(loss_function)
        # Dynamo's cache is out of the garbage collector's sight, so it must not keep the step and its memory.
        self._whole = torch.compile(
            traced, backend=_backend_for(weakref.ref(self)), fullgraph=True
        )
        weakref.finalize(self, torch._dynamo.reset_code, traced.__code__).atexit = False
        if type(update.optimizer) in (torch.optim.Adam, torch.optim.AdamW):
            update.optimizer.register_state_dict_post_hook(
                save_counts_as_eager, prepend=True
            )
        if stage:
            update.optimizer.register_state_dict_pre_hook(_refuse_sharded_state)

    @property
    def accumulated(self) -> int:
        """The calls since the last update. It is 0 after a call that has updated."""
        return self._update.calls

    @property
    def gradient_norm(self) -> torch.Tensor | None:
        """With `clip_norm`, the joint norm of the latest update's gradients before clipping."""
        return self._update.gradient_norm

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not torch.is_grad_enabled():
            raise RuntimeError(
                "a step computes gradients, so it cannot be called under no_grad or inference_mode"
            )
        if self._in_parts is not None:
            return self._call_in_parts(self._in_parts, args, kwargs)
        try:
            return self._call_whole(args, kwargs)
        except NotWhole as refusal:
            reasons = refusal.reasons
        if self._ledger.strict:
            self._ledger.leave(*reasons)
        compiled = torch.compile(
            self._function, backend="tsched", options=vars(self._shared.options)
        )
        in_parts = (
            compiled.forward if isinstance(compiled, torch.nn.Module) else compiled
        )
        self._ledger.attach(in_parts)
        # If the call itself is at fault, its own error comes from here, and the next call may yet be whole.
        result = self._call_in_parts(in_parts, args, kwargs)
        self._in_parts = in_parts
        self._graphs.clear()
        self._shared.stores.clear()
        self._ledger.leave(*reasons)
        return result

    def profile(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        """A call that then times each kernel of its plan, for `tsched.report`."""
        self._shared.profiles = True
        try:
            return self(*args, **kwargs)
        finally:
            self._shared.profiles = False

    def gather(self) -> None:
        """Puts what is sharded back into the model and the optimizer, until the next call. All ranks must call it."""
        for store in self._shared.stores.values():
            store.shards.gather()

    def state_dicts(
        self, model: torch.nn.Module
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Whole copies of the model's and the optimizer's `state_dict` on the CPU. All ranks must call it."""

        def copied(tree: Any) -> Any:
            return tree_map_only(
                torch.Tensor, lambda x: x.detach().to("cpu", copy=True), tree
            )

        with contextlib.ExitStack() as stack:
            for store in self._shared.stores.values():
                stack.enter_context(store.shards.on_cpu())
            weights = copy.copy(model.state_dict())
            weights.update(copied(dict(weights)))
            return weights, copied(self._update.optimizer.state_dict())

    def _call_whole(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Result:
        optimizer = self._update.optimizer
        if cause := obstacle_in(optimizer):
            raise NotWhole(Reason(f"the update by {type(optimizer).__name__}", cause))
        self._has_trained = False
        stores = self._shared.stores.values()
        for store in stores:
            store.shards.open()
        try:
            loss, result = self._whole(*args, **kwargs)
        except _CAPTURE_ERRORS as error:
            if self._ledger.strict and isinstance(
                error, torch._dynamo.exc.TorchRuntimeError
            ):
                raise
            raise NotWhole(_reason_for(error)) from error
        finally:
            for store in stores:
                store.shards.close()
        if self._has_trained:
            return result  # type: ignore[no-any-return]
        if self._shared.stage is not None:
            raise RuntimeError(
                "a sharded step cannot run while torch.compile is turned off"
            )
        self._update.backward(loss)
        return _detached(result)  # type: ignore[no-any-return]

    def _run(self, number: int, inputs: Sequence[Any]) -> Any:
        graph = self._graphs[number]
        outputs = graph.train(inputs)
        if outputs is None:
            return graph.graph(*inputs)
        self._has_trained = True
        return outputs

    def _call_in_parts(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Result:
        results: list[Result] = []

        def evaluate() -> torch.Tensor:
            result = function(*args, **kwargs)
            loss = _loss_in(result)
            results.extend([] if results else [_detached(result)])
            return loss

        if self._update.needs_closure:
            self._update.search(evaluate)
        else:
            self._update.backward(evaluate())
        return results[0]


def _backend_for(
    reference: weakref.ref[Step[Any, Any]],
) -> Callable[..., Callable[..., Any]]:
    def owner() -> Step[Any, Any]:
        step = reference()
        assert step is not None  # Only the step calls its function.
        return step

    def backend(graph: fx.GraphModule, _examples: Sequence[Any]) -> Callable[..., Any]:
        guard_parameters()
        number = len(owner()._graphs)
        owner()._graphs.append(StepGraph(graph, owner()._shared))
        return lambda *inputs: owner()._run(number, inputs)

    return backend


def _reason_for(error: Exception) -> Reason:
    frames = [
        frame
        for frame in getattr(error, "real_stack", None) or ()
        if frame.filename != __file__
    ]
    own = [
        frame
        for frame in frames
        if not frame.filename.startswith(f"{torch.__path__[0]}/")
    ] or frames
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [
        type(error).__name__
    ]
    detail = [
        line.partition(": ")[2].partition(". ")[0]
        for line in lines
        if line.startswith("Explanation: ")
    ]
    cause = f"Dynamo cannot capture the loss function as one graph ({': '.join([lines[0], *detail[:1]])})"
    place, code = (
        (f"{own[-1].filename}:{own[-1].lineno}", own[-1].line or "")
        if own
        else ("", "")
    )
    return Reason("the update", cause, place, code)


def _refuse_sharded_state(optimizer: torch.optim.Optimizer) -> None:
    if any(
        isinstance(each, Sharded)
        for entry in optimizer.state.values()
        for each in entry.values()
    ):
        refuse_sharded()


def _stage_of(shard: int | None) -> int | None:
    """None for one rank."""
    if shard is None:
        return None
    if type(shard) is not int or not 0 <= shard <= 3:
        raise ValueError(f"shard must be 0, 1, 2 or 3, not {shard!r}")
    if not (dist.is_available() and dist.is_initialized()):
        raise RuntimeError(
            "shard uses the default process group: call torch.distributed.init_process_group first"
        )
    return shard if dist.get_world_size() > 1 else None


def compile_step(
    loss_function: Callable[Arguments, Result],
    optimizer: torch.optim.Optimizer,
    *,
    accumulate: int = 1,
    clip_norm: float | None = None,
    scaler: torch.GradScaler | None = None,
    shard: int | None = None,
    **options: Any,
) -> Step[Arguments, Result]:
    """A function that calls `loss_function`, differentiates its loss and updates, all in one CUDA graph.

    Args:
        loss_function: Returns the loss: alone, first in a tuple, or under the key or attribute "loss".
        optimizer: SGD, Adam and AdamW are compiled. Any other runs in PyTorch.
        accumulate: One update for this many calls, by the mean of their gradients.
        clip_norm: Clips the gradients as `torch.nn.utils.clip_grad_norm_` does.
        scaler: Scales the loss, and skips an update that overflows.
        shard: Trains with the default process group's ranks, at this stage of ZeRO: 0 to 3.
        options: Those of the backend, such as `memory_budget` and `strict`.
    """
    if not callable(loss_function):
        raise TypeError(
            f"compile_step takes a function that returns the loss, not a {type(loss_function).__name__}"
        )
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(
            f"compile_step takes a torch.optim.Optimizer, not a {type(optimizer).__name__}"
        )
    update = Update(optimizer, accumulate, clip_norm, scaler)
    return Step(loss_function, update, Options.parse(options), _stage_of(shard))
