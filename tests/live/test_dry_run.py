import json
import logging
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from coinassay.data import load_candles
from coinassay.errors import CoinassayError, InputError, RejectedError
from tests.live.replay import Replay, assert_same_as_backtest, small_search
from tests.small_run import run_here, small_config


@pytest.fixture
def replay(accepted, candles, tmp_path, caplog):
    caplog.set_level(logging.INFO, "coinassay")
    with Replay(accepted, candles, tmp_path / "journal.jsonl") as replay:
        yield replay


def test_bar_by_bar_gives_the_backtests_fills_and_decides_before_it_knows_the_price(replay):
    standing = replay.follow(60)
    assert_same_as_backtest(replay, 60)
    assert (standing.bars, standing.caught_up_bars, standing.in_range) == (60, 0, None)
    entries = list(replay.journal.entries())
    assert [entry.action is not None for entry in entries] == [n % 4 == 0 for n in range(61)]
    assert all(1 < (entry.written - entry.time) / replay.bar < 1.1 for entry in entries)
    assert {path for path, _ in replay.mock.requests} == {"/api/v3/exchangeInfo", "/api/v3/klines"}
    assert len(replay.mock.candle_requests) == 3 * 61


def test_catching_up_gives_the_whole_test_period(replay):
    standing = replay.catch_up(1500)
    assert_same_as_backtest(replay, 1500)
    assert (standing.caught_up_bars, standing.in_range) == (1500, True)
    assert standing.fees == pytest.approx(replay.run.ledger.fees.sum())


def test_the_2022_test_period_with_its_risk_rule(shared_data, tmp_path):
    candles = load_candles(shared_data / "binance-5m-2022", ["BTCUSDT", "ETHUSDT", "SOLUSDT"])
    config = small_config(
        tmp_path,
        *('data.train=["2022-04-20", "2022-04-30"]', 'data.test=["2022-05-08", "2022-05-14"]'),
        *('features.names=["rsi", "dx", "obv", "trend_24"]', "search.trials=2", "search.seeds=0"),
        *("market.fee=0", "agent.learning_rate=1e-4", "market.min_order=0"),
        f"market.risk_path={shared_data / 'cvi.csv'}",
        candles=candles,
    )
    with Replay(run_here(config, tmp_path / "run"), candles, tmp_path / "j") as replay:
        replay.catch_up(100, allow_rejected=True)
        replay.follow(112, allow_rejected=True)
        replay.catch_up(1728, allow_rejected=True)
        assert_same_as_backtest(replay, 1728)
        assert "risk" in replay.entries()[-1].note


def test_a_rejected_agent_needs_the_flag_and_is_labelled(rejected, candles, tmp_path, caplog):
    caplog.set_level(logging.INFO, "coinassay")
    with Replay(rejected, candles, tmp_path / "journal.jsonl") as replay:
        with pytest.raises(RejectedError, match="edge: FAILED"):
            replay.follow(9)
        assert not replay.mock.requests
        standing = replay.follow(21, allow_rejected=True)
        assert_same_as_backtest(replay, 21)
    said = [*caplog.messages, *str(standing).splitlines()]
    assert len(said) > 10
    assert all(line.startswith("[REJECTED AGENT] ") for line in said)
    lines = [*replay.journal.path.read_text().splitlines(), standing.model_dump_json()]
    assert all(json.loads(line)["rejected"] for line in lines)


def test_less_cash_trades_in_proportion_even_with_the_papers_state(rejected, candles, tmp_path):
    with Replay(rejected, candles, tmp_path / "journal.jsonl") as replay:
        standing = replay.catch_up(40, allow_rejected=True, cash=250_000)
    assert standing.equity == pytest.approx(rejected.backtest.agent.iloc[39] / 4)


def test_a_journal_cut_anywhere_resumes_to_the_same_bytes(replay):
    replay.catch_up(60)
    whole = replay.journal.path.read_bytes()
    ends = np.cumsum([len(line) for line in whole.splitlines(keepends=True)])
    traded = 2 + int(np.flatnonzero(replay.fills().any(axis=1))[1])
    for length in (ends[0], ends[0] + 9, ends[traded - 1], ends[traded] - 1, ends[traded]):
        replay.journal.path.write_bytes(whole[:length])
        replay.catch_up(60)
        assert replay.journal.path.read_bytes() == whole


def test_a_killed_process_loses_and_doubles_nothing(replay):
    replay.wait_for(1500)
    path = replay.journal.path
    command = [sys.executable, "-m", "coinassay", "dry-run", replay.run.path, "--journal", path]
    command += ["--start", replay.start.isoformat(), "--end", replay.at(1500).isoformat()]
    environment = os.environ | {"COINASSAY_EXCHANGE_URL": replay.mock.url}
    with subprocess.Popen([*command, "--no-size-rules"], env=environment) as process:
        while process.poll() is None and not (path.exists() and path.stat().st_size > 1000):
            time.sleep(0.002)
        process.kill()
    assert replay.entries()
    resumed = subprocess.run([*command, "--json"], env=environment, capture_output=True, check=True)
    assert json.loads(resumed.stdout)["bars"] == 1500
    assert_same_as_backtest(replay, 1500)


def test_ctrl_c_returns_the_standing(replay):
    def interrupt():
        if replay.time > replay.at(6):
            raise KeyboardInterrupt

    replay.on_sleep = interrupt
    assert replay.follow(100).bars == 5


