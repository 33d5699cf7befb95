import numpy as np
import pytest

from coinassay.data.generated import EDGES, NO_EDGE, generate_market, shuffle_candles
from coinassay.errors import InputError


def predictability(candles):
    """The largest |t| of any coin's last 24 bars as a forecast of any coin's next bar."""
    log_close = np.log(candles.close)
    past, following = log_close[24:-1] - log_close[:-25], np.diff(log_close, axis=0)[24:]
    products = (past - past.mean(0))[:, :, None] * following[:, None, :]
    return abs(products.mean(0) / products.std(0)).max() * len(products) ** 0.5


@pytest.mark.parametrize("kind", [*EDGES, *NO_EDGE])
def test_only_markets_with_an_edge_are_predictable_and_shuffling_removes_it(kind):
    candles = generate_market(kind, bars=20_000, coins=2)
    assert (predictability(candles) > 4) == (kind in EDGES)
    assert predictability(shuffle_candles(candles)) < 4


def test_the_drift_has_its_stated_size():
    returns = np.diff(np.log(generate_market("drift", bars=100_000).close), axis=0)
    assert returns.std() == pytest.approx(np.hypot(0.003, 0.0008), rel=0.01)
    assert np.mean(returns[50:] * returns[:-50]) == pytest.approx(0.0008**2 * 0.99**50, rel=0.1)


def test_shuffling_keeps_whole_bars_and_their_coins_together():
    candles = generate_market("clusters", bars=200, coins=3)
    shuffled = shuffle_candles(candles)
    source = np.array([candles.volume[:, 0].tolist().index(v) for v in shuffled.volume[:, 0]])
    assert sorted(source) == list(range(1, 200)) != source.tolist()
    for name in ("open", "high", "low", "close"):
        moved = getattr(shuffled, name)[1:] / shuffled.close[:-1]
        np.testing.assert_allclose(
            moved, (getattr(candles, name)[source] / candles.close[source - 1])[1:]
        )


def test_a_coin_that_has_not_listed_cannot_be_shuffled():
    candles = generate_market("noise", bars=200, coins=3)
    candles.close[:, 1] = np.nan
    with pytest.raises(InputError, match="COIN1 has too few bars"):
        shuffle_candles(candles)
