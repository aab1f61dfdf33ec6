"""`tsched.export`: `torch.export`, with a watch for what that erases without a trace."""

import contextlib
import linecache
import os
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import IO, Any

import torch
from torch.overrides import TorchFunctionMode

from ._aten import Line, leaves
from ._ledger import Reason, Unsupported, listed

_HOOK = "export drops it"
_ERASED_CALLS = {
    torch.Tensor.register_hook.__code__: ("a tensor's hook", _HOOK),
    torch.inference_mode.__enter__.__code__: (
        "inference_mode",
        "export lets gradients through it. Use no_grad",
    ),
}
_NODE_HOOKS = ("register_hook", "register_prehook")
_APPLY = torch.autograd.Function.apply.__func__.__code__  # type: ignore[attr-defined]


def _line_of(frame: FrameType | None) -> Line:
    while frame is not None and frame.f_code.co_filename.startswith(
        (torch.__path__[0] + os.sep, __file__)
    ):
        frame = frame.f_back
    if frame is None:
        return Line()
    file = frame.f_code.co_filename
    return Line(file, frame.f_lineno, linecache.getline(file, frame.f_lineno).strip())


class _Watch(TorchFunctionMode):
    """Neither a Function nor a hook passes through a mode, so it also sees calls as a
    profiler does.
    """

    def __init__(self, has_real_inputs: bool) -> None:
        super().__init__()
        self.reasons: list[Reason] = []
        self._has_real_inputs = has_real_inputs

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func == torch.Tensor.data.__set__:  # type: ignore[attr-defined]
            self._note(
                sys._getframe(),
                "an assignment to .data",
                "export drops it. Use copy_ under no_grad",
            )
        return func(*args, **kwargs or {})

    def see(self, frame: FrameType, event: str, callee: Any) -> None:
        if event == "c_call" and getattr(callee, "__name__", "") in _NODE_HOOKS:
            self._note(frame, "a grad_fn's hook", _HOOK)
        elif event == "call" and frame.f_code is _APPLY:
            self._see_function(frame, frame.f_locals["cls"], frame.f_locals["args"])
        elif (
            event == "call"
            and frame.f_code in _ERASED_CALLS
            and torch.is_grad_enabled()
        ):
            self._note(frame, *_ERASED_CALLS[frame.f_code])

    def _see_function(self, frame: FrameType, function: type, args: Any) -> None:
        # In C++ a real input may have a gradient, whatever its example has.
        reals = [
            each
            for each in leaves(args)
            if isinstance(each, torch.Tensor) and each.is_floating_point()
        ]
        matters = torch.is_grad_enabled() and any(
            self._has_real_inputs or each.requires_grad for each in reals
        )
        # A custom op stays in the archive, and a module's hooks have a reason of their
        # own.
        if not matters or function.__name__.startswith(
            ("GeneratedBackwardFor_", "BackwardHookFunction")
        ):
            return
        if function.__name__ == "_NoopSaveInputs":  # Part of any checkpoint in 2.11.
            return
        if function.__module__ == "torch.utils.checkpoint":
            self._note(
                frame,
                "a reentrant checkpoint",
                "export cannot see its gradient. Pass use_reentrant=False",
            )
        else:
            self._note(
                frame,
                f"the autograd.Function {function.__name__}",
                "export drops its backward",
            )

    def _note(self, frame: FrameType, subject: str, cause: str) -> None:
        self.reasons.append(_line_of(frame).reason(subject, cause))

    @contextlib.contextmanager
    def during_forward(self, model: torch.nn.Module) -> Iterator[None]:
        watching = contextlib.ExitStack()

        def begin(*_: Any) -> None:
            watching.enter_context(self)
            watching.callback(sys.setprofile, sys.getprofile())
            sys.setprofile(self.see)

        with (
            model.register_forward_pre_hook(begin, prepend=True),
            model.register_forward_hook(lambda *_: watching.close(), always_call=True),
        ):
            yield


def _hooks_in(model: torch.nn.Module) -> Iterator[Reason]:
    everywhere = torch.nn.modules.module
    if everywhere._global_backward_hooks or everywhere._global_backward_pre_hooks:
        yield Reason("a backward hook for all modules", _HOOK)
    for name, module in model.named_modules():
        if module._backward_hooks or module._backward_pre_hooks:
            yield Reason(f"the backward hook of {name or 'the model'}", _HOOK)
    for name, parameter in model.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            yield Reason(f"the hook of {name}", _HOOK)


def _refuse(reasons: list[Reason]) -> None:
    if reasons:
        raise Unsupported(
            f"the exported model's gradient would differ:{listed(list(dict.fromkeys(reasons)))}"
        )


def export(
    model: torch.nn.Module,
    args: tuple[Any, ...],
    path: str | os.PathLike[str] | IO[bytes],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> torch.export.ExportedProgram:
    """Writes the .pt2 archive that `ts::pytorch::load` reads.

    The other arguments are `torch.export.export`'s. It raises `Unsupported`, and writes
    nothing, if the archive's gradient would not be the model's.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"tsched.export takes a torch.nn.Module, not a {type(model).__name__}"
        )
    model = (
        model._orig_mod if isinstance(model, torch._dynamo.OptimizedModule) else model
    )
    _refuse(list(_hooks_in(model)))
    given = torch.utils._pytree.tree_leaves((args, kwargs))
    watch = _Watch(
        any(
            isinstance(each, torch.Tensor) and each.is_floating_point()
            for each in given
        )
    )
    try:
        # Under no_grad, the end of a region inside the model would be recorded as the
        # start of one.
        with (
            watch.during_forward(model),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            program = torch.export.export(
                model,
                args,
                dict(kwargs or {}),
                dynamic_shapes=dynamic_shapes,
                strict=False,
            )
    finally:
        _refuse(watch.reasons)
    torch.export.save(
        program, os.fspath(path) if isinstance(path, os.PathLike) else path
    )
    return program
