"""coinassay beside stable-baselines3 and SBX, on the same work, in one run.

    pip install sbx-rl
    python scripts/benchmark.py [ppo] [off-policy] [environment] [validation] [search] [quality]

Everything but `search` is held to one core. Peers are timed warm, after JAX has compiled, and
without building their model; our fits include building theirs and fitting the scaler.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import stable_baselines3 as sb3
from plain_env import PlainEnv
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise

from coinassay.agents import AgentSettings, Recipe, train
from coinassay.agents.learning.models import stock_arguments
from coinassay.agents.learning.vec_env import MarketVecEnv
from coinassay.config import parse_config
from coinassay.cv import CombinatorialPurgedCV
from coinassay.data import write_candles
from coinassay.data.features import FeatureSettings, Scaler, compute_features
from coinassay.data.generated import generate_market
from coinassay.envs import MarketSettings, Simulator, backtest, build_market
from coinassay.envs.observation import split_by_coin
from coinassay.workflows.run import run

# 71 inputs and 10 actions, with a decision on every bar.
FEATURES = FeatureSettings(
    names=("volume", "rsi", "dx", "ultosc", "obv", "ht"), leader=(), max_correlation=1
)
RULES = MarketSettings(action="weights", decision_bars=1, no_trade_band=0)
CANDLES = generate_market("drift", bars=25_600)
MARKET = build_market(CANDLES, compute_features(CANDLES, FEATURES), RULES)
ROWS = range(600, len(CANDLES))
SCALER = Scaler.fit(MARKET.features, MARKET.close, [ROWS], FEATURES)
CORES = psutil.Process().cpu_affinity()


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def table(*header: str) -> None:
    print()
    line(*header)
    print("|---" * len(header) + "|")


def line(*cells: str | float) -> None:
    print("|", " | ".join(c if isinstance(c, str) else f"{c:,.0f}" for c in cells), "|", flush=True)


def joint(**options: object) -> Recipe:
    agent = AgentSettings(network="joint", environments=64, anneal=False, **options)
    return Recipe(features=FEATURES, market=RULES, agent=agent)


def plain_env() -> PlainEnv:
    return PlainEnv(MARKET.close[ROWS.start :], MARKET.features[ROWS.start :])


def peer_model(library, env, settings: AgentSettings, seed: int = 0):
    """The peer's algorithm, with the same network, batch, rollout and replay ratio."""
    count = getattr(env, "num_envs", 1)
    arguments = stock_arguments(settings, count, settings.transitions(10))
    if library is not sb3:
        import flax.linen

        arguments["policy_kwargs"] = arguments["policy_kwargs"] | {"activation_fn": flax.linen.relu}
    if settings.algorithm != "ppo":
        samples = settings.replay_ratio * arguments["train_freq"] * count
        arguments["gradient_steps"] = round(samples / settings.batch_size)
    if settings.algorithm == "td3":
        zeros = np.zeros(env.action_space.shape)
        arguments["action_noise"] = NormalActionNoise(zeros, zeros + settings.exploration)
    model = getattr(library, settings.algorithm.upper())("MlpPolicy", env, seed=seed, **arguments)
    model.set_logger(Logger(None, []))
    return model


def peer_speed(library, env, recipe: Recipe, steps: int) -> float:
    model = peer_model(library, env, recipe.agent)
    if library is not sb3 or recipe.agent.width <= 64:
        model.learn(recipe.agent.rollout_size)

    def fit() -> None:
        model.learn(steps)
        model.predict(env.observation_space.sample())  # JAX is lazy: this waits for its last update

    model.predict(env.observation_space.sample())
    return steps / seconds(fit)


def our_speed(recipe: Recipe, steps: int) -> float:
    def fit(steps: int) -> None:
        agent = recipe.agent.model_copy(update={"steps": steps})
        train(MARKET, [ROWS], recipe.model_copy(update={"agent": agent}), seed=0)

    fit(64)
    return steps / seconds(lambda: fit(steps))


def ppo() -> None:
    import sbx

    table(
        "PPO, steps a second", "coinassay", "SB3", "SBX", "Ratio", "SBX on our environment", "Ratio"
    )
    for width, steps, peer_steps in (
        (64, 61_440, 12_288),
        (512, 12_288, 4096),
        (1024, 12_288, 4096),
    ):
        recipe = joint(
            width=width, batch_size=512, epochs=10, rollout_size=4096, learning_rate=3e-4
        )
        ours = our_speed(recipe, steps)
        peers = [peer_speed(library, plain_env(), recipe, peer_steps) for library in (sb3, sbx)]
        compiled = peer_speed(sbx, MarketVecEnv(MARKET, [ROWS], recipe, SCALER), recipe, steps)
        ratios = f"{ours / max(peers):.1f}x", f"{ours / compiled:.1f}x"
        line(f"Width {width}", ours, *peers, ratios[0], compiled, ratios[1])


