"""Cross-validation for time series. It knows row numbers and nothing else."""

from coinassay.cv.settings import CvSettings
from coinassay.cv.splitters import (
    CombinatorialPurgedCV,
    PurgedKFold,
    Split,
    Splitter,
    WalkForward,
    paths,
)

__all__ = [
    "CombinatorialPurgedCV",
    "CvSettings",
    "PurgedKFold",
    "Split",
    "Splitter",
    "WalkForward",
    "paths",
]
