"""The search: hand out the fits that a run folder lacks, and save each as it ends."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from coinassay.agents import Agent
from coinassay.errors import DivergedError
from coinassay.metrics import sharpe
from coinassay.runs import Fit, FitKey, Run, trial_name
from coinassay.runs.folder import PROPOSALS
from coinassay.search.sampling import batches, propose
from coinassay.search.tasks import Retrain, Validate
from coinassay.search.workers import Workers, completed

Progress = Callable[[int, int], None]
"""Called with the fits done and the fits planned."""


def score(fit: Fit, periods_per_year: float) -> float:
    """A fit's annualised validation Sharpe ratio; NaN if it diverged."""
    return math.nan if fit.error else float(sharpe(fit.returns, periods_per_year))


def search(run: Run, workers: Workers, progress: Progress | None = None) -> tuple[int, Agent]:
    """Complete every fit of a claimed run; return the winning trial and its retrained agent."""
    driver = _Driver(run, workers, progress or (lambda done, planned: None))
    winner = driver.choose()
    return winner, driver.retrain(winner)


class _Driver:
    """Keeps only scores in memory. The run folder is the record of everything else."""

    def __init__(self, run: Run, workers: Workers, progress: Progress) -> None:
        self._run = run
        self._workers = workers
        self._progress = progress
        self._planned = run.manifest.planned_fits
        self._splits = run.manifest.splits
        self._proposals = run.proposals()
        self._scores: dict[FitKey, float] = {}
        self._errors: dict[FitKey, str] = {}
        self._retrained: Agent | None = None

    def choose(self) -> int:
        config = self._run.config
        self._recall(self._keys(range(config.search.distinct_trials)))
        self._report()
        means: list[float] = []
        for batch in batches(config.search):
            if len(self._proposals) < batch.stop:
                known = self._proposals
                self._proposals += propose(config.search, config.seed, known, means, batch.stop)
                self._run.write_json(PROPOSALS, self._proposals)
            self._execute(task for trial in batch for task in self._tasks(self._keys([trial])))
            means += [
                float(np.mean([self._scores[key] for key in self._keys([trial])]))
                for trial in batch
            ]
        if (survivors := np.isfinite(means).sum()) < 2:
            key = min(self._errors)
            raise DivergedError(
                f"{len(means) - survivors} of {len(means)} trials diverged, and a verdict needs "
                f"two that did not. The first was {trial_name(key.trial)}, "
                f"{self._proposals[key.trial]}, on split {key.split}: {self._errors[key]}"
            )
        return int(np.nanargmax(means))

    def retrain(self, winner: int) -> Agent:
        run, config = self._run, self._run.config
        recipe = config.recipe(self._proposals[winner])
        repeats = range(1, config.search.seeds + 1)
        keys = [FitKey(winner, split, n) for n in repeats for split in run.manifest.seed_splits]
        self._recall(keys)
        self._retrained = run.retrained(winner)
        tasks = (
            [] if self._retrained else [Retrain(winner, recipe, run.manifest.train, config.seed)]
        )
        self._report()
        self._execute([*tasks, *self._tasks(keys)])
        assert self._retrained
        return replace(self._retrained, recipe=recipe)  # input files may have moved since

    def _keys(self, trials: Iterable[int]) -> list[FitKey]:
        return [FitKey(trial, split) for trial in trials for split in range(len(self._splits))]

    def _tasks(self, keys: Sequence[FitKey]) -> list[Validate]:
        """The tasks for those of one trial's fits that are not done."""
        missing = [key for key in keys if key not in self._scores]
        if not missing:
            return []
        config = self._run.config
        recipe = config.recipe(self._proposals[missing[0].trial])
        return [Validate(key, recipe, self._splits[key.split], config.seed) for key in missing]

    def _recall(self, keys: Iterable[FitKey]) -> None:
        for key in keys:
            if fit := Fit.load(key.path(self._run.path)):
                self._note(key, fit)

    def _execute(self, tasks: Iterable[Retrain | Validate]) -> None:
        for task, result in completed(self._workers, tasks):
            if isinstance(task, Retrain):
                self._retrained = result.named(self._run.manifest.symbols)
                self._run.save_retrained(task.trial, self._retrained)
            else:
                result.save(task.key.path(self._run.path))
                self._note(task.key, result)
            self._report()

    def _note(self, key: FitKey, fit: Fit) -> None:
        self._scores[key] = score(fit, self._run.manifest.periods_per_year)
        if fit.error:
            self._errors[key] = fit.error

    def _report(self) -> None:
        self._progress(len(self._scores) + bool(self._retrained), self._planned)
