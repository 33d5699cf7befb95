"""`coinassay init`: a config to start from."""

from pathlib import Path

from coinassay.config.reference import template
from coinassay.errors import InputError
from coinassay.files import atomic_write


def init(path: str | Path = "coinassay.toml") -> Path:
    """Write a config in which every optional setting is a comment that shows its default."""
    path = Path(path).expanduser()
    if path.exists():
        raise InputError(f"{path} exists already. Give another name, or remove it.")
    with atomic_write(path) as file:
        file.write(template().encode())
    return path
