"""`coinassay report`: one self-contained page about one search, or about several."""

import logging
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from coinassay.errors import CoinassayError, InputError
from coinassay.report.comparison_page import comparison_page
from coinassay.report.curves import cumulative_returns
from coinassay.report.page import Page, environment, files_folder
from coinassay.report.record_page import record_page
from coinassay.report.run_page import run_page
from coinassay.report.style import svg
from coinassay.report.trades_page import trades_page
from coinassay.runs import Run, state_of
from coinassay.runs.attempts import meet
from coinassay.runs.layout import REPORT, TRADES
from coinassay.search.retrading import traded_periods
from coinassay.verdict import Evidence, judge
from coinassay.workflows.gate import read_sources, verdict_of

COMPARISON = "comparison.html"
MAX_SOURCES = 100
_SIGNATURE = b'<meta name="generator" content="coinassay">'

logger = logging.getLogger(__name__)


def report(
    *sources: Run | str | Path,
    out: str | Path | None = None,
    files: bool = True,
    trades: bool = True,
    **options: Any,
) -> Path:
    """Write the page, and return its path.

    Parameters
    ----------
    sources
        Runs or files of results. Several are compared, under the verdict that `gate` gives them.
    out
        An `.html` file. By default `report.html` in a run, a file's name with `.html`, or
        `comparison.html` for several. An earlier report is replaced, and no other file is.
    files
        Also save the figures (SVG, PDF, PNG) and tables (CSV, Markdown, LaTeX) beside the page,
        in a folder such as `report-files`.
    trades
        For one run, also write the page of its trades beside the report, at `trades_path`.
    options
        Those of `gate` for files, such as `benchmark`, `data` and `attempts`.
    """
    named = _read(sources, options)
    (name, first), *others = named.items()
    run = first if isinstance(first, Run) and not others else None
    if run and out is None:
        path = run.path / REPORT
    else:
        default = COMPARISON if others else Path(name).with_suffix(".html")
        path = Path(default if out is None else out).expanduser()
        _check_target(path)
    if run and trades:
        _check_target(trades_path(path))
    _page(named).write(path, files=files)
    if run and trades:
        _write_trades(run, trades_path(path))
    return path


def trades_path(report: Path) -> Path:
    """`trades.html` beside `report.html`, and `page-trades.html` beside any other `page.html`."""
    return report.with_name(TRADES if report.name == REPORT else f"{report.stem}-{TRADES}")


def page(*sources: Run | str | Path, **options: Any) -> Page:
    """The report unwritten: matplotlib `figures`, and `tables` whose `frame` is a DataFrame."""
    return _page(_read(sources, options))


def refresh(run: Run) -> None:
    """Write a run's own report again, and its files and trades if it has them."""
    path, made = run.path / REPORT, run_page(run)
    try:
        made.write(path, files=files_folder(path).exists())
    except InputError as error:  # which must not hide the verdict
        logger.warning("%s is now out of date: %s", files_folder(path), error)
        made.write(path)
    if _is_report(trades_path(path)):
        _write_trades(run, trades_path(path))


def warm_up() -> None:
    """Do what only the first report of a process has to, while its run is still under way."""
    jinja = environment()
    for name in jinja.list_templates():
        if name.startswith(("run", "base", "parts", "selection", "style")):
            jinja.get_template(name)
    times = pd.date_range("2020-01-01", periods=2)
    svg(cumulative_returns({"": pd.Series(0.0, times)}))


def _write_trades(run: Run, path: Path) -> None:
    """A report needs only the run's folder, but this needs its candles and its code to work."""
    path.unlink(missing_ok=True)  # it may be of an earlier result
    try:
        periods = traded_periods(run)
    except CoinassayError as error:
        return logger.warning("There is no %s, as the run cannot be traded again. %s", path, error)
    trades_page(run, periods).write(path)


def _page(sources: Mapping[str, Run | Evidence]) -> Page:
    if len(sources) == 1:
        ((name, only),) = sources.items()
        return run_page(only) if isinstance(only, Run) else record_page(name, only, judge(only))
    if all(isinstance(each, Run) for each in sources.values()):
        states = {state_of(each).name for each in sources.values() if isinstance(each, Run)}
        if states - {"unfinished"} == {"outdated"}:
            return comparison_page(sources, None)
    return comparison_page(sources, verdict_of(sources))


def _read(
    sources: Sequence[Run | str | Path], options: Mapping[str, Any]
) -> dict[str, Run | Evidence]:
    """Each distinct source, named by the part of its path that the others do not share."""
    if len(sources) > MAX_SOURCES:
        raise InputError(f"Give at most {MAX_SOURCES} runs or files, not {len(sources):,}.")
    read = {path.resolve(): each for path, each in read_sources(sources, **options).items()}
    for each in read.values():
        if isinstance(each, Run):
            meet(each)
    levels = zip(*(path.parent.parts for path in read), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {Path(*path.parts[shared:]).as_posix(): each for path, each in read.items()}


def _check_target(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--out {path} must be the name of an .html file.")
    if any(parent.is_file() for parent in path.parents):
        raise InputError(f"--out {path} lies under a file. Give a path in a folder.")
    if path.exists() and path.stat().st_size and not _is_report(path):
        raise InputError(f"{path} exists and is not a coinassay report. Give another --out.")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _SIGNATURE in file.read(500)
