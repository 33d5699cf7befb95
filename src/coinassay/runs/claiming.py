"""Taking a folder for a run, without harm to what it or its neighbours hold."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from coinassay.errors import InputError
from coinassay.runs.fits import FITS
from coinassay.runs.folder import AGENT, JOURNAL, MATRICES, PROPOSALS, REPORT, SUMMARY, VERDICT, Run
from coinassay.runs.manifest import MANIFEST, Manifest, version_differences

LOCK = ".run.lock"

logger = logging.getLogger(__name__)


@contextmanager
def claim(folder: Path, manifest: Manifest) -> Iterator[Run]:
    """Start, resume or extend the run in `folder`, as its only writer until the block ends.

    The lock is the operating system's, so a driver that is killed leaves none behind.
    """
    _check_usable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=1)  # `is_claimed` holds it for an instant
    except Timeout:
        raise InputError(
            f"Another `coinassay run` is working in {folder}. Wait for it, or use another --out. "
            "`coinassay status` shows its progress."
        ) from None
    with lock:
        yield _adopt(folder, manifest)


def is_claimed(folder: Path) -> bool:
    """Whether a driver is working in `folder` now."""
    try:
        with FileLock(folder / LOCK, timeout=0):
            return False
    except OSError as error:  # a folder that is not ours to write to tells nothing
        return isinstance(error, Timeout)


def overlapping_siblings(run: Run) -> list[Path]:
    """The runs in the same parent folder that trained on some of the same coins and times."""
    start, end = run.manifest.period(run.manifest.train)
    found = []
    for path in sorted(run.path.resolve().parent.glob(f"*/{MANIFEST}")):
        with suppress(InputError, OSError):
            other = Manifest.read(path.parent)
            other_start, other_end = other.period(other.train)
            if (
                not path.parent.samefile(run.path)
                and max(start, other_start) < min(end, other_end)
                and set(other.symbols) & set(run.manifest.symbols)
            ):
                found.append(path.parent)
    return found


def _check_usable(folder: Path) -> None:
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise InputError(f"{folder} is a file, or lies under one. Give --out a folder.")
    if (folder / MANIFEST).exists():
        Manifest.read(folder)
    elif folder.exists() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(
            f"{folder} holds files and is not a run. Give --out a new or empty folder."
        )


def _adopt(folder: Path, manifest: Manifest) -> Run:
    if not any((folder / name).exists() for name in (FITS, SUMMARY, VERDICT)):
        (folder / PROPOSALS).unlink(missing_ok=True)  # nothing was fitted, so nothing can be lost
        return _write(Run(folder, manifest))
    stored = Manifest.read(folder)
    if differences := stored.differences(manifest):
        raise InputError(
            f"{folder} holds a different run: {'; '.join(differences)}. "
            "Undo the change to resume it, or use another --out."
        )
    if versions := version_differences(manifest.versions, stored.versions):
        logger.warning("Resuming with %s, so new fits may not repeat exactly.", versions)
    if manifest.config == stored.config:
        return Run(folder, stored)
    old, new = stored.config.search, manifest.config.search
    if (old.distinct_trials, old.seeds) != (new.distinct_trials, new.seeds):
        for name in (VERDICT, SUMMARY, REPORT, JOURNAL, *MATRICES):
            (folder / name).unlink(missing_ok=True)
        shutil.rmtree(folder / AGENT, ignore_errors=True)
    return _write(Run(folder, stored.model_copy(update={"config": manifest.config})))


def _write(run: Run) -> Run:
    run.write_json(MANIFEST, run.manifest)
    return run
