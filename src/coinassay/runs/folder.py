"""Reading and writing the files of a run. None refers to the folder, so it can be moved."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import BaseModel

from coinassay.agents import Agent
from coinassay.config import Config
from coinassay.cv import paths
from coinassay.errors import InputError
from coinassay.files import atomic_write
from coinassay.metrics import simple_returns
from coinassay.pbo import Evidence, Verdict
from coinassay.runs.fits import FITS, Fit, FitKey, trial_name
from coinassay.runs.manifest import Manifest
from coinassay.runs.summary import Summary

AGENT = "agent"
DIGEST = "sha256.txt"
JOURNAL = "study.journal"
MATRICES = ("matrix.parquet", "matrix_calendar.parquet", "matrix_passive.parquet")
PROPOSALS = "proposals.json"
REPORT = "report.html"
SUMMARY = "summary.json"
VERDICT = "verdict.json"  # written last, so it marks a run as finished

T = TypeVar("T")


def _table(name: str, doc: str) -> Any:
    return property(lambda run: run.read(f"{name}.parquet", pd.read_parquet), doc=doc)


@dataclass(frozen=True)
class Run:
    """A run folder. Each property reads its file afresh.

    >>> run = Run.open("runs/ppo")  # doctest: +SKIP
    >>> run.verdict.accepted, run.trials.score.max(), run.backtest.agent.iloc[-1]  # doctest: +SKIP
    """

    path: Path
    manifest: Manifest

    matrix = _table("matrix", "The paper's T'×H matrix of validation returns.")
    calendar = _table("matrix_calendar", "T×H: each bar's mean over the splits that validated it.")
    passive = _table("matrix_passive", "T×H: what each trial's own mean weights earned.")
    trials = _table("trials", "A row for each attempt: its values, `score`, trading and `error`.")
    backtest = _table("backtest", "Test-period equity of the agent and the baselines.")
    ledger = _table("ledger", "The agent's test-period fees, turnover, weights and holdings.")
    correlations = _table("correlations", "Between the features, over the training period.")
    health = _table("health", "Each coin's coverage, gaps and outliers, as text.")

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        """The run at `path`, finished or not."""
        folder = Path(path).expanduser()
        return cls(folder, Manifest.read(folder))

    @property
    def config(self) -> Config:
        return self.manifest.config

    @property
    def finished(self) -> bool:
        return (self.path / VERDICT).exists()

    @property
    def verdict(self) -> Verdict:
        return self.read(VERDICT, lambda path: Verdict.model_validate_json(path.read_bytes()))

    @property
    def summary(self) -> Summary:
        return self.read(SUMMARY, lambda path: Summary.model_validate_json(path.read_bytes()))

    @property
    def agent(self) -> Agent:
        """The retrained winner, checked to be the one that the verdict is about."""
        expected = self.verdict.agent_hash
        agent = Agent.load(self.path / AGENT)
        if agent.digest() != expected:
            raise InputError(
                f"The agent in {self.path} is not the one that was judged. "
                "The command that made the run restores it."
            )
        return agent

    def evidence(self) -> Evidence:
        """What the verdict is drawn from."""
        summary, manifest = self.summary, self.manifest
        equity = self.backtest[["agent", "passive"]].to_numpy()
        test = simple_returns(np.insert(equity, 0, self.config.market.initial_cash, axis=0))
        return Evidence(
            matrix=self.matrix,
            calendar=self.calendar,
            passive=self.passive,
            winner=summary.winner,
            attempts=summary.attempts,
            cross_trained=self.config.cv.method != "walk_forward",
            price_levels=manifest.price_levels,
            doubled_cost_return=summary.doubled_cost_return,
            position_changes=summary.validation.position_changes,
            test_returns=test[:, 0],
            test_passive=test[:, 1],
            agent_hash=summary.agent_hash,
            score=summary.score,
            settings=self.config.verdict,
            splits=f"{manifest.train_hash} {[split.groups for split in manifest.splits]}",
        )

    def finished_evidence(self) -> Evidence:
        """`evidence`, once it is checked that the stored agent is the one that was judged."""
        return replace(self.evidence(), agent_hash=self.agent.digest())

    def fit(self, key: FitKey) -> Fit:
        fit = Fit.load(key.path(self.path))
        if fit is None:
            raise self._lacks(key.path(self.path))
        return fit

    def fits(self, trial: int) -> list[Fit]:
        """A trial's validation results, one for each of `manifest.splits`."""
        return [self.fit(FitKey(trial, split)) for split in range(len(self.manifest.splits))]

    def path_returns(self, trial: str | None = None) -> pd.DataFrame:
        """A trial's returns (by default the winner's) along each backtest path, by time."""
        number = int((trial or self.summary.winner).rpartition("_")[2])
        splits = self.manifest.splits
        by_group = [
            dict(zip(split.groups, np.split(fit.returns, len(split.groups)), strict=True))
            for split, fit in zip(splits, self.fits(number), strict=True)
        ]
        groups = sorted({group for split in splits for group in split.groups})
        columns = {
            f"path_{number}": np.concatenate(
                [by_group[split][group] for split, group in zip(path, groups, strict=True)]
            )
            for number, path in enumerate(paths(splits), start=1)
        }
        rows = np.unique(np.concatenate([split.validation_rows for split in splits]))
        return pd.DataFrame(columns, index=self.manifest.times[rows])

    def proposals(self) -> list[dict[str, Any]]:
        """The values of the trials proposed so far. If lost, the same are proposed again."""
        try:
            return json.loads((self.path / PROPOSALS).read_bytes())
        except (FileNotFoundError, ValueError):
            return []

    def retrained(self, trial: int) -> Agent | None:
        """A trial's agent as trained on the whole training period, if it is saved and intact."""
        folder = self.path / FITS / trial_name(trial) / AGENT
        with suppress(InputError, FileNotFoundError):
            agent = Agent.load(folder)
            if (folder / DIGEST).read_bytes() == agent.digest().encode():
                return agent
        return None

    def save_retrained(self, trial: int, agent: Agent) -> None:
        folder = self.path / FITS / trial_name(trial) / AGENT
        agent.save(folder)
        with atomic_write(folder / DIGEST) as file:
            file.write(agent.digest().encode())

    def read(self, name: str, reader: Callable[[Path], T]) -> T:
        try:
            return reader(self.path / name)
        except (OSError, ValueError) as error:
            raise self._lacks(self.path / name) from error

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        with atomic_write(self.path / f"{name}.parquet") as file:
            table.to_parquet(file)

    def write_json(self, name: str, content: BaseModel | list) -> None:
        plain = content.model_dump(mode="json") if isinstance(content, BaseModel) else content
        with atomic_write(self.path / name) as file:
            file.write(json.dumps(plain, indent=2).encode() + b"\n")

    def _repr_html_(self) -> str | None:
        """In a notebook, the report; a frame keeps its styles to itself."""
        if not (self.path / REPORT).exists():
            return self.verdict._repr_html_() if self.finished else None
        # Inside `srcdoc`, a link to "#test" would otherwise load the notebook's own address.
        page = (self.path / REPORT).read_text("utf-8").replace('href="#', 'href="about:srcdoc#')
        style = "width: 100%; height: 40rem; border: 0"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{escape(page)}"></iframe>'

    def _lacks(self, path: Path) -> InputError:
        problem = f"{path} is missing or damaged" if self.finished else f"{self.path} is unfinished"
        return InputError(f"{problem}. The command that started the run completes it.")
