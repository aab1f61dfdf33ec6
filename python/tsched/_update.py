"""What a step does with its gradients: accumulating, clipping, and the optimizer's update."""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.optimizer import (
    _global_optimizer_post_hooks,
    _global_optimizer_pre_hooks,
)

Group = dict[str, Any]
Number: TypeAlias = float | torch.Tensor


class Form(NamedTuple):
    """All about a parameter group that a program is compiled for. Its numbers may change freely."""

    slots: tuple[str, ...]
    dampens: bool = False
    maximize: bool = False
    nesterov: bool = False
    decoupled: bool = False


def form_of(group: Group) -> Form:
    maximize = bool(group["maximize"])
    if "betas" not in group:
        if group["momentum"] == 0:
            return Form((), maximize=maximize)
        dampens = bool(group["dampening"] != 0)
        return Form(
            ("momentum_buffer",),
            dampens=dampens,
            maximize=maximize,
            nesterov=bool(group["nesterov"]),
        )
    slots = (
        "step",
        "exp_avg",
        "exp_avg_sq",
        *(("max_exp_avg_sq",) if group["amsgrad"] else ()),
    )
    return Form(
        slots, maximize=maximize, decoupled=bool(group["decoupled_weight_decay"])
    )


def settings_of(group: Group) -> tuple[Number, Number, Number, Number, Number]:
    """In the order of `UpdateRule` in ../src/step_graph.hpp."""
    if "betas" not in group:
        return group["lr"], group["weight_decay"], group["momentum"], 0.0, 0.0
    first, second = group["betas"]
    return group["lr"], group["weight_decay"], 1 - first, 1 - second, group["eps"]


def save_counts_as_eager(_: Optimizer, saved: dict[str, Any]) -> None:
    """A hook for `state_dict`. Only the device knows which calls have updated, so a step counts them there.

    Plain Adam keeps its counts on the CPU, and would wait for the GPU to read each.
    """
    state = saved["state"]
    for group in saved["param_groups"]:
        if group.get("fused") or group.get("capturable"):
            continue
        for i in state.keys() & group["params"]:
            count = state[i].get("step")
            if isinstance(count, torch.Tensor) and not count.is_cpu:
                state[i] = {**state[i], "step": count.cpu()}


def obstacle_in(optimizer: Optimizer) -> str:
    """Why its update cannot be compiled, if it cannot."""
    if type(optimizer) not in (SGD, Adam, AdamW):
        return "only torch.optim's SGD, Adam and AdamW are compiled"
    own_hooks = (
        optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    )
    if own_hooks or _global_optimizer_pre_hooks or _global_optimizer_post_hooks:
        return "its step has hooks"
    if "step" in vars(optimizer) and not hasattr(
        optimizer.step, "_wrapped_by_lr_sched"
    ):
        return "its step has been replaced"
    if any(group["differentiable"] for group in optimizer.param_groups):
        return "it is differentiable"
    return ""


