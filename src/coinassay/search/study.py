"""From a config to everything that a run needs, with every check that comes before training."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coinassay.agents import Recipe
from coinassay.agents.horizons import horizons
from coinassay.agents.kinds import KINDS
from coinassay.config import Config
from coinassay.config.loading import load_for
from coinassay.data import Candles, parse_timeframe, period_rows
from coinassay.data.flaws import refuse_untradable
from coinassay.data.naming import time_name
from coinassay.envs import Market
from coinassay.errors import InputError
from coinassay.features import Features
from coinassay.importing.candles import files_in
from coinassay.pbo import check_size
from coinassay.runs import Manifest, library_versions
from coinassay.runs.attempts import mean_coin_returns
from coinassay.search.late_fills import with_late_fills
from coinassay.search.limits import check_data_size, check_search_size
from coinassay.search.markets import checked_market
from coinassay.search.users_code import check_users_code
from coinassay.threads import background

RULE_FETCH_BARS = 1000  # before training, since a function declares no lookback

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Study:
    """The data of a run, and the manifest that describes it."""

    manifest: Manifest
    features: Features
    market: Market
    coin_returns: pd.Series
    """Their mean on every bar that was loaded, so that other periods are known as this market."""

    @property
    def candles(self) -> Candles:
        return self.market.candles

    def training_market(self) -> Market:
        """All that the search may know: no later bar, and no coin that lists later."""
        return self.market.until(self.manifest.train.stop)


def prepare(config: Config) -> Study:
    """Load the candles, compute the features once, and check that the search can be judged."""
    _check_settings(config)
    candles, finer = load_for(config, _bars_to_fetch(config), _fetch_log())
    train = period_rows(config.data, candles)[0]
    config = _suited(config, candles.bar, len(train), _known_columns(candles, train))
    recipes = list(config.corners())
    coin_returns = mean_coin_returns(candles)
    candles = _trimmed(candles, config, recipes)
    train, test = _periods(config, recipes, candles)
    config, candles = _without_late_listings(config, candles, train)
    recipes = list(config.corners())
    check_data_size(config, _strategies(recipes), len(candles), len(train), len(candles.symbols))

    with background() as thread:
        hashes = thread.submit(_hashes, config, candles, train)
        refuse_untradable(candles)
        market, features, price_levels, benchmark = checked_market(
            candles, recipes, train, test, listed=bool(config.data.symbols)
        )
    if config.uses_default_space:
        choices = horizons(market.until(train.stop), train, config.market)
        config = config.with_default_space(choices)
        recipes = list(config.corners())
    interval = max(recipe.market.decision_bars for recipe in _strategies(recipes))
    splitter = config.cv.splitter(interval, features.lookback_bars)
    delay = None
    if not (config.portfolio and any(each.market.has_stops for each in _strategies(recipes))):
        market, delay = with_late_fills(market, finer)
    manifest = Manifest(
        delay=delay,
        config=config,
        **hashes.result(),
        file_hashes=_file_hashes(recipes[0]),
        versions=library_versions(),
        symbols=candles.symbols,
        first_bar=candles.times[0].to_pydatetime(),
        bar=candles.bar.to_pytimedelta(),
        train_rows=(train.start, train.stop),
        test_rows=(test.start, test.stop),
        purge_bars=splitter.purge_bars,
        embargo_bars=splitter.embargo_bars,
        price_levels=price_levels,
        benchmark=benchmark,
    )
    validated = len(manifest.splits[0].validation_rows)
    if validated < 2 * config.verdict.blocks:
        raise InputError(
            f"A split validates {validated} bars, too few for {config.verdict.blocks} blocks of "
            "two. Use more bars, fewer cv.groups or fewer verdict.blocks."
        )
    if config.search.distinct_trials > 1:
        check_size(validated, config.search.distinct_trials, config.verdict.blocks)
    return Study(manifest, features, market, coin_returns)


def _strategies(recipes: Sequence[Recipe]) -> list[Recipe]:
    return [each for recipe in recipes for each in recipe.strategies]


def _suited(
    config: Config, bar: timedelta, train_bars: int, columns: list[str] | None = None
) -> Config:
    """With the default features' windows and candidates suited to the candles."""
    if config.portfolio or not config.fitted:
        return config
    if config.strategy and not KINDS[config.strategy.kind].filters_features:
        columns = None  # it would be shown every candidate
    features = config.features.suited_to(bar, train_bars, columns)
    return config.model_copy(update={"features": features})


def _known_columns(candles: Candles, rows: range) -> list[str]:
    tables = candles[rows.start : rows.stop].columns
    return [name for name, table in tables.items() if not np.isnan(table).all()]


