"""`coinassay controls`: how often does this set-up find an edge, and how often invent one?"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import binom

from coinassay.config import Config
from coinassay.config.loading import load, load_for
from coinassay.data import Candles, DataSettings, period_rows, store_name, write_candles
from coinassay.data.funding import Payments
from coinassay.data.generated import EDGES, generate_market
from coinassay.data.instruments import funded_columns, has_both_kinds, pair_of
from coinassay.data.listings import previous
from coinassay.data.planting import flip_signs, plant_edge
from coinassay.envs import costs, liquidity
from coinassay.envs.market import universe_mask
from coinassay.errors import InputError
from coinassay.importing.funding import write_payments
from coinassay.runs import Run
from coinassay.search.driver import Progress
from coinassay.search.study import prepare
from coinassay.search.workers import check_workers
from coinassay.workflows.run import read_config, run_study, write_report

RATIO, REPEATS = 2.0, 5
TEST_SHARE = 0.1  # small, so that a control trains on nearly as many bars as the real run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Controls:
    """The control runs, and what they say of the config."""

    with_edge: tuple[Run, ...]
    without_edge: tuple[Run, ...]
    ratio: float | None
    """The planted edge's annual information ratio; None if it was given as a `strength`."""

    @property
    def found(self) -> int:
        return sum(each.verdict.accepted for each in self.with_edge)

    @property
    def invented(self) -> int:
        return sum(each.verdict.accepted for each in self.without_edge)

    @property
    def finds_edge(self) -> bool:
        """Whether most of the runs with an edge were accepted."""
        return self.found > len(self.with_edge) / 2

    @property
    def invents_edge(self) -> bool:
        """Whether more of the runs without one were accepted than the verdict's level explains."""
        level = self.without_edge[0].config.verdict.significance
        chance = binom.sf(self.invented - 1, len(self.without_edge), level)
        return bool(chance < level or self.invented == len(self.without_edge))

    def __str__(self) -> str:
        size = f"with a ratio of {self.ratio:g}" if self.ratio else "far larger than any real one"
        detectable = self.with_edge[0].verdict.detectable_ratio
        if self.finds_edge:
            finds = f"This set-up can find an edge {size}."
        elif self.ratio and detectable and detectable > self.ratio:
            finds = (
                f"This set-up missed a planted edge {size}: these bars show only a ratio of about "
                f"{detectable:.1f} or more. Use more years of candles."
            )
        else:
            finds = (
                f"This set-up missed a planted edge {size}, so a rejection on your candles says "
                "little. Try an --edge of the kind that your strategy looks for or, for an agent, "
                "the default settings."
            )
        invents = (
            "It invents an edge where there is none. Trust no acceptance from it until you have "
            "found the leak."
            if self.invents_edge
            else "It does not invent one"
            + (" more often than chance explains." if self.invented else ".")
        )
        count = len(self.with_edge)
        return (
            f"Accepted with the edge: {self.found} of {count} ({self.found / count:.0%}). "
            f"Without it: {self.invented} of {count} ({self.invented / count:.0%}).\n"
            f"{finds}\n{invents}"
        )


