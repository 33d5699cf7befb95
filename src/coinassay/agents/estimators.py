"""A scikit-learn-style regressor that predicts returns, and the positions that follow from them."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from coinassay.agents.estimator_files import dump_estimator, load_estimator
from coinassay.agents.forecast_quality import ForecastQuality, measure_forecast
from coinassay.agents.kinds import EstimatorOptions
from coinassay.agents.parameters import check_call, check_names, require_libraries
from coinassay.agents.positions import sides
from coinassay.agents.prepared import PreparedSplit
from coinassay.agents.recipe import Recipe
from coinassay.agents.strategy import Trained
from coinassay.agents.strategy_settings import StrategySettings
from coinassay.code import blame
from coinassay.envs import Market, MarketSettings, Simulator, book, costs
from coinassay.errors import DivergedError, InputError
from coinassay.features import Scaler
from coinassay.lookahead.predictions import checked_predictions

MODEL_FILE = "estimator.skops"
# A position lapses if no prediction has called for it in this many horizons. That bounds the
# candles which live trading needs.
MEMORY_HORIZONS = 10
CHUNK_CELLS = 250_000  # bounds the memory of a prediction's inputs


@dataclass(frozen=True, eq=False)
class Estimator(Trained):
    """One model for all coins. Only its stored form ever trades."""

    stored: bytes

    @classmethod
    def fit(cls, split: PreparedSplit, recipe: Recipe, seed: int) -> "Estimator":
        strategy = _strategy(recipe)
        scaler = split.scaler(recipe)
        options = strategy.options(EstimatorOptions)
        market = split.market_for(recipe)
        recipe = recipe.with_market(book=split.book(recipe, options.horizon_bars))
        inputs, labels = samples(market, split.ranges, scaler, recipe.market, options)
        model = new_estimator(strategy)
        with blame(f"Fitting {strategy.name}"):
            seeds = _unset_seeds(model)
            if seeds:
                model.set_params(**dict.fromkeys(seeds, seed % 2**32))
            model.fit(inputs, labels - labels.mean() * options.detrend)
            _forget_spent_seeds(model, seeds)
        with blame(f"Storing {strategy.name} without a pickle"):
            return cls(recipe, scaler, dump_estimator(model))

    @property
    def options(self) -> EstimatorOptions:
        return _strategy(self.recipe).options(EstimatorOptions)

    @cached_property
    def model(self) -> Any:
        """The fitted estimator."""
        return load_estimator(self.stored, _strategy(self.recipe))

    def predict(self, market: Market, rows: np.ndarray) -> np.ndarray:
        """Each coin's return over the horizon after each row; NaN if it may not be held."""
        name, predictions = _strategy(self.recipe).name, []
        for part in np.array_split(rows, 1 + len(rows) * market.coins // CHUNK_CELLS):
            inputs, usable = _inputs(market, part, self.scaler, self.settings)
            predictions.append(np.full(usable.shape, np.nan))
            if len(inputs):
                values = checked_predictions(name, self._predict_rows, inputs)
                if not np.isfinite(values).all():
                    raise DivergedError(f"The predictions of {name} are not finite.")
                predictions[-1][usable] = values
        return np.concatenate(predictions)

    def _predict_rows(self, inputs: np.ndarray) -> np.ndarray:
        with blame(f"Predicting with {_strategy(self.recipe).name}"):
            return np.asarray(self.model.predict(inputs), float).reshape(len(inputs))

    def forecast_quality(self, market: Market, ranges: Sequence[range]) -> ForecastQuality | None:
        market = market.with_features(self.recipe.feature_names)
        horizon, relative = self.options.horizon_bars, self.settings.book == "balanced"
        return measure_forecast(partial(self.predict, market), market, ranges, horizon, relative)

    def targets(self, market: Market, episodes: Sequence[range]) -> list[np.ndarray]:
        return [self._orders(market, rows) for rows in episodes]

    def _orders(self, market: Market, episode: range) -> np.ndarray:
        settings, options, step = self.settings, self.options, self.settings.decision_bars
        memory = max(1, MEMORY_HORIZONS * options.horizon_bars // step)
        earlier = min(memory, (episode.start - 1) // step)
        rows = np.arange(episode.start - 1 - earlier * step, episode.stop - 1, step)
        stakes, forecasts = _stakes(market, rows, settings), self.predict(market, rows)
        if settings.book == "balanced":
            forecasts = _against_others(forecasts)
        quotes = market.half_spread[rows], market.impact[rows]
        band = options.band * costs.of_trade(settings, *quotes, stakes * settings.initial_cash)
        side = sides(forecasts, band, memory, settings.has_perpetuals)
        weights = side * stakes
        if settings.book == "balanced":
            weights = book.balanced(side, stakes * np.abs(side)) * stakes

        # Trading back to equal shares on every bar would cost more than a slow edge earns.
        horizon = options.horizon_bars * market.candles.bar
        tick = np.asarray((market.candles.times[rows] - pd.Timestamp(0, tz="UTC")) // horizon)
        due = np.ones(side.shape, dtype=bool)
        due[1:] = (side[1:] != side[:-1]) | (tick[1:] != tick[:-1])[:, None]
        due[1:] |= ~market.tradable[rows[:-1] + 1]  # the last order may not have filled
        due[earlier] = True
        orders = np.full((len(episode), market.coins), np.nan)
        orders[::step] = np.where(due, weights, np.nan)[earlier:]
        return orders

    def history_bars(self, bar: timedelta) -> int:
        memory = MEMORY_HORIZONS * self.options.horizon_bars + 2 * self.settings.decision_bars
        return self.recipe.history_bars(bar) + memory

    def files(self) -> dict[str, bytes]:
        return {MODEL_FILE: self.stored}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], **common: Any) -> Self:
        if not zipfile.is_zipfile(io.BytesIO(files[MODEL_FILE])):
            raise ValueError(f"{MODEL_FILE} is damaged")
        return cls(stored=files[MODEL_FILE], **common)


def check(strategy: StrategySettings) -> None:
    """Refuse an estimator that cannot be created with its parameters."""
    require_libraries("sklearn", "skops")
    new_estimator(strategy)


def new_estimator(strategy: StrategySettings) -> Any:
    """An unfitted estimator, from a class, a function that returns one, or an instance."""
    from sklearn.base import clone

    name, target, arguments = strategy.name, strategy.target(), strategy.arguments()
    options = EstimatorOptions.model_fields
    with blame(f"Creating {name}"):
        if isinstance(target, type) or (callable(target) and not hasattr(target, "fit")):
            check_call(name, target, arguments, options=options)
            estimator = target(**arguments)
        elif hasattr(target, "get_params"):
            check_names(name, arguments, [*target.get_params(), *options])
            estimator = clone(target).set_params(**arguments)
        else:
            estimator = None
    # Some, such as StackingRegressor, hide their class's `predict` until they are fitted.
    predicts = hasattr(estimator, "predict") or hasattr(type(estimator), "predict")
    if not (hasattr(estimator, "fit") and predicts):
        raise InputError(
            f"{name} is not an estimator. Name a class with `fit` and `predict`, a function that "
            "returns such an object, or a scikit-learn pipeline."
        )
    return estimator


def _unset_seeds(model: Any) -> list[str]:
    """The names of the `random_state` parameters, its own or its parts', that are None."""
    parameters = model.get_params() if hasattr(model, "get_params") else {}
    unset = (name for name, value in parameters.items() if value is None)
    return [name for name in unset if name.rpartition("__")[2] == "random_state"]


def _forget_spent_seeds(model: Any, seeds: Sequence[str]) -> None:
    """So that linear models which their seeds did not change are stored, and traded, as one.

    Once fitted they predict from their coefficients alone. Any other may still use its seed.
    """
    for name in seeds:
        owner = model.get_params().get(name.rpartition("__")[0], model)
        if type(owner).__module__.startswith("sklearn.linear_model."):
            owner.random_state = 0


def samples(
    market: Market,
    ranges: Sequence[range],
    scaler: Scaler,
    settings: MarketSettings,
    options: EstimatorOptions,
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs, and the sum of the returns that followed each, all within one of `ranges`."""
    horizon = options.horizon_bars
    usable = [rows for rows in ranges if len(rows) > horizon]
    count = sum(int(market.in_universe[rows.start : rows.stop - horizon].sum()) for rows in usable)
    if not count:
        raise InputError(
            f"horizon_bars is {horizon:,}, and the longest stretch of training bars has "
            f"{max(map(len, ranges)):,}. Shorten the horizon, or train on more bars."
        )
    stride, inputs, labels = -(-count // options.max_samples), [], []
    for rows in usable:
        total = np.zeros((len(rows), market.coins))
        np.cumsum(market.coin_returns(rows[1:]), axis=0, out=total[1:])
        chosen = np.arange(0, len(rows) - horizon, stride)
        values, known = _inputs(market, rows.start + chosen, scaler, settings)
        inputs.append(values)
        ahead = np.where(known, total[chosen + horizon] - total[chosen], np.nan)
        labels.append((_against_others(ahead) if settings.book == "balanced" else ahead)[known])
    if not sum(map(len, labels)):
        raise InputError("No feature has a value in the training bars. Look back less far.")
    return np.concatenate(inputs), np.concatenate(labels)


def _stakes(market: Market, rows: np.ndarray, settings: MarketSettings) -> np.ndarray:
    """The weight of a full position in each coin: (rows, coins)."""
    members = np.maximum(market.in_universe[rows].sum(axis=1, keepdims=True), 1)
    equal = np.minimum(settings.leverage / members, settings.weight_limit(market.breadth))
    return equal * market.stake_shares(settings, rows, equal * settings.initial_cash)


def _against_others(values: np.ndarray) -> np.ndarray:
    """(rows, coins) values less the mean of those in their row that are known."""
    return values - pd.DataFrame(values).mean(axis=1).to_numpy()[:, None]


def _strategy(recipe: Recipe) -> StrategySettings:
    assert recipe.strategy
    return recipe.strategy


def _inputs(
    market: Market, rows: np.ndarray, scaler: Scaler, settings: MarketSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The features as an agent would see them, and the (rows, coins) mask of those returned."""
    inputs = Simulator(market, settings, scaler, len(rows)).inputs_at(rows)
    usable = market.in_universe[rows]
    # Only where the first feature is unknown can all of them be.
    places, coins = np.nonzero(usable & np.isnan(market.features[rows, :, :1]).all(axis=2))
    usable[places, coins] = ~np.isnan(market.features[rows[places], coins]).all(axis=1)
    return inputs[usable.ravel()].astype(float), usable
