"""The command that writes a report."""

from pathlib import Path
from typing import Annotated

import typer

from coinassay.cli.run import Adaptive, Attempts, Benchmark, CrossTrained

app = typer.Typer()


@app.command()
def report(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN_OR_FILE...",
            help="A run, or any file that gate takes. Several are compared.",
            show_default=False,
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help="The .html file.", show_default="RUN/report.html, FILE.html or comparison.html"
        ),
    ] = None,
    files: Annotated[
        bool, typer.Option(help="Also save the figures and tables, for publication.")
    ] = True,
    benchmark: Benchmark = None,
    attempts: Attempts = None,
    cross_trained: CrossTrained = False,
    adaptive: Adaptive = False,
) -> None:
    """Write one self-contained HTML page about a search, or about several judged together."""
    from coinassay.report.page import files_folder
    from coinassay.workflows.report import report

    path = report(
        *sources,
        out=out,
        files=files,
        benchmark=benchmark,
        attempts=attempts,
        cross_trained=cross_trained,
        adaptive=adaptive,
    )
    typer.echo(f"Wrote {path}")
    if files:
        typer.echo(f"Its figures and tables are in {files_folder(path)}")
