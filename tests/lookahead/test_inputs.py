"""A strategy's only inputs are those that a run can cut off and hash."""

import json
import socket
import sqlite3
import sys
import textwrap
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from coinassay.agents import Trained, train
from coinassay.agents.rules import AUDITS, Rule
from coinassay.config import parse_config
from coinassay.data import write_candles
from coinassay.data.generated import generate_market
from coinassay.errors import InputError
from coinassay.search import driver
from coinassay.search.study import prepare
from coinassay.search.tasks import Audit
from coinassay.search.workers import completed
from tests.markets import candles_by_hand
from tests.small_run import InProcess, run_here

CLOSE = generate_market("noise", bars=1_200, coins=3).close
CANDLES = candles_by_hand(CLOSE, bar="1D")
CLOSES = pd.DataFrame(CLOSE, CANDLES.times, CANDLES.symbols)
HEAD = """
import functools, json, pathlib, sys
import numpy as np, pandas as pd

def centred(close):
    return close.rolling(21, center=True, min_periods=1).mean()

def trend(close):
    return (close > close.rolling(20).mean()) / 3

class Model:
    def fit(self, data, seed):
        pass
    def weights(self, candles):
        return trend(candles["close"])
    def save(self, folder):
        pass
    def load(self, folder):
        pass
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_candles(CANDLES, tmp_path / "candles")
    CLOSES.to_csv("index.csv")
    CLOSES.to_parquet("index.parquet")
    save_file({"weights": np.ones(3)}, "model.safetensors")
    return tmp_path


def config(project, source, kind="function", **more):
    (project / "mine.py").write_text(HEAD + textwrap.dedent(source))
    settings = {"data": {"path": "candles"}, "cv": {"groups": 3}, "search": {"seeds": 0}}
    settings["features"] = {"names": ["return_1"], "leader": []}
    if kind == "feature":
        settings["features"]["python"] = [{"path": "mine.py", "function": "mine"} | more]
    else:
        settings["strategy"] = {"path": "mine.py", kind: "mine"} | more
    return parse_config(settings, folder=project)


def run(project, *arguments, **more):
    return run_here(config(project, *arguments, **more), project / "run")


CACHES = {
    "global": """
        KEPT = None
        def smooth(close):
            global KEPT
            if KEPT is None:
                KEPT = centred(close)
            return KEPT.reindex(close.index)
    """,
    "closure": """
        def remembering(function):
            kept = {}
            return lambda close: kept.setdefault("", function(close)).reindex(close.index)
        smooth = remembering(centred)
    """,
    "default argument": """
        def smooth(close, kept={}):
            return kept.setdefault(21, centred(close)).reindex(close.index)
    """,
    "lru_cache": """
        @functools.lru_cache
        def store(window):
            return {}
        def smooth(close):
            return store(21).setdefault("mean", centred(close)).reindex(close.index)
    """,
    "array": """
        KEPT = np.zeros(9_999)
        def smooth(close):
            if not KEPT.any():
                KEPT[: close.size] = centred(close).to_numpy().ravel()
            return KEPT[: close.size].reshape(close.shape)
    """,
    "helper module": """
        def smooth(close):
            import helper
            return helper.KEPT.setdefault(21, centred(close)).reindex(close.index)
    """,
}
USERS = {
    "function": "def mine(candles): return (candles['close'] < smooth(candles['close'])) / 3",
    "feature": "def mine(bars): return bars.close / smooth(bars.close)",
    "class": "class mine(Model):\n"
    "    def weights(self, candles): return (candles['close'] < smooth(candles['close'])) / 3",
}


@pytest.mark.parametrize(
    ("cache", "kind"),
    [*((cache, "function") for cache in CACHES), ("global", "feature"), ("global", "class")],
)
def test_a_cache_hides_no_look_ahead(project, cache, kind):
    (project / "helper.py").write_text("KEPT = {}")
    with pytest.raises(InputError, match="reads the future"):
        run(project, textwrap.dedent(CACHES[cache]) + USERS[kind], kind)


def test_an_honest_cache_gives_what_the_rule_would_without_it(project):
    source = """
        KEPT = {}
        def mine(candles):
            return KEPT.setdefault("trend", trend(candles["close"]))
    """
    plain = config(project, "def mine(candles): return trend(candles['close'])")
    expected = run_here(plain, project / "plain").agent
    agent = run(project, source).agent
    market, rows = agent.build_market(CANDLES), [range(900, 1_200)]
    np.testing.assert_array_equal(agent.targets(market, rows), expected.targets(market, rows))


def test_a_class_cannot_learn_from_the_training_bars_of_another_split(project):
    source = """
        class mine(Model):
            seen = []
            def fit(self, data, seed):
                self.seen.extend(data)
                assert len(self.seen) == len(data)
            def weights(self, candles):
                assert not self.seen
                return trend(candles["close"])
    """
    assert run(project, source, "class").agent.kind == "class"


READS = {
    "csv": "pd.read_csv('index.csv')",
    "pandas and parquet": "pd.read_parquet('index.parquet')",
    "compiled reader": "__import__('pyarrow.parquet').parquet.read_table('index.parquet')",
    "database": "__import__('sqlite3').connect('index.db').close()",
    "error swallowed": "read_if_possible()",
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_rule_may_not_read_a_file(project, read):
    with closing(sqlite3.connect("index.db")) as database:
        database.execute("create table levels (level)")
    source = f"""
        def read_if_possible():
            try:
                return open("index.csv").read()
            except Exception:
                return None
        def mine(candles):
            {read}
            return trend(candles["close"])
    """
    with pytest.raises(InputError, match=r"mine reads .*index\..*\[\[features\.files\]\]"):
        run(project, source)


LOAD = "from safetensors.numpy import load_file\n"
ESTIMATOR = """
from sklearn.linear_model import Ridge
class mine(Ridge):
    def fit(self, inputs, labels):
        {}
        return super().fit(inputs, labels)
