"""How `project.zip` was made: `python write.py FOLDER`, with commit c499d9c on the path."""

import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

from coinassay.live import Portfolio, export, load_trader
from tests.live.replay import Replay, small_search, waves

if __name__ == "__main__":
    folder, candles = Path(sys.argv[1]), waves()[:4000]
    run = small_search(folder, candles, "cv.method=walk_forward", "cv.validation_groups=2")
    trader = load_trader(export(run, folder / "export").path)
    with Replay(run, candles, folder / "run" / "dry-run.jsonl") as replay:
        replay.catch_up(60)
    orders = {
        stop: trader.orders(candles[:stop], Portfolio(1e6), now=candles.times[stop])
        for stop in range(3000, 3060, 4)
    }
    expected = {stop: list(map(asdict, each)) for stop, each in orders.items()}
    (folder / "orders.json").write_text(json.dumps(expected))
    shutil.make_archive(str(Path(__file__).with_name("project")), "zip", folder)
