import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from coinassay.agents import Agent, AgentSettings, Recipe, train
from coinassay.agents.learning.models import build_model
from coinassay.agents.learning.vec_env import MarketVecEnv
from coinassay.data.features import Scaler
from coinassay.data.generated import generate_market
from coinassay.envs import MarketSettings, backtest
from coinassay.errors import DivergedError, InputError
from tests.markets import by_hand, from_candles, generated

ALGORITHMS = ["ppo", "td3", "sac"]
TRAIN, TEST = range(300, 2000), range(2000, 3000)


def quick(market, seed=0, **options):
    settings = AgentSettings(**{"steps": 4000, "rollout_size": 640} | options)
    return train(
        market, [TRAIN], Recipe(agent=settings, market=MarketSettings(no_trade_band=0)), seed
    )


@pytest.fixture(scope="module")
def market():
    return generated("drift", bars=3000, coins=3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_defaults_learn_a_planted_edge(algorithm, precision):
    market = generated("drift", bars=20_000, seed=7)
    settings = AgentSettings(algorithm=algorithm, precision=precision)
    agent = train(market, [range(300, 15_000)], Recipe(agent=settings), 0)
    assert agent.precision == precision
    (ledger,) = backtest(agent, market, [range(15_000, 20_000)])
    # An RSI rule makes about 0.9 in 5,000 bars.
    assert np.log(ledger.equity[-1] / 1e6) > 0.9


def test_sac_explores_for_long_enough_to_leave_cash():
    """With a tenth of the default temperature, this fit never trades."""
    market = generated("drift", bars=25_600, seed=11, strength=0.7)
    agent = train(market, [range(300, 15_600)], Recipe(agent=AgentSettings(algorithm="sac")), 30)
    (ledger,) = backtest(agent, market, [range(15_600, 25_600)])
    assert np.log(ledger.equity[-1] / 1e6) > 1


@pytest.mark.parametrize("network", ["shared", "joint"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_seed_reproduces_and_a_stored_agent_acts_the_same(algorithm, network, market, tmp_path):
    agent, again, other = (
        quick(market, seed, algorithm=algorithm, network=network) for seed in (0, 0, 1)
    )
    assert agent.digest() == again.digest() != other.digest()
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path)
    assert loaded.digest() == agent.digest()
    fills = [backtest(policy, market, [TEST])[0].fills for policy in (agent, loaded)]
    np.testing.assert_array_equal(*fills)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_agent_acts_as_stable_baselines_would(algorithm, market, monkeypatch):
    models = []
    monkeypatch.setattr(
        "coinassay.agents.learning.models.build_model",
        lambda *args: models.append(build_model(*args)) or models[0],
    )
    agent = quick(market, algorithm=algorithm, network="joint")
    observations = 3 * np.random.default_rng(0).normal(
        size=(50, *models[0].observation_space.shape)
    )
    with torch.inference_mode():
        expected, _ = models[0].predict(observations, deterministic=True)
    np.testing.assert_allclose(agent.act(observations), expected, atol=1e-5)


def test_later_bars_change_neither_the_agent_nor_its_earlier_trades():
    candles, other = (generate_market("leader", bars=3000, coins=2, seed=seed) for seed in (0, 1))

    def rewritten(start):
        columns = ("open", "high", "low", "close", "volume")
        arrays = {n: np.r_[getattr(candles, n)[:start], getattr(other, n)[start:]] for n in columns}
        return from_candles(replace(candles, **arrays))

    agent = quick(from_candles(candles))
    assert quick(rewritten(TRAIN.stop)).digest() == agent.digest()
    before, after = (backtest(agent, rewritten(start), [TEST])[0] for start in (3000, 2500))
    np.testing.assert_array_equal(before.equity[:500], after.equity[:500])
    assert before.fills[:500].any()
    assert not np.array_equal(before.close, after.close)


def test_training_episodes_stay_inside_their_ranges():
    close = np.full(100, 10.0)
    close[40:60] = np.nan  # touching any of these would stop the accounting
    recipe = Recipe(agent=AgentSettings(environments=16))
    env = MarketVecEnv(by_hand(close), [range(1, 40), range(61, 100)], recipe, Scaler.blind(1))
    env.reset()
    steps = [env.step(np.ones((16, 1))) for _ in range(100)]
    assert all(np.isfinite(rewards).all() for _, rewards, _, _ in steps)
    assert sum(dones.sum() for _, _, dones, _ in steps) > 100


def test_each_coin_is_paid_its_own_profit():
    market = by_hand([[10, 10], [11, 8], [11, 8]], open=[[10, 10]] * 3)
    recipe = Recipe(
        agent=AgentSettings(environments=2), market=MarketSettings(max_weight=0.5, fee=0)
    )
    env = MarketVecEnv(market, [range(1, 3)], recipe, Scaler.blind(2))
    env.reset()
    rewards = env.step(np.ones((2, 1)))[1]
    assert rewards[1] / rewards[0] == pytest.approx(-2)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_divergence_is_an_error(algorithm, market):
    with pytest.raises(DivergedError):
        quick(market, algorithm=algorithm, learning_rate=1e30)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_training_on_a_gpu(algorithm, market):
    assert backtest(quick(market, algorithm=algorithm, device="cuda"), market, [TEST])[
        0
    ].fills.any()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_missing_gpu_is_named(market):
    with pytest.raises(InputError, match="no GPU"):
        quick(market, device="cuda")


def test_a_gpu_beyond_the_last_is_named(market, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(InputError, match='last GPU is "cuda:1"'):
        quick(market, device="cuda:2")


@pytest.mark.parametrize(
    "ranges", [[], [range(2000)], [range(300, 3001)], [range(300, 301)], [range(300, 900, 2)]]
)
def test_impossible_training_rows_are_refused(ranges, market):
    with pytest.raises(InputError, match="Cannot train on"):
        train(market, ranges, Recipe(), 0)


def test_loading_needs_no_torch_and_refuses_damage(market, tmp_path):
    quick(market).save(tmp_path)
    code = "import sys, coinassay.agents as a; a.Agent.load(sys.argv[1])"
    code += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "False\n"
    description = json.loads((tmp_path / "agent.json").read_text())
    for change, message in (
        ({"format_version": 99}, "newer"),
        ({"scaler": description["scaler"] | {"sources": [[7] * 5] * 3}}, "scaler"),
        ({"scaler": description["scaler"] | {"centre": [[0.0]]}}, "scaler"),
    ):
        (tmp_path / "agent.json").write_text(json.dumps(description | change))
        with pytest.raises(InputError, match=message):
            Agent.load(tmp_path)
