"""`coinassay controls`: can this set-up find an edge, and does it invent one?"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from coinassay.config import Config, load_config
from coinassay.data import Candles, DataSettings, load, load_candles, period_rows, write_candles
from coinassay.data.generated import EDGES, generate_market, shuffle_candles
from coinassay.errors import InputError
from coinassay.runs import Run
from coinassay.search.driver import Progress
from coinassay.workflows.run import run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Controls:
    """The two control runs, and what they say of the config."""

    planted: Run
    shuffled: Run

    @property
    def finds_edge(self) -> bool:
        return self.planted.verdict.accepted

    @property
    def invents_edge(self) -> bool:
        return self.shuffled.verdict.accepted

    def __str__(self) -> str:
        finds = (
            "This set-up can find an edge: it was accepted on the planted one."
            if self.finds_edge
            else "This set-up missed a planted edge, so a rejection on your candles says little. "
            "Try more steps, more bars, or the default market, features and agent."
        )
        invents = (
            "It invents an edge: it was accepted on your candles shuffled, where there is none. "
            "Trust no acceptance from it until you have found the leak."
            if self.invents_edge
            else "It does not invent one: it was rejected on your candles shuffled."
        )
        return f"{finds}\n{invents}"


def controls(
    config: Config | str | Path,
    out: str | Path = "runs/controls",
    *,
    edge: str = "drift",
    strength: float = 1.0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Controls:
    """Run `config` on a planted edge and on its own candles shuffled. The same call resumes.

    Both markets have the coins and bars of the config's training period, with their last quarter
    held out. The real test period is in neither.
    """
    if edge not in EDGES:
        raise InputError(f"There is no edge of kind {edge!r}. Use one of: {', '.join(EDGES)}.")
    if not 0 < strength <= 10:
        raise InputError(f"The strength is {strength}. Give one above 0, up to 10.")
    config = config if isinstance(config, Config) else load_config(config)
    candles = load(config.data, config.features.warmup_bars)
    own = candles[: period_rows(config.data, candles)[0].stop]
    planted = generate_market(
        edge, bars=len(own), coins=len(own.symbols), seed=config.seed, strength=strength
    )
    planted = replace(planted, symbols=own.symbols, times=own.times, bar=own.bar)
    shuffled = shuffle_candles(own, config.seed)
    logger.info("A generated market with a planted edge.")
    first = run_on(planted, config, Path(out) / "planted", workers=workers, progress=progress)
    logger.info("Your candles, shuffled.")
    second = run_on(shuffled, config, Path(out) / "shuffled", workers=workers, progress=progress)
    return Controls(first, second)


def run_on(
    candles: Candles,
    config: Config,
    folder: Path,
    *,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Run:
    """Store made-up candles in `folder`/candles and run `config` on them in `folder`/run."""
    store = folder.expanduser().resolve() / "candles"
    if store.with_name("run").exists():
        with TemporaryDirectory() as scratch:
            write_candles(candles, scratch)
            if (
                load_candles(scratch, candles.symbols).digest()
                != load_candles(store, candles.symbols).digest()
            ):
                raise InputError(f"{folder} holds a run on other candles. Choose another --out.")
    else:
        write_candles(candles, store)
    config = config.model_copy(update={"data": DataSettings(path=store, symbols=candles.symbols)})
    return run(config, store.with_name("run"), workers=workers, progress=progress)
