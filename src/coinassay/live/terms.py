"""Settling what a dry run keeps to, from its options and any journal that it resumes."""

import math
from datetime import datetime
from typing import Any

import pandas as pd

from coinassay.data.bars import as_step, as_time, ceil_time, floor_time
from coinassay.data.naming import time_name
from coinassay.errors import InputError
from coinassay.live.admission import Admission
from coinassay.live.journal import Journal, Terms
from coinassay.runs import Run

DEFAULT_EXCHANGE = "binance"


def settle_terms(
    run: Run,
    admission: Admission,
    journal: Journal,
    now: datetime,
    exchange: str | None,
    start: datetime | None,
    cash: float | None,
    size_rules: bool | None,
) -> Terms:
    """An option left at None takes the journal's value, or for a new journal its default."""
    step = as_step(pd.Timedelta(run.manifest.bar))
    if cash is not None and not 0 < cash < math.inf:
        raise InputError(f"--cash must be a positive amount, not {cash}.")
    if start and start > now:
        raise InputError(f"--start {time_name(start)} is in the future. Leave it out to start now.")
    options = {
        "rejected": not admission.verdict.accepted,
        "agent_hash": admission.verdict.agent_hash,
        "exchange": exchange and exchange.strip().lower(),
        "start": start and pd.Timestamp(ceil_time(as_time(start), step), tz="UTC"),
        "cash": cash,
        "size_rules": size_rules,
    }
    given = {name: value for name, value in options.items() if value is not None}
    if earlier := journal.terms():
        if changes := [
            f"{name.replace('_', ' ')} was {getattr(earlier, name)} and is now {value}"
            for name, value in given.items()
            if value != getattr(earlier, name)
        ]:
            raise InputError(
                f"{journal.path} holds a different dry run: {'; '.join(changes)}. "
                "Undo the change to resume it, or use another --journal."
            )
        return earlier
    defaults: dict[str, Any] = {
        "symbols": admission.agent.symbols,
        "exchange": (run.config.data.exchange or DEFAULT_EXCHANGE).lower().removesuffix("-archive"),
        "start": pd.Timestamp(floor_time(as_time(now), step), tz="UTC"),
        "cash": admission.agent.settings.initial_cash,
        "size_rules": True,
    }
    # Through JSON, so that a first start and a resumed one hold exactly the same values.
    return Terms.model_validate_json(Terms(**defaults | given).line())
