"""`coinassay gate`: the verdict on runs, or on anyone's files of results."""

import logging
import os
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path

from coinassay.errors import InputError
from coinassay.pbo import Evidence, Verdict, judge, pool, read_record

logger = logging.getLogger(__name__)


def gate(
    *sources: str | Path,
    benchmark: str | None = None,
    attempts: int | None = None,
    cross_trained: bool = False,
    adaptive: bool = False,
) -> Verdict:
    """Judge run folders and files of results together, under the strongest run's `[verdict]`.

    The sources share the chance of a false acceptance, and only the strongest can be accepted. A
    source named twice counts once. An unfinished run beside others only takes its share.

    Parameters
    ----------
    benchmark
        For files: "cash", or the column to beat. A table needs one to be accepted.
    attempts
        For files: how many trials were tried for each, if it leaves some out.
    cross_trained
        For files: whether the returns come from k-fold or combinatorial cross-validation.
    adaptive
        For files: whether earlier results decided what was tried next.
    """
    given = [Path(source).expanduser() for source in sources]
    if not given:
        raise InputError("Give at least one run folder or file of results.")
    if all(map(Path.is_dir, given)) and (benchmark or attempts or cross_trained or adaptive):
        raise InputError(
            "A run records its own benchmark, attempts and splits. Leave out --benchmark, "
            "--attempts, --cross-trained and --adaptive, which are for files."
        )
    if benchmark:  # without one, a matrix is never accepted
        given = list(map(_with_its_run, given))
    paths = {path.resolve(): path for path in given}.values()
    searches = {
        str(path): read_record(path, benchmark).evidence(
            attempts=attempts, cross_trained=cross_trained, adaptive=adaptive
        )
        for path in paths
        if not path.is_dir()
    }
    folders = [path for path in paths if path.is_dir()]
    return judge(_with_runs(folders, searches) if folders else pool(searches))


def _with_its_run(path: Path) -> Path:
    """A run in place of its own matrix, in which a bull market would pass for skill."""
    if not (path.name.startswith("matrix") and (path.parent / "fits").is_dir()):
        return path
    from coinassay.runs.folder import MATRICES

    if path.name not in MATRICES:
        return path
    logger.warning("%s lacks its run's benchmark, costs and splits, so the run is judged.", path)
    return path.parent


def _with_runs(folders: Collection[Path], searches: Mapping[str, Evidence]) -> Evidence:
    from coinassay.runs import Run, overlapping_siblings, pooled  # slow, and files do without it

    runs = {str(run.path): run for run in map(Run.open, folders)}
    evidence = pooled(runs, searches)
    siblings = {path.resolve() for run in runs.values() for path in overlapping_siblings(run)}
    if left_out := siblings - {folder.resolve() for folder in folders}:
        logger.warning(
            "This verdict leaves out runs on overlapping data. Trying again is not free, so add %s",
            shlex.join(map(os.path.relpath, sorted(left_out))),
        )
    return evidence
