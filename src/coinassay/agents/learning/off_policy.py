"""What TD3 and SAC have in common: the rollout, the replay buffer and the twin critics."""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn
from torch import Tensor

from coinassay.agents.learning.network import Network, Parameters


class Batch(NamedTuple):
    observations: Tensor
    pairs: Tensor  # observation and action side by side, as a critic takes them
    rewards: Tensor
    reached: Tensor


class Replay:
    """A ring of transitions, a row each, so that a batch is one lookup.

    There is no `done` column: episodes are only ever truncated, so every value bootstraps.
    """

    def __init__(
        self, size: int, observation_space: Any, action_space: Any, device: torch.device, **_: Any
    ) -> None:
        self._observed = observation_space.shape[0]
        self._paired = self._observed + action_space.shape[0]
        self._rows = torch.empty(size, self._paired + 1 + self._observed, device=device)
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, len(self._rows))

    def add(self, observations: Tensor, actions: Tensor, rewards: Tensor, reached: Tensor) -> None:
        """The ring's size is a multiple of the rows added at once."""
        at = self._added % len(self._rows)
        parts = [observations, actions, rewards[:, None], reached]
        torch.cat(parts, dim=1, out=self._rows[at : at + len(actions)])
        self._added += len(actions)

    def sample(self, size: int) -> Batch:
        rows = self._rows.index_select(
            0, torch.randint(len(self), (size,), device=self._rows.device)
        )
        observed, paired = self._observed, self._paired
        return Batch(
            rows[:, :observed],
            rows[:, :paired],
            rows[:, paired : paired + 1],
            rows[:, paired + 1 :],
        )


class TwinCritics(OffPolicyAlgorithm):
    """Goes before stable-baselines3's TD3 or SAC among a class's bases."""

    replay_buffer: Any
    actor_net: Network

    def __init__(
        self, *args: Any, dtype: torch.dtype, replay_ratio: float | str, **kwargs: Any
    ) -> None:
        super().__init__(*args, replay_buffer_class=Replay, **kwargs)  # type: ignore[misc, arg-type]
        policy: Any = self.policy
        self.replay_ratio = replay_ratio
        self.actor_parameters = Parameters(policy.actor.parameters(), dtype)
        self.critic_parameters = Parameters(policy.critic.parameters(), dtype)
        self.target_parameters = Parameters(policy.critic_target.parameters(), dtype)
        self.critic_nets = [Network(self.critic_parameters, q) for q in policy.critic.q_networks]
        self.target_nets = [
            Network(self.target_parameters, q) for q in policy.critic_target.q_networks
        ]

    @abstractmethod
    def explore(self, observations: Tensor) -> Tensor:
        """Noisy actions in [−1, 1]."""

    @abstractmethod
    def update(self, batch: Batch, learning_rate: float) -> None:
        """One gradient step."""

    def collect_rollouts(self, env: Any, *_: Any, **__: Any) -> RolloutReturn:
        steps = self.train_freq.frequency  # type: ignore[union-attr]
        for _step in range(steps):
            observations = torch.from_numpy(self._last_obs).to(self.device)
            actions = self.explore(observations)
            move = env.transition(actions.numpy(force=True))
            outcome = (torch.from_numpy(x).to(self.device) for x in (move.rewards, move.reached))
            self.replay_buffer.add(observations, actions, *outcome)
            self._last_obs = move.observations
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        self.num_timesteps += steps * env.num_envs
        if isinstance(self.replay_ratio, str):
            samples = float(len(self.replay_buffer))
        else:
            samples = self.replay_ratio * steps * env.num_envs
        self.gradient_steps = max(1, round(samples / self.batch_size))
        return RolloutReturn(steps * env.num_envs, n_episodes=0, continue_training=True)

    def train(self, gradient_steps: int, batch_size: int = 0) -> None:
        learning_rate = self.lr_schedule(self._current_progress_remaining)
        for _ in range(gradient_steps):
            self._n_updates += 1
            self.update(self.replay_buffer.sample(self.batch_size), learning_rate)

    def target_value(self, observations: Tensor, actions: Tensor) -> Tensor:
        pairs = torch.cat([observations, actions], dim=1)
        first, second = (net(pairs)[0] for net in self.target_nets)
        return torch.minimum(first, second)

    def fit_critics(
        self, batch: Batch, future: Tensor, weight: float, learning_rate: float
    ) -> None:
        """One step down `weight` times the sum of the critics' mean squared errors."""
        targets = torch.add(batch.rewards, future, alpha=self.gamma)
        for net in self.critic_nets:
            net.backward(net(batch.pairs)[0].sub_(targets).mul_(2 * weight / len(targets)))
        self.critic_parameters.step(learning_rate)
