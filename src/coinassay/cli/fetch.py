"""`coinassay data fetch`: candles and funding from an exchange."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from coinassay.data.bars import Bars

app = typer.Typer()

Store = Annotated[Path, typer.Option("--out", metavar="DIR", help="The candle store to add to.")]


@app.command()
def fetch(
    symbols: Annotated[list[str], typer.Argument(help="Pairs, like BTC/USDT ETH/USDT.")],
    start: Annotated[str, typer.Option(help="The first bar, like 2022-01-06 (UTC).")],
    out: Store,
    end: Annotated[str | None, typer.Option(help="Stop before this time, or else now.")] = None,
    timeframe: Annotated[str, typer.Option(help="The length of a bar.")] = "5m",
    exchange: Annotated[
        str, typer.Option(help="A ccxt exchange, or binance-archive for Binance's monthly files.")
    ] = "binance",
) -> None:
    """Download the closed candles that a store lacks. The same command resumes."""
    from coinassay import data

    pairs = list(dict.fromkeys(" ".join(symbols).replace(",", " ").split()))
    with fetch_progress() as progress:
        coins = data.fetch(exchange, pairs, timeframe, start, end, out, progress=progress)
    for name, coin in coins.items():
        skipped = f"; {coin.skipped:,} unsound rows were left out" if coin.skipped else ""
        typer.echo(f"{_holding(name, coin.bars)}; {coin.added:,} are new{skipped}")
    typer.echo(f"Stored in {out}")


@contextmanager
def fetch_progress() -> Iterator[Callable[[str, int, int], None]]:
    """A progress bar on standard error for each coin that is being downloaded."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def show(symbol: str, done: int, total: int) -> None:
            if symbol not in tasks:
                tasks[symbol] = bars.add_task(escape(symbol))
                if not console.is_terminal:
                    typer.echo(f"Fetching {total:,} bars of {symbol}", err=True)
            bars.update(tasks[symbol], completed=done, total=total)

        yield show


def _holding(name: str, bars: "Bars") -> str:
    from coinassay.data.bars import bar_length
    from coinassay.data.naming import time_name, timeframe_name

    step = bar_length(bars.times)
    size = f"{len(bars):,} bars of {timeframe_name(step)}" if step else "1 bar"
    return f"{name}: {size}, {time_name(bars.times[0])} to {time_name(bars.times[-1])}"
