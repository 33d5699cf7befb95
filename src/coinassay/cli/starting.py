"""The other processes of a command that trains, which start as copies of its own."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from coinassay.cli.progress import resumable, watching

if TYPE_CHECKING:
    from coinassay.runs import Run
    from coinassay.search.spares import Spare


@contextmanager
def ready_workers(count: int | None, local: bool = True) -> Iterator[None]:
    """Have the workers ready. It must come before the command's own imports."""
    is_fresh = _is_fresh()
    with resumable(), ExitStack() as stack:
        if is_fresh and local:
            from coinassay.search.workers import spare_workers

            stack.enter_context(spare_workers(count))
        yield


@contextmanager
def workers_and_report(count: int | None, local: bool = True) -> Iterator[Callable[["Run"], None]]:
    """The same, and a function that writes a run's report, with matplotlib loaded meanwhile."""
    is_fresh = _is_fresh()
    with ready_workers(count, local), ExitStack() as stack:
        from coinassay.search.spares import forked

        import_module("coinassay.workflows.run")
        import_module("scipy.special")  # which both the verdict and the report need
        writer = stack.enter_context(forked(_serve_report)) if is_fresh else None
        yield partial(_write_report, writer)


def _is_fresh() -> bool:
    """False if a program that is under way has called the command. It may have threads."""
    return "numpy" not in sys.modules


def _write_report(writer: "Spare | None", run: "Run") -> None:
    from coinassay.workflows.run import write_report

    if writer:
        with suppress(BrokenPipeError):
            pickle.dump(run.path, writer.stdin)
            writer.stdin.close()
        writer.wait()
    if not writer or writer.returncode:  # which then fails here too, and says why
        with watching():
            write_report(run)


def _serve_report() -> None:
    from coinassay.runs import Run

    with suppress(Exception):
        import_module("coinassay.workflows.report").warm_up()
        _write_report(None, Run.open(pickle.load(sys.stdin.buffer)))
        sys.exit(0)
