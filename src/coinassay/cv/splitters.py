"""Splitters that cut rows into consecutive groups and keep training away from validation.

The method is from López de Prado, Advances in Financial Machine Learning, chapters 7 and 12.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import combinations, pairwise
from math import comb

import numpy as np
from numpy.typing import ArrayLike

from coinassay.errors import InputError


@dataclass(frozen=True)
class Split:
    """The rows that one fit trains on and is validated on, each as ascending ranges."""

    train: tuple[range, ...]
    validation: tuple[range, ...]  # one range a group, also where two groups touch
    groups: tuple[int, ...]  # the number of each validation group, from 0

    @property
    def train_rows(self) -> np.ndarray:
        return _row_numbers(self.train)

    @property
    def validation_rows(self) -> np.ndarray:
        return _row_numbers(self.validation)


@dataclass(frozen=True)
class Splitter(ABC):
    """What the splitters share. Each is also a scikit-learn `cv=` object.

    Groups have `len(rows) // groups` rows, and the last takes the remainder. Training loses
    `purge_bars` rows on both sides of a validation group, and `embargo_bars` more after it.
    """

    groups: int = 5
    validation_groups: int = 1
    _: KW_ONLY
    purge_bars: int = 0
    embargo_bars: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.validation_groups < self.groups:
            raise InputError(
                f"Cannot validate on {self.validation_groups} of {self.groups} groups: "
                "at least one must validate and at least one must train."
            )
        if min(self.purge_bars, self.embargo_bars) < 0:
            raise InputError(
                f"purge_bars ({self.purge_bars}) and embargo_bars ({self.embargo_bars}) "
                "cannot be negative."
            )

    @abstractmethod
    def get_n_splits(self, x: object = None, y: object = None, groups: object = None) -> int:
        """The number of splits. The arguments are scikit-learn's, and are ignored."""

    @abstractmethod
    def _choices(self) -> Iterator[tuple[tuple[int, ...], int]]:
        """For each split, the groups it validates and the last group it may train on."""

    @property
    def min_rows(self) -> int:
        """The fewest rows that leave every training group two, whatever its neighbours are."""
        return self.groups * (2 * self.purge_bars + self.embargo_bars + 2)

    def splits(self, rows: range) -> list[Split]:
        """Every split of `rows`."""
        if len(rows) < self.min_rows:
            raise InputError(
                f"{len(rows):,} bars are too few for {self.groups} groups with a purge of "
                f"{self.purge_bars:,} and an embargo of {self.embargo_bars:,} bars, which need "
                f"{self.min_rows:,}. Use more bars, fewer groups, or a shorter purge or embargo."
            )
        edges = [*rows[:: len(rows) // self.groups][: self.groups], rows.stop]
        groups = [range(start, stop) for start, stop in pairwise(edges)]
        splits = []
        for chosen, last in self._choices():
            validation = tuple(groups[number] for number in chosen)
            train = self._purged(range(rows.start, groups[last].stop), validation)
            splits.append(Split(train, validation, chosen))
        return splits

    def split(
        self, x: ArrayLike, y: object = None, groups: object = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and validation row numbers of `x`, as scikit-learn expects."""
        for split in self.splits(range(np.shape(x)[0])):
            yield split.train_rows, split.validation_rows

    def _purged(self, rows: range, validation: Sequence[range]) -> tuple[range, ...]:
        after = self.purge_bars + self.embargo_bars
        starts = [rows.start, *(group.stop + after for group in validation)]
        stops = [*(group.start - self.purge_bars for group in validation), rows.stop]
        return tuple(filter(None, map(range, starts, stops)))


@dataclass(frozen=True)
class CombinatorialPurgedCV(Splitter):
    """Validate on every choice of `validation_groups` groups, in lexicographic order.

    >>> CombinatorialPurgedCV(5, 2, purge_bars=1, embargo_bars=2).splits(range(100))[3]
    Split(train=(range(23, 79),), validation=(range(0, 20), range(80, 100)), groups=(0, 4))
    """

    validation_groups: int = 2

    def get_n_splits(self, x: object = None, y: object = None, groups: object = None) -> int:
        return comb(self.groups, self.validation_groups)

    def _choices(self) -> Iterator[tuple[tuple[int, ...], int]]:
        for chosen in combinations(range(self.groups), self.validation_groups):
            yield chosen, self.groups - 1


@dataclass(frozen=True)
class PurgedKFold(CombinatorialPurgedCV):
    """Validate on each group in turn, and train on those before and after it."""

    validation_groups: int = field(default=1, init=False)


@dataclass(frozen=True)
class WalkForward(Splitter):
    """Validate on each of the last `validation_groups` groups, trained on all rows before it."""

    def get_n_splits(self, x: object = None, y: object = None, groups: object = None) -> int:
        return self.validation_groups

    @property
    def min_rows(self) -> int:
        return self.groups * (self.purge_bars + 2)  # nothing trains after a validation group

    def _choices(self) -> Iterator[tuple[tuple[int, ...], int]]:
        for group in range(self.groups - self.validation_groups, self.groups):
            yield (group,), group


def paths(splits: Sequence[Split]) -> np.ndarray:
    """The backtest paths: (paths, validated groups), each entry the split supplying that group.

    Path j takes every group from the j-th split that validates it. CPCV has C(N−1, k−1) paths;
    k-fold and walk-forward have one.
    """
    suppliers = defaultdict(list)
    for number, split in enumerate(splits):
        for group in split.groups:
            suppliers[group].append(number)
    return np.column_stack([suppliers[group] for group in sorted(suppliers)])


def _row_numbers(ranges: Sequence[range]) -> np.ndarray:
    return np.concatenate([np.arange(rows.start, rows.stop) for rows in ranges])
