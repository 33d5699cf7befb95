"""A new run's place among the earlier ones on its market: a new idea, an edit, or more data.

Counting attempts is not enough, because a later run is made after seeing the earlier ones. It can
drop the coins that lost, blend the runs that won, or submit the best trial alone. So an edit's
validation counts for no more than that of the ideas that it goes back to, its origins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from math import sqrt
from typing import Literal

import numpy as np
import scipy

from coinassay.logbook.attempts import Attempt, Daily, Facts, Period, Strength, TestResult
from coinassay.logbook.likeness import dropped_share, sources_of
from coinassay.verdict import History, Look, stages
from coinassay.verdict.significance import z_score

NEW_DAYS = 0.25
"""A run brings more data if its relatives had shown less than three quarters of its validation."""
NEW_COINS = 1.5
"""Or if it is an earlier strategy, unchanged, on this many times the coins."""
RESULTS_A_DROPPED_COIN = 3
"""Dropping the worst of 14 coins lifts t as much as choosing among three more results would."""
SHOWN_SHARE = 0.1
"""An unrelated run has looked at a test period if it showed more than this share of it."""

LookKind = Literal["test", "backtest", "forward"]


@dataclass(frozen=True)
class Showing:
    """Bars after a run's validation on which its result was shown."""

    kind: LookKind
    period: Period
    look: Look
    result: TestResult | None = None


@dataclass(frozen=True, eq=False)
class Entry:
    """An attempt as the logbook holds it. Other entries are named by their numbers."""

    number: int
    attempt: Attempt
    history: History
    ancestors: frozenset[int]
    """Itself, the runs that it came from, and theirs."""
    origins: frozenset[int]
    """The ideas whose validation it may lean on: itself, unless it is an edit."""
    showings: list[Showing] = field(default_factory=list)

    @property
    def facts(self) -> Facts:
        return self.attempt.facts

    @property
    def showed_a_result(self) -> bool:
        """A run that never traded, such as a rule with a slip in it, told its author nothing."""
        return bool(self.attempt.excess.values.any() or self.showings)

    @property
    def shown(self) -> list[Period]:
        return [self.facts.validation, *(showing.period for showing in self.showings)]

    @property
    def test(self) -> Showing | None:
        return next((each for each in self.showings if each.kind == "test"), None)


def place(number: int, attempt: Attempt, earlier: Sequence[Entry]) -> Entry:
    """The entry of a new attempt, given the earlier ones on its market."""
    earlier = [entry for entry in earlier if entry.showed_a_result]
    facts, entries = attempt.facts, {entry.number: entry for entry in earlier}
    sources = _sources(attempt, earlier)
    ancestors = frozenset({number}.union(*(entries[source].ancestors for source in sources)))
    relatives = [entry for entry in earlier if entry.ancestors & ancestors]
    seen = merged([period for entry in relatives for period in entry.shown])

    declared = _declared(facts, earlier)
    ideas = [entry.number for entry in earlier if entry.history.kind != "edit"]
    history = History(
        earlier_runs=len(earlier) + declared, idea=len(ideas) + declared + 1, declared=declared
    )
    if not sources:
        return Entry(number, attempt, history, ancestors, frozenset({number}))

    followed = [entries[source] for source, correlation in sources.items() if correlation > 0]
    origins = {origin for entry in followed for origin in entry.origins} & entries.keys()
    origin_z, origin_idea = _best_origin([entries[each] for each in origins], facts, history)

    changes: dict[str, object] = {
        "came_from": tuple(entries[source].facts.short_name for source in sources),
        "keeps_acceptance_of": accepted_relative(attempt, relatives),
        "seen": tuple(period for period in seen if period[1] > facts.test[0]),
    }
    highest_z = _z_on_more_coins(facts, followed)
    if highest_z is None:
        highest_z = _z_on_more_years(attempt, seen, origin_z)
    if highest_z is not None:
        changes |= {"kind": "more_data", "highest_z": highest_z}
        return Entry(
            number, attempt, history.model_copy(update=changes), ancestors, frozenset({number})
        )

    results = history.earlier_runs + _further_results(
        facts, [entries[n] for n in sources], relatives
    )
    changes |= {"kind": "edit", "idea": origin_idea, "highest_z": origin_z, "results_seen": results}
    return Entry(number, attempt, history.model_copy(update=changes), ancestors, frozenset(origins))


