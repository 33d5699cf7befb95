"""The market that a run trades, with the checks of its data that depend on the strategy."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coinassay.agents import Recipe
from coinassay.agents.portfolio_settings import PortfolioRecipe, blaming
from coinassay.agents.recipe import market_for
from coinassay.data import Candles, require_funding
from coinassay.data.funding import awaiting_funding
from coinassay.data.listings import previous
from coinassay.data.naming import some_of, time_name
from coinassay.envs import Market
from coinassay.envs.liquidity import require_volume
from coinassay.envs.market import account_of
from coinassay.envs.stops import require_wicks
from coinassay.errors import InputError
from coinassay.features import Features
from coinassay.search.benchmark_choice import choose_benchmark
from coinassay.search.late_inputs import with_late_inputs
from coinassay.search.users_code import check_users_features
from coinassay.verdict.evidence import BenchmarkChoice

logger = logging.getLogger(__name__)


class CheckedMarket(NamedTuple):
    """A market, and what follows from it for the splits and the verdict."""

    market: Market
    features: Features
    price_levels: bool
    """Whether a fit is shown any."""
    benchmark: BenchmarkChoice


def checked_market(
    candles: Candles, recipes: Sequence[Recipe], train: range, test: range, listed: bool
) -> CheckedMarket:
    """For the trials of one search. `listed` says that the user named the coins."""
    first = recipes[0]
    if isinstance(first, PortfolioRecipe):
        return _portfolios_market(candles, first, train, test, listed)
    check_users_features(first, candles)
    market, features = market_for(candles, recipes)
    check_funding(market, range(train.start, test.stop))
    if not market.in_universe[train.start : train.stop].any():
        raise InputError("No coin can be held in the training period. Check data and universe.")
    if first.market.liquidity == "estimated" and first.market.assumed_volume is None:
        require_volume(candles, market.in_universe)
    if any(recipe.market.has_stops for recipe in recipes):
        require_wicks(candles)
    shows_prices = features.has_price_levels or any(r.market.state == "paper" for r in recipes)
    market = with_late_inputs(market, recipes)  # first, as a copy would lose the cached `frames`
    return CheckedMarket(
        market,
        features,
        price_levels=first.fitted and shows_prices,
        benchmark=choose_benchmark(market, recipes, train, listed),
    )


def _portfolios_market(
    candles: Candles, recipe: PortfolioRecipe, train: range, test: range, listed: bool
) -> CheckedMarket:
    """Each member's market is built and checked as in a run of its own."""
    parts = []
    for member in recipe.portfolio.members:
        with blaming(member.name):
            own = member.own_candles(candles, recipe.market.kind)
            own_list = listed or member.symbols is not None
            parts.append(checked_market(own, member.recipes, train, test, own_list))
    account = account_of(candles, recipe.market, [part.market for part in parts])
    lookback_bars = max(part.features.lookback_bars for part in parts)
    # Choosing coins counts as an edge only if it does for every member.
    choices = [part.benchmark for part in parts]
    return CheckedMarket(
        account,
        Features((), account.features, lookback_bars, has_price_levels=False),
        price_levels=any(part.price_levels for part in parts),
        benchmark=max(choices, key=lambda choice: (choice.kind == "twin", choice.survivors)),
    )


def check_funding(market: Market, rows: range) -> None:
    """Refuse a perpetual whose funding is unknown on a bar of `rows` over which it may be held,
    and say which are left out because theirs has yet to begin.
    """
    if market.funding is None or market.candles.funding is None:  # spot, or assumed funding
        return
    candles, needed = market.candles, previous(market.in_universe, False)
    left_out = awaiting_funding(candles) & candles.listings.trades
    # Where that leaves no coin at all, the period is wrong for these rates.
    needed |= left_out & ~(candles.listings.trades & ~left_out).any(axis=1, keepdims=True)
    needed[: rows.start] = needed[rows.stop :] = False
    require_funding(candles, needed)
    late = []
    for coin in np.flatnonzero(left_out[rows.start : rows.stop].any(axis=0)):
        last = candles.times[left_out[:, coin]][-1]
        late.append(f"{candles.symbols[coin]} until {time_name(last + candles.bar)}")
    if late:
        logger.warning("Left out until their funding begins: %s.", some_of(late))