"""
ELSEWHERE = {
    "a rule, at import": ("function", "pd.read_csv('index.csv')\nmine = lambda c: c['close'] * 0"),
    "a feature": ("feature", "def mine(bars): pd.read_csv('index.csv'); return bars.close"),
    "a feature, at import": ("feature", "open('index.csv')\ndef mine(bars): return bars.close"),
    "a class, in fit": (
        "class",
        LOAD + "class mine(Model):\n    def fit(self, *_): load_file('model.safetensors')",
    ),
    "a class, in load": (
        "class",
        LOAD + "class mine(Model):\n    def load(self, _): load_file('model.safetensors')",
    ),
    "an estimator": ("estimator", ESTIMATOR.format("open('index.csv')")),
    "an estimator, at import": (
        "estimator",
        LOAD + "load_file('model.safetensors')" + ESTIMATOR.format(""),
    ),
}


@pytest.mark.parametrize(("kind", "source"), ELSEWHERE.values(), ids=ELSEWHERE)
def test_no_other_code_may_read_a_file_or_a_trained_model(project, kind, source):
    with pytest.raises(InputError, match=r"reads .*(index|model)\..*\[\[features\.files\]\]"):
        run(project, source, kind)


def test_a_rule_may_not_download(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = f"""
            import socket
            def mine(candles):
                socket.create_connection({server.getsockname()}).close()
                return trend(candles["close"])
        """
        with pytest.raises(InputError, match=r"mine connects to 127\.0\.0\.1"):
            run(project, source)


def test_a_module_that_is_not_stored_with_the_run_is_refused(project):
    (project / "lib").mkdir()
    (project / "lib" / "far_away.py").write_text("WINDOW = 20")
    source = "sys.path.append('lib')\nimport far_away\nmine = lambda c: trend(c['close'])"
    with pytest.raises(InputError, match=r"imports .*far_away\.py, which is not stored"):
        run(project, source)


UNSTEADY = {
    "set": "coins = list(set(close))[:1]",
    "literal": "coins = [*{'C0USDT', 'C1USDT'}][:1]",
    "difference": "coins = [({coin for coin in close} - {'C0USDT'}).pop()]",
    "hash": "coins = [coin for coin in close]; close = close.shift(hash('seed') % 499)",
    "drawn at import": "coins = list(close); close = close * DRAWN[: len(close)]",
}


@pytest.mark.parametrize("line", UNSTEADY.values(), ids=UNSTEADY)
def test_a_rule_that_differs_between_processes_is_refused(project, line):
    source = f"""
        DRAWN = np.random.default_rng().random((9_999, 1))
        def mine(candles):
            close = candles["close"]
            {line}
            return trend(close[coins])
    """
    with pytest.raises(InputError, match="other results in another process"):
        run(project, source)


CRASHES = [f"{day:%Y-%m-%d}" for day in CLOSES[:900].pct_change(-1).sum(axis=1).nlargest(12).index]


def test_dates_that_were_chosen_with_hindsight_are_refused(project):
    dodging = f"~candles['close'].index.strftime('%Y-%m-%d').isin({CRASHES})"
    source = f"def mine(candles): return (candles['close'] > 0).mul({dodging}, axis=0) / 3"
    with pytest.raises(InputError, match="gains from particular dates"):
        run(project, source)
    source = f"def mine(bars): return bars.index.strftime('%Y-%m-%d').isin({CRASHES})"
    with pytest.raises(InputError, match="gains from particular dates"):
        run(project, source, "feature", lookback_bars=0)


def test_prices_that_were_read_off_the_chart_are_refused(project):
    levels = CLOSES[:900].median().tolist()
    with pytest.raises(InputError, match="gains from particular prices"):
        run(project, f"def mine(candles): return (candles['close'] < {levels}) / 3")


def test_a_signal_that_was_worked_out_beforehand_and_passed_in_is_refused(project):
    signal = CLOSES.rolling(21, center=True).mean() > CLOSES
    source = "def mine(candles, signal): return np.array(signal)[: len(candles['close'])] / 3"
    with pytest.raises(InputError, match="gains from each bar's row number"):
        run(project, source, signal=signal.to_numpy())


@pytest.mark.parametrize(
    "smoothed",
    ["pd.Series(found).rolling(9, center=True, min_periods=1).mean()", "found - found.mean()"],
)
def test_an_estimator_may_not_look_at_the_later_rows_that_it_predicts(project, smoothed):
    predict = (
        f"    def predict(self, x):\n        found = super().predict(x)\n        return {smoothed}"
    )
    with pytest.raises(InputError, match="reads the future"):
        run(project, ESTIMATOR.format("") + predict, "estimator")


def test_honest_code_keeps_working(project):
    source = """
        import logging, tempfile, zoneinfo
        from pandas.tseries.holiday import USFederalHolidayCalendar

        MAJORS = {"C0USDT", "C1USDT"}

        @functools.cache
        def new_york():
            return zoneinfo.ZoneInfo.no_cache("America/New_York")

        def mine(candles):
            import wave  # a library that nothing has imported yet
            close = candles["close"]
            local = close.index.tz_convert(new_york())
            holidays = USFederalHolidayCalendar().holidays(*local[[0, -1]].tz_localize(None))
            working = (local.day_of_week < 5) & ~local.tz_localize(None).normalize().isin(holidays)
            fifth = (close.index - pd.Timestamp(0, tz="UTC")).days % 5 == 0
            weights = trend(close[sorted(MAJORS & set(close))]).loc[fifth].reindex(close.index)
            weights.tail().to_csv("debug.csv")
            with tempfile.TemporaryDirectory() as folder:
                pathlib.Path(folder, "note.txt").write_text("mine")
                pathlib.Path(folder, "note.txt").read_text()
            return weights.ffill(limit=4).mul(working, axis=0) * (close > 0.01)
    """
    assert run(project, source).summary.validation.position_changes > 50


def test_a_stored_rule_that_reads_a_file_still_trades(project):
    source = (
        "def mine(candles): return (candles['close'] > 0) * len(pd.read_csv('index.csv')) / 4800"
    )
    recipe = config(project, source).recipe({})
    market = recipe.build_market(CANDLES)
    train(market, [], recipe, seed=0).save(project / "agent")
    (weights,) = Trained.load(project / "agent").targets(market, [range(5, 9)])
    assert weights.tolist() == [[0.25] * 3] * 4


def test_a_class_reads_back_what_it_saved(project):
    source = """
        from safetensors.numpy import load_file, save_file
        class mine(Model):
            def save(self, folder):
                save_file({"stake": np.ones(1) / 3}, folder / "model.safetensors")
                (folder / "window.json").write_text("20")
            def load(self, folder):
                self.stake = load_file(folder / "model.safetensors")["stake"][0]
                self.window = json.loads((folder / "window.json").read_text())
            def weights(self, candles):
                return (candles["close"].diff(self.window) > 0) * self.stake
    """
    assert json.loads(run(project, source, "class").agent.saved["window.json"]) == 20


def test_code_that_keeps_nothing_is_not_loaded_again_for_each_call(project):
    source = """
        import numba

        @numba.njit
        def half(value):
            return value / 2

        def mine(bars):
            return bars.close.pct_change() * half(1.0)
    """
    counted = source + "    open('loads', 'a').write('x')"
    settings = config(project, counted, "feature", lookback_bars=1)
    prepare(settings)
    assert len((project / "loads").read_text()) <= 4


def test_the_whole_check_takes_about_a_hundred_calls_and_shows_progress(project):
    source = """
        def mine(candles):
            with open("calls", "a") as file:
                file.write("x")
            return trend(candles["close"])
    """
    steps = []
    run_here(config(project, source), project / "run", progress=lambda *step: steps.append(step))
    assert len((project / "calls").read_text()) <= 110
    assert steps[-5:] == [(2, 6), (3, 6), (4, 6), (5, 6), (6, 6)]


@pytest.mark.parametrize("windows", [[20], [20, 30]])
def test_each_part_of_the_thorough_check_is_made_once(project, windows):
    source = """
        def mine(candles, window):
            return trend(candles["close"])
    """
    settings = config(project, source, window=20).model_dump(mode="json")
    settings["search"] = {"space": {"strategy.window": windows}}
    workers = InProcess()
    run_here(parse_config(settings, folder=project), project / "run", workers)
    assert [task.part for task in workers.tasks if isinstance(task, Audit)] == list(AUDITS)


def test_the_reason_for_a_refusal_does_not_depend_on_which_check_ends_first(project, monkeypatch):
    def refuse(rule, market, rows, part):
        raise InputError(f"Refused by {part}.")

    monkeypatch.setattr(Rule, "audit", refuse)
    monkeypatch.setattr(driver, "completed", lambda *given: reversed(list(completed(*given))))
    settings = config(project, "def mine(candles): return trend(candles['close'])")
    with pytest.raises(InputError, match=f"Refused by {AUDITS[0]}"):
        run_here(settings, project / "run")
