"""What Gort, Liu, Gao, Chen and Wang report in arXiv 2209.05559, version 6."""

import math
from typing import NamedTuple

INDEX = "S&P BDM"
EQUAL_WEIGHT = "Equal weight"

STUDIES = {"PPO WF": "ppo_wf", "PPO KCV": "ppo_kcv", "PPO": "ppo", "TD3": "td3", "SAC": "sac"}
"""Each study's name in the paper, and the name of our config and run folder for it."""

KEPT_FEATURES = ("volume", "rsi", "dx", "ultosc", "obv", "ht")

HYPERPARAMETERS = {
    "learning_rate": "Learning rate",
    "batch_size": "Batch size",
    "gamma": "Gamma",
    "width": "Width",
    "rollout_size": "Target step",
    "steps": "Break step",
}
"""Our name for each setting that the paper searches, and its own."""

SELECTED = {
    "PPO": (7.5e-3, 512, 0.95, 1024, 50_000, 45_000),  # 50,000 is as printed, off the grid
    "TD3": (3e-2, 3080, 0.95, 2048, 2500, 60_000),
    "SAC": (1.5e-2, 3080, 0.97, 1024, 2500, 45_000),
}
"""Table 2, in the order of `HYPERPARAMETERS`."""


class Outcome(NamedTuple):
    cumulative_return: float = math.nan
    volatility: float = math.nan  # per bar; the index's is per day
    pbo: float | None = None


OUTCOMES = {
    INDEX: Outcome(-0.5078, 5.81e-2),
    EQUAL_WEIGHT: Outcome(-0.4778, 4.19e-3),
    "PPO WF": Outcome(-0.4939, 2.79e-3, 0.175),
    "PPO KCV": Outcome(-0.5554, 3.49e-3, 0.079),
    "PPO": Outcome(-0.3496, 2.01e-3, 0.080),
    "TD3": Outcome(-0.5908, 3.51e-3, 0.096),
    "SAC": Outcome(-0.5948, 3.78e-3, 0.213),
}
"""Table 3."""

ALPHA = 0.10
"""The paper calls an agent overfitted when its PBO is at least this."""
