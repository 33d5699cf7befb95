"""A page with its figures and tables, and how it becomes one HTML file."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from coinassay.data.naming import time_name
from coinassay.files import atomic_write
from coinassay.report.style import figure_files, svg
from coinassay.report.tables import Formats, Table, cells, table_files


@dataclass(frozen=True, eq=False)
class Page:
    """A template and what it shows. The keys of `figures` and `tables` are also file names."""

    template: str
    figures: Mapping[str, Figure]
    tables: Mapping[str, Table]
    facts: Mapping[str, Any]

    def html(self) -> str:
        """One document, which needs no other file, no network and no script."""
        template = environment().get_template(self.template)
        return template.render(self.facts, figures=self.figures, tables=self.tables)

    def write(self, path: Path, *, files: bool = False) -> None:
        """Write the page, and with `files` its figures and tables in `files_folder(path)`."""
        with atomic_write(path) as file:
            file.write(self.html().encode(errors="replace"))
        if files:
            for name, figure in self.figures.items():
                save_figure(figure, files_folder(path) / "figures" / name)
            for name, table in self.tables.items():
                save_table(table.frame, files_folder(path) / "tables" / name, table.formats)


def files_folder(page: Path) -> Path:
    """Where the figures and tables of a page go."""
    return page.with_name(f"{page.stem}-files")


@cache
def environment() -> Environment:
    """Jinja for `templates/`. Every value is escaped, and an unknown name is an error."""
    jinja = Environment(
        loader=PackageLoader("coinassay.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals.update(cells=cells, image_source=image_source)
    jinja.filters.update({"as": format, "count_of": count_of, "time": time_name})
    return jinja


def image_source(figure: Figure) -> str:
    """The figure as the `src` of an `<img>`."""
    return f"data:image/svg+xml;base64,{b64encode(svg(figure).encode()).decode()}"


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def save_figure(figure: Figure, stem: Path) -> list[Path]:
    """Write `stem` as SVG, PDF and PNG."""
    return _save(figure_files(figure), stem)


def save_table(
    table: pd.DataFrame, stem: Path, formats: Formats | None = None, caption: str = ""
) -> list[Path]:
    """Write `stem` as CSV, Markdown and LaTeX."""
    return _save(table_files(table, formats, caption), stem)


def _save(files: Mapping[str, bytes], stem: Path) -> list[Path]:
    paths = {stem.with_name(f"{stem.name}.{kind}"): content for kind, content in files.items()}
    for path, content in paths.items():
        with atomic_write(path) as file:
            file.write(content)
    return list(paths)
