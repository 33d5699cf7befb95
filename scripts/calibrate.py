"""Measure how often the verdict is wrong, beside the simpler rules that it could have been."""

import argparse
import zlib
from functools import partial
from pathlib import Path

import calibrate_matrices as made_up
import numpy as np
from calibrate_searches import search
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from coinassay.metrics import sharpe
from coinassay.pbo import bootstrap_test, deflated_sharpe, judge

NO_EDGE = {
    "Plain noise": made_up.plain,
    "Fat tails with volatility clusters": made_up.fat_tails,
    "Serial correlation of 0.3": partial(made_up.serial, memory=0.3),
    "Serial correlation of 0.95": partial(made_up.serial, memory=0.95),
    "Steady gains and rare crashes": made_up.rare_crashes,
    "Trials 0.9 correlated": partial(made_up.plain, correlation=0.9),
    "Trials that differ only in fee drag": made_up.fees_only,
    "One break-even trial among fee-burners": partial(
        made_up.edge, skilled=1, t=0, fee_burners=True
    ),
    "Long-only in a bull market": made_up.bull_market,
    "Learner, CPCV, random sampler": search,
    "Learner, CPCV, TPE sampler": partial(search, sampler="tpe"),
    "Learner, walk-forward, random sampler": partial(search, method="walk_forward"),
}
ONE, FEW, ALL = (partial(made_up.edge, skilled=count) for count in (1, 5, made_up.TRIALS))
REAL_EDGE = {
    "One trial among noise": ONE,
    "Five trials among noise": FEW,
    "One trial among fee-burners": partial(ONE, fee_burners=True),
    "Five trials among fee-burners": partial(FEW, fee_burners=True),
    "All trials alike": ALL,
    "All trials alike, 0.9 correlated": partial(ALL, correlation=0.9),
    "Learner, CPCV, random sampler": partial(search, signal_t=6),
}
POWER = {
    "One trial among noise": ONE,
    "All trials alike": ALL,
    "Learner through CPCV": lambda rng, t: search(rng, signal_t=t),
}


def samples(name, scenario, count, seed):
    for number in range(count):
        yield scenario(np.random.default_rng([seed, zlib.crc32(name.encode()), number]))


def verdict_and_paper(evidence):
    verdict = judge(evidence)
    return verdict.accepted, not verdict.paper_overfitted


def single_tests(evidence):
    """Whether the textbook deflated Sharpe ratio, and the bootstrap, would each accept alone."""
    returns, passive, winner = evidence.calendar, evidence.passive, evidence.winner
    leads = [returns, returns - passive] if passive.any(axis=None) else [returns]
    return (
        all(deflated(lead, winner) > 0.95 for lead in leads),
        all(bootstrap_test(lead)[winner] < 0.05 for lead in leads),
    )


def deflated(returns, winner):
    best = returns[winner]
    return deflated_sharpe(
        sharpe(best),
        len(best),
        trials=returns.shape[1],
        variance=sharpe(returns).var(ddof=1),
        skew=best.skew(),
        kurtosis=best.kurt() + 3,
    )


def print_table(title, scenarios, count, seed):
    print(f"\n| {title} | Verdict | PBO alone | Deflated Sharpe alone | Bootstrap alone |")
    print("|---|---:|---:|---:|---:|")
    for name, scenario in scenarios.items():
        cases = samples(title + name, scenario, count, seed)
        ours, *others = np.mean([verdict_and_paper(e) + single_tests(e) for e in cases], axis=0)
        cells = [name, f"**{ours:.1%}**", *(f"{share:.1%}" for share in others)]
        print(f"| {' | '.join(cells)} |", flush=True)


def draw_power(path, count, seed):
    strengths = range(9)
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panels = figure.subplots(1, len(POWER), sharey=True)
    for axes, (name, scenario) in zip(panels, POWER.items(), strict=True):
        shares = [
            np.mean(
                [*map(verdict_and_paper, samples(name, partial(scenario, t=t), count, seed))], 0
            )
            for t in strengths
        ]
        ours, paper = np.transpose(shares)
        axes.plot(strengths, ours, "o-", color="#0072b2", label="Verdict")
        axes.plot(strengths, paper, "s--", color="#d55e00", markersize=4, label="PBO alone")
        axes.set(title=name, xticks=strengths)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="Accepted", ylim=(-0.03, 1.03))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].legend(frameon=False)
    figure.supxlabel("True edge, as the t-statistic it gives on average", fontsize="medium")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="cases for each row")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--power", type=Path, help="also draw the power curve to this PNG file")
    options = parser.parse_args()
    print_table("No edge", NO_EDGE, options.count, options.seed)
    print_table("A real edge, t ≈ 6", REAL_EDGE, options.count, options.seed)
    if options.power:
        draw_power(options.power, max(1, options.count // 5), options.seed)


if __name__ == "__main__":
    main()
