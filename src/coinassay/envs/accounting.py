"""The loop over bars. Training, backtests and dry runs all move their money through `_pass_bars`.

An order is sized on a bar's close and filled at the next bar's open. `fills` says at what price,
and `margin` what a perpetual then pays or risks during the bar. `stops` plans exits within bars.
"""

import numpy as np

from coinassay.compiling import Disjoint, compiled, inlined, inlined_with, prefetch
from coinassay.envs.book import stake_share
from coinassay.envs.costs import TINY
from coinassay.envs.fills import cash_out, fill_exit, fill_orders, free_cash, tied_share
from coinassay.envs.margin import (
    breaches_margin,
    fetch_later_bar,
    funding_owed,
    liquidate,
    pay_funding,
)
from coinassay.envs.state import (
    Books,
    Prices,
    Rules,
    Tape,
    bar_totals,
    equity_of,
    exit_is_due,
    is_recording,
    position_value,
)
from coinassay.errors import DivergedError

RUIN = 0.01  # a log reward counts any deeper fall as a fall to this share

# These allocate nothing, so they need no reference counts.
_plain = compiled(_nrt=False)
# Compiled into their callers, so that what one knows of its books' shapes makes them faster.
_specialisable = compiled(_nrt=False, forceinline=True)
# `min` and `max` are faster if they need not look for NaN, which `_pass_bars` catches afterwards.
_without_nan = inlined_with(fastmath={"nnan", "nsz"})


@_plain
def begin(books: Books, book: int, cash: float, first_row: int, stop_row: int) -> None:
    """Start an episode from cash. It decides first on the bar before its first row."""
    books.cash[book], books.row[book], books.last_row[book] = cash, first_row - 1, stop_row - 1
    books.skipped_orders[book], books.liquidated[book] = 0, False
    books.next_morning[book] = first_row
    for slot in range(books.coins.shape[1]):
        books.holdings[book, slot] = 0.0


@_specialisable
def advance(
    prices: Prices, rules: Rules, books: Books, tape: Tape, actions: np.ndarray, rewards: np.ndarray
) -> None:
    """Act, then let one decision interval pass, in every portfolio that has bars left.

    `rewards`, (portfolios, slots), gets each slot's part of the reward. A row sums to the change
    in equity, or in its log.
    """
    for book in range(len(actions)):
        books.equity[book] = equity = equity_of(prices, books, book)
        lean, scale = 0.0, 1.0
        if actions.shape[1] > 1 and rules.balanced:
            lean, scale = _imbalance(prices, rules, books, book, actions[book])
        for slot in range(actions.shape[1]):
            if np.isnan(actions[book, slot]):
                raise DivergedError("The policy's action is NaN. Try a lower learning rate.")
            held = position_value(prices, books, book, slot)
            can_short = prices.perpetual[books.coins[book, slot]]
            action = (_clipped(actions[book, slot]) - lean) / scale
            capital = equity * _stake_share(prices, rules, books, book, slot)
            target = _target(rules, action, held, capital, can_short)
            _place_order(prices, books, book, slot, held, target)
            rewards[book, slot] = -held
        if actions.shape[1] == 1:
            _fetch_quotes(prices, books, book)
    if not _pass_bars(prices, rules, books, tape, rules.decision_bars):
        raise ArithmeticError("A balance is negative or NaN.")
    for book in range(len(actions)):
        _complete_rewards(prices, rules, books, book, rewards)


@compiled(_nrt=False, pipeline_class=Disjoint)
def follow(prices: Prices, rules: Rules, books: Books, tape: Tape, weights: np.ndarray) -> bool:
    """Trade toward (portfolios, bars, slots) weights, a bar each; NaN orders nothing.

    Returns False if a balance is negative or NaN.
    """
    for step in range(weights.shape[1]):
        for book in range(len(weights)):
            _order_weights(prices, rules, books, book, weights[book, step])
        if not _pass_bars(prices, rules, books, tape, np.int64(1)):  # a literal would compile anew
            return False
    return True


