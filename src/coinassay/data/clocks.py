"""Coins whose bars are stamped at other times than the rest's, so that one foretells another."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy

from coinassay.data.candles import Candles
from coinassay.data.naming import some_of, timeframe_name
from coinassay.data.stretches import PROOF, Stretches

LAGGED_COINS = 0.15  # the least agreement of signs that counts; a correlation of 0.23
IN_STEP = 0.3  # large coins on one clock agree at 0.45 or more within the same bar
NEARBY_LAGS = 12
COMPARED_PAIRS = 400
FEWEST_CLOCKS = 3  # the coins that the others are compared with
LONGEST_CHANGING_LAG = 48  # bars
STEADY_BARS = (32, 128)  # how long a changing lag is supposed to stay the same


def different_clocks(candles: Candles, moves: np.ndarray) -> list[str]:
    """A paragraph on the coins that provably lag. `moves` is (coins, bars), of signs."""
    return list(_fixed_lags(candles, moves)) or list(_changing_lags(candles, moves))


def _busiest(moves: np.ndarray) -> np.ndarray:
    return np.argsort(-np.count_nonzero(moves, axis=1), kind="stable")


def _fixed_lags(candles: Candles, moves: np.ndarray) -> Iterator[str]:
    """Coins that repeat another's moves at one fixed lag."""
    reach = len(candles) // 2
    if len(moves) < 2 or reach < 2:
        return
    length = scipy.fft.next_fast_len(len(candles) + reach, real=True)
    spectra = scipy.fft.rfft(moves.astype(np.float32), length)
    lags = np.arange(-reach, reach + 1)
    found = []
    for clock in _busiest(moves)[: max(FEWEST_CLOCKS, COMPARED_PAIRS // len(moves))]:
        sums = scipy.fft.irfft(spectra * spectra[clock].conj(), length)[:, lags]
        shifted = {
            coin: lag
            for coin in range(len(moves))
            if coin != clock and (lag := _lag(sums[coin], moves[coin], moves[clock], candles.bar))
        }
        if shifted:
            found.append((clock, shifted))
    if found:
        # Against a coin that is itself shifted, all the others seem to be.
        clock, shifted = min(found, key=lambda pair: len(pair[1]))
        coins = [
            f"{candles.symbols[coin]} ({timeframe_name(abs(lag) * candles.bar)} "
            f"{'late' if lag > 0 else 'early'})"
            for coin, lag in shifted.items()
        ]
        yield (
            f"The coins are on different clocks: against {candles.symbols[clock]}, the same moves "
            f"are stamped at another time in {some_of(coins)}, so one coin foretells another. "
            "Stamp every bar with its open in UTC: import the files again with --timezone, or take "
            "all the coins from one source."
        )


def _lag(sums: np.ndarray, moves: np.ndarray, clock: np.ndarray, bar: pd.Timedelta) -> int:
    """How many bars late `moves` provably are, or 0. `sums` are their products at each lag."""
    reach = len(sums) // 2
    at_once, sums[reach] = sums[reach], 0
    peak = int(sums.argmax())
    lag, height = peak - reach, sums[peak]
    # A coin that really follows another does so over many bars, and within minutes.
    before, after = sums[: max(peak - 1, 0)], sums[peak + 2 :]
    elsewhere = np.r_[before[-NEARBY_LAGS:], after[:NEARBY_LAGS]]
    delay = abs(lag) * bar
    if (
        height < 2 * elsewhere.max(initial=0)
        or delay < pd.Timedelta(minutes=1)
        or (delay < pd.Timedelta(hours=1) and height < at_once)
    ):
        return 0
    shifted = np.roll(clock, lag)
    count = np.count_nonzero(shifted * moves)
    if height >= max(LAGGED_COINS * count, PROOF * np.sqrt(count), 1):
        return lag
    if height <= 5 * np.sqrt(count):  # the highest of many lags reaches about 4 by chance
        return 0
    # One file of many may have been in local time.
    agreement, root = Stretches(len(moves)).agreement(shifted, moves)
    return lag if np.any((agreement >= 2 * LAGGED_COINS) & (agreement * root >= PROOF)) else 0


def _changing_lags(candles: Candles, moves: np.ndarray) -> Iterator[str]:
    """Coins that repeat another's moves at a lag which is steady only for a while."""
    for clock in _busiest(moves)[:FEWEST_CLOCKS]:
        lagging = [
            symbol
            for coin, symbol in enumerate(candles.symbols)
            if coin != clock and _has_changing_lag(moves[coin], moves[clock])
        ]
        if lagging:
            yield (
                f"The coins are on different clocks: against {candles.symbols[clock]}, the same "
                f"moves show earlier or later in {some_of(lagging)}, by a lag that keeps changing, "
                "so one coin foretells another. Take all the coins from one exchange's own candles."
            )
            return


def _has_changing_lag(moves: np.ndarray, clock: np.ndarray) -> bool:
    """Whether the lag that best fits half of a stretch's bars also fits the other half."""
    reach, longest = LONGEST_CHANGING_LAG, max(STEADY_BARS)
    together = moves * clock
    at_once = together.sum() / max(np.count_nonzero(together), 1)
    bars = (len(moves) - 2 * reach) // longest * longest
    if at_once >= IN_STEP or bars <= 0:
        return False
    lags = np.r_[-reach:0, 1 : reach + 1]
    clock_by_lag = np.lib.stride_tricks.sliding_window_view(clock, bars)[reach - lags]
    products = clock_by_lag * moves[reach : reach + bars]
    for steady in STEADY_BARS:
        # Eight bars to one half and eight to the other, since a bounce ties a bar to the next.
        halves = products.reshape(len(lags), -1, steady // 16, 2, 8)
        one, other = halves[:, :, :, 0], halves[:, :, :, 1]
        best = np.einsum("lsij->ls", one).argmax(axis=0)
        stretches = np.arange(len(best))
        fit = other[best, stretches]
        # Coins that trend, or that really follow another, agree at nearby lags too.
        nearby_fit = other[np.where(best < 2, best + 2, best - 2), stretches]
        count = max(int(np.count_nonzero(fit)), 1)
        needed = max(max(LAGGED_COINS, at_once) * count, PROOF * np.sqrt(count))
        if fit.sum() - max(nearby_fit.sum(), 0) >= needed:
            return True
    return False
