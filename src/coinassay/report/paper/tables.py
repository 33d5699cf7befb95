"""Tables 1 to 3, the two decisions on each study, and the correlation filter's choice."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from coinassay import metrics
from coinassay.config import Interval
from coinassay.report.page import save_table
from coinassay.report.paper import published
from coinassay.report.paper.published import HYPERPARAMETERS, INDEX, OUTCOMES, SELECTED
from coinassay.report.paper.results import Results, Scale
from coinassay.report.tables import markdown_text

RULE_NOTE = "The rule's threshold was chosen from the test period, so its results look ahead."

_FORMATS = {"return": "+.2%", "volatility": ".2e", "pbo": ".1%", "exposure": ".0%", "cpu": ".1f"}


@dataclass(frozen=True, eq=False)
class Table:
    """A table with its caption. A column's format follows from the measure in its heading."""

    frame: pd.DataFrame
    caption: str
    extra_formats: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        rows: Mapping[str, Mapping[str, Any]],
        heading: str,
        caption: str,
        scale: Scale,
        extra_formats: Mapping[str, str] | None = None,
    ) -> "Table":
        frame = pd.DataFrame(list(rows.values()), index=list(rows)).dropna(axis=1, how="all")
        # The heading names the scale too, since a CSV file has no caption.
        frame = frame.rename_axis(f"{heading} ({scale.label})")
        return cls(frame, f"{caption} {scale.note}", extra_formats or {})

    @property
    def formats(self) -> dict[str, str]:
        return {
            column: spec
            for column in self.frame
            for measure, spec in _FORMATS.items()
            if measure in column.lower() and pd.api.types.is_float_dtype(self.frame[column])
        } | dict(self.extra_formats)

    def save(self, stem: Path) -> None:
        save_table(self.frame, stem, self.formats, self.caption)

    def __str__(self) -> str:
        return markdown_text(self.frame, self.formats, self.caption)


def paper_tables(results: Results) -> dict[str, Table]:
    """Every table, by the name of its files."""
    return {
        "table_1": grid(results),
        "table_2": selected(results),
        "table_3": outcomes(results),
        "decisions": decisions(results),
        "features": features(results),
    }


def grid(results: Results) -> Table:
    config = results.runs["PPO"].config
    fixed = config.recipe({}).agent
    rows = {
        title: {
            "Published": _listed(results.published_grid[name]),
            "Ours": _listed(config.search.space.get(name, [getattr(fixed, name)])),
        }
        for name, title in HYPERPARAMETERS.items()
    }
    caption = f"Table 1. The grid, from which each study draws {config.search.trials} trials."
    return Table.of(rows, "Hyperparameter", caption, results.scale)


def selected(results: Results) -> Table:
    rows = {}
    for name, run in results.runs.items():
        if name in SELECTED:
            rows[f"{name}, published"] = SELECTED[name]
        if name in OUTCOMES:
            rows[name] = dict(run.config.recipe(run.summary.values).agent)
    cells = {
        row: {title: _listed([values[name]]) for name, title in HYPERPARAMETERS.items()}
        for row, values in rows.items()
    }
    return Table.of(cells, "Study", "Table 2. Each study's winner.", results.scale)


def outcomes(results: Results) -> Table:
    returns = {name: column.to_numpy() for name, column in results.returns.items()}
    if results.index is not None:
        returns = {INDEX: metrics.simple_returns(results.index)} | returns
    ruled = {} if results.ruled_returns is None else dict(results.ruled_returns.items())
    rows = {}
    for name in dict.fromkeys([*OUTCOMES, *returns]):
        theirs, row = OUTCOMES.get(name), {}
        for title, measure in (
            ("Return", metrics.cumulative_return),
            ("Volatility", metrics.volatility),
        ):
            row[f"{title}, published"] = theirs and getattr(theirs, measure.__name__)
            row[title] = measure(returns[name]) if name in returns else None
            row[f"{title}, CVIX rule"] = measure(ruled[name]) if name in ruled else None
        row["PBO, published"] = theirs and theirs.pbo
        row["PBO"] = results.runs[name].verdict.pbo if name in results.runs else None
        rows[name] = row
    caption = "Table 3. The test period, after fees. Volatility is per bar; the index's, per day."
    return Table.of(rows, "Strategy", f"{caption} {RULE_NOTE}" if ruled else caption, results.scale)


