"""Which settings went with better scores, and whether chance could explain it."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

MAX_LEVELS = 6
RANGES = 4
SIGNIFICANCE = 0.05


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
            p_value = min(1.0, chdtrc(count - 1, statistic) * len(settings))
        medians = scores.groupby(level, observed=True).median()
        best = medians.idxmax() if (medians == medians.max()).sum() == 1 else ""
        rows[name] = (best, share, p_value)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["Best median", "Explains", "p"])
    return table.rename_axis("Setting").sort_values("Explains", ascending=False, kind="stable")


def _short(number: float) -> str:
    return np.format_float_positional(number, 3, fractional=False, trim="-")
