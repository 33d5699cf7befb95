"""Writing a reproduction's tables and figures, and one Markdown page that shows them all."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from coinassay import metrics
from coinassay.files import atomic_write
from coinassay.report.page import save_figure
from coinassay.report.paper.figures import paper_figures
from coinassay.report.paper.published import OUTCOMES
from coinassay.report.paper.results import Results
from coinassay.report.paper.tables import Table, paper_tables

PAGE = "results.md"
TABLES = "tables"
FIGURES = "figures"


def write_results(results: Results, out: Path) -> dict[str, Table]:
    """Write `out`/tables, `out`/figures and the page, and return the tables."""
    tables = paper_tables(results)
    parts = ["# Gort et al. (2022), reproduced", *save_tables(tables, out), pbo_and_return(results)]
    for stale in (out / FIGURES).glob("figure_[67]_cvix.*"):
        stale.unlink()
    for stem, caption, figure in paper_figures(results):
        save_figure(figure, out / FIGURES / stem)
        parts.append(f"![{stem}]({FIGURES}/{stem}.png)\n\n{caption}")
    with atomic_write(out / PAGE) as file:
        file.write("\n\n".join(parts).encode() + b"\n")
    return tables


def save_tables(tables: Mapping[str, Table], out: Path) -> list[str]:
    """Save each as CSV, Markdown and LaTeX, and return the Markdown."""
    for stem, table in tables.items():
        table.save(out / TABLES / stem)
    return [str(table).strip() for table in tables.values()]


def pbo_and_return(results: Results) -> str:
    """Whether lower PBO went with better test returns, as a sentence."""
    studies = [name for name in results.runs if name in OUTCOMES]
    pbo = pd.Series({name: results.runs[name].verdict.pbo for name in studies})
    theirs = pd.DataFrame([OUTCOMES[name] for name in studies])
    pairs = {"published": (theirs.pbo, theirs.cumulative_return)}
    for label, returns in (("ours", results.returns), ("with the rule", results.ruled_returns)):
        if returns is not None:
            pairs[label] = pbo, returns[studies].apply(metrics.cumulative_return)
    found = "; ".join(f"{label}, {_rank_correlation(*pair)}" for label, pair in pairs.items())
    return (
        f"Rank correlation of PBO with test return (negative if lower PBO did better): {found}. "
        "With five studies, only ±1 is significant at 5%."
    )


def _rank_correlation(first: pd.Series, second: pd.Series) -> str:
    if min(first.nunique(), second.nunique()) < 2:
        return "undefined, since all are equal"
    return f"{first.corr(second, method='spearman'):+.2f}"
