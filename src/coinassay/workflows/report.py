"""`coinassay report`: one self-contained page about a run, or about several."""

from itertools import takewhile
from pathlib import Path

from coinassay.errors import InputError
from coinassay.pbo import judge, pool
from coinassay.report.comparison_page import comparison_page
from coinassay.report.page import Page
from coinassay.report.run_page import run_page
from coinassay.runs import Run
from coinassay.runs.folder import REPORT

COMPARISON = "comparison.html"
MAX_RUNS = 100
_SIGNATURE = b'<meta name="generator" content="coinassay">'


def report(*runs: Run | str | Path, out: str | Path | None = None, files: bool = True) -> Path:
    """Write the page, and return its path.

    Parameters
    ----------
    runs
        Finished runs. Several are compared, under the verdict that `gate` gives them together.
    out
        An `.html` file. By default `report.html` in the run, or `comparison.html` for several.
        An earlier report is replaced, and no other file is.
    files
        Also save the figures (SVG, PDF, PNG) and tables (CSV, Markdown, LaTeX) beside the page,
        in a folder such as `report-files`.
    """
    named = _open(runs)
    default = Path(COMPARISON) if len(named) > 1 else next(iter(named.values())).path / REPORT
    path = default if out is None else Path(out).expanduser()
    if out is not None or len(named) > 1:
        _check_target(path)
    _page(named).write(path, files=files)
    return path


def page(*runs: Run | str | Path) -> Page:
    """The report unwritten: matplotlib `figures`, and `tables` whose `frame` is a DataFrame."""
    return _page(_open(runs))


def _page(runs: dict[str, Run]) -> Page:
    if len(runs) == 1:
        return run_page(*runs.values())
    pooled = pool({name: run.finished_evidence() for name, run in runs.items()})
    return comparison_page(runs, judge(pooled))


def _open(sources: tuple[Run | str | Path, ...]) -> dict[str, Run]:
    """Each distinct run, named by the part of its path that the others do not share."""
    paths = [each.path if isinstance(each, Run) else Path(each).expanduser() for each in sources]
    distinct = {path.resolve(): path for path in paths}
    if not 1 <= len(distinct) <= MAX_RUNS:
        raise InputError(f"Give from 1 to {MAX_RUNS} run folders, not {len(distinct):,}.")
    levels = zip(*(path.parent.parts for path in distinct), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {
        Path(*whole.parts[shared:]).as_posix(): Run.open(path) for whole, path in distinct.items()
    }


def _check_target(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--out {path} must be the name of an .html file.")
    if any(parent.is_file() for parent in path.parents):
        raise InputError(f"--out {path} lies under a file. Give a path in a folder.")
    if path.exists():
        with path.open("rb") as file:
            start = file.read(500)
        if start and _SIGNATURE not in start:
            raise InputError(f"{path} exists and is not a coinassay report. Give another --out.")
