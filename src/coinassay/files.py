"""Writing files so that no fault leaves a mix of old and new, and finding those that moved."""

import os
import shlex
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
    """`path`, or if that is gone, its place beside a folder that has moved with its project."""
    with suppress(ValueError):  # on another drive, it did not move
        beside = Path(os.path.normpath(new_home / os.path.relpath(path, old_home)))
        if not path.exists() and beside.exists():
            return beside
    return path


def quoted(path: Path | str) -> str:
    """A path as it can be pasted into a command: short where it lies below, and never code."""
    whole = Path(path).absolute()
    return shlex.quote(str(whole.relative_to(Path.cwd()) if Path.cwd() in whole.parents else path))
