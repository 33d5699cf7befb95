"""The files of a run folder: their names, how they are written, and their checksums."""

import hashlib
import json
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from coinassay.files import atomic_write
from coinassay.threads import in_threads

AGENT = "agent"
ATTEMPT = "attempt.npz"
ATTRIBUTION = "attribution.parquet"
BACKTEST = "backtest.parquet"
CHECKSUMS = "checksums.json"
DRAFT = ".draft"  # the next result, while it is made
EARNED = "earned.json"
EXPORTS = ".exports"  # where each export was written
FITS = "fits"
FORWARD = "forward.json"
FORWARD_BARS = "record.parquet"
HEALTH = "health.parquet"
HISTORY = "history.json"
JOURNAL = "study.journal"
LEDGER = "ledger.parquet"
MANIFEST = "manifest.json"
MATRICES = ("matrix.parquet", "matrix_calendar.parquet", "matrix_passive.parquet")
OWN_LOGBOOK = ".logbook"
PROBE = "probe.npz"
PROPOSALS = "proposals.json"
READY = ".ready"  # a whole result, while its files replace the last one's
REFITS = "refits"
REPORT = "report.html"
SUMMARY = "summary.json"
TRADES = "trades.html"
VALIDATION = "validation.parquet"
VERDICT = "verdict.json"

SEALED = (MANIFEST, *MATRICES, "trading.parquet", PROBE, ATTEMPT, HISTORY, SUMMARY, VERDICT)
"""What a verdict rests on. A run in which one of them has changed may not trade."""


def current_file(folder: Path, name: str) -> Path:
    """Where a file of the latest result is, also while that result is moved into place."""
    ready = folder / READY / name
    return ready if ready.exists() else folder / name


def write_json(path: Path, content: BaseModel | list | dict) -> None:
    plain = content.model_dump(mode="json") if isinstance(content, BaseModel) else content
    with atomic_write(path) as file:
        file.write(json.dumps(plain, indent=2).encode() + b"\n")


def write_table(path: Path, table: pd.DataFrame) -> None:
    with atomic_write(path) as file:
        table.to_parquet(file, use_dictionary=False)  # returns never repeat


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal(folder: Path) -> None:
    """Record in a run's draft the checksums of the `SEALED` files, and of an opened test period.

    The draft of `confirm` holds only what it changes.
    """
    draft = folder / DRAFT
    names = [*SEALED, BACKTEST, ATTRIBUTION] if (draft / BACKTEST).exists() else SEALED
    paths = {name: draft / name if (draft / name).exists() else folder / name for name in names}
    checksums = in_threads(checksum, paths.values())
    write_json(draft / CHECKSUMS, dict(zip(paths, checksums, strict=True)))


def broken_seal(folder: Path) -> str | None:
    """The name of a sealed file that has changed or is missing, if there is one."""
    try:
        expected = dict(json.loads(current_file(folder, CHECKSUMS).read_bytes()))
    except (OSError, ValueError, TypeError):
        return CHECKSUMS
    # The stored list decides, since each release seals other files.
    for name in sorted({MANIFEST, VERDICT, *expected}):
        path = current_file(folder, name)
        if not path.is_file() or checksum(path) != expected.get(name):
            return name
    return None
