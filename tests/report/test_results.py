import numpy as np
import pandas as pd
import pytest
from scipy.stats import kruskal

from coinassay.report.results import coins_table, influence, leading, levels, periods_table


def test_the_setting_that_moves_scores_comes_first_with_scipys_p_value():
    random = np.random.default_rng(0)
    idle, width = (
        pd.Series(random.choice(["a", "b"], 50)),
        pd.Series(random.choice([8, 16, 128], 50)),
    )
    scores = (random.normal(size=50) + 2 * (width == 16)).clip(lower=0)  # many ties at 0
    table = influence(scores, {"idle": levels(idle), "width": levels(width)})
    expected = kruskal(*(group for _, group in scores.groupby(width)))
    assert table.index.tolist() == ["width", "idle"]
    assert table.loc["width"].tolist() == [
        "16",
        pytest.approx((expected.statistic - 2) / 47),
        pytest.approx(2 * expected.pvalue),
    ]
    assert table.p["idle"] > 0.05


def test_nothing_matters_when_every_score_is_the_same():
    table = influence(pd.Series([0.0] * 4), {"width": levels(pd.Series([8, 8, 16, 16]))})
    assert table.loc["width"].tolist() == ["", 0, 1]


def test_levels_are_in_numeric_order_and_many_become_quartiles():
    assert levels(pd.Series([128, 8, 16])).cat.categories.tolist() == ["8", "16", "128"]
    assert levels(pd.Series(range(1, 9))).tolist() == [
        name for name in ("1 to 2", "3 to 4", "5 to 6", "7 to 8") for _ in "ab"
    ]


@pytest.mark.parametrize(
    ("days", "heading", "first"),
    [(1500, "Year", "2020"), (500, "Quarter", "2020Q1"), (100, "Month", "2020-01")],
)
def test_periods_suit_the_span_and_compound_to_the_whole(days, heading, first):
    times = pd.date_range("2020-01-01", periods=days, tz="UTC")
    returns = pd.DataFrame({"a": np.random.default_rng(0).normal(0, 0.01, days)}, times)
    table = periods_table({"": returns[:-20], "test": returns[-20:]}).frame
    assert (table.index.name, table.index[0]) == (heading, first)
    assert table.index[-1].endswith(" test")
    assert (1 + table.a).prod() == pytest.approx((1 + returns.a).prod())


def test_the_coins_that_moved_the_result_most_come_first_and_the_rest_are_summed():
    gains = {"Validation": {"A": 0.1, "B": -0.5, "C": 0.0, "D": 0.02}, "Test": {"E": 0.3, "A": 0.1}}
    coins = coins_table(gains)
    assert coins.frame.index.tolist() == ["B", "E", "A", "D"]
    top = leading(coins, 2).frame
    assert top.index.tolist() == ["B", "E", "2 others"]
    assert top.loc["2 others"].tolist() == pytest.approx([0.12, 0.1])
