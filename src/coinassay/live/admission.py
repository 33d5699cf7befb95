"""The gate's teeth: only the agent that was judged, and accepted, leaves its run."""

import math
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from coinassay.agents import Agent
from coinassay.errors import InputError, RejectedError
from coinassay.pbo import Evidence, Verdict, judge, pool
from coinassay.runs import Run, overlapping_siblings
from coinassay.runs.folder import AGENT

REMEDY = "It cannot be exported. `dry-run --allow-rejected` trades it on paper all the same."


@dataclass(frozen=True, eq=False)
class Admission:
    """A run's agent, and the verdict that it was let through on."""

    agent: Agent
    verdict: Verdict
    siblings: dict[str, int]
    """The other runs that were counted, each with its attempts."""


def admit(run: Run, *, count_siblings: bool = True, allow_rejected: bool = False) -> Admission:
    """Judge a run again from its returns, and raise `RejectedError` unless it is accepted.

    The run has to pass alone, and then with its siblings' trials counted as attempts: adding bad
    trials can lower PBO, so they must never rescue it. No option excuses a changed agent.
    """
    stored = run.verdict
    agent = judged_agent(run.path / AGENT, stored, run.manifest.file_hashes)
    evidence = run.evidence()
    verdict = judge(evidence, run.config.verdict) if stored.accepted else stored
    siblings: dict[str, int] = {}
    if verdict.accepted and count_siblings:
        evidence, siblings = _with_siblings(run, evidence)
        verdict = judge(evidence, run.config.verdict) if siblings else verdict
    if verdict.agent_hash != stored.agent_hash:
        raise RejectedError(f"The returns in {run.path} are not those of its agent. Run it again.")
    if not (verdict.accepted or allow_rejected):
        heading = f"The agent in {run.path} did not pass the gate."
        parts = [heading, str(verdict), describe_siblings(siblings), REMEDY]
        raise RejectedError("\n".join(filter(None, parts)))
    return Admission(agent, verdict, siblings)


def judged_agent(folder: Path, verdict: Verdict, file_hashes: dict[str, str]) -> Agent:
    """The agent in `folder`, if it and the code of its features are what `verdict` is about."""
    try:
        agent = Agent.load(folder)
    except InputError:
        agent = None
    if agent is None or agent.digest() != verdict.agent_hash:
        raise RejectedError(
            f"The agent in {folder} no longer matches its verdict: its weights or settings have "
            "changed, or are missing. The command that wrote the folder restores them."
        )
    for number, feature in enumerate(agent.recipe.features.python):
        expected = file_hashes.get(f"features.python.{number}.path")
        path = feature.path
        if path and not (path.is_file() and sha256(path.read_bytes()).hexdigest() == expected):
            raise RejectedError(
                f"The feature {feature.name!r} in {path} has changed since the verdict. "
                "Restore the file, or start a new run with it."
            )
    return agent


def describe_siblings(siblings: dict[str, int]) -> str:
    """A sentence that names them; empty if there are none."""
    names = ", ".join(f"{name} ({attempts})" for name, attempts in siblings.items())
    return names and f"The attempts include these runs on overlapping training data: {names}."


def _with_siblings(run: Run, own: Evidence) -> tuple[Evidence, dict[str, int]]:
    # The question is about this run's winner, even where a sibling's scored higher.
    searches = {run.path.resolve().name: replace(own, score=math.inf)}
    attempts = {}
    for sibling in map(Run.open, overlapping_siblings(run)):
        name = sibling.path.name
        try:
            searches[name] = sibling.evidence()
            attempts[name] = searches[name].attempts
        except InputError:  # a search that was given up was still tried
            attempts[name] = len(sibling.proposals())
    return replace(pool(searches), attempts=own.attempts + sum(attempts.values())), attempts