def look_of(entry: Entry, period: Period, others: Sequence[Entry]) -> Look:
    """The looks that came before one at `period`, by this run and the others on its market."""
    earlier = by_relatives = by_others = 0
    unseen_from = entry.facts.validation[1]
    for other in others:
        if other.number < entry.number:  # its author knew those bars when making this run
            unseen_from = max(unseen_from, other.facts.validation[1])
        looks = len(other.showings)
        if other.ancestors & entry.ancestors:
            earlier += looks
            by_relatives += looks
            unseen_from = max(unseen_from, *(end for _, end in other.shown))
        elif not other.history.keeps_acceptance_of:  # such a rerun showed nothing new
            earlier += looks
            if covered(period, other.shown) > SHOWN_SHARE:
                by_others += 1
    return Look(
        earlier=earlier, by_relatives=by_relatives, by_others=by_others, unseen_from=unseen_from
    )


def fitted_periods(entry: Entry, tested: Daily, others: Sequence[Entry]) -> list[Period]:
    """The periods shown by earlier runs that explain this one's excess return in its test period.

    Those runs validated on these bars. That finds relatives which share no day of validation.
    """
    earlier = {other.number: other for other in others if other.number < entry.number}
    in_test = Attempt(entry.facts, entry.attempt.market, tested)
    sources = sources_of(in_test, {number: each.attempt for number, each in earlier.items()})
    return merged([period for number in sources for period in earlier[number].shown])


def merged(periods: Sequence[Period]) -> list[Period]:
    """The same times, as periods in order that do not touch."""
    whole: list[Period] = []
    for start, end in sorted(periods):
        if whole and start <= whole[-1][1]:
            whole[-1] = (whole[-1][0], max(end, whole[-1][1]))
        else:
            whole.append((start, end))
    return whole


def covered(period: Period, others: Sequence[Period]) -> float:
    """The share of a period that lies in the others."""
    overlaps = (min(period[1], end) - max(period[0], start) for start, end in merged(others))
    return sum(max(overlap, timedelta(0)) / (period[1] - period[0]) for overlap in overlaps)


def _sources(attempt: Attempt, earlier: Sequence[Entry]) -> dict[int, float]:
    """`sources_of`, and for a portfolio those of each member, however little of it that is."""
    attempts = {entry.number: entry.attempt for entry in earlier}
    combined = {each.number: 1.0 for each in earlier if each.facts.key in attempt.facts.made_from}
    sources = combined.copy()
    for part in (attempt, *attempt.members):
        for number, correlation in sources_of(part, attempts).items():
            sources.setdefault(number, correlation)
    return sources


def _declared(facts: Facts, earlier: Sequence[Entry]) -> int:
    """The attempts made elsewhere, as the user last gave them."""
    given = [facts.declared_attempts, *(entry.facts.declared_attempts for entry in earlier[::-1])]
    return next(filter(None, given), 0)


def _best_origin(origins: Sequence[Entry], facts: Facts, history: History) -> tuple[float, int]:
    """The z at this run's costs, and the number, of the idea that came nearest to passing.

    An idea that lost counts as 0, since it is no evidence against what is made from it.
    """
    options = []
    for origin in origins:
        if not origin.facts.leaks:
            declared_since = max(0, history.declared - origin.history.declared)
            options.append(
                (_counted_z(origin, facts.cost_rate), origin.history.idea + declared_since)
            )

    def margin(option: tuple[float, int]) -> float:
        z, idea = option
        return z - z_score(stages.validation_level(facts.significance, idea))

    z, idea = max(options, key=margin, default=(0.0, history.idea))
    return max(z, 0.0), idea


