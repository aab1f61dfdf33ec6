"""The options that the backend and `compile_step` share."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a choice to the library's preset and the environment."""

    memory_budget: int | None = None
    streams: int | None = None
    scheme: str | None = None
    deterministic: bool = False
    strict: bool = False
    plan_after: int = 500
    cached_plans: int = 32

    def __post_init__(self) -> None:
        for name, least in (
            ("memory_budget", 1),
            ("streams", 1),
            ("plan_after", 0),
            ("cached_plans", 1),
        ):
            value = getattr(self, name)
            if value is None and getattr(Options, name) is None:
                continue
            if type(value) is not int or not least <= value < 2**63:
                raise ValueError(
                    f"tsched's option {name} must be an integer of at least {least}, not {value!r}"
                )
        for name in ("deterministic", "strict"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(
                    f"tsched's option {name} must be True or False, not {getattr(self, name)!r}"
                )
        if self.scheme not in (None, "dwb", "wbd"):
            raise ValueError(
                f"tsched's option scheme must be 'dwb' or 'wbd', not {self.scheme!r}"
            )

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        for name in given:
            if name not in known:
                raise ValueError(
                    f"tsched has no option {name!r}; it has {', '.join(known)}"
                )
        # A size that waited in PyTorch would not keep to a budget.
        waits = {} if given.get("memory_budget") is None else {"plan_after": 0}
        return cls(**{**waits, **given})
