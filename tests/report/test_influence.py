import numpy as np
import pandas as pd
import pytest
from scipy.stats import kruskal

from coinassay.report.influence import influence, levels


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
