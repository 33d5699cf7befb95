"""The environment that a researcher would write in NumPy, for the peers to train on."""

import gymnasium
import numpy as np


class PlainEnv(gymnasium.Env):
    """Target weights on every bar, with features scaled beforehand."""

    def __init__(self, close: np.ndarray, features: np.ndarray, fee: float = 0.003) -> None:
        self.close, self.fee = close, fee
        features = np.nan_to_num(features).reshape(len(close), -1)
        self.features = (features - features.mean(0)) / features.std(0)
        coins = close.shape[1]
        self.action_space = gymnasium.spaces.Box(-1, 1, (coins,))
        self.observation_space = gymnasium.spaces.Box(-99, 99, (1 + coins + features.shape[1],))

    def reset(self, *, seed=None, options=None):
        self.row, self.cash, self.holdings = 0, 1e6, np.zeros(self.close.shape[1])
        return self._observe()[0], {}

    def _observe(self):
        values = self.holdings * self.close[self.row]
        equity = self.cash + values.sum()
        parts = [[self.cash / equity], values / equity, self.features[self.row]]
        return np.concatenate(parts, dtype=np.float32), equity

    def step(self, action):
        prices = self.close[self.row]
        values = self.holdings * prices
        before = self.cash + values.sum()
        change = np.clip(action, 0, 1) * (2 / len(prices)) * before - values
        sells, buys = np.maximum(-change, 0), np.maximum(change, 0)
        self.cash += sells.sum() * (1 - self.fee)
        buys *= min(1.0, self.cash / (buys.sum() * (1 + self.fee) + 1e-9))
        self.cash -= buys.sum() * (1 + self.fee)
        self.holdings += (buys - sells) / prices
        self.row += 1
        observation, equity = self._observe()
        return (
            observation,
            float(np.log(equity / before)),
            False,
            self.row == len(self.close) - 1,
            {},
        )
