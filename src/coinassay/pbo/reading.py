"""Reading anyone's matrix of returns from a file."""

from pathlib import Path

import pandas as pd


def read_matrix(path: str | Path) -> pd.DataFrame:
    """Returns from a Parquet file, with a row for each period and a column for each trial."""
    return pd.read_parquet(path)
