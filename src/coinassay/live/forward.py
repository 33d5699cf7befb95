"""`coinassay dry-run`: trading forward on an exchange's public candles, with simulated fills."""

import logging
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import pandas as pd

from coinassay.data.naming import time_name
from coinassay.data.sources import utc_now
from coinassay.errors import InputError
from coinassay.live.account import Account
from coinassay.live.admission import admit
from coinassay.live.journal import Journal
from coinassay.live.standing import Promise, Standing
from coinassay.live.terms import settle_terms
from coinassay.runs import Run
from coinassay.tables import parse_time

JOURNAL = "dry-run.jsonl"


def dry_run(
    run: Run | str | Path,
    *,
    exchange: str | None = None,
    journal: str | Path | None = None,
    cash: float | None = None,
    start: str | datetime | None = None,
    end: str | datetime | None = None,
    once: bool = False,
    size_rules: bool | None = None,
    allow_rejected: bool = False,
    url: str | None = None,
    now: Callable[[], datetime] = utc_now,
    sleep: Callable[[float], None] = time.sleep,
) -> Standing:
    """Trade a run's agent on paper until `end` or Ctrl-C. The same call resumes.

    It needs no keys and places no orders. When resuming, `exchange`, `cash`, `start` and
    `size_rules` default to the journal's, and may not differ from them.

    Parameters
    ----------
    exchange
        A ccxt name. By default the config's `data.exchange`, or else Binance.
    journal
        The file that holds every decision and fill. By default, RUN/dry-run.jsonl.
    cash
        What the account starts with. By default, the config's `market.initial_cash`.
    start
        The first open at which an order can fill; by default the latest. A past one replays.
    once
        Catch up with the clock and return, as from a scheduler.
    size_rules
        Whether fills keep to the exchange's step sizes and minimum orders. By default they do.
    allow_rejected
        Trade an agent that the gate rejected, and label it so in all output.
    url, now, sleep
        A server in place of the exchange's own, and a clock in place of the real one.
    """
    from coinassay.data.exchange import Exchange  # ccxt is slow to import
    from coinassay.live.following import Follower

    run = run if isinstance(run, Run) else Run.open(Path(run).expanduser())
    admission = admit(run, count_siblings=False, allow_rejected=allow_rejected)
    first, last = (None if each is None else parse_time(each) for each in (start, end))
    record = Journal(run.path / JOURNAL if journal is None else Path(journal).expanduser())
    winner = run.trials.index.get_loc(run.summary.winner)
    promise = Promise.of([fit.returns for fit in run.fits(winner)])
    with record.claimed():
        terms = settle_terms(run, admission, record, now(), exchange, first, cash, size_rules)
        if last and last <= terms.start:
            raise InputError(
                f"--end {time_name(last)} must come after the start, {time_name(terms.start)}."
            )
        account = Account(admission.agent, run.manifest.bar, terms, record)
        source = Exchange(terms.exchange, url, now, sleep)
        follower = Follower(admission.agent, account, source, pd.Timedelta(run.manifest.bar), now)
        if terms.rejected:
            follower.say(admission.verdict.summary, logging.WARNING)
        if terms.start < run.manifest.period(run.manifest.train)[1]:
            follower.say("It starts before training ended, which flatters it.", logging.WARNING)
        try:
            return follower.follow(promise, last, once, sleep)
        except KeyboardInterrupt:  # only what reached the journal counts
            return Account(admission.agent, run.manifest.bar, terms, record).standing(promise, "")
