from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from coinassay.data import import_files, load_candles, parse_timeframe, store_name, write_candles
from coinassay.data.naming import pair_in_name, ticker_in_name
from coinassay.errors import InputError
from tests.mock_exchange import made_up_bars

BARS = made_up_bars("2025-01-01", 48)
EPOCH = BARS.index.asi8


@pytest.fixture
def save(tmp_path):
    def save(frame, name="BTCUSDT.csv", **options):
        path = tmp_path / "files" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(path, **options)
        return path

    return save


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def assert_stored(store, expected=BARS, name="BTCUSDT"):
    stored = pd.read_parquet(store / f"{name}.parquet").set_index("timestamp")
    pd.testing.assert_frame_equal(stored, expected, check_freq=False)


def changed(row, **values):
    bars = BARS.copy()
    bars.loc[bars.index[row], list(values)] = list(values.values())
    return bars


QUOTE = BARS["volume"] * BARS["close"]
FIVE_MINUTES = pd.Timedelta("5min")
LAYOUTS = {
    "seconds": BARS.set_axis(EPOCH // 1000),
    "microseconds": BARS.set_axis(EPOCH * 1000),
    "another zone": BARS.tz_convert("Asia/Kolkata"),
    "newest first, repeated": pd.concat([BARS[::-1], BARS[:9]]),
    "other names": BARS.set_axis(["Price Open", "HIGH", "l", "Last", "Vol."], axis=1),
    "adjusted too": BARS.assign(**{"Adj Close": 1.0}).iloc[:, ::-1],
    "quote volume first": BARS.assign(quote_volume=QUOTE).iloc[:, ::-1],
    "two currencies": BARS.iloc[:, :4].assign(**{"Volume USDT": QUOTE, "Volume BTC": BARS.volume}),
    "swapped volumes": BARS.iloc[:, :4].assign(**{"Volume BTC": QUOTE, "Volume USDT": BARS.volume}),
    "close time": BARS.set_axis(pd.Index(BARS.index + FIVE_MINUTES, name="close_time")),
    **{
        name: BARS.set_axis(pd.Index(BARS.index + FIVE_MINUTES, name=name))
        for name in ("close_time_utc", "close_time_ms", "close_timestamp", "End")
    },
    "end, then start": BARS.set_axis(pd.Index(BARS.index + FIVE_MINUTES, name="End")).assign(
        Start=BARS.index
    ),
    "first trade too": BARS.rename_axis("time_period_start").assign(
        time_open=EPOCH + np.arange(48)
    ),
    "last millisecond": BARS.set_axis(pd.Index(EPOCH + 299_999, name="timestamp")),
    "both times": BARS.set_axis(pd.Index(EPOCH + 299_999, name="timestamp")).assign(
        open_time=EPOCH
    ),
}


@pytest.mark.parametrize("frame", LAYOUTS.values(), ids=LAYOUTS)
def test_columns_go_by_meaning(save, store, frame):
    import_files([save(frame)], store)
    assert_stored(store)


@pytest.mark.parametrize("frame", [BARS, LAYOUTS["seconds"], LAYOUTS["seconds"].reset_index()])
def test_without_a_header_the_first_row_is_kept(save, store, frame):
    import_files([save(frame, header=False)], store)
    assert_stored(store)


def test_many_coins_long_or_side_by_side(save, store):
    other = made_up_bars("2025-01-01 01:00", 36, seed=1)
    long = pd.concat([BARS.assign(Symbol="btc/usdt"), other.assign(Symbol="ETH-USDT")]).sort_index()
    wide = pd.concat(
        {"BTC-USDT": BARS, "ETH-USDT": other}, axis=1, names=["Ticker", "Price"], sort=True
    )
    for number, frame in enumerate([long, wide, wide.swaplevel(axis=1).sort_index(axis=1)]):
        import_files([save(frame, "all.csv")], store / str(number))
        assert_stored(store / str(number))
        assert_stored(store / str(number), other, "ETHUSDT")


def test_a_folder_of_overlapping_files_and_then_more(save, store):
    save(BARS[:20], "2025/BTCUSDT-5m-a.csv")
    folder = save(BARS[15:30], "BTCUSDT-5m-b.csv", header=False).parent
    (folder / "notes.md").write_text("not candles")
    import_files([folder], store)
    import_files([save(BARS[25:], "rest of them.csv")], store, symbol="btc/usdt")
    assert_stored(store)


def test_resampling_drops_the_bars_that_are_only_partly_there(save, store):
    bars = BARS[1:-1].drop(BARS.index[15])
    import_files([save(bars)], store, timeframe="1H")
    rules = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    assert_stored(store, bars.resample("1h").agg(rules)[1:-1])


def test_a_timeframe_picks_among_a_coins_files(save, store):
    save(made_up_bars("2025-01-01", 48, "1h"), "BTCUSDT-1h.csv")
    folder = save(BARS, "BTCUSDT-5m.csv").parent
    with pytest.raises(InputError, match=r"1h bars in .* and 5m bars in .* Give the timeframe"):
        import_files([folder], store)
    import_files([folder], store, timeframe="5m")
    assert_stored(store)


def test_finer_files_fill_in_the_period_that_the_coarser_lack(save, store):
    hours = made_up_bars("2024-12-31 12:00", 13, "1h", seed=1)
    save(hours, "BTCUSDT-1h.csv")
    save(made_up_bars("2025-01-02", 20, "1min"), "BTCUSDT-1m.csv")
    folder = save(BARS, "BTCUSDT-5m.csv").parent
    import_files([folder], store, timeframe="1h")
    rules = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    assert_stored(store, pd.concat([hours, BARS.resample("1h").agg(rules)[1:]]))
    with pytest.raises(InputError, match="too short for one 1w bar"):
        import_files([folder], store, timeframe="1w")


def moved(row, time):
    return BARS.rename({BARS.index[row]: pd.Timestamp(time, tz="UTC")})


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (changed(3, close=np.nan), "row 5: a value is missing or NaN"),
        (changed(3, low=0), "row 5: a price is not positive"),
        (BARS.assign(volume=BARS.close.diff()), "the volume is negative.*--columns"),
        (changed(3, high=1), "row 5: the high is below the low"),
        (changed(3, open=1), "row 5: the open is outside"),
        (changed(3, close=1), "row 5: the close is below the low"),
        (changed(3, close=1e6), "row 5: the close is above the high"),
        (pd.concat([BARS, changed(3, volume=0)[3:4]]), "00:15: .*row 5 .*row 50"),
        (moved(3, "2025-01-01 00:17"), "row 5: 2025-01-01 00:17 falls between the 5m bars"),
        (moved(3, "1970-01-01"), "row 5: 1970-01-01 lies .* bars away"),
        (moved(3, "2125-01-01"), "row 5: 2125-01-01 lies .* bars away"),
        (BARS.drop(columns="low"), "no low column among timestamp, open.*--columns low=NAME"),
        (BARS.assign(Close=1.0), "2 close columns"),
        (BARS.reset_index(drop=True), "no column of times"),
        (BARS.assign(symbol="../<b>"), "row 2: '../<b>' is not a symbol"),
    ],
)
def test_a_fault_names_the_file_and_row_and_writes_nothing(save, store, frame, message):
    with pytest.raises(InputError, match=message) as refusal:
        import_files([save(BARS, "ETHUSDT.csv"), save(frame)], store)
    assert "BTCUSDT.csv" in str(refusal.value)
    assert not store.exists()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (changed(3, volume=0), "Two different bars"),
        (made_up_bars("2025-02-01", 20, "1h"), "holds 5m"),
    ],
)
def test_what_disagrees_with_the_store_changes_nothing(save, store, frame, message):
    import_files([save(BARS)], store)
    with pytest.raises(InputError, match=message):
        import_files([save(BARS, "AAVEUSDT.csv"), save(frame)], store)
    assert [file.name for file in store.glob("*.parquet")] == ["BTCUSDT.parquet"]
    assert_stored(store)


