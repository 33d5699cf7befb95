"""`coinassay gate`: the verdict on runs, or on anyone's matrices of returns."""

from pathlib import Path

from coinassay.errors import InputError
from coinassay.pbo import (
    Evidence,
    Verdict,
    VerdictSettings,
    judge,
    matrix_evidence,
    pool,
    read_matrix,
)


def gate(
    *sources: str | Path,
    benchmark: str | None = None,
    attempts: int | None = None,
    cross_trained: bool = False,
) -> Verdict:
    """Judge run folders and matrix files as one search, under the winning run's `[verdict]`.

    Every trial of every source is an attempt, PBO pools the sources that share the winner's
    splits, and only the best of the winners can be accepted. A source named twice counts once.

    Parameters
    ----------
    benchmark
        For matrices: "cash", or the column to beat. Without one the verdict is inconclusive.
    attempts
        For matrices: how many trials were tried for each, if it leaves some out.
    cross_trained
        For matrices: whether the returns come from k-fold or combinatorial cross-validation.
    """
    paths = {path.resolve(): path for path in (Path(source).expanduser() for source in sources)}
    if not paths:
        raise InputError("Give at least one run folder or matrix file.")
    if all(map(Path.is_dir, paths)) and (benchmark or attempts or cross_trained):
        raise InputError(
            "A run records its own benchmark, attempts and splits. Leave out --benchmark, "
            "--attempts and --cross-trained, which are for matrices."
        )
    searches: dict[str, Evidence] = {}
    settings: dict[str | None, VerdictSettings] = {}
    for path in paths.values():
        if path.is_dir():
            evidence, settings[evidence.agent_hash] = _read_run(path)
        else:
            evidence = matrix_evidence(
                read_matrix(path), benchmark, attempts=attempts, cross_trained=cross_trained
            )
        searches[str(path)] = evidence
    pooled = pool(searches)
    return judge(pooled, settings.get(pooled.agent_hash))


def _read_run(path: Path) -> tuple[Evidence, VerdictSettings]:
    from coinassay.runs import Run  # slow to import, and a bare matrix does without it

    run = Run.open(path)
    run.agent  # noqa: B018  (refuses an agent other than the one that was judged)
    return run.evidence(), run.config.verdict
