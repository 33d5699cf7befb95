"""The run folder: what it holds, who may write to it, and how to read it."""

from coinassay.runs.claiming import claim, is_claimed, overlapping_siblings
from coinassay.runs.fits import Fit, FitKey, trial_name
from coinassay.runs.folder import Run
from coinassay.runs.manifest import Manifest, library_versions, version_differences
from coinassay.runs.summary import Activity, SeedNoise, Summary

__all__ = [
    "Activity",
    "Fit",
    "FitKey",
    "Manifest",
    "Run",
    "SeedNoise",
    "Summary",
    "claim",
    "is_claimed",
    "library_versions",
    "overlapping_siblings",
    "trial_name",
    "version_differences",
]
