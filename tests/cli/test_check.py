from typer.testing import CliRunner

from coinassay.cli import app
from coinassay.data import write_candles
from tests.flawed import ended, heikin_ashi, walks


def check(*arguments):
    return CliRunner().invoke(app, ["data", "check", *map(str, arguments)]).output


def test_untradable_candles_exit_2_with_the_flaw(coinassay, tmp_path):
    write_candles(heikin_ashi(walks()), tmp_path)
    done = coinassay("data", "check", tmp_path)
    assert done.returncode == 2
    assert "Heikin-Ashi" in done.stderr


def test_many_coins_fit_a_screen_unless_all_are_asked_for(tmp_path):
    candles = walks(200, 40)
    for coin in range(30):
        candles = ended(candles, 100 + coin, coin=coin)
    write_candles(candles, tmp_path)
    brief, whole = check(tmp_path), check(tmp_path, "--all")
    assert len(brief.splitlines()) < 10
    assert "Trading ends early in C0USDT (2020-01-05 03:00), C1USDT" in brief
    assert "and 25 more" in brief
    assert all(symbol in whole for symbol in candles.symbols)
