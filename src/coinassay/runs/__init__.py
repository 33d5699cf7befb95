"""The run folder: what it holds, who may write to it, and how to read it."""

from coinassay.runs.advice import Step, next_steps
from coinassay.runs.backtests import Backtest, performance
from coinassay.runs.claiming import claim, is_claimed
from coinassay.runs.fits import Fit, FitKey, trial_name
from coinassay.runs.folder import OutdatedError, Run
from coinassay.runs.manifest import Manifest, library_versions, version_differences
from coinassay.runs.siblings import overlapping_siblings, pooled
from coinassay.runs.summary import Activity, ForwardRecord, SeedNoise, Summary

__all__ = [
    "Activity",
    "Backtest",
    "Fit",
    "FitKey",
    "ForwardRecord",
    "Manifest",
    "OutdatedError",
    "Run",
    "SeedNoise",
    "Step",
    "Summary",
    "claim",
    "is_claimed",
    "library_versions",
    "next_steps",
    "overlapping_siblings",
    "performance",
    "pooled",
    "trial_name",
    "version_differences",
]
