"""stable-baselines3's SAC, with a faster rollout and update."""

import math
from typing import Any, NamedTuple

import stable_baselines3
import torch
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor

from coinassay.agents.learning.network import Network, Parameters
from coinassay.agents.learning.off_policy import Batch, TwinCritics

SQUASH_EPSILON = 1e-6  # stable-baselines3's guard in log(1 − tanh²)


class Draw(NamedTuple):
    """A sample of the squashed Gaussian, with the pieces that its gradient needs."""

    actions: Tensor
    log_likelihood: Tensor
    offset: Tensor  # from the mean, before squashing
    squash_slope: Tensor
    unclamped: Tensor


class SAC(TwinCritics, stable_baselines3.SAC):
    """For a `MarketVecEnv` and the settings that `build_model` passes."""

    log_ent_coef: Tensor

    def __init__(self, *args: Any, dtype: torch.dtype, exploration: float, **kwargs: Any) -> None:
        super().__init__(*args, dtype=dtype, **kwargs)
        self.actor_net = Network(self.actor_parameters, self.actor)
        self.actor_net.silence(math.log(exploration))  # its heads are the mean and log deviation
        self.temperature_parameters = Parameters([self.log_ent_coef], torch.float32)

    def _draw(self, observations: Tensor) -> Draw:
        mean, raw_log_std = self.actor_net(observations)
        log_std = raw_log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)
        noise = torch.randn_like(mean)
        offset = log_std.exp().mul_(noise)
        actions = mean.add_(offset).tanh_()
        squash_slope = 1 - actions.square()
        surprise = (squash_slope + SQUASH_EPSILON).log_().add_(log_std)
        surprise.addcmul_(noise, noise, value=0.5).add_(0.5 * math.log(2 * math.pi))
        log_likelihood = surprise.sum(1, keepdim=True).neg_()
        return Draw(actions, log_likelihood, offset, squash_slope, log_std == raw_log_std)

    def explore(self, observations: Tensor) -> Tensor:
        return self._draw(observations).actions

    def update(self, batch: Batch, learning_rate: float) -> None:
        temperature = float(self.log_ent_coef.exp())
        following = self._draw(batch.reached)
        future = self.target_value(batch.reached, following.actions)
        future.sub_(following.log_likelihood, alpha=temperature)
        self.fit_critics(batch, future, 0.5, learning_rate)

        # The actor descends temperature × log likelihood − the lower critic's value.
        draw = self._draw(batch.observations)
        size, action_size = draw.actions.shape
        pairs = torch.cat([batch.observations, draw.actions], dim=1)
        first, second = self.critic_nets
        first_is_lower = (first(pairs)[0] < second(pairs)[0]).float()
        slope = first.input_slope(-first_is_lower, action_size)
        slope += second.input_slope(first_is_lower - 1, action_size)
        slope.addcdiv_(draw.actions, draw.squash_slope + SQUASH_EPSILON, value=2 * temperature)
        at_mean = slope.mul_(draw.squash_slope).div_(size)
        at_log_std = (at_mean * draw.offset).sub_(temperature / size).mul_(draw.unclamped)
        self.actor_net.backward(at_mean, at_log_std)
        self.actor_parameters.step(learning_rate)

        entropy = -float(draw.log_likelihood.mean())
        self.temperature_parameters.gradient.fill_(entropy - float(self.target_entropy))
        self.temperature_parameters.step(learning_rate)
        self.target_parameters.follow(self.critic_parameters, self.tau)
