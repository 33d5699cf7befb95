"""Any file of results, ours or another tool's, as returns that can be judged."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from coinassay.errors import InputError
from coinassay.metrics import simple_returns
from coinassay.pbo.evidence import Evidence, matrix_evidence
from coinassay.pbo.reading import matrix_in, read_returns_table
from coinassay.pbo.trades import (
    Trades,
    is_tradingview,
    read_backtest,
    read_hyperopt,
    read_tradingview,
)
from coinassay.tables import Table, plain_name

# Best first: an account's balance leaves out its open positions.
_EQUITY_NAMES = (
    *("accountvalue", "equity", "portfoliovalue", "totalasset", "nav", "netassetvalue"),
    *("netliquidation", "networth", "totalvalue", "wealth", "balance"),
)
_CLOSED_TRADES = ("what a trade lost while it was open, or that its fills were possible",)


@dataclass(frozen=True, eq=False)
class Record:
    """What a file says of one or more trials."""

    kind: str
    """What the file was read as, such as "freqtrade hyperopt"."""
    returns: pd.DataFrame
    """A row a period and a column a trial, and perhaps one for the benchmark."""
    benchmark: str | None = None
    winner: str | None = None
    """The trial that the tool chose, if it chose one."""
    trades: Trades | None = None
    unchecked: tuple[str, ...] = ()

    def evidence(
        self, *, attempts: int | None = None, cross_trained: bool = False, adaptive: bool = False
    ) -> Evidence:
        """What `judge` takes. The options are those of `matrix_evidence`.

        Without a benchmark, trades have to beat the passive holding of their own coins. They
        always count as adaptive: an optimiser or a person chose them by earlier results.
        """
        evidence = matrix_evidence(
            self.returns,
            self.benchmark,
            attempts=attempts,
            cross_trained=cross_trained,
            adaptive=adaptive or self.trades is not None,
        )
        if self.trades and self.benchmark is None:
            evidence = replace(evidence, passive=self.trades.passive())
        if self.winner and self.winner in evidence.calendar:
            evidence = replace(evidence, winner=self.winner)
        return replace(evidence, kind=self.kind, unchecked=(*self.unchecked, *evidence.unchecked))


def read_record(path: str | Path, benchmark: str | None = None) -> Record:
    """Read freqtrade's hyperopt results or backtest, TradingView's list of trades, a column of
    equity such as FinRL's account values, or a table of returns. Nothing is unpickled.

    `benchmark` is "cash" or the name of a column, which beside equity may hold prices.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix == ".fthypt":
        trades, winner = read_hyperopt(path)
        return replace(_of_trades("freqtrade hyperopt", trades, benchmark), winner=winner)
    if suffix in (".json", ".zip") and (backtest := read_backtest(path)):
        return _of_trades("freqtrade backtest", backtest, benchmark)
    table = read_returns_table(path)
    if is_tradingview(table):
        return _of_trades("TradingView list of trades", read_tradingview(table), benchmark)
    if (column := _equity_column(table, benchmark)) is not None:
        return _of_equity(table, column, benchmark)
    return Record("table of returns", matrix_in(table), benchmark)


def _of_trades(kind: str, trades: Trades, benchmark: str | None) -> Record:
    return Record(kind, trades.returns(), benchmark, trades=trades, unchecked=_CLOSED_TRADES)


def _equity_column(table: Table, benchmark: str | None) -> int | None:
    """The one column whose header says that it holds an account's value."""
    names = {
        column: plain_name(name)
        for column, name in enumerate(table.names)
        if plain_name(name) != plain_name(benchmark or "?")
        and not re.search(r"(?i)return|pct|%|change|drawdown|bench|hold", name)
    }
    for word in _EQUITY_NAMES:
        exact = [column for column, name in names.items() if name == word]
        found = exact or [column for column, name in names.items() if word in name]
        # A factor called "equity" has returns, and several accounts are a matrix of levels.
        if len(found) == 1 and re.search(r"\d", table.header.first[found[0]]):
            values = table.numbers(found[0], allow_missing=True)
            if np.mean(values > 0) > 0.9 or (values[0] > 2 and np.mean(values >= 0) > 0.9):
                return found[0]
    return None


def _of_equity(table: Table, column: int, benchmark: str | None) -> Record:
    equity = matrix_in(table, [column])
    if len(equity) < 3 or equity.iloc[:-1, 0].min() <= 0:
        raise InputError(
            f"{table.path} needs 3 or more values of {equity.columns[0]}, all above 0 before the "
            "last. Give the account's whole value, up to any ruin."
        )
    returns = pd.DataFrame(simple_returns(equity), equity.index[1:], equity.columns)
    if benchmark and benchmark.strip().casefold() != "cash":
        rival = matrix_in(table, [table.find(benchmark)]).iloc[:, 0]
        is_price = rival.min() > 0 and rival.median() > 0.5
        moves = simple_returns(rival) if is_price else rival.to_numpy()
        if len(moves) < len(returns):
            raise InputError(f"{table.path}: {benchmark} starts later than {equity.columns[0]}.")
        returns[rival.name] = moves[-len(returns) :]
    unchecked = ("that no deposit or withdrawal moved the account",)
    return Record(f"equity in {equity.columns[0]}", returns, benchmark, unchecked=unchecked)
