"""Money over time: returns, drawdowns, holdings and the cost of trading."""

from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coinassay.report.style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    RED,
    colour,
    days,
    label,
    legend,
    new_figure,
    percent_axis,
    styled,
    thinned,
    time_axis,
)

Curves = Mapping[str, pd.Series]

AREA_BUCKETS = 150
LOG_SCALE_RETURN = 19  # beyond twenty times the stake, a linear axis hides all but the end
SMALLEST_SPAN = 0.001  # so that a flat line is not magnified into noise


@styled()
def cumulative_returns(
    agents: Curves,
    baselines: Curves | None = None,
    *,
    overlay: pd.Series | None = None,
    threshold: float | None = None,
) -> Figure:
    """Agents in colour and baselines in grey, each a cumulative return with times of its own.

    `overlay`, such as a risk index, is drawn with its `threshold` against a right-hand axis.
    """
    figure, axes = new_figure()
    baselines = baselines or {}
    if max(curve.max() for curve in (*agents.values(), *baselines.values())) > LOG_SCALE_RETURN:
        entries = _lines(axes, agents, baselines, lambda curve: 1 + curve)
        axes.set(yscale="log", ylabel="Value, as a multiple of the start")
        axes.yaxis.set_major_formatter("{x:,g}×")
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        entries = _lines(axes, agents, baselines, lambda curve: curve)
        axes.axhline(0, color=GREY, linewidth=0.6, zorder=1)
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, -SMALLEST_SPAN), max(high, SMALLEST_SPAN))
        axes.set_ylabel("Cumulative return")
        percent_axis(axes.yaxis)
    if overlay is not None:
        entries += _overlay(axes, overlay, threshold)
    legend(figure, entries)
    return figure


@styled()
def drawdowns(agents: Curves, baselines: Curves) -> Figure:
    """Each curve is the positive share lost since the peak, and is drawn downwards."""
    figure, axes = new_figure()
    entries = _lines(axes, agents, baselines, lambda curve: -curve)
    deepest = min(axes.get_ylim()[0], -SMALLEST_SPAN)
    axes.set(ylim=(deepest, -0.03 * deepest), ylabel="Below the previous peak")
    percent_axis(axes.yaxis)
    legend(figure, entries)
    return figure


@styled()
def holdings(weights: pd.DataFrame) -> Figure:
    """Each coin's share of the equity, stacked. Of many coins, the least held are joined."""
    figure, axes = new_figure()
    edges, means = _buckets(weights)
    held = means.mean().sort_values(ascending=False, kind="stable").loc[lambda mean: mean > 0]
    named = held.index if len(held) <= len(COLOURS) else held.index[: len(COLOURS) - 1]
    layers = [(label(coin), means[coin], colour(number)) for number, coin in enumerate(named)]
    if others := list(held.index[len(named) :]):
        layers.append((f"{len(others)} others", means[others].sum(axis=1), "#b6bcc4"))
    entries, floor = [], np.zeros(len(means))
    for name, shares, shade in layers:
        top = floor + shares.to_numpy()
        entries.append((name, axes.stairs(top, edges, baseline=floor, fill=True, color=shade)))
        floor = top
    axes.set(xlim=edges[[0, -1]], ylim=(0, 1), ylabel="Share of equity")
    percent_axis(axes.yaxis)
    time_axis(axes)
    if entries:
        legend(figure, entries)
    return figure


@styled()
def trading(turnover: pd.Series, fees: pd.Series) -> Figure:
    """Turnover as a daily rate, and the running sum of `fees`. Both are given as shares a bar."""
    figure, axes = new_figure()
    bars_per_day = pd.Timedelta(days=1) / (turnover.index[1] - turnover.index[0])
    edges, means = _buckets(turnover.to_frame(), multiple=max(1, round(bars_per_day)))
    bars = axes.stairs(means.iloc[:, 0] * bars_per_day, edges, fill=True, color=BLUE, alpha=0.45)
    right, paid = _right_axis(axes), thinned(fees.cumsum())
    (line,) = right.plot(days(paid.index), paid, color=RED)
    for side, name in ((axes, "Turnover a day"), (right, "Fees so far")):
        side.set(ylim=(0, max(side.get_ylim()[1], SMALLEST_SPAN)), ylabel=name)
        percent_axis(side.yaxis)
    axes.set_xlim(*edges[[0, -1]])
    time_axis(axes)
    legend(figure, {"Turnover (left)": bars, "Fees (right)": line})
    return figure


def _lines(
    axes: Axes, agents: Curves, baselines: Curves, height: Callable[[pd.Series], pd.Series]
) -> list[tuple[str, Artist]]:
    dashes = ("-", "--", ":")
    looks: list[dict[str, Any]] = [
        {"color": colour(number), "linestyle": dashes[number // len(COLOURS) % 3], "zorder": 3}
        for number in range(len(agents))
    ]
    greys = cycle([("#a4abb4", "-"), (INK, "--"), (GREY, ":"), (INK, "-.")])
    looks += [
        {"color": shade, "linestyle": dash, "linewidth": 0.9}
        for (shade, dash), _ in zip(greys, baselines, strict=False)
    ]
    entries: list[tuple[str, Artist]] = []
    for (name, curve), look in zip((*agents.items(), *baselines.items()), looks, strict=True):
        points = thinned(curve.dropna())
        entries.append((name, axes.plot(days(points.index), height(points), **look)[0]))
    time_axis(axes)
    return entries


def _overlay(axes: Axes, series: pd.Series, threshold: float | None) -> list[tuple[str, Artist]]:
    start, end = axes.get_xlim()
    times = days(series.index)
    points = thinned(series[(times >= start) & (times <= end)].dropna())
    right, name, shade = _right_axis(axes), label(series.name), "#8c6d31"
    (line,) = right.step(days(points.index), points, where="post", color=shade, lw=0.8, alpha=0.7)
    if threshold is not None:
        right.axhline(threshold, color=shade, linestyle=":", linewidth=0.8)
    right.set(xlim=(start, end), ylabel=name)
    return [(f"{name} (right)", line)]


def _right_axis(axes: Axes) -> Axes:
    right = axes.twinx()
    right.grid(False)
    right.spines.right.set_visible(True)
    return right


def _buckets(frame: pd.DataFrame, multiple: int = 1) -> tuple[np.ndarray, pd.DataFrame]:
    """The edges in time of stretches of a `multiple` of rows, and the means over them."""
    size = multiple * -(-len(frame) // (multiple * AREA_BUCKETS))
    times = days(frame.index)
    edges = np.append(times[::size], 2 * times[-1] - times[-2])
    return edges, frame.groupby(np.arange(len(frame)) // size).mean()
