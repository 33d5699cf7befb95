"""What follows the fits: the matrices, the test period and the verdict, written to the run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from coinassay.agents import Committee, Trained
from coinassay.agents.forecast_quality import ForecastQuality
from coinassay.agents.reliance import reliance
from coinassay.config.search import choices_of
from coinassay.envs import Market
from coinassay.logbook import Attempt
from coinassay.pbo.returns import Calendar, position_mean
from coinassay.runs import Activity, Fit, FitKey, Manifest, Run, SeedNoise, Summary, trial_name
from coinassay.runs.attempts import attempt_of, logbook_of, save_attempt
from coinassay.runs.attribution import Attribution
from coinassay.runs.backtests import buy_and_hold_returns
from coinassay.runs.evidence import trading_of, validation_evidence, with_shipped
from coinassay.runs.fits import trial_number
from coinassay.runs.inputs import input_hashes
from coinassay.runs.layout import (
    AGENT,
    ATTEMPT,
    DRAFT,
    MANIFEST,
    PROBE,
    VALIDATION,
    write_json,
    write_table,
)
from coinassay.runs.learning import Untrained
from coinassay.runs.opening import publish_verdict, trade_test_period, with_data_notes
from coinassay.runs.verification import record_probe
from coinassay.search.driver import score
from coinassay.search.members import ValidatedMember, gather_members, summarise
from coinassay.search.study import Study
from coinassay.threads import background
from coinassay.verdict import Findings, Trading, strongest_trial


@dataclass(frozen=True, eq=False)
class Validation:
    """Every trial's validation, and what it says should ship. It knows nothing of the test."""

    trials: pd.DataFrame
    findings: Findings
    judged: pd.DataFrame  # `Run.validation_returns`, but for buy-and-hold
    parts: Attribution  # of what is judged
    costs: np.ndarray  # bars × trials
    gains: pd.DataFrame  # trials × coins
    holdings: pd.DataFrame  # trials × coins
    members: list[ValidatedMember]  # of a portfolio
    untrained: Untrained | None  # of what is judged
    forecast: ForecastQuality | None

    @property
    def winner(self) -> int:
        return trial_number(self.findings.evidence.trials.winner)

    @property
    def shipped(self) -> list[int]:
        return [trial_number(name) for name in self.findings.candidate.members]


def gather(run: Run) -> Validation:
    """Read the saved fits, one trial at a time."""
    manifest = run.manifest
    rows = [split.validation_rows for split in manifest.splits]
    calendar, proposals = Calendar(rows), run.proposals()
    trials, gains, holdings, by_position = {}, {}, {}, {}
    trading: dict[str, Trading] = {}
    parts: dict[str, Attribution] = {}
    untrained, forecasts = {}, {}
    times = manifest.times[manifest.validated.start : manifest.validated.stop]
    # A row for each trial that did not diverge.
    by_time = {series: np.empty((len(proposals), len(times))) for series in Fit.arrays}
    for trial, values in enumerate(proposals):
        name, fits = trial_name(trial), run.fits(trial)
        error = next((fit.error for fit in fits if fit.error), "")
        activity = dict.fromkeys(Activity.model_fields, np.nan)
        if not error:
            for series, table in by_time.items():
                table[len(trading)] = calendar.column(name, [getattr(fit, series) for fit in fits])
            if manifest.fitted:
                by_position[name] = position_mean([fit.returns for fit in fits])
            trading[name] = trading_of(manifest, fits)
            parts[name] = Attribution.mean([fit.parts for fit in fits])
            gains[name] = np.mean([fit.gains for fit in fits], axis=0) * len(manifest.validated)
            holdings[name] = np.mean([fit.holdings for fit in fits], axis=0)
            untrained[name] = [fit.untrained for fit in fits if fit.untrained]
            forecasts[name] = [fit.forecast for fit in fits if fit.forecast]
            activity = dict(_activity(run, trading[name]))
        trials[name] = {
            **{key: _cell(run, key, value) for key, value in values.items()},
            "score": np.mean([score(fit, manifest.periods_per_year) for fit in fits]),
            **activity,
            "seconds": sum(fit.seconds for fit in fits),
            "precision": values.get("precision", fits[0].precision),
            "error": error,
        }
    table = pd.DataFrame.from_dict(trials, orient="index").rename_axis("trial")
    matrices = {
        series: pd.DataFrame(values[: len(trading)].T, times, list(trading), copy=False)
        for series, values in by_time.items()
    }
    returns, passive = matrices["returns"], matrices["passive"]
    if run.config.search.choose_by == "sharpe":
        winner = table.score.idxmax()
    else:
        winner = strongest_trial(returns - passive)
    figures = pd.DataFrame([vars(each) for each in trading.values()], list(trading))
    evidence = validation_evidence(
        manifest, pd.DataFrame(by_position), returns, passive, figures, winner
    )
    findings = Findings.of(evidence)
    judged = _judged_returns(run, findings, matrices).set_axis(times)
    names = findings.candidate.members
    judged_parts = Attribution.mean([parts[name] for name in names])
    return Validation(
        trials=table,
        findings=findings,
        judged=judged,
        parts=judged_parts.repeated(len(times) / len(rows[0])),  # a split validates only some
        costs=matrices["costs"].to_numpy(),
        gains=pd.DataFrame(gains).T,
        holdings=pd.DataFrame(holdings).T,
        members=gather_members(run),
        untrained=Untrained.mean([each for name in names for each in untrained[name]]),
        forecast=ForecastQuality.mean([each for name in names for each in forecasts[name]]),
    )


