"""The four checks, and the verdict that they add up to."""

import numpy as np

from coinassay.errors import InputError
from coinassay.metrics import Floats, cumulative_return
from coinassay.pbo.evidence import Evidence, ranked_trials
from coinassay.pbo.overfitting import cscv
from coinassay.pbo.returns import require_finite
from coinassay.pbo.significance import mean_test
from coinassay.pbo.verdict import Check, Verdict, VerdictSettings

FAILURES = {
    "selection": "did not keep its lead out of sample",
    "edge": "shows no edge",
    "substance": "has no trading of substance behind its result",
    "veto": "fell short in the test period",
}


def judge(evidence: Evidence, settings: VerdictSettings | None = None) -> Verdict:
    """Accept the winner only if it has an edge and no check fails.

    Without `settings` it goes by those of the evidence, or else by the defaults.
    """
    settings = settings or evidence.settings or VerdictSettings()
    pbo, pbo_calendar = _both_pbos(evidence, settings)
    edge = _edge(evidence, evidence.winner, settings)
    checks = (
        _selection(evidence, pbo, pbo_calendar, settings),
        edge,
        _substance(evidence, settings),
        _veto(evidence, settings),
    )
    failures = [FAILURES[check.name] for check in checks if check.passed is False]
    winner = f"{evidence.winner}, the best of {evidence.attempts} attempts,"
    if edge.passed is None:
        summary = f"Inconclusive: without a benchmark, nothing shows that {winner} has an edge."
    elif failures:
        summary = f"Rejected: {winner} {', and '.join(failures)}."
    else:
        summary = f"Accepted: {winner} shows an edge that luck does not explain."
        if loosened := _loosened(settings):
            summary = f"Accepted: {winner} passes under looser limits than usual ({loosened})."
    overfitted = pbo >= settings.alpha
    return Verdict(
        accepted=bool(edge.passed) and not failures,
        pbo=pbo,
        pbo_calendar=pbo_calendar,
        checks=checks,
        paper_overfitted=overfitted,
        paper_decision=(
            f"By the paper's rule, PBO alone, it is {'' if overfitted else 'not '}overfitted: "
            f"{pbo:.1%} is {'not ' if overfitted else ''}below {_percent(settings.alpha)}."
        ),
        summary=summary,
        winner=evidence.winner,
        attempts=evidence.attempts,
        agent_hash=evidence.agent_hash,
    )


def _loosened(settings: VerdictSettings) -> str:
    usual = VerdictSettings()
    looser = {
        "alpha": settings.alpha > usual.alpha,
        "significance": settings.significance > usual.significance,
        "min_position_changes": settings.min_position_changes < usual.min_position_changes,
    }
    return ", ".join(f"{name} = {getattr(settings, name)}" for name in looser if looser[name])


def _both_pbos(evidence: Evidence, settings: VerdictSettings) -> tuple[float, float]:
    pbo = cscv(evidence.matrix, settings.blocks).pbo
    if evidence.calendar is evidence.matrix:
        return pbo, pbo
    return pbo, cscv(evidence.calendar, settings.blocks).pbo


