"""Adds "tsched" to accelerate's closed enum of backends, which Trainer goes through.

PyTorch calls `install` as it is imported. So this stands outside the package, and
imports neither that nor accelerate.
"""

import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MODULE = "accelerate.utils.dataclasses"
_NAME = "TSCHED"


def _add_name(module: ModuleType) -> None:
    backends = getattr(module, "DynamoBackend", None)
    if backends is not None and _NAME not in backends._value2member_map_:
        member = str.__new__(backends, _NAME)
        member._name_ = member._value_ = _NAME
        backends._value2member_map_[_NAME] = member


class _Finder(importlib.abc.MetaPathFinder):
    """Adds the name once the module has been imported as usual."""

    def __init__(self) -> None:
        self._is_finding = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _MODULE or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_add(module: ModuleType) -> None:
                execute(module)
                _add_name(module)

            loader.exec_module = execute_and_add
        return spec


_finder = _Finder()


def install() -> None:
    if _MODULE in sys.modules:
        _add_name(sys.modules[_MODULE])
    elif _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
