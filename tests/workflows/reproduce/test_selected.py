from dataclasses import replace
from unittest.mock import patch

import pytest

from coinassay.errors import DivergedError, InputError
from coinassay.report.paper.tables import selected_seeds
from coinassay.workflows.reproduce import selected
from coinassay.workflows.reproduce.studies import describe_scale
from tests.small_run import InProcess


def train_here(study, fits, out):
    pool = InProcess()
    with patch.object(selected, "open_workers", pool.open):
        selected.train_selected(study, fits, out)
    return [str(task) for task in pool.tasks]


def narrowed(fit, width=8):
    agent = fit.recipe.agent.model_copy(update={"width": width})
    return replace(fit, recipe=fit.recipe.model_copy(update={"agent": agent}))


def test_the_fits_are_the_published_settings(candles, tiny):
    study, fits = selected.plan_selected(candles, overrides=tiny[:3])
    agents = [fit.recipe.agent for fit in fits]
    assert [(agent.algorithm, agent.width, agent.steps) for agent in agents[::5]] == [
        ("ppo", 1024, 45_000),
        ("sac", 1024, 45_000),
        ("td3", 2048, 60_000),
    ]
    assert [fit.seed for fit in fits] == 3 * [0, 1, 2, 3, 4]
    assert {fit.rows for fit in fits} == {study.manifest.train}


def test_it_resumes_counts_divergence_and_refuses_other_settings(candles, tiny, tmp_path):
    study, fits = selected.plan_selected(candles, 2, tiny)
    fits = [narrowed(fit) for fit in fits]
    with pytest.raises(InputError, match="No fit"):
        selected.measure_selected(study, fits, tmp_path)
    with patch.object(selected, "train", side_effect=DivergedError):
        assert train_here(study, fits[-1:], tmp_path) == ["TD3, seed 1"]
    assert len(train_here(study, fits, tmp_path)) == 5
    assert not train_here(study, fits, tmp_path)
    with pytest.raises(InputError, match="other settings"):
        train_here(study, [narrowed(fits[0], 16)], tmp_path)

    measured = selected.measure_selected(study, fits, tmp_path, candles.parent / "cvi.csv")
    summary = selected_seeds(measured, describe_scale("paper"))["selected"].frame
    assert summary["Diverged"].to_dict() == {"PPO": 0, "TD3": 1, "SAC": 0}
    first, second = measured["Return"]["PPO"]
    assert first != second
    assert summary["Return"]["PPO"] == pytest.approx((first + second) / 2)
    assert summary["Return, published"]["SAC"] == -0.5948
    assert summary["Volatility, published"]["SAC"] == 3.78e-3
    assert summary["Return"]["PPO"] != summary["Return, CVIX rule"]["PPO"]
