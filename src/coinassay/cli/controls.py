"""The `controls` command."""

from pathlib import Path
from typing import Annotated

import typer

from coinassay.cli.run import Overrides, Workers

app = typer.Typer()


@app.command()
def controls(
    config: Annotated[Path, typer.Argument(help="A TOML config.", show_default=False)],
    out: Annotated[Path, typer.Option(help="Where to put both runs.")] = Path("runs/controls"),
    edge: Annotated[str, typer.Option(help="drift, regimes, reversion or leader.")] = "drift",
    strength: Annotated[float, typer.Option(help="Of the planted edge.")] = 1.0,
    overrides: Overrides = None,
    workers: Workers = None,
) -> None:
    """Try a config on a planted edge and on your candles shuffled."""
    from coinassay.cli.display import watching

    with watching() as progress:
        from coinassay.config import load_config
        from coinassay.workflows.controls import controls

        settings = load_config(config, overrides or ())
        found = controls(
            settings, out, edge=edge, strength=strength, workers=workers, progress=progress
        )
    for title, run in (("Planted edge", found.planted), ("Shuffled candles", found.shuffled)):
        typer.secho(f"\n{title} ({run.path})", bold=True)
        typer.echo(run.verdict)
    typer.secho(f"\n{found}", bold=True)
