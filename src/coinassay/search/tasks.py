"""The two things that a worker does. Each depends only on its fields and the market."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from coinassay.agents import Agent, Recipe, train
from coinassay.cv import Split
from coinassay.envs import Market, backtest
from coinassay.errors import CoinassayError, DivergedError
from coinassay.runs import Fit, FitKey, trial_name

RETRAINING_SEEDS = 3


@dataclass(frozen=True)
class Validate:
    """Train on a split, then trade each of its validation groups from cash."""

    key: FitKey
    recipe: Recipe
    split: Split
    run_seed: int

    def __str__(self) -> str:
        return f"{trial_name(self.key.trial)}, split {self.key.split}"

    def __call__(self, market: Market) -> Fit:
        start = time.perf_counter()
        try:
            with _named_failures(self):
                agent = train(market, self.split.train, self.recipe, _seed(self.run_seed, self.key))
                ledgers = backtest(agent, market, self.split.validation)
            returns = np.concatenate([ledger.returns for ledger in ledgers])
            if not np.isfinite(returns).all():
                raise DivergedError("Its validation returns are not finite.")
        except DivergedError as error:
            return Fit(seconds=time.perf_counter() - start, error=str(error) or "It diverged.")
        return Fit(
            precision=agent.precision,
            returns=returns,
            costs=np.concatenate([ledger.costs for ledger in ledgers]),
            weights=np.concatenate([ledger.weights for ledger in ledgers]).mean(axis=0).tolist(),
            turnover=float(np.concatenate([ledger.turnover for ledger in ledgers]).mean()),
            position_changes=sum(ledger.position_changes for ledger in ledgers),
            seconds=time.perf_counter() - start,
        )


@dataclass(frozen=True)
class Retrain:
    """Train on the whole training period. Only divergence, never a score, changes the seed."""

    trial: int
    recipe: Recipe
    rows: range
    run_seed: int

    def __str__(self) -> str:
        return f"the retraining of {trial_name(self.trial)}"

    def __call__(self, market: Market) -> Agent:
        for attempt in range(RETRAINING_SEEDS):
            with suppress(DivergedError), _named_failures(self):
                seed = _seed(self.run_seed, (self.trial, 0, 0, attempt))
                return train(market, [self.rows], self.recipe, seed)
        raise DivergedError(
            f"With {RETRAINING_SEEDS} seeds in a row, {self} diverged. Search lower learning rates."
        )


def _seed(run_seed: int, key: tuple[int, ...]) -> int:
    return int(np.random.SeedSequence(run_seed, spawn_key=key).generate_state(1)[0])


@contextmanager
def _named_failures(task: object) -> Iterator[None]:
    """Any failure but divergence stops the search: it says nothing about the trial's worth."""
    try:
        yield
    except CoinassayError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".rstrip(":. ")
        if "memory" in cause.lower():
            cause += ". Try fewer --workers"
        failure = CoinassayError(f"A worker failed on {task}: {cause}.")
        failure.add_note(traceback.format_exc())  # a traceback does not survive pickling
        raise failure from None
