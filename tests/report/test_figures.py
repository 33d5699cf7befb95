import matplotlib
import numpy as np
import pandas as pd
import pytest

from coinassay.cv import CombinatorialPurgedCV, WalkForward
from coinassay.pbo import cscv
from coinassay.report.curves import cumulative_returns, holdings, trading
from coinassay.report.figures import logit_distributions, split_parts
from coinassay.report.style import days, styled, svg, thinned

TIMES = pd.date_range("2022-05-01", periods=72, freq="h", tz="UTC")


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize("length", range(1, 20, 3))
def test_a_legend_of_wide_letters_stays_inside_its_figure(length):
    with styled():
        figure = cumulative_returns(
            {end.rjust(length, "W"): pd.Series(0.0, TIMES) for end in "ABC"}
        )
        figure.draw_without_rendering()
    assert figure.legends[0].get_window_extent().x1 <= figure.bbox.x1


@pytest.mark.parametrize("trials", [2, 5, 50])
def test_the_shaded_side_of_the_logits_is_the_pbo(trials):
    result = cscv(np.random.default_rng(trials).normal(0, 0.01, (200, trials)), blocks=8)
    shares, edges, _ = logit_distributions({"a": result}).axes[0].patches[-1].get_data()
    assert shares[edges[1:] <= 0].sum() == pytest.approx(result.pbo)


def test_the_purge_and_embargo_lie_around_each_validation_group():
    splits = CombinatorialPurgedCV(5, 2, purge_bars=1, embargo_bars=2).splits(range(100))
    apart, touching = split_parts(splits[5], 1), split_parts(splits[4], 1)
    assert apart["Validation"] == [range(20, 40), range(60, 80)]
    assert apart["Purge"] == [range(19, 20), range(40, 41), range(59, 60), range(80, 81)]
    assert apart["Embargo"] == [range(41, 43), range(81, 83)]
    assert touching["Purge"] == [range(19, 20), range(60, 61)]
    forward = split_parts(WalkForward(5, 2, purge_bars=1, embargo_bars=2).splits(range(100))[0], 1)
    assert (forward["Purge"], forward["Embargo"]) == ([range(59, 60)], [])


@pytest.mark.filterwarnings("error")
def test_any_span_of_time_gets_a_few_ticks():
    axes = cumulative_returns({"a": pd.Series(0.0, TIMES)}).axes[0]
    start = axes.get_xlim()[0]
    for span in np.geomspace(0.02, 7_000, 200):
        axes.set_xlim(start, start + span)
        assert 2 <= len(axes.get_xticks()) <= 7


@pytest.mark.parametrize("month_end", ["2020-02-29", "2021-02-28", "2022-05-31"])
def test_ticks_do_not_crowd_at_the_end_of_a_month(month_end):
    axes = cumulative_returns({"a": pd.Series(0.0, TIMES)}).axes[0]
    (middle,) = days([month_end])
    for span in range(3, 90):
        axes.set_xlim(middle - span / 2, middle + span / 2)
        assert np.diff(axes.get_xticks()).min() > span / 9


def test_thinning_keeps_the_ends_and_a_crash_of_one_bar():
    series = pd.Series(np.random.default_rng(0).normal(size=250_000))
    series[[123_457, 200_001]] = -50, 50
    points = thinned(series)
    assert len(points) < 1_000
    assert {0, 123_457, 200_001, 249_999} <= set(points.index)
    assert points.index.is_monotonic_increasing


def test_a_name_is_neither_a_formula_nor_hidden_whatever_the_users_settings():
    names = [r"$\nonsense$", "_private", "bell\a"]
    with matplotlib.rc_context({"text.usetex": True, "timezone": "Asia/Kolkata"}):
        figure = cumulative_returns({name: pd.Series(0.0, TIMES) for name in names})
        text = svg(figure)
    assert legend_of(figure) == [r"$\nonsense$", "_private", "bell "]
    assert r">$\nonsense$<" in text
    assert text == svg(cumulative_returns({name: pd.Series(0.0, TIMES) for name in names}))


def heights(area):
    return area.get_paths()[0].vertices[:, 1]


def test_a_hundred_coins_stack_to_the_share_invested():
    weights = pd.DataFrame([np.arange(100) / 9_900] * 72, TIMES).add_prefix("C")
    figure = holdings(weights)
    assert legend_of(figure) == ["C99", "C98", "C97", "C96", "C95", "C94", "93 others"]
    assert heights(figure.axes[0].collections[-1]).max() == pytest.approx(0.5)


def test_shorts_stack_downwards_and_leverage_is_not_cut_off():
    axes = holdings(pd.DataFrame({"A": 2.5, "B": -0.75, "C": -0.5}, TIMES)).axes[0]
    drawn = np.concatenate([heights(area) for area in axes.collections])
    assert (drawn.min(), drawn.max()) == (-1.25, 2.5)
    assert axes.get_ylim()[0] <= -1.25 < 2.5 <= axes.get_ylim()[1]


def test_turnover_is_summed_by_day_and_payments_accumulate():
    turnover = pd.Series(0.0, TIMES)
    turnover.iloc[[3, 5, 60]] = 0.5, 0.25, 1
    left, right = trading(turnover, {"Costs": 0.003 * turnover, "Funding": -turnover}).axes
    assert np.unique(heights(left.collections[0])) == pytest.approx([0, 0.75, 1])
    assert [line.get_ydata()[-1] for line in right.lines] == pytest.approx([0.00525, -1.75])
    assert right.get_ylim()[0] <= -1.75


def test_great_gains_get_a_log_scale_and_an_overlay_keeps_to_the_period():
    risk = pd.Series(80.0, pd.date_range("2022-01-01", "2022-12-31", tz="UTC"), name="CVIX")
    gains = pd.Series(np.geomspace(1, 1e4, 72) - 1, TIMES)
    left, right = cumulative_returns({"a": gains}, overlay=risk, threshold=90.1).axes
    assert left.get_yscale() == "log"
    assert np.ptp(right.get_xlim()) == pytest.approx(71 / 24)
