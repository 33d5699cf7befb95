import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from coinassay.cli import app
from coinassay.metrics import sharpe
from coinassay.pbo import cscv

MATRIX = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (300, 5)), columns=list("abcde"))


def pbo(*arguments):
    result = CliRunner().invoke(app, ["pbo", *map(str, arguments)], catch_exceptions=False)
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_json_holds_the_statistics_of_the_trials_alone(tmp_path):
    MATRIX.to_csv(tmp_path / "m.csv")
    answer = pbo(
        tmp_path / "m.csv", "--blocks", 6, "--metric", "omega", "--benchmark", "E", "--json"
    )
    trials = MATRIX.drop(columns="e")
    assert answer["pbo"] == answer["pbo_by_blocks"]["6"] == cscv(trials, 6, "omega").pbo
    assert answer["best"]["sharpe"] == pytest.approx(sharpe(trials).max())
    assert answer["trials"] == 4


def test_a_run_is_measured_on_both_matrices(tmp_path):
    MATRIX.head(100).to_parquet(tmp_path / "matrix.parquet")
    MATRIX.to_parquet(tmp_path / "matrix_calendar.parquet")
    assert pbo(tmp_path, "--json")["pbo_calendar"] == cscv(MATRIX).pbo
    assert pbo(tmp_path).startswith(f"PBO {cscv(MATRIX.head(100)).pbo:.1%} (5 trials, 100 rows")


def test_flat_trials_give_plain_json(tmp_path):
    np.save(tmp_path / "m.npy", np.zeros((40, 3)))
    answer = pbo(tmp_path / "m.npy", "--json")
    assert (answer["pbo"], answer["degradation_slope"]) == (1, None)
    assert answer["best"]["min_track_record"] is None


def test_equity_is_refused_without_a_traceback(coinassay, tmp_path):
    (1 + MATRIX).cumprod().to_parquet(tmp_path / "equity.parquet")
    result = coinassay("pbo", tmp_path / "equity.parquet", "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("Error: Column a looks like prices, equity")


def test_gate_and_pbo_take_a_column_of_equity(tmp_path):
    days = pd.date_range("2020-01-01", periods=300, name="date")
    equity = (1.003 + MATRIX.a).cumprod().set_axis(days).rename("account_value")
    equity.to_csv(tmp_path / "mine.csv")
    assert pbo(tmp_path / "mine.csv", "--json")["periods_per_year"] == 365
    words = ["gate", str(tmp_path / "mine.csv"), "--benchmark", "cash", "--attempts", "2"]
    result = CliRunner().invoke(app, words)
    assert (result.exit_code, result.stdout[:9]) == (0, "Accepted:")
    assert "could not check that no deposit" in result.stdout
