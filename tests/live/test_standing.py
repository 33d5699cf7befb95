import numpy as np
import pytest
from scipy.signal import lfilter

from coinassay.live.standing import Promise


def test_the_range_by_hand():
    # Deviation √(1e-6 × (100 + 100² / 300)) = 0.011547, and t(0.995, 10) = 3.1693.
    found = Promise(mean=1e-4, variance=1e-6, drift_variance=1e-6 / 300, freedom=10).after(100)
    assert np.log1p(found) == pytest.approx([0.01 - 0.036596, 0.01, 0.01 + 0.036596], abs=1e-5)


def test_fits_that_disagree_widen_the_range():
    promise = Promise.of([np.full(400, np.expm1(mean)) for mean in (0.001, 0.002, 0.003)])
    assert (promise.mean, promise.drift_variance) == pytest.approx((0.002, 1e-6))


@pytest.mark.parametrize("bars", [100, 2000, 10_000])
@pytest.mark.parametrize("persistence", [0.0, 0.8])
def test_an_agent_that_keeps_its_promise_is_seldom_out_of_range(bars, persistence):
    random, outside = np.random.default_rng(0), 0
    for _ in range(300):
        logs = 1e-4 + lfilter([1e-3], [1, -persistence], random.standard_t(5, 5000 + bars))
        low, _, high = Promise.of([np.expm1(logs[:5000])]).after(bars)
        outside += not low <= np.expm1(logs[5000:].sum()) <= high
    assert outside <= 9
