"""For rules.py: the peer's own job, done with coinassay's simulator. It checks and judges nothing.

python simulated_rules.py HOURLY WINDOW...
"""

import sys
from dataclasses import dataclass
from multiprocessing import get_context

from coinassay.data import load_candles
from coinassay.envs import MarketSettings, backtest, build_market
from coinassay.features import Features
from coinassay.metrics import sharpe

SETTINGS = MarketSettings(fee=0.001, decision_bars=1, liquidity="unlimited", min_order=0)
candles = load_candles(sys.argv[1])
candles = candles[: len(candles) * 3 // 4]
market = build_market(candles, Features.none(candles.close.shape), SETTINGS)
close = market.frames["close"]


@dataclass
class Trend:
    window: int
    settings = SETTINGS

    def targets(self, market, episodes):
        weights = ((close > close.rolling(self.window).mean()) / close.shape[1]).to_numpy()
        return [weights[rows.start - 1 : rows.stop - 1] for rows in episodes]


def sharpe_ratio(window: int) -> float:
    (ledger,) = backtest(Trend(window), market, [range(1, len(candles))])
    return sharpe(ledger.returns, candles.periods_per_year)


if __name__ == "__main__":
    with get_context("fork").Pool(2) as pool:
        print(max(pool.map(sharpe_ratio, map(int, sys.argv[2:]), chunksize=1)))
