"""Additions to numba: a disk cache that is safe across files, and hints about memory."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import caching, cgutils, compiler
from numba.core.runtime import rtsys

# For a helper that allocates nothing, and that only compiled code calls. It is compiled into its
# callers, so it needs no cache and no wrapper for Python.
inlined_with: Any = partial(
    njit,
    error_model="numpy",
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    _nrt=False,
)
inlined = inlined_with()
intrinsic: Any = (
    extending.intrinsic
)  # whose own annotations count the typing context as an argument


def compiled(signature: Any = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like `njit(cache=True)`, which notices a change to the function's own file only.

    numba names a cache file after its function, so the name takes a digest of the other files.
    Division by zero gives NumPy's results, and raises nothing.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        digest = hashlib.sha256()
        for name in sorted(_compiled_imports(function.__module__, set())):
            digest.update(Path(str(sys.modules[name].__file__)).read_bytes())
        function.__qualname__ += f"_{digest.hexdigest()[:12]}"
        dispatcher = njit(error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # numba can write neither beside the source nor at home
            dispatcher._cache = _QuickCache(function)
        if signature is not None:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    return decorate


class Disjoint(compiler.Compiler):
    """A `pipeline_class` for a function that reaches each array it writes by one argument alone.

    The compiler may then keep a value in a register while it stores into another array.
    """

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


class _QuickCache(caching.FunctionCache):
    """numba's own first imports all of its compiler, for 0.25 s. Compiled code needs far less."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def signatures(self, context: Any) -> list[Any]:
        """Those that it holds for this processor."""
        keys = self._cache_file._load_index()
        return [key[0] for key in keys if key == self._index_key(key[0], context.codegen())]


def load_ahead(*modules: str) -> None:
    """Load the cached code of these modules' functions, in a process that has time to spare."""
    for module in modules:
        for value in list(vars(sys.modules[module]).values()):
            if isinstance(cache := getattr(value, "_cache", None), _QuickCache):
                for signature in cache.signatures(value.targetctx):
                    value.compile(signature)


def _compiled_imports(module: str, found: set[str]) -> set[str]:
    """This module, and at any depth those whose compiled functions or named tuples it imports."""
    found.add(module)
    for value in list(vars(sys.modules[module]).values()):
        if type(value).__module__.startswith("numba") and hasattr(value, "__wrapped__"):
            source = value.__wrapped__.__module__
        elif isinstance(value, type) and issubclass(value, tuple):
            source = value.__module__
        else:
            continue
        if source not in found:
            _compiled_imports(source, found)
    return found


def address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """For an intrinsic whose first arguments are a table, a row and a column: that cell's."""
    kind, *index_types = signature.args[:3]
    array = context.make_array(kind)(context, builder, arguments[0])
    index = [
        context.cast(builder, value, given, types.intp)
        for value, given in zip(arguments[1:3], index_types, strict=True)
    ]
    return cgutils.get_item_pointer(context, builder, kind, array, index)


@intrinsic
def prefetch(_: Any, table: Any, row: Any, column: Any) -> Any:
    """Start bringing `table[row, column]` into the cache. A cell beyond the table is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cell = builder.bitcast(address(context, builder, signature, arguments), cgutils.voidptr_t)
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cell.type, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [cell, word(0), word(3), word(1)])  # to read, soon, as data

    return types.void(table, row, column), generate
