import pandas as pd
import pytest

from coinassay.errors import InputError
from coinassay.pbo import calendar_matrix, position_matrix

RETURNS = {"a": [[1, 2], [3, 4, 5], [6, 8]], "b": [[0, 0], [3, 3, 3], [0, 0]]}
DAYS = pd.date_range("2022-01-01", periods=4, tz="UTC")


def test_positions_are_averaged_over_splits():
    expected = pd.DataFrame({"a": [10 / 3, 14 / 3], "b": [1.0, 1.0]})
    pd.testing.assert_frame_equal(position_matrix(RETURNS), expected)


def test_each_bar_is_averaged_over_the_splits_that_validated_it():
    matrix = calendar_matrix(RETURNS, [DAYS[[2, 3]], DAYS[[0, 1, 2]], DAYS[[0, 3]]])
    assert matrix.to_dict("list") == {"a": [4.5, 4, 3, 5], "b": [1.5, 3, 1.5, 0]}
    assert matrix.index.equals(DAYS)


def test_returns_must_match_their_times():
    with pytest.raises(InputError, match="Trial a"):
        calendar_matrix(RETURNS, [DAYS[:3], DAYS[:2], DAYS[:2]])
