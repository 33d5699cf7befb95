from tests.mock_exchange import made_up_bars


def test_import_then_check(coinassay, tmp_path):
    bars = made_up_bars("2025-01-01", 288)
    bars.drop(bars.index[100:103]).to_csv(tmp_path / "BTC-USDT.csv", sep=";", decimal=",")
    bars[144:].to_csv(tmp_path / "ETHUSDT.csv")
    imported = coinassay("data", "import", *tmp_path.glob("*.csv"), "--out", tmp_path / "store")
    assert "BTCUSDT: 285 bars of 5m, 2025-01-01 to 2025-01-01 23:55" in imported.stdout
    checked = " ".join(coinassay("data", "check", tmp_path / "store", "--all").stdout.split())
    assert "BTCUSDT 2025-01-01 2025-01-01 23:55 98.95% 1 0 0" in checked
    assert "BTCUSDT misses 3 bars in 1 gap (the longest, of 3, from 2025-01-01 08:20)" in checked
    assert "ETHUSDT starts 144 bars late, at 2025-01-01 12:00" in checked


def test_import_with_columns_and_a_zone(coinassay, tmp_path):
    bars = made_up_bars("2025-01-01 09:00", 12).tz_localize(None)
    bars[["low", "high", "open", "close"]].to_csv(tmp_path / "BTCKRW.csv", header=False)
    options = "--columns", "time,low,high,open,close", "--timezone", "Asia/Seoul"
    done = coinassay("data", "import", tmp_path, "--out", tmp_path / "store", *options)
    assert "BTCKRW: 12 bars of 5m, 2025-01-01 to 2025-01-01 00:55; no volume" in done.stdout


def test_bad_input_exits_2_with_one_line(coinassay, tmp_path):
    done = coinassay("data", "import", tmp_path / "none.csv", "--out", tmp_path / "store")
    assert (done.returncode, done.stderr) == (
        2,
        f"Error: {tmp_path / 'none.csv'} does not exist. Check the path.\n",
    )
    assert not (tmp_path / "store").exists()
