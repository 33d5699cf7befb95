"""The market as a gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from coinassay.data import Candles
from coinassay.data.features import FeatureSettings, Scaler, compute_features
from coinassay.envs.market import build_market
from coinassay.envs.settings import MarketSettings
from coinassay.envs.simulator import Simulator, spaces
from coinassay.errors import InputError


class TradingEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """One portfolio; an episode is all the candles after the features' warm-up.

    Without candles it trades a generated market with a planted drift. Without a scaler it fits
    one on these candles, so give a test environment the training environment's `scaler`.
    """

    def __init__(
        self,
        candles: Candles | None = None,
        settings: MarketSettings | None = None,
        features: FeatureSettings | None = None,
        scaler: Scaler | None = None,
    ) -> None:
        if candles is None:
            from coinassay.data.generated import generate_market

            candles = generate_market("drift", bars=5_000)
        settings, features = settings or MarketSettings(), features or FeatureSettings()
        self.rows = range(features.warmup_bars, len(candles))
        if len(self.rows) < 2:
            raise InputError(
                f"The features take {self.rows.start:,} bars to warm up, and there are only "
                f"{len(candles):,}. Give more candles or shorter features."
            )
        market = build_market(candles, compute_features(candles, features), settings)
        self.scaler = scaler or Scaler.fit(market.features, market.close, [self.rows], features)
        self._close = market.close
        self._simulator = Simulator(market, settings, self.scaler, portfolios=1)
        size = self._simulator.observe().shape[1]
        self.observation_space, self.action_space = spaces(size, market.coins)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._simulator.start(0, self.rows.start, self.rows.stop)
        return self._simulator.observe()[0], self._info()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = float(self._simulator.step(np.asarray(action)[None]).sum())
        # Running out of data truncates an episode: the portfolio still has a future.
        truncated = bool(self._simulator.finished[0])
        return self._simulator.observe()[0], reward, False, truncated, self._info()

    def _info(self) -> dict[str, Any]:
        books = self._simulator.books
        cash, holdings, row = float(books.cash[0]), books.holdings[0].copy(), int(books.row[0])
        equity = cash + float(holdings @ self._close[row])
        return {"row": row, "cash": cash, "holdings": holdings, "equity": equity}
