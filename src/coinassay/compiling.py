"""numba's disk cache, made safe for functions that call compiled code in other files."""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit


def compiled(*signatures: Any, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like `njit(cache=True)`, which notices a change to the function's own file only.

    numba names a cache file after its function, so the name takes a digest of the other files.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        digest = hashlib.sha256()
        for name in sorted(_compiled_imports(function.__module__, set())):
            digest.update(Path(str(sys.modules[name].__file__)).read_bytes())
        function.__qualname__ += f"_{digest.hexdigest()[:12]}"
        return njit(*signatures, cache=True, error_model="numpy", **options)(function)

    return decorate


def _compiled_imports(module: str, found: set[str]) -> set[str]:
    """The modules whose compiled functions this one imports, at any depth, and itself."""
    found.add(module)
    for value in list(vars(sys.modules[module]).values()):
        if type(value).__module__.startswith("numba") and hasattr(value, "__wrapped__"):
            source = value.__wrapped__.__module__
            if source not in found:
                _compiled_imports(source, found)
    return found
