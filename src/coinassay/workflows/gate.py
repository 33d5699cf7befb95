"""`coinassay gate`: the verdict on runs, or on anyone's matrices of returns."""

import logging
import os
import shlex
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from coinassay.errors import InputError
from coinassay.pbo import Evidence, Verdict, judge, matrix_evidence, pool, read_matrix

logger = logging.getLogger(__name__)


def gate(
    *sources: str | Path,
    benchmark: str | None = None,
    attempts: int | None = None,
    cross_trained: bool = False,
) -> Verdict:
    """Judge run folders and matrix files as one search, under the winning run's `[verdict]`.

    Every trial of every source is an attempt, PBO pools the sources that share the winner's
    splits, and only the best of the winners can be accepted. A source named twice counts once.
    An unfinished run beside others only adds its attempts.

    Parameters
    ----------
    benchmark
        For matrices: "cash", or the column to beat. Without one the verdict is inconclusive.
    attempts
        For matrices: how many trials were tried for each, if it leaves some out.
    cross_trained
        For matrices: whether the returns come from k-fold or combinatorial cross-validation.
    """
    given = [Path(source).expanduser() for source in sources]
    if not given:
        raise InputError("Give at least one run folder or matrix file.")
    if all(map(Path.is_dir, given)) and (benchmark or attempts or cross_trained):
        raise InputError(
            "A run records its own benchmark, attempts and splits. Leave out --benchmark, "
            "--attempts and --cross-trained, which are for matrices."
        )
    if benchmark:  # without one, a matrix is never accepted
        given = list(map(_with_its_run, given))
    paths = {path.resolve(): path for path in given}.values()
    searches = {
        str(path): matrix_evidence(
            read_matrix(path), benchmark, attempts=attempts, cross_trained=cross_trained
        )
        for path in paths
        if not path.is_dir()
    }
    unfinished = 0
    if folders := [path for path in paths if path.is_dir()]:
        runs, unfinished = _read_runs(folders, with_matrices=bool(searches))
        searches |= runs
    pooled = pool(searches)
    return judge(replace(pooled, attempts=pooled.attempts + unfinished))


def _with_its_run(path: Path) -> Path:
    """A run in place of its own matrix, in which a bull market would pass for skill."""
    if not (path.name.startswith("matrix") and (path.parent / "fits").is_dir()):
        return path
    from coinassay.runs.folder import MATRICES

    if path.name not in MATRICES:
        return path
    logger.warning("%s lacks its run's benchmark, costs and splits, so the run is judged.", path)
    return path.parent


def _read_runs(
    folders: Collection[Path], *, with_matrices: bool
) -> tuple[dict[str, Evidence], int]:
    """The evidence of the finished runs, and the attempts of the others."""
    from coinassay.runs import Run, overlapping_siblings  # slow, and a matrix does without it

    runs = list(map(Run.open, folders))
    can_judge = with_matrices or any(run.finished for run in runs)
    searches, unfinished = {}, 0
    for run in runs:
        if can_judge and not run.finished:
            logger.warning("%s is unfinished, so its trials count only as attempts.", run.path)
            unfinished += len(run.proposals())
        else:
            searches[str(run.path)] = run.finished_evidence()
    siblings = {path.resolve() for run in runs for path in overlapping_siblings(run)}
    if left_out := siblings - {folder.resolve() for folder in folders}:
        logger.warning(
            "This verdict leaves out runs on overlapping data. Trying again is not free, so add %s",
            shlex.join(map(os.path.relpath, sorted(left_out))),
        )
    return searches, unfinished