def controls(
    config: Config | str | Path,
    out: str | Path = "runs/controls",
    *,
    edge: str = "trend",
    ratio: float | None = None,
    repeats: int | None = None,
    half_life_bars: float | None = None,
    strength: float | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Controls:
    """Run `config` on its own candles sign-flipped, with a planted edge and without one.

    `ratio` (default 2) is the edge's annual information ratio, as `plant_edge` defines it, and
    each of the `repeats` (default 5) flips the signs anew. Only the training period is used, with
    its last tenth held out. The same call resumes.

    A `strength` asks instead for one quick look at `generate_market`'s far larger edge.
    """
    if strength is None:
        ratio, edge = RATIO if ratio is None else ratio, "trend" if edge == "drift" else edge
    else:
        edge = "drift" if edge == "trend" else edge
        if ratio is not None or half_life_bars is not None:
            raise InputError("A strength sets the whole edge. Leave out the ratio and half-life.")
        if edge not in EDGES:
            raise InputError(f"There is no edge of kind {edge!r}. Use one of: {', '.join(EDGES)}.")
        if not 0 < strength <= 10:
            raise InputError(f"The strength is {strength}. Give one above 0, up to 10.")
    if repeats is None:
        repeats = 1 if strength else REPEATS
    if repeats < 1:
        raise InputError(f"The number of repeats is {repeats}. Give 1 or more.")
    config = read_config(config)
    opened = config.verdict.model_copy(update={"seal_test": False})  # as `confirm` would
    config = config.model_copy(update={"verdict": opened})
    candles = load_for(config).candles
    train = period_rows(config.data, candles)[0]
    own = candles[train.start : train.stop]
    own = own.of(np.flatnonzero(own.traded.any(axis=0)))

    runs: dict[str, list[Run]] = {"planted": [], "flipped": []}
    for repeat in range(1, repeats + 1):
        seed = int(np.random.SeedSequence([config.seed, repeat]).generate_state(1)[0])
        flipped = flip_signs(own, seed)
        if ratio is None:
            planted = _generated_like(own, edge, strength or 1.0, seed)
        else:
            cost, member = _terms(flipped, config)
            planted = plant_edge(
                own, edge, ratio, seed=seed, cost=cost, member=member, half_life_bars=half_life_bars
            ).candles
        for name, market, has in (("planted", planted, "a planted"), ("flipped", flipped, "no")):
            logger.info("Control %d of %d, with %s edge.", repeat, repeats, has)
            folder = Path(out) / f"{name}-{repeat}"
            runs[name].append(run_on(market, config, folder, workers=workers, progress=progress))
    return Controls(tuple(runs["planted"]), tuple(runs["flipped"]), ratio)


def _terms(candles: Candles, config: Config) -> tuple[np.ndarray, np.ndarray]:
    """What trading an equal share costs on each bar, and which coins may be held over it."""
    market = config.market
    member = previous(universe_mask(candles, market, config.universe), False)
    order = market.initial_cash / max(member.sum(axis=1).max(), 1)
    estimates = liquidity.estimate(candles, market.assumed_volume)
    half_spread, impact = (previous(each, 0.0) for each in estimates)
    return costs.of_trade(market, half_spread, impact, order), member


def _generated_like(own: Candles, kind: str, strength: float, seed: int) -> Candles:
    made = generate_market(
        kind, bars=len(own), coins=len(own.symbols), seed=seed, strength=strength
    )
    funding = None if own.funding is None else np.zeros(own.close.shape)
    return replace(made, symbols=own.symbols, times=own.times, bar=own.bar, funding=funding)


def run_on(
    candles: Candles,
    config: Config,
    folder: Path,
    *,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Run:
    """Store made-up candles in `folder`, and run `config` on them in `folder`/run.

    The run has a logbook of its own, so it is judged as a first attempt and charged to nobody.
    """
    folder = folder.expanduser().resolve()
    data = store_market(candles, folder, round(len(candles) * TEST_SHARE))
    if config.takes_new_listings:  # a list of its coins would change its benchmark
        data = data.model_copy(update={"symbols": None})
    config = config.model_copy(update={"data": data})
    check_workers(workers, None)
    study = prepare(config)
    study = replace(study, manifest=study.manifest.model_copy(update={"own_logbook": True}))
    finished = run_study(study, folder / "run", workers, None, progress)
    write_report(finished)
    return finished


def store_market(candles: Candles, folder: Path, test_bars: int) -> DataSettings:
    """Write candles and their funding into `folder`, unless a run there rests on others."""
    data = _stores_in(folder, candles, test_bars)
    if not (folder / "run").exists():
        _write(candles, data)
        return data
    with TemporaryDirectory() as scratch:
        again = _stores_in(Path(scratch), candles, test_bars)
        _write(candles, again)
        if load(again).digest() != load(data).digest():
            raise InputError(f"{folder} holds a run on other candles. Choose another --out.")
    return data


def _stores_in(folder: Path, candles: Candles, test_bars: int) -> DataSettings:
    end, both = candles.times[-1] + candles.bar, has_both_kinds(candles.symbols)
    return DataSettings(
        path=folder / "candles",
        perpetuals=folder / "perpetuals" if both else None,
        funding=None if candles.funding is None else folder / "funding",
        symbols=None if both else candles.symbols,
        test=(end - max(test_bars, 2) * candles.bar, end),
    )


def _write(candles: Candles, data: DataSettings) -> None:
    if data.perpetuals:
        columns = funded_columns(candles.symbols)
        spot = candles.of(np.delete(range(len(candles.symbols)), columns))
        write_candles(replace(spot, perpetual=False), data.path)
        candles = candles.of(columns)
        candles = replace(candles, symbols=tuple(map(pair_of, candles.symbols)))
    write_candles(candles, data.perpetuals or data.path)
    if data.funding and candles.funding is not None:
        closes = (candles.times + candles.bar).tz_localize(None).to_numpy()
        for symbol, rates in zip(candles.symbols, candles.funding.T, strict=True):
            known = np.isfinite(rates)
            paid = Payments.of(closes[known], rates[known], symbol)
            write_payments(data.funding, store_name(symbol), paid)
