"""Candles that are provably not prices one could trade, which are refused before any training.

The tests count the signs of moves, so that no crash or outlier can decide one, and ask for far
more evidence than chance could give in any amount of data. Flaws that are too faint to prove are
left to the verdict's check with every order a bar late.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from coinassay.data.candles import Candles, Coin
from coinassay.data.clocks import different_clocks
from coinassay.data.naming import DOLLARS, quote_currency, some_of, time_name
from coinassay.data.stretches import PROOF, SHORTEST_STRETCH, Stretches
from coinassay.errors import InputError

PROOF_BITS = 40  # `PROOF` for a straight line: odds of one in 2^40

# The least agreement of signs (from -1 to 1) that counts as each flaw.
TRAILING_OPENS = 0.08  # Heikin-Ashi: 1 as drawn, and about 0.12 when resampled twelvefold
SMOOTH_CLOSES = 0.25  # a mean of two bars gives 1/3, and longer ones more

JUMP_SPANS = (2, 3, 5, 8)  # the sizes from which a move counts as a jump, in usual bars' ranges
LONGEST_BAD_PRINT = 48  # bars
BAD_PRINT_CHANCE = 1e-5  # none of Binance's 595 daily series comes below 1e-2

# What each flaw of a single coin looks like, and what to do about it.
SYMPTOMS = {
    "Heikin-Ashi": (
        "are Heikin-Ashi candles, or smoothed like them: each open trails behind the close before "
        "it, at a price that was no longer on offer. Export ordinary candles instead."
    ),
    "interpolated": (
        "have interpolated closes: they run in straight lines, which give away the price at their "
        "end. Delete those rows; a missing bar is simply not traded."
    ),
    "averaged": (
        "are smoothed, as by a moving average: each close repeats most of the move before it. "
        "Use the prices that were traded, and compute averages as features."
    ),
    "stale": (
        "are filled forward: bars claim an ordinary volume, yet only repeat the prices before "
        "them. Delete those rows; a missing bar is simply not traded."
    ),
    "spliced": (
        "jump away between one bar's close and the next one's open, and later jump back. They mix "
        "two markets, or hold bad prints or misread dates. Take them from one source."
    ),
    "bad prints": (
        "hold bad prints: again and again the price jumps, stays for some bars, and jumps back by "
        "as much. Take them from the exchange itself, or delete those rows."
    ),
}


def refuse_untradable(candles: Candles) -> None:
    """Raise `InputError` that names every flaw which `flaws` proves."""
    if found := flaws(candles):
        raise InputError("\n".join(["These candles are not prices one could trade.", *found]))


def flaws(candles: Candles) -> list[str]:
    """A paragraph on each flaw that was proved, naming the coins and the remedy."""
    flawed = defaultdict(list)
    finders = (_trailing, _straight, _averaged, _stale, _spliced, _bad_prints)
    moves = np.zeros((len(candles.symbols), len(candles)), np.int8)
    for coin, own in enumerate(candles.each_coin()):
        symbol, prices = own.symbol, _Prices.of(own)
        moves[coin, prices.rows] = np.sign(prices.close - prices.last_close)
        for kind, find in zip(SYMPTOMS, finders, strict=True):
            if (start := find(prices)) is not None:
                flawed[kind].append(
                    f"{symbol} (near {time_name(candles.times[prices.rows[start]])})"
                )
                break
    return [
        *_mixed_quotes(candles.symbols),
        *(f"The candles of {some_of(coins)} {SYMPTOMS[kind]}" for kind, coins in flawed.items()),
        # A flaw of its own delays a coin too, and is then the thing to mend.
        *(() if flawed else different_clocks(candles, moves)),
    ]


def _mixed_quotes(symbols: Sequence[str]) -> Iterator[str]:
    pairs = defaultdict(list)
    for symbol in symbols:
        if quote := quote_currency(symbol):
            currency = "USD" if quote in DOLLARS else quote.replace("XBT", "BTC")
            pairs[currency].append((symbol, quote))
    # Among bare tickers, SENTRY is not a pair.
    if len(pairs) > 1 and 2 * sum(map(len, pairs.values())) > len(symbols):
        groups = (
            f"{group[0][1]} ({some_of([symbol for symbol, _ in group])})"
            for group in pairs.values()
        )
        yield (
            f"The coins are quoted in different currencies: {' and '.join(groups)}. One balance "
            "cannot buy them all. Choose pairs with one quote currency in data.symbols."
        )


@dataclass(frozen=True)
class _Prices:
    """One coin's bars that directly follow another bar, where both had trades."""

    rows: np.ndarray
    open: np.ndarray
    close: np.ndarray
    last_open: np.ndarray
    last_close: np.ndarray
    span: np.ndarray  # the log of the high over the low
    volume: np.ndarray

    @classmethod
    def of(cls, coin: Coin) -> "_Prices":
        now = np.flatnonzero(coin.trades[1:] & coin.trades[:-1]) + 1
        last = now - 1
        return cls(
            rows=now,
            open=coin.open[now],
            close=coin.close[now],
            last_open=coin.open[last],
            last_close=coin.close[last],
            span=np.log(coin.high[now] / coin.low[now]),
            volume=coin.volume[now],
        )


