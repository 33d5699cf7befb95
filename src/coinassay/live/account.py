"""A paper account: it takes closed bars in order, and knows only what its journal holds."""

from datetime import datetime, timedelta

import numpy as np

from coinassay.agents import Agent
from coinassay.live.desk import Balance, Desk, Outcome
from coinassay.live.freshness import missing_candles
from coinassay.live.journal import Entry, Journal, Terms
from coinassay.live.standing import FEWEST_BARS, Promise, Standing


class Account:
    """The last entry of a journal, and totals over all of them."""

    def __init__(self, agent: Agent, bar: timedelta, terms: Terms, journal: Journal) -> None:
        self.terms, self._bar, self._journal = terms, bar, journal
        self._interval = bar * agent.settings.decision_bars
        self._warmup_bars = agent.recipe.features.warmup_bars
        self._last: Entry | None = None
        self._fills, self._skipped, self._fees, self._caught_up = 0, 0, 0.0, 0
        if journal.path.exists():
            for line, entry in enumerate(journal.entries(), start=2):
                if entry.time != self.next_bar or len(entry.holdings) != len(terms.symbols):
                    raise journal.damaged(line)
                self._count(entry)
            journal.drop_torn_line()

    @property
    def next_bar(self) -> datetime:
        """The open of the bar to take next. The first is the one before the start, to decide on."""
        return self._last.time + self._bar if self._last else self.terms.start - self._bar

    @property
    def history_start(self) -> datetime:
        """The oldest candle that the next bar needs."""
        return self.next_bar - max(self._warmup_bars - 1, 1) * self._bar

    def take(self, desk: Desk, rows: range, now: datetime) -> list[Entry]:
        """Fill, value and decide on each of `rows`, and return once the journal has them."""
        entries = []
        for row in rows:
            entries.append(self._entry(desk, row, now))
            self._count(entries[-1])
        self._journal.append(self.terms, entries)
        return entries

    def standing(self, promise: Promise, waiting: str) -> Standing:
        terms = self.terms
        until = max(self.next_bar, terms.start)
        bars = (until - terms.start) // self._bar
        equity = self._last.equity if self._last else terms.cash
        low, promised, high = promise.after(bars)
        gain = equity / terms.cash - 1
        return Standing(
            rejected=terms.rejected,
            journal=self._journal.path,
            start=terms.start,
            until=until,
            bars=bars,
            caught_up_bars=self._caught_up,
            fills=self._fills,
            skipped_orders=self._skipped,
            fees=self._fees,
            equity=equity,
            forward_return=gain,
            promised_return=promised,
            promised_range=(low, high),
            in_range=low <= gain <= high if bars >= FEWEST_BARS else None,
            waiting=waiting,
        )

    def _entry(self, desk: Desk, row: int, now: datetime) -> Entry:
        if last := self._last:
            pending = None if last.action is None else np.array(last.action)
            filled = desk.fill(row, Balance(last.cash, last.holdings), pending)
        else:
            filled = Outcome(Balance(self.terms.cash, (0.0,) * len(self.terms.symbols)), (), 0, 0)
        balance, time = filled.balance, self.next_bar
        halted = desk.market.halted[row]
        action, note = None, "the risk series is above its threshold" if halted else ""
        if not (time + self._bar - self.terms.start) % self._interval:
            if missing := missing_candles(desk.candles, row, self._warmup_bars):
                note = f"held still, as {missing}"
            else:
                action = desk.decide(row, balance)
        return Entry(
            rejected=self.terms.rejected,
            time=time,
            written=now,
            fills=filled.fills,
            fees=filled.fees,
            skipped_orders=filled.skipped_orders,
            cash=balance.cash,
            holdings=balance.holdings,
            equity=balance.cash + desk.market.close[row] @ balance.holdings,
            action=None if action is None else action.tolist(),
            orders=desk.orders(row, balance, action).fills if halted or action is not None else (),
            note=note,
        )

    def _count(self, entry: Entry) -> None:
        self._fills += len(entry.fills)
        self._skipped += entry.skipped_orders
        self._fees += entry.fees
        if self._last:
            self._caught_up += self._last.written >= entry.time + self._bar
        self._last = entry
