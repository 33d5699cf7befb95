"""The [agent] section."""

from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from coinassay.data.features.scaler import sample_rows
from coinassay.envs import Market, MarketSettings
from coinassay.settings import Settings

DEFAULT_TRANSITIONS = 1_000_000
MOVE_IN_COSTS = 15  # a slow edge is learnt best where prices move this many costs a step
FEWEST_DECISIONS = 400  # in the training period, at the longest interval


class AgentSettings(Settings):
    """The algorithm and its hyperparameters. A trial overrides some of them."""

    algorithm: Literal["ppo", "td3", "sac"] = "ppo"
    """The stable-baselines3 algorithm."""
    network: Literal["shared", "joint"] = "shared"
    """One network applied to each coin in turn, or one that sees every coin (the paper)."""
    width: int = Field(default=16, ge=1, le=8192)
    """Units in each of the two hidden ReLU layers."""
    steps: int | None = Field(default=None, ge=1, le=1_000_000_000)
    """Market steps in a fit. By default, as many as give 1,000,000 transitions."""
    learning_rate: float = Field(default=5e-3, gt=0)
    """Adam's step size at the start."""
    anneal: bool = True
    """Whether the learning rate falls linearly to zero over the fit."""
    batch_size: int = Field(default=1024, ge=2, le=262_144)
    """Transitions in each gradient step. A shared network gets one per coin from each step."""
    rollout_size: int = Field(default=5120, ge=2, le=10_000_000)
    """Transitions collected between updates."""
    environments: int = Field(default=160, ge=1, le=65_536)
    """Transitions collected at once, from episodes that run side by side."""
    episode_steps: int = Field(default=512, ge=1)
    """The most steps in a training episode, which starts from cash on a random bar."""
    gamma: float = Field(default=0.97, gt=0, le=1)
    """The discount per step."""
    reward_scale: float = Field(default=0.3, gt=0)
    """The size to which a full position's typical gain or loss in one step is scaled."""
    detrend: bool = True
    """Whether rewards leave out what the coins earned on average over the training bars. With it
    in, a rise or a fall teaches the agent to hold always or never, which is no skill."""
    exploration: float = Field(default=1.0, gt=0)
    """The standard deviation of the action noise: fixed for TD3, initial for PPO and SAC."""
    epochs: int = Field(default=2, ge=1, le=1000)
    """PPO: passes over each rollout."""
    gae_lambda: float = Field(default=0.9, ge=0, le=1)
    """PPO: how far ahead advantages look before they trust the critic."""
    replay_ratio: Annotated[float, Field(gt=0, le=10_000)] | Literal["buffer"] = 3.0
    """TD3 and SAC: samples per new transition, or the whole "buffer" per rollout (the paper)."""
    tau: float = Field(default=0.05, gt=0, le=1)
    """TD3 and SAC: how fast the target networks follow."""
    temperature: float = Field(default=0.1, gt=0)
    """SAC: the initial weight of the entropy bonus, which then tunes itself."""
    device: str = Field(default="cpu", pattern=r"^(cpu|cuda(:[0-9]+)?)$")
    """Where to train: "cpu", "cuda" or "cuda:N"."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the networks in training. "auto" is bfloat16 from width 128, on CPUs that have it."""

    def transitions(self, coins: int) -> int:
        """The training budget on a market of this many coins."""
        if self.steps is None:
            return DEFAULT_TRANSITIONS
        return self.steps * (coins if self.network == "shared" else 1)


def default_space(algorithm: str) -> dict[str, list[Any]]:
    """The choices that a search draws from when its config has no [search.space]."""
    space: dict[str, list[Any]] = {
        "learning_rate": [4e-3, 6e-3, 1e-2],
        "gamma": [0.96, 0.97, 0.98],
        "width": [16, 32],
    }
    if algorithm == "ppo":
        return space | {"exploration": [0.8, 1.0, 1.3], "gae_lambda": [0.8, 0.9]}
    return space | {"exploration": [0.5, 0.7, 1.0], "tau": [0.05, 0.1]}


def horizons(market: Market, rows: range, settings: MarketSettings) -> list[int]:
    """The choices of `market.decision_bars` for a search that trains on `rows`.

    Most lie near the interval over which prices move far more than a trade costs, since only
    there can a weak edge be told from noise. The rest are short, for edges that are strong and
    fast; where there is none, those trials stay in cash.
    """
    sample = sample_rows([rows], market.coins)
    held = market.member[sample] & market.tradable[sample + 1]
    if not held.any():
        return [settings.decision_bars]
    moves = np.log(market.close[sample + 1][held] / market.close[sample][held])
    cost = settings.fee + settings.slippage
    if settings.liquidity == "estimated":
        order = settings.initial_cash * settings.weight_limit(market.breadth)
        paid = market.half_spread[sample] + market.impact[sample] * np.sqrt(order)
        cost += float(np.median(paid[held]))
    worth_trading = (MOVE_IN_COSTS * cost) ** 2 / max(float(np.mean(moves**2)), 1e-12)
    half_a_day = timedelta(hours=12) / market.candles.bar
    usual = min(max(worth_trading, half_a_day, 2), len(rows) / FEWEST_DECISIONS / 1.5)
    fastest = 2 if usual >= 4 else 1
    choices = {max(fastest, round(usual * share)) for share in (1 / 6, 1 / 2, 3 / 4, 1, 1.5)}
    return sorted(choices | {fastest})
