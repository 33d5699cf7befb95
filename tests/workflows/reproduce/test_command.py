import shutil
from dataclasses import replace
from unittest.mock import patch

import pandas as pd
import pytest
from scipy.stats import spearmanr

from coinassay.config import parse_config
from coinassay.errors import InputError
from coinassay.report.paper.document import pbo_and_return
from coinassay.report.paper.figures import paper_figures
from coinassay.runs import FitKey
from coinassay.workflows.reproduce import estimate_cost
from coinassay.workflows.reproduce.benchmarks import series_file, trade_test_period
from coinassay.workflows.reproduce.studies import STUDIES, study_configs
from coinassay.search.study import prepare
from tests.small_run import SETTINGS, InProcess, run_here


def saved(finished, name):
    return pd.read_csv(finished.page.parent / "tables" / f"{name}.csv", index_col=0)


def test_table_3_is_each_runs_own_result_beside_the_published(finished):
    table = saved(finished, "table_3")
    assert list(table.index) == ["S&P BDM", "Equal weight", *STUDIES]
    assert table["Return"]["S&P BDM"] == pytest.approx(150 / 200 - 1)
    assert table["Return, published"]["PPO"] == -0.3496
    for name, run in finished.results.runs.items():
        final = run.backtest.iloc[-1] / 1_000_000 - 1
        assert table["Return"][name] == pytest.approx(final.agent)
        assert table["Return"]["Equal weight"] == pytest.approx(final.equal_weight)
        assert table["PBO"][name] == pytest.approx(run.verdict.pbo)


def test_table_2_and_the_decisions_follow_the_runs(finished):
    winners, decisions = saved(finished, "table_2"), saved(finished, "decisions")
    assert winners["Width"]["TD3, published"] == 2048
    assert list(decisions["Published"] == "overfitted") == [True, False, False, False, True]
    for name, run in finished.results.runs.items():
        assert winners["Gamma"][name] == run.summary.values["gamma"]
        assert (decisions["By PBO alone"][name] == "overfitted") == (run.verdict.pbo >= 0.1)
        assert (decisions["Verdict"][name] == "accepted") == run.verdict.accepted


def test_the_rule_sells_only_once_the_high_value_is_known(finished, candles):
    results = finished.results
    plain, ruled = results.returns["PPO"], results.ruled_returns["PPO"]
    pd.testing.assert_series_equal(plain[:"2020-01-07"], ruled[:"2020-01-07"])
    halted = slice("2020-01-08 00:05", "2020-01-08 23:55")
    assert plain[halted].all()
    assert not ruled[halted].any()
    run = results.runs["PPO"]
    ledger = trade_test_period(run.agent, prepare(run.config), candles.parent / "cvi.csv")
    assert ruled["2020-01-09":].any()
    assert saved(finished, "table_3")["Return, CVIX rule"]["PPO"] == pytest.approx(
        ledger.equity[-1] / 1_000_000 - 1
    )


def test_every_table_names_its_scale_and_every_figure_is_shown(finished):
    out, page = finished.page.parent, finished.page.read_text(encoding="utf-8")
    tables = list((out / "tables").iterdir())
    assert len(tables) == 5 * 3
    assert all("laptop scale, altered" in path.read_text(encoding="utf-8") for path in tables)
    assert "search.trials=2" in str(finished)
    for number in (*range(1, 8), "6_cvix", "7_cvix"):
        assert f"(figures/figure_{number}.png)" in page
        assert len(list(out.glob(f"figures/figure_{number}.*"))) == 3


def test_each_published_return_is_marked_in_its_curves_colour(finished):
    figure = next(f for name, _, f in paper_figures(finished.results) if name == "figure_7")
    lines = figure.axes[0].get_lines()
    marks = {line.get_color(): line.get_ydata()[0] for line in lines if line.get_marker() == "D"}
    legend = figure.legends[0]
    by_name = {
        text.get_text(): marks.get(handle.get_color())
        for text, handle in zip(legend.texts, legend.legend_handles, strict=True)
    }
    assert by_name["TD3"] == -0.5908
    assert by_name["S&P BDM"] == -0.5078


