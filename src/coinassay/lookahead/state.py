"""Users' code keeps nothing between calls, so that no call can know the bars of another.

Loading it afresh for every call would have numba compile it again each time. So it is loaded
afresh only when a call has left something behind: in a global, a closure, a class or a cache.
"""

import gc
import importlib
import sys
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from coinassay.code import SNAPSHOT_PREFIX, Code, blame
from coinassay.code.stored import module_name

# What each package of stored code held when it was loaded. Like `sys.modules`, one to a process.
_as_loaded: dict[str, list[Any]] = {}


def forget_earlier_calls(code: Code) -> None:
    """Put the code back as it was when loaded. Resolve its names again afterwards."""
    package = code.mount()
    before = _as_loaded.get(package)
    if before is None or not _same(_contents(_module_names(code, package)), before):
        load_afresh(code)


def load_afresh(code: Code) -> None:
    """Run the main module from its first line, and any other that had been imported."""
    package = code.mount()
    names = _module_names(code, package)
    _as_loaded.pop(package, None)
    wanted = [name for name in names if name in sys.modules or name == f"{package}.{code.main}"]
    for name in [name for name in list(sys.modules) if name.startswith(f"{package}.")]:
        del sys.modules[name]
        vars(sys.modules[package]).pop(name.split(".")[1], None)
    with blame("Loading the code"):
        for name in wanted:
            importlib.import_module(name)
    _as_loaded[package] = _contents(names)


def _module_names(code: Code, package: str) -> list[str]:
    return [f"{package}.{module_name(file).removesuffix('.__init__')}" for file in code.files]


def _contents(module_names: list[str]) -> list[Any]:
    """Every object that the modules hold, however indirectly, and the bytes of each array."""
    waiting = [
        value
        for name in module_names
        if name in sys.modules
        for key, value in vars(sys.modules[name]).items()
        if key not in ("__builtins__", "__loader__", "__spec__", "__warningregistry__")
    ]
    found, seen = [], set()
    while waiting:
        value = waiting.pop()
        found.append(value)
        if id(value) not in seen:
            seen.add(id(value))
            waiting += _parts(value)
    return found


def _parts(value: Any) -> list[Any]:
    if isinstance(value, ModuleType) or str(type(value).__module__).startswith("numba"):
        return []
    if isinstance(value, type) and not value.__module__.startswith(SNAPSHOT_PREFIX):
        return []
    if isinstance(value, FunctionType):  # all but its globals
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    if isinstance(value, np.ndarray):
        return [value.tobytes()]
    return gc.get_referents(value)


def _same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(
        one is other or (type(one) is type(other) is bytes and one == other)
        for one, other in zip(now, before, strict=True)
    )
