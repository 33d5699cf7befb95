"""The command line: it parses, calls and prints. Commands import their libraries when run."""

import atexit
import gc
import io
import os
import sys

import typer

from coinassay.cli import combine, controls, data, live, logbook, pbo, report, reproduce, run
from coinassay.errors import CoinassayError
from coinassay.memory import keep_freed_memory

app = typer.Typer(
    help="Find out whether a crypto trading strategy has an edge or only fits its backtest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (run, combine, logbook, controls, pbo, report, reproduce, live):
    app.add_typer(module.app)
app.add_typer(data.app, name="data")


def main() -> None:
    """Run a command, turning expected failures into a message and an exit code."""
    # Searching the libraries' objects for garbage, as they load and again at the exit, takes a
    # fifth of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    keep_freed_memory()
    # An idle thread of OpenBLAS spins for a tenth of a second, on a core that a worker could use.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # Arrow's own allocator would not share the memory that it frees with NumPy.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    for stream in (sys.stdout, sys.stderr):  # a console that lacks × or α still gets the rest
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app()
    except (CoinassayError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_code if isinstance(error, CoinassayError) else 1)
