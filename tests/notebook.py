"""Cells run as IPython runs them: in `__main__`, with their text only in `linecache`."""

import linecache
import textwrap
from itertools import count

_numbers = count()


def run_cells(*cells, names=None):
    """The names that the cells define."""
    names = names or {"__name__": "__main__"}
    for cell in map(textwrap.dedent, cells):
        file = f"<cell-{next(_numbers)}>"
        linecache.cache[file] = (len(cell), None, cell.splitlines(keepends=True), file)
        exec(compile(cell, file, "exec"), names)
    return names