def _trailing(prices: _Prices) -> int | None:
    """Opens that move one way, yet stop short of the close before them.

    A true gap, and a bounce between bid and ask, both move an open *with* its gap.
    """
    stretches = Stretches(len(prices.rows))
    shortfall = prices.last_close - prices.open
    agreement, root = stretches.agreement(shortfall, prices.open - prices.last_open)
    # Real opens do lean against the bar before, but by a tick, and bars span hundreds.
    bodies = stretches.sums(np.abs(prices.last_close / prices.last_open - 1))
    wide = stretches.sums(np.abs(shortfall / prices.open)) > bodies / 12
    proved = wide & (agreement >= TRAILING_OPENS) & (agreement * root >= PROOF)
    return stretches.clearest(proved, agreement * root)


def _averaged(prices: _Prices) -> int | None:
    """Moves that persist, with none of the fresh noise that even the strongest trend has.

    With fresh noise on every bar, successive *changes* of the move agree at -1/3.
    """
    move = np.log(prices.close / prices.last_close)
    if len(move) < SHORTEST_STRETCH:
        return None
    change = np.diff(move)
    stretches = Stretches(len(move) - 2)
    agreement, root = stretches.agreement(move[2:], move[1:-1])
    drift, _ = stretches.agreement(move[2:], np.ones(1))
    persistence = agreement - drift**2
    echo, echo_root = stretches.agreement(change[1:], change[:-1])
    noiseless = (echo > -0.17) & ((echo + 1 / 3) * echo_root >= 5)
    proved = noiseless & (persistence >= SMOOTH_CLOSES) & (persistence * root >= PROOF)
    return stretches.clearest(proved, persistence * root)