def _judged_returns(
    run: Run, findings: Findings, matrices: dict[str, pd.DataFrame]
) -> pd.DataFrame:
    """The strategy and its benchmark, averaged alike: bar by bar, as the verdict does."""
    members = findings.candidate.members
    means = {series: matrix[members].to_numpy().mean(axis=1) for series, matrix in matrices.items()}
    strategy = np.array(means["returns"])
    if (ruin := _first_ruin(run, findings)) is not None:  # which no average may soften
        strategy[ruin:] = 0.0
        strategy[ruin] = -1.0
    before_costs = means["returns"] + means["costs"]
    return pd.DataFrame(
        {"strategy": strategy, "before_costs": before_costs, "benchmark": means["benchmark"]}
    )


def _first_ruin(run: Run, findings: Findings) -> int | None:
    """The first validated bar on which one of the judged fits lost its whole account."""
    judged = findings.candidate
    if not (judged.trading and judged.trading.liquidations):
        return None
    worst = np.min([run.path_returns(name).min(axis=1) for name in judged.members], axis=0)
    return int(np.argmax(worst <= -1)) if worst.min() <= -1 else None


def assemble(members: Sequence[Trained], market: Market) -> Trained:
    """The refits as one strategy on all of a market's coins."""
    distinct = {member.digest(): member for member in members}.values()  # seeds may change nothing
    return Committee.of([member.over(market.candles.symbols) for member in distinct])


def conclude(run: Run, study: Study, validation: Validation, members: Sequence[Trained]) -> Run:
    """Record the attempt, judge it, and replace the run's result. It is repeatable.

    The test period is traded only if validation earns that, or a copy of this run has shown it.
    """
    draft, market, findings = run.path / DRAFT, study.market, validation.findings
    with background() as thread:
        hashes = thread.submit(input_hashes, run.manifest, study.candles)
        tables = thread.submit(_write_tables, draft, study, validation, members)
        assemble(members, market).save(draft / AGENT, run.path / AGENT)
        agent = Trained.load(draft / AGENT)  # the test period is traded by what is stored
        probe = record_probe(run, agent, market, findings.evidence.trials.winner)
        saved_probe = thread.submit(probe.save, draft / PROBE)
        summary, training = _summary(run, study, validation, agent), study.training_market()
        holding = buy_and_hold_returns(agent.settings, training, run.manifest.validated)
        write_table(draft / VALIDATION, validation.judged.assign(buy_and_hold=holding))

        attempt, logbook = _attempt(run, study, validation), logbook_of(run)
        tables.result()
        manifest = _completed_manifest(run, validation, members, hashes.result())
        write_json(draft / MANIFEST, manifest)
        history, facts = logbook.record(attempt), attempt.facts
        save_attempt(attempt, draft / ATTEMPT)
        findings = findings.with_evidence(with_shipped(findings.evidence, summary, history))
        if findings.opens_test or logbook.has_opened(facts.key):
            saved_probe.result()  # a failure must not use up the look at the test period
            tested = trade_test_period(run, findings, summary, agent, market, facts, logbook)
            findings, summary = tested
        else:
            summary = with_data_notes(run, summary, training.candles)
        saved_probe.result()
    publish_verdict(run, findings, summary, facts, logbook)
    return Run(run.path, manifest)


def _completed_manifest(
    run: Run, validation: Validation, members: Sequence[Trained], hashes: dict[str, str]
) -> Manifest:
    precisions = tuple(sorted({members[0].precision, *validation.trials.precision} - {""}))
    return run.manifest.model_copy(update={"precisions": precisions, "input_hashes": hashes})


def _write_tables(
    draft: Path, study: Study, validation: Validation, members: Sequence[Trained]
) -> None:
    trials = validation.findings.evidence.trials
    tables = {
        "matrix": trials.paper_matrix,
        "matrix_calendar": trials.returns,
        "matrix_passive": trials.benchmark,
        "trading": trials.trading,
        "trials": validation.trials,
        "correlations": _correlations(study, members),
    }
    for name, table in tables.items():
        write_table(draft / f"{name}.parquet", table)


