import re
import shutil
import tomllib
from base64 import b64decode
from html import unescape
from xml.etree import ElementTree

import pandas as pd
import pytest

from coinassay.config import parse_config
from coinassay.errors import InputError
from coinassay.report.page import Page
from coinassay.runs import Run
from coinassay.workflows.gate import gate
from coinassay.workflows.report import page, report
from tests.report.conftest import NAMES
from tests.report.made_up import made_up_run
from tests.small_run import small_candles


def words(document):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", document.partition("<body>")[2])).split())


def words_in_figures(document):
    images = re.findall(r'base64,([^"]+)"', document)
    return {
        text for image in images for text in ElementTree.fromstring(b64decode(image)).itertext()
    }


@pytest.mark.parametrize("name", ["trading", "flat", "wide"])
def test_the_verdict_and_every_reason_come_before_any_figure(name, documents, request):
    verdict = request.getfixturevalue(name).verdict
    opening = words(documents[name].partition("<img")[0])
    assert verdict.summary.replace(":", "", 1) in opening
    assert all(check.reason in opening for check in verdict.checks)
    assert verdict.paper_decision in opening
    assert not re.search(r"\b(nan|inf|None)\b", words(documents[name]))


def test_the_figures_agree_with_the_run(trading, pages):
    tables = {name: table.frame for name, table in pages["trading"].tables.items()}
    last = trading.backtest.iloc[-1] / 1e6 - 1
    assert tables["test"].Return.tolist() == pytest.approx(
        last[["agent", "passive", "equal_weight"]]
    )
    drawn = pages["trading"].figures["test_returns"].axes[0].lines[0].get_ydata()
    assert (drawn[0], drawn[-1]) == pytest.approx((0, last.agent))
    verdict = trading.verdict
    assert tables["pbo_by_trials"].iloc[-1].tolist() == [verdict.pbo_calendar, verdict.pbo]
    assert tables["trials"].index[0] == verdict.winner
    paths = (1 + trading.path_returns()).prod() - 1
    assert tables["paths"].Return.iloc[:2].tolist() == pytest.approx(paths.tolist())


def test_names_stay_text_in_the_page_and_its_figures(documents):
    document = documents["trading"]
    assert "<img src=x" not in document
    assert all(name in words(document) for name in NAMES)
    assert NAMES[1] in words_in_figures(document)
    assert "<b>NaN" not in documents["wide"]
    assert "_&lt;$x_$" in words(documents["together"])


def test_each_unseen_feature_is_given_its_own_reason(tmp_path):
    run = made_up_run(
        tmp_path,
        *('features.names=["trend_24", "rsi"]', "features.max_correlation=0.1"),
        'features.leader=["return_3"]',
        candles=small_candles(coins=1),
    )
    text = words(page(run).html())
    assert (
        "with an earlier one: rsi. Unused, as no coin was found to lead another: return_3." in text
    )


def test_an_agent_that_never_trades_is_named_as_such(pages, documents):
    text = words(documents["flat"])
    assert "PPO on BTCUSDT, 5m bars, walk-forward" in text
    assert "3 of the 3 trials never traded" in text
    assert "no holdings, turnover or fees to show" in text
    assert "the seed alone" not in text
    assert "holdings" not in pages["flat"].figures


def test_a_diverged_trial_is_listed_last_with_its_error(pages, documents):
    trials = pages["wide"].tables["trials"].frame
    assert (len(trials), trials.index[-1]) == (30, "trial_001")
    assert "1 trial diverged" in words(documents["wide"])
    assert "<b>NaN</b> weights" in words(documents["wide"])


def test_the_settings_shown_repeat_the_run_and_give_no_folder_away(trading, documents):
    document = documents["trading"]
    text = unescape(re.search(r'<pre id="config">(.*?)</pre>', document, re.S)[1])
    assert parse_config(tomllib.loads(text), folder=trading.path.parent) == trading.config
    assert trading.path.parent.name not in words(document)


def test_several_runs_get_the_verdict_of_gate(trading, flat, wide, pages, documents):
    shown, expected = pages["together"].facts["verdict"], gate(trading.path, flat.path, wide.path)
    assert shown.attempts == 3 + 3 + 30
    assert expected.winner.replace("\\", "/").endswith(shown.winner)
    assert [(c.value, c.passed) for c in shown.checks] == [
        (c.value, c.passed) for c in expected.checks
    ]
    differences = pages["together"].tables["differences"].frame
    assert differences.loc["cv.method"].tolist() == ["cpcv", "walk_forward", "kfold"]
    assert "seed" not in differences.index
    assert "not like for like" in words(documents["together"])


def test_runs_on_the_same_test_share_a_baseline(trading, tmp_path):
    copies = [shutil.copytree(trading.path, tmp_path / name) for name in "ab"]
    assert report(*copies, out=tmp_path / "both.html") == tmp_path / "both.html"
    table = pd.read_csv(tmp_path / "both-files/tables/test.csv", index_col="Run")
    assert table.index.tolist() == ["a", "b", "Equal weight"]
    figures = {path.name for path in (tmp_path / "both-files/figures").glob("test_returns.*")}
    assert figures == {"test_returns.svg", "test_returns.pdf", "test_returns.png"}


def test_only_a_report_is_overwritten(trading, documents, tmp_path, monkeypatch):
    monkeypatch.setattr(Page, "html", lambda page: "new")
    mine, earlier = tmp_path / "mine.html", tmp_path / "earlier.html"
    mine.write_text("<p>My notes")
    earlier.write_text(documents["flat"], "utf-8")
    for out, message in [
        (mine, "not a coinassay"),
        (tmp_path, ".html"),
        (mine / "a.html", "under"),
    ]:
        with pytest.raises(InputError, match=message):
            report(trading, out=out)
    assert mine.read_text() == "<p>My notes"
    assert report(trading, out=earlier, files=False).read_text() == "new"


@pytest.mark.parametrize(
    ("lost", "message"),
    [("verdict.json", "unfinished"), ("manifest.json", "not a run"), ("trials.parquet", "missing")],
)
def test_an_incomplete_run_is_refused(trading, tmp_path, lost, message):
    copy = shutil.copytree(trading.path, tmp_path / "run")
    (copy / lost).unlink()
    with pytest.raises(InputError, match=message):
        report(copy)
    assert not (copy / "report.html").exists()


def test_a_notebook_shows_the_report_or_else_the_verdict(trading, pages, documents, tmp_path):
    run = Run.open(shutil.copytree(trading.path, tmp_path / "run"))
    assert run.verdict.checks[0].reason in unescape(run._repr_html_())
    (run.path / "report.html").write_text(documents["trading"], "utf-8")
    frame = ElementTree.fromstring(run._repr_html_().replace(" sandbox ", " "))
    assert words(frame.get("srcdoc")) == words(documents["trading"])
    assert "<svg" in pages["trading"].figures["logits"]._repr_svg_()
    assert "<x>" not in run.verdict.model_copy(update={"summary": "<x>"})._repr_html_()