def _straight(prices: _Prices) -> int | None:
    """Steps that repeat the one before: in one long run, or scattered but far too often."""
    step = prices.close - prices.last_close
    size, bend, turn = np.abs(step[1:]), np.abs(np.diff(step)), np.abs(step[1:] + step[:-1])
    if not (bend > 1e-9 * prices.close[1:]).any():
        return None  # a made-up ramp, with no prices to interpolate between
    # In real prices an exact reversal is at least as common as an exact repeat.
    repeats = np.flatnonzero(bend < 1e-4 * size)
    reversals = np.count_nonzero(turn < 1e-4 * size)
    if len(repeats) - 3 * reversals > PROOF * np.sqrt(len(repeats) + reversals):
        return int(repeats[0])
    edges = np.flatnonzero(np.diff(bend < 0.4 * size, prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2]
    long = stops - starts >= 4
    for start, stop in zip(starts[long], stops[long], strict=True):
        # Ticks change over the years, and on a coarse one equal steps are nothing rare.
        nearby = slice(max(start - 200, 0), stop + 200)
        distances = np.r_[bend[nearby], size[nearby]]
        tick = distances[distances > 1e-9 * prices.close[start]].min(initial=np.inf)
        run = slice(start, stop)
        off_line = bend[run][bend[run] <= 1.5 * tick]
        steady = size[run][bend[run] <= 1.5 * tick]
        # The odds against each step landing within a tick of the last; half a bit for its sign.
        bits = np.log2(np.maximum(steady / np.maximum(off_line, tick), 1)) + 0.5
        # Converted or rescaled prices hide their tick, but it shows in how often nearby steps
        # reverse or repeat.
        alike = np.minimum(turn[nearby], bend[nearby]) < 0.01 * size[nearby]
        usual = (alike.sum() - np.sum(bend[run] < 0.01 * size[run])) / len(alike)
        if np.minimum(bits, -np.log2(max(usual, 2.0**-PROOF_BITS))).sum() >= PROOF_BITS:
            return int(start)
    return None


def _stale(prices: _Prices) -> int | None:
    """Bars that copy the one before, or stand at its close, in a coin that otherwise moves."""
    unchanged = prices.close == prices.last_close
    copied = (prices.open == prices.last_open) & (np.diff(prices.span, prepend=np.nan) == 0)
    stale = unchanged & (copied | (prices.span == 0))
    count, fresh = np.count_nonzero(stale), ~stale
    if count < SHORTEST_STRETCH / 2 or np.count_nonzero(fresh) < SHORTEST_STRETCH:
        return None
    # On a coarse tick, other steps recur as no step does; and a quiet bar has little volume.
    steps = np.abs(prices.close - prices.last_close)[fresh].astype(np.float32)
    commonest = np.unique(steps, return_counts=True)[1].max()
    proved = (
        min(count, len(steps)) > 10 * commonest
        and np.mean(prices.span[fresh] > 0) > 0.9
        and np.median(prices.volume[stale]) >= np.median(prices.volume[fresh]) / 2
    )
    return int(stale.argmax()) if proved else None


def _spliced(prices: _Prices) -> int | None:
    """Gaps far wider than a bar, which the next such gap undoes."""
    if len(prices.span) < SHORTEST_STRETCH or np.mean(prices.span > 0) < 0.9:
        return None  # where bars hold a single trade, a gap is the spread
    gaps = np.log(prices.open / prices.last_close)
    wide = np.flatnonzero(np.abs(gaps) > 5 * np.median(prices.span))
    away, back = gaps[wide[:-1]], gaps[wide[1:]]
    undone = np.flatnonzero(np.abs(away + back) < 0.2 * np.abs(away))
    return int(wide[undone[0]]) if len(undone) >= max(5, len(wide) / 3) else None


def _bad_prints(prices: _Prices) -> int | None:
    """Jumps within a bar, which the next jump undoes far more often than it repeats them."""
    bars = len(prices.span) // SHORTEST_STRETCH * SHORTEST_STRETCH
    if not bars or np.mean(prices.span > 0) < 0.9:
        return None  # where bars hold a single trade, a jump is the spread
    move = np.log(prices.close / prices.last_close)[:bars]
    stretches = prices.span[:bars].reshape(-1, SHORTEST_STRETCH)
    usual_span = np.median(stretches, axis=1).repeat(SHORTEST_STRETCH)
    for spans in JUMP_SPANS:
        jumps = np.flatnonzero(np.abs(move) > spans * usual_span)
        first, second = move[jumps[:-1]], move[jumps[1:]]
        # A real flash crash is undone on the next bar. The check a bar late deals with those.
        lasting = (np.diff(jumps) > 1) & (np.diff(jumps) <= LONGEST_BAD_PRINT)
        slack = usual_span[jumps[1:]] + 0.1 * np.abs(first)
        alike = lasting & (np.abs(np.abs(first) - np.abs(second)) < slack)
        undone = np.flatnonzero(alike & (first * second < 0))
        if len(undone) <= 0.8 * alike.sum():
            continue
        if scipy.special.bdtrc(len(undone) - 1, alike.sum(), 0.5) < BAD_PRINT_CHANCE:
            return int(jumps[undone[0]])
    return None
