"""What follows the search: the matrices, the test period and the verdict, written to the run."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd

from coinassay.agents import Agent
from coinassay.cv import paths
from coinassay.data import health, health_frame
from coinassay.envs import Market
from coinassay.metrics import cumulative_return
from coinassay.pbo import calendar_matrix, judge, position_matrix
from coinassay.runs import Activity, Fit, FitKey, Run, SeedNoise, Summary, trial_name
from coinassay.runs.folder import AGENT, SUMMARY, VERDICT
from coinassay.runs.manifest import MANIFEST
from coinassay.search.driver import score
from coinassay.workflows.backtest import passive_returns, trade
from coinassay.workflows.study import Study


def conclude(run: Run, study: Study, winner: int, agent: Agent) -> Run:
    """Write every result from the saved fits. It is repeatable, and the verdict comes last."""
    manifest = run.manifest
    trials = _write_matrices(run, study.market)
    precisions = tuple(sorted({agent.precision, *trials.precision} - {""}))
    if precisions != manifest.precisions:
        run = replace(run, manifest=manifest.model_copy(update={"precisions": precisions}))
        run.write_json(MANIFEST, run.manifest)

    agent.save(run.path / AGENT)
    stored = Agent.load(run.path / AGENT)
    test = trade(stored, study.market, study.candles, manifest.test)
    run.write_table("trials", trials)
    run.write_table("backtest", test.equity)
    run.write_table("ledger", test.ledger)
    run.write_table("correlations", study.features.correlations([manifest.train]))
    run.write_table("health", health_frame(study.candles))

    fits = run.fits(winner)
    net = calendar_matrix(
        {
            "as_paid": [fit.returns for fit in fits],
            "doubled": [fit.returns - fit.costs for fit in fits],
        },
        [split.validation_rows for split in manifest.splits],
    )
    summary = Summary(
        winner=trial_name(winner),
        values=run.proposals()[winner],
        score=trials.score.iloc[winner],
        attempts=len(trials),
        diverged=int(trials.score.isna().sum()),
        validation_return=cumulative_return(net.as_paid),
        doubled_cost_return=cumulative_return(net.doubled),
        validation=_activity(run, fits),
        test=test.activity,
        seed_noise=_seed_noise(run, winner, trials.score.std()),
        agent_hash=stored.digest(),
        data_notes=[note for coin in health(study.candles) for note in coin.notes],
    )
    run.write_json(SUMMARY, summary)
    run.write_json(VERDICT, judge(run.evidence()))
    return run


def _write_matrices(run: Run, market: Market) -> pd.DataFrame:
    """Read the fits one trial at a time, and return the table of trials."""
    manifest = run.manifest
    rows = [split.validation_rows for split in manifest.splits]
    trials, by_position, by_time, weights = {}, [], [], []
    for trial, values in enumerate(run.proposals()):
        name, fits = trial_name(trial), run.fits(trial)
        error = next((fit.error for fit in fits if fit.error), "")
        trials[name] = {
            # A column of mixed types, such as 3.0 and "buffer", has no Parquet form.
            **{key: _cell(run, key, value) for key, value in values.items()},
            "score": np.mean([score(fit, manifest.periods_per_year) for fit in fits]),
            **(
                dict.fromkeys(Activity.model_fields, np.nan)
                if error
                else dict(_activity(run, fits))
            ),
            "seconds": sum(fit.seconds for fit in fits),
            "precision": values.get("precision", fits[0].precision),
            "error": error,
        }
        if not error:
            returns = {name: [fit.returns for fit in fits]}
            by_position.append(position_matrix(returns))
            by_time.append(calendar_matrix(returns, rows))
            weights.append(np.mean([fit.weights for fit in fits], axis=0))
    validated = range(by_time[0].index[0], by_time[0].index[-1] + 1)
    times = manifest.times[validated.start : validated.stop]
    calendar = pd.concat(by_time, axis=1).set_axis(times)
    passive = passive_returns(market, validated, np.array(weights))
    run.write_table("matrix", pd.concat(by_position, axis=1))
    run.write_table("matrix_calendar", calendar)
    run.write_table("matrix_passive", pd.DataFrame(passive, times, calendar.columns, copy=False))
    return pd.DataFrame.from_dict(trials, orient="index").rename_axis("trial")


def _cell(run: Run, name: str, value: object) -> object:
    dimension = run.config.search.space[name]
    mixed = isinstance(dimension, list) and len({isinstance(each, str) for each in dimension}) > 1
    return str(value) if mixed else value


def _activity(run: Run, fits: list[Fit]) -> Activity:
    bars_per_day = timedelta(days=1) / run.manifest.bar
    # Every bar is validated once on each path, and should count once.
    path_count = len(paths(run.manifest.splits))
    return Activity(
        exposure=np.mean([sum(fit.weights) for fit in fits]),
        turnover_per_day=np.mean([fit.turnover for fit in fits]) * bars_per_day,
        costs_per_day=np.mean([fit.costs.mean() for fit in fits]) * bars_per_day,
        position_changes=sum(fit.position_changes for fit in fits) / path_count,
    )


def _seed_noise(run: Run, winner: int, trial_deviation: float) -> SeedNoise | None:
    manifest, seeds = run.manifest, run.config.search.seeds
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
