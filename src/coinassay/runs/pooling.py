"""The verdict on runs, and on files of results, that a user names together."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from coinassay.runs.attempts import meet
from coinassay.runs.folder import Run
from coinassay.runs.layout import HISTORY
from coinassay.runs.state import standing_verdict, state_of
from coinassay.threads import in_threads
from coinassay.verdict import Evidence, History, Verdict, judge, pool

_OUTCOMES = ("accepted", "promising", "rejected")

logger = logging.getLogger(__name__)


def joint_verdict(runs: Mapping[str, Run], files: Mapping[str, Evidence]) -> Verdict:
    """The best of their verdicts.

    The logbook has already charged each run for those before it. Files are charged here, for one
    another and for the runs.
    """
    states = dict(zip(runs, in_threads(state_of, runs.values()), strict=True))
    for name, run in runs.items():
        meet(run, states[name])
    judged = {name: run for name, run in runs.items() if states[name].allows("verdict")}
    if not judged and not files:
        next(iter(states.values())).require("verdict")
    if len(runs) == 1 and not files:
        return standing_verdict(next(iter(judged.values())))
    for name in runs.keys() - judged.keys():
        logger.warning("%s is %s, so it is left out.", runs[name].path, states[name].name)

    verdicts = []
    for name, run in sorted(judged.items()):
        verdict = _charged(run, others=len(runs) + len(files) - 1)
        verdicts.append(verdict.model_copy(update={"winner": f"{name}/{verdict.winner}"}))
    if files:
        verdicts.append(judge(pool(files, other_searches=len(runs))))
    return min(verdicts, key=_rank)


def _charged(run: Run, others: int) -> Verdict:
    """An acceptance from before the logbook has paid for no other run."""
    verdict = standing_verdict(run)
    if run.file(HISTORY).exists() or not verdict.accepted:
        return verdict
    history = History(earlier_runs=others, idea=others + 1)
    return judge(replace(run.evidence(), history=history))


def _rank(verdict: Verdict) -> tuple[int, float]:
    edge = verdict.check("edge")
    p_value = 1.0 if edge is None or edge.value is None else edge.value
    return _OUTCOMES.index(verdict.outcome), p_value
