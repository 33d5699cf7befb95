from datetime import timedelta

import numpy as np
import pytest

from coinassay import metrics

RETURNS = np.array([0.02, -0.01, 0.03, -0.02])


def test_a_year_of_five_minute_bars():
    assert metrics.periods_per_year(timedelta(minutes=5)) == 105_120


def test_falling_equity_has_a_negative_sharpe_ratio():
    returns = metrics.simple_returns([1000, 900, 800, 700])
    assert returns == pytest.approx([-1 / 10, -1 / 9, -1 / 8])
    assert metrics.sharpe(returns) < 0
    assert metrics.cumulative_return(returns) == pytest.approx(-0.3)
    assert metrics.max_drawdown(returns) == pytest.approx(0.3)


def test_ratios_worked_by_hand():
    assert metrics.volatility(RETURNS, 4) == pytest.approx(2 * (0.0017 / 3) ** 0.5)
    assert metrics.sharpe(RETURNS, 4) == pytest.approx(2 * 0.005 / (0.0017 / 3) ** 0.5)
    assert metrics.sortino(RETURNS) == pytest.approx(0.005 / (0.0005 / 4) ** 0.5)
    assert metrics.omega(RETURNS) == pytest.approx(5 / 3)


def test_drawdown_is_measured_from_the_last_peak():
    assert metrics.drawdown([0.25, -0.2, 0.5, -0.1]) == pytest.approx([0, 0.2, 0, 0.1])


@pytest.mark.parametrize("returns", [[0.0] * 7, [0.1] * 7, [0.3]])
def test_flat_returns_have_no_sharpe_ratio(returns):
    assert metrics.sharpe(returns) == 0


def test_ratios_without_a_loss():
    assert metrics.sortino([0.1, 0.0]) == metrics.omega([0.1, 0.0]) == np.inf
    assert (metrics.sortino([0.0, 0.0]), metrics.omega([0.0, 0.0])) == (0, 1)


@pytest.mark.parametrize(
    "name", ["sharpe", "sortino", "omega", "volatility", "cumulative_return", "max_drawdown"]
)
def test_a_matrix_is_measured_column_by_column(name):
    measure, columns = getattr(metrics, name), [RETURNS, -RETURNS, 0 * RETURNS]
    assert measure(np.column_stack(columns)) == pytest.approx([*map(measure, columns)])
