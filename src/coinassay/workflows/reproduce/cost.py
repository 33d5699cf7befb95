"""How long the studies will take: their arithmetic, at this machine's measured speed."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from coinassay.agents import AgentSettings
from coinassay.config import Config
from coinassay.runs import FitKey
from coinassay.search.sampling import propose
from coinassay.workflows.reproduce.studies import STUDIES

# How often a sampled transition goes through a network. A backward pass counts as two.
PASSES = {"ppo": 6.0, "td3": 11.5, "sac": 16.0}
INPUTS = 81  # the paper's state
# Fitted to measured fits of widths 64 to 2048.
UNIT_COST = 43  # multiply-adds that a hidden unit's activation and gradient are worth
FIT_SECONDS = 0.1
PROBE_SECONDS = 0.2


@dataclass(frozen=True)
class Cost:
    """The validation fits that are left to make. `str()` gives it as a sentence."""

    fits: int
    cpu_seconds: float
    cores: int

    def __str__(self) -> str:
        if not self.fits:
            return "Every trial is already fitted."
        return (
            f"{self.fits:,} fits to make: roughly {_duration(self.cpu_seconds)} of CPU, or "
            f"{_duration(self.cpu_seconds / self.cores)} on {self.cores} "
            f"core{'s' * (self.cores > 1)}. Ctrl-C stops it, and the same command resumes."
        )


def estimate(configs: Mapping[str, Config], out: Path, workers: int | None = None) -> Cost:
    """The cost of the fits that `out` lacks."""
    fits, seconds, cores = 0, 0.0, joblib.cpu_count()
    for name, config in configs.items():
        splits = range(config.cv.splitter().get_n_splits())
        trials = propose(config.search, config.seed, [], [], config.search.distinct_trials)
        for trial, values in enumerate(trials):
            left = sum(not FitKey(trial, s).path(out / STUDIES[name]).exists() for s in splits)
            if left:
                fits += left
                seconds += left * fit_seconds(config.recipe(values).agent)
    return Cost(fits, seconds, min(workers or cores, cores))


def samples(agent: AgentSettings) -> float:
    """The transitions that a fit's gradient steps see in all, for a joint network."""
    steps = agent.transitions(coins=1)
    rollout = min(agent.rollout_size, steps)
    rollouts = math.ceil(steps / rollout)
    if agent.algorithm == "ppo":
        return rollouts * rollout * agent.epochs
    if agent.replay_ratio == "buffer":
        return rollout * rollouts * (rollouts + 1) / 2
    return rollouts * rollout * agent.replay_ratio


def fit_seconds(agent: AgentSettings) -> float:
    """One fit's time on one of this machine's cores."""
    from coinassay.agents.learning.backend import choose_backend

    speed_up = 4 if choose_backend(agent).precision == "bfloat16" else 1  # where it is native
    per_pass = agent.width * ((INPUTS + agent.width) / speed_up + 2 * UNIT_COST)
    return FIT_SECONDS + samples(agent) * PASSES[agent.algorithm] * per_pass / _speed()


@cache
def _speed() -> float:
    """Multiply-adds a second of CPU time, which other programs' load leaves alone."""
    size, products = 1024, 0
    first, second, result = np.ones((3, size, size), dtype=np.float32)
    with threadpool_limits(1):
        start = time.thread_time()
        while (elapsed := time.thread_time() - start) < PROBE_SECONDS:
            np.dot(first, second, out=result)
            products += 1
    return products * size**3 / elapsed


def _duration(seconds: float) -> str:
    if seconds < 2 * 3600:
        minutes = math.ceil(seconds / 60)
        return f"{minutes} minute{'s' * (minutes > 1)}"
    return f"{seconds / 3600:,.{int(seconds < 10 * 3600)}f} hours"