@inlined
def _order_weights(
    prices: Prices, rules: Rules, books: Books, book: int, weights: np.ndarray
) -> None:
    books.equity[book] = equity = equity_of(prices, books, book)
    for slot in range(len(weights)):
        held, coin = position_value(prices, books, book, slot), books.coins[book, slot]
        target = _wanted(prices, books, book, slot, weights[slot] * equity)
        if rules.rebalance_band and _is_within_band(rules, held, target):
            # Both legs of a hedge are rebalanced together, or they would drift apart.
            leg = prices.other_leg[coin]
            leg_target = _wanted(prices, books, book, leg, weights[leg] * equity)
            if _is_within_band(rules, position_value(prices, books, book, leg), leg_target):
                target = held
        _place_order(prices, books, book, slot, held, target)


@inlined
def _wanted(prices: Prices, books: Books, book: int, slot: int, value: float) -> float:
    """The position that this value asks for: the one held if it is NaN, and no short of spot."""
    if np.isnan(value):
        return position_value(prices, books, book, slot)
    return value if prices.perpetual[books.coins[book, slot]] else max(value, 0.0)


@inlined
def _is_within_band(rules: Rules, held: float, target: float) -> bool:
    return abs(held - target) <= rules.rebalance_band * abs(target)


@_without_nan
def _clipped(action: float) -> float:
    return min(max(action, -1.0), 1.0)


@inlined
def _stake_share(prices: Prices, rules: Rules, books: Books, book: int, slot: int) -> float:
    if not rules.sized:
        return 1.0
    row, coin = books.row[book], books.coins[book, slot]
    impact = prices.impact[row, coin] if rules.tariff.pays_liquidity else 0.0
    full_stake = rules.max_weight * books.equity[book]
    return stake_share(prices.volatility_shares[row, coin], impact, full_stake)


@inlined
def _imbalance(
    prices: Prices, rules: Rules, books: Books, book: int, actions: np.ndarray
) -> tuple[float, float]:
    """What to take off each action, and then divide it by, as `book.balanced` does."""
    net, total, lowest, highest = 0.0, TINY, 1.0, -1.0
    for slot in range(len(actions)):
        if prices.in_universe[books.row[book], books.coins[book, slot]]:
            action, stake = _clipped(actions[slot]), _stake_share(prices, rules, books, book, slot)
            net += action * stake
            total += stake
            lowest, highest = min(lowest, action), max(highest, action)
    lean = net / total
    return lean, max(highest - lean, lean - lowest, 1.0)


@_without_nan
def _target(rules: Rules, action: float, held: float, capital: float, can_short: bool) -> float:
    """The value of the position that an action asks for, where weights are shares of `capital`."""
    limit = rules.max_weight * capital
    lowest = -limit if can_short else 0.0
    if rules.target_weights:
        target = max(action * limit, lowest)
    else:
        target = held + action * rules.trade_size * capital
        target = min(max(target, min(lowest, held)), max(limit, held))
    return target if abs(target - held) >= rules.min_change * capital or target == 0 else held


@_without_nan
def _place_order(
    prices: Prices, books: Books, book: int, slot: int, held: float, target: float
) -> None:
    """Order the change of a position's value from `held` to `target`."""
    kept = min(max(target, min(held, 0.0)), max(held, 0.0))
    in_universe = prices.in_universe[books.row[book], books.coins[book, slot]]
    books.closing[book, slot] = (
        -books.holdings[book, slot] * abs(held - kept) / max(abs(held), TINY)
    )
    if kept == 0:  # exactly, so that rounding leaves no dust
        books.closing[book, slot] = -books.holdings[book, slot]
    books.opening[book, slot] = (target - kept) * in_universe
    books.flows[book, slot] = 0.0


@inlined
def _complete_rewards(
    prices: Prices, rules: Rules, books: Books, book: int, rewards: np.ndarray
) -> None:
    """Add what each slot is worth now, and scale its profit to its part of the book's reward."""
    profit = 0.0
    for slot in range(rewards.shape[1]):
        rewards[book, slot] += books.flows[book, slot] + position_value(prices, books, book, slot)
        profit += rewards[book, slot]
    before, after = books.equity[book], equity_of(prices, books, book)
    scale = 1 / max(before, TINY) if rules.log_reward else 1.0
    if abs(profit) > 1e-9 * before:
        change = np.log(max(after / before, RUIN)) if rules.log_reward else after - before
        scale = change / profit
    for slot in range(rewards.shape[1]):
        rewards[book, slot] *= scale


