from dataclasses import dataclass, replace
from datetime import timedelta
from unittest.mock import Mock

import ccxt
import numpy as np
import pytest

from coinassay.agents import Recipe, Trained
from coinassay.envs import MarketSettings, backtest
from coinassay.errors import InputError
from coinassay.exchanges.exchange import Exchange
from coinassay.features import FeatureSettings, Scaler
from coinassay.live import Portfolio, StaleDataError, Trader, export, load_trader, size_rules
from tests.live.replay import (
    Replay,
    backtest_fills,
    ledger_of,
    manuals_bot,
    manuals_code,
    pair,
    signed,
)

ROW = 4500  # the test period's first


@pytest.fixture(scope="module")
def trader(accepted):
    return load_trader(accepted.path)


def test_orders_are_the_backtests_fills_when_a_bar_opens_at_the_last_close(
    trader, accepted, candles
):
    ledger = ledger_of(accepted)
    sides = set()
    for bar in range(4, 200, 4):
        holdings = dict(zip(candles.symbols, ledger.holdings[bar - 1], strict=True))
        portfolio = Portfolio(ledger.cash[bar - 1], holdings)
        # The candles run on into the future, which must not be seen.
        orders = trader.orders(candles, portfolio, now=candles.times[ROW + bar])
        assert signed(orders, candles.symbols) == pytest.approx(ledger.fills[bar])
        assert [o.side for o in orders] == sorted((o.side for o in orders), reverse=True)
        sides |= {order.side for order in orders}
    assert sides == {"buy", "sell"}


def test_ccxts_candles_go_in_and_orders_that_ccxt_leaves_unchanged_come_out(
    trader, accepted, candles, tmp_path
):
    first = int(np.flatnonzero(backtest_fills(accepted).any(axis=1))[0])
    pairs = [pair(symbol) for symbol in reversed(candles.symbols)]
    with Replay(accepted, candles, tmp_path / "unused") as replay:
        replay.wait_for(first)
        client = Exchange("binance", replay.mock.url).client
        sizes = size_rules(client, pairs)
        since = int(replay.at(first - trader.history_bars).timestamp() * 1000)
        rows = {name: client.fetch_ohlcv(name, trader.timeframe, since) for name in pairs}
    assert len(rows[pairs[0]]) == trader.history_bars + 1  # the open candle too
    orders = trader.orders(rows, Portfolio(1000), sizes, now=replay.time)
    assert 0 < sum(order.cost for order in orders) * 1.003 <= 1000
    for order in orders:
        assert order.amount == float(client.amount_to_precision(order.symbol, order.amount))
        assert 1 < order.price / rows[order.symbol][-2][4] < 1.01
    assert trader.orders(rows, Portfolio(1000), sizes, now=replay.time, decide=False) == []


@pytest.mark.parametrize("buys_by_cost", [True, False])
def test_the_manuals_bot_trades_spot_on_decisions_only_and_past_a_delisting(
    accepted, candles, tmp_path, buys_by_cost
):
    fills = backtest_fills(accepted)
    first = int(np.flatnonzero(fills.any(axis=1))[0])
    pairs = [pair(symbol) for symbol in candles.symbols]
    with Replay(accepted, candles, tmp_path / "unused") as replay, replay.as_the_exchange():
        client = Exchange("binance").client
        client.fetch_balance = lambda: {"free": {"USDT": 1e4}}
        if not buys_by_cost:
            client.has["createMarketBuyOrderWithCost"] = False
            client.create_market_buy_order_with_cost = Mock(side_effect=ccxt.NotSupported)
        client.create_order = Mock()
        folder, trade_once = export(accepted, tmp_path / "out").path, manuals_bot()["trade_once"]
        for bar in (first, first + 1):
            replay.wait_for(bar)
            trade_once(client, folder, [*pairs, "GONE/USDT"], replay.time, replay.start)
    placed = [call.args[0] for call in client.create_order.mock_calls]
    assert placed == [pairs[coin] for coin in np.flatnonzero(fills[first])]


