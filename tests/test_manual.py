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

from coinassay.cli import app
from coinassay.config import parse_config
from coinassay.data.generated import generate_market
from coinassay.search.study import prepare
from tests.mock_exchange import COLUMNS, MockExchange
from tests.small_run import InProcess

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAIRS = ["BTC", "ETH", "SOL", "AAVE", "AVAX", "NEAR", "LINK", "LTC", "MATIC", "UNI"]
# These need a cluster, or never end. Their options are still checked.
ONLY_PARSED = re.compile(r"--scheduler|dry-run(?!.*--end)")
SHORTENED = {"reproduce": "--estimate", "configs/default.toml": "--set=search.trials=2"}


def blocks(page, *languages):
    fences = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in fences if language in languages]


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("coinassay ")]


def follow(page):
    """Do what the page says, in the working directory."""
    names = {}
    for language, text in blocks(page, "sh", "python"):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        for words in commands(text) if language == "sh" else ():
            if not ONLY_PARSED.search(" ".join(words)):
                words += [option for word, option in SHORTENED.items() if word in words]
                result = CliRunner().invoke(app, words, catch_exceptions=False)
                assert result.exit_code == 0, (words, result.output)


@pytest.fixture(scope="module")
def bars():
    times = pd.date_range("2022-01-01", "2022-08-01", freq="5min", tz="UTC", inclusive="left")
    market = generate_market("drift", bars=len(times), coins=len(PAIRS), strength=1.5)
    frames = {}
    for coin, name in enumerate(PAIRS):
        columns = {column: getattr(market, column)[:, coin] for column in COLUMNS}
        frames[f"{name}/USDT"] = pd.DataFrame(columns, times)
    return frames


@pytest.fixture(scope="module")
def exchange(bars):
    with MockExchange(bars) as mock, pytest.MonkeyPatch.context() as patch:
        patch.setenv("COINASSAY_EXCHANGE_URL", mock.url)
        patch.setattr("coinassay.agents.settings.DEFAULT_TRANSITIONS", 100_000)
        patch.setattr("coinassay.workflows.run.open_workers", InProcess().open)
        yield mock


@pytest.fixture(scope="module")
def after_tutorial(tmp_path_factory, exchange):
    folder, page = tmp_path_factory.mktemp("tutorial"), ROOT / "docs" / "tutorial.md"
    (folder / "my.toml").write_text(blocks(page, "toml")[0][1])
    with chdir(folder):
        follow(page)
    return folder


@pytest.fixture
def workspace(after_tutorial, bars, tmp_path, monkeypatch):
    """What the tutorial leaves, and the files that other pages suppose the reader has."""
    monkeypatch.chdir(shutil.copytree(after_tutorial, tmp_path / "work"))
    shutil.rmtree("agents")
    shutil.copytree(ROOT / "configs", "configs")
    shutil.copytree("candles", "newer-candles")
    Path("downloads").mkdir()
    bars["LTC/USDT"][:500].to_csv("downloads/LTCUSDT.csv", index_label="time")
    returns = np.random.default_rng(0).normal([0.002, 0, 0, 0, 0], 0.01, (2000, 5))
    pd.DataFrame(returns, columns=list("abcde")).to_csv("returns.csv", index=False)
    bars["BTC/USDT"].volume[::96].rename("rate").to_csv("funding.csv", index_label="time")
    Path("mine.py").write_text(blocks(ROOT / "docs" / "agents.md", "python")[0][1])


def test_the_tutorial_ends_with_fills_and_an_exported_agent(after_tutorial):
    journal = pd.read_json(after_tutorial / "replay.jsonl", lines=True).iloc[1:]
    assert journal.fills.map(bool).any()
    assert (after_tutorial / "agents" / "ppo" / "policy.onnx").stat().st_size > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_works_as_written(page, workspace):
    if page.stem == "README":
        shutil.rmtree("runs")
    if page.stem != "tutorial":
        follow(page)
    for _, text in blocks(page, "toml"):
        settings = {"data": {"path": "candles"}} | tomllib.loads(text)
        assert len(prepare(parse_config(settings)).manifest.splits) == 10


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
