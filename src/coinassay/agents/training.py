"""One fit: from a market's training rows and a recipe to an agent."""

from collections.abc import Sequence

import numpy as np

from coinassay.agents.agent import LAYERS, Agent
from coinassay.agents.strategy import Recipe
from coinassay.data.features import Scaler
from coinassay.envs import Market
from coinassay.errors import DivergedError


def fit_agent(market: Market, ranges: Sequence[range], recipe: Recipe, seed: int) -> Agent:
    """Fit the scaler and the agent on `ranges`. The same arguments give the same agent."""
    from coinassay.agents.learning import learn
    from coinassay.agents.learning.vec_env import MarketVecEnv

    scaler = Scaler.fit(market.features, market.close, ranges, recipe.features)
    market_seed, learner_seed = np.random.SeedSequence(seed).generate_state(2).tolist()
    env = MarketVecEnv(market, ranges, recipe, scaler, market_seed)
    actor = learn(env, recipe.agent, recipe.agent.transitions(market.coins), learner_seed)
    weights = {}
    for name, layer in zip(LAYERS, actor.linears, strict=False):
        weights[f"{name}.weight"] = layer.weight.numpy(force=True).copy(order="C")
        weights[f"{name}.bias"] = layer.bias.numpy(force=True).copy(order="C")
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise DivergedError("Training ended with NaN weights. Try a lower learning rate.")
    return Agent(recipe, scaler, weights, precision=str(actor.dtype).removeprefix("torch."))
