"""From the paper's candles to its tables and figures."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from coinassay.agents import equal_weight
from coinassay.data import known_at_close, read_series
from coinassay.envs import backtest
from coinassay.errors import InputError
from coinassay.report.paper.document import FIGURES, PAGE, TABLES, pbo_and_return, write_results
from coinassay.report.paper.published import EQUAL_WEIGHT, OUTCOMES
from coinassay.report.paper.results import Results
from coinassay.report.paper.tables import Table
from coinassay.runs import Run
from coinassay.search.driver import Progress
from coinassay.search.workers import check_workers
from coinassay.workflows.reproduce.benchmarks import (
    INDEX_FILE,
    RISK_FILE,
    in_test_period,
    series_file,
    trade_test_period,
)
from coinassay.workflows.reproduce.cost import Cost, estimate
from coinassay.workflows.reproduce.studies import (
    STUDIES,
    describe_scale,
    run_studies,
    study_configs,
)
from coinassay.search.study import Study, prepare

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Reproduction:
    """A finished reproduction. `str()` gives Table 3 and the decisions, as Markdown."""

    results: Results
    tables: Mapping[str, Table]
    page: Path

    def __str__(self) -> str:
        shown = (self.tables["table_3"], self.tables["decisions"], pbo_and_return(self.results))
        return "\n\n".join(str(part).strip() for part in shown)


def estimate_cost(
    data: str | Path,
    out: str | Path,
    scale: str = "laptop",
    *,
    overrides: Iterable[str] = (),
    workers: int | None = None,
) -> Cost:
    """What `reproduce` would still have to train. It reads no candles and writes nothing."""
    configs = study_configs(data, scale, overrides)
    return estimate(configs, Path(out).expanduser(), workers)


def reproduce(
    data: str | Path,
    out: str | Path,
    scale: str = "laptop",
    *,
    risk: str | Path | None = None,
    index: str | Path | None = None,
    compare: Iterable[str | Path] = (),
    overrides: Iterable[str] = (),
    workers: int | None = None,
    progress: Progress | None = None,
) -> Reproduction:
    """Run the paper's five studies, and write its tables and figures. The same call resumes.

    Parameters
    ----------
    data
        Five-minute candles of the paper's ten coins.
    out
        Gets a run folder for each study, `tables`, `figures` and `results.md`.
    scale
        "paper" is the exact grid. "laptop" changes only the widths.
    risk, index
        Files of CVIX and of the S&P BDM index; by default `cvi.csv` and `sp_bdm.csv` beside
        `data`, if they are there. Neither affects training.
    compare
        Finished runs on the same coins and test period, each of which adds a row to the tables.
    overrides
        Changes to every study, such as "search.trials=4". Every table names them.
    workers, progress
        As for `run`.
    """
    out, overrides = Path(out).expanduser(), list(overrides)
    check_workers(workers, None)
    _check_folder(out)
    configs = study_configs(data, scale, overrides)
    study = prepare(configs["PPO"])
    risk_path = series_file(risk, RISK_FILE, study)
    index_path = series_file(index, INDEX_FILE, study)
    others = _open_comparisons(compare, study)
    described = describe_scale(scale, overrides)
    logger.info("%s\n%s", described.note, estimate(configs, out, workers))

    runs = run_studies(configs, out, workers, progress)
    entries = {name: (run, study) for name, run in runs.items()} | others
    times = study.manifest.times[study.manifest.test.start :]

    def returns(risk: Path | None) -> dict[str, pd.Series]:
        return {
            name: pd.Series(trade_test_period(run.agent, own, risk).returns, times)
            for name, (run, own) in entries.items()
        }

    (equal,) = backtest(equal_weight(configs["PPO"].market), study.market, [study.manifest.test])
    results = Results(
        scale=described,
        published_grid=study_configs(data, "paper")["PPO"].search.space,
        runs={name: run for name, (run, _) in entries.items()},
        returns=pd.DataFrame({EQUAL_WEIGHT: pd.Series(equal.returns, times), **returns(None)}),
        ruled_returns=pd.DataFrame(returns(risk_path)) if risk_path else None,
        risk=_known_risk(risk_path, study)[times] if risk_path else None,
        index=in_test_period(index_path, study) if index_path else None,
    )
    return Reproduction(results, write_results(results, out), out / PAGE)


def _known_risk(path: Path, study: Study) -> pd.Series:
    known = known_at_close(read_series(path), study.candles)
    return pd.Series(known, study.candles.times, name="CVIX")


def _check_folder(out: Path) -> None:
    started = any((out / stem).is_dir() for stem in STUDIES.values())
    for name in (PAGE, TABLES, FIGURES):
        if (out / name).exists() and not started:
            raise InputError(f"{out / name} exists, and is no reproduction's. Use another --out.")


def _open_comparisons(paths: Iterable[str | Path], study: Study) -> dict[str, tuple[Run, Study]]:
    """Each run by its folder's name, with the features that its own agent needs."""
    paper = study.manifest
    found: dict[str, tuple[Run, Study]] = {}
    for path in dict.fromkeys(Path(path).expanduser().resolve() for path in paths):
        run = Run.open(path)
        manifest = run.manifest
        same_bars = manifest.times[manifest.test.start :].equals(paper.times[paper.test.start :])
        if not same_bars or set(manifest.symbols) != set(paper.symbols):
            raise InputError(
                f"{path} has other coins or test bars than the studies, so its results do not "
                "compare. Give --compare a run with the same [data] section."
            )
        if not run.finished:
            raise InputError(f"{path} is unfinished. The command that started it completes it.")
        data = run.config.data.model_copy(
            update={"path": paper.config.data.path, "symbols": manifest.symbols}
        )
        own = prepare(run.config.model_copy(update={"data": data}))
        if own.manifest.data_hash != manifest.data_hash:
            raise InputError(f"{path} used other candles than {data.path}. Run it on those.")
        found[str(path) if path.name in (*OUTCOMES, *found) else path.name] = run, own
    return found
