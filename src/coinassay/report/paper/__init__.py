"""The tables and figures of Gort et al. (2022), with the published numbers beside ours."""

from pathlib import Path

from coinassay.files import atomic_write
from coinassay.report.page import save_figure, save_table
from coinassay.report.paper.figures import paper_figures
from coinassay.report.paper.tables import Reproduction
from coinassay.report.tables import markdown_text

PAGE = "results.md"
TABLES = "tables"
FIGURES = "figures"


def write_page(results: Reproduction, out: Path) -> None:
    """Write `out`/tables, `out`/figures, and one Markdown page that shows them all."""
    parts = ["# Gort et al. (2022), reproduced"]
    for stem, table in results.tables.items():
        save_table(table.frame, out / TABLES / stem, table.formats, table.caption)
        parts.append(markdown_text(*table).strip())
    parts.append(results.pbo_and_return())
    for stale in (out / FIGURES).glob("figure_[67]_cvix.*"):
        stale.unlink()
    for stem, caption, figure in paper_figures(results):
        save_figure(figure, out / FIGURES / stem)
        parts.append(f"![{stem}]({FIGURES}/{stem}.png)\n\n{caption}")
    with atomic_write(out / PAGE) as file:
        file.write("\n\n".join(parts).encode() + b"\n")
