"""Our updates against stable-baselines3's own, from the same weights on the same batch."""

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from coinassay.agents import AgentSettings, Recipe
from coinassay.agents.learning.models import build_model, stock_arguments
from coinassay.agents.learning.off_policy import Batch
from coinassay.agents.learning.vec_env import MarketVecEnv
from coinassay.data.features import Scaler
from tests.markets import generated

ROWS = [range(300, 1500)]


def make_env(settings):
    recipe, market = Recipe(agent=settings), generated("drift", bars=1500, coins=3)
    return MarketVecEnv(
        market, ROWS, recipe, Scaler.fit(market.features, market.close, ROWS, recipe.features)
    )


def pair(**options):
    settings = AgentSettings(
        environments=6, rollout_size=96, batch_size=96, episode_steps=7, anneal=False, **options
    )
    ours = build_model(make_env(settings), settings, 96, seed=1)
    stock = getattr(sb3, settings.algorithm.upper())(
        "MlpPolicy", make_env(settings), **stock_arguments(settings, 6, 96)
    )
    stock.set_logger(Logger(None, []))
    stock.policy.load_state_dict(ours.policy.state_dict())
    return ours, stock


def assert_same_progress(ours, stock, before):
    for name, expected in stock.policy.state_dict().items():
        assert (expected - before[name]).abs().max() > 1e-4, f"{name} never moved"
        torch.testing.assert_close(ours.policy.state_dict()[name], expected, atol=3e-5, rtol=0)


def snapshot(model):
    return {name: tensor.clone() for name, tensor in model.policy.state_dict().items()}


@pytest.mark.parametrize("network", ["shared", "joint"])
def test_ppo_rollout_and_update_match_stock(network, monkeypatch):
    ours, stock = pair(network=network, epochs=12, learning_rate=0.01)
    before = snapshot(stock)
    noise = torch.randn(16, 6, *ours.action_space.shape)
    draws = iter(noise)
    monkeypatch.setattr(torch, "randn", lambda *_, **__: noise.clone())
    monkeypatch.setattr(
        torch.distributions.Normal, "rsample", lambda self: self.loc + self.scale * next(draws)
    )
    stock.env.seed(1)
    stock.learn(96, log_interval=None)
    with torch.no_grad():
        ours.learn(96, log_interval=None)

    advantages = stock.rollout_buffer.advantages.reshape(6, 16).T
    np.testing.assert_allclose(ours.rollout[3].reshape(16, 6), advantages, atol=1e-4)
    assert stock.rollout_buffer.episode_starts[1:].any()
    assert stock.logger.name_to_value["train/clip_fraction"] > 0
    assert_same_progress(ours, stock, before)


@pytest.mark.parametrize("network", ["shared", "joint"])
@pytest.mark.parametrize("algorithm", ["td3", "sac"])
def test_off_policy_update_matches_stock(algorithm, network, monkeypatch):
    ours, stock = pair(algorithm=algorithm, network=network, exploration=0.5, temperature=0.2)
    before = snapshot(stock)
    size, action_size = ours.observation_space.shape[0], ours.action_space.shape[0]
    observations, reached = torch.randn(2, 96, size)
    actions, rewards = torch.rand(96, action_size) * 2 - 1, torch.randn(96, 1)
    batch = Batch(observations, torch.cat([observations, actions], 1), rewards, reached)
    samples = ReplayBufferSamples(observations, actions, reached, torch.zeros(96, 1), rewards)
    monkeypatch.setattr(ours.replay_buffer, "sample", lambda *_: batch)
    monkeypatch.setattr(stock.replay_buffer, "sample", lambda *_, **__: samples)
    if algorithm == "sac":  # the two draw their noise in a different order
        noise = torch.randn(96, action_size)
        monkeypatch.setattr(torch, "randn_like", lambda _: noise.clone())
        monkeypatch.setattr(
            torch.distributions.Normal, "rsample", lambda self: self.loc + self.scale * noise
        )

    torch.manual_seed(5)
    stock.train(gradient_steps=8, batch_size=96)
    torch.manual_seed(5)
    with torch.no_grad():
        ours.train(gradient_steps=8)

    assert_same_progress(ours, stock, before)
    if algorithm == "sac":
        torch.testing.assert_close(ours.log_ent_coef, stock.log_ent_coef)


def test_bfloat16_gradients_point_the_same_way():
    gradients = []
    for precision in ("float32", "bfloat16"):
        model, _ = pair(precision=precision, epochs=1, width=32)
        torch.manual_seed(0)
        with torch.no_grad():
            model.learn(96, log_interval=None)
        gradients.append(model.parameters.gradient)
    assert not torch.equal(*gradients)
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


def test_replay_keeps_what_each_action_led_to():
    ours, _ = pair(algorithm="td3", network="joint")
    twin = make_env(AgentSettings(network="joint", environments=6, episode_steps=7))
    twin.seed(1)
    with torch.no_grad():
        ours.learn(96, log_interval=None)
    observations = twin.reset()
    size = observations.shape[1]
    for rows in ours.replay_buffer._rows[:96].reshape(16, 6, -1).numpy():
        actions = rows[:, size : size + 3]
        following, rewards, dones, infos = twin.step(actions)
        reached = [
            info["terminal_observation"] if done else row
            for row, done, info in zip(following, dones, infos, strict=True)
        ]
        np.testing.assert_array_equal(rows, np.c_[observations, actions, rewards, reached])
        observations = following
