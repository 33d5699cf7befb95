import numpy as np
import pytest

from coinassay import pbo
from coinassay.errors import InputError


@pytest.mark.parametrize(("trials", "expected"), [(100, 0.9004), (46, 0.9505)])
def test_deflated_sharpe(trials, expected):
    value = pbo.deflated_sharpe(
        2.5 / 250**0.5, 1250, trials=trials, variance=0.5 / 250, skew=-3, kurtosis=10
    )
    assert value == pytest.approx(expected, abs=5e-5)


def test_expected_maximum():
    assert pbo.expected_max_sharpe(100, 0.5 / 250) == pytest.approx(0.1132, abs=5e-5)
    assert pbo.expected_max_sharpe(1) == pbo.expected_max_sharpe(1.01) == 0


@pytest.mark.parametrize(
    ("periods", "skew", "kurtosis", "expected"),
    [(24, -2.448, 10.164, 0.913), (24, 0, 3, 0.982), (36, -2.448, 10.164, 0.953)],
)
def test_probabilistic_sharpe(periods, skew, kurtosis, expected):
    value = pbo.probabilistic_sharpe(1.585 / 12**0.5, periods, skew=skew, kurtosis=kurtosis)
    assert value == pytest.approx(expected, abs=5e-4)


@pytest.mark.parametrize(("per_year", "years"), [(250, 2.73), (52, 2.83), (12, 3.24)])
def test_min_track_record(per_year, years):
    periods = pbo.min_track_record(2 / per_year**0.5, benchmark=1 / per_year**0.5)
    assert periods / per_year == pytest.approx(years, abs=5e-3)


@pytest.mark.parametrize(("trials", "years"), [(45, 5.00), (7, 1.92)])
def test_min_backtest_length(trials, years):
    assert pbo.min_backtest_length(1, trials) == pytest.approx(years, abs=5e-3)


def test_no_length_proves_a_losing_record():
    assert pbo.min_track_record(-0.1) == pbo.min_backtest_length(-0.1, 5) == np.inf


def test_excess_kurtosis_is_caught():
    with pytest.raises(InputError, match="raw kurtosis"):
        pbo.probabilistic_sharpe(0.1, 100, kurtosis=0)


def test_effective_trials_follow_the_mean_correlation():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(500, 10)) + rng.normal(size=(500, 1))
    correlation = np.corrcoef(matrix.T)[np.triu_indices(10, 1)].mean()
    with_cash = np.column_stack([matrix, np.zeros(500)])
    assert pbo.effective_trials(with_cash) == pytest.approx(correlation + (1 - correlation) * 10)
    assert pbo.effective_trials(np.tile(matrix[:, :1], 6)) == pytest.approx(1)
