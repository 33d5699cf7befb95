"""The command that writes a report."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="A run, or several to compare.", show_default=False),
    ],
    out: Annotated[
        Path | None,
        typer.Option(help="The .html file.", show_default="RUN/report.html, or comparison.html"),
    ] = None,
    files: Annotated[
        bool, typer.Option(help="Also save the figures and tables, for publication.")
    ] = True,
) -> None:
    """Write one self-contained HTML page about a run, or about several judged together."""
    from coinassay.report.page import files_folder
    from coinassay.workflows.report import report

    path = report(*runs, out=out, files=files)
    typer.echo(f"Wrote {path}")
    if files:
        typer.echo(f"Its figures and tables are in {files_folder(path)}")
