"""The three things that a worker does. Each depends only on its fields and the market."""

import time
import traceback
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from coinassay.agents import Agent, Recipe, Trained
from coinassay.agents.combination import Combination
from coinassay.agents.committee import unchecked
from coinassay.agents.forecast_quality import ForecastQuality
from coinassay.agents.prepared import PreparedMarket, PreparedSplit
from coinassay.agents.rules import Rule
from coinassay.agents.strategy import restore, train_on
from coinassay.cv import Split
from coinassay.envs import Ledger, Market
from coinassay.envs.backtest import delayed
from coinassay.envs.ledger import positions_of
from coinassay.errors import CoinassayError, DivergedError, InputError
from coinassay.lookahead.isolation import isolated
from coinassay.lookahead.state import forget_earlier_calls
from coinassay.metrics import sharpe
from coinassay.runs import Fit, FitKey, trial_name
from coinassay.runs.fits import MemberFit
from coinassay.runs.learning import Untrained
from coinassay.search.late_inputs import sees_outside_inputs
from coinassay.search.members import trade_with_members
from coinassay.verdict.benchmark import BenchmarkKind, corrected_benchmark

RETRAINING_SEEDS = 3


@dataclass(frozen=True)
class Validate:
    """Train on a split, then trade each of its validation groups from cash."""

    key: FitKey
    recipe: Recipe
    split: Split
    run_seed: int
    benchmark: BenchmarkKind

    def __str__(self) -> str:
        return f"{trial_name(self.key.trial)}, split {self.key.split}"

    @property
    def affinity(self) -> int | None:
        """Fits on one split share their preparation, if they go to the same worker."""
        return self.key.split if self.recipe.fitted else None

    def __call__(self, prepared: PreparedMarket) -> Fit:
        market, split = prepared.market, prepared.split(self.split.train)
        start = time.perf_counter()
        try:
            with _named_failures(self), _isolated(self.recipe):
                agent = train_on(split, self.recipe, fit_seed(self.run_seed, self.key))
                fit = self._validated(agent, split)
                curve = self._curve(agent, market) if self.key.repeat == 1 else []
                untrained, forecast = self._before_training(agent, fit, split)
            if not np.isfinite(fit.returns).all():
                raise DivergedError("Its validation returns are not finite.")
        except DivergedError as error:
            return Fit(seconds=time.perf_counter() - start, error=str(error) or "It diverged.")
        return replace(
            fit,
            precision=agent.precision,
            curve=curve,
            untrained=untrained,
            forecast=forecast,
            seconds=time.perf_counter() - start,
        )

    def _validated(self, agent: Trained, split: PreparedSplit) -> Fit:
        """Fits that end as the same agent share one backtest."""

        def validate() -> Fit:
            ledgers, members = self._trade(agent, split.market)
            late_inputs = self._with_late_inputs(agent, split.market)
            fit = Fit.of(ledgers, delayed(ledgers, agent.settings), late_inputs, self.benchmark)
            return replace(fit, members=members)

        if isinstance(agent, Agent) and agent.is_its_start:
            identity: Hashable = id(agent.start)
        elif agent.kind == "estimator":
            identity = agent.digest()
        else:
            return validate()
        return split.recently((identity, tuple(self.split.validation), self.benchmark), validate)

    def _before_training(
        self, agent: Trained, fit: Fit, split: PreparedSplit
    ) -> tuple[Untrained | None, ForecastQuality | None]:
        """How the rule that an agent starts as does, and how good its forecast is."""
        market, validation = split.market, self.split.validation
        if not isinstance(agent, Agent):
            return None, agent.forecast_quality(market, validation)

        def ratios(returns: np.ndarray, benchmark: np.ndarray) -> list[float]:
            year = market.candles.periods_per_year
            return [float(sharpe(each, year)) for each in (returns, returns - benchmark)]

        def measure() -> tuple[list[float], ForecastQuality | None]:
            if agent.start.rule is None:  # it starts in cash
                return [0.0, 0.0], None
            positions = positions_of(agent.untrained().trade(market, validation))
            before = ratios(positions.returns, corrected_benchmark(self.benchmark, positions))
            return before, agent.forecast_quality(market, validation)

        key = id(agent.start), agent.recipe.agent.algorithm, tuple(validation), self.benchmark
        before, forecast = split.once(("untrained", key), measure)
        figures = zip(
            Untrained.model_fields, before + ratios(fit.returns, fit.passive), strict=True
        )
        return Untrained(**dict(figures)), forecast

    def _trade(self, agent: Trained, market: Market) -> tuple[list[Ledger], tuple[MemberFit, ...]]:
        if isinstance(agent, Combination):
            return trade_with_members(agent, market, self.split.validation, self.benchmark)
        return agent.trade(market, self.split.validation), ()

    def _with_late_inputs(self, agent: Trained, market: Market) -> list[Ledger] | None:
        if not sees_outside_inputs(self.recipe, market):
            return None
        return unchecked(agent).trade(market.late, self.split.validation)

    def _curve(self, agent: Trained, market: Market) -> list[list[float]]:
        def score(snapshot: Trained, episodes: Sequence[range]) -> float:
            returns = np.concatenate([each.returns for each in snapshot.trade(market, episodes)])
            return float(sharpe(returns, market.candles.periods_per_year))

        snapshots = [(done, snapshot) for done, _, snapshot in agent.curve if snapshot]
        if isinstance(agent, Agent):
            snapshots.insert(0, (0.0, agent.untrained()))
        return [
            [done, score(snapshot, self.split.train), score(snapshot, self.split.validation)]
            for done, snapshot in snapshots
        ]


