"""`coinassay run`: from a config to a verdict and a test-period backtest."""

import logging
import os
import shlex
import textwrap
from pathlib import Path

from coinassay.config import Config, load_config
from coinassay.errors import CoinassayError
from coinassay.runs import Run, claim, overlapping_siblings
from coinassay.runs.folder import REPORT
from coinassay.search.driver import Progress, search
from coinassay.search.journal import write_journal
from coinassay.search.workers import check_workers, open_workers
from coinassay.workflows.conclusion import conclude
from coinassay.workflows.study import Study, prepare

logger = logging.getLogger(__name__)


def run(
    config: Config | str | Path,
    out: str | Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Run:
    """Search, retrain the winner, backtest it and judge it. The same call resumes.

    Parameters
    ----------
    config
        The settings, or the path of a TOML file.
    out
        The run folder: new, empty, or holding this same run with no more trials.
    workers
        How many local processes train; by default one a core. Results do not depend on it.
    scheduler
        The address of a Dask scheduler whose workers train instead.
    progress
        Called with the fits done and the fits planned, at the start and after each fit.
    """
    check_workers(workers, scheduler)
    study = prepare(config if isinstance(config, Config) else load_config(config))
    with claim(Path(out).expanduser(), study.manifest) as folder:
        _announce(study)
        _mention_siblings(folder)
        try:
            with open_workers(study.market, folder.path / ".market", workers, scheduler) as pool:
                winner, agent = search(folder, pool, progress)
            return _publish(conclude(folder, study, winner, agent))
        except OSError as error:
            raise CoinassayError(
                f"Cannot go on in {folder.path}: {error}. Every finished fit is kept. "
                "Fix that, and the same command resumes."
            ) from error


def _publish(run: Run) -> Run:
    from coinassay.report.markup import files_folder  # matplotlib would delay the first fit
    from coinassay.workflows.report import report

    write_journal(run)
    report(run, files=files_folder(run.path / REPORT).exists())  # none are left out of date
    return run


def _announce(study: Study) -> None:
    manifest, config = study.manifest, study.manifest.config
    coins = zip(manifest.symbols, study.candles.traded.T, strict=True)
    if incomplete := [symbol for symbol, traded in coins if not traded.all()]:
        logger.warning(
            "Bars are missing from %s. A coin cannot be traded where it has none.",
            textwrap.shorten(", ".join(incomplete), 200),
        )
    trials = config.search.distinct_trials
    if trials < config.search.trials:
        logger.warning(
            "The space holds only %d distinct configurations, so %d trials are run, not %d.",
            *(trials, trials, config.search.trials),
        )
    if manifest.price_levels and config.cv.method != "walk_forward":
        logger.warning(
            "The agent sees price levels, which leak between groups, so it cannot be accepted "
            'unless cv.method is "walk_forward".'
        )
    logger.info(
        f"{manifest.planned_fits:,} fits: {trials:,} trials × {len(manifest.splits)} "
        f"split{'s' * (len(manifest.splits) > 1)}, then the winner again. "
        f"{len(manifest.symbols)} coin{'s' * (len(manifest.symbols) > 1)}, "
        f"{len(manifest.train):,} training bars, {len(manifest.test):,} test bars."
    )


def _mention_siblings(folder: Run) -> None:
    if siblings := overlapping_siblings(folder):
        names = [*map(os.path.relpath, siblings), str(folder.path)]
        logger.warning(
            "Other runs beside this one trained on overlapping data. Trying again is not free, "
            "so judge them together:\n  coinassay gate %s",
            shlex.join(names),
        )