def test_the_rank_correlation_of_pbo_and_return(finished):
    results = replace(finished.results, ruled_returns=0 * finished.results.returns)
    table = saved(finished, "table_3").dropna(subset="PBO")
    ours = spearmanr(table["PBO"], table["Return"]).statistic
    assert f"published, -0.50; ours, {ours:+.2f}; with the rule, undefined" in pbo_and_return(
        results
    )


def test_it_resumes_elsewhere_without_the_series_and_adds_a_run(
    finished, candles, tiny, reproduce_here, tmp_path
):
    data = shutil.copytree(candles, tmp_path / "candles")
    out = shutil.copytree(finished.page.parent, tmp_path / "out")
    FitKey(1, 3).path(out / "td3").unlink()
    assert estimate_cost(data, out, overrides=tiny).fits == 1
    other = run_here(
        parse_config({"data": {"path": data}, **SETTINGS}, tiny[1:3]), tmp_path / "own"
    )
    pool = InProcess()
    with patch("coinassay.report.paper.document.save_figure"):
        again = reproduce_here(data, out, overrides=tiny, compare=[other.path], pool=pool)

    assert [task.key for task in pool.tasks] == [FitKey(1, 3)]
    table = saved(again, "table_3")
    assert table["Return"][list(STUDIES)].equals(
        saved(finished, "table_3")["Return"][list(STUDIES)]
    )
    assert table["Return"]["own"] == pytest.approx(other.backtest.agent.iloc[-1] / 1_000_000 - 1)
    assert pd.isna(table["Return"]["S&P BDM"])
    assert "Return, CVIX rule" not in table
    assert not list(out.glob("figures/*cvix*"))


def test_bad_input_is_refused_before_any_training(
    finished, candles, tiny, reproduce_here, tmp_path
):
    def refused(message, out=tmp_path / "out", overrides=tiny, **options):
        pool = InProcess()
        with pytest.raises(InputError, match=message):
            reproduce_here(candles, out, overrides=overrides, pool=pool, **options)
        assert not pool.tasks

    (tmp_path / "early.csv").write_text("Date,Price\n2020-01-05,60\n2020-01-06,61\n")
    (tmp_path / "changes.csv").write_text("Date,Price\n2020-01-05,0.01\n2020-01-10,-0.02\n")
    (tmp_path / "results.md").write_text("mine")
    shorter = [*tiny, "data.test=[2020-01-05, 2020-01-10]"]
    refused("missing.csv", risk=tmp_path / "missing.csv")
    refused("do not span", risk=tmp_path / "early.csv")
    refused("levels, not changes", index=tmp_path / "changes.csv")
    refused("no reproduction's", out=tmp_path)
    refused("other coins or test bars", overrides=shorter, compare=[finished.page.parent / "ppo"])
    refused("different run", out=finished.page.parent, overrides=[*tiny, "seed=1"])
    assert not (tmp_path / "out").exists()


def test_an_unfit_file_that_was_only_found_is_passed_over(candles, tiny, tmp_path, caplog):
    data = shutil.copytree(candles, tmp_path / "candles")
    (tmp_path / "cvi.csv").write_text("Date,Price\n2019-01-05,60\n2019-01-06,61\n")
    assert series_file(None, "cvi.csv", prepare(study_configs(data, overrides=tiny)["PPO"])) is None
    assert "Going on without cvi.csv" in caplog.text


def test_the_command_states_its_cost(coinassay, tmp_path):
    done = coinassay(
        "reproduce", "--data", "x", "--out", tmp_path, "--scale", "Paper", "--estimate"
    )
    assert done.stdout.startswith("1,800 fits to make: roughly "), done.stderr
