"""The market as a stable-baselines3 vector environment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from coinassay.agents.strategy import Recipe
from coinassay.data.features import Scaler
from coinassay.data.features.scaler import log_returns, sample_rows
from coinassay.envs import Market, Simulator
from coinassay.envs.observation import split_by_coin
from coinassay.envs.simulator import spaces


class Transition(NamedTuple):
    """What follows an action, a row per environment."""

    rewards: np.ndarray
    reached: np.ndarray  # the observation that the action led to
    truncated: np.ndarray
    observations: np.ndarray  # to act on next: `reached`, or a new episode's first


class MarketVecEnv(VecEnv):
    """Training episodes that start on random bars of `ranges` and never leave their range.

    For a shared network every coin of every portfolio is an environment of its own, paid that
    coin's profit. The learner then knows which of its actions earned what, and gets as many
    transitions from a step as there are coins.
    """

    render_mode = None

    def __init__(
        self, market: Market, ranges: Sequence[range], recipe: Recipe, scaler: Scaler, seed: int = 0
    ) -> None:
        self._coins = market.coins
        self._shared = recipe.agent.network == "shared"
        self._copies = market.coins if self._shared else 1
        portfolios = max(1, round(recipe.agent.environments / self._copies))
        self._simulator = Simulator(market, recipe.market, scaler, portfolios)
        self._rng = np.random.default_rng(seed)
        self._stops = np.array([part.stop for part in ranges])
        self._bars_so_far = np.cumsum([len(part) for part in ranges])
        self._episode_bars = recipe.agent.episode_steps * recipe.market.decision_bars
        self._reward_gain = recipe.agent.reward_scale / _typical_reward(market, ranges, recipe)
        observations = self._observe()
        action_size = market.coins // self._copies
        super().__init__(len(observations), *spaces(observations.shape[1], action_size))

    def _observe(self) -> np.ndarray:
        observations = self._simulator.observe()
        return split_by_coin(observations, self._coins) if self._shared else observations

    def _restart(self, portfolios: np.ndarray) -> None:
        position = self._rng.integers(self._bars_so_far[-1], size=len(portfolios))
        part = np.searchsorted(self._bars_so_far, position, side="right")
        first = self._stops[part] - (self._bars_so_far[part] - position)
        stop = np.minimum(first + self._episode_bars, self._stops[part])
        self._simulator.start(portfolios, first, stop)

    def reset(self) -> np.ndarray:
        if self._seeds[0] is not None:
            self._rng = np.random.default_rng(self._seeds[0])
            self._reset_seeds()
        self._restart(np.arange(self.num_envs // self._copies))
        return self._observe()

    def transition(self, actions: np.ndarray) -> Transition:
        """`step` without a dictionary per environment."""
        parts = self._simulator.step(actions.reshape(-1, self._coins))
        rewards = parts.ravel() if self._shared else parts.sum(axis=1)
        reached = observations = self._observe()
        finished = self._simulator.finished
        if finished.any():
            self._restart(np.flatnonzero(finished))
            observations = self._observe()
        rewards = (rewards * self._reward_gain).astype(np.float32)
        return Transition(rewards, reached, finished.repeat(self._copies), observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        rewards, reached, truncated, observations = self.transition(self._actions)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for index in np.flatnonzero(truncated):
            infos[index] = {"terminal_observation": reached[index], "TimeLimit.truncated": True}
        return observations, rewards, truncated, infos

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        """There is nothing to release."""


def _typical_reward(market: Market, ranges: Sequence[range], recipe: Recipe) -> float:
    """A full position's usual gain or loss in one step, so that settings suit any bar length."""
    settings = recipe.market
    returns = log_returns(market.close, sample_rows(ranges, market.coins) + 1)
    move = np.sqrt(np.mean(np.nan_to_num(returns) ** 2) * settings.decision_bars)
    position = settings.weight_limit(market.coins) if recipe.agent.network == "shared" else 1.0
    unit = settings.initial_cash if settings.reward == "value" else 1.0
    return max(float(move), settings.fee, 1e-6) * position * unit
