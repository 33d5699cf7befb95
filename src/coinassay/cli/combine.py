"""`coinassay combine`."""

from pathlib import Path
from typing import Annotated

import typer

from coinassay.cli.results import AsJson, print_run
from coinassay.cli.run import Overrides, Workers

app = typer.Typer()


@app.command()
def combine(
    members: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN...",
            help="Finished runs, or configs that you have not run.",
            show_default=False,
        ),
    ],
    out: Annotated[Path, typer.Option(help="The portfolio's run folder.", show_default=False)],
    target_volatility: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The annual volatility to aim for: 0.2 is 20%."),
    ] = None,
    overrides: Overrides = None,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Trade several strategies in one account, at equal risk, and judge them as one run."""
    from coinassay.cli.progress import watching
    from coinassay.cli.starting import workers_and_report

    with workers_and_report(workers) as write_report:
        from coinassay.workflows.combine import combine

        with watching() as progress:
            finished = combine(
                members,
                out,
                target_volatility=target_volatility,
                overrides=overrides or (),
                workers=workers,
                progress=progress,
                report=False,
            )
        if not as_json:
            typer.echo(f"{finished.summary.portfolio}\n")
        print_run(finished, as_json)
        write_report(finished)
