"""How strong validation has to be, and what it leaves for the test period to show.

This is the two-stage test of adaptive clinical trials (Proschan and Hunsberger, 1995). Validation
sets the level of the test period: the stronger it is, the less the test has to show. With no
edge, the chance of an acceptance is the mean of that level, which the shares below keep small.

Evidence is a normal score z, so that z = 1.645 is a one-sided p-value of 5%.
"""

from math import sqrt

import scipy

from coinassay.verdict.constants import (
    COMBINED_SHARE,
    EDIT_TEST_LEVEL,
    IDEA_EXPONENT,
    IDEA_FACTOR,
    LOOK_EXPONENT,
    TEST_ALONE_SHARE,
    VALIDATION_SHARE,
)
from coinassay.verdict.history import History
from coinassay.verdict.significance import z_score

USUAL_TEST_WEIGHT = 0.25  # by default, the last quarter of the candles is the test period
ANY_GAIN_LEVEL = 0.5
"""The level at which any positive excess return passes."""


def validation_level(significance: float, idea: int = 1) -> float:
    """The p-value that the validation of the k-th idea must be under."""
    return VALIDATION_SHARE * significance / _idea_divisor(idea)


def counted_z(z: float, history: History) -> float:
    """What a validation of this strength counts for, after its history."""
    return z if history.highest_z is None else min(z, history.highest_z)


def validation_passes(z: float, history: History, significance: float) -> bool:
    return counted_z(z, history) > z_score(validation_level(significance, history.idea))


def level_of_test(z: float, history: History, significance: float, test_weight: float) -> float:
    """The p-value that the excess return on unseen bars must be under.

    Parameters
    ----------
    z
        The strength of validation.
    test_weight
        The test period's share of the information in both stages.
    """
    earned = _level_from_validation(z, history, significance, test_weight)
    if history.kind == "edit":
        earned = max(earned, _level_of_edit(z, history, significance, test_weight))

    # Relatives share one validation, so their looks share its level. Each unrelated idea has paid
    # for a level of its own, and is charged only for what its author saw of these bars.
    look = history.look
    after_looks = earned / ((1 + look.by_relatives) ** LOOK_EXPONENT * (1 + look.by_others))
    test_alone = TEST_ALONE_SHARE * significance / (1 + look.earlier) ** LOOK_EXPONENT
    return max(after_looks, test_alone)


def _level_from_validation(
    z: float, history: History, significance: float, test_weight: float
) -> float:
    """What is earned by as much of its validation as counts."""
    if validation_passes(z, history, significance):
        return ANY_GAIN_LEVEL
    combined = COMBINED_SHARE * significance / _idea_divisor(history.idea)
    return _conditional_level(counted_z(z, history), combined, test_weight)


def _level_of_edit(z: float, history: History, significance: float, test_weight: float) -> float:
    """What an edit earns by its own validation, once its hindsight is taken off."""
    own_z = _z_after_hindsight(z, history.results_seen)
    level = _conditional_level(own_z, COMBINED_SHARE * significance, test_weight)
    return min(level, EDIT_TEST_LEVEL)


def level_of_forward_record(z: float, history: History, significance: float) -> float:
    """The level at which bars after the verdict have to show an edge, as a further look.

    A record has no set length, so it gets the weight that the usual test period has.
    """
    return min(level_of_test(z, history, significance, USUAL_TEST_WEIGHT), significance)


def combined_z(validation_z: float, test_z: float, test_weight: float) -> float:
    """Both stages as one normal score (Lehmacher and Wassmer, 1999)."""
    return sqrt(1 - test_weight) * validation_z + sqrt(test_weight) * test_z


def _conditional_level(validation_z: float, level: float, test_weight: float) -> float:
    """The test's p-value at which `combined_z` is just significant at `level`."""
    needed = (z_score(level) - sqrt(1 - test_weight) * validation_z) / sqrt(test_weight)
    return min(float(scipy.special.ndtr(-needed)), ANY_GAIN_LEVEL)


def _z_after_hindsight(z: float, results_seen: float) -> float:
    """What z is worth if it may be the best blend of the results seen and of one more.

    With no edge, the best blend of d results has a z² that is χ² with d degrees of freedom
    (Scheffé, 1953). Half of that chance belongs to blends that lose.
    """
    if z <= 0:
        return z
    return z_score(float(scipy.special.chdtrc(results_seen + 1, z * z)) / 2)


def _idea_divisor(idea: int) -> float:
    return 1.0 if idea == 1 else IDEA_FACTOR * idea**IDEA_EXPONENT
