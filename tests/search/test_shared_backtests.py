from unittest.mock import patch

import pandas as pd
import pytest

from coinassay.agents import train
from coinassay.config import parse_config
from coinassay.data import write_candles
from coinassay.data.generated import generate_market
from coinassay.runs import Fit
from tests.small_run import run_here

SETTINGS = {
    "data": {"path": "candles"},
    "features": {"names": ["trend_24"], "leader": []},
    "agent": {"gradient_updates": 20, "shorten_interval": False},
    "cv": {"groups": 3},
    "search": {"seeds": 0, "space": {"gamma": [0.9, 0.95], "market.decision_bars": [4, 6]}},
}


def test_trials_that_end_as_one_agent_are_traded_once_with_the_same_result(tmp_path):
    write_candles(generate_market("drift", bars=4000, coins=2, seed=1), tmp_path / "candles")
    config = parse_config(SETTINGS, folder=tmp_path)

    def run(kept):
        with (
            patch("coinassay.agents.rl.training.LEAST_PPO_PACE", 2.0),  # so PPO never takes over
            patch("coinassay.agents.prepared.RECENT_RESULTS", kept),
            patch.object(Fit, "of", wraps=Fit.of) as backtests,
        ):
            return run_here(config, tmp_path / str(kept)).calendar, backtests.call_count

    (apart, all_backtests), (shared, fewer_backtests) = run(kept=0), run(kept=8)
    pd.testing.assert_frame_equal(shared, apart, check_exact=True)
    assert shared.T.drop_duplicates().shape[0] == 2
    assert fewer_backtests == all_backtests / 2


@pytest.mark.parametrize(
    ("strategy", "backtests", "members"),
    [
        ({"estimator": "sklearn.linear_model:Ridge"}, 3, 1),
        ({"estimator": "sklearn.tree:ExtraTreeRegressor", "max_depth": 3}, 3 + 2 * 2, 3),
    ],
)
def test_further_seeds_are_traded_only_if_they_change_the_estimator(
    tmp_path, strategy, backtests, members
):
    write_candles(generate_market("drift", bars=2000, coins=2, seed=1), tmp_path / "candles")
    settings = {name: SETTINGS[name] for name in ("data", "features", "cv")}
    config = parse_config(settings | {"strategy": strategy, "search": {"seeds": 2}}, (), tmp_path)
    with patch.object(Fit, "of", wraps=Fit.of) as traded:
        run = run_here(config, tmp_path / "run")
    assert len(run.manifest.splits) == 3
    assert (traded.call_count, run.summary.members) == (backtests, members)


SEEDED = """
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

class Projection(BaseEstimator):
    def __init__(self, random_state=None):
        self.random_state = random_state
    def fit(self, inputs, labels):
        self.fitted_with_ = self.random_state
        return self
    def transform(self, inputs):
        return inputs * np.random.default_rng(self.random_state).normal()

model = make_pipeline(Projection(), Ridge())
"""


def test_only_a_linear_model_loses_its_seed_once_fitted(tmp_path):
    (tmp_path / "mine.py").write_text(SEEDED)
    settings = {name: SETTINGS[name] for name in ("data", "features")}
    settings["strategy"] = {"path": "mine.py", "estimator": "model"}
    recipe = parse_config(settings, folder=tmp_path).recipe({})
    market = recipe.build_market(generate_market("drift", bars=600, coins=2))
    projection, ridge = train(market, [range(50, 600)], recipe, seed=7).model
    assert (projection.fitted_with_, projection.random_state, ridge.random_state) == (7, 7, 0)
