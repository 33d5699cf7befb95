import numpy as np
import pytest
from typer.testing import CliRunner

from coinassay.cli import app
from coinassay.data import load_candles, write_candles
from coinassay.data.generated import generate_market
from coinassay.errors import InputError
from coinassay.workflows.controls import controls
from tests.small_run import runs_here, small_candles, small_config

CONFIG = """
[data]
path = "candles"

[cv]
groups = 3

[search]
trials = 2
seeds = 0
"""


@pytest.mark.parametrize(("steps", "finding"), [(40_000, "can find an edge"), (20, "missed a")])
def test_only_a_set_up_that_learns_finds_the_edge_and_none_survives_shuffling(
    tmp_path, steps, finding
):
    write_candles(generate_market("drift", bars=12_000, coins=5, strength=2), tmp_path / "candles")
    (tmp_path / "mine.toml").write_text(CONFIG)
    options = [f"--out={tmp_path / 'out'}", f"--set=search.steps={steps}", "--strength=1.5"]
    with runs_here():
        result = CliRunner().invoke(app, ["controls", str(tmp_path / "mine.toml"), *options])
    assert finding in result.stdout
    assert "does not invent one" in result.stdout


def test_the_shuffled_market_holds_the_training_returns_and_none_of_the_test_period(tmp_path):
    with runs_here():
        found = controls(small_config(tmp_path), tmp_path / "out")
    shuffled = load_candles(found.shuffled.config.data.path).close
    train = small_candles().close[:900]
    np.testing.assert_allclose(
        np.sort(np.diff(np.log(np.r_[train[:1], shuffled]), axis=0), axis=0),
        np.sort(np.diff(np.log(train), axis=0), axis=0),
        atol=1e-12,
    )


def test_the_same_call_resumes_and_another_edge_overwrites_nothing(tmp_path):
    config, store = small_config(tmp_path), tmp_path / "out" / "planted" / "candles"
    write_candles(generate_market("noise", bars=900, coins=11), store)  # left by a refused config
    with runs_here():
        controls(config, tmp_path / "out")
        controls(config, tmp_path / "out")
        before = load_candles(store).digest()
        with pytest.raises(InputError, match="holds a run on other candles"):
            controls(config, tmp_path / "out", edge="regimes")
    assert load_candles(store).digest() == before


@pytest.mark.parametrize(
    ("options", "message"), [({"edge": "noise"}, "no edge of kind"), ({"strength": 0}, "above 0")]
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        controls(small_config(tmp_path), tmp_path / "out", **options)
