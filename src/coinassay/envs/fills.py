"""How an order becomes a fill, in compiled code.

What closes a position is a number of coins, and what opens one is an amount of cash, as with an
exchange's market orders.
"""

import numpy as np

from coinassay.compiling import inlined
from coinassay.data.listings import IMPOSSIBLE_RISE
from coinassay.envs.costs import TINY, PriceCosts, price_costs
from coinassay.envs.state import Books, Prices, Rules, Tape, bar_totals, is_recording

ROUNDING = 1e-12


@inlined
def fill_orders(
    prices: Prices, rules: Rules, books: Books, tape: Tape, book: int, row: int
) -> None:
    """Fill a book's pending orders at the open of `row`. What closes pays for what opens."""
    _close_positions(prices, rules, books, tape, book, row)
    _open_positions(prices, rules, books, tape, book, row)


@inlined
def _close_positions(
    prices: Prices, rules: Rules, books: Books, tape: Tape, book: int, row: int
) -> None:
    for slot in range(books.coins.shape[1]):
        coin, order = books.coins[book, slot], books.closing[book, slot]
        if order:
            open_ = prices.open[row, coin]
            # A flip from long to short is one order, with one impact.
            value = abs(order) * open_ + abs(books.opening[book, slot])
            earlier = _traded_today(books, book, slot, order) * open_
            costs = _costs(prices, rules, row, coin, value, earlier)
            size = _accepted(
                prices, rules, row, coin, abs(order), _worse(open_, order, costs), True
            )
            size = min(size, abs(books.holdings[book, slot]))
            _trade(rules, books, tape, book, slot, row, np.sign(order) * size, open_, costs)
            books.closing[book, slot] = size * open_  # for the rest of a flip


@inlined
def _open_positions(
    prices: Prices, rules: Rules, books: Books, tape: Tape, book: int, row: int
) -> None:
    slots, wanted, spent = books.coins.shape[1], TINY, 0.0
    for slot in range(slots):
        coin, value = books.coins[book, slot], abs(books.opening[book, slot])
        fillable = prices.tradable[row, coin] & (value >= rules.min_order)
        wanted += value * fillable * (tied_share(prices, rules, coin) + rules.tariff.fee)
    budget = free_cash(prices, rules, books, book, row)
    shrink = 1.0 if rules.skip_unaffordable else min(budget / wanted, 1.0)
    for slot in range(slots):
        coin, order = books.coins[book, slot], books.opening[book, slot]
        if order:
            open_, value = prices.open[row, coin], abs(order) * shrink
            closed = books.closing[book, slot]
            earlier = max(_traded_today(books, book, slot, order) * open_ - closed, 0.0)
            costs = _costs(prices, rules, row, coin, value + closed, earlier)
            price = _worse(open_, order, costs)
            unit = max(price, open_, TINY)
            size = _accepted(prices, rules, row, coin, value / unit, price, False)
            needed = size * unit * (tied_share(prices, rules, coin) + rules.tariff.fee)
            if rules.skip_unaffordable and spent + needed > budget:
                size = needed = 0.0
            spent += needed
            _trade(rules, books, tape, book, slot, row, np.sign(order) * size, open_, costs)
        books.closing[book, slot] = books.opening[book, slot] = 0.0
    if -ROUNDING * spent < books.cash[book] < 0:
        books.cash[book] = 0.0


@inlined
def fill_exit(
    prices: Prices, rules: Rules, books: Books, tape: Tape, book: int, row: int, order: np.record
) -> float:
    """Fill one of the book's `EXITS`, and return the coins traded. Its slots are all the coins."""
    coin, fair_price = order.coin, order.price
    left = order.weight_left * books.equity[book] / prices.close[row - 1, coin]
    size = order.side * (left - books.holdings[book, coin])
    if size <= 0:
        return 0.0
    earlier = _traded_today(books, book, coin, order.side) * fair_price
    costs = _costs(prices, rules, row, coin, size * fair_price, earlier)
    price = _worse(fair_price, order.side, costs)
    order.amount = order.side * min(_accepted(prices, rules, row, coin, size, price, True), size)
    order.paid = order.amount * price
    _trade(rules, books, tape, book, coin, row, order.amount, fair_price, costs)
    return order.amount


@inlined
def sell_at_close(
    prices: Prices, rules: Rules, books: Books, tape: Tape, book: int, slot: int, row: int
) -> None:
    """Sell all of a spot position at the end of the bar."""
    coin, held = books.coins[book, slot], books.holdings[book, slot]
    costs = _costs(prices, rules, row, coin, held * prices.close[row, coin], 0.0)
    _trade(rules, books, tape, book, slot, row, -held, prices.close[row, coin], costs)


@inlined
def tied_share(prices: Prices, rules: Rules, coin: int) -> float:
    """The cash that a position ties up, as a share of its value. Spot is paid for in full."""
    return rules.initial_margin if prices.perpetual[coin] else 1.0


