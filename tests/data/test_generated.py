import numpy as np
import pytest

from coinassay.data.generated import EDGES, NO_EDGE, generate_market, lifelike_candles
from coinassay.data.planting import flip_signs


def predictability(candles):
    """The largest |t| of any coin's last 24 bars as a forecast of any coin's next bar."""
    log_close = np.log(candles.close)
    past, following = log_close[24:-1] - log_close[:-25], np.diff(log_close, axis=0)[24:]
    products = (past - past.mean(0))[:, :, None] * following[:, None, :]
    return abs(products.mean(0) / products.std(0)).max() * len(products) ** 0.5


@pytest.mark.parametrize("kind", [*EDGES, *NO_EDGE])
def test_only_markets_with_an_edge_are_predictable_and_flipping_removes_it(kind):
    candles = generate_market(kind, bars=20_000, coins=2)
    assert (predictability(candles) > 4) == (kind in EDGES)
    assert predictability(flip_signs(candles)) < 4


def test_the_drift_has_its_stated_size():
    returns = np.diff(np.log(generate_market("drift", bars=100_000).close), axis=0)
    assert returns.std() == pytest.approx(np.hypot(0.003, 0.0008), rel=0.01)
    assert np.mean(returns[50:] * returns[:-50]) == pytest.approx(0.0008**2 * 0.99**50, rel=0.1)


@pytest.mark.parametrize("bar", ["1h", "1D"])
def test_lifelike_candles_move_as_stated(bar):
    candles = lifelike_candles(years=10, coins=6, bar=bar)
    returns = np.diff(np.log(candles.close), axis=0)
    assert returns.std() * candles.periods_per_year**0.5 == pytest.approx(0.85, rel=0.2)
    assert np.corrcoef(returns.T)[0, 1:].mean() == pytest.approx(0.65, abs=0.07)
    assert np.mean(returns**4) / returns.var() ** 2 > 6