class Update:
    """The state of an accumulation, which compiled calls and those that PyTorch runs share."""

    def __init__(
        self,
        optimizer: Optimizer,
        accumulate: int,
        clip_norm: float | None,
        scaler: torch.GradScaler | None,
    ) -> None:
        if type(accumulate) is not int or not 0 < accumulate < 2**24:
            raise ValueError(
                f"accumulate must be a positive integer, not {accumulate!r}"
            )
        if clip_norm is not None and (
            type(clip_norm) is bool or not isinstance(clip_norm, int | float)
        ):
            raise ValueError(f"clip_norm must be a number, not {clip_norm!r}")
        if clip_norm is not None and not 0 < clip_norm <= math.inf:
            raise ValueError(f"clip_norm must be positive, not {clip_norm!r}")
        if scaler is not None and not isinstance(scaler, torch.GradScaler):
            raise ValueError(
                f"scaler must be a torch.GradScaler, not a {type(scaler).__name__}"
            )
        self.optimizer = optimizer
        self.accumulate = accumulate
        self.clip_norm = clip_norm
        self.scaler = scaler if scaler is not None and scaler.is_enabled() else None
        closure = inspect.signature(type(optimizer).step).parameters.get("closure")
        self.needs_closure = closure is not None and closure.default is closure.empty
        if self.needs_closure and (accumulate > 1 or self.scaler):
            raise ValueError(
                f"{type(optimizer).__name__} evaluates the loss itself, so it takes no accumulate or scaler"
            )
        self.calls = 0
        """Since the last update."""
        self.sums: defaultdict[torch.Tensor, dict[str, torch.Tensor]] = defaultdict(
            dict
        )
        """Laid out as `optimizer.state`, with the key "grad". They are zero between accumulations."""
        self.pending: set[torch.Tensor] = set()
        """The parameters that those calls gave a gradient."""
        self.unstarted: dict[torch.Tensor, torch.Tensor] = {}
        """Momentum buffers that were made ahead of their first update, which SGD does not dampen."""
        self.gradient_norm: torch.Tensor | None = None

    @property
    def is_due(self) -> bool:
        """Whether the call under way ends an accumulation."""
        return self.calls + 1 == self.accumulate

    def end_call(self) -> None:
        if self.is_due:
            self.pending.clear()
            self.optimizer._opt_called = True  # type: ignore[attr-defined]  # or a scheduler warns
        self.calls = (self.calls + 1) % self.accumulate

    def backward(self, loss: torch.Tensor) -> None:
        """Does the rest of a call in PyTorch."""
        self.optimizer.zero_grad()
        if self.accumulate > 1:
            loss = loss / self.accumulate
        (self.scaler.scale(loss) if self.scaler else loss).backward()  # type: ignore[no-untyped-call]
        if self.accumulate > 1:
            self._add_to_sums()
        if self.is_due:
            self.apply()
        self.end_call()

    def apply(self) -> None:
        """Updates in PyTorch, by the sums if there are any."""
        for parameter in self.pending:
            parameter.grad = self.sums[parameter]["grad"]
        for parameter, buffer in self.unstarted.items():
            if self.optimizer.state[parameter].get("momentum_buffer") is buffer:
                del self.optimizer.state[parameter]
        self.unstarted.clear()
        if self.scaler:
            self.scaler.unscale_(self.optimizer)
        self._clip()
        if self.scaler:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        else:
            self.optimizer.step()
        self.optimizer.zero_grad()
        for parameter in self.pending:
            self.sums[parameter]["grad"].zero_()

    def search(self, evaluate: Callable[[], torch.Tensor]) -> None:
        """A whole call in PyTorch, for an optimizer that evaluates the loss as often as it likes."""

        def closure() -> Any:
            self.optimizer.zero_grad()
            loss = evaluate()
            loss.backward()  # type: ignore[no-untyped-call]
            self._clip()
            return loss

        self.optimizer.step(closure)
        self.optimizer.zero_grad()

    def _parameters(self) -> list[torch.Tensor]:
        return [
            parameter
            for group in self.optimizer.param_groups
            for parameter in group["params"]
        ]

    def _clip(self) -> None:
        if self.clip_norm is not None:
            self.gradient_norm = torch.nn.utils.clip_grad_norm_(
                self._parameters(), self.clip_norm
            )

    def _add_to_sums(self) -> None:
        for parameter in self._parameters():
            if parameter.grad is None:
                continue
            sums = self.sums[parameter]
            if (
                "grad" in sums
                and sums["grad"].device == parameter.device
                and sums["grad"].dtype == parameter.dtype
            ):
                sums["grad"].add_(parameter.grad)
            else:
                sums["grad"] = (
                    parameter.grad.clone()
                )  # DDP's may be a view of its bucket.
            self.pending.add(parameter)
            parameter.grad = None