@dataclass(frozen=True)
class Refit:
    """Train what ships, on every training bar. Only divergence, never a score, changes the seed."""

    trial: int
    repeat: int
    recipe: Recipe
    rows: range
    run_seed: int

    def __str__(self) -> str:
        return f"the retraining of {trial_name(self.trial)}"

    def __call__(self, prepared: PreparedMarket) -> dict[str, bytes]:
        """The strategy's `contents`, since a user's objects need not survive a pickle."""
        for attempt in range(RETRAINING_SEEDS):
            with suppress(DivergedError), _named_failures(self):
                seed = fit_seed(self.run_seed, (self.trial, 0, self.repeat, attempt))
                return self._trained(prepared, seed).contents
        raise DivergedError(
            f"With {RETRAINING_SEEDS} seeds in a row, {self} diverged. Search lower learning rates."
        )

    def _trained(self, prepared: PreparedMarket, seed: int) -> Trained:
        with _isolated(self.recipe, closely=True):
            trained = train_on(prepared.split([self.rows]), self.recipe, seed)
        with _isolated(self.recipe):
            return trained.with_history(prepared.market, self.rows.stop)


@dataclass(frozen=True)
class Audit:
    """One part of the thorough check for look-ahead, of a function or class that ships."""

    contents: dict[str, bytes]
    rows: range
    part: str
    member: int | None = None
    """Its number, if it belongs to a portfolio."""

    def __str__(self) -> str:
        return "the check for look-ahead"

    def __call__(self, prepared: PreparedMarket) -> InputError | None:
        """Why it is refused, if it is. The driver picks among the parts' reasons, not a race."""
        rule = restore(self.contents.__getitem__)
        assert isinstance(rule, Rule)
        market = prepared.market if self.member is None else prepared.market.parts[self.member]
        try:
            with _named_failures(self), _isolated(rule.recipe):
                rule.audit(market, self.rows, self.part)
        except InputError as refusal:
            return refusal
        return None


def fit_seed(run_seed: int, key: tuple[int, ...]) -> int:
    return int(np.random.SeedSequence(run_seed, spawn_key=key).generate_state(1)[0])


@contextmanager
def _isolated(recipe: Recipe, closely: bool = False) -> Iterator[None]:
    """A user's strategy reads only the market, and remembers nothing of an earlier task."""
    users = [each.strategy for each in recipe.strategies if each.strategy]
    if not users:
        yield
        return
    names = " or ".join(dict.fromkeys(strategy.name for strategy in users))
    with isolated(names, closely=closely and any(each.code.files for each in users)):
        for strategy in users:
            forget_earlier_calls(strategy.code)
        yield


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
