from dataclasses import replace

import numpy as np
import pytest

from coinassay.data import listings
from tests.markets import candles_by_hand, featureless


def halting_candles():
    """Coins that list late, stand still for some bars, and jump by enough to break."""
    rng = np.random.default_rng(0)
    close = np.cumprod(rng.choice([1, 1, 1.01, 4, 0.25], (200, 3)), axis=0)
    close[:20, 1] = np.nan
    return candles_by_hand(close, volume=rng.choice([0, 1], close.shape))


def assert_same(found, expected):
    np.testing.assert_array_equal(found.trades, expected.trades)
    np.testing.assert_array_equal(found.first_bars, expected.first_bars)


@pytest.mark.parametrize("cells", [1, 6, 21])
def test_the_size_of_the_blocks_changes_nothing(monkeypatch, cells):
    whole = halting_candles().listings
    assert whole.first_bars.sum() > 20
    monkeypatch.setattr(listings, "BLOCK_CELLS", cells)
    assert_same(halting_candles().listings, whole)


@pytest.mark.parametrize(("stop", "coins"), [(15, 2), (120, 3)])
def test_an_earlier_market_has_the_listings_that_its_candles_would_have_alone(stop, coins):
    candles = featureless(halting_candles()).until(stop).candles
    assert candles.listings.trades.shape == (stop, coins)
    assert_same(candles.listings, replace(candles).listings)
