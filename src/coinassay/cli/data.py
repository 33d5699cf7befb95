"""`coinassay data`: candles from an exchange or from files, and their health."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coinassay.cli import fetch

if TYPE_CHECKING:
    from coinassay.data.bars import Bars

app = typer.Typer(help="Fetch, import and check candles.", no_args_is_help=True)
app.add_typer(fetch.app)

Store = Annotated[Path, typer.Option("--out", metavar="DIR", help="The candle store to add to.")]
Resample = Annotated[str | None, typer.Option(help="Resample to this timeframe, like 1h.")]


@app.command("import")
def import_(
    files: Annotated[list[Path], typer.Argument(help="Candle files, or folders of them.")],
    out: Store,
    symbol: Annotated[str | None, typer.Option(help="The coin, if the files do not say.")] = None,
    timeframe: Resample = None,
) -> None:
    """Add candles from CSV, JSON, Parquet, Feather or spreadsheet files to a store."""
    from coinassay.data import import_files
    from coinassay.data.joining import ADJUSTED_NOTE

    coins = import_files(files, out, symbol, timeframe)
    for name, bars in coins.items():
        typer.echo(_holding(name, bars))
    if any(bars.adjusted for bars in coins.values()):
        typer.echo(ADJUSTED_NOTE)
    typer.echo(f"Stored in {out}")


@app.command()
def check(
    path: Annotated[Path, typer.Argument(help="A candle store, a file or a folder of files.")],
    symbol: Annotated[
        list[str] | None, typer.Option(help="Only this coin. May be repeated.")
    ] = None,
    timeframe: Resample = None,
) -> None:
    """Show each coin's coverage, gaps, flat runs and outliers."""
    from rich.console import Console
    from rich.table import Column, Table

    from coinassay.data import health, health_frame, load_candles, timeframe_name

    candles = load_candles(path, symbol, timeframe)
    frame = health_frame(candles)
    columns = (
        Column(name, justify="left" if i < 3 else "right", overflow="fold")
        for i, name in enumerate(frame)
    )
    table = Table(*columns, box=None, padding=(0, 0, 0, 1), pad_edge=False)
    for row in frame.itertuples(index=False):
        table.add_row(*row)
    typer.echo(f"{len(candles):,} bars of {timeframe_name(candles.bar)}; times are UTC.\n")
    Console(markup=False).print(table)
    notes = [note for coin in health(candles) for note in coin.notes]
    typer.echo("\n".join(["", *(notes or ["No gaps, flat runs or outliers."])]))


def _holding(name: str, bars: "Bars") -> str:
    from coinassay.data.bars import bar_length
    from coinassay.data.naming import time_name, timeframe_name

    step = bar_length(bars.times)
    size = f"{len(bars):,} bars of {timeframe_name(step)}" if step else "1 bar"
    return f"{name}: {size}, {time_name(bars.times[0])} to {time_name(bars.times[-1])}"
