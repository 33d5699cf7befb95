"""Whether the default agents find planted edges and refuse markets that have none.

    python scripts/measure_learning.py --candles STORE --out runs/learning

Every market goes through the whole pipeline. The same command resumes. None of these seeds or
strengths was used to choose the defaults.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from threshold_rule import rule_return

from coinassay.config import parse_config
from coinassay.data import load_candles, write_candles
from coinassay.data.generated import EDGES, NO_EDGE, generate_market, shuffle_candles
from coinassay.workflows.run import run

TRAIN_BARS, TEST_BARS = 25_000, 10_000
STRENGTHS = {101: 0.7, 102: 0.8, 103: 0.9, 104: 1.1, 105: 1.3}  # by seed


def measure(kind: str, seed: int, algorithm: str, options: argparse.Namespace) -> dict:
    bars = TRAIN_BARS + TEST_BARS
    if kind == "shuffled":
        candles = shuffle_candles(load_candles(options.candles), seed)[:bars]
    else:
        strength = STRENGTHS[seed]
        candles = generate_market(
            kind, bars=bars, coins=options.coins, seed=seed, strength=strength
        )
    folder = options.out.resolve() / f"{algorithm}-{kind}-{seed}"
    write_candles(candles, folder / "candles")
    test = [candles.times[TRAIN_BARS], candles.times[-1] + candles.bar]
    config = parse_config(
        {
            "seed": seed,
            "data": {"path": folder / "candles", "test": test},
            "agent": {"algorithm": algorithm},
            "search": {"trials": options.trials if algorithm == "ppo" else 2, "seeds": 0},
        }
    )
    finished = run(config, folder / "run", workers=options.workers)
    gains = np.log(finished.backtest.iloc[-1] / config.market.initial_cash)
    row = {"algorithm": algorithm, "kind": kind, "accepted": finished.verdict.accepted}
    row |= {"agent": gains["agent"], "passive": gains["passive"]}
    row["fees"] = finished.ledger.fees.sum() / config.market.initial_cash
    if kind in EDGES:
        periods = slice(config.features.warmup_bars, TRAIN_BARS), slice(TRAIN_BARS - 1, bars)
        stakes = {"rule": 1 / options.coins, "bold": config.market.weight_limit(options.coins)}
        for name, stake in stakes.items():
            row[name] = rule_return(candles, *periods, stake, config.market.fee)
    print(f"{folder.name}: {finished.verdict.summary}", file=sys.stderr)
    return row


def show(results: pd.DataFrame) -> None:
    print(
        "\n| Agent | Edge | Accepted | Agent | Rule | Ratio | Rule at the agent's stake | Ratio |"
    )
    print("|---" * 8 + "|")
    planted = results.kind.isin(list(EDGES))
    for (algorithm, kind), rows in results[planted].groupby(["algorithm", "kind"], sort=False):
        print(
            f"| {algorithm.upper()} | {kind} | {rows.accepted.sum()}/{len(rows)} "
            f"| {rows.agent.median():+.2f} | {rows.rule.median():+.2f} "
            f"| {(rows.agent / rows.rule).median():.0%} | {rows.bold.median():+.2f} "
            f"| {(rows.agent / rows.bold).median():.0%} |"
        )
    print("\n| No edge | Accepted | Equity against passive, median | Worst | Most fees paid |")
    print("|---" * 5 + "|")
    for kind, rows in results[~planted].groupby("kind", sort=False):
        lead = np.expm1(rows.agent - rows.passive)
        print(
            f"| {kind} | {rows.accepted.sum()}/{len(rows)} "
            f"| {lead.median():+.1%} | {lead.min():+.1%} | {rows.fees.max():.1%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candles", type=Path, help="real candles to shuffle")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    parser.add_argument("--coins", type=int, default=10)
    parser.add_argument("--trials", type=int, default=4)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    kinds = [*EDGES, *NO_EDGE, *(["shuffled"] if options.candles else [])]
    cases = [(kind, seed, "ppo") for seed in STRENGTHS for kind in kinds]
    cases += [("drift", seed, name) for name in ("td3", "sac") for seed in list(STRENGTHS)[::2]]
    show(pd.DataFrame([measure(*case, options) for case in cases]))


if __name__ == "__main__":
    main()
