"""The page about several runs: their verdict as one search, and each beside the others."""

import json
from collections.abc import Mapping

import pandas as pd

from coinassay.pbo import Overfitting, Verdict, cscv
from coinassay.report.curves import cumulative_returns
from coinassay.report.figures import logit_distributions
from coinassay.report.page import Page, Table
from coinassay.report.results import (
    RATIO,
    RETURN,
    SHARE,
    checks_table,
    compounded,
    describe,
    performance_table,
    returns_under_test,
    shareable,
)
from coinassay.runs import Run
from coinassay.runs.manifest import flatten


def comparison_page(runs: Mapping[str, Run], pooled: Verdict) -> Page:
    """Named runs, under the verdict that they get together."""
    tests = {name: returns_under_test(run) for name, run in runs.items()}
    holds = [test["Equal weight"] for test in tests.values()]
    same_test = all(hold.equals(holds[0]) for hold in holds)
    figures = {
        "logits": logit_distributions({name: _cscv(run, "matrix") for name, run in runs.items()}),
        "logits_calendar": logit_distributions(
            {name: _cscv(run, "calendar") for name, run in runs.items()}
        ),
        "test_returns": cumulative_returns(
            {name: compounded(test.Agent) for name, test in tests.items()},
            {"Equal weight": compounded(holds[0])} if same_test else {},
        ),
    }
    rows = [(name, tests[name].Agent, run) for name, run in runs.items()]
    if same_test:
        rows.append(("Equal weight", holds[0], rows[0][2]))
    parts = [
        performance_table(returns.to_frame(name), run.manifest.periods_per_year, "Run")
        for name, returns, run in rows
    ]
    tables = {
        "checks": checks_table(pooled),
        "runs": _overview(runs),
        "test": Table(pd.concat(part.frame for part in parts), parts[0].formats),
        "differences": _differences(runs),
    }
    facts = {
        "verdict": pooled,
        "runs": {name: (describe(run.manifest), run.verdict) for name, run in runs.items()},
        "same_test": same_test,
        "same_data": len({run.manifest.data_hash for run in runs.values()}) == 1,
    }
    return Page("comparison.html", figures, tables, facts)


def _cscv(run: Run, matrix: str) -> Overfitting:
    return cscv(getattr(run, matrix), run.config.verdict.blocks)


def _overview(runs: Mapping[str, Run]) -> Table:
    rows = {}
    for name, run in runs.items():
        verdict, summary = run.verdict, run.summary
        rows[name] = {
            "Alone": verdict.summary.partition(":")[0],
            "Trials": summary.attempts,
            "PBO, paper's": verdict.pbo,
            "PBO, calendar": verdict.pbo_calendar,
            "Sharpe": summary.score,
            "Return": summary.validation_return,
        }
    formats = {"PBO, paper's": SHARE, "PBO, calendar": SHARE, "Sharpe": RATIO, "Return": RETURN}
    return Table(pd.DataFrame.from_dict(rows, orient="index").rename_axis("Run"), formats)


def _differences(runs: Mapping[str, Run]) -> Table:
    settings = {
        name: {
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in flatten(shareable(run.config))
        }
        for name, run in runs.items()
    }
    table = pd.DataFrame(settings).fillna("unset").rename_axis("Setting")
    return Table(table[table.nunique(axis=1) > 1])
