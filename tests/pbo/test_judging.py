import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from coinassay.errors import InputError
from coinassay.pbo import Verdict, VerdictSettings, judge, matrix_evidence, pool, read_matrix

BARS = 10_000


def returns(t, seed=0, correlation=0.0, bars=BARS):
    """One column for each t-statistic."""
    rng = np.random.default_rng(seed)
    own, common = rng.normal(size=(bars, len(t))), rng.normal(size=(bars, 1))
    shocks = (1 - correlation) ** 0.5 * own + correlation**0.5 * common
    return pd.DataFrame(0.002 * (shocks + np.array(t) / bars**0.5)).add_prefix("trial_")


def run(matrix, /, **changes):
    """Evidence as a run gives it, with nothing wrong outside the matrix."""
    test = returns([0], seed=99)["trial_0"]
    fields = {
        "cross_trained": True,
        "doubled_cost_return": 0.2,
        "position_changes": 400,
        "test_returns": test,
        "test_passive": test,
        "agent_hash": "abc",
    }
    return replace(matrix_evidence(matrix, "cash"), **(fields | changes))


def outcomes(verdict):
    return {check.name: check.passed for check in verdict.checks}


def failures(verdict):
    assert verdict.accepted == all(outcomes(verdict).values())
    return {check.name: check.reason for check in verdict.checks if not check.passed}


SKILLED = returns([10, 0, 0, 0])


def test_a_real_edge_is_accepted_and_the_verdict_survives_json():
    verdict = judge(run(SKILLED))
    assert not failures(verdict)
    assert (verdict.winner, verdict.agent_hash) == ("trial_0", "abc")
    assert Verdict.model_validate_json(verdict.model_dump_json()) == verdict
    stored = json.loads(verdict.model_dump_json())
    assert (stored["accepted"], stored["pbo"], stored["pbo_calendar"]) == (True, 0, 0)
    assert list(stored["checks"][0]) == ["name", "value", "threshold", "passed", "reason"]


def test_trials_that_all_lose_pass_pbo_and_are_rejected(shared_data):
    verdict = judge(matrix_evidence(read_matrix(shared_data / "all_trials_lose.parquet"), "cash"))
    assert (verdict.pbo, verdict.paper_overfitted, verdict.accepted) == (0, False, False)
    assert "loses money" in verdict.checks[1].reason


@pytest.mark.parametrize("correlation", [0, 0.9, 1])
@pytest.mark.parametrize(("trials", "flat"), [(4, 0), (4, 1), (4, 2), (5, 2), (8, 0), (8, 3)])
def test_small_searches_of_alike_trials(trials, flat, correlation):
    for seed in range(3):
        for t in (10, 0):
            matrix = returns([t] * trials, seed, correlation)
            matrix.iloc[:, :flat] = 0.0
            assert judge(run(matrix)).accepted == (t == 10)


def test_the_median_exception_is_stated_and_can_be_turned_off():
    evidence = run(returns([10] * 8))
    verdict = judge(evidence)
    assert verdict.accepted
    assert verdict.paper_overfitted
    assert "median trial" in verdict.checks[0].reason
    assert list(failures(judge(evidence, VerdictSettings(median_exception=False)))) == ["selection"]


@pytest.mark.parametrize("field", ["matrix", "calendar"])
def test_both_matrices_must_pass(field):
    evidence = run(SKILLED, **{field: returns([0] * 4, seed=1)})
    assert "selection" in failures(judge(evidence))


def test_attempts_and_dependent_splits_raise_the_bar():
    matrix = returns([0, -20, -20, -20])
    matrix["trial_0"] += 0.002 * 3.2 / BARS**0.5 - matrix["trial_0"].mean()
    assert judge(run(matrix, cross_trained=False)).accepted
    assert list(failures(judge(run(matrix, cross_trained=False, attempts=5000)))) == ["edge"]
    assert list(failures(judge(run(matrix, cross_trained=True, attempts=10)))) == ["edge"]


@pytest.mark.parametrize("exposure", [0.5, 1, 2])
def test_a_bull_market_is_not_skill_even_with_leverage(exposure):
    market = returns([12], seed=5)["trial_0"]
    matrix = (returns([0, -99, -99]) / 10).add(exposure * market, axis=0)
    against_cash = judge(matrix_evidence(matrix, "cash"))
    assert against_cash.accepted
    assert "Cash was the only rival" in against_cash.checks[1].reason
    verdict = judge(matrix_evidence(matrix.assign(BTC=market), "btc"))
    assert (verdict.accepted, verdict.attempts) == (False, 3)
    assert judge(matrix_evidence((matrix + 0.0003).assign(BTC=market), "BTC")).accepted


def test_losing_less_than_a_bear_market_is_no_edge():
    matrix = returns([-2, -30, -30, -30]).rename(columns={"trial_3": "market"})
    assert outcomes(judge(matrix_evidence(matrix, "market")))["edge"] is False


def test_price_levels_pass_only_under_walk_forward():
    assert "price levels" in failures(judge(run(SKILLED, price_levels=True)))["edge"]
    assert judge(run(SKILLED, price_levels=True, cross_trained=False)).accepted


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"doubled_cost_return": -0.01}, "-1.0%, so no profit"),
        ({"position_changes": 29}, "29 times"),
        ({"position_changes": 0}, "It is a constant policy"),
    ],
)
def test_substance(changes, message):
    ((name, reason),) = failures(judge(run(SKILLED, **changes))).items()
    assert name == "substance"
    assert message in reason


