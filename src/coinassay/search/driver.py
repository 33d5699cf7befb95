"""The search: hand out the fits that a run folder lacks, and save each as it ends."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from coinassay.agents import Recipe, Trained
from coinassay.agents.combination import audited_rules
from coinassay.agents.portfolio_settings import PortfolioRecipe
from coinassay.agents.rules import AUDITS, Rule
from coinassay.agents.strategy import restore
from coinassay.errors import DivergedError, InputError
from coinassay.features import Scaler
from coinassay.files import atomic_write
from coinassay.metrics import sharpe
from coinassay.runs import Fit, FitKey, Run, trial_name
from coinassay.runs.layout import FITS, PROPOSALS, write_json
from coinassay.search.sampling import batches, propose
from coinassay.search.tasks import Audit, Refit, Validate
from coinassay.search.workers import Workers, completed

Progress = Callable[[int, int], None]
"""Called with the fits done and the fits planned."""

DIGEST = "sha256.txt"

logger = logging.getLogger(__name__)


def score(fit: Fit, periods_per_year: float) -> float:
    """A fit's annualised validation Sharpe ratio; NaN if it diverged."""
    return math.nan if fit.error else float(sharpe(fit.returns, periods_per_year))


def refits(run: Run, trials: Sequence[int], rows: range) -> list[Refit]:
    """What ships: each of a committee's trials once, or a lone trial with each of its seeds."""
    config, proposals = run.config, run.proposals()
    repeats = range(1 + run.manifest.further_seeds * (len(trials) == 1))
    return [
        Refit(trial, repeat, config.recipe(proposals[trial]), rows, config.seed)
        for trial in trials
        for repeat in repeats
    ]


def received(task: Refit, contents: dict[str, bytes]) -> Trained:
    """A worker's answer as a strategy that reads its input files where its recipe says."""
    return restore(contents.__getitem__).reading(task.recipe.paths())


def _audited_count(recipe: Recipe) -> int:
    """How many `audited_rules` will give, for the progress bar."""
    searches = [[recipe]]
    if isinstance(recipe, PortfolioRecipe):
        searches = [member.recipes for member in recipe.portfolio.members]
    return sum(
        len({each.strategy.name for each in recipes if each.strategy and each.given_candles})
        for recipes in searches
    )


