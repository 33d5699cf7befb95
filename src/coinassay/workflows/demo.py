"""`coinassay demo`: the whole pipeline, offline, on a market with an edge and on one without."""

import logging
from dataclasses import replace
from pathlib import Path

from coinassay.config import load_config
from coinassay.data.generated import DAY_DOLLARS, lifelike_candles
from coinassay.data.planting import flip_signs, plant_edge
from coinassay.runs import Run
from coinassay.search.driver import Progress
from coinassay.workflows.controls import run_on

CONFIG = Path(__file__).with_name("demo.toml")
YEARS, COINS, RATIO = 6, 8, 3.0
TRADED_A_DAY = 3e8  # dollars, as in a large coin
MARKETS = {
    "edge": (RATIO, f"a planted trend, whose annual information ratio is {RATIO:g}"),
    "noise": (0.0, "nothing but noise"),
}

logger = logging.getLogger(__name__)


def demo(
    out: str | Path = "runs/demo",
    *,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Run]:
    """Generate each market in `out`/NAME/candles and run it in `out`/NAME/run; the runs by name."""
    config, runs = load_config(CONFIG, [f"seed={seed}"]), {}
    hourly = lifelike_candles(years=YEARS, coins=COINS, seed=seed)
    hourly = replace(hourly, volume=hourly.volume * TRADED_A_DAY / DAY_DOLLARS)
    for name, (ratio, description) in MARKETS.items():
        logger.info("A generated market with %s.", description)
        if ratio:
            candles = plant_edge(hourly, "trend", ratio, seed=seed, cost=config.market.fee).candles
        else:
            candles = flip_signs(hourly, seed)
        runs[name] = run_on(candles, config, Path(out) / name, workers=workers, progress=progress)
    return runs
