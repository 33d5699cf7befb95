"""What went into a run: its splits in time, and its features."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from coinassay.cv import Split
from coinassay.report.charts.style import (
    BLUE,
    GREY,
    INK,
    RED,
    days,
    label,
    legend,
    new_figure,
    styled,
    time_axis,
)
from coinassay.runs import Manifest

Span = tuple[datetime, datetime]

KINDS = {
    "Training": "#cfd8e1",
    "Validation": BLUE,
    "Embargo": "#f0b429",
    "Purge": RED,
    "Test": "#009e73",
}
LABELLED_ROWS = 22
LABELLED_FEATURES = 40
NUMBERED_FEATURES = 15


def splits(manifest: Manifest) -> Figure:
    """A row for each split, and one for the winner's final training and its test."""
    purge_bars = manifest.config.cv.splitter(manifest.purge_bars).purge_bars
    rows = {
        f"Split {number}": split_parts(split, purge_bars)
        for number, split in enumerate(manifest.splits, start=1)
    }
    rows["Final"] = {"Training": [manifest.train], "Test": [manifest.test]}
    return timeline(
        {
            name: {kind: list(map(manifest.period, ranges)) for kind, ranges in parts.items()}
            for name, parts in rows.items()
        }
    )


def split_parts(split: Split, purge_bars: int) -> dict[str, list[range]]:
    """A split's rows by their use. The purge and embargo are what lies between the others."""
    purge, embargo = [], []
    for rows in split.train:
        if before := [group.stop for group in split.validation if group.stop <= rows.start]:
            gap = range(before[-1], rows.start)
            purge.append(gap[:purge_bars])
            embargo.append(gap[purge_bars:])
        if after := [group.start for group in split.validation if group.start >= rows.stop]:
            purge.append(range(rows.stop, after[0]))
    parts = zip(KINDS, (split.train, split.validation, embargo, purge), strict=False)
    return {kind: list(filter(None, ranges)) for kind, ranges in parts}


@styled()
def timeline(rows: Mapping[str, Mapping[str, Sequence[Span]]]) -> Figure:
    """Named rows of spans in time, each span under one of the names in `KINDS`."""
    figure, axes = new_figure(height=1.0 + 0.2 * min(len(rows), LABELLED_ROWS))
    entries = {}
    for kind, shade in KINDS.items():
        found = [(y, span) for y, row in enumerate(rows.values()) for span in row.get(kind, ())]
        if not found:
            continue
        ends = days([time for _, span in found for time in span]).reshape(-1, 2)
        boxes = [
            [(start, y - 0.36), (end, y - 0.36), (end, y + 0.36), (start, y + 0.36)]
            for (y, _), (start, end) in zip(found, ends, strict=True)
        ]
        # The outline keeps a purge of a few bars visible.
        entries[kind] = axes.add_collection(PolyCollection(boxes, color=shade, linewidth=0.5))
    axes.autoscale_view()
    step = -(-len(rows) // LABELLED_ROWS)
    ticks = range(len(rows) - 1, -1, -step)
    names = list(rows)
    axes.set_yticks(ticks, [label(names[row]) for row in ticks])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines.left.set_visible(False)
    axes.grid(False)
    time_axis(axes)
    legend(figure, entries)
    return figure


@styled()
def correlations(matrix: pd.DataFrame, kept: Collection[str] | None = None) -> Figure:
    """A heat map of a square matrix. The names in `kept` are bold, and the others grey."""
    count = len(matrix)
    figure, axes = new_figure(height=min(4.2, 2.0 + 0.25 * count))
    values = matrix.to_numpy(dtype=float)
    image = axes.imshow(values, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="none")
    if count <= NUMBERED_FEATURES:
        for (row, column), value in np.ndenumerate(values):
            text = f"{round(value, 2) + 0:.2f}".replace("0.", ".").replace("1.00", "1")
            axes.text(
                *(column, row, text.replace("-", "−")),
                color="white" if abs(value) > 0.6 else INK,
                fontsize=min(9, 88 / count),
                ha="center",
                va="center",
                in_layout=False,
            )
    else:
        figure.colorbar(image, shrink=0.7, ticks=[-1, 0, 1]).outline.set_visible(False)
    ticks = range(0, count, -(-count // LABELLED_FEATURES))
    names = [matrix.index[tick] for tick in ticks]
    shown, size = [label(name, 18) for name in names], min(9, 190 / len(ticks))
    axes.set_xticks(ticks, shown, rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
    axes.set_yticks(ticks, shown, fontsize=size)
    if kept is not None:
        texts = (*axes.get_xticklabels(), *axes.get_yticklabels())
        for name, tick in zip(2 * names, texts, strict=True):
            tick.set(**{"fontweight": "bold"} if name in kept else {"color": GREY})
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(False)
    return figure
