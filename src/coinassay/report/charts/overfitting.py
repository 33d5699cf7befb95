"""What CSCV found: how the trial that wins on one half of the data fares on the other."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from coinassay.pbo import Overfitting
from coinassay.report.charts.style import (
    BLUE,
    GREY,
    INK,
    colour,
    label,
    legend,
    new_figure,
    percent_axis,
    styled,
)

BINS_A_SIDE = 8
SCATTER_POINTS = 1_000


@styled()
def logit_distributions(results: Mapping[str, Overfitting]) -> Figure:
    """A histogram of each result's logits. The share on the shaded side is its PBO."""
    figure, axes = new_figure()
    reach = 1.02 * np.log(max(result.trials for result in results.values()))
    edges = reach * np.arange(-BINS_A_SIDE, BINS_A_SIDE + 1) / BINS_A_SIDE
    axes.axvspan(-reach, 0, color=GREY, alpha=0.08, linewidth=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    entries = []
    for number, (name, result) in enumerate(results.items()):
        # Mirrored, so that a logit of exactly 0 falls on the overfitted side, as in the PBO.
        counts = np.histogram(-result.logits, edges)[0][::-1]
        steps = axes.stairs(
            counts / counts.sum(),
            edges,
            fill=True,
            facecolor=to_rgba(colour(number), 0.3 / len(results)),
            edgecolor=colour(number),
            linewidth=1.2,
        )
        entries.append((f"{label(name)}: PBO {result.pbo:.1%}", steps))
    axes.set(xlim=(-reach, reach), ylabel="Share of combinations")
    axes.set_xlabel("Logit λ of the winner's rank out of sample")
    axes.locator_params(axis="x", nbins=7, steps=[1, 2, 5, 10])
    axes.set_ylim(0, 1.12 * axes.get_ylim()[1])
    axes.text(0.02, 0.98, "Overfitted", color=GREY, va="top", transform=axes.transAxes)
    percent_axis(axes.yaxis)
    legend(figure, entries)
    return figure


@styled()
def degradation(result: Overfitting, periods_per_year: float) -> Figure:
    """The winner's annualised Sharpe ratio out of sample, against that in sample."""
    figure, axes = new_figure()
    scale, count = np.sqrt(periods_per_year), len(result.in_sample)
    shown = np.random.default_rng(0).choice(count, min(count, SCATTER_POINTS), replace=False)
    inside, outside = scale * result.in_sample[shown], scale * result.out_of_sample[shown]
    axes.axhline(0, color=GREY, linewidth=0.8)
    (points,) = axes.plot(inside, outside, "o", color=BLUE, alpha=0.35, markersize=3, mew=0)
    entries = {"A combination" if count == len(shown) else f"{len(shown):,} of {count:,}": points}
    if result.degradation:
        slope, intercept = result.degradation
        ends = np.array([inside.min(), inside.max()])
        (line,) = axes.plot(ends, slope * ends + scale * intercept, INK)
        entries[f"Fit, slope {slope:z.2f}"] = line
    axes.set(xlabel="Sharpe ratio in sample", ylabel="Sharpe ratio out of sample")
    legend(figure, entries)
    return figure


@styled()
def dominance(result: Overfitting, periods_per_year: float) -> Figure:
    """The distribution functions, out of sample, of the winner and of the average trial."""
    figure, axes = new_figure()
    shares = np.linspace(0, 1, 201)
    curves = {
        "The winner": (result.out_of_sample, BLUE, "-"),
        "The average trial": (result.out_of_sample_mean, GREY, "--"),
    }
    entries = {}
    for name, (ratios, shade, dashes) in curves.items():
        quantiles = np.sqrt(periods_per_year) * np.quantile(ratios, shares, method="inverted_cdf")
        (entries[name],) = axes.step(quantiles, shares, color=shade, linestyle=dashes)
    axes.set(xlabel="Sharpe ratio out of sample", ylabel="Share at or below", ylim=(0, 1.02))
    percent_axis(axes.yaxis)
    legend(figure, entries)
    return figure


@styled()
def pbo_history(curves: Mapping[str, pd.Series], limit: float) -> Figure:
    """PBO against the number of trials. Each curve is a result of `pbo_by_trials`."""
    figure, axes = new_figure()
    entries = {}
    for number, (name, curve) in enumerate(curves.items()):
        look = "o--" if number else "o-"
        (entries[name],) = axes.plot(curve.index, curve, look, color=colour(number), ms=3)
    entries["Limit"] = axes.axhline(limit, color=INK, linestyle=":", linewidth=0.9)
    axes.set(xlabel="Trials so far", ylabel="PBO", ylim=(-0.03, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    percent_axis(axes.yaxis)
    legend(figure, entries)
    return figure
