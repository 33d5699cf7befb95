"""The halves of CSCV, and every trial's performance on them from sums over blocks.

A half is a bit mask over the S blocks. A sum over a half is one row of a table for its low bits
plus one row of a table for its high bits, so it costs the same however many rows it covers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from coinassay.metrics import Floats, ratio

Integers = NDArray[np.int64]
Metric = Literal["sharpe", "sortino", "mean", "omega"] | Callable[[Floats], float]
Scorer = Callable[[Integers], Floats]
"""Maps the masks of n halves to the performance of each trial on them, shape (n, H)."""

FLAT = 1e-10
"""A variance below this share of the sum of squares that it came from is only rounding."""


def block_edges(rows: int, blocks: int) -> Integers:
    """Where each block starts, then the end. The first `rows % blocks` have one more row."""
    index = np.arange(blocks + 1)
    return index * (rows // blocks) + np.minimum(index, rows % blocks)


def half_masks(blocks: int) -> Integers:
    """Every choice of half the blocks, ascending: the i-th and i-th last are complements."""
    every = np.arange(1 << blocks, dtype=np.uint32)
    return np.flatnonzero(np.bitwise_count(every) == blocks // 2)


def typical_row(values: Floats) -> Floats:
    """A value from the middle of each column.

    Squares are summed around it, so nothing cancels when a column's mean dwarfs its spread.
    """
    sample = np.sort(values[:: max(1, len(values) // 9)], axis=0)
    return np.ascontiguousarray(sample[len(sample) // 2])


@dataclass(frozen=True)
class HalfSums:
    """A quantity summed over any half: call it with masks."""

    tables: Floats
    """Shape (2, 2^(S/2), H): the sum for each subset of the early blocks, and of the late."""

    @classmethod
    def of(cls, per_block: Floats) -> "HalfSums":
        """Build the tables from the (S, H) sums over single blocks."""
        bits = len(per_block) // 2
        sides = per_block.reshape(2, bits, 1, -1)
        tables = np.zeros((2, 1 << bits, per_block.shape[1]))
        for bit in range(bits):
            np.add(tables[:, : 1 << bit], sides[:, bit], out=tables[:, 1 << bit : 2 << bit])
        return cls(tables)

    def __call__(self, masks: Integers) -> Floats:
        high, low = np.divmod(masks, self.tables.shape[1])
        return self.tables[0, low] + self.tables[1, high]


def scorer(values: Floats, edges: Integers, metric: Metric) -> Scorer:
    """Score halves by a named metric, from block sums, or by calling a function on their rows."""
    blocks = np.split(values, edges[1:-1])
    if callable(metric):
        return lambda masks: np.array([_call_on_half(metric, blocks, mask) for mask in masks])

    def summed(term: Callable[[Floats], Floats]) -> HalfSums:
        return HalfSums.of(np.array([term(block).sum(axis=0) for block in blocks]))

    rows = HalfSums.of(np.diff(edges)[:, None].astype(float))
    if metric == "sharpe":
        centre = typical_row(values)
        sums, squares = summed(lambda x: x - centre), summed(lambda x: (x - centre) ** 2)
        return lambda masks: _sharpe(centre, rows(masks), sums(masks), squares(masks))
    total = summed(lambda x: x)
    if metric == "sortino":
        downside = summed(lambda x: np.minimum(x, 0) ** 2)
        return lambda masks: ratio(total(masks), np.sqrt(rows(masks) * downside(masks)))
    if metric == "omega":
        losses = summed(lambda x: np.maximum(-x, 0))
        return lambda masks: 1 + ratio(total(masks), losses(masks))
    return lambda masks: total(masks) / rows(masks)


def _sharpe(centre: Floats, rows: Floats, sums: Floats, squares: Floats) -> Floats:
    offset = sums / rows
    deviations = squares - sums * offset
    deviations[deviations <= FLAT * squares] = np.inf
    return (centre + offset) * np.sqrt((rows - 1) / deviations)


def _call_on_half(
    metric: Callable[[Floats], float], blocks: list[Floats], mask: int
) -> list[float]:
    half = np.concatenate([block for bit, block in enumerate(blocks) if mask >> bit & 1])
    return [metric(trial) for trial in np.ascontiguousarray(half.T)]
