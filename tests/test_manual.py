"""The manual's commands and examples, run in order on a mock exchange with a planted edge."""

import pkgutil
import re
import shlex
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import coinassay
from coinassay.cli import app
from coinassay.config import parse_config
from coinassay.data.generated import lifelike_candles
from coinassay.data.planting import plant_edge
from coinassay.search.study import prepare
from tests.mock_exchange import COLUMNS, MockExchange, made_up_funding
from tests.notebook import run_cells
from tests.small_run import InProcess

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAIRS = ["BTC", "ETH", "BNB", "XRP", "LTC"]
# These need a cluster or the paper's candles, or never end. Their options are still checked.
ONLY_PARSED = re.compile(r"--scheduler|dry-run(?!.*--end)|^reproduce|AAVE/USDT|configs/|study/")
SHORTENED = {"controls": ["--repeats=1", "--set=search.trials=1", "--set=search.seeds=0"]}


def blocks(page, *languages):
    fences = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in fences if language in languages]


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("coinassay ")]


def follow(page):
    """Do what the page says, in the working directory. A block that names a file is saved."""
    names = None
    for _, text in blocks(page, "python", "toml"):
        if file := re.match(r"# (\w+\.(py|toml))\b", text):
            Path(file[1]).write_text(text, "utf-8")
    for language, text in blocks(page, "sh", "python", "toml"):
        if language == "python":
            names = run_cells(text, names=names)
        if language == "toml":
            assert prepare(parse_config({"data": {"path": "candles"}} | tomllib.loads(text)))
        for words in commands(text) if language == "sh" else ():
            if not ONLY_PARSED.search(" ".join(words)):
                words += SHORTENED.get(words[0], [])
                result = CliRunner().invoke(app, words, catch_exceptions=False)
                assert result.exit_code == 0, (words, result.output)


@pytest.fixture(scope="module")
def bars():
    times = pd.date_range("2019-01-01", "2024-07-01", freq="1h", tz="UTC", inclusive="left")
    market = plant_edge(lifelike_candles(years=5.6, coins=len(PAIRS)), ratio=5).candles
    frames = {}
    for coin, name in enumerate(PAIRS):
        columns = {column: getattr(market, column)[: len(times), coin] for column in COLUMNS}
        columns["volume"] = columns["volume"] / 1000
        frames[f"{name}/USDT"] = pd.DataFrame(columns, times)
    return frames | {"BTC/USDT:USDT": frames["BTC/USDT"]}


@pytest.fixture(scope="module")
def exchange(bars):
    funding = {"BTC/USDT:USDT": made_up_funding("2022-01-01", 640)}
    with MockExchange(bars, funding=funding) as mock, pytest.MonkeyPatch.context() as patch:
        patch.setenv("COINASSAY_EXCHANGE_URL", mock.url)
        patch.setattr("ccxt.Exchange.throttle", lambda *_: None)
        patch.setattr("coinassay.agents.settings.DEFAULT_TRANSITIONS", 100_000)
        for command in ("run", "retrain"):
            patch.setattr(f"coinassay.workflows.{command}.open_workers", InProcess().open)
        yield mock


@pytest.fixture(scope="module")
def after_tutorial(tmp_path_factory, exchange):
    folder = tmp_path_factory.mktemp("tutorial")
    with chdir(folder):
        follow(ROOT / "docs" / "tutorial.md")
    return folder


@pytest.fixture
def workspace(after_tutorial, exchange, bars, tmp_path, monkeypatch):
    """What the tutorial leaves, and the files that other pages suppose the reader has."""
    left_out = shutil.ignore_patterns("agents", "controls", "refits")
    monkeypatch.chdir(shutil.copytree(after_tutorial, tmp_path / "work", ignore=left_out))
    shutil.copytree("candles", "newer-candles")
    Path("downloads").mkdir()
    bars["LTC/USDT"][:500].to_csv("downloads/LTCUSDT.csv", index_label="time")
    returns = np.random.default_rng(0).normal([0.002, 0, 0, 0, 0], 0.01, (2000, 5))
    pd.DataFrame(returns, columns=list("abcde")).to_csv("returns.csv", index=False)
    bars["BTC/USDT"].volume[::8].rename("rate").to_csv("funding.csv", index_label="time")
    exchange.funding["BTC/USDT:USDT"]["2022-07"].to_csv("BTCUSDT-fundingRate-2022-07.csv")


def test_the_tutorial_ends_with_fills_and_an_exported_agent(after_tutorial):
    journal = pd.read_json(after_tutorial / "replay.jsonl", lines=True).iloc[1:]
    assert journal.fills.map(bool).any()
    assert list((after_tutorial / "agents" / "ppo").rglob("*.onnx"))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem != "tutorial" and blocks(page, "sh", "python", "toml")],
    ids=lambda page: page.stem,
)
def test_a_page_works_as_written(page, workspace):
    if page.stem == "README":
        shutil.rmtree("runs")
    follow(page)


def test_the_reference_names_what_each_module_has():
    rows = re.findall(
        r"^\| `(coinassay[\w.]+)` \|(.*?)\|", (ROOT / "docs/python.md").read_text("utf-8"), re.M
    )
    for module, names in rows:
        for name in re.findall(r"`(\w+)`", names):
            assert pkgutil.resolve_name(f"{module}:{name}")
    bold = [name for _, names in rows for name in re.findall(r"\*\*`(\w+)`", names)]
    assert sorted(bold) == coinassay.__all__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_what_a_page_names_exists(page):
    text = page.read_text("utf-8")
    for words in commands("".join(block for _, block in blocks(page, "sh"))):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("coinassay", words)
    for path in re.findall(r"\b(?:scripts|configs|tests)/[\w/]+\.\w+", text):
        assert (ROOT / path).exists()
    for name in re.findall(r"`(coinassay(?:\.\w+)+)", text):
        assert pkgutil.resolve_name(name)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