@_specialisable
def _pass_bars(prices: Prices, rules: Rules, books: Books, tape: Tape, bars: int) -> bool:
    """Fill the orders and live through `bars` bars. False if a balance is negative or NaN."""
    sound = True
    watched = is_recording(tape) or rules.risk_rule or rules.interest_rate != 0
    for book in range(len(books.cash)):
        first = books.row[book] + 1
        last = min(first + bars - 1, books.last_row[book])
        calm = not watched and _is_calm(prices, books, book, last + 1 - first)
        for row in range(first, last + 1):
            if row >= books.next_morning[book]:
                _begin_day(rules, books, book, row)
            if row == first and tape.targets.shape[1]:
                _record_orders(prices, rules, books, tape, book)
            forced = not calm and _force_exits(prices, rules, books, tape, book, row)
            if forced or (row == first and _has_orders(books, book)):
                fill_orders(prices, rules, books, tape, book, row)
            if rules.has_perpetuals or not calm:
                _live_through_bar(prices, rules, books, tape, book, row)
            books.row[book] = row
            if is_recording(tape):
                _record_balances(prices, books, tape, book, row)
            if books.liquidated[book]:
                break
            if calm and not (rules.has_perpetuals and _holds(books, book)):
                books.row[book] = last  # nothing can happen on the bars between
                break
        sound &= _is_sound(prices, rules, books, book)
    return sound


@inlined
def _begin_day(rules: Rules, books: Books, book: int, row: int) -> None:
    books.next_morning[book] = row + rules.day_bars - (row + rules.day_offset) % rules.day_bars
    for slot in range(books.coins.shape[1]):
        books.morning_holdings[book, slot] = books.holdings[book, slot]


@inlined
def _force_exits(
    prices: Prices, rules: Rules, books: Books, tape: Tape, book: int, row: int
) -> bool:
    """Cash out coins that have ended, and order the sale of what may not be held, if any."""
    forced, halted = False, rules.risk_rule and prices.halted[row - 1]
    for slot in range(books.coins.shape[1]):
        coin, held = books.coins[book, slot], books.holdings[book, slot]
        if halted:
            books.opening[book, slot] = 0.0
        if held and prices.ended[row, coin]:
            cash_out(prices, rules, books, tape, book, slot, row)
            books.closing[book, slot] = 0.0
        elif held and (halted or not prices.in_universe[row - 1, coin]):
            books.closing[book, slot], forced = -held, True
    return forced


@inlined
def _live_through_bar(
    prices: Prices, rules: Rules, books: Books, tape: Tape, book: int, row: int
) -> None:
    """All that happens after the open: interest, exits, and a liquidation or else funding."""
    if rules.interest_rate:
        _earn_interest(prices, rules, books, tape, book, row)
    if rules.has_perpetuals and books.coins.shape[1] == 1:
        fetch_later_bar(prices, books, book, row)
    # The margin is checked on the way to each exit, and again after its costs.
    while True:
        if rules.has_perpetuals and breaches_margin(prices, rules, books, book, row):
            liquidate(prices, rules, books, tape, book, row)
            return
        if not exit_is_due(books, book, books.next_exit[book], row):
            break
        _take_next_exit(prices, rules, books, tape, book, row)
    if rules.has_perpetuals:
        for slot in range(books.coins.shape[1]):
            held = books.holdings[book, slot]
            if held:
                owed = funding_owed(prices, row, books.coins[book, slot], held)
                pay_funding(books, tape, book, slot, row, owed)