@inlined
def free_cash(prices: Prices, rules: Rules, books: Books, book: int, row: int) -> float:
    """The equity that no position ties up, at the open of `row`."""
    free = books.cash[book]
    if rules.has_perpetuals:
        for slot in range(books.coins.shape[1]):
            coin = books.coins[book, slot]
            value = books.holdings[book, slot] * prices.open[row, coin]
            free += value - abs(value) * tied_share(prices, rules, coin)
    return max(free, 0.0)


@inlined
def _traded_today(books: Books, book: int, slot: int, side: float) -> float:
    """The net coins traded since the day began, if they went the same way as `side`."""
    net = books.holdings[book, slot] - books.morning_holdings[book, slot]
    return max(net if side > 0 else -net, 0.0)


@inlined
def _costs(
    prices: Prices, rules: Rules, row: int, coin: int, value: float, earlier: float
) -> PriceCosts:
    """Of an order that fills on `row`, by the estimates of the close before."""
    half_spread, impact = prices.half_spread[row - 1, coin], prices.impact[row - 1, coin]
    return price_costs(rules.tariff, half_spread, impact, value, earlier)


@inlined
def _worse(fair_price: float, side: float, costs: PriceCosts) -> float:
    """What a buyer (`side` above 0) pays, or a seller gets."""
    return fair_price * (1 + np.copysign(sum(costs), side))


@inlined
def _accepted(
    prices: Prices, rules: Rules, row: int, coin: int, size: float, price: float, closing: bool
) -> float:
    """The most of `size` coins that can be traded."""
    if len(prices.sizes):
        rule = prices.sizes[coin]
        if rule.step > 0:
            # Rounding in a sum of whole steps must not leave the last one unsold.
            slack = 1e-4 if closing else 0.0
            size = np.floor(size / rule.step + slack) * rule.step
        min_cost = 0.0 if closing and rule.closing_exempt else rule.min_cost
        if size * (1 + ROUNDING) < rule.min_amount or size * price < min_cost:
            size = 0.0
    return size if prices.tradable[row, coin] & (size * price >= rules.min_order) else 0.0


@inlined
def _trade(
    rules: Rules,
    books: Books,
    tape: Tape,
    book: int,
    slot: int,
    row: int,
    amount: float,
    fair_price: float,
    costs: PriceCosts,
) -> None:
    """Book an order's fill and its costs, or count it as skipped if no coins are left of it."""
    if not amount:
        books.skipped_orders[book] += 1
        return
    price = _worse(fair_price, amount, costs)
    book_fill(books, tape, book, slot, row, amount, price, fair_price, rules.tariff.fee)
    if is_recording(tape):
        totals, value = bar_totals(tape, book, row), abs(amount) * fair_price
        totals.spread += value * costs.spread
        totals.impact += value * costs.impact


@inlined
def cash_out(
    prices: Prices, rules: Rules, books: Books, tape: Tape, book: int, slot: int, row: int
) -> None:
    """Close a position in a coin that has ended: at the exit loss, or where it resumes if worse."""
    coin, held = books.coins[book, slot], books.holdings[book, slot]
    last_close = prices.close[row - 1, coin]
    lowest, highest = _resuming_prices(prices, coin, row, books.last_row[book])
    if held > 0:
        price = min(last_close * (1 - rules.exit_loss), lowest)
    elif highest > IMPOSSIBLE_RISE * last_close:
        price = 2 * last_close  # it is counted in another unit now; the short loses its stake
    else:
        price = max(last_close * (1 + rules.exit_loss), highest)
    book_fill(books, tape, book, slot, row, -held, price, last_close, 0.0)
    if is_recording(tape):
        bar_totals(tape, book, row).exit_losses += held * (last_close - price)


@inlined
def _resuming_prices(prices: Prices, coin: int, row: int, last_row: int) -> tuple[float, float]:
    """The lower and higher of the open and close of the coin's next bar; else its last close.

    Nobody could have sold during a halt, so this looks ahead, but never beyond the episode and
    only ever against the position.
    """
    last_close = prices.close[row - 1, coin]
    for later in range(row, last_row + 1):
        open_, close = prices.open[later, coin], prices.close[later, coin]
        if open_ != last_close or close != last_close or prices.tradable[later, coin]:
            return min(open_, close), max(open_, close)
    return last_close, last_close


@inlined
def book_fill(
    books: Books,
    tape: Tape,
    book: int,
    slot: int,
    row: int,
    amount: float,
    price: float,
    fair_price: float,
    fee_rate: float,
) -> None:
    """Exchange cash for `amount` coins."""
    paid = amount * price
    fee = abs(paid) * fee_rate
    books.holdings[book, slot] += amount
    books.cash[book] -= paid + fee
    books.flows[book, slot] -= paid + fee
    if is_recording(tape):
        totals = bar_totals(tape, book, row)
        totals.traded += abs(amount) * fair_price
        totals.fees += fee
    if tape.fills.shape[1]:
        entry = row - tape.first_row[book]
        tape.fills[book, entry, slot] += amount
        tape.paid[book, entry, slot] += paid
