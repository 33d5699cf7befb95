"""`coinassay gate`: the verdict on runs, or on anyone's files of results."""

import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coinassay.errors import InputError
from coinassay.tables import Columns
from coinassay.verdict import Evidence, Verdict, judge, pool

if TYPE_CHECKING:
    from coinassay.data import Candles
    from coinassay.runs import Run

logger = logging.getLogger(__name__)


def gate(
    *sources: "Run | str | Path",
    benchmark: str | None = None,
    data: "str | Path | Candles | None" = None,
    columns: Columns | None = None,
    timezone: str | None = None,
    capital: float | None = None,
    attempts: int | None = None,
    cross_trained: bool = False,
    adaptive: bool = False,
) -> Verdict:
    """The verdict on a run or a file of results, or the best among several.

    A run has the verdict that it stored, in which the logbook counted the runs before it. Files
    are not in the logbook, so they share one chance of a false acceptance: only the strongest can
    be accepted. A source named twice counts once.

    Parameters
    ----------
    benchmark
        For files: "cash", or the column or coin to beat. A table needs one to be accepted.
    data
        For files: candles to value trades on, or to take the benchmark from.
    columns, timezone
        For files: what the columns hold, like "equity=Total", and the zone of their times.
    capital
        For lists of trades: the money that they started with.
    attempts
        For files: how many trials were tried for each, if it leaves some out.
    cross_trained
        For files: whether the returns come from k-fold or combinatorial cross-validation.
    adaptive
        For files: whether earlier results decided what was tried next.
    """
    read = read_sources(
        sources,
        benchmark=benchmark,
        data=data,
        columns=columns,
        timezone=timezone,
        capital=capital,
        attempts=attempts,
        cross_trained=cross_trained,
        adaptive=adaptive,
    )
    return verdict_of({str(path): source for path, source in read.items()})


def read_sources(
    sources: "Iterable[Run | str | Path]",
    *,
    attempts: int | None = None,
    cross_trained: bool = False,
    adaptive: bool = False,
    **reading: Any,
) -> "dict[Path, Run | Evidence]":
    """Each distinct source, in the order given: a folder as a run, and a file as its evidence.

    `reading` holds the options of `read_record`.
    """
    given = [Path(source).expanduser() for source in sources]
    if not given:
        raise InputError("Give at least one run folder or file of results.")
    options = {
        **reading,
        "attempts": attempts,
        "cross-trained": cross_trained,
        "adaptive": adaptive,
    }
    used = [f"--{name}" for name, value in options.items() if value]
    if used and all(map(Path.is_dir, given)):
        raise InputError(
            "A run records its own candles, benchmark, attempts and splits. Leave out "
            f"{' and '.join(used)}, since such options are for files."
        )
    if reading.get("benchmark") or reading.get("data"):  # without one, a matrix is never accepted
        given = list(map(_with_its_run, given))
    paths = {path.resolve(): path for path in given}.values()
    runs = _open_runs([path for path in paths if path.is_dir()])
    search = {"attempts": attempts, "cross_trained": cross_trained, "adaptive": adaptive}
    return {path: runs.get(path) or _evidence_in(path, reading, search) for path in paths}


def verdict_of(sources: "Mapping[str, Run | Evidence]") -> Verdict:
    """The verdict on named runs and files, as one search."""
    files = {name: each for name, each in sources.items() if isinstance(each, Evidence)}
    runs = {name: each for name, each in sources.items() if not isinstance(each, Evidence)}
    if not runs:
        return judge(pool(files))
    from coinassay.runs import joint_verdict

    return joint_verdict(runs, files)


def _with_its_run(path: Path) -> Path:
    """A run in place of its own matrix, in which a bull market would pass for skill."""
    if not (path.name.startswith("matrix") and (path.parent / "fits").is_dir()):
        return path
    from coinassay.runs.layout import MATRICES

    if path.name not in MATRICES:
        return path
    logger.warning("%s lacks its run's benchmark, costs and splits, so the run is judged.", path)
    return path.parent


def _open_runs(folders: Collection[Path]) -> "dict[Path, Run]":
    if not folders:
        return {}
    from coinassay.runs import Run  # slow, and files do without it

    return {folder: Run.open(folder) for folder in folders}


def _evidence_in(file: Path, reading: Mapping[str, Any], search: Mapping[str, Any]) -> Evidence:
    from coinassay.records import read_record  # which runs do without

    return read_record(file, **reading).evidence(**search)