def test_staying_in_cash_is_named():
    assert "constant policy" in failures(judge(run(SKILLED * 0)))["edge"]


def test_the_test_period_can_veto_and_never_help():
    bad, good, passive = returns([-6, 20, 0], seed=3).to_numpy().T
    assert list(failures(judge(run(SKILLED, test_returns=bad, test_passive=passive)))) == ["veto"]
    assert not judge(run(returns([0, -9, -9]), test_returns=good, test_passive=passive)).accepted


def test_a_bare_matrix_needs_a_benchmark():
    verdict = judge(matrix_evidence(SKILLED.to_numpy()))
    assert outcomes(verdict) == {"selection": True, "edge": None, "substance": None, "veto": None}
    assert not verdict.accepted
    assert verdict.summary.startswith("Inconclusive")
    assert judge(matrix_evidence(SKILLED, "cash")).accepted
    with pytest.raises(InputError, match="cash or one of the columns: trial_0"):
        matrix_evidence(SKILLED, "btc")


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (1e6 * (1 + SKILLED).cumprod(), "prices, equity"),
        (1e-5 * (1 + SKILLED).cumprod(), "prices, equity"),
        (100 * (1 + SKILLED.head(30)).cumprod(), "prices, equity"),
        (SKILLED.cumsum(), "running total"),
        (1 + SKILLED, "not returns"),
        (SKILLED.assign(btc=(1 + SKILLED["trial_1"]).cumprod() / 10), "Column btc"),
        (1e6 * SKILLED, "percentages or money"),
    ],
)
def test_levels_and_amounts_are_refused(wrong, message):
    with pytest.raises(InputError, match=message):
        matrix_evidence(wrong, "cash")


def test_an_interest_rate_is_a_benchmark_and_not_a_level():
    rate = 1e-6 * (1 + SKILLED["trial_1"]).cumprod()
    assert judge(matrix_evidence(SKILLED.assign(bills=rate), "bills")).accepted


def test_pooling_counts_every_attempt_and_joins_only_the_same_splits():
    searches = {
        "a": run(returns([0, 0, 0], seed=1), score=1.0, attempts=5),
        "b": run(SKILLED, score=3.0, agent_hash="b"),
        "other splits": run(returns([0, 0], seed=2), score=2.0, splits="k-fold"),
        "other rows": run(returns([0, 0], bars=500), score=0.0),
    }
    pooled = pool(searches)
    assert [name[0] for name in pooled.calendar] == list("aaabbbb")
    verdict = judge(pooled)
    assert (verdict.winner, verdict.agent_hash, verdict.attempts) == ("b/trial_0", "b", 13)
    assert verdict == judge(pool(dict(reversed(searches.items()))))


def test_trying_again_until_accepted_does_not_pay():
    tries = {str(n): matrix_evidence(returns([0, -30], n, bars=900), "cash") for n in range(100)}
    assert any(judge(evidence).accepted for evidence in tries.values())
    assert not judge(pool(tries)).accepted


@pytest.mark.parametrize(
    "changes",
    [
        {"winner": "nobody"},
        {"attempts": 3},
        {"passive": SKILLED.head()},
        {"passive": SKILLED * np.nan},
        {"test_passive": None},
        {"doubled_cost_return": np.nan},
    ],
)
def test_broken_evidence_is_an_error(changes):
    with pytest.raises(InputError):
        judge(run(SKILLED, **changes))


def test_a_search_of_bad_trials_cannot_rescue_a_selection():
    alike = run(returns([10] * 8), settings=VerdictSettings(median_exception=False))
    pooled = pool({"alike": alike, "bad": run(returns([-20] * 10, seed=1))})
    verdict = judge(pooled)
    assert verdict.pbo == 0
    assert "cannot rescue" in failures(verdict)["selection"]
    assert judge(pooled, VerdictSettings()).accepted


def test_trials_may_come_one_to_a_file():
    assert judge(pool({name: run(SKILLED[[name]]) for name in SKILLED})).accepted


def test_being_short_in_a_bear_market_is_not_skill():
    market = returns([-12], seed=5)["trial_0"]
    matrix = (returns([0, -99, -99]) / 10).sub(market, axis=0)
    assert not judge(matrix_evidence(matrix.assign(BTC=market), "BTC")).accepted
    assert judge(matrix_evidence((matrix + 0.0003).assign(BTC=market), "BTC")).accepted


@pytest.mark.parametrize("stray", [1e-6 * (1 + SKILLED["trial_1"]).cumprod(), np.arange(BARS) % 7])
def test_an_interest_rate_or_a_label_is_no_winner(stray):
    verdict = judge(matrix_evidence(returns([0, 0, 0]).assign(stray=stray), "cash"))
    assert not verdict.accepted
    assert "never has a losing period" in verdict.checks[1].reason


def test_an_acceptance_under_loose_limits_says_so():
    assert "(significance = 0.4)" in judge(run(SKILLED), VerdictSettings(significance=0.4)).summary
    assert "looser" not in judge(run(SKILLED), VerdictSettings(significance=0.01)).summary
