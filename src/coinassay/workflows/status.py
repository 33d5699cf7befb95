"""`coinassay status`: how far a run has come, read from its folder alone."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Literal

from coinassay.runs import Run, is_claimed
from coinassay.runs.fits import FITS

RECENT_FITS = 200
PAUSE = 20  # a wait this many times the typical one is taken for an interruption


@dataclass(frozen=True)
class Status:
    """A run's progress. `str()` gives it as a sentence."""

    state: Literal["running", "stopped", "finished"]
    fits_done: int
    fits_planned: int
    seconds_left: float | None = None
    """At the recent pace, once there is one."""
    verdict: str | None = None

    def __str__(self) -> str:
        text = f"{self.state.capitalize()}: {self.fits_done:,} of {self.fits_planned:,} fits"
        if self.state == "stopped":
            return f"{text}. The command that started it resumes it."
        if self.seconds_left is not None:
            return f"{text}, about {timedelta(seconds=round(self.seconds_left))} left."
        return f"{text}. {self.verdict or ''}".rstrip()


def status(run: str | Path) -> Status:
    """Safe to call while another process works in the folder."""
    folder = Run.open(run)
    planned = folder.manifest.planned_fits
    if folder.finished:
        return Status("finished", planned, planned, verdict=folder.verdict.summary)
    fits = folder.path / FITS
    files = [path for path in fits.glob("*/split_*.npz") if "seed" not in path.name]
    if len(files) == folder.config.search.distinct_trials * len(folder.manifest.splits):
        files += fits.glob("*/split_*_seed_*.npz")  # until then, any are an earlier winner's
    done = min(len(files), planned - 1)
    if not is_claimed(folder.path):
        return Status("stopped", done, planned)
    pace = seconds_per_fit([path.stat().st_mtime for path in files])
    return Status("running", done, planned, None if pace is None else pace * (planned - done))


def seconds_per_fit(finish_times: list[float]) -> float | None:
    """The mean wait between the latest fits, leaving out a pause between two invocations."""
    recent = sorted(finish_times)[-RECENT_FITS:]
    waits = sorted(later - earlier for earlier, later in pairwise(recent))
    if len(waits) < 3:
        return None
    typical = waits[int(0.9 * (len(waits) - 1))]
    return fmean(wait for wait in waits if wait <= PAUSE * typical)
