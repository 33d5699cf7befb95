"""From a config to everything that a run needs, with every check that comes before training."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from coinassay.config import Config
from coinassay.data import Candles, load, period_rows
from coinassay.data.features import Features, compute_features
from coinassay.envs import Market, build_market
from coinassay.errors import InputError
from coinassay.pbo.overfitting import check_size
from coinassay.runs import Manifest, library_versions
from coinassay.runs.manifest import flatten
from coinassay.search import limits

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Study:
    """The data of a run, and the manifest that describes it."""

    manifest: Manifest
    candles: Candles
    features: Features
    market: Market


def prepare(config: Config) -> Study:
    """Load the candles, compute the features once, and check that the search can be judged."""
    limits.check_settings(config)
    warmup = config.features.warmup_bars
    candles = load(config.data, warmup, _fetch_log())
    train, test = period_rows(config.data, candles)
    if train.stop <= warmup:
        raise InputError(
            f"The features need {warmup:,} bars to warm up, which leaves too few: the training "
            f"period ends after {train.stop:,}. Use more bars, or features that look back less."
        )
    if len(test) < 2:
        raise InputError("The test period has a single bar. Make data.test longer.")
    train = range(max(train.start, warmup), train.stop)
    limits.check_data(config, len(candles), len(train), len(candles.symbols))

    features = compute_features(candles, config.features)
    market = build_market(candles, features, config.market)
    splitter = config.cv.splitter(config.market.decision_bars, features.lookback_bars)
    manifest = Manifest(
        config=config,
        data_hash=candles.digest(),
        train_hash=candles[train.start : train.stop].digest(),
        file_hashes=_file_hashes(config),
        versions=library_versions(),
        symbols=candles.symbols,
        first_bar=candles.times[0].to_pydatetime(),
        bar=candles.bar.to_pytimedelta(),
        train_rows=(train.start, train.stop),
        test_rows=(test.start, test.stop),
        purge_bars=splitter.purge_bars,
        embargo_bars=splitter.embargo_bars,
        price_levels=features.has_price_levels or config.market.state == "paper",
    )
    validated = len(manifest.splits[0].validation_rows)
    if validated < 2 * config.verdict.blocks:
        raise InputError(
            f"A split validates {validated} bars, too few for {config.verdict.blocks} blocks of "
            "two. Use more bars, fewer cv.groups or fewer verdict.blocks."
        )
    check_size(validated, config.search.distinct_trials, config.verdict.blocks)
    return Study(manifest, candles, features, market)


def _fetch_log() -> Callable[[str, int, int], None]:
    started = set()

    def log(symbol: str, done: int, total: int) -> None:
        if symbol not in started:
            started.add(symbol)
            logger.info("Fetching %s bars of %s.", f"{total:,}", symbol)

    return log


def _file_hashes(config: Config) -> dict[str, str]:
    return {
        name: hashlib.sha256(value.read_bytes()).hexdigest()
        for name, value in flatten(config.model_dump(exclude={"data"}))
        if isinstance(value, Path)
    }