@inlined
def _earn_interest(
    prices: Prices, rules: Rules, books: Books, tape: Tape, book: int, row: int
) -> None:
    interest = rules.interest_rate * free_cash(prices, rules, books, book, row)
    books.cash[book] += interest
    for slot in range(books.coins.shape[1]):  # so that the slots' rewards still add up
        books.flows[book, slot] += interest / books.coins.shape[1]
    if is_recording(tape):
        bar_totals(tape, book, row).interest += interest


@inlined
def _take_next_exit(
    prices: Prices, rules: Rules, books: Books, tape: Tape, book: int, row: int
) -> None:
    order = books.exits[book, books.next_exit[book]]
    books.next_exit[book] += 1
    amount = fill_exit(prices, rules, books, tape, book, row, order)
    if prices.perpetual[order.coin]:
        # Nobody knows when in the bar it was, so it pays the bar's funding and receives none.
        owed = max(funding_owed(prices, row, order.coin, -amount), 0.0)
        pay_funding(books, tape, book, order.coin, row, owed)


@inlined
def _is_calm(prices: Prices, books: Books, book: int, bars: int) -> bool:
    """Whether nothing that the book holds or has ordered must close within `bars` bars."""
    calm = True
    for slot in range(books.coins.shape[1]):
        flat = (books.holdings[book, slot] == 0) & (books.opening[book, slot] == 0)
        calm &= flat | (prices.calm_bars[books.row[book], books.coins[book, slot]] >= bars)
    return calm


@inlined
def _is_sound(prices: Prices, rules: Rules, books: Books, book: int) -> bool:
    """Whether no balance is NaN, or negative where it cannot be."""
    sound = not np.isnan(equity_of(prices, books, book))
    if not rules.has_perpetuals:
        sound &= books.cash[book] >= 0
        for slot in range(books.coins.shape[1]):
            sound &= books.holdings[book, slot] >= 0
    return sound


@inlined
def _holds(books: Books, book: int) -> bool:
    found = False
    for slot in range(books.coins.shape[1]):
        found |= books.holdings[book, slot] != 0
    return found


@inlined
def _has_orders(books: Books, book: int) -> bool:
    found = False
    for slot in range(books.coins.shape[1]):
        found |= (books.closing[book, slot] != 0) | (books.opening[book, slot] != 0)
    return found


@inlined
def _fetch_quotes(prices: Prices, books: Books, book: int) -> None:
    """One-coin books read scattered cells. Without an order, this asks for row 0 each time."""
    row, coin = books.row[book] * _has_orders(books, book), books.coins[book, 0]
    prefetch(prices.open, row + 1, coin)
    prefetch(prices.tradable, row + 1, coin)
    prefetch(prices.half_spread, row, coin)
    prefetch(prices.impact, row, coin)


@inlined
def _record_orders(prices: Prices, rules: Rules, books: Books, tape: Tape, book: int) -> None:
    """As far as they can be paid for at this close, so that another portfolio can copy them."""
    row, equity = books.row[book], max(equity_of(prices, books, book), TINY)
    free, wanted = equity, TINY
    for slot in range(books.coins.shape[1]):
        coin = books.coins[book, slot]
        kept = abs(books.holdings[book, slot] + books.closing[book, slot]) * prices.close[row, coin]
        free -= kept * tied_share(prices, rules, coin)
        wanted += abs(books.opening[book, slot]) * tied_share(prices, rules, coin)
    shrink = min(max(free, 0.0) / wanted, 1.0)
    for slot in range(books.coins.shape[1]):
        close = prices.close[row, books.coins[book, slot]]
        change = books.closing[book, slot] * close + books.opening[book, slot] * shrink
        weight = (books.holdings[book, slot] * close + change) / equity
        ordered = abs(change) >= max(rules.min_order, TINY)
        tape.targets[book, row + 1 - tape.first_row[book], slot] = weight if ordered else np.nan


@inlined
def _record_balances(prices: Prices, books: Books, tape: Tape, book: int, row: int) -> None:
    totals = bar_totals(tape, book, row)
    totals.cash, totals.equity = books.cash[book], equity_of(prices, books, book)
    if tape.holdings.shape[1]:
        for slot in range(books.coins.shape[1]):
            tape.holdings[book, row - tape.first_row[book], slot] = books.holdings[book, slot]
