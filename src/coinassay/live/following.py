"""Keeping an account level with the clock, and saying what happens."""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta

import pandas as pd

from coinassay.agents import Agent
from coinassay.data.exchange import GRACE, Exchange
from coinassay.data.naming import time_name
from coinassay.errors import CoinassayError, InputError
from coinassay.live.account import Account
from coinassay.live.desk import Desk
from coinassay.live.feed import Feed
from coinassay.live.freshness import fresh_rows
from coinassay.live.journal import Entry
from coinassay.live.sizes import size_rules
from coinassay.live.standing import Promise, Standing, labelled

BATCH_BARS = 1000  # journalled at once while catching up
SHOWN_BARS = 12  # a longer catch-up is logged as one line
MARGIN = timedelta(seconds=1)  # an exchange tells its time in whole seconds
RETRY = timedelta(seconds=30)
LONGEST_RETRY = timedelta(minutes=30)

logger = logging.getLogger(__name__)


class Follower:
    """Polls the exchange, and keeps the account up to date."""

    def __init__(
        self,
        agent: Agent,
        account: Account,
        exchange: Exchange,
        bar: pd.Timedelta,
        now: Callable[[], datetime],
    ) -> None:
        self._agent, self._account, self._exchange = agent, account, exchange
        self._bar, self._now = bar, now
        self._feed = Feed(exchange, agent.symbols, bar)
        pairs = [exchange.market(symbol)["symbol"] for symbol in agent.symbols]
        self._sizes = None
        if account.terms.size_rules:
            self._sizes = list(size_rules(exchange.client, pairs).values())

    def say(self, text: str, level: int = logging.INFO) -> None:
        logger.log(level, "%s", labelled(text, self._account.terms.rejected))

    def follow(
        self, promise: Promise, end: datetime | None, once: bool, sleep: Callable[[float], None]
    ) -> Standing:
        self.say(f"Trading on paper on {self._exchange.name}'s candles. No order is placed.")
        before: Standing | None = None
        retry = RETRY
        while True:
            closed = pd.Timestamp(self._exchange.closed_until(self._bar), tz="UTC")
            try:
                waiting, retry = self._catch_up(min(closed, end or closed)), RETRY
            except CoinassayError as error:
                if before is None or isinstance(error, InputError):
                    raise
                # An exchange may ban an address that keeps asking.
                waiting, retry = str(error), min(2 * retry, LONGEST_RETRY)
            standing = self._account.standing(promise, waiting)
            if once or (end and closed >= end):
                return standing
            self._tell_changes(before, standing)
            before = standing
            next_close = closed + self._bar + GRACE + MARGIN - self._now()
            sleep(max((retry if waiting else next_close).total_seconds(), 0))

    def _catch_up(self, until: datetime) -> str:
        """Take every bar that opens before `until`. If the data falls short, return why."""
        account, reason = self._account, ""
        if account.next_bar >= until:
            return ""
        candles = self._feed.poll(account.history_start, until)
        if candles and candles.times[-1] >= account.next_bar:
            if candles.times[0] >= account.next_bar:
                raise InputError(
                    f"{self._exchange.name} has no candles before {time_name(candles.times[0])}. "
                    "Give a later --start."
                )
            fresh, reason = fresh_rows(self._agent.recipe, candles)
            rows = range(int(candles.times.searchsorted(account.next_bar)), fresh)
            desk = Desk(self._agent, candles, account.terms.cash, self._sizes)
            for first in range(0, len(rows), BATCH_BARS):
                self._tell(account.take(desk, rows[first : first + BATCH_BARS], self._now()))
        if account.next_bar >= until:
            return ""
        late = ", ".join(self._feed.lacking(account.next_bar)) or "any coin"
        return f"{reason or f'there is no candle for {late} at {time_name(account.next_bar)}'}."

    def _tell(self, entries: list[Entry]) -> None:
        if len(entries) > SHOWN_BARS:
            held = sum(entry.note.startswith("held") for entry in entries)
            self.say(
                f"{time_name(entries[-1].time + self._bar)}  caught up on {len(entries):,} bars"
                + (f"; missing candles stopped {held:,} decisions" if held else "")
            )
            return
        for entry in entries:
            for fill in entry.fills:
                self.say(
                    f"{time_name(entry.time)}  {'bought' if fill.side == 'buy' else 'sold'} "
                    f"{fill.amount:.8g} {fill.symbol} at {fill.price:.8g}"
                )
            if entry.note or entry.action is not None:
                orders = ", ".join(f"{order.side} {order.symbol}" for order in entry.orders)
                parts = [f"equity {entry.equity:,.2f}", entry.note, orders or "no orders"]
                self.say(f"{time_name(entry.time + self._bar)}  {'; '.join(filter(None, parts))}")

    def _tell_changes(self, before: Standing | None, standing: Standing) -> None:
        if standing.waiting and standing.waiting != (before and before.waiting):
            self.say(f"Holding still: {standing.waiting}", logging.WARNING)
        news = before is None or before.in_range != standing.in_range
        if standing.bars and (news or (before and before.until.date() != standing.until.date())):
            out = standing.in_range is False
            self.say(standing.comparison, logging.WARNING if out else logging.INFO)