def _validated_coins(study: Study) -> list[str]:
    """The search sees no coin that lists after the training period."""
    listed = study.market.close[study.manifest.train.stop - 1] > 0
    return np.array(study.manifest.symbols)[listed].tolist()


def _attempt(run: Run, study: Study, validation: Validation) -> Attempt:
    findings, market = validation.findings, study.coin_returns
    held = validation.holdings.loc[findings.candidate.members].mean()
    holdings = dict(zip(_validated_coins(study), held, strict=True))
    attempt = attempt_of(run, findings, validation.costs, market, holdings)
    if run.config.portfolio is None:
        return attempt
    alone = [attempt_of(run, m.findings, m.costs[:, None], market, {}) for m in validation.members]
    return attempt.with_members(alone, run.config.portfolio.runs)


def _summary(run: Run, study: Study, validation: Validation, agent: Trained) -> Summary:
    trials, winner, judged = validation.trials, validation.winner, validation.findings.candidate
    trading, bars = judged.trading, len(judged.returns)
    assert trading is not None
    ruined = validation.judged.strategy.min() <= -1
    gains = validation.gains.loc[judged.members].mean()
    return Summary(
        winner=trial_name(winner),
        values=run.proposals()[winner],
        score=trials.score.iloc[winner],
        attempts=len(trials),
        diverged=int(trials.score.isna().sum()),
        route=judged.route,
        members=len(agent.members) if isinstance(agent, Committee) else 1,
        validation_return=_compounded(trading.log_return, bars, ruined),
        doubled_cost_return=_compounded(trading.doubled_return, bars, ruined),
        validation=_activity(run, trading),
        validation_parts=validation.parts,
        validation_gains=dict(zip(_validated_coins(study), gains, strict=True)),
        reliance=reliance(agent, study.market, run.manifest.train[-len(run.manifest.test) :]),
        learning=_learning(run, winner),
        untrained=validation.untrained,
        forecast=validation.forecast,
        portfolio=summarise(run, validation.findings, validation.members),
        seed_noise=_seed_noise(run, winner, np.nan_to_num(trials.score.std())),
        agent_hash=agent.digest(),
    )


def _compounded(mean_log_return: float, bars: int, ruined: bool) -> float:
    """Log returns have a floor, so they alone would let an account recover from ruin."""
    return -1.0 if ruined else float(np.expm1(min(mean_log_return * bars, 700)))


def _cell(run: Run, name: str, value: object) -> object:
    """A column of mixed or nested values, such as 3.0 and "buffer", has no Parquet form."""
    dimension = run.config.search.space[name]
    kinds = {float if type(each) is int else type(each) for each in choices_of(dimension)}
    plain = len(kinds) == 1 and kinds <= {float, str, bool}
    return value if plain or isinstance(value, str) else json.dumps(value)


def _activity(run: Run, trading: Trading) -> Activity:
    bars_per_day = timedelta(days=1) / run.manifest.bar
    return Activity(
        exposure=trading.exposure,
        turnover_per_day=trading.turnover * bars_per_day,
        costs_per_day=trading.cost * bars_per_day,
        position_changes=trading.position_changes,
    )


def _correlations(study: Study, members: Sequence[Trained]) -> pd.DataFrame:
    """Of the features, but for the candidates that nothing which ships has chosen."""
    manifest = study.manifest
    if not (manifest.fitted and study.features.names):
        return pd.DataFrame()
    features = manifest.config.features
    chosen = {name for member in members for name in member.scaler.chosen_features}
    passed_over = list(set(features.candidates or ()) - chosen - set(features.names))
    matrix = study.features.correlations([manifest.train])
    return matrix.drop(index=passed_over, columns=passed_over)


def _learning(run: Run, winner: int) -> list[tuple[float, float, float]]:
    if not run.manifest.further_seeds:
        return []
    curves = [run.fit(FitKey(winner, split, 1)).curve for split in run.manifest.seed_splits]
    curves = [curve for curve in curves if len(curve) == max(map(len, curves))]
    return np.mean(curves, axis=0).tolist()


def _seed_noise(run: Run, winner: int, trial_deviation: float) -> SeedNoise | None:
    manifest, seeds = run.manifest, run.manifest.further_seeds
    # The winner won partly by its seeds' luck, so they count only where there is no other pair.
    repeats = range(1 if seeds > 1 else 0, seeds + 1)
    variances = []
    for split in manifest.seed_splits:
        fits = [run.fit(FitKey(winner, split, repeat)) for repeat in repeats]
        scores = [score(fit, manifest.periods_per_year) for fit in fits if not fit.error]
        if len(scores) > 1:
            variances.append(np.var(scores, ddof=1))
    if not variances:
        return None
    # A trial's score is a mean over splits, each with a seed of its own.
    deviation = np.sqrt(np.mean(variances) / len(manifest.splits))
    return SeedNoise(seeds=seeds, seed_deviation=deviation, trial_deviation=trial_deviation)
