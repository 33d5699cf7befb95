"""An exchange's step sizes and minimum orders, as ccxt describes them."""

from collections.abc import Iterable
from typing import Any

from coinassay.envs.accounting import SizeRule
from coinassay.errors import InputError


def size_rules(client: Any, pairs: Iterable[str]) -> dict[str, SizeRule]:
    """The rule of each pair, such as "BTC/USDT", on a ccxt exchange object."""
    import ccxt

    if client.precisionMode != ccxt.TICK_SIZE:
        raise InputError(
            f"{client.id} rounds orders to a number of digits, not to a step size. Use another "
            "exchange, or do without size rules (--no-size-rules)."
        )
    client.load_markets()
    return {pair: _rule(client.market(pair)) for pair in pairs}


def _rule(market: dict[str, Any]) -> SizeRule:
    limits = market["limits"]
    values = market["precision"]["amount"], limits["amount"]["min"], limits["cost"]["min"]
    return SizeRule(*(float(value or 0) for value in values))