def test_the_symbol_is_asked_for_and_never_merges_coins(save, store):
    with pytest.raises(InputError, match="--symbol"):
        import_files([save(BARS, "data.csv")], store)
    with pytest.raises(InputError, match="several coins"):
        import_files([save(BARS), save(BARS, "ETHUSDT.csv")], store, symbol="BTC")
    import_files([save(BARS[:20], "a.csv"), save(BARS[20:], "b.csv")], store, symbol="BTC/USDT")
    assert_stored(store)


def test_candles_survive_the_store_with_their_gaps(save, store):
    save(BARS[10:], "ETHUSDT.csv")
    candles = load_candles(save(BARS.drop(BARS.index[20:23])).parent)
    write_candles(candles, store)
    assert load_candles(store).digest() == candles.digest()
    assert_stored(store, BARS[10:], "ETHUSDT")


def test_the_store_keeps_the_volume_unit_and_the_kind_of_market(save, store):
    save(BARS, "ETHUSDT.csv")
    candles = load_candles(save(BARS).parent)
    write_candles(replace(candles, volume_units=("quote", "base"), perpetual=True), store)
    stored = load_candles(store)
    assert (stored.volume_units, stored.perpetual) == (("quote", "base"), True)
    assert not candles.perpetual


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("Binance_BTC_USDT_d.csv", "BTCUSDT"),
        ("ETH_BTC-1h.json.gz", "ETHBTC"),
        ("BINANCE_1INCHUSDT, 60.csv", "1INCHUSDT"),
        ("SOL_USDT_USDT-1h-futures.feather", "SOLUSDT"),
        ("SOL_FDUSD-1h.feather", "SOLFDUSD"),
        ("DOTUSD_60.csv", "DOTUSD"),
        ("eth-eur.csv", "ETHEUR"),
        ("AAPL.csv", "AAPL"),
        ("btc.csv", "BTC"),
        ("ETH_price_usd.csv", None),
        ("2024.csv", None),
        ("jan.csv", None),
    ],
)
def test_the_coin_in_a_file_name(name, symbol):
    assert (pair_in_name(Path(name)) or ticker_in_name(Path(name))) == symbol


def test_spellings_of_symbols_and_timeframes():
    assert {store_name(s) for s in ("BTC/USDT", " btc-usdt", "ＢＴＣ_ＵＳＤＴ")} == {"BTCUSDT"}
    assert {parse_timeframe(t) for t in ("1h", "1H", "60 min", "1 hour")} == {pd.Timedelta("1h")}
    for text in ("1M", "0m", "5", "1 month"):
        with pytest.raises(InputError, match="not a timeframe"):
            parse_timeframe(text)