class Search:
    """Completes the fits of a claimed run. It keeps only scores: the folder is the record."""

    def __init__(self, run: Run, workers: Workers, progress: Progress | None = None) -> None:
        self._run = run
        self._workers = workers
        self._progress = progress or (lambda done, planned: None)
        self._planned = run.manifest.planned_fits
        self._planned += len(AUDITS) * _audited_count(run.config.recipe({}))
        self._splits = run.manifest.splits
        self._proposals = run.proposals()
        self._scores: dict[FitKey, float] = {}
        self._errors: dict[FitKey, str] = {}
        self._refitted: dict[tuple[int, int], Trained] = {}
        self._audited = 0
        self._reported: tuple[int, int] | None = None

    def validate(self) -> None:
        """Validate every trial on every split."""
        config = self._run.config
        self._recall(self._keys(range(config.search.distinct_trials)))
        self._report()
        means: list[float] = []
        for batch in batches(config.search):
            if len(self._proposals) < batch.stop:
                known = self._proposals
                self._proposals += propose(config.search, config.seed, known, means, batch.stop)
                write_json(self._run.path / PROPOSALS, self._proposals)
            fits = (task for trial in batch for task in self._tasks(self._keys([trial])))
            self._execute(chain(fits, self._work_ahead()))
            means += [
                float(np.mean([self._scores[key] for key in self._keys([trial])]))
                for trial in batch
            ]
        if not np.isfinite(means).any():
            key = min(self._errors)
            raise DivergedError(
                f"All {len(means)} trials diverged. The first was {trial_name(key.trial)}, "
                f"{self._proposals[key.trial]}, on split {key.split}: {self._errors[key]}"
            )

    def refit(self, winner: int, shipped: Sequence[int]) -> list[Trained]:
        """Fit the trials that ship on all training bars, and validate the winner's other seeds."""
        manifest = self._run.manifest
        repeats = range(1, manifest.further_seeds + 1)
        keys = [FitKey(winner, split, n) for n in repeats for split in manifest.seed_splits]
        self._recall(keys)
        tasks = refits(self._run, shipped, manifest.train)
        self._planned += len(tasks) - (1 + len(repeats))
        missing = [task for task in tasks if not self._recall_refit(task)]
        self._report()
        self._execute([*missing, *self._tasks(keys)])
        if not self._audited:
            # If any trial reads the future, the best one is likeliest to.
            best = self._refitted[winner if winner in shipped else shipped[0], 0]
            self._execute(self._audits(best))
        return [self._refitted[task.trial, task.repeat] for task in tasks]

    def _work_ahead(self) -> list[Audit | Refit]:
        """A function with a single trial is sure to ship, so idle workers need not wait."""
        config = self._run.config
        recipe = config.recipe(self._proposals[0])
        if config.search.distinct_trials > 1 or recipe.kind != "function":
            return []
        rule = Rule(recipe, Scaler.blind(len(self._run.manifest.symbols)))
        return [*self._audits(rule), *refits(self._run, [0], self._run.manifest.train)]

    def _audits(self, agent: Trained) -> list[Audit]:
        """Every trial has the quick check for look-ahead, and this is the thorough one."""
        rules, rows = audited_rules(agent), self._run.manifest.train
        for rule, _ in rules:
            logger.info("Checking %s for look-ahead.", rule.strategy.name)
        return [Audit(rule.contents, rows, part, n) for part in AUDITS for rule, n in rules]

    def _keys(self, trials: Iterable[int]) -> list[FitKey]:
        return [FitKey(trial, split) for trial in trials for split in range(len(self._splits))]

    def _tasks(self, keys: Sequence[FitKey]) -> list[Validate]:
        """The tasks for those of one trial's fits that are not done."""
        missing = [key for key in keys if key not in self._scores]
        if not missing:
            return []
        config = self._run.config
        recipe = config.recipe(self._proposals[missing[0].trial])
        kind = self._run.manifest.benchmark.kind
        return [
            Validate(key, recipe, self._splits[key.split], config.seed, kind) for key in missing
        ]

    def _recall(self, keys: Iterable[FitKey]) -> None:
        for key in keys:
            fit = Fit.load(key.path(self._run.path))
            if fit and fit.basis == self._run.manifest.basis:
                self._note(key, fit)

    def _recall_refit(self, task: Refit) -> bool:
        if (task.trial, task.repeat) in self._refitted:
            return True
        folder = self._folder(task)
        with suppress(InputError, FileNotFoundError):
            agent = received(task, Trained.load(folder).contents)
            if (folder / DIGEST).read_bytes() == self._stamp(agent):
                self._refitted[task.trial, task.repeat] = agent
                return True
        return False

    def _execute(self, tasks: Iterable[Audit | Refit | Validate]) -> None:
        refusals = {}
        for task, result in completed(self._workers, tasks):
            if isinstance(task, Audit):
                self._audited += 1
                if result:
                    refusals[AUDITS.index(task.part), str(result)] = result
            elif isinstance(task, Refit):
                agent = self._refitted[task.trial, task.repeat] = received(task, result)
                if task.recipe.fitted:
                    agent.save(self._folder(task))
                    with atomic_write(self._folder(task) / DIGEST) as file:
                        file.write(self._stamp(agent))
            else:
                replace(result, basis=self._run.manifest.basis).save(task.key.path(self._run.path))
                self._note(task.key, result)
            self._report()
        if refusals:
            raise refusals[min(refusals)]

    def _folder(self, task: Refit) -> Path:
        return self._run.path / FITS / trial_name(task.trial) / f"agent_{task.repeat}"

    def _stamp(self, agent: Trained) -> bytes:
        return f"{agent.digest()} {self._run.manifest.basis}".encode()

    def _note(self, key: FitKey, fit: Fit) -> None:
        self._scores[key] = score(fit, self._run.manifest.periods_per_year)
        if fit.error:
            self._errors[key] = fit.error

    def _report(self) -> None:
        state = len(self._scores) + len(self._refitted) + self._audited, self._planned
        if state != self._reported:
            self._reported = state
            self._progress(*state)