def _repriced(strength: Strength, paid: float, cost_rate: float) -> float:
    """Its normal score, had each trade cost `cost_rate` and not `paid`."""
    t = strength.t + (paid - cost_rate) * strength.per_cost
    return z_score(float(scipy.special.ndtr(-t)) * strength.charge)


def _own_z(facts: Facts, cost_rate: float) -> float:
    return max(_repriced(each, facts.cost_rate, cost_rate) for each in facts.strengths)


def _counted_z(origin: Entry, cost_rate: float) -> float:
    """What an idea's validation counts for at other costs. Correcting them is not tuning."""
    return _own_z(origin.facts, cost_rate) - _hindsight(origin)


def _hindsight(entry: Entry) -> float:
    """The part of its validation's z that does not count."""
    return entry.facts.z - stages.counted_z(entry.facts.z, entry.history)


def accepted_relative(attempt: Attempt, relatives: Sequence[Entry]) -> str:
    """The closest of the accepted relatives, if those alone explain it; otherwise nothing."""
    # That a portfolio was accepted says little of any one member.
    accepted = {
        each.number: each.attempt.without_members
        for each in relatives
        if _accepted(each, attempt.facts)
    }
    sources = sources_of(attempt, accepted, parts_count=False)
    if not sources or min(sources.values()) < 0:
        return ""
    return accepted[next(iter(sources))].facts.short_name


def _accepted(entry: Entry, later: Facts) -> bool:
    """Whether it is accepted, or would be at a later run's costs."""
    opened = entry.test
    if opened is None or opened.result is None or entry.facts.leaks:
        return False
    if opened.result.accepted and entry.facts.significance <= later.significance:
        return True
    if opened.result.unseen is None or opened.result.vetoed:
        return False
    history = entry.history.model_copy(update={"look": opened.look})
    z = _own_z(entry.facts, later.cost_rate)
    level = stages.level_of_test(z, history, later.significance, opened.result.weight)
    return _repriced(opened.result.unseen, entry.facts.cost_rate, later.cost_rate) > z_score(level)


def _z_on_more_coins(facts: Facts, followed: Sequence[Entry]) -> float | None:
    """The most that its validation counts for, if it is an earlier strategy on many new coins."""
    seen_coins = {coin for entry in followed for coin in entry.facts.coins}
    if len(facts.coins) < NEW_COINS * len(seen_coins.intersection(facts.coins)):
        return None
    for entry in followed:
        before = entry.facts
        if (
            before.strategy_hash == facts.strategy_hash
            and set(before.coins) <= set(facts.coins)
            and covered(before.validation, [facts.validation]) > 1 - SHOWN_SHARE
        ):
            return facts.z - _hindsight(entry)
    return None


def _z_on_more_years(attempt: Attempt, seen: Sequence[Period], origin_z: float) -> float | None:
    """The same, if many of its days are new. Those count in full."""
    facts = attempt.facts
    seen_share = covered(facts.validation, seen)
    if 1 - seen_share < NEW_DAYS:
        return None
    seconds = np.array(attempt.excess.days) * 86_400
    is_new = np.ones(len(seconds), dtype=bool)
    for start, end in seen:
        is_new &= (seconds + 86_400 <= start.timestamp()) | (seconds >= end.timestamp())
    excess = attempt.excess.values[0] - facts.daily_cost
    if facts.z <= 0 or excess.sum() <= 0:
        return facts.z
    # z is a sum over the days, of which those that were seen add no more than the origin's did.
    return facts.z * float(excess[is_new].sum() / excess.sum()) + sqrt(seen_share) * origin_z


def _further_results(facts: Facts, sources: Sequence[Entry], relatives: Sequence[Entry]) -> float:
    """What an edit could choose among besides whole runs: their trials, and coins to drop."""
    trials = [entry.facts.independent - 1 for entry in sources]
    coins = (
        len(entry.facts.holdings)
        * min(1, RESULTS_A_DROPPED_COIN * dropped_share(entry.facts, facts))
        for entry in relatives
    )
    return max(trials) + max(coins)
