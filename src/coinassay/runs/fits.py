"""The result of one fit, in a file of its own."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self
from zipfile import BadZipFile, ZipFile

import numpy as np

from coinassay.agents.forecast_quality import ForecastQuality
from coinassay.envs import Ledger
from coinassay.envs.ledger import positions_of
from coinassay.files import atomic_write
from coinassay.metrics import log_returns, ratio
from coinassay.migrations import FORMAT_VERSION, upgraded
from coinassay.runs.attribution import Attribution, BarParts
from coinassay.runs.layout import FITS
from coinassay.runs.learning import Untrained
from coinassay.trailing import trailing_sum
from coinassay.verdict.benchmark import BenchmarkKind, corrected_benchmark
from coinassay.verdict.constants import LONG_DELAYS


def trial_name(trial: int) -> str:
    """A trial's column in the matrices, and its folder."""
    return f"trial_{trial:03}"


def trial_number(name: str) -> int:
    return int(name.rpartition("_")[2])


class FitKey(NamedTuple):
    """Which fit. `repeat` is 0 in the search, and counts the winner's further seeds."""

    trial: int
    split: int
    repeat: int = 0

    def path(self, run: Path) -> Path:
        seed = f"_seed_{self.repeat}" if self.repeat else ""
        return run / FITS / trial_name(self.trial) / f"split_{self.split:02}{seed}.npz"


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """How a strategy did on its split's validation groups, laid end to end; or why it diverged.

    Figures are means per bar, as shares of the equity, unless they say otherwise.
    """

    arrays: ClassVar[tuple[str, ...]] = ("returns", "passive", "benchmark", "costs")

    seconds: float
    error: str = ""
    precision: str = ""
    basis: str = ""
    """The `Manifest.basis` under which it was made."""
    returns: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Simple returns per bar, net of costs."""
    passive: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Those of its benchmark, in the form that the verdict tests."""
    benchmark: np.ndarray = field(default_factory=lambda: np.empty(0))
    """And in the form that is shown."""
    parts: Attribution = field(default_factory=Attribution)
    costs: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Per bar, as a share of the previous equity."""
    holdings: list[float] = field(default_factory=list)
    """Each coin's weight, long or short alike."""
    gains: list[float] = field(default_factory=list)
    """Each coin's, before costs."""
    # These are as in `verdict.Trading`.
    exposure: float = 0.0
    hedged: float = 0.0
    turnover: float = 0.0
    impact: float = 0.0
    steady_impact: float = 0.0
    late_return: float = 0.0
    late_excess: float = 0.0
    late_correlation: float = 0.0
    much_later_excess: float = 0.0
    late_inputs_excess: float = 0.0
    trend_correlation: float = 0.0
    liquidations: int = 0
    position_changes: int = 0
    curve: list[list[float]] = field(default_factory=list)
    """Rows of the share of training done, and the Sharpe ratios in training and in validation."""
    untrained: Untrained | None = None
    forecast: ForecastQuality | None = None
    members: tuple["MemberFit", ...] = ()
    """Of a portfolio."""

    @classmethod
    def of(
        cls,
        ledgers: Sequence[Ledger],
        late_returns: Sequence[np.ndarray],
        with_late_inputs: Sequence[Ledger] | None,
        kind: BenchmarkKind,
    ) -> "Fit":
        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(ledger, name) for ledger in ledgers])

        def mean_by_coin(values: Callable[[Ledger], np.ndarray]) -> np.ndarray:
            sums = [np.einsum("tc->c", values(ledger)) for ledger in ledgers]  # faster than `sum`
            return np.sum(sums, axis=0) / len(returns)

        by_bar = BarParts.of(ledgers, kind)
        returns, passive, late = joined("returns"), by_bar.corrected, np.concatenate(late_returns)
        excess, late_excess = returns - passive, late - passive
        late_inputs_excess = excess
        if with_late_inputs:
            positions = positions_of(with_late_inputs)
            late_inputs_excess = positions.returns - corrected_benchmark(kind, positions)
        holdings = mean_by_coin(lambda ledger: np.abs(ledger.held))
        unhedged = mean_by_coin(lambda ledger: np.abs(ledger.market.unhedged(ledger.held)))
        lost = np.sum(list(map(_lost_by_delays, ledgers)), axis=0) / len(returns)
        costs = joined("costs")
        much_later = (excess + costs).mean() - lost
        return cls(
            seconds=0.0,
            returns=returns,
            passive=passive,
            benchmark=by_bar.benchmark,
            parts=by_bar.totals,
            costs=costs,
            holdings=holdings.tolist(),
            gains=mean_by_coin(lambda ledger: ledger.gains).tolist(),
            exposure=float(holdings.sum()),
            hedged=float((holdings - unhedged).sum()),
            turnover=float(joined("turnover").mean()),
            impact=float(joined("impact").mean()),
            steady_impact=float(np.concatenate(list(map(_steady_impact, ledgers))).mean()),
            late_return=float(log_returns(late).mean()),
            late_excess=float(late_excess.mean()),
            late_correlation=_correlation(excess, late_excess),
            much_later_excess=float(np.abs(much_later).max()),
            late_inputs_excess=float(late_inputs_excess.mean()),
            trend_correlation=float(np.mean(list(map(_trend_correlation, ledgers)))),
            liquidations=sum(ledger.liquidated for ledger in ledgers),
            position_changes=sum(ledger.position_changes for ledger in ledgers),
        )

    def save(self, path: Path) -> None:
        with atomic_write(path) as file:
            np.savez(file, **self._entries())

    def _entries(self) -> dict[str, Any]:
        figures = dict(vars(self), members=len(self.members))
        entries = {name: figures.pop(name) for name in self.arrays}
        entries["figures"] = json.dumps(figures, default=dict).encode()
        for number, member in enumerate(self.members):
            entries |= {f"{number}/{name}": entry for name, entry in member._entries().items()}
        return entries

    @classmethod
    def load(cls, path: Path, version: int = FORMAT_VERSION) -> "Fit | None":
        """The fit at `path`, or None if it is missing or fails its checksum.

        `version` is the format version of its run.
        """
        try:
            # NumPy parses an array's header, and may stop reading, before the checksum is reached.
            with ZipFile(path) as archive:
                if archive.testzip():
                    return None
            with np.load(path, allow_pickle=False) as stored:
                return cls._from_entries(stored, version)
        except (OSError, BadZipFile, EOFError, KeyError, RuntimeError, ValueError, zlib.error):
            return None

    @classmethod
    def _from_entries(cls, stored: Mapping[str, Any], version: int, prefix: str = "") -> Self:
        content = json.loads(stored[f"{prefix}figures"].item())
        content |= {name: stored[prefix + name] for name in cls.arrays if prefix + name in stored}
        content = upgraded("fit", content, version)
        content |= {name: np.asarray(content[name]) for name in cls.arrays}
        content["parts"] = Attribution.model_validate(content["parts"])
        for name, model in {"untrained": Untrained, "forecast": ForecastQuality}.items():
            content[name] = content.get(name) and model(**content[name])
        prefixes = [f"{number}/" for number in range(content.get("members", 0))]
        content["members"] = tuple(MemberFit._from_entries(stored, version, p) for p in prefixes)
        return cls(**content)


