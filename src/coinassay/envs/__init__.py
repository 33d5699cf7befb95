"""The multi-coin market. Importing this package registers `coinassay/Trading-v0`."""

import gymnasium

from coinassay.envs.backtest import Planner, Policy, backtest
from coinassay.envs.gym import TradingEnv
from coinassay.envs.ledger import Ledger
from coinassay.envs.market import Market, build_market
from coinassay.envs.settings import MarketSettings
from coinassay.envs.simulator import Simulator

__all__ = [
    "Ledger",
    "Market",
    "MarketSettings",
    "Planner",
    "Policy",
    "Simulator",
    "TradingEnv",
    "backtest",
    "build_market",
]

gymnasium.register("coinassay/Trading-v0", entry_point="coinassay.envs.gym:TradingEnv")