def test_the_manuals_journal_reader_runs(accepted, candles, tmp_path):
    with Replay(accepted, candles, tmp_path / "journal.jsonl") as replay:
        replay.catch_up(8)
    names, reader = {}, manuals_code("read_json")
    exec(reader.replace("replay.jsonl", replay.journal.path.as_posix()), names)
    assert names["bars"].equity.tolist()[1:] == pytest.approx(accepted.backtest.agent[:8].tolist())


@dataclass(frozen=True, eq=False)
class BuysGradually(Trained):
    """It builds a full position in the first coin over so many decisions."""

    decisions: int

    def targets(self, market, episodes):
        shares = (np.minimum(np.arange(1, len(rows) + 1) / self.decisions, 1) for rows in episodes)
        return [np.outer(share, [1, 0, 0]) for share in shares]

    def trade(self, market, episodes):
        return backtest(self, market, episodes)


def test_a_strategy_that_remembers_longer_than_the_replay_asks_for_its_start(candles):
    def share_bought(decisions, **options):
        market = MarketSettings(decision_bars=1, fee=0, liquidity="unlimited")
        recipe = Recipe(market=market, features=FeatureSettings(names=["return_1"], leader=[]))
        agent = BuysGradually(recipe, Scaler.blind(3), decisions, symbols=candles.symbols)
        now = candles.times[ROW]
        (order,) = Trader(agent, candles.bar).orders(candles, Portfolio(1e4), now=now, **options)
        return order.cost / 1e4

    assert share_bought(70) == pytest.approx(1)
    with pytest.raises(InputError, match="Give `start`"):
        share_bought(400)
    assert share_bought(400, start=candles.times[ROW - 299]) == pytest.approx(0.75)


def test_stale_short_or_missing_candles_give_no_orders(trader, candles):
    now, cash = candles.times[ROW], Portfolio(1000)
    trader.orders(candles[ROW - 291 : ROW], cash, now=now + timedelta(seconds=299))
    gappy = candles[:ROW]
    gappy = replace(gappy, traded=gappy.traded.copy())
    gappy.traded[-1, 1] = False
    for given, time, message in (
        (candles[:ROW], now + timedelta(seconds=300), "last candle closed"),
        (candles[:ROW], None, "last candle closed"),
        (candles[ROW - 290 : ROW], now, "needs 291 closed candles"),
        (dict.fromkeys(candles.symbols, ()), now, "291 closed candles"),
        (gappy, now, "no candle for COIN1"),
    ):
        with pytest.raises(StaleDataError, match=message):
            trader.orders(given, cash, now=time)
    gappy.traded[-20, 1] = False  # a thin coin's candle may never come
    assert "COIN1USDT" not in {order.symbol for order in trader.orders(gappy, cash, now=now)}


@pytest.mark.parametrize(
    ("portfolio", "message"),
    [
        (Portfolio(100, {"BTC": 1}), "does not trade BTC"),
        (Portfolio(-1), "not negative"),
        (Portfolio(0), "not all zero"),
        (Portfolio(1, {"coin0/usdt": float("nan")}), "finite"),
    ],
)
def test_a_bad_portfolio_is_named(trader, candles, portfolio, message):
    with pytest.raises(InputError, match=message):
        trader.orders(candles, portfolio, now=candles.times[ROW])


def test_the_wrong_candles_are_named(trader, candles):
    hourly = [[3_600_000 * hour, 1, 1, 1, 1, 1] for hour in range(50)]
    for given, message in (
        ({"COIN0/USDT": hourly}, "candles of COIN1USDT, COIN2USDT"),
        (dict.fromkeys(candles.symbols, hourly), "these are 1h"),
        ({name: [[1, 2]] for name in candles.symbols}, "as ccxt does"),
    ):
        with pytest.raises(InputError, match=message):
            trader.orders(given, Portfolio(1))


def test_the_papers_state_needs_the_initial_cash(rejected, candles):
    trader, now = Trader(rejected.agent, rejected.manifest.bar), candles.times[ROW]
    with pytest.raises(InputError, match="initial_cash"):
        trader.orders(candles, Portfolio(10_000), now=now)
    orders = trader.orders(candles, Portfolio(10_000, initial_cash=10_000), now=now)
    expected = backtest_fills(rejected)[0]
    assert expected.any()
    assert [order.amount for order in orders] == pytest.approx(expected[expected > 0], rel=1e-5)
