"""`coinassay demo`: the whole pipeline, offline, on a market with an edge and on one without."""

import logging
from pathlib import Path

from coinassay.config import load_config
from coinassay.data.generated import generate_market
from coinassay.runs import Run
from coinassay.search.driver import Progress
from coinassay.workflows.controls import run_on

CONFIG = Path(__file__).with_name("demo.toml")
MARKETS = {"edge": ("drift", "a planted edge"), "noise": ("noise", "nothing but noise")}
BARS = 20_000
COINS = 5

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
    for name, (kind, description) in MARKETS.items():
        logger.info("A generated market with %s.", description)
        candles = generate_market(kind, bars=BARS, coins=COINS, seed=seed)
        runs[name] = run_on(candles, config, Path(out) / name, workers=workers, progress=progress)
    return runs