def test_fills_keep_to_the_exchanges_steps_and_minimum(replay):
    replay.catch_up(400, size_rules=None, cash=100)
    fills = [fill for entry in replay.entries() for fill in entry.fills]
    assert len(fills) > 10
    assert all(fill.amount == round(fill.amount, 5) and fill.cost >= 5 for fill in fills)
    np.testing.assert_allclose(replay.fills().sum(0), replay.entries()[-1].holdings, atol=1e-12)


def test_it_says_when_the_cash_is_too_little_for_the_exchanges_minimum(replay):
    standing = replay.catch_up(60, size_rules=None, cash=4)
    assert standing.fills == 0 < standing.skipped_orders
    assert f"too small, unaffordable or in a gap: {standing.skipped_orders}." in str(standing)


def test_it_waits_for_a_late_candle_and_then_agrees_with_the_backtest(replay, caplog):
    whole = dict(replay.mock.bars)
    replay.remove("COIN1USDT", range(20, 100))
    replay.wait_for(30)
    standing = replay.follow(60, start=replay.start, once=True)
    assert standing.bars == len(replay.entries()) == 20
    assert "Holding still: there is no candle for COIN1" in str(standing)
    replay.on_sleep = lambda: replay.mock.bars.update(whole)
    assert not replay.follow(60).waiting
    assert "Holding still: there is no candle for COIN1" in caplog.text
    assert_same_as_backtest(replay, 60)


def test_nothing_is_decided_in_a_gap_and_resuming_across_one_changes_nothing(replay):
    replay.remove("COIN1USDT", range(100, 300))
    replay.catch_up(400)
    entries, fills = replay.entries(), replay.fills()
    assert all(entry.action is None for entry in entries[100:300])
    assert "held still, as there is no candle for COIN1" in entries[103].note
    assert not fills[101:301].any()
    assert fills[301:].any()
    lines = replay.journal.path.read_bytes().splitlines(keepends=True)
    for kept in (200, 305):
        replay.journal.path.write_bytes(b"".join(lines[:kept]))
        replay.catch_up(400)
        assert replay.entries() == entries


def test_it_outlasts_an_outage(replay, caplog):
    def fail_once():
        if replay.time > replay.at(10):
            replay.mock.faults.extend([503] * 12)
            replay.on_sleep = lambda: None

    replay.on_sleep = fail_once
    replay.follow(60)
    assert "Holding still: binance failed 6 times" in caplog.text
    assert_same_as_backtest(replay, 60)


def test_a_risk_file_that_runs_out_stops_it_until_it_is_extended(candles, tmp_path):
    risk = pd.Series(50.0, candles.times[::12].rename("timestamp"), name="value")
    risk[candles.times[4524]] = 99.0
    risk.to_csv(tmp_path / "risk.csv")
    run = small_search(tmp_path, candles, f"market.risk_path={tmp_path / 'risk.csv'}")
    risk[: candles.times[4512]].to_csv(tmp_path / "risk.csv")
    with Replay(run, candles, tmp_path / "journal.jsonl") as replay:
        standing = replay.catch_up(100, allow_rejected=True)
        # The missing value covers bars 24 to 35, and is due when the last of them closes.
        assert standing.bars == 35
        assert "risk.csv ends at" in standing.waiting
        risk.to_csv(tmp_path / "risk.csv")
        replay.catch_up(100, allow_rejected=True)
        assert_same_as_backtest(replay, 100)
        assert any(replay.entries()[35].holdings)
        assert not any(replay.entries()[36].holdings)


def test_it_says_when_the_edge_has_gone(accepted, candles, tmp_path):
    # Whatever has risen by one decision falls before the next.
    close = 100 * np.exp(0.01 * (-1.0) ** (np.arange(len(candles)) // 4))[:, None] * np.ones(3)
    open_ = np.roll(close, 1, axis=0)
    choppy = replace(candles, open=open_, high=open_ + close, low=close / 2, close=close)
    with Replay(accepted, choppy, tmp_path / "journal.jsonl") as replay:
        standing = replay.catch_up(1500)
    assert standing.in_range is False
    assert "OUT OF RANGE: the agent does worse" in str(standing)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cash": 0}, "positive"),
        ({"cash": float("nan")}, "positive"),
        ({"start": "2030-01-01"}, "future"),
        ({"start": "2019-12-31"}, "later --start"),
        ({"exchange": "binanse"}, "binance"),
        ({"journal": f"{__file__}/journal.jsonl"}, "under a file"),
    ],
)
def test_bad_options_leave_no_journal(replay, options, message):
    with pytest.raises(InputError, match=message):
        replay.follow(5, **options)
    assert not replay.journal.path.exists()


def test_a_blocked_region_is_an_error_at_once(replay):
    replay.mock.blocked = True
    with pytest.raises(CoinassayError, match="region"):
        replay.follow(5)


def test_a_journal_is_safe_from_other_terms_other_writers_and_damage(replay):
    replay.catch_up(8)
    path = replay.journal.path
    lines = path.read_bytes().splitlines(keepends=True)
    with pytest.raises(InputError, match=r"cash was 1000000\.0 and is now 50"):
        replay.catch_up(9, cash=50)
    with replay.journal.claimed(), pytest.raises(InputError, match="Another dry run"):
        replay.catch_up(9)
    for content, message in (
        (lines[:3] + lines[4:], "damaged at line 4"),
        ([*lines[:3], b"{\n", *lines[4:]], "damaged at line 4"),
        ([b"my notes"], "not a journal"),
    ):
        path.write_bytes(b"".join(content))
        with pytest.raises(InputError, match=message):
            replay.catch_up(9)
        assert path.read_bytes() == b"".join(content)
