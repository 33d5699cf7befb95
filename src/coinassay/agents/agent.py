"""The built-in agent once trained: it acts without torch, and is stored as safetensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numba import njit

from coinassay.agents.strategy import Recipe, Trained
from coinassay.envs import Market
from coinassay.envs.observation import split_by_coin
from coinassay.errors import InputError

WEIGHTS_FILE = "weights.safetensors"
LAYERS = ("hidden1", "hidden2", "output")


@dataclass(frozen=True, eq=False)
class Agent(Trained):
    """The deterministic actor of PPO, TD3 or SAC. It always acts in float32."""

    weights: dict[str, np.ndarray]  # "<layer>.weight" is (outputs, inputs); and "<layer>.bias"

    @classmethod
    def fit(cls, market: Market, ranges: Sequence[range], recipe: Recipe, seed: int) -> "Agent":
        from coinassay.agents.training import fit_agent

        return fit_agent(market, ranges, recipe, seed)

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Map (portfolios, size) observations to (portfolios, coins) actions in [−1, 1]."""
        settings, coins = self.recipe.agent, len(self.scaler.prices)
        if settings.network == "shared":
            observations = split_by_coin(observations, coins)
        inputs = np.ascontiguousarray(observations, dtype=np.float32)
        if inputs.shape[1] + 1 != self._layers[0].shape[1]:  # compiled code checks no index
            raise InputError("These observations have another size than the agent learned on.")
        return _forward(inputs, self._layers, settings.algorithm != "ppo").reshape(-1, coins)

    @cached_property
    def _layers(self) -> tuple[np.ndarray, ...]:
        """Each is (outputs, inputs + 1), with the bias as its last column."""
        parts = ((self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]) for name in LAYERS)
        return tuple(np.column_stack(part).astype(np.float32, order="C") for part in parts)

    def files(self) -> dict[str, bytes]:
        return {WEIGHTS_FILE: safetensors.numpy.save(self.weights)}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], **common: Any) -> Self:
        agent = cls(weights=safetensors.numpy.load(files[WEIGHTS_FILE]), **common)
        if any(len(a) + 1 != b.shape[1] for a, b in pairwise(agent._layers)):
            raise ValueError("its layers do not fit one another")
        return agent


@njit(cache=True, fastmath={"reassoc", "contract"})
def _forward(values: np.ndarray, layers: tuple[np.ndarray, ...], squash: bool) -> np.ndarray:
    """Unlike a matrix product, this gives a row the same action in a batch of any size."""
    for depth, layer in enumerate(layers):
        sums = np.empty((len(values), len(layer)), dtype=np.float32)
        hidden = depth + 1 < len(layers)
        for unit in range(len(layer)):
            for row in range(len(values)):
                total = layer[unit, -1]
                for source in range(values.shape[1]):
                    total += values[row, source] * layer[unit, source]
                sums[row, unit] = 0 if hidden and total < 0 else total  # lets NaN through
        values = sums
    return np.tanh(values) if squash else np.clip(values, np.float32(-1), np.float32(1))
