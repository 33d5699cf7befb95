from dataclasses import replace

import pytest

from coinassay.data.generated import generate_market
from coinassay.workflows.report import page
from tests.report.made_up import made_up_run
from tests.small_run import run_here, small_candles, small_config

NAMES = ["<img src=x onerror=alert(1)>", r"$\nonsense{$", "_=1+1|&%", "币安人生"]


@pytest.fixture(scope="session")
def trading(tmp_path_factory):
    """A CPCV run that trades, whose coins and features are then given awkward names."""
    folder = tmp_path_factory.mktemp("private")
    run = run_here(small_config(folder, candles=small_candles(coins=4)), folder / "run")
    coins = dict(zip(run.manifest.symbols, NAMES, strict=True))
    weights = {f"weight:{old}": f"weight:{new}" for old, new in coins.items()}
    run.write_table("ledger", run.ledger.rename(columns=weights))
    run.write_table("health", run.health.replace(coins))
    features = dict(zip(run.correlations, NAMES, strict=False))
    run.write_table("correlations", run.correlations.rename(index=features, columns=features))
    return run


@pytest.fixture(scope="session")
def flat(tmp_path_factory):
    """A walk-forward run on one coin, in which every order is too small to fill."""
    folder = tmp_path_factory.mktemp("flat")
    overrides = ("cv.method=walk_forward", "market.initial_cash=100", "market.min_order=1000")
    candles = replace(small_candles(coins=1), symbols=("BTCUSDT",))
    return run_here(small_config(folder, *overrides, candles=candles), folder / "run")


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """A k-fold run on 100 coins, with intervals in its space and a trial that diverged."""
    return made_up_run(
        tmp_path_factory.mktemp("wide"),
        *("cv.method=kfold", "search.trials=30", "search.space.tau={low=0.01,high=0.1}"),
        name="_&lt;$x_$",
        candles=generate_market("drift", bars=800, coins=100),
        diverging=[1],
    )


@pytest.fixture(scope="session")
def pages(trading, flat, wide):
    made = {"trading": page(trading), "flat": page(flat), "wide": page(wide)}
    return made | {"together": page(trading, flat, wide, trading.path / ".")}


@pytest.fixture(scope="session")
def documents(pages):
    return {name: each.html() for name, each in pages.items()}
