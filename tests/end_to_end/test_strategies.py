"""Users' strategies through the whole pipeline."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

from coinassay.config import load_config, parse_config
from coinassay.data import write_candles
from coinassay.data.generated import lifelike_candles
from coinassay.data.planting import flip_signs, plant_edge
from coinassay.errors import InputError
from coinassay.runs import Run
from coinassay.search.pool import local_pool
from coinassay.search.study import prepare
from coinassay.workflows.run import run
from tests.notebook import run_cells
from tests.small_run import SETTINGS, run_here, runs_here, small_candles

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def markets(tmp_path_factory):
    folder, candles = tmp_path_factory.mktemp("markets"), lifelike_candles(years=5, coins=8, seed=1)
    write_candles(plant_edge(candles, "trend", 3, seed=1, cost=0.001).candles, folder / "planted")
    write_candles(flip_signs(candles, seed=1), folder / "noise")
    return folder


@pytest.mark.parametrize("market", ["planted", "noise"])
@pytest.mark.parametrize("example", ["trend", "ridge"])
def test_an_example_is_accepted_only_on_a_planted_edge(example, market, markets, tmp_path):
    config = load_config(EXAMPLES / f"{example}.toml", [f"data.path={markets / market}"])
    assert run_here(config, tmp_path).verdict.accepted == (market == "planted")


@pytest.mark.parametrize("example", ["trend", "ridge", "recurrent"])
def test_an_example_is_short_and_valid(example):
    assert sum(len(file.read_text().splitlines()) for file in EXAMPLES.glob(f"{example}.*")) < 40
    for recipe in load_config(EXAMPLES / f"{example}.toml").corners():
        recipe.strategy.check()


CELL = """
    import json
    import numpy as np
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    SHARE = 0.5

    def above(close, window):
        return (close > close.rolling(window).mean()) * SHARE

    def trend(candles, window):
        return above(candles["close"], window)

    def squash(x):
        return np.tanh(x)

    model = make_pipeline(FunctionTransformer(squash), Ridge())

    def cautious(step):
        return step.reward - step.drawdown

    class Mine:
        def __init__(self, window):
            self.window = window

        def fit(self, data, seed):
            self.window += len(data)

        def weights(self, candles):
            return above(candles["close"], self.window)

        def save(self, folder):
            (folder / "window").write_text(json.dumps(self.window))

        def load(self, folder):
            self.window = json.loads((folder / "window").read_text())
"""


def small(folder, strategy, space):
    if not (folder / "candles").exists():
        write_candles(small_candles(), folder / "candles")
    settings = {name: SETTINGS[name] for name in ("features", "market", "cv")}
    search = {"seeds": 0, "space": {f"strategy.{name}": values for name, values in space.items()}}
    table = settings | {"data": {"path": "candles"}, "strategy": strategy, "search": search}
    return parse_config(table, folder=folder)


def test_every_kind_from_a_cell_gives_the_same_run_in_a_worker_process(tmp_path):
    cell = run_cells(CELL)
    stock = {"algorithm": "A2C", "reward": cell["cautious"], "steps": 80}
    configs = [
        small(tmp_path, stock, {"policy_kwargs.net_arch": [[4], [8]]}),
        small(tmp_path, {"estimator": cell["model"]}, {"ridge__alpha": [1, 1e6]}),
        small(tmp_path, {"class": cell["Mine"]}, {"window": [20, 40]}),
        small(tmp_path, {"function": cell["trend"]}, {"window": [20, 40]}),
    ]
    # One process for all, since starting it takes longer than the fits.
    with local_pool(prepare(configs[0]).training_market(), tmp_path / "scratch", 1) as pool:
        for config in configs:
            folder = tmp_path / config.strategy.kind
            here = run_here(config, folder / "here" / "run")
            with runs_here(), patch("coinassay.workflows.run.open_workers") as opened:
                opened.return_value.__enter__.return_value = pool
                there = run(config, folder / "there" / "run")
            assert there.agent.digest() == here.agent.digest()
            assert there.matrix.equals(here.matrix)
            assert there.matrix.nunique(axis=1).max() == 2


def test_a_run_is_bound_to_its_code_and_not_to_its_place(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "mine.py").write_text(
        "from sizes import SHARE\n\n"
        "def trend(candles, window):\n    return (candles['close'].diff(window) > 0) * SHARE\n"
    )
    (project / "sizes.py").write_text("SHARE = 0.5\n")

    def start(folder):
        config = small(folder, {"path": "mine.py", "function": "trend"}, {"window": [20, 40]})
        return run_here(config, folder / "run")

    digest = start(project).agent.digest()
    moved = Path(shutil.move(project, tmp_path / "moved"))
    assert start(moved).agent.digest() == digest
    stored = json.loads((moved / "run" / "manifest.json").read_text())["config"]["strategy"]
    assert stored["code"]["files"]["sizes.py"] == ["SHARE = 0.5"]

    (moved / "sizes.py").write_text("SHARE = 0.25\n")
    with pytest.raises(InputError, match="code"):
        start(moved)
    (moved / "mine.py").unlink()
    assert Run.open(moved / "run").agent.digest() == digest


def test_one_trial_that_reads_the_future_stops_the_run(tmp_path):
    cell = run_cells("def f(candles, lag): return (candles['close'].diff(9).shift(lag) > 0) / 2")
    with pytest.raises(InputError, match="f reads the future"):
        run_here(small(tmp_path, {"function": cell["f"]}, {"lag": [0, 1, -1]}), tmp_path / "run")
