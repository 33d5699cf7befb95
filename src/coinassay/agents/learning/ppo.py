"""Proximal policy optimisation (Schulman et al., 2017), with stable-baselines3's defaults."""

import math
from typing import Any

import numpy as np
from numba import njit

from coinassay.agents.learning.backend import Array, Weights
from coinassay.agents.learning.learner import Learner

CLIP = 0.2
VALUE_WEIGHT = 0.5
MAX_NORM = 0.5
ADAM_EPSILON = 1e-5


class PPO(Learner):
    """A Gaussian policy whose mean is the actor's output, and whose deviation is free."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        networks = [self._initial(self.actions, 0.01), self._initial(1, 1.0)]
        log_std = [math.log(self.settings.exploration)] * self.actions
        self.model = self.backend.model(networks, log_std)
        self.actor, self.critic = self.model.networks

    def _initial(self, outputs: int, last_gain: float) -> Weights:
        """Orthogonal weights (Saxe et al., 2014). A small last gain starts the actor at rest."""
        backend, layers = self.backend, []
        gains = (math.sqrt(2), math.sqrt(2), last_gain)
        for shape, gain in zip(self.layer_shapes(self.observed, outputs), gains, strict=True):
            tall = self.rng.standard_normal((max(shape), min(shape)), dtype=np.float32)
            basis, triangle = map(backend.numpy, backend.xp.linalg.qr(backend.array(tall)))
            basis = basis * np.copysign(gain, triangle.diagonal())
            layers.append((basis if basis.shape == shape else basis.T, np.zeros(shape[0], "f")))
        return layers

    def exploration(self) -> np.ndarray:
        return np.exp(self.backend.numpy(self.model.free))

    def learn(self, rollout: np.ndarray, noise: np.ndarray, rate: float) -> None:
        backend, size = self.backend, self.settings.batch_size
        table = self.prepare(rollout, noise)
        for _ in range(self.settings.epochs):
            order = self.rng.permutation(len(table))
            for start in range(0, len(table), size):
                self.update(backend.take(table, order[start : start + size]), rate)

    def prepare(self, rollout: np.ndarray, noise: np.ndarray) -> Array:
        """Rows of an observation, an action, and its log likelihood, advantage and return."""
        at, backend, settings = self.columns, self.backend, self.settings
        rows = rollout.reshape(-1, at.size)
        values = self._values(rows[:, : at.action]).reshape(rollout.shape[:2])
        # Where the next row does not continue the episode, the critic values what was reached.
        cut = rollout[:, :, at.ongoing] == 0
        cut[-1] = True
        ends = rollout[cut]
        beyond = self._values(ends[:, at.reached : at.next_action]) * ends[:, at.alive]
        rewards = np.ascontiguousarray(rollout[:, :, at.reward])
        advantages = _advantages(rewards, values, cut, beyond, settings.gamma, settings.gae_lambda)

        rows[:, at.reward + 1] = advantages.ravel()
        rows[:, at.reward + 2] = (advantages + values).ravel()
        table = backend.array(rows)[:, : at.reward + 3]
        squares = backend.array(np.square(noise).reshape(len(rows), -1))
        table[:, at.reward : at.reward + 1] = self._log_likelihood(squares)
        return table

    def _values(self, observations: np.ndarray) -> np.ndarray:
        inputs, size = self.backend.array(observations), self.settings.batch_size
        parts = [self.critic(inputs[start : start + size]) for start in range(0, len(inputs), size)]
        return self.backend.numpy(self.backend.xp.concatenate(parts)).ravel()

    def _log_likelihood(self, squared_noise: Array) -> Array:
        """Up to a constant, which cancels in the ratio."""
        return self.over_actions(-0.5 * squared_noise - self.model.free)

    def update(self, batch: Array, rate: float) -> None:
        """One step down the clipped surrogate loss plus the weighted value error."""
        at, xp, size = self.columns, self.backend.xp, len(batch)
        observations, actions = batch[:, : at.action], batch[:, at.action : at.reward]
        before, advantages, returns = (batch[:, at.reward + k, None] for k in range(3))
        if size > 1:
            advantages = advantages - advantages.sum() / size
            advantages /= ((advantages * advantages).sum() / (size - 1)) ** 0.5 + 1e-8
        inverse_std = xp.exp(-self.model.free)
        noise = (actions - self.actor(observations)) * inverse_std
        squared_noise = noise * noise
        ratio = xp.exp(self._log_likelihood(squared_noise) - before)
        gain = advantages * ratio
        unclipped = gain <= advantages * ratio.clip(1 - CLIP, 1 + CLIP)
        slope = xp.where(unclipped, gain, 0.0) * (-1 / size)  # at the log likelihood

        self.actor.backward(slope * noise * inverse_std)
        self.model.free_gradient[:] = (slope * (squared_noise - 1)).sum(axis=0)
        self.critic.backward((self.critic(observations) - returns) * (2 * VALUE_WEIGHT / size))
        self.model.step(rate, ADAM_EPSILON, MAX_NORM)


@njit(cache=True)
def _advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    cut: np.ndarray,
    beyond: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimates. `beyond` has the value that follows each `cut`, in order."""
    out, unused = np.empty_like(values), len(beyond)
    for step in range(len(out) - 1, -1, -1):
        for book in range(out.shape[1] - 1, -1, -1):
            if cut[step, book]:
                unused -= 1
                future = beyond[unused]
            else:
                future = values[step + 1, book] + gae_lambda * out[step + 1, book]
            out[step, book] = rewards[step, book] + gamma * future - values[step, book]
    return out
