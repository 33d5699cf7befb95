import threading
import time

import numpy as np
import pytest

from coinassay.threads import background, in_threads


def test_results_and_errors_come_in_the_order_of_the_items():
    def work(seconds):
        time.sleep(abs(seconds))
        if seconds < 0:
            raise ValueError(str(seconds))
        return seconds

    assert in_threads(work, [0.05, 0, 0.01]) == [0.05, 0, 0.01]
    with pytest.raises(ValueError, match=r"-0\.05"):
        in_threads(work, [-0.05, -0.001])


def test_threads_treat_numerical_errors_as_their_caller_does():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        in_threads(np.log, [np.zeros(1)])


def test_work_that_has_not_begun_is_dropped_after_an_error():
    started, done = threading.Event(), []

    def fail():
        with background() as thread:
            thread.submit(lambda: (started.set(), time.sleep(0.2), done.append("first")))
            thread.submit(done.append, "second")
            started.wait()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert done == ["first"]
