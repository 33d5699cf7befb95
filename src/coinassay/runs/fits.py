"""The result of one fit, in a file of its own."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from coinassay.files import atomic_write

FITS = "fits"


def trial_name(trial: int) -> str:
    """A trial's column in the matrices, and its folder."""
    return f"trial_{trial:03}"


class FitKey(NamedTuple):
    """Which fit. `repeat` is 0 in the search, and counts the winner's further seeds."""

    trial: int
    split: int
    repeat: int = 0

    def path(self, run: Path) -> Path:
        seed = f"_seed_{self.repeat}" if self.repeat else ""
        return run / FITS / trial_name(self.trial) / f"split_{self.split:02}{seed}.npz"


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """How one agent did on its split's validation groups, laid end to end; or why it diverged."""

    seconds: float
    error: str = ""
    precision: str = ""
    returns: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Simple returns per bar, net of costs."""
    costs: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Fees and slippage per bar, as a share of the previous equity."""
    weights: list[float] = field(default_factory=list)
    """Each coin's mean share of the equity."""
    turnover: float = 0.0
    """The mean share of the equity traded per bar."""
    position_changes: int = 0

    def save(self, path: Path) -> None:
        figures = dict(vars(self))
        returns, costs = figures.pop("returns"), figures.pop("costs")
        with atomic_write(path) as file:
            np.savez(file, returns=returns, costs=costs, figures=json.dumps(figures).encode())

    @classmethod
    def load(cls, path: Path) -> "Fit | None":
        """The fit at `path`, or None if it is missing or fails its checksum."""
        try:
            # NumPy parses an array's header, and may stop reading, before the checksum is reached.
            with ZipFile(path) as archive:
                if archive.testzip():
                    return None
            with np.load(path, allow_pickle=False) as arrays:
                figures = json.loads(arrays["figures"].item())
                return cls(returns=arrays["returns"], costs=arrays["costs"], **figures)
        except (OSError, BadZipFile, EOFError, KeyError, RuntimeError, ValueError, zlib.error):
            return None