@dataclass(frozen=True, kw_only=True, eq=False)
class MemberFit(Fit):
    """How a member of a portfolio did on its own, and its part in the whole."""

    arrays: ClassVar[tuple[str, ...]] = (*Fit.arrays, "excess_without")

    stake: float
    staked_volatility: float
    staked_turnover: float
    excess_without: np.ndarray
    """The excess returns of the portfolio of the other members."""


def _steady_impact(ledger: Ledger) -> np.ndarray:
    """Its impact on each bar, had the equity stayed at the initial cash."""
    before = ledger.previous_equity
    return ledger.impact * np.sqrt(ledger.initial_cash / np.where(before > 0, before, np.inf))


def _lost_by_delays(ledger: Ledger) -> np.ndarray:
    """The sum of the returns that it would lose by taking each position so many bars late."""
    held, returns = ledger.held, ledger.coin_returns
    on_time = [np.vdot(held[bars:], returns[bars:]) for bars in LONG_DELAYS]
    late = [np.vdot(held[:-bars], returns[bars:]) for bars in LONG_DELAYS]
    return np.subtract(on_time, late)


def _trend_correlation(ledger: Ledger) -> float:
    """Between its positions, less their means, and each coin's return over the bars before."""
    bars = min(LONG_DELAYS)
    if len(ledger.held) <= bars + 1:
        return 0.0
    rows, held = ledger.rows, ledger.held[bars + 1 :]
    allowed = ledger.market.in_universe[rows.start + bars : rows.stop - 1]
    ever_held = np.einsum("tc,tc->c", held, held) > 0
    past = trailing_sum(ledger.coin_returns, bars)[bars:-1]
    past *= allowed & ever_held
    return _correlation((held - np.einsum("tc->c", held) / len(held)).ravel(), past.ravel())


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(ratio(one @ other, np.linalg.norm(one) * np.linalg.norm(other)))
