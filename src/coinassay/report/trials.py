"""A search's trials on a page: their scores, the settings that mattered, and the choice of one."""

from collections.abc import Callable, Mapping
from textwrap import shorten

import numpy as np
import pandas as pd
import scipy

from coinassay.pbo.cscv import Cscv
from coinassay.report import figures
from coinassay.report.page import Page
from coinassay.report.results import RATIO, SHARE
from coinassay.report.sharing import as_text, searched
from coinassay.report.tables import Table
from coinassay.runs import Run
from coinassay.verdict import VerdictSettings

HISTORY_POINTS = 12
MAX_LEVELS = 6
RANGES = 4
SIGNIFICANCE = 0.05
# The table of a rule's few trials says all that their charts would, and these take longer to draw
# than the rule takes to judge.
FEWEST_CHARTED_RULES = 8

_TRIAL_COLUMNS = {
    "score": ("Sharpe", RATIO),
    "exposure": ("Invested", ".0%"),
    "turnover_per_day": ("Turnover a day", SHARE),
    "costs_per_day": ("Costs a day", ".3%"),
    "position_changes": ("Changes", ",.0f"),
}


def add_trials(page: Page, run: Run) -> None:
    every, summary, tried = run.trials, run.summary, searched(run.config)
    scored, space = every.dropna(subset="score"), list(summary.values)
    page.facts["any_traded"] = any_traded = bool(scored.turnover_per_day.any())
    page.facts["idle_trials"] = int((scored.turnover_per_day == 0).sum())
    page.facts["first_error"] = next(filter(None, every.error), "")
    if space:
        rows = {
            name: (as_text(summary.values[name]), shorten(tried.get(name, ""), 90))
            for name in space
        }
        winner = pd.DataFrame(rows, [summary.winner, "Searched"]).T
        page.tables["winner"] = Table(winner.rename_axis("Setting"))
    if len(every) == 1 or not any_traded:
        return
    names = {column: name for column, (name, _) in _TRIAL_COLUMNS.items()}
    columns = list(dict.fromkeys(["score", *space, *names]))
    listed = ranked(every, "score", summary.winner)[columns].rename_axis("Trial")
    formats = dict(_TRIAL_COLUMNS.values())
    page.tables["trials"] = Table(listed.rename(columns=names), formats, winner=summary.winner)
    if run.manifest.fitted or len(every) >= FEWEST_CHARTED_RULES:
        _add_charts(page, run, scored)


def _add_charts(page: Page, run: Run, scored: pd.DataFrame) -> None:
    winner, space = run.summary.winner, run.summary.values
    page.figures["scores_by_cost"] = figures.scores_by_cost(scored, winner)
    if varied := {name: levels(scored[name]) for name in space if scored[name].nunique() > 1}:
        effects = influence(scored.score, varied)
        ordered = {name: varied[name] for name in effects.index}
        page.figures["scores_by_setting"] = figures.scores_by_setting(scored.score, ordered, winner)
        page.tables["settings"] = Table(effects, {"Explains": ".0%", "p": ".3f"})
        page.facts["mattered"] = list(effects.index[effects.p < SIGNIFICANCE])
    if run.verdict.pbo is not None:
        matrices = {"Calendar": lambda: run.calendar}
        if len(run.manifest.splits) > 1:
            matrices["Paper's"] = lambda: run.matrix
        add_selection(page, matrices, run.config.verdict, run.manifest.periods_per_year)


def ranked(trials: pd.DataFrame, column: str, winner: str) -> pd.DataFrame:
    """The winner, and then the others from best to worst."""
    others = trials.drop(index=winner).sort_values(column, ascending=False, kind="stable")
    return trials.loc[[winner, *others.index]]


def add_selection(
    page: Page,
    matrices: Mapping[str, Callable[[], pd.DataFrame]],
    settings: VerdictSettings,
    periods_per_year: float,
) -> None:
    """The matrices are read one at a time, as each can take a gigabyte. The first is shown most."""
    results, histories, steps = {}, {}, HISTORY_POINTS - 1
    for name, read in matrices.items():
        engine = Cscv(read(), "sharpe", [settings.blocks])
        counts = sorted({2 + round((engine.trials - 2) * n / steps) for n in range(steps + 1)})
        results[name], history = engine.overfitting(settings.blocks, counts)
        histories[name] = pd.Series(history)
        del engine
    first = page.facts["cscv"] = next(iter(results.values()))
    page.facts["matrices"] = len(results)
    page.figures["logits"] = figures.logit_distributions(results)
    page.figures["degradation"] = figures.degradation(first, periods_per_year)
    page.figures["dominance"] = figures.dominance(first, periods_per_year)
    if first.trials > 2:
        page.figures["pbo_by_trials"] = figures.pbo_history(histories, settings.alpha)
    table = pd.DataFrame(histories).rename_axis("Trials")
    page.tables["pbo_by_trials"] = Table(table, dict.fromkeys(histories, SHARE))


def levels(values: pd.Series) -> pd.Series:
    """Each trial's value as a category. Many different numbers are joined into quartiles."""
    if not pd.api.types.is_numeric_dtype(values) or pd.api.types.is_bool_dtype(values):
        return values.astype(str).astype("category")
    few = values.nunique() <= MAX_LEVELS
    groups = values if few else pd.qcut(values, RANGES, labels=False, duplicates="drop")
    ends = values.groupby(groups).agg(["min", "max"])
    names = {
        group: f"{low:.10g}" if low == high else f"{_short(low)} to {_short(high)}"
        for group, (low, high) in ends.iterrows()
    }
    order = list(dict.fromkeys(names.values()))
    return groups.map(names).astype(pd.CategoricalDtype(order, ordered=True))


def influence(scores: pd.Series, settings: dict[str, pd.Series]) -> pd.DataFrame:
    """A row for each setting's `levels`, the strongest first, by the Kruskal–Wallis test.

    "Explains" is the share of the variance of the scores' ranks that lies between the levels,
    less what chance would put there. "p" allows for the number of settings (Bonferroni).
    """
    ranks, trials = scores.rank(), len(scores)
    rows = {}
    for name, level in settings.items():
        count = level.nunique()
        share, p_value = 0.0, 1.0
        if ranks.var() > 0 and 1 < count < trials:
            between = ranks.groupby(level, observed=True).transform("mean")
            statistic = (trials - 1) * between.var() / ranks.var()
            share = max(0.0, (statistic - count + 1) / (trials - count))
            p_value = min(1.0, scipy.special.chdtrc(count - 1, statistic) * len(settings))
        medians = scores.groupby(level, observed=True).median()
        best = medians.idxmax() if (medians == medians.max()).sum() == 1 else ""
        rows[name] = (best, share, p_value)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["Best median", "Explains", "p"])
    return table.rename_axis("Setting").sort_values("Explains", ascending=False, kind="stable")


def _short(number: float) -> str:
    return np.format_float_positional(number, 3, fractional=False, trim="-")
