"""What an agent sees of the candles: causal features, filtered and scaled on training rows."""

from coinassay.data.features.builtin import PAPER_FEATURES
from coinassay.data.features.compute import Features, compute_features
from coinassay.data.features.custom import FileFeature, PythonFeature, TalibFeature
from coinassay.data.features.scaler import Scaler
from coinassay.data.features.settings import FeatureSettings

__all__ = [
    "PAPER_FEATURES",
    "FeatureSettings",
    "Features",
    "FileFeature",
    "PythonFeature",
    "Scaler",
    "TalibFeature",
    "compute_features",
]