def decisions(results: Results) -> Table:
    words = {True: "overfitted", False: "not overfitted", None: None}
    rows = {}
    for name, run in results.runs.items():
        verdict, summary = run.verdict, run.summary
        their_pbo = OUTCOMES[name].pbo if name in OUTCOMES else None
        rows[name] = {
            "Published": words[None if their_pbo is None else their_pbo >= published.ALPHA],
            "By PBO alone": words[verdict.paper_overfitted],
            "Verdict": "accepted" if verdict.accepted else "rejected",
            "Failed checks": ", ".join(c.name for c in verdict.checks if c.passed is False),
            "PBO": verdict.pbo,
            "PBO, calendar": verdict.pbo_calendar,
            "Validation return": summary.validation_return,
            "Test exposure": summary.test.exposure,
            "Diverged": f"{summary.diverged} of {summary.attempts}",
        }
    caption = "The paper's decision, which looks at PBO alone, and the verdict."
    return Table.of(rows, "Study", caption, results.scale)


def features(results: Results) -> Table:
    run = results.runs["PPO"]
    correlations, kept = run.correlations, run.agent.scaler.names
    rows = {}
    for position, name in enumerate(correlations):
        earlier = correlations[name].iloc[:position]
        earlier = earlier[earlier.index.isin(kept)]
        closest = earlier.abs().idxmax() if len(earlier) else None
        rows[name] = {
            "Published": "kept" if name in published.KEPT_FEATURES else "dropped",
            "Ours": "kept" if name in kept else "dropped",
            "Closest kept before it": closest,
            "r": closest and earlier[closest],
        }
    limit = run.config.features.max_correlation
    caption = f"The correlation filter at {limit:g}, on the whole training period."
    return Table.of(rows, "Feature", caption, results.scale, {"r": "+.2f"})


def selected_seeds(fits: pd.DataFrame, scale: Scale) -> dict[str, Table]:
    """The published Table 2 settings: a row an algorithm, and a row a seed.

    `fits` is indexed by algorithm and seed. It has "Return", which is NaN for a fit that diverged,
    and any other measures.
    """
    rows = {}
    for name, seeds in fits.groupby(level=0, sort=False):
        row: dict[str, Any] = {"Seeds": len(seeds), "Diverged": seeds["Return"].isna().sum()}
        for column, values in seeds.items():
            if column in ("Return", "Volatility"):
                theirs = OUTCOMES[name]
                is_return = column == "Return"
                row[f"{column}, published"] = (
                    theirs.cumulative_return if is_return else theirs.volatility
                )
            row[column] = values.mean()
            if column.startswith("Return") and values.notna().any():
                row[f"{column}, range"] = f"{values.min():+.1%} to {values.max():+.1%}"
        rows[name] = row
    each = {f"{name}, seed {seed}": dict(row) for (name, seed), row in fits.iterrows()}
    caption = "The published Table 2 settings through the test period"
    note = f" {RULE_NOTE}" if "Return, CVIX rule" in fits else ""
    return {
        "selected": Table.of(rows, "Algorithm", f"{caption}: means over seeds.{note}", scale),
        "selected_seeds": Table.of(each, "Fit", f"{caption}.{note}", scale),
    }


def _listed(dimension: list[Any] | Interval) -> str:
    if isinstance(dimension, Interval):
        return f"{dimension.low:g} to {dimension.high:g}"
    return ", ".join("default" if value is None else f"{value:.10g}" for value in dimension)
