"""A few cases from each row of the calibration, and the leak that no returns can reveal."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from coinassay.cv import CvSettings
from coinassay.pbo import judge


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module


@pytest.mark.parametrize(("table", "accepted"), [("NO_EDGE", False), ("REAL_EDGE", True)])
def test_every_row_of_the_calibration(script, table, accepted):
    calibrate = script("calibrate")
    mistakes = [
        name
        for name, scenario in getattr(calibrate, table).items()
        for evidence in calibrate.samples(name, scenario, count=3, seed=1)
        if judge(evidence).accepted != accepted
    ]
    assert len(mistakes) <= 2, mistakes


def below_the_training_mean(script, seed, method):
    """Hold more when a random walk is below its mean over the training rows."""
    market = np.random.default_rng(seed).normal(0, 0.002, 10_000)
    price = np.r_[0, market.cumsum()[:-1]]
    splits = CvSettings(method=method).splits(range(10_000), purge_bars=500)
    gaps = np.array([price[s.train_rows].mean() - price[s.validation_rows] for s in splits])
    weights = [np.clip(0.5 + gain * gaps, 0, 1) for gain in (2, 3, 4, 5)]
    cross_trained = method != "walk_forward"
    return script("calibrate_searches").evidence(market, splits, weights, 0, cross_trained, True)


def test_price_levels_leak_across_cpcv_groups_and_are_never_accepted(script):
    cases = [below_the_training_mean(script, seed, "cpcv") for seed in range(60)]
    leads = [(case.calendar - case.passive)["0"] for case in cases]
    assert np.mean([lead.mean() / lead.sem() for lead in leads]) > 1
    verdicts = [judge(case) for case in cases]
    assert not any(verdict.accepted for verdict in verdicts)
    assert sum("price levels" in verdict.checks[1].reason for verdict in verdicts) > 30


def test_the_same_rule_has_no_edge_under_walk_forward(script):
    cases = [below_the_training_mean(script, seed, "walk_forward") for seed in range(60)]
    assert np.mean([judge(case).accepted for case in cases]) <= 0.05
