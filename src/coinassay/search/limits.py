"""Refusing a job that no machine could finish, before any memory or time is spent on it."""

from typing import Any

from coinassay.config import Config, Interval
from coinassay.errors import InputError

MAX_FITS = 500_000
MAX_FEATURE_CELLS = 2_000_000_000  # 4 bytes each, shared by a machine's workers
MAX_MATRIX_CELLS = 500_000_000  # 8 bytes each, in each of three matrices
MAX_WEIGHTS = 100_000_000  # of the actor; the critics and the optimiser hold several times more
MAX_BATCH_CELLS = 500_000_000
MAX_ROLLOUT_CELLS = 2_000_000_000


def check_settings(config: Config) -> None:
    """The limits that need no data."""
    fits = config.search.distinct_trials * config.cv.splitter().get_n_splits()
    _refuse_over(MAX_FITS, fits, "Trials × splits", "search.trials or cv.groups")
    cells = max(_tried(config, "batch_size")) * max(_tried(config, "width"))
    _refuse_over(MAX_BATCH_CELLS, cells, "batch_size × width", "either")


def check_data(config: Config, bars: int, train_bars: int, coins: int) -> None:
    """The limits that depend on the size of the data."""
    features = len(config.features.columns)
    _refuse_over(MAX_FEATURE_CELLS, bars * coins * features, "Bars × coins × features", "any")
    cells = config.search.distinct_trials * train_bars
    _refuse_over(MAX_MATRIX_CELLS, cells, "Trials × training bars", "either")
    inputs = (features + 2) * (coins if "joint" in _tried(config, "network") else 1)
    width = max(_tried(config, "width"))
    remedy = 'agent.width, or set agent.network = "shared"'
    _refuse_over(MAX_WEIGHTS, (inputs + width) * width, "The network's size in weights", remedy)
    cells = max(_tried(config, "rollout_size")) * inputs
    _refuse_over(MAX_ROLLOUT_CELLS, cells, "rollout_size × inputs", "agent.rollout_size")


def _tried(config: Config, name: str) -> list[Any]:
    dimension = config.search.space.get(name, [getattr(config.agent, name)])
    return [dimension.low, dimension.high] if isinstance(dimension, Interval) else dimension


def _refuse_over(limit: int, size: int, what: str, remedy: str) -> None:
    if size > limit:
        raise InputError(f"{what} is {size:,}, and the limit is {limit:,}. Lower {remedy}.")