def _bars_to_fetch(config: Config) -> int | None:
    """Before the training period, if the config names an exchange."""
    data = config.data
    if not (data.exchange and data.timeframe and data.train):
        return None
    bar = parse_timeframe(data.timeframe)
    recipes = _suited(config, bar, (data.train[1] - data.train[0]) // bar).corners()
    bars = max(recipe.history_bars(bar) for recipe in recipes)
    if not config.fitted:
        return max(bars, RULE_FETCH_BARS)
    return bars


def _trimmed(candles: Candles, config: Config, recipes: Sequence[Recipe]) -> Candles:
    """With no more bars before training than are needed, but all of them for a function."""
    data = config.data
    if not (data.train and all(recipe.fitted for recipe in _strategies(recipes))):
        return candles
    history = max(recipe.history_bars(candles.bar) for recipe in recipes)
    candles = candles[max(0, int(candles.times.searchsorted(data.train[0])) - history) :]
    present = candles.traded.any(axis=0)
    return candles if present.all() or not present.any() else candles.of(np.flatnonzero(present))


def _periods(config: Config, recipes: Sequence[Recipe], candles: Candles) -> tuple[range, range]:
    """The rows of training, less any that the warm-up takes, and the rows of the test."""
    train, test = period_rows(config.data, candles)
    slowest = max(_strategies(recipes), key=lambda recipe: recipe.warmup_bars(candles.bar))
    warmup, cause = slowest.warmup_bars(candles.bar), _warmup_cause(slowest, candles.bar)
    if train.stop <= warmup:
        raise InputError(
            f"It takes {warmup:,} bars for {cause} to warm up, which leaves too few: the training "
            f"period ends after {train.stop:,}. Use more bars, or look back less."
        )
    if len(test) < 2:
        raise InputError("The test period has a single bar. Make data.test longer.")
    if warmup > max(train.start, 1):  # no strategy can trade on the very first bar
        logger.info(
            f"Training starts at {time_name(candles.times[warmup])}, not "
            f"{time_name(candles.times[train.start])}, because {cause} needs {warmup:,} earlier "
            "bars to warm up."
        )
    return range(max(train.start, warmup), train.stop), test


def _warmup_cause(recipe: Recipe, bar: timedelta) -> str:
    """What needs all of `recipe.warmup_bars`."""
    if recipe.universe.history_bars(bar) == recipe.warmup_bars(bar):
        return "the universe"
    indicators = recipe.features.indicators() if recipe.fitted else []
    if not indicators:
        return "the strategy"
    return f"the feature {max(indicators, key=lambda each: each.warmup_bars).name!r}"


def _without_late_listings(
    config: Config, candles: Candles, train: range
) -> tuple[Config, Candles]:
    """A joint network has an input for each coin that it learned on, and can trade no other."""
    listed = np.flatnonzero(candles.traded[: train.stop].any(axis=0))
    if config.portfolio is None:
        is_joint = any(recipe.joint for recipe in config.corners())
        return config, candles.of(listed) if is_joint else candles
    members, symbols = list(config.portfolio.members), [candles.symbols[coin] for coin in listed]
    for number, member in enumerate(members):
        if any(recipe.joint for recipe in member.recipes):
            own = member.own_symbols(symbols, config.market.kind)
            members[number] = member.model_copy(update={"symbols": own})
    portfolio = config.portfolio.model_copy(update={"members": tuple(members)})
    return config.model_copy(update={"portfolio": portfolio}), candles


def _check_settings(config: Config) -> None:
    """Refuse a job that no machine could finish, or code that cannot run, before reading data."""
    searches = [list(config.corners())]
    if config.portfolio:
        searches = [member.recipes for member in config.portfolio.members]
    for recipes in searches:
        check_search_size(config, recipes)
        _check_labels(recipes)
        check_users_code(recipes)


def _check_labels(recipes: Sequence[Recipe]) -> None:
    """The trials share one market, which holds each feature once, by its name."""
    builtin = {name for recipe in recipes for name in recipe.features.builtin}
    named: dict[str, object] = {}
    for recipe in recipes:
        for feature in recipe.features.talib + recipe.features.python + recipe.features.files:
            if feature.name in builtin or named.setdefault(feature.name, feature) != feature:
                raise InputError(
                    f"Two features of the search are called {feature.name!r}. Give each a "
                    "`label` of its own."
                )


def _fetch_log() -> Callable[[str, int, int], None]:
    started = set()

    def log(symbol: str, done: int, total: int) -> None:
        if symbol not in started:
            started.add(symbol)
            logger.info("Fetching %s bars of %s.", f"{total:,}", symbol)

    return log


def _hashes(config: Config, candles: Candles, train: range) -> dict[str, Any]:
    """The manifest's hashes of the candles."""
    data_hash = candles.digest()
    return {
        "data_hash": data_hash,
        "period_hash": _hash_without_warmup(config, candles) or data_hash,
        "train_hash": candles[train.start : train.stop].digest(),
    }


def _hash_without_warmup(config: Config, candles: Candles) -> str | None:
    """Of the candles from the start of `data.train`; None if they have no bar before it."""
    if not (first := period_rows(config.data, candles)[0].start):
        return None
    own = candles[first:]
    return own.of(np.flatnonzero(own.traded.any(axis=0))).digest()


def _file_hashes(recipe: Recipe) -> dict[str, str]:
    def digest(path: Path) -> str:
        total = hashlib.sha256()
        for file in files_in(path):
            if file != path:  # in a folder, the name says which coin a file is for
                total.update(file.relative_to(path).as_posix().encode())
            total.update(file.read_bytes())
        return total.hexdigest()

    return {name: digest(path) for name, path in recipe.paths().items()}
