"""Writing files so that no fault leaves a mix of old and new, and finding those that moved."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from coinassay.errors import InputError


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once the block ends without an error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"{path} lies under a file. Give a path in a folder.") from error
    # A fixed name, so that the next attempt clears what a killed one left.
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def moved_along(path: Path, old_home: Path, new_home: Path) -> Path:
    """Where `path` is, now that a folder which refers to it has moved.

    A moved or copied project keeps its layout, so the file is looked for in it first.
    """
    with suppress(ValueError):  # on another drive, it did not move
        beside = Path(os.path.normpath(new_home / os.path.relpath(path, old_home)))
        if beside.exists():
            return beside
    return path
