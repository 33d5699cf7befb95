"""Work on other cores. It pays for NumPy, Arrow, zlib and hashlib, which let go of Python's lock.

Users' code never runs here, since it is reloaded between calls and need not be safe in threads.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")
THREADS = 2  # with more, they mostly wait for that lock


class _Threads(ThreadPoolExecutor):
    def submit(self, work: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        """In the caller's context, which holds NumPy's `errstate`."""
        return super().submit(copy_context().run, work, *arguments, **named)


@contextmanager
def background(threads: int = 1) -> Iterator[ThreadPoolExecutor]:
    """Threads for the block. After an error or Ctrl-C, work that has not begun is dropped."""
    with _Threads(threads) as executor:
        try:
            yield executor
        except BaseException:
            executor.shutdown(cancel_futures=True)
            raise


def in_threads(work: Callable[[Any], T], items: Iterable[Any], threads: int = THREADS) -> list[T]:
    """`work` on each item, in order. Of several errors, that of the first item is raised."""
    with background(threads) as executor:
        return list(executor.map(work, items))
