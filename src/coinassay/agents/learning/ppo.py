"""stable-baselines3's PPO, with a faster rollout and update."""

from typing import Any

import numpy as np
import stable_baselines3
import torch
from torch import Tensor

from coinassay.agents.learning.network import Network, Parameters


class PPO(stable_baselines3.PPO):
    """For a `MarketVecEnv` and the settings that `build_model` passes."""

    def __init__(self, *args: Any, dtype: torch.dtype, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        policy = self.policy
        hidden = policy.mlp_extractor
        self.parameters = Parameters(policy.parameters(), dtype, policy.optimizer.defaults["eps"])
        self.actor_net = Network(self.parameters, hidden.policy_net, policy.action_net)
        self.critic_net = Network(self.parameters, hidden.value_net, policy.value_net)

    def collect_rollouts(self, env: Any, *_: Any, **__: Any) -> bool:
        """Only the actor runs inside the loop; the critic sees the whole rollout afterwards."""
        steps, count, device = self.n_steps, env.num_envs, self.device
        noise = torch.randn(steps, count, *env.action_space.shape, device=device)
        actions = noise * self.policy.log_std.exp()
        seen: list[Any] = [self._last_obs]
        moves = []
        for action in actions:
            action += self.actor_net(torch.from_numpy(seen[-1]).to(device))[0]
            moves.append(env.transition(action.numpy(force=True)))
            seen.append(moves[-1].observations)
        self._last_obs = seen[-1]
        self.num_timesteps += steps * count

        observations = torch.from_numpy(np.concatenate(seen)).to(device)
        values = self._values(observations).reshape(steps + 1, count)
        advantages = np.empty((steps, count), dtype=np.float32)
        running = np.zeros(count, dtype=np.float32)
        for step, move in reversed(list(enumerate(moves))):
            future = values[step + 1] + self.gae_lambda * running
            if move.truncated.any():
                reached = torch.from_numpy(move.reached[move.truncated]).to(device)
                future[move.truncated] = self._values(reached)
            running = advantages[step] = move.rewards + self.gamma * future - values[step]

        self.rollout = (
            observations[:-count],
            actions.flatten(0, 1),
            self._log_likelihood(noise.flatten(0, 1).square()),
            torch.from_numpy(advantages.reshape(-1, 1)).to(device),
            torch.from_numpy((advantages + values[:-1]).reshape(-1, 1)).to(device),
        )
        return True

    def _values(self, observations: Tensor) -> np.ndarray:
        batches = observations.split(self.batch_size)
        return torch.cat([self.critic_net(batch)[0] for batch in batches]).numpy(force=True).ravel()

    def _log_likelihood(self, squared_noise: Tensor) -> Tensor:
        """Up to a constant, which cancels in PPO's ratio."""
        return squared_noise.sum(1, keepdim=True).mul_(-0.5).sub_(self.policy.log_std.sum())

    def train(self) -> None:
        # The schedule as of the rollout's start, or the last rollout would teach nothing.
        size = len(self.rollout[0])
        learning_rate = self.lr_schedule(
            self._current_progress_remaining + size / self._total_timesteps
        )
        for _ in range(self.n_epochs):
            for rows in torch.randperm(size, device=self.device).split(self.batch_size):
                self.update([part.index_select(0, rows) for part in self.rollout], learning_rate)

    def update(self, batch: list[Tensor], learning_rate: float) -> None:
        """One step down the clipped surrogate loss plus `vf_coef` times the value error."""
        observations, actions, old_likelihood, advantages, returns = batch
        size, log_std = len(observations), self.policy.log_std
        if size > 1:
            advantages = (advantages - advantages.mean()).div_(float(advantages.std()) + 1e-8)
        inverse_std = log_std.neg().exp_()
        noise = (actions - self.actor_net(observations)[0]).mul_(inverse_std)
        squared_noise = noise.square()
        ratio = self._log_likelihood(squared_noise).sub_(old_likelihood).exp_()
        clip = self.clip_range(1.0)  # type: ignore[operator]
        gain = advantages * ratio
        unclipped = gain <= ratio.clamp_(1 - clip, 1 + clip).mul_(advantages)
        slope = torch.where(unclipped, gain, 0.0).mul_(-1 / size)  # at the log likelihood

        self.actor_net.backward(noise.mul_(inverse_std).mul_(slope))
        self.parameters.working_gradient[log_std].copy_(slope.view(-1) @ squared_noise.sub_(1))
        errors = self.critic_net(observations)[0].sub_(returns)
        self.critic_net.backward(errors.mul_(2 * self.vf_coef / size))
        self.parameters.step(learning_rate, self.max_grad_norm)
