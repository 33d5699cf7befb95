"""An example without an agent: 35 moving-average rules on the S&P 500 (`pip install arch`)."""

from itertools import product

import numpy as np
import pandas as pd
from arch.data import sp500

from coinassay.pbo import VerdictSettings, diagnose, judge, matrix_evidence

FAST, SLOW = (5, 10, 20, 30, 40), (50, 60, 80, 100, 120, 150, 200)


def strategy_returns() -> pd.DataFrame:
    """Daily returns of going long while the fast average is above the slow one, else short."""
    index = sp500.load()["Adj Close"].pct_change().dropna()
    price = (1 + index).cumprod()
    returns = {"index": index}
    for fast, slow in product(FAST, SLOW):
        position = np.sign(price.rolling(fast).mean() - price.rolling(slow).mean()).fillna(0)
        returns[f"ma_{fast}_{slow}"] = position.shift() * index
    return pd.DataFrame(returns).tail(5_020)


def main() -> None:
    returns = strategy_returns()
    print(diagnose(returns, blocks=10, benchmark="index"), end="\n\n")
    print(judge(matrix_evidence(returns, benchmark="index"), VerdictSettings(blocks=10)))


if __name__ == "__main__":
    main()
