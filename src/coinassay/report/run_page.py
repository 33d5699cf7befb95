"""The page about one run. Each function below supplies one of its sections."""

import pandas as pd

from coinassay import metrics
from coinassay.pbo import cscv, pbo_by_trials
from coinassay.report import curves
from coinassay.report import figures as draw
from coinassay.report.influence import SIGNIFICANCE, influence, levels
from coinassay.report.page import Page, Table
from coinassay.report.results import (
    RATIO,
    SHARE,
    checks_table,
    compounded,
    config_text,
    describe,
    performance_table,
    returns_under_test,
)
from coinassay.runs import Run

HISTORY_POINTS = 12
DRAWN_PATHS = 14

_Section = tuple[dict, dict, dict]  # figures, tables and facts
_TRIAL_COLUMNS = {
    "score": ("Sharpe", RATIO),
    "exposure": ("Invested", ".0%"),
    "turnover_per_day": ("Turnover a day", SHARE),
    "costs_per_day": ("Costs a day", ".3%"),
    "position_changes": ("Changes", ",.0f"),
}


def run_page(run: Run) -> Page:
    """Everything about a finished run, the verdict first."""
    page: _Section = {}, {}, {}
    for section in (_verdict, _inputs, _selection, _validation, _trials, _test):
        for whole, part in zip(page, section(run), strict=True):
            whole.update(part)
    return Page("run.html", *page)


def _verdict(run: Run) -> _Section:
    verdict = run.verdict
    facts = {
        "verdict": verdict,
        "summary": run.summary,
        "manifest": run.manifest,
        "config": run.config,
        "description": describe(run.manifest),
        "config_text": config_text(run.config),
    }
    return {}, {"checks": checks_table(verdict)}, facts


def _inputs(run: Run) -> _Section:
    kept = run.agent.scaler.names  # also refuses an agent other than the one that was judged
    correlations = run.correlations
    used = {name for name in correlations.index if name in kept or f"leader_{name}" in kept}
    figures = {"correlations": draw.correlations(correlations, used)} if len(correlations) else {}
    tables = {
        "correlations": Table(
            correlations.rename_axis("Feature"), dict.fromkeys(correlations, RATIO)
        ),
        "health": Table(run.health.set_index("Coin")),
    }
    features = run.config.features
    own = features.names + features.custom
    facts = {
        "inputs": kept,
        "dropped": [name for name in own if name not in kept],
        "unled": [name for name in features.leader if name not in (*own, *used)],
    }
    return figures, tables, facts


def _selection(run: Run) -> _Section:
    settings, periods_per_year = run.config.verdict, run.manifest.periods_per_year
    if run.verdict.pbo is None:
        return {}, {}, {}
    results, histories = {}, {}
    for name, field in (("Calendar", "calendar"), ("Paper's", "matrix")):
        matrix = getattr(run, field).to_numpy()  # one at a time: each can take a gigabyte
        results[name] = cscv(matrix, settings.blocks)
        histories[name] = pbo_by_trials(matrix, settings.blocks, counts=_counts(matrix.shape[1]))
        del matrix
    calendar = results["Calendar"]
    figures = {
        "logits": draw.logit_distributions(results),
        "degradation": draw.degradation(calendar, periods_per_year),
        "dominance": draw.dominance(calendar, periods_per_year),
        "pbo_by_trials": draw.pbo_history(histories, settings.alpha),
    }
    history = Table(pd.DataFrame(histories).rename_axis("Trials"), dict.fromkeys(histories, SHARE))
    return figures, {"pbo_by_trials": history}, {"cscv": calendar}


def _counts(trials: int) -> list[int]:
    """From 2 to `trials`, evenly."""
    steps = HISTORY_POINTS - 1
    return sorted({2 + round((trials - 2) * step / steps) for step in range(steps + 1)})


def _validation(run: Run) -> _Section:
    manifest, winner = run.manifest, run.summary.winner
    paths = run.path_returns().rename(columns=lambda name: name.replace("path_", "Path "))
    passive = run.read(
        "matrix_passive.parquet", lambda path: pd.read_parquet(path, columns=[winner])
    )
    drawn = {name: compounded(paths[name]) for name in paths.columns[:DRAWN_PATHS]}
    figures = {
        **({"splits": draw.splits(manifest)} if manifest.fitted else {}),
        "paths": curves.cumulative_returns(drawn, {"Passive": compounded(passive[winner])}),
    }
    facts = {
        "splitter": run.config.cv.splitter(manifest.purge_bars, manifest.embargo_bars),
        "paths": paths.shape[1],
        "drawn_paths": len(drawn),
    }
    both = paths.assign(Passive=passive[winner])
    return figures, {"paths": performance_table(both, manifest.periods_per_year, "Path")}, facts


def _trials(run: Run) -> _Section:
    every, space = run.trials, list(run.summary.values)
    scored = every.dropna(subset="score")
    varied = {name: levels(scored[name]) for name in space if scored[name].nunique() > 1}
    effects = influence(scored.score, varied)
    figures = {
        "scores_by_cost": draw.scores_by_cost(scored, run.summary.winner),
    }
    if varied:
        figures["scores_by_setting"] = draw.scores_by_setting(
            scored.score, {name: varied[name] for name in effects.index}
        )
    ranked = every.sort_values("score", ascending=False, kind="stable")
    listed = ranked[["score", *space, *list(_TRIAL_COLUMNS)[1:]]].rename_axis("Trial")
    names = {column: name for column, (name, _) in _TRIAL_COLUMNS.items()}
    tables = {
        "trials": Table(listed.rename(columns=names), dict(_TRIAL_COLUMNS.values())),
        "settings": Table(effects, {"Explains": ".0%", "p": ".3f"}),
    }
    facts = {
        "mattered": list(effects.index[effects.p < SIGNIFICANCE]),
        "idle_trials": int((scored.turnover_per_day == 0).sum()),
        "first_error": next(filter(None, every.error), ""),
    }
    return figures, tables, facts


def _test(run: Run) -> _Section:
    test, ledger = returns_under_test(run), run.ledger
    gains = {name: compounded(column) for name, column in test.items()}
    losses = dict(pd.DataFrame(metrics.drawdown(test), test.index, test.columns).items())
    figures = {
        "test_returns": curves.cumulative_returns({"Agent": gains.pop("Agent")}, gains),
        "drawdown": curves.drawdowns({"Agent": losses.pop("Agent")}, losses),
    }
    if ledger.turnover.any():
        weights = ledger.filter(regex="^weight:").rename(
            columns=lambda name: name.partition(":")[2]
        )
        figures["holdings"] = curves.holdings(weights)
        fees = ledger.fees / run.config.market.initial_cash
        figures["trading"] = curves.trading(ledger.turnover, fees)
    table = performance_table(test, run.manifest.periods_per_year, "Portfolio")
    return figures, {"test": table}, {"fees": ledger.fees.sum()}
