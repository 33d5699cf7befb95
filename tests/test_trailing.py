import numpy as np
import pandas as pd
import pytest

from coinassay.trailing import trailing_count, trailing_mean, trailing_min, trailing_sum


def test_by_hand():
    table = np.array([[1.0], [np.nan], [4.0], [2.0], [np.inf], [np.nan]])
    np.testing.assert_array_equal(trailing_sum(table, 2)[:, 0], [1, 1, 4, 6, 2, 0])
    np.testing.assert_array_equal(trailing_count(table, 2)[:, 0], [1, 1, 1, 2, 1, 0])
    np.testing.assert_array_equal(trailing_mean(table, 2)[:, 0], [1, 1, 4, 3, 2, np.nan])
    np.testing.assert_array_equal(trailing_min(table, 2)[:, 0], [1, 1, 4, 2, 2, np.nan])


@pytest.mark.parametrize("bars", [1, 3, 7, 50, 60])
def test_it_agrees_with_pandas(bars):
    rng = np.random.default_rng(bars)
    table = np.where(rng.random((50, 4)) < 0.3, np.nan, rng.normal(size=(50, 4)))
    frame = pd.DataFrame(table)
    np.testing.assert_allclose(trailing_sum(table, bars), frame.rolling(bars, 0).sum(), atol=1e-12)
    np.testing.assert_array_equal(trailing_min(table, bars), frame.rolling(bars, 1).min())
    means = trailing_mean(np.asfortranarray(table), bars)
    np.testing.assert_allclose(means, frame.rolling(bars, 1).mean(), atol=1e-12)


def test_a_huge_value_leaves_no_trace():
    table = np.array([1e30, 1, 1, 1, 1, 1, 1, 1])[:, None]
    assert trailing_sum(table, 3)[3:, 0].tolist() == [3] * 5
