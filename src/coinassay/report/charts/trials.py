"""The trials' scores, against what they paid and against the settings they drew."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from coinassay.report.charts.style import (
    BLUE,
    INK,
    RED,
    RULE,
    label,
    legend,
    new_figure,
    percent_axis,
    styled,
)

SCORE = "Validation Sharpe ratio"
DOTS_A_ROW = 150


@styled()
def scores_by_cost(trials: pd.DataFrame, winner: str) -> Figure:
    """Each trial's `score` against its `costs_per_day`."""
    figure, axes = new_figure()
    (dots,) = axes.plot(trials.costs_per_day, trials.score, "o", color=BLUE, alpha=0.5, mew=0, ms=5)
    (best,) = axes.plot(trials.costs_per_day[winner], trials.score[winner], "D", color=RED, ms=6)
    most = max(trials.costs_per_day.max(), 1e-4)
    axes.set(xlabel="Costs a day, as a share of equity", ylabel=SCORE)
    axes.set_xlim(-0.04 * most, 1.04 * most)
    percent_axis(axes.xaxis)
    axes.locator_params(axis="x", nbins=5)
    legend(figure, {"A trial": dots, "The winner": best})
    return figure


@styled()
def scores_by_setting(scores: pd.Series, levels: Mapping[str, pd.Series]) -> Figure:
    """A row of scores for each level of each setting. `levels` holds each trial's category."""
    names: list[str] = []
    headings, dots, medians = [], [], []
    for setting, level in levels.items():
        headings.append(len(names))
        names.append(label(setting))
        for value, group in scores.groupby(level, observed=True):
            shown = group.sort_values().iloc[:: -(-len(group) // DOTS_A_ROW)]
            dots += [(score, len(names)) for score in shown]
            medians.append((group.median(), len(names)))
            names.append(label(value))
    figure, axes = new_figure(height=0.9 + 0.17 * len(names))
    (trials,) = axes.plot(*np.transpose(dots), "o", color=BLUE, alpha=0.4, mew=0, ms=4.5)
    (middles,) = axes.plot(*np.transpose(medians), "|", color=INK, mew=1.6, ms=9)
    axes.set_yticks(range(len(names)), names, fontsize=9)
    texts = axes.get_yticklabels()
    for row in headings:
        texts[row].set_fontweight("bold")
        axes.axhline(row, color=RULE, linewidth=0.8)
    axes.set(xlabel=SCORE, ylim=(len(names) - 0.3, -0.6))
    axes.tick_params(axis="y", length=0)
    axes.spines.left.set_visible(False)
    axes.grid(False)
    legend(figure, {"A trial": trials, "Median": middles})
    return figure
