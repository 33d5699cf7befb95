"""stable-baselines3's TD3, with a faster rollout and update."""

from typing import Any

import stable_baselines3
import torch
from torch import Tensor

from coinassay.agents.learning.network import Network, Parameters
from coinassay.agents.learning.off_policy import Batch, TwinCritics


class TD3(TwinCritics, stable_baselines3.TD3):
    """For a `MarketVecEnv` and the settings that `build_model` passes."""

    def __init__(self, *args: Any, dtype: torch.dtype, exploration: float, **kwargs: Any) -> None:
        super().__init__(*args, dtype=dtype, **kwargs)
        self.exploration = exploration
        self.actor_net = Network(self.actor_parameters, self.actor)
        self.actor_net.silence()
        self.actor_target_parameters = Parameters(self.actor_target.parameters(), dtype)
        self.actor_target_parameters.follow(self.actor_parameters, tau=1.0)
        self.actor_target_net = Network(self.actor_target_parameters, self.actor_target)

    def explore(self, observations: Tensor) -> Tensor:
        actions = self.actor_net(observations)[0].tanh_()
        return actions.add_(torch.randn_like(actions), alpha=self.exploration).clamp_(-1, 1)

    def update(self, batch: Batch, learning_rate: float) -> None:
        actions = self.actor_target_net(batch.reached)[0].tanh_()
        noise = torch.empty_like(actions).normal_(0, self.target_policy_noise)
        actions += noise.clamp_(-self.target_noise_clip, self.target_noise_clip)
        future = self.target_value(batch.reached, actions.clamp_(-1, 1))
        self.fit_critics(batch, future, 1.0, learning_rate)
        if self._n_updates % self.policy_delay:
            return

        actions = self.actor_net(batch.observations)[0].tanh_()
        critic = self.critic_nets[0]
        (values,) = critic(torch.cat([batch.observations, actions], dim=1))
        slope = critic.input_slope(values.fill_(-1 / len(values)), last=actions.shape[1])
        self.actor_net.backward(slope.mul_(1 - actions.square_()))
        self.actor_parameters.step(learning_rate)
        self.target_parameters.follow(self.critic_parameters, self.tau)
        self.actor_target_parameters.follow(self.actor_parameters, self.tau)
