"""`coinassay demo`: the whole pipeline, offline, on a market with an edge and on one without."""

import logging
from pathlib import Path

from coinassay.config import load_config
from coinassay.data import write_candles
from coinassay.data.generated import generate_market
from coinassay.runs import Run
from coinassay.search.driver import Progress
from coinassay.workflows.run import run

CONFIG = Path(__file__).with_name("demo.toml")
MARKETS = {"edge": ("drift", "a planted edge"), "noise": ("noise", "nothing but noise")}
BARS = 20_000
COINS = 5

logger = logging.getLogger(__name__)


def demo(
    out: str | Path = "runs/demo", *, workers: int | None = None, progress: Progress | None = None
) -> dict[str, Run]:
    """Generate each market in `out`/NAME/candles and run it in `out`/NAME/run; the runs by name."""
    runs = {}
    for name, (kind, description) in MARKETS.items():
        logger.info("A generated market with %s.", description)
        folder = Path(out).expanduser() / name
        write_candles(generate_market(kind, bars=BARS, coins=COINS), folder / "candles")
        config = load_config(CONFIG, [f"data.path={folder / 'candles'}"])
        runs[name] = run(config, folder / "run", workers=workers, progress=progress)
    return runs
