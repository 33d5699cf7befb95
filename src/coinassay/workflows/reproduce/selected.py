"""The settings that the paper selected (its Table 2), trained at full width with several seeds."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from pydantic import BaseModel, ValidationError

from coinassay import metrics
from coinassay.agents import Agent, Recipe, train
from coinassay.envs import Market
from coinassay.errors import DivergedError, InputError
from coinassay.files import atomic_write
from coinassay.report.paper.published import SELECTED
from coinassay.search.driver import Progress
from coinassay.search.workers import check_workers, completed, open_workers
from coinassay.workflows.reproduce.benchmarks import trade_test_period
from coinassay.workflows.reproduce.studies import STUDIES, study_configs
from coinassay.search.study import Study, prepare

CHEAPEST_FIRST = ("PPO", "SAC", "TD3")
RECORD = "fit.json"  # written after the agent, so it marks a fit as done


class Record(BaseModel):
    """What was trained, and how that went."""

    recipe: Recipe
    train_hash: str
    cpu_seconds: float
    diverged: bool


@dataclass(frozen=True)
class SelectedFit:
    """One seed of one algorithm on the whole training period. A worker calls it."""

    name: str
    seed: int
    recipe: Recipe
    rows: range
    train_hash: str

    def __str__(self) -> str:
        return f"{self.name}, seed {self.seed}"

    def __call__(self, market: Market) -> tuple[Agent | None, Record]:
        start = time.process_time()
        try:
            agent = train(market, [self.rows], self.recipe, self.seed)
        except DivergedError:
            agent = None
        return agent, Record(
            recipe=self.recipe,
            train_hash=self.train_hash,
            cpu_seconds=time.process_time() - start,
            diverged=agent is None,
        )

    def folder(self, out: Path) -> Path:
        return out / STUDIES[self.name] / f"seed_{self.seed}"

    def record(self, out: Path) -> Record | None:
        """The record of this fit under `out`, if it has ended."""
        try:
            record = Record.model_validate_json((self.folder(out) / RECORD).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        if (record.recipe, record.train_hash) != (self.recipe, self.train_hash):
            raise InputError(
                f"{self.folder(out)} was trained with other settings or candles. "
                "Undo the change to resume it, or use another --out."
            )
        return record


def plan_selected(
    data: str | Path, seeds: int = 5, overrides: Iterable[str] = ()
) -> tuple[Study, list[SelectedFit]]:
    """The market that all three algorithms share, and the fits to make on it."""
    configs = study_configs(data, "paper", overrides)
    study = prepare(configs["PPO"])
    rows, digest = study.manifest.train, study.manifest.train_hash
    return study, [
        SelectedFit(name, seed, configs[name].recipe(SELECTED[name]), rows, digest)
        for name in CHEAPEST_FIRST
        for seed in range(seeds)
    ]


def train_selected(
    study: Study,
    fits: list[SelectedFit],
    out: Path,
    workers: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Make the fits that `out` lacks, and save each agent as it ends."""
    check_workers(workers, None)
    report = progress or (lambda done, planned: None)
    missing = [fit for fit in fits if fit.record(out) is None]
    done = len(fits) - len(missing)
    report(done, len(fits))
    out.mkdir(parents=True, exist_ok=True)
    with open_workers(study.market, out / ".market", workers) as pool:
        for fit, (agent, record) in completed(pool, missing):
            if agent:
                agent.named(study.manifest.symbols).save(fit.folder(out))
            with atomic_write(fit.folder(out) / RECORD) as file:
                file.write(record.model_dump_json(indent=2).encode())
            done += 1
            report(done, len(fits))


def measure_selected(
    study: Study, fits: list[SelectedFit], out: Path, risk: Path | None = None
) -> pd.DataFrame:
    """The test period of each fit that has ended, by algorithm and seed; NaN if it diverged."""
    rows = {}
    for fit in sorted(fits, key=lambda fit: list(SELECTED).index(fit.name)):
        if record := fit.record(out):
            measures = {}
            if not record.diverged:
                with suppress(DivergedError):
                    measures = _measures(Agent.load(fit.folder(out)), study, risk)
            rows[fit.name, fit.seed] = measures | {"CPU minutes": record.cpu_seconds / 60}
    if not rows:
        raise InputError(f"No fit in {out} has ended. Train them first.")
    columns = ["Return", "Return, CVIX rule", "Volatility", "Exposure", "CPU minutes"]
    table = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows), columns)
    return table if risk else table.drop(columns="Return, CVIX rule")


def _measures(agent: Agent, study: Study, risk: Path | None) -> dict[str, float]:
    ledger = trade_test_period(agent, study)
    measures = {
        "Return": metrics.cumulative_return(ledger.returns),
        "Volatility": metrics.volatility(ledger.returns),
        "Exposure": ledger.weights.sum(axis=1).mean(),
    }
    if risk:
        ruled = trade_test_period(agent, study, risk)
        measures["Return, CVIX rule"] = metrics.cumulative_return(ruled.returns)
    return measures