def off_policy() -> None:
    import sbx

    table("Steps a second", "coinassay", "SB3", "SBX", "Ratio")
    # The paper replays about 8 samples a step; the libraries' default is a batch of 256 a step.
    for width, ratio, rollout, steps in (
        (64, 8, 2560, 10_240),
        (256, 8, 2560, 5120),
        (64, 256, 64, 1536),
    ):
        for algorithm in ("td3", "sac"):
            recipe = joint(
                algorithm=algorithm,
                width=width,
                batch_size=256,
                replay_ratio=ratio,
                rollout_size=rollout,
                learning_rate=3e-4,
            )
            ours = our_speed(recipe, 3 * steps)
            peers = [peer_speed(library, plain_env(), recipe, steps) for library in (sb3, sbx)]
            name = f"{algorithm.upper()}, width {width}, {ratio} samples a step"
            line(name, ours, *peers, f"{ours / max(peers):.1f}x")


def environment() -> None:
    portfolios, steps = 256, 4000
    actions = np.random.default_rng(0).uniform(-1, 1, (64, portfolios, 10)).astype(np.float32)
    simulator, plain = Simulator(MARKET, RULES, SCALER, portfolios), plain_env()

    def batched() -> None:
        simulator.start(range(portfolios), ROWS.start + 64 * np.arange(portfolios), ROWS.stop)
        for step in range(steps):
            simulator.step(actions[step % 64])
            simulator.observe()

    def looped() -> None:
        plain.reset()
        for step in range(steps):
            plain.step(actions[step % 64, 0])

    ours, theirs = (steps / min(seconds(work) for _ in range(3)) for work in (batched, looped))
    table("Steps a second", "coinassay", "Plain NumPy", "Ratio")
    line(
        "Environment, 256 portfolios",
        portfolios * ours,
        theirs,
        f"{portfolios * ours / theirs:.0f}x",
    )


def validation() -> None:
    recipe = joint(width=64, steps=4096)
    agent, env = train(MARKET, [ROWS], recipe, seed=0), plain_env()
    model = peer_model(sb3, env, recipe.agent)
    split = CombinatorialPurgedCV().splits(ROWS)[1]
    bars = len(split.validation_rows)

    def looped() -> None:
        observation, _ = env.reset()
        for _ in range(bars):
            observation = env.step(model.predict(observation, deterministic=True)[0])[0]

    def batched() -> list[np.ndarray]:
        return [ledger.returns for ledger in backtest(agent, MARKET, split.validation)]

    ours, theirs = (bars / min(seconds(work) for _ in range(3)) for work in (batched, looped))
    table("Steps a second", "coinassay", "Loop over SB3's `predict`", "Ratio")
    line("Validation of one split, width 64", ours, theirs, f"{ours / theirs:.0f}x")


def search(trials: int = 12) -> None:
    psutil.Process().cpu_affinity(CORES)
    table(f"A search of {trials} trials", "Seconds", "Outside fits", "Speed-up")
    with tempfile.TemporaryDirectory() as folder:
        write_candles(CANDLES, Path(folder, "candles"))
        config = parse_config(
            {
                "data": {"path": Path(folder, "candles")},
                "search": {"trials": trials, "seeds": 0, "steps": 60_000},
            }
        )
        times = []
        for workers in (1, 2):
            start = time.perf_counter()
            finished = run(config, Path(folder, str(workers), "run"), workers=workers)
            times.append(time.perf_counter() - start)
            outside = 1 - finished.trials.seconds.sum() / workers / times[-1]
            line(
                f"{workers} worker{'s' * (workers > 1)}",
                times[-1],
                f"{outside:.1%}",
                f"{times[0] / times[-1]:.2f}x",
            )
    psutil.Process().cpu_affinity(CORES[:1])


def quality() -> None:
    """Faster must not mean worse: the default settings, here and in stock SB3."""
    table("Test log return over 8 seeds, mean (least)", "coinassay", "Stock SB3")
    rows, test = [range(300, 15_600)], [range(15_600, len(CANDLES))]
    market = build_market(CANDLES, compute_features(CANDLES, FeatureSettings()), MarketSettings())
    for algorithm in ("ppo", "td3", "sac"):
        recipe, gains = Recipe(agent=AgentSettings(algorithm=algorithm)), []
        for seed in range(8):
            ours = train(market, rows, recipe, seed)
            model = peer_model(
                sb3, MarketVecEnv(market, rows, recipe, ours.scaler), recipe.agent, seed
            )
            model.learn(recipe.agent.transitions(market.coins), log_interval=None)

            def act(observations: np.ndarray, model=model) -> np.ndarray:
                return model.predict(split_by_coin(observations, 10), deterministic=True)[0].T

            stock = SimpleNamespace(settings=ours.settings, scaler=ours.scaler, act=act)
            gains.append(
                [np.log1p(backtest(p, market, test)[0].returns).sum() for p in (ours, stock)]
            )
        line(algorithm.upper(), *(f"{g.mean():+.2f} ({g.min():+.2f})" for g in np.transpose(gains)))


if __name__ == "__main__":
    parts = {
        part.__name__.replace("_", "-"): part
        for part in (ppo, off_policy, environment, validation, search, quality)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    psutil.Process().cpu_affinity(CORES[:1])
    for name in parser.parse_args().parts or parts:
        parts[name]()
