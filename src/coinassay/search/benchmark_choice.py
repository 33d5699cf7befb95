"""Which benchmark a run has to beat. Its set-up decides that, before there is any result.

Choosing coins well counts as an edge only where nobody could have chosen them with hindsight.
"""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from coinassay.agents import Recipe
from coinassay.agents.rules import Rule
from coinassay.agents.strategy import train
from coinassay.data.listings import bars_since
from coinassay.envs import Market
from coinassay.envs.market import universe_mask
from coinassay.features.compute import feature_names_coins
from coinassay.lookahead.isolation import isolated
from coinassay.verdict.constants import FEWEST_DEATHS, LEAST_DEAD_SHARE, MOST_EXCLUDED
from coinassay.verdict.evidence import BenchmarkChoice


def choose_benchmark(
    market: Market, recipes: Sequence[Recipe], training: range, listed: bool
) -> BenchmarkChoice:
    """The market for a point-in-time universe that includes dead coins, and otherwise the twin.

    `listed` says that the user named the coins among which the universe chooses.
    """
    universe = recipes[0].universe
    includes_dead = _includes_dead_coins(market, recipes[0], training.stop)
    if universe.top is None:
        return BenchmarkChoice(reason="no_universe", survivors=not includes_dead)
    if not includes_dead:
        return BenchmarkChoice(reason="few_dead_coins", survivors=True)
    if len(universe.exclude) > MOST_EXCLUDED:
        return BenchmarkChoice(reason="excluded_coins", survivors=True)
    if _tells_coins_by_name(market, recipes, training):
        return BenchmarkChoice(reason="named_coins", survivors=True)
    if listed:
        return BenchmarkChoice(reason="listed_coins", survivors=True)
    return BenchmarkChoice(reason="whole_market", survivors=False)


def _includes_dead_coins(market: Market, recipe: Recipe, stop: int) -> bool:
    """Whether enough coins have died before row `stop`, in each group that could be singled out."""
    eligible = universe_mask(market.candles, recipe.market)[:stop]
    bars_dead = bars_since(eligible)[-1]  # 0 for a live coin, and −1 for one that is yet to list
    for group in _groups(market, recipe, stop):
        listed = bars_dead[group & (bars_dead >= 0)]
        last_days = market.candles.times[stop - 1 - listed[listed > 0]].normalize()
        # Files that were last fetched on one day all end on that day, and count as one death.
        if last_days.nunique() < FEWEST_DEATHS or len(last_days) < LEAST_DEAD_SHARE * len(listed):
            return False
    return True


def _groups(market: Market, recipe: Recipe, stop: int) -> Iterator[np.ndarray]:
    """Masks of the spot pairs, the perpetuals, and the coins that each feature file covers."""
    yield from (kind for kind in (market.perpetual, ~market.perpetual) if kind.any())
    for feature in recipe.features.files:
        if feature.name in market.feature_names:
            values = market.features[:stop, :, market.feature_names.index(feature.name)]
            yield np.isfinite(values).any(axis=0)


def _tells_coins_by_name(market: Market, recipes: Sequence[Recipe], training: range) -> bool:
    if any(recipe.joint for recipe in recipes):  # it has inputs and outputs of its own for each
        return True
    features = recipes[0].shown_features
    for feature in features.python if features else ():
        if feature_names_coins(feature, market.candles, market.in_universe):
            return True
    distinct = {_outline(recipe): recipe for recipe in recipes if recipe.given_candles}
    return any(_rule_names_coins(market, recipe, training) for recipe in distinct.values())


def _rule_names_coins(market: Market, recipe: Recipe, training: range) -> bool:
    assert recipe.strategy
    learnt_on = market.until(training.stop) if recipe.fitted else market
    with isolated(recipe.strategy.name):
        rule = train(learnt_on, [training], recipe, seed=0)
        assert isinstance(rule, Rule)
        return rule.names_coins(market)


def _outline(recipe: Recipe) -> str:
    """Its code and parameters, but of a number only whether it is 0. Numbers name no coins."""
    assert recipe.strategy
    parameters = {
        name: bool(value) if isinstance(value, int | float) else value
        for name, value in recipe.strategy.parameters.items()
    }
    return json.dumps([recipe.strategy.reference, parameters])