def _selection(
    evidence: Evidence, pbo: float, pbo_calendar: float, settings: VerdictSettings
) -> Check:
    worst = max(pbo, pbo_calendar)
    passed = worst < settings.alpha
    reason = f"PBO is {pbo:.1%}"
    if evidence.calendar is not evidence.matrix:
        reason += f" on the paper's matrix and {pbo_calendar:.1%} on the calendar one"
    reason += f", against a limit of {_percent(settings.alpha)}"
    if passed:
        reason += ": the best trial on one half of the data stays ahead on the other."
    else:
        trials = ranked_trials(evidence.calendar)
        # The lower median: the best rank that PBO still counts as overfitted.
        median = trials[(len(trials) - 1) // 2]
        passed = settings.median_exception and bool(_edge(evidence, median, settings).passed)
        reason += (
            f", but the median trial, {median}, passes the edge check itself, so the edge does "
            "not rest on the selection."
            if passed
            else ": too often, the best trial on one half of the data is no better than the "
            "median on the other."
        )
    # Joining a search of bad trials lowers PBO, and must not rescue a winner that failed alone.
    if passed and (alone := evidence.alone) and alone.matrix.shape[1] > 1:
        own = _selection(alone, *_both_pbos(alone, settings), settings)
        if not own.passed:
            reason = f"Other searches cannot rescue the winner's own, in which {own.reason}"
            return own.model_copy(update={"reason": reason})
    return Check(
        name="selection", value=worst, threshold=settings.alpha, passed=passed, reason=reason
    )


def _edge(evidence: Evidence, trial: str, settings: VerdictSettings) -> Check:
    if evidence.passive is None:
        reason = "No benchmark was given. Name a column, or cash, with --benchmark."
        return _not_judged("edge", reason, settings.significance)
    returns = evidence.calendar[trial].to_numpy(dtype=float)
    passive = require_finite(evidence.passive[[trial]])[:, 0]
    leads = {"cash": returns}
    if passive.any():
        leads[f"passive holding, which made {_gain(passive)}"] = returns - passive
    tests = {
        rival: mean_test(lead, cross_trained=evidence.cross_trained)
        for rival, lead in leads.items()
    }
    # It has to beat both, so the weaker lead decides and two tests need no further allowance.
    weakest = max(tests.values(), key=lambda test: test.p_value())
    p_value = weakest.p_value(evidence.attempts)
    passed = p_value < settings.significance
    scores = " and ".join(f"t = {test.t:.1f} against {rival}" for rival, test in tests.items())
    reason = (
        f"It made {_gain(returns)} after costs, with {scores}. The best of {evidence.attempts} "
        f"attempts needs t > {weakest.needed(settings.significance, evidence.attempts):.1f}."
    )
    if not returns.any():
        reason = "It never left cash: a constant policy has no edge."
    elif cumulative_return(returns) <= 0:
        passed, reason = False, f"{reason} It loses money."
    elif evidence.price_levels and evidence.cross_trained:
        passed = False
        reason += (
            " That proves nothing, as the inputs include price levels: training on later bars "
            "tells where the price will go. Use walk-forward splits or stationary inputs."
        )
    elif not passed:
        reason += " Luck, or the market's own drift, could explain that."
    elif returns.min() >= 0:
        passed = False
        reason += (
            " But it never has a losing period, so it is an interest rate, a label or a look at "
            "the future, and not a strategy. Remove the column, or name it with --benchmark."
        )
    elif not passive.any():
        reason += (
            " Cash was the only rival, and a rising market beats cash: if the trials hold an "
            "asset, name its returns with --benchmark."
        )
    return Check(
        name="edge", value=p_value, threshold=settings.significance, passed=passed, reason=reason
    )


def _substance(evidence: Evidence, settings: VerdictSettings) -> Check:
    changes, stressed = evidence.position_changes, evidence.doubled_cost_return
    if changes is None or stressed is None:
        return _not_judged("substance", "Returns alone show neither costs nor trades.")
    if not np.isfinite([changes, stressed]).all():
        raise InputError("The doubled-cost return and the position changes must be finite.")
    fewest = settings.min_position_changes
    if changes < fewest:
        reason = (
            "It is a constant policy: it holds cash, or buys once and never trades again."
            if changes == 0
            else f"It is close to a constant policy: it changed position {int(changes)} times "
            f"after its first purchases, and {fewest} are needed."
        )
        return Check(name="substance", value=changes, threshold=fewest, passed=False, reason=reason)
    reason = (
        f"At doubled costs it makes {stressed:+,.1%}{'' if stressed > 0 else ', so no profit'}. "
        f"It changed position {int(changes):,} times."
    )
    return Check(name="substance", value=stressed, threshold=0, passed=stressed > 0, reason=reason)


def _veto(evidence: Evidence, settings: VerdictSettings) -> Check:
    if evidence.test_returns is None or np.size(evidence.test_returns) < 2:
        return _not_judged("veto", "There is no test period.", settings.significance)
    both = np.column_stack([evidence.test_returns, np.asarray(evidence.test_passive)])
    agent, passive = require_finite(both).T
    shortfall = mean_test(passive - agent)
    p_value = shortfall.p_value()
    passed = p_value >= settings.significance
    reason = (
        f"In the test period it made {_gain(agent)} and passive holding {_gain(passive)}: "
        f"{'no' if passed else 'a'} significant shortfall (t = {0 - shortfall.t:.1f})."
    )
    return Check(
        name="veto", value=p_value, threshold=settings.significance, passed=passed, reason=reason
    )


def _not_judged(name: str, reason: str, threshold: float | None = None) -> Check:
    return Check(name=name, value=None, threshold=threshold, passed=None, reason=reason)


def _gain(returns: Floats) -> str:
    gain = cumulative_return(returns)
    return f"{gain:+,.1%}" if gain < 1e4 else f"{gain + 1:.1e} times its stake"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
